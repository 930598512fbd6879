// Package check probes a configuration's replicas, and advises on whatever would keep the gateway from doing its best.
package check

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/certs"
	"github.com/kvrouter/kvrouter/internal/cluster"
	"github.com/kvrouter/kvrouter/internal/status"
)

// parallel is how many replicas are probed at once.
const parallel = 32

// Options tune the probes.
type Options struct {
	Timeout  time.Duration // for each request
	ReadOnly bool          // ask for no completion, and leave Valkey alone

	Dial func(ctx context.Context, network, address string) (net.Conn, error) // nil means TCP
}

// Level says how much a finding matters.
type Level string

// The levels.
const (
	Problem Level = "problem" // requests fail, or go where they should not
	Advice  Level = "advice"  // it works, but could work better
)

// Finding is one thing to correct.
type Finding struct {
	Level   Level  `json:"level"`
	Code    string `json:"code"`
	Message string `json:"message"`
}

type findings []Finding

func (f *findings) add(level Level, code, format string, args ...any) {
	*f = append(*f, Finding{level, code, fmt.Sprintf(format, args...)})
}

// Report is the result of a check.
type Report struct {
	Replicas []Replica `json:"replicas"`
	Findings []Finding `json:"findings"`                // that concern no single replica
	Valkey   *bool     `json:"valkey_usable,omitempty"` // nil if none was tried
}

// Certificates loads the files that a configuration names for TLS, without which the gateway would not start.
func Certificates(cfg config.Config) error {
	quiet := slog.New(slog.DiscardHandler)
	if _, err := certs.Load(cfg.TLS.CertFile, cfg.TLS.KeyFile, quiet); err != nil {
		return fmt.Errorf("tls: %w", err)
	}
	if _, err := certs.Load(cfg.Admin.TLS.CertFile, cfg.Admin.TLS.KeyFile, quiet); err != nil {
		return fmt.Errorf("admin.tls: %w", err)
	}
	for i, pool := range cfg.Pools {
		if _, err := certs.Client(pool.TLS, quiet); err != nil {
			return fmt.Errorf("pools[%d].tls: %w", i, err)
		}
	}
	return nil
}

// Run probes every replica that a valid configuration lists or discovers, and its Valkey.
func Run(ctx context.Context, cfg config.Config, options Options) Report {
	if options.Dial == nil {
		options.Dial = new(net.Dialer).DialContext
	}
	replicas, f := discover(ctx, cfg.Pools, options.Timeout)
	var probes sync.WaitGroup
	slots := make(chan struct{}, parallel)
	for i := range replicas {
		slots <- struct{}{}
		probes.Go(func() {
			replicas[i].probe(ctx, options)
			<-slots
		})
	}
	probes.Wait()
	report := Report{Replicas: replicas}
	if c := cfg.Cluster; c.Valkey != "" && !options.ReadOnly {
		err := cluster.Check(ctx, cluster.Options{URL: string(c.Valkey), Name: c.Name, Dial: options.Dial})
		report.Valkey = new(err == nil)
		if err != nil {
			f.add(Problem, "valkey_unusable", "Valkey cannot be used, so each gateway would be on its own: %s.", strings.TrimSuffix(err.Error(), "."))
		}
	}
	f = append(f, checkFleet(cfg, replicas)...)
	report.Findings = f
	return report
}

// Count returns the number of findings at a level.
func (r Report) Count(level Level) (n int) {
	all := slices.Clone(r.Findings)
	for _, replica := range r.Replicas {
		all = append(all, replica.Findings...)
	}
	for _, f := range all {
		if f.Level == level {
			n++
		}
	}
	return n
}

// WriteText lays out the report for a terminal.
func (r Report) WriteText(w io.Writer) error {
	var page strings.Builder
	write := func(heading string, all []Finding) {
		fmt.Fprintln(&page, status.Printable(heading))
		for _, f := range all {
			fmt.Fprintf(&page, "  %-8s %s\n", f.Level+":", status.Printable(f.Message))
		}
	}
	for _, replica := range r.Replicas {
		write(replica.summary(), replica.Findings)
	}
	if r.Valkey != nil && *r.Valkey {
		write("Valkey can be used.", nil)
	}
	if len(r.Findings) > 0 {
		write("The fleet as a whole", r.Findings)
	}
	fmt.Fprintf(&page, "Replicas: %d. Problems: %d. Advice: %d.\n", len(r.Replicas), r.Count(Problem), r.Count(Advice))
	_, err := io.WriteString(w, page.String())
	return err
}
