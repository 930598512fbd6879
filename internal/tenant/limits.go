package tenant

import (
	"fmt"
	"time"
)

// The codes of the limits.
const (
	Concurrency = "tenant_concurrency"
	RateLimit   = "rate_limit_exceeded"
	Budget      = "budget_exceeded"
)

// Exceeded says which limit keeps a request out.
type Exceeded struct {
	Code, Message string
	Wait          time.Duration // until the limit would let it in
}

// debt is what a tenant has taken of a rate. Time pays it off.
type debt struct {
	owed    float64
	updated time.Duration
}

// add pays off what the time since the last call allows, and then adds an amount, which may be negative.
func (d *debt) add(now time.Duration, perMinute int, amount float64) {
	paid := (now - d.updated).Minutes() * float64(perMinute)
	d.owed, d.updated = max(0, max(0, d.owed-paid)+amount), now
}

// timeFor returns how long a rate takes to pay off an amount.
func timeFor(amount float64, perMinute int) time.Duration {
	return time.Duration(amount / float64(perMinute) * float64(time.Minute))
}

// CheckBudget returns the budget that the tenant has spent, or nil. Requests that are under way are not counted until they end.
func (t *Tenant) CheckBudget(now time.Time) *Exceeded {
	if t.TokensPerDay == 0 && t.TokensPerMonth == 0 {
		return nil
	}
	exceeded := func(tokens int64, period string, renewal time.Time) *Exceeded {
		return &Exceeded{Budget, fmt.Sprintf("This key's tenant has spent its budget of %d tokens a %s, which is renewed at %s.",
			tokens, period, renewal.Format(time.RFC3339)), renewal.Sub(now)}
	}
	year, month, day := now.UTC().Date()
	switch spent := t.account.Ledger.Spent(now, t.Name); {
	case t.TokensPerMonth > 0 && spent.ThisMonth >= t.TokensPerMonth:
		return exceeded(t.TokensPerMonth, "month", time.Date(year, month+1, 1, 0, 0, 0, 0, time.UTC))
	case t.TokensPerDay > 0 && spent.Today >= t.TokensPerDay:
		return exceeded(t.TokensPerDay, "day", time.Date(year, month, day+1, 0, 0, 0, 0, time.UTC))
	}
	return nil
}
