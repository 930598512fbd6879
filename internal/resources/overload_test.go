package resources

import (
	"context"
	"errors"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyTheHostsOwnFaultsAreOverload(t *testing.T) {
	for cause, want := range map[error]bool{
		syscall.EMFILE: true, syscall.ENFILE: true, syscall.ENOBUFS: true, syscall.ENOMEM: true, syscall.EADDRNOTAVAIL: true,
		syscall.ECONNREFUSED: false, syscall.EHOSTUNREACH: false, context.DeadlineExceeded: false, &net.DNSError{IsNotFound: true}: false,
	} {
		synctest.Test(t, func(t *testing.T) {
			err := Attribute(func() error {
				time.Sleep(2 * time.Second)
				return &net.OpError{Op: "dial", Err: os.NewSyscallError("socket", cause)}
			})
			if errors.Is(err, ErrOverloaded) != want || !errors.Is(err, cause) {
				t.Errorf("%v became %v", cause, err)
			}
		})
	}
}

func TestAPauseIsSeenWhereverItFallsInACall(t *testing.T) {
	for pause, want := range map[time.Duration]bool{300 * time.Millisecond: false, 1500 * time.Millisecond: true} {
		for _, after := range []time.Duration{0, time.Second} {
			synctest.Test(t, func(t *testing.T) {
				w := watchPauses()
				time.Sleep(time.Second - after)
				synctest.Wait()
				w.timer.Reset(pause) // The timer fires this late, as in a stopped process.
				time.Sleep(pause + after)
				if got := w.stop(); got != want {
					t.Errorf("a pause of %v, %v before the end: got %v", pause, after, got)
				}
			})
		}
	}
}
