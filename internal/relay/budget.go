package relay

import (
	"context"
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/internal/clock"
	"github.com/kvrouter/kvrouter/internal/dispatch"
	"github.com/kvrouter/kvrouter/internal/health"
)

const (
	budgetPoll = 50 * time.Millisecond
	budgetWait = 5 * time.Second
)

// retryBudget is the budget that all requests share. The zero value is ready.
type retryBudget struct {
	mu     sync.Mutex
	budget health.RetryBudget
}

// earn adds a new request's share of a retry.
func (b *retryBudget) earn(share float64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.budget.Share = share
	b.budget.Earn()
}

// pay takes a retry after a failure on this lease. The retry is free, and not paid, once that replica has been taken out.
//
// While the budget is spent, pay waits for the retries under way to be paid back. One that is not streamed is paid back only
// at its end. So the wait goes on past budgetWait, up to limit, while more are under way than have on balance failed meanwhile.
func (b *retryBudget) pay(ctx context.Context, c clock.Clock, failed *dispatch.Lease, limit time.Duration) (paid bool, err error) {
	var first health.Outlook
	for waited := time.Duration(0); waited < limit; waited += budgetPoll {
		if failed.Condition().Down {
			return false, nil
		}
		taken, outlook := b.take(c.Now())
		if taken {
			return true, nil
		}
		if waited == 0 {
			first = outlook
		}
		if hopeful := outlook.Open > 0 && (waited < budgetWait || first.Balance-outlook.Balance < outlook.Open); !hopeful {
			break
		}
		if err := clock.Sleep(ctx, budgetPoll); err != nil {
			return false, err
		}
	}
	return false, errBudgetUsed
}

func (b *retryBudget) take(now time.Duration) (bool, health.Outlook) {
	b.mu.Lock()
	defer b.mu.Unlock()
	taken := b.budget.Take(now)
	return taken, b.budget.Outlook
}

// settle follows a retry that was paid.
func (b *retryBudget) settle(succeeded bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.budget.Settle(succeeded)
}
