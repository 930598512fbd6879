package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/kvrouter/kvrouter/bench/internal/rig"
)

const (
	answerTime = 2 * time.Second // A replica takes this long, and a client that reads late waits as long again.
	backoff    = 4 * time.Second // After a refusal a client waits for Retry-After, and up to this much longer.
	patience   = 30 * time.Second
)

// trial is a crowd of clients, each of which sends one request after another.
type trial struct {
	name          string
	clients       int
	prompt, reply int // in bytes
	compressed    bool
}

func (t trial) answer() []byte {
	return []byte(`{"id":"1","choices":[{"finish_reason":"stop","message":{"content":"` + strings.Repeat("a", t.reply) + `"}}]}`)
}

func (t trial) startReplicas(n int) (urls []string, stop func()) {
	mux, answer := http.NewServeMux(), t.answer()
	mux.HandleFunc("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"data":[{"id":"m"}]}`) })
	mux.HandleFunc("POST "+rig.Chat, func(w http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(io.Discard, req.Body)
		if rig.Wait(req.Context(), time.Now().Add(answerTime)) {
			w.Header().Set("Content-Length", fmt.Sprint(len(answer)))
			_, _ = w.Write(answer)
		}
	})
	var servers []*httptest.Server
	for i := range n {
		servers = append(servers, httptest.NewServer(mux))
		urls = append(urls, servers[i].URL)
	}
	return urls, func() {
		for _, s := range servers {
			s.Close()
		}
	}
}

type result struct {
	mu               sync.Mutex
	answered, failed int
	refusals         []time.Duration
	failure          error
}

// offer starts the clients within a second, and returns when the last request that began within length has ended.
func (t trial) offer(ctx context.Context, url string, length time.Duration) *result {
	body := []byte(`{"model":"m","max_tokens":5,"messages":[{"role":"user","content":"` + strings.Repeat("word ", t.prompt/5) + `"}]}`)
	if t.compressed {
		encoder, _ := zstd.NewWriter(nil) // Only options can fail.
		body = encoder.EncodeAll(body, nil)
	}
	client, want := rig.NewClient(), int64(len(t.answer()))
	client.Timeout = patience
	defer client.CloseIdleConnections()
	var r result
	var clients sync.WaitGroup
	end := time.Now().Add(length)
	for range t.clients {
		clients.Go(func() {
			for next := time.Now().Add(rand.N(time.Second)); next.Before(end) && rig.Wait(ctx, next); {
				start := time.Now()
				refused, err := t.send(ctx, client, url+rig.Chat, body, want)
				r.count(refused, err, time.Since(start))
				if next = time.Now(); refused || err != nil {
					next = next.Add(time.Second + rand.N(backoff))
				}
			}
		})
	}
	clients.Wait()
	return &r
}

func (r *result) count(refused bool, err error, took time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err != nil:
		r.failed, r.failure = r.failed+1, err
	case refused:
		r.refusals = append(r.refusals, took)
	default:
		r.answered++
	}
}

func (t trial) send(ctx context.Context, client *http.Client, url string, body []byte, want int64) (refused bool, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return false, err
	}
	if t.compressed {
		req.Header.Set("Content-Encoding", "zstd")
	}
	res, err := client.Do(req)
	if err != nil {
		return false, err
	}
	defer res.Body.Close()
	if (res.StatusCode == http.StatusTooManyRequests || res.StatusCode == http.StatusServiceUnavailable) && res.Header.Get("Retry-After") != "" {
		return true, nil
	}
	if t.reply > 0 {
		rig.Wait(ctx, time.Now().Add(answerTime))
	}
	got, err := io.Copy(io.Discard, res.Body)
	if err == nil && (res.StatusCode != http.StatusOK || got != want) {
		err = fmt.Errorf("status %d with %d bytes", res.StatusCode, got)
	}
	return false, err
}
