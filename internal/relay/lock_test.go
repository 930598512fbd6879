package relay

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestHoldersOfALongLockTakeTurnsWhileVirtualTimePasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const holders = 20
		var (
			lock  longLock
			group sync.WaitGroup
		)
		start := time.Now()
		for range holders {
			group.Go(func() {
				lock.lock()
				defer lock.unlock()
				time.Sleep(time.Second)
			})
		}
		group.Wait()
		if took := time.Since(start); took != holders*time.Second {
			t.Errorf("%d holders of a second each took %v", holders, took)
		}
	})
}
