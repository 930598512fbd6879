package health

import "time"

const (
	reserve      = 10.0 // retries that a quiet gateway can afford
	reserveTime  = 10 * time.Second
	recentWindow = 500 // requests whose share can be saved up
)

// RetryBudget keeps retries from multiplying the load on a fleet that is failing anyway.
// Each request earns a share of a retry. A retry that succeeds is paid back.
type RetryBudget struct {
	Share float64
	Outlook

	spent   float64 // of the reserve; negative when more is saved
	updated time.Duration
}

// Outlook says whether waiting for the budget may pay.
type Outlook struct {
	Open    int // retries that are unsettled
	Balance int // those that have succeeded, less those that have failed
}

// Earn notes a new request.
func (b *RetryBudget) Earn() { b.credit(b.Share) }

func (b *RetryBudget) credit(retries float64) { b.spent = max(b.spent-retries, -b.Share*recentWindow) }

// Take reports whether a retry is allowed. If it is, Settle must follow.
func (b *RetryBudget) Take(now time.Duration) bool {
	if b.spent > 0 {
		b.spent = max(0, b.spent-reserve*float64(now-b.updated)/float64(reserveTime))
	}
	b.updated = now
	if b.spent+1 > reserve {
		return false
	}
	b.spent++
	b.Open++
	return true
}

// Settle says how a retry went.
func (b *RetryBudget) Settle(succeeded bool) {
	b.Open--
	if succeeded {
		b.Balance++
		b.credit(1)
	} else {
		b.Balance--
	}
}
