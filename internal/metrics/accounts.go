package metrics

import (
	"maps"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// accounts counts what each tenant has used.
type accounts struct {
	mu       sync.Mutex
	byTenant map[string]account
}

type account struct {
	ended         [len(outcomes)]int64
	input, output int64
}

func (as *accounts) count(r *Request) {
	as.mu.Lock()
	defer as.mu.Unlock()
	a := as.byTenant[r.Tenant]
	a.ended[outcomeIndex(r.Outcome)]++
	a.output += int64(max(0, r.OutputTokens))
	if r.Exact {
		a.input += int64(max(0, r.PromptTokens))
	}
	as.byTenant[r.Tenant] = a
}

func (as *accounts) observe(b *builder) {
	var (
		ended  = b.total("router.tenant.requests", "A tenant's requests that have ended.")
		tokens = b.total("router.tenant.tokens", "A tenant's input and output tokens.")
	)
	b.collect(func(o metric.Observer) {
		as.mu.Lock()
		all := maps.Clone(as.byTenant)
		as.mu.Unlock()
		for tenant, a := range all {
			name := attribute.String("tenant", tenant)
			for i, n := range a.ended {
				o.ObserveInt64(ended, n, metric.WithAttributes(name, outcomeAt(i)))
			}
			o.ObserveInt64(tokens, a.input, metric.WithAttributes(name, tokenType("input")))
			o.ObserveInt64(tokens, a.output, metric.WithAttributes(name, tokenType("output")))
		}
	})
}
