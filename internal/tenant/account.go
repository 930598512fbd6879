package tenant

import (
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/internal/cluster"
)

// account is what a tenant is using. Its lock is taken before the cluster's and the ledger's, and never with the dispatcher's.
type account struct {
	Parts

	mu               sync.Mutex
	requests         int
	elsewhere        int // requests on other gateways
	tokens, arrivals debt
}

// share tells the cluster of a change. It also does so for a tenant without limits, since a reload may add some.
func (a *account) share(name string, arrivals int, tokens float64) {
	a.Cluster.Used(name, cluster.Usage{Requests: a.requests, Arrivals: arrivals, Tokens: tokens, Owed: a.tokens.owed})
}

// Charge takes the number of the tenant's requests on other gateways, and the requests and tokens that it has newly used there.
func (t *Tenant) Charge(u cluster.Usage) {
	a := t.account
	a.mu.Lock()
	defer a.mu.Unlock()
	a.elsewhere = u.Requests
	if t.TokensPerMinute > 0 {
		a.tokens.add(a.Clock.Now(), t.TokensPerMinute, u.Tokens)
	}
	if t.RequestsPerMinute > 0 {
		a.arrivals.add(a.Clock.Now(), t.RequestsPerMinute, float64(u.Arrivals))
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
	a.tokens.add(a.Clock.Now(), t.TokensPerMinute, 0)
	a.tokens.owed = max(a.tokens.owed, owed-ago.Minutes()*float64(t.TokensPerMinute))
}

// Slot is one request's part of its tenant's limits. The zero value holds nothing.
type Slot struct {
	tenant   *Tenant
	reserved float64
}

// Admit counts a request against the tenant's concurrency and its rate of requests, unless one is used up. Release must follow.
func (t *Tenant) Admit() (Slot, *Exceeded) {
	a := t.account
	a.mu.Lock()
	defer a.mu.Unlock()
	if t.MaxConcurrency > 0 && a.requests+a.elsewhere >= t.MaxConcurrency {
		return Slot{}, &Exceeded{Concurrency, fmt.Sprintf("This key already has the %d requests under way that it may have.", t.MaxConcurrency), time.Second}
	}
	if limit := t.RequestsPerMinute; limit > 0 {
		a.arrivals.add(a.Clock.Now(), limit, 0)
		if shortfall := a.arrivals.owed + 1 - float64(limit); shortfall > 0 {
			return Slot{}, &Exceeded{RateLimit, fmt.Sprintf("This key may make %d requests a minute.", limit), timeFor(shortfall, limit)}
		}
		a.arrivals.owed++
	}
	a.requests++
	a.share(t.Name, 1, 0)
	return Slot{tenant: t}, nil
}

// Rate is the state of a tenant's token rate after a request has asked for tokens.
type Rate struct {
	Remaining int
	Reset     time.Duration // until nothing is owed
	Exceeded  *Exceeded     // nil if the request has got its tokens
}

// Reserve takes tokens from the rate of a tenant that has one.
// A request that asks for more than a whole minute's tokens passes when nothing is owed.
func (s *Slot) Reserve(tokens float64) (rate Rate) {
	t, a := s.tenant, s.tenant.account
	limit := t.TokensPerMinute
	tokens = min(tokens, float64(limit))
	a.mu.Lock()
	defer a.mu.Unlock()
	a.tokens.add(a.Clock.Now(), limit, 0)
	if shortfall := a.tokens.owed + tokens - float64(limit); shortfall > 0 {
		wait := timeFor(shortfall, limit)
		rate.Exceeded = &Exceeded{RateLimit, fmt.Sprintf("This key may use %d tokens a minute. The request may take %.0f, which it will have in %.0f s.",
			limit, tokens, math.Ceil(wait.Seconds())), wait}
	} else {
		a.tokens.owed, s.reserved = a.tokens.owed+tokens, tokens
		a.share(t.Name, 0, tokens)
	}
	rate.Remaining, rate.Reset = int(max(0, float64(limit)-a.tokens.owed)), timeFor(a.tokens.owed, limit)
	return rate
}

// Release frees the slot, and replaces its reservation with the tokens that were used. Further calls do nothing.
func (s *Slot) Release(used int) {
	t := s.tenant
	if t == nil {
		return
	}
	s.tenant = nil
	a := t.account
	a.Ledger.Spend(time.Now(), t.Name, int64(used))
	a.mu.Lock()
	defer a.mu.Unlock()
	a.requests--
	var correction float64
	if t.TokensPerMinute > 0 {
		correction = float64(used) - s.reserved
		a.tokens.add(a.Clock.Now(), t.TokensPerMinute, correction)
	}
	a.share(t.Name, 0, correction)
}
