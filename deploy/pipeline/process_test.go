package pipeline

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

const (
	patience = time.Minute
	poll     = 200 * time.Millisecond
)

func must[T any](t *testing.T) func(T, error) T {
	return func(value T, err error) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// eventually waits until check has no complaint.
func eventually(t *testing.T, check func() error) {
	t.Helper()
	for ticks, deadline := time.Tick(poll), time.Now().Add(patience); ; <-ticks {
		if err := check(); err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

func build(t *testing.T, module, command string) string {
	t.Helper()
	binary := filepath.Join(t.TempDir(), filepath.Base(command))
	cmd := exec.CommandContext(t.Context(), "go", "build", "-o", binary, "-ldflags=-s", command)
	cmd.Dir = module
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return binary
}

// freeAddresses returns loopback addresses that differ from each other.
func freeAddresses(t *testing.T, into ...*string) {
	for _, address := range into {
		listener := must[net.Listener](t)(net.Listen("tcp", "127.0.0.1:0"))
		defer listener.Close()
		*address = listener.Addr().String()
	}
}

func write(t *testing.T, path, text string) string {
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// transcript is text that grows while it is read.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *transcript) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *transcript) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

type process struct {
	cmd    *exec.Cmd
	output transcript
	wait   func() error
}

// start runs a program, with only these variables, until it is stopped or the test ends.
func start(t *testing.T, env []string, program string, args ...string) *process {
	t.Helper()
	p := &process{cmd: exec.CommandContext(t.Context(), program, args...)}
	p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = append([]string{}, env...), &p.output, &p.output
	if err := p.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	p.wait = sync.OnceValue(p.cmd.Wait)
	t.Cleanup(func() {
		_ = p.wait() // the context has killed it
		if output := p.output.String(); t.Failed() {
			t.Logf("%s %s ends:\n%s", filepath.Base(program), args[0], output[max(0, len(output)-1500):])
		}
	})
	return p
}

func (p *process) stop() error {
	if err := p.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	return p.wait()
}

// call returns the body, and an error unless the status is 200. Headers are names and values in turn.
func call(method, url, body string, headers ...string) (string, error) {
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := (&http.Client{Timeout: patience}).Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: status %d: %s", url, response.StatusCode, reply)
	}
	return string(reply), err
}

func awaitPage(t *testing.T, url string) {
	t.Helper()
	eventually(t, func() error {
		_, err := call(http.MethodGet, url, "")
		return err
	})
}
