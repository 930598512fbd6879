package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/goccy/go-yaml/ast"
)

// path reads the name of a file. A relative one starts at the configuration's folder.
func (d *decoder) path(into *string) reader {
	return scalar(d, into, func(name string) (string, error) {
		if name == "" || filepath.IsAbs(name) {
			return name, nil
		}
		return filepath.Join(filepath.Dir(d.file), name), nil
	})
}

// keysFile reads a file with a key on each line. Blank lines and those that begin with # are skipped.
func (d *decoder) keysFile(into *[]Secret) reader {
	return func(key string, node ast.Node) {
		var name string
		d.path(&name)(key, node)
		if name == "" {
			return
		}
		data, err := os.ReadFile(name)
		if err != nil {
			d.add(key, "cannot be read: "+err.Error())
			return
		}
		for i, line := range strings.Split(plainText(data), "\n") {
			line = strings.TrimSpace(line)
			switch {
			case line == "" || line[0] == '#':
			case !printable(Secret(line)):
				d.add(key, fmt.Sprintf("line %d of %s must be one key, in printable ASCII without spaces; save the file as UTF-8", i+1, name))
				return
			default:
				*into = append(*into, Secret(line))
			}
		}
	}
}
