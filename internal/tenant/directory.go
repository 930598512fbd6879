// Package tenant knows the tenants' keys, and holds each tenant to its limits.
package tenant

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/budget"
	"github.com/kvrouter/kvrouter/internal/clock"
	"github.com/kvrouter/kvrouter/internal/cluster"
)

// Tenant is a tenant's settings under one configuration, with the account that outlives reloads.
type Tenant struct {
	config.Tenant
	account *account
}

// IsBatch reports whether the tenant's requests wait behind interactive ones.
func (t *Tenant) IsBatch() bool { return t.Priority == config.Batch }

// Key is what is known of a key that a client has shown.
type Key struct {
	Tenant  *Tenant
	ID      string
	Expires time.Time // zero for never
}

// Parts are what tenants' accounts work with.
type Parts struct {
	Clock   clock.Clock
	Cluster *cluster.Member // nil outside a cluster
	Ledger  *budget.Ledger
}

// Directory holds the tenants of one configuration. It never changes.
type Directory struct {
	parts  Parts
	byKey  map[[sha256.Size]byte]Key // Keys are hashed, so the time of a look-up says nothing about them.
	byName map[string]*Tenant
}

// NewDirectory returns a Directory without tenants.
func NewDirectory(parts Parts) *Directory { return &Directory{parts: parts} }

// With returns a Directory of these tenants. One that d knows by the same name keeps its account.
func (d *Directory) With(tenants []config.Tenant) *Directory {
	next := &Directory{parts: d.parts, byKey: map[[sha256.Size]byte]Key{}, byName: map[string]*Tenant{}}
	for _, settings := range tenants {
		t := &Tenant{settings, &account{Parts: d.parts}}
		if old := d.byName[t.Name]; old != nil {
			t.account = old.account
		}
		next.byName[t.Name] = t
		for _, key := range t.Keys {
			next.byKey[key.Digest()] = Key{t, key.ID(), t.KeyExpiry[key.ID()]}
		}
	}
	return next
}

// Authenticate finds one of these keys, which may have expired. If there are no tenants, anyone is allowed, with a zero Key.
func (d *Directory) Authenticate(keys ...[]byte) (found Key, allowed bool) {
	if len(d.byName) == 0 {
		return Key{}, true
	}
	for _, key := range keys {
		if found, known := d.byKey[sha256.Sum256(key)]; known && len(key) > 0 {
			return found, true
		}
	}
	return Key{}, false
}

// Named returns the tenant of this name, or nil.
func (d *Directory) Named(name string) *Tenant { return d.byName[name] }

// Bearer returns the key in an Authorization header, or nil if the header has another scheme.
func Bearer(authorization []byte) []byte {
	scheme, key, _ := bytes.Cut(authorization, []byte(" "))
	if !bytes.EqualFold(scheme, []byte("Bearer")) {
		return nil
	}
	return bytes.TrimSpace(key)
}

// MayUse reports whether the tenant is allowed the name that it asks for, or the model behind that name.
// A nil Tenant may use any model.
func (t *Tenant) MayUse(name, model string) bool {
	return t == nil || len(t.Models) == 0 || slices.Contains(t.Models, name) || slices.Contains(t.Models, model)
}

// Salt turns a client's own cache_salt into one that no other tenant can guess.
// Every gateway with this configuration gives the same result.
func (t *Tenant) Salt(own []byte) string {
	secret := t.Keys[0].Digest()
	mac := hmac.New(sha256.New, secret[:])
	mac.Write(own)
	return hex.EncodeToString(mac.Sum(nil))
}
