// Package rig holds what the benchmarks share: gateways as child processes on loopback, their cost, and a client.
// It reads /proc, so it measures on Linux only.
package rig

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"text/tabwriter"
)

// The gateways.
const (
	Router     = "router"
	Nginx      = "nginx"
	vllmRouter = "vllm-router"
	smg        = "smg"
)

// Bench is one run of a benchmark.
type Bench struct {
	Gateways []string

	router string // the binary
	dir    string
}

// Main parses the flags, runs a benchmark of router until it ends or is interrupted, and exits: with 1 if it returns an error.
func Main(benchmark func(context.Context, *Bench) error) {
	launch(benchmark, func() []string { return []string{Router} })
}

// Compare is Main for a benchmark that runs the peers too.
func Compare(benchmark func(context.Context, *Bench) error) {
	known := []string{Router, Nginx, vllmRouter, smg}
	installed := slices.DeleteFunc(slices.Clone(known), func(name string) bool {
		_, err := exec.LookPath(name)
		return err != nil && name != Router
	})
	gateways := flag.String("gateways", strings.Join(installed, ","), "which of "+strings.Join(known, ", ")+" to run; peers are found on PATH")
	launch(benchmark, func() []string {
		names := strings.Split(*gateways, ",")
		for _, name := range names {
			Require(slices.Contains(installed, name), fmt.Sprintf("-gateways: %q is not among those installed: %s", name, strings.Join(installed, ", ")))
		}
		return names
	})
}

func launch(benchmark func(context.Context, *Bench) error, gateways func() []string) {
	router := flag.String("router", "", "the router `binary` (default: build it from this checkout)")
	flag.Parse()
	Require(flag.NArg() == 0, "unexpected argument "+flag.Arg(0))
	b := &Bench{Gateways: gateways(), router: *router}
	if err := b.run(benchmark); err != nil {
		fmt.Fprintln(os.Stderr, "failed:", err)
		os.Exit(1)
	}
}

// Require exits with 2 unless a condition on the flags holds.
func Require(holds bool, complaint string) {
	if !holds {
		fmt.Fprintln(os.Stderr, complaint)
		os.Exit(2)
	}
}

// Positive defines a flag whose value must be above zero.
func Positive(name string, value int, usage string) *int {
	flag.Func(name, fmt.Sprintf("%s (default %d)", usage, value), func(text string) (err error) {
		if value, err = strconv.Atoi(text); err != nil || value < 1 {
			return errors.New("must be a whole number above 0")
		}
		return nil
	})
	return &value
}

func (b *Bench) run(benchmark func(context.Context, *Bench) error) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	b.dir, err = os.MkdirTemp("", "bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	// nginx's workers may run as another user.
	if err := os.Chmod(b.dir, 0o755); err != nil {
		return err
	}
	if b.router == "" && slices.Contains(b.Gateways, Router) {
		b.router = filepath.Join(b.dir, Router)
		if out, err := exec.CommandContext(ctx, "go", "build", "-o", b.router, "github.com/kvrouter/kvrouter/cmd/router").CombinedOutput(); err != nil {
			return fmt.Errorf("building router: %w\n%s", err, out)
		}
	}
	return benchmark(ctx, b)
}

// Command returns router with these arguments.
func (b *Bench) Command(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, b.router, args...)
}

// Note tells of progress, on standard error.
func Note(format string, values ...any) { fmt.Fprintf(os.Stderr, format+"\n", values...) }

// PrintTable writes rows, the first being the header, as a Markdown table that also reads well in a terminal.
func PrintTable(w io.Writer, rows [][]string) {
	table := tabwriter.NewWriter(w, 0, 0, 1, ' ', 0)
	for _, row := range slices.Insert(rows, 1, slices.Repeat([]string{"---"}, len(rows[0]))) {
		fmt.Fprintf(table, "| %s\t|\n", strings.Join(row, "\t| "))
	}
	_ = table.Flush()
}

// Percentile sorts values and returns the one below which a share of them lie; of none, zero.
func Percentile[T ~int64 | ~float64](values []T, share float64) T {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	at := share * float64(len(values)-1)
	below, above := values[int(at)], values[min(int(at)+1, len(values)-1)]
	return below + T(float64(above-below)*(at-float64(int(at))))
}
