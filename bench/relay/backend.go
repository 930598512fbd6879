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

	"github.com/kvrouter/kvrouter/bench/internal/rig"
	"github.com/kvrouter/kvrouter/internal/sim"
	"github.com/kvrouter/kvrouter/internal/sim/replica"
)

const (
	backends = 8
	model    = "relay"
)

// fleet is backends that answer chats at once and by a script, each token's text being the time it was written.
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
	mux.HandleFunc("POST "+rig.Chat, f.chat)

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

func (f *fleet) chat(w http.ResponseWriter, r *http.Request) {
	var usage usageFinder
	size, err := io.Copy(&usage, r.Body)
	if err != nil || size < int64(f.promptBytes) {
		http.Error(w, "the prompt was cut", http.StatusBadRequest)
		return
	}
	const head = `data: {"id":"chatcmpl-0123456789abcdef","object":"chat.completion.chunk","created":1790000000,"model":"` + model + `","choices":[`
	w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	fmt.Fprint(w, head+`{"index":0,"delta":{"role":"assistant","content":""},"logprobs":null,"finish_reason":null}],"prompt_token_ids":null}`+"\n\n")
	token := func(finish string) {
		fmt.Fprintf(w, head+`{"index":0,"delta":{"content":"%d"},"logprobs":null,"finish_reason":%s,"token_ids":null}]}`+"\n\n", time.Since(f.origin), finish)
	}

	tokens := 1
	if f.gap > 0 {
		// Streams take their places in the gap by the golden ratio, which spreads any number of them evenly.
		phase := time.Duration(f.streams.Add(1)) * (f.gap * 618_034 / 1e6) % f.gap
		for ; !f.ending.Load() && r.Context().Err() == nil; tokens++ {
			token("null")
			_ = http.NewResponseController(w).Flush() // A failure ends the context.
			time.Sleep(f.gap - (time.Since(f.origin)+phase)%f.gap)
		}
	}
	token(`"length"`)
	if usage.found {
		prompt := int(size) / 5
		fmt.Fprintf(w, head+`],"usage":{"prompt_tokens":%d,"total_tokens":%d,"completion_tokens":%d}}`+"\n\n", prompt, prompt+tokens, tokens)
	}
	fmt.Fprint(w, "data: [DONE]\n\n")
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
