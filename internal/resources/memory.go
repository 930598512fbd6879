package resources

import (
	"log/slog"
	"os"
	"runtime/debug"
	"syscall"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// LimitMemory has the garbage collector keep within the container's memory limit or the process's own, unless GOMEMLIMIT is set.
func LimitMemory(logger *slog.Logger) {
	const none = 1 << 60
	limit := uint64(none)
	if container, err := memlimit.FromCgroup(); err == nil && container > 0 { // Outside a cgroup there is none, which is no fault.
		limit = min(limit, container)
	}
	var data syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_DATA, &data) == nil {
		limit = min(limit, data.Cur)
	}
	if limit < none && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(runtimeShare(int64(limit)))
		logger.Info("keeping within a memory limit", "bytes", limit)
	}
}

// runtimeShare leaves room for what the collector does not count: the program itself, sockets' buffers and gaps in the heap.
func runtimeShare(limit int64) int64 {
	const leastRoom = 96 << 20
	return limit - min(max(limit/10, leastRoom), limit/2)
}
