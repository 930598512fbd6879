package containment

import (
	"context"
	"sync"
	"time"
)

// turnWait is the longest that a suspect waits for its turn.
const turnWait = 5 * time.Second

// turns is a lock for each name. The zero value is ready.
type turns struct{ held sync.Map }

// take waits for the turn of this name, but goes on without it after turnWait or once ctx has ended.
// The function that ends the turn may be called more than once.
func (t *turns) take(ctx context.Context, name string) (end func()) {
	ctx, cancel := context.WithTimeout(ctx, turnWait)
	defer cancel()
	mine := make(chan struct{})
	for {
		theirs, taken := t.held.LoadOrStore(name, mine)
		if !taken {
			return sync.OnceFunc(func() { t.held.Delete(name); close(mine) })
		}
		select {
		case <-theirs.(chan struct{}):
		case <-ctx.Done():
			return func() {}
		}
	}
}
