package buffers

import (
	"sync"
	"testing"
)

func TestBuffersThatGrowAtOnceShareOneBudget(t *testing.T) {
	var budget Budget
	budget.SetLimit(16 << 20)
	var all sync.WaitGroup
	for range 64 {
		all.Go(func() {
			b := budget.New()
			b.ReserveSpare(4 << 20)
		})
	}
	if all.Wait(); budget.used.Load() != 8<<20 {
		t.Errorf("%d bytes are on loan, want half of the budget", budget.used.Load())
	}
}
