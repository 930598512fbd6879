package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"golang.org/x/sys/unix"

	"github.com/kvrouter/kvrouter/internal/status"
)

// Usage is what a gateway's processes have used and hold.
type Usage struct {
	CPU         time.Duration
	Resident    int // bytes
	Descriptors int
}

// Usage sums over the gateway's process group.
func (g *Gateway) Usage() (Usage, error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return Usage{}, fmt.Errorf("measuring needs Linux: %w", err)
	}
	var sum Usage
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// A process that ends meanwhile counts for nothing.
		if group, err := syscall.Getpgid(pid); err == nil && group == g.pid {
			var size, pages int
			statm, _ := os.ReadFile("/proc/" + entry.Name() + "/statm")
			_, _ = fmt.Sscan(string(statm), &size, &pages)
			descriptors, _ := os.ReadDir("/proc/" + entry.Name() + "/fd")
			sum = Usage{sum.CPU + cpuTime(pid), sum.Resident + pages*os.Getpagesize(), sum.Descriptors + len(descriptors)}
		}
	}
	if sum.Resident == 0 {
		return sum, errors.New(g.Name + " has exited:\n" + g.Log())
	}
	return sum, nil
}

// PeakResident returns the most bytes that the gateway's first process has held.
func (g *Gateway) PeakResident() (int, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", g.pid))
	if err != nil {
		return 0, err
	}
	var kib int
	_, peak, _ := bytes.Cut(status, []byte("VmHWM:"))
	_, err = fmt.Sscan(string(peak), &kib)
	return kib << 10, err
}

// Admin returns a page of router's admin port.
func (g *Gateway) Admin(ctx context.Context, path string) ([]byte, error) {
	return get(ctx, "http://"+g.admin+path)
}

// cpuTime reads a process's CPU clock, which counts nanoseconds where /proc counts hundredths of a second.
func cpuTime(pid int) time.Duration {
	const schedulerClock = 2 // as clock_getcpuclockid(3) forms the id
	var t unix.Timespec
	_ = unix.ClockGettime(int32(^pid<<3|schedulerClock), &t)
	return time.Duration(t.Nano())
}

// Holdings is what router must give back once its requests have ended.
type Holdings struct{ InFlight, Queued, Goroutines, Descriptors int }

// Replicas asks router's admin port.
func (g *Gateway) Replicas(ctx context.Context) (replicas []status.Replica, err error) {
	body, err := g.Admin(ctx, "/api/replicas")
	if err == nil {
		err = json.Unmarshal(body, &replicas)
	}
	return replicas, err
}

// Holdings asks router's admin port, and counts its descriptors.
func (g *Gateway) Holdings(ctx context.Context) (Holdings, error) {
	usage, err := g.Usage()
	if err != nil {
		return Holdings{}, err
	}
	h := Holdings{Descriptors: usage.Descriptors}

	replicas, err := g.Replicas(ctx)
	if err != nil {
		return h, err
	}
	for _, r := range replicas {
		h.InFlight += r.InFlight
	}

	metrics, err := g.Metrics(ctx)
	if err != nil {
		return h, err
	}
	for name, count := range map[string]*int{"go_goroutines": &h.Goroutines, "router_queue_length": &h.Queued} {
		value, ok := metrics[name]
		if !ok {
			return h, errors.New("router's /metrics lacks " + name)
		}
		*count = int(value)
	}
	return h, nil
}

// Metrics returns router's gauges and counters, each summed over its labels.
func (g *Gateway) Metrics(ctx context.Context) (map[string]float64, error) {
	page, err := g.Admin(ctx, "/metrics")
	if err != nil {
		return nil, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(page))
	sums := map[string]float64{}
	for name, family := range families {
		for _, series := range family.GetMetric() {
			sums[name] += series.GetGauge().GetValue() + series.GetCounter().GetValue()
		}
	}
	return sums, err
}
