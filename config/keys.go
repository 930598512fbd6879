package config

import (
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/goccy/go-yaml/ast"
)

// This file reads tenants' keys, and when they expire.

// ID names a key in records without giving it away. It is the first 12 hexadecimal digits of the key's SHA-256.
func (s Secret) ID() string {
	digest := s.Digest()
	return hex.EncodeToString(digest[:6])
}

// listedKey is a key as a file gives it.
type listedKey struct {
	secret  Secret
	expires time.Time // zero for never
}

func (t *Tenant) addKeys(keys []listedKey) {
	for _, k := range keys {
		t.Keys = append(t.Keys, k.secret)
		if k.expires.IsZero() {
			continue
		}
		if t.KeyExpiry == nil {
			t.KeyExpiry = map[string]time.Time{}
		}
		t.KeyExpiry[k.secret.ID()] = k.expires
	}
}

func parseExpiry(text string) (time.Time, error) {
	for _, layout := range []string{time.DateOnly, time.RFC3339} {
		if at, err := time.Parse(layout, text); err == nil {
			return at, nil
		}
	}
	return time.Time{}, errors.New("must be a date such as 2030-01-31, or a time such as 2030-01-31T12:00:00Z")
}

// listedKeyReader reads a key alone, or a section with the key and its expiry.
func listedKeyReader(d *decoder, k *listedKey) reader {
	section := d.section(fields{"key": d.secret(&k.secret), "expires": scalar(d, &k.expires, parseExpiry)})
	return func(key string, node ast.Node) {
		switch node := d.resolve(key, node).(type) {
		case nil:
		case *ast.MappingNode:
			section(key, node)
		default:
			d.secret(&k.secret)(key, node)
		}
	}
}

// KeysFile is a file of keys, as it was when the configuration was read. Revoke reads it again.
type KeysFile struct {
	Path string
	IDs  []string
}

func keysFileReader(d *decoder, file *KeysFile, into *[]listedKey) reader {
	return func(key string, node ast.Node) {
		pathReader(d, &file.Path)(key, node)
		if file.Path == "" {
			return
		}
		data, err := os.ReadFile(file.Path)
		if err != nil {
			d.add(key, "cannot be read: "+err.Error())
			return
		}
		keys, wrongLine := parseKeys(data)
		if wrongLine > 0 {
			d.add(key, fmt.Sprintf("line %d of %s must be one key, in printable ASCII without spaces, which expires=2030-01-31 may follow; save the file as UTF-8", wrongLine, file.Path))
		}
		for _, k := range keys {
			*into, file.IDs = append(*into, k), append(file.IDs, k.secret.ID())
		}
	}
}

// parseKeys reads a key from each line, except blank lines and those that begin with #.
// It also returns the number of the first line that is wrong, or zero. Such a line still gives its first word as a key.
func parseKeys(data []byte) (keys []listedKey, wrongLine int) {
	for i, line := range strings.Split(plainText(data), "\n") {
		words := strings.Fields(line)
		if len(words) == 0 || words[0][0] == '#' {
			continue
		}
		k, right := listedKey{secret: Secret(words[0])}, len(words) == 1
		if len(words) == 2 {
			date, named := strings.CutPrefix(words[1], "expires=")
			expires, err := parseExpiry(date)
			k.expires, right = expires, named && err == nil
		}
		if wrongLine == 0 && (!right || !printable(k.secret)) {
			wrongLine = i + 1
		}
		keys = append(keys, k)
	}
	return keys, wrongLine
}
