package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/kvrouter/kvrouter/internal/sim"
	"github.com/kvrouter/kvrouter/internal/sim/replica"
)

const (
	backends = 8
	model    = "relay"
)

// fleet is backends that answer at once and by a script, each token's text being the time it was written.
// Every other route goes to a simulated replica, so that probes and scrapes cost a gateway what they usually do.
type fleet struct {
	promptBytes int           // a shorter body was cut on the way
	gap         time.Duration // between tokens; with 0, the first is the last

	origin  time.Time
	streams atomic.Int64
	ending  atomic.Bool // streams finish with their next token
	urls    []string
}

func (f *fleet) start() (stop func(), _ error) {
	profile := sim.Llama().BF16
	profile.MaxModelLen, profile.KVTokens = 2<<20, 16<<20
	rest, err := replica.Start("127.0.0.1:0", replica.Options{Model: sim.Model{Name: model, BF16: profile}})
	if err != nil {
		return nil, err
	}
	target, _ := url.Parse(rest.URL())
	others := httputil.NewSingleHostReverseProxy(target)
	others.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	mux := http.NewServeMux()
	mux.Handle("/", others)
	for path := range wordings {
		mux.HandleFunc("POST "+path, f.answer)
	}

	f.origin = time.Now()
	servers := make([]*httptest.Server, backends)
	for i := range servers {
		servers[i] = httptest.NewServer(mux)
		f.urls = append(f.urls, servers[i].URL)
	}
	return func() {
		f.ending.Store(true)
		for _, server := range servers {
			server.Close()
		}
		rest.Close()
	}, nil
}

func (f *fleet) answer(w http.ResponseWriter, r *http.Request) {
	var usage usageFinder
	size, err := io.Copy(&usage, r.Body)
	if err != nil || size < int64(f.promptBytes) {
		http.Error(w, "the prompt was cut", http.StatusBadRequest)
		return
	}
	api := wordings[r.URL.Path]
	w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	fmt.Fprint(w, api.opening)
	tokens := 1
	if f.gap > 0 {
		// Streams take their places in the gap by the golden ratio, which spreads any number of them evenly.
		phase := time.Duration(f.streams.Add(1)) * (f.gap * 618_034 / 1e6) % f.gap
		for ; !f.ending.Load() && r.Context().Err() == nil; tokens++ {
			api.token(w, time.Since(f.origin), tokens, false)
			_ = http.NewResponseController(w).Flush() // A failure ends the context.
			time.Sleep(f.gap - (time.Since(f.origin)+phase)%f.gap)
		}
	}
	api.token(w, time.Since(f.origin), tokens, true)
	api.end(w, int(size)/5, tokens, usage.found)
}

// usageFinder looks through a body, without keeping it, for the option that a gateway may add.
type usageFinder struct {
	found    bool
	boundary []byte // the end of the last write and the start of the next
}

func (u *usageFinder) Write(p []byte) (int, error) {
	const key = `"include_usage":true`
	u.boundary = append(u.boundary, p[:min(len(p), len(key))]...)
	u.found = u.found || bytes.Contains(u.boundary, []byte(key)) || bytes.Contains(p, []byte(key))
	if len(p) > len(key) {
		u.boundary = append(u.boundary[:0], p[len(p)-len(key):]...)
	}
	return len(p), nil
}
