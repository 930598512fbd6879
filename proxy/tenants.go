package proxy

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/cluster"
	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// bytesPerToken sizes a reservation, which the real usage then replaces.
const bytesPerToken = 4

type tenant struct {
	config.Tenant
	*account
}

// account is what a tenant is using. It outlives reloads.
type account struct {
	mu       sync.Mutex
	requests int
	abroad   int     // requests on other gateways
	owed     float64 // tokens, paid off at the tenant's rate
	updated  time.Duration
}

// authenticate finds the request's tenant. With none configured, anyone may ask.
func (r *request) authenticate() bool {
	if len(r.settings.Tenants) == 0 {
		return true
	}
	for _, key := range [][]byte{bearer(r.client.Header.Peek("Authorization")), r.client.Header.Peek("X-Api-Key")} {
		if r.tenant = r.settings.tenants[sha256.Sum256(key)]; r.tenant != nil && len(key) > 0 {
			return true
		}
	}
	r.tenant = nil
	return false
}

func bearer(authorization []byte) []byte {
	scheme, key, _ := bytes.Cut(authorization, []byte(" "))
	if !bytes.EqualFold(scheme, []byte("Bearer")) {
		return nil
	}
	return bytes.TrimSpace(key)
}

// mayUse reports whether the tenant, which may be nil, is allowed the name that it asks for or the model behind that.
func (t *tenant) mayUse(name, model string) bool {
	return t == nil || len(t.Models) == 0 || slices.Contains(t.Models, name) || slices.Contains(t.Models, model)
}

// salt returns a cache_salt that no other tenant can guess, and that every router with this configuration makes alike.
func (t *tenant) salt(own []byte) []byte {
	secret := t.Keys[0].Digest()
	mac := hmac.New(sha256.New, secret[:])
	mac.Write(own)
	return jsonscan.Quote(hex.EncodeToString(mac.Sum(nil)))
}

// enterTenant counts the request against its tenant's concurrency.
func (r *request) enterTenant() *refusal {
	t := r.tenant
	if t == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.MaxConcurrency > 0 && t.requests+t.abroad >= t.MaxConcurrency {
		return overloaded("tenant_concurrency", fmt.Sprintf("This key already has the %d requests under way that it may have.", t.MaxConcurrency))
	}
	t.requests++
	r.counted = true
	r.shareUsage(0)
	return nil
}

// reserveTokens takes the most that the request should use from its tenant's rate.
// One that is larger than a whole minute's tokens passes when nothing is owed.
func (r *request) reserveTokens() *refusal {
	t := r.tenant
	if t == nil || t.TokensPerMinute == 0 || r.route.is(light) {
		return nil
	}
	limit := float64(t.TokensPerMinute)
	need := min(limit, float64(r.body.Sequences)*float64(r.body.Bytes/bytesPerToken+r.body.MaxTokens))
	t.mu.Lock()
	defer t.mu.Unlock()
	t.charge(r.gateway.now(), 0)
	excess := t.owed + need - limit
	if excess <= 0 {
		t.owed, r.reserved = t.owed+need, need
		r.shareUsage(need)
	}
	r.replyLines = http1.AppendHeader(r.replyLines, "X-Ratelimit-Limit-Tokens", strconv.Itoa(t.TokensPerMinute))
	r.replyLines = http1.AppendHeader(r.replyLines, "X-Ratelimit-Remaining-Tokens", strconv.Itoa(int(max(0, limit-t.owed))))
	r.replyLines = http1.AppendHeader(r.replyLines, "X-Ratelimit-Reset-Tokens", time.Duration(t.owed/limit*float64(time.Minute)).Round(time.Millisecond).String())
	if excess <= 0 {
		return nil
	}
	wait := int(math.Ceil(excess / limit * time.Minute.Seconds()))
	return &refusal{http.StatusTooManyRequests, "rate_limit_exceeded",
		fmt.Sprintf("This key may use %d tokens a minute. The request may take %.0f, which it will have in %d s.", t.TokensPerMinute, need, wait),
		fmt.Sprintf("Retry-After: %d\r\n", wait)}
}

func (t *tenant) charge(now time.Duration, tokens float64) {
	t.owed = max(0, max(0, t.owed-(now-t.updated).Minutes()*float64(t.TokensPerMinute))+tokens)
	t.updated = now
}

// leaveTenant replaces the reservation with what was used. It may be called again.
func (r *request) leaveTenant() {
	if !r.counted {
		return
	}
	t := r.tenant
	r.counted = false
	t.mu.Lock()
	defer t.mu.Unlock()
	var more float64
	if t.requests--; t.TokensPerMinute > 0 {
		more = r.usedTokens() - r.reserved
		t.charge(r.gateway.now(), more)
	}
	r.shareUsage(more)
}

// shareUsage needs the account's lock. A tenant without limits is shared too, since a reload may give it some.
func (r *request) shareUsage(tokens float64) {
	t := r.tenant
	r.gateway.cluster.Used(t.Name, cluster.Usage{Requests: t.requests, Tokens: tokens, Owed: t.owed})
}

func (r *request) usedTokens() float64 {
	switch {
	case r.usage.Exact:
		return float64(r.usage.PromptTokens + r.usage.OutputTokens)
	case r.last == nil, r.route.is(light), r.outcome == timing.ClientError, r.outcome == timing.Rejected,
		r.outcome == timing.Failed && r.timer.Events() == 0:
		return 0
	case r.outcome == timing.OK && !r.body.Stream:
		// No usage will come: the route reports none, or the response runs on in the background.
		return max(r.reserved, float64(r.last.placement.PromptTokens))
	}
	return float64(r.last.placement.PromptTokens + r.timer.Events())
}
