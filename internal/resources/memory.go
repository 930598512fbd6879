package resources

import (
	"log/slog"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// LimitMemory has the garbage collector keep within the container's memory limit, unless GOMEMLIMIT is set.
func LimitMemory(logger *slog.Logger) {
	// Outside a cgroup there is no limit to read, which is no fault.
	if limit, err := memlimit.Set(memlimit.WithProvider(memlimit.FromCgroup)); err == nil && limit > 0 && limit < 1<<60 {
		logger.Info("keeping within a memory limit", "bytes", limit)
	}
}
