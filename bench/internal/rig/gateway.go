package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// Settings is what a benchmark asks of a gateway. All else keeps its default.
type Settings struct {
	Backends []string
	// Stall is how long a replica may be silent before another is tried, where the gateway has such a setting.
	Stall time.Duration
	// Mirror is a replica that router sends copies of a tenth of the conversations. With one, router keeps usage records too.
	Mirror string
	// More is further lines of router's configuration.
	More string
	// Binary is run as router in place of the one under test.
	Binary string
	// Launcher is a command that executes the gateway's, such as prlimit with its flags.
	Launcher []string
}

// Gateway is a running gateway.
type Gateway struct {
	Name, URL string

	settings      Settings
	listen, admin string
	dir           string
	reloads       int
	pid           int // also its process group
	exited        chan struct{}
}

// Start launches a gateway, and returns once it is ready.
func (b *Bench) Start(ctx context.Context, name string, settings Settings) (*Gateway, error) {
	g := &Gateway{Name: name, settings: settings, dir: b.dir, exited: make(chan struct{})}
	if err := errors.Join(g.pickPorts(), g.configure()); err != nil {
		return nil, err
	}
	log, err := os.Create(g.path("log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	program := name
	if name == Router {
		program = cmp.Or(settings.Binary, b.router)
	}
	words := slices.Concat(settings.Launcher, []string{program}, g.arguments())
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, ownGroup()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	g.pid = cmd.Process.Pid
	go func() {
		_ = cmd.Wait() // Any exit is early, and its reason is in the log.
		close(g.exited)
	}()
	if err := g.awaitReady(ctx); err != nil {
		g.Stop()
		return nil, fmt.Errorf("%s %w:\n%s", name, err, g.Log())
	}
	return g, nil
}

// path has the port in it, since several gateways may run at once.
func (g *Gateway) path(kind string) string {
	_, port, _ := net.SplitHostPort(g.listen)
	return filepath.Join(g.dir, g.Name+"."+port+"."+kind)
}

func (g *Gateway) pickPorts() error {
	for _, address := range []*string{&g.listen, &g.admin} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		defer listener.Close() // Held until both are chosen, so that they differ.
		*address = listener.Addr().String()
	}
	g.URL = "http://" + g.listen
	return nil
}

func (g *Gateway) awaitReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	url := g.URL + "/v1/models"
	if g.Name == Router {
		url = "http://" + g.admin + "/readyz"
	}
	for {
		if _, err := get(ctx, url); err == nil {
			return nil
		}
		select {
		case <-g.exited:
			return errors.New("exited at start")
		case <-ctx.Done():
			return fmt.Errorf("is not ready: %w", ctx.Err())
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// Reload changes the configuration and has it read again. It reports false for a gateway that cannot do that.
func (g *Gateway) Reload() (bool, error) {
	if g.Name != Router && g.Name != Nginx {
		return false, nil
	}
	g.reloads++
	if err := g.configure(); err != nil {
		return false, err
	}
	return true, syscall.Kill(g.pid, syscall.SIGHUP)
}

// Log returns the end of the gateway's output.
func (g *Gateway) Log() string {
	log, _ := os.ReadFile(g.path("log"))
	return string(log[max(0, len(log)-4000):])
}

// Finish sends SIGTERM, and waits until the gateway has ended its requests and exited.
func (g *Gateway) Finish() error {
	err := syscall.Kill(g.pid, syscall.SIGTERM)
	<-g.exited
	return err
}

// Stop kills the gateway's process group.
func (g *Gateway) Stop() {
	select {
	case <-g.exited:
	default:
		_ = syscall.Kill(-g.pid, syscall.SIGKILL) // It may be exiting by itself.
		<-g.exited
	}
}

// get returns the body of a 200. It leaves no connection open, since the benchmarks count them.
func get(ctx context.Context, url string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	res, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 5 * time.Second}).Do(req)
	if err != nil {
		return nil, err
	}
	defer res.Body.Close()
	if res.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", url, res.Status)
	}
	return io.ReadAll(res.Body)
}
