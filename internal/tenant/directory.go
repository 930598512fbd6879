// Package tenant knows the tenants' keys, and holds each tenant to its limits.
package tenant

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"slices"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/clock"
	"github.com/kvrouter/kvrouter/internal/cluster"
)

// Tenant is a tenant's settings under one configuration, with the account that outlives reloads.
type Tenant struct {
	config.Tenant
	account *account
}

// Directory holds the tenants of one configuration. It never changes.
type Directory struct {
	clock   clock.Clock
	cluster *cluster.Member
	byKey   map[[sha256.Size]byte]*Tenant // Keys are hashed, so the time of a look-up says nothing about them.
	byName  map[string]*Tenant
}

// NewDirectory returns a Directory without tenants. The member is nil outside a cluster.
func NewDirectory(c clock.Clock, member *cluster.Member) *Directory {
	return &Directory{clock: c, cluster: member}
}

// With returns a Directory of these tenants. One that d knows by the same name keeps its account.
func (d *Directory) With(tenants []config.Tenant) *Directory {
	next := &Directory{clock: d.clock, cluster: d.cluster, byKey: map[[sha256.Size]byte]*Tenant{}, byName: map[string]*Tenant{}}
	for _, settings := range tenants {
		t := &Tenant{settings, &account{clock: d.clock, cluster: d.cluster}}
		if old := d.byName[t.Name]; old != nil {
			t.account = old.account
		}
		next.byName[t.Name] = t
		for _, key := range t.Keys {
			next.byKey[key.Digest()] = t
		}
	}
	return next
}

// Authenticate finds the tenant that has one of these keys. If there are no tenants, anyone is allowed, as a nil Tenant.
func (d *Directory) Authenticate(keys ...[]byte) (t *Tenant, allowed bool) {
	if len(d.byName) == 0 {
		return nil, true
	}
	for _, key := range keys {
		if found := d.byKey[sha256.Sum256(key)]; found != nil && len(key) > 0 {
			return found, true
		}
	}
	return nil, false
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
