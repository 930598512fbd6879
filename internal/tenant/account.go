package tenant

import (
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/internal/clock"
	"github.com/kvrouter/kvrouter/internal/cluster"
)

// account is what a tenant is using. Its lock is taken before the cluster's, and never with the dispatcher's.
type account struct {
	clock   clock.Clock
	cluster *cluster.Member

	mu        sync.Mutex
	requests  int
	elsewhere int     // requests on other gateways
	owed      float64 // tokens, which are paid off at the tenant's rate
	updated   time.Duration
}

// charge pays off what the time since the last charge allows, and then adds tokens, which may be negative.
func (a *account) charge(perMinute int, tokens float64) {
	now := a.clock.Now()
	paid := (now - a.updated).Minutes() * float64(perMinute)
	a.owed, a.updated = max(0, max(0, a.owed-paid)+tokens), now
}

// share tells the cluster of a change. It also does so for a tenant without limits, since a reload may add some.
func (a *account) share(name string, tokens float64) {
	a.cluster.Used(name, cluster.Usage{Requests: a.requests, Tokens: tokens, Owed: a.owed})
}

// Charge takes the number of the tenant's requests on other gateways, and the tokens that it has newly used there.
func (t *Tenant) Charge(requests int, tokens float64) {
	a := t.account
	a.mu.Lock()
	defer a.mu.Unlock()
	a.elsewhere = requests
	if t.TokensPerMinute > 0 {
		a.charge(t.TokensPerMinute, tokens)
	}
}

// Inherit takes the tokens that the tenant owed on another gateway some time ago.
// A larger debt of its own stands, since the others may not have heard of it during an outage.
func (t *Tenant) Inherit(owed float64, ago time.Duration) {
	if t.TokensPerMinute == 0 {
		return
	}
	a := t.account
	a.mu.Lock()
	defer a.mu.Unlock()
	a.charge(t.TokensPerMinute, 0)
	a.owed = max(a.owed, owed-ago.Minutes()*float64(t.TokensPerMinute))
}

// Slot is one request's part of its tenant's limits. The zero value holds nothing.
type Slot struct {
	tenant   *Tenant
	reserved float64
}

// Admit counts a request against the tenant's concurrency, unless that is used up. Release must follow.
func (t *Tenant) Admit() (Slot, bool) {
	a := t.account
	a.mu.Lock()
	defer a.mu.Unlock()
	if t.MaxConcurrency > 0 && a.requests+a.elsewhere >= t.MaxConcurrency {
		return Slot{}, false
	}
	a.requests++
	a.share(t.Name, 0)
	return Slot{tenant: t}, true
}

// Rate is the state of a tenant's token rate after a request has asked for tokens.
type Rate struct {
	Asked     float64
	Remaining int
	Reset     time.Duration // until nothing is owed
	Shortfall float64       // tokens that are missing; zero if the request has got its tokens
}

// Reserve takes tokens from the rate of a tenant that has one.
// A request that asks for more than a whole minute's tokens passes when nothing is owed.
func (s *Slot) Reserve(tokens float64) Rate {
	t, a := s.tenant, s.tenant.account
	limit := float64(t.TokensPerMinute)
	tokens = min(tokens, limit)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.charge(t.TokensPerMinute, 0)
	shortfall := max(0, a.owed+tokens-limit)
	if shortfall == 0 {
		a.owed, s.reserved = a.owed+tokens, tokens
		a.share(t.Name, tokens)
	}
	return Rate{Asked: tokens, Remaining: int(max(0, limit-a.owed)), Reset: time.Duration(a.owed / limit * float64(time.Minute)), Shortfall: shortfall}
}

// Reserved returns the tokens that Reserve took.
func (s *Slot) Reserved() float64 { return s.reserved }

// Release frees the slot, and replaces its reservation with the tokens that were used. Further calls do nothing.
func (s *Slot) Release(used float64) {
	t := s.tenant
	if t == nil {
		return
	}
	s.tenant = nil
	a := t.account
	a.mu.Lock()
	defer a.mu.Unlock()
	a.requests--
	var correction float64
	if t.TokensPerMinute > 0 {
		correction = used - s.reserved
		a.charge(t.TokensPerMinute, correction)
	}
	a.share(t.Name, correction)
}
