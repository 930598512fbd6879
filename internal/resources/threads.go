// Package resources fits the Go runtime to a gateway's load and to its container.
package resources

import (
	"context"
	"os"
	"runtime"
	"syscall"
	"time"
)

const (
	period             = 100 * time.Millisecond
	busyShare          = 0.92 // above this share of the threads' time, their number doubles
	lowShare           = 0.85 // below this share of what half as many threads could do, their number halves
	busyPeriodsToGrow  = 4    // periods in a row
	lowPeriodsToShrink = 8
)

// ScaleThreads keeps GOMAXPROCS as low as the load allows until ctx ends, up to the runtime's own default,
// which follows the container's CPU limit. It does nothing if the GOMAXPROCS variable is set.
//
// While a processor is idle, the scheduler wakes a second thread for nearly every event, only to find no work for it.
// At light load that costs a gateway a third of its CPU time. Near a full core it delays events several times as long
// as one thread does, if other programs need the other cores. So threads are added only when those at work cannot keep up.
func ScaleThreads(ctx context.Context) {
	if os.Getenv("GOMAXPROCS") != "" {
		return
	}
	defer runtime.SetDefaultGOMAXPROCS()
	s := scaler{threads: 1}
	runtime.GOMAXPROCS(s.threads)
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for since, used := time.Now(), cpuTime(); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		now, total := time.Now(), cpuTime()
		if s.observe(float64(total-used)/float64(now.Sub(since)), defaultThreads) {
			runtime.GOMAXPROCS(s.threads)
		}
		since, used = now, total
	}
}

// defaultThreads reads the limit anew, since a container can be resized. It leaves GOMAXPROCS at that limit.
func defaultThreads() int {
	runtime.SetDefaultGOMAXPROCS()
	return runtime.GOMAXPROCS(0)
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// scaler lets a short burst pass, and gives threads back soon after a long one.
type scaler struct {
	threads, busyPeriods, lowPeriods int
}

// observe takes one period's use in cores, and reports whether threads is to be applied.
func (s *scaler) observe(cores float64, limit func() int) bool {
	s.lowPeriods++
	if cores >= lowShare*float64(s.threads/2) {
		s.lowPeriods = 0
	}
	s.busyPeriods++
	if cores <= busyShare*float64(s.threads) {
		s.busyPeriods = 0
	}
	switch {
	case s.busyPeriods >= busyPeriodsToGrow:
		s.threads, s.busyPeriods = min(2*s.threads, limit()), 0
	case s.lowPeriods >= lowPeriodsToShrink:
		s.threads, s.lowPeriods = s.threads/2, 0
	default:
		return false
	}
	return true
}
