package resources

import (
	"math"
	"syscall"
)

// ClientRoom returns how many clients the process has descriptors for. Each needs a second one for its replica.
// A quarter of the descriptors is left for probes, idle connections to replicas, the admin port, and clients that are being refused.
func ClientRoom() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32) / 8 * 3)
}
