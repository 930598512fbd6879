package config

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/kvrouter/kvrouter/internal/spelling"
)

// refusedFile is the error of a file that is valid YAML, with the tenants that could be read from it.
type refusedFile struct {
	error
	tenants     []Tenant
	allKeysRead bool
}

// mayHideKey reports whether a value that could not be read at this key may have held a tenant's key.
func mayHideKey(key string) bool {
	inTenant, isTenant := strings.CutPrefix(key, "tenants")
	if !isTenant {
		return key == "keys" || key == "keys_file"
	}
	_, field, _ := strings.Cut(inTenant, ".")
	return field == "" || spelling.Guess(field, []string{"keys"}) != "" || strings.Contains(strings.ToLower(field), "key")
}

// Revoke returns the tenants in force without the keys that a refused configuration has dropped, so that no mistake
// elsewhere in it keeps such a key alive. Proposed and loadErr are what Load or Parse returned.
//
// If the proposal's keys cannot all be read, complete is false, and only keys that have left their keys_file are dropped.
// A proposal without tenants counts as unreadable, since it may be a file that is half written.
func Revoke(inForce []Tenant, proposed Config, loadErr error) (kept []Tenant, complete bool) {
	tenants, complete := proposed.Tenants, loadErr == nil
	if refused, ok := errors.AsType[*refusedFile](loadErr); ok {
		tenants, complete = refused.tenants, refused.allKeysRead
	}
	complete = complete && len(tenants) > 0
	listed := map[string]bool{}
	for _, t := range tenants {
		for _, key := range t.Keys {
			listed[key.ID()] = true
		}
	}
	kept = slices.Clone(inForce)
	for i, t := range kept {
		removed := t.KeysFile.removed()
		kept[i].Keys = slices.DeleteFunc(slices.Clone(t.Keys), func(key Secret) bool { return !listed[key.ID()] && (complete || removed[key.ID()]) })
	}
	return kept, complete
}

// removed reads the file again, and returns the ids of the keys that it has lost. A file that is gone has lost all.
func (f KeysFile) removed() map[string]bool {
	if len(f.IDs) == 0 {
		return nil
	}
	data, err := os.ReadFile(f.Path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	gone := map[string]bool{}
	for _, id := range f.IDs {
		gone[id] = true
	}
	keys, _ := parseKeys(data)
	for _, k := range keys {
		delete(gone, k.secret.ID())
	}
	return gone
}
