package config

import (
	"path/filepath"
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
