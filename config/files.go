package config

import (
	"path/filepath"
)

// pathReader reads the name of a file. A relative one starts at the configuration's folder.
func pathReader(d *decoder, into *string) reader {
	return scalar(d, into, func(name string) (string, error) {
		if name == "" || filepath.IsAbs(name) {
			return name, nil
		}
		return filepath.Join(filepath.Dir(d.file), name), nil
	})
}
