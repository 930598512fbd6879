package proxy

import (
	"time"

	"github.com/kvrouter/kvrouter/internal/health"
	"github.com/kvrouter/kvrouter/routing"
)

const (
	budgetPoll = 50 * time.Millisecond
	budgetWait = 5 * time.Second
)

// payForRetry takes a retry from the budget, and waits while others may yet be paid back. One that is not streamed
// is paid back only at its end, so the wait outlasts budgetWait while more are under way than have, on balance, failed meanwhile.
func (r *request) payForRetry(failed *replica) bool {
	var first health.Outlook
	for waited := time.Duration(0); waited < r.settings.Timeouts.FirstToken; waited += budgetPoll {
		free, paid, outlook := r.gateway.dispatcher.takeRetry(failed)
		if waited == 0 {
			first = outlook
		}
		hopeful := outlook.Open > 0 && (waited < budgetWait || first.Balance-outlook.Balance < outlook.Open)
		if r.onBudget = paid; free || paid || !hopeful || r.await(nil, budgetPoll) != nil {
			return free || paid
		}
	}
	return false
}

func (r *request) settleRetry(succeeded bool) {
	if r.onBudget {
		r.onBudget = false
		r.gateway.dispatcher.settleRetry(succeeded)
	}
}

// takeRetry asks for a retry after a failure on p, which is free once p has been taken out.
func (d *dispatcher) takeRetry(p *replica) (free, paid bool, outlook health.Outlook) {
	d.mu.Lock()
	defer d.mu.Unlock()
	free = p.state == routing.Down
	paid = !free && d.retries.Take(d.now())
	return free, paid, d.retries.Outlook
}

func (d *dispatcher) settleRetry(succeeded bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.retries.Settle(succeeded)
}
