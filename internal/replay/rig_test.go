package replay

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kvrouter/kvrouter/internal/dataset"
	"github.com/kvrouter/kvrouter/internal/replay/replaytest"
	"github.com/kvrouter/kvrouter/internal/sim"
	"github.com/kvrouter/kvrouter/internal/sim/replica"
)

// simulated starts a replica whose steps take 10 ms, and 0.1 ms more for each prompt token.
func simulated(t *testing.T, options replica.Options) Server {
	t.Helper()
	profile := sim.Profile{Step: 10, Prefill: 0.1, KVTokens: 400_000, MaxModelLen: 4000}
	options.Model = sim.Model{Name: "m", BF16: profile, FP8: profile}
	return Server{URL: replaytest.URL, Dial: replaytest.Replica(t, options).Dial}
}

// call is a request to a scripted server, and the means to answer it.
type call struct {
	Model     string
	Prompt    string
	Messages  []message
	MaxTokens int    `json:"max_tokens"`
	Salt      string `json:"cache_salt"`
	Stream    bool

	http.ResponseWriter `json:"-"`
}

func (c *call) event(data string) {
	fmt.Fprintf(c, "data: %s\n\n", data)
	c.ResponseWriter.(http.Flusher).Flush()
}

func (c *call) text(text string) {
	c.event(fmt.Sprintf(`{"choices":[{"delta":{"content":%q}}]}`, text))
}

func (c *call) finish(tokens int) {
	c.event(fmt.Sprintf(`{"choices":[{"finish_reason":"stop"}],"usage":{"prompt_tokens":5,"completion_tokens":%d}}`, tokens))
	c.event("[DONE]")
}

func (c *call) answer() {
	c.text("an \"answer\"")
	c.finish(max(1, c.MaxTokens))
}

// scripted starts a server with no /tokenize. It also returns the calls so far.
func scripted(t *testing.T, script func(*call)) (Server, func() []*call) {
	t.Helper()
	var mu sync.Mutex
	var calls []*call
	routes := http.NewServeMux()
	routes.HandleFunc("/v1/models", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"data":[{"id":"m"},{"id":"adapter"}]}`)
	})
	routes.HandleFunc("/v1/", func(w http.ResponseWriter, r *http.Request) {
		c := &call{ResponseWriter: w}
		if err := json.NewDecoder(r.Body).Decode(c); err != nil {
			t.Error(err)
		}
		mu.Lock()
		calls = append(calls, c)
		mu.Unlock()
		script(c)
	})
	network := replaytest.NewNetwork(t)
	listener, server := network.Listen(replaytest.URL), &http.Server{Handler: routes}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return Server{URL: replaytest.URL, Dial: network.Dial}, func() []*call {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(calls)
	}
}

func file(t *testing.T, content string) dataset.Source {
	t.Helper()
	path := filepath.Join(t.TempDir(), "data")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	f, err := dataset.Open(path, dataset.TraceOptions{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = f.Close() })
	return f.Source
}

// prompts makes n different prompts of about 100 tokens, each starting with its number.
func prompts(t *testing.T, n int) dataset.Source {
	t.Helper()
	var rows strings.Builder
	for i := range n {
		fmt.Fprintf(&rows, `{"prompt": "%d%s"}`+"\n", i, strings.Repeat(" word", 100))
	}
	return file(t, rows.String())
}

func prepare(t *testing.T, server Server, source dataset.Source, options Options) *Bench {
	t.Helper()
	client, err := Connect(t.Context(), server)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	bench, err := Prepare(t.Context(), client, source, options)
	if err != nil {
		t.Fatal(err)
	}
	return bench
}

func mustRun(t *testing.T, bench *Bench, load Load) *Result {
	t.Helper()
	result, err := bench.Run(t.Context(), load, nil)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func near(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(got-want) <= tolerance) {
		t.Errorf("%s is %v, want %v ± %v", what, got, want, tolerance)
	}
}

func wantWarnings(t *testing.T, r *Result, codes ...string) {
	t.Helper()
	if got := collect(r.Warnings, func(w Warning) string { return w.Code }); !slices.Equal(got, codes) {
		t.Errorf("the warnings are %v, want %v", r.Warnings, codes)
	}
}

func slow(d time.Duration) func(*call) {
	return func(c *call) {
		time.Sleep(d)
		c.answer()
	}
}
