package main

import (
	"bytes"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/valyala/fasthttp"

	"github.com/kvrouter/kvrouter/bench/internal/rig"
	"github.com/kvrouter/kvrouter/internal/kvevents"
)

const (
	kvTokens      = 900_000 // an FP8 cache on one large GPU
	bytesPerToken = 4
	pageLines     = 591 // as vLLM's page has for one engine
	pageBytes     = 48 << 10
)

// startReplicas serves n mock replicas, which answer at once. stop closes their ports.
func startReplicas(n int, events bool) (urls []string, stop func(), err error) {
	page, publishers := metricsPage(), map[string]*publisher{} // by the replica's address
	server := &fasthttp.Server{Handler: func(c *fasthttp.RequestCtx) {
		p := publishers[string(c.Host())]
		switch string(c.Path()) {
		case "/kv_event_sources":
			if p != nil {
				c.SetBodyString(p.sources())
			}
		case "/metrics":
			c.Response.SetBodyRaw(page)
		case "/v1/models":
			c.SetBodyString(`{"object":"list","data":[{"id":"m","object":"model","max_model_len":131072}]}`)
		case rig.Completions:
			tokens := (len(c.PostBody()) - len(bodyHead) - len(bodyTail)) / bytesPerToken
			if p != nil {
				p.store(tokens, c.Request.Header.Peek(kvevents.TagHeader))
			}
			c.SetContentType("application/json")
			fmt.Fprintf(c, `{"id":"cmpl-1","choices":[{"index":0,"text":"a","finish_reason":"length"}],"usage":{"prompt_tokens":%d,"completion_tokens":1}}`, tokens)
		}
	}}
	stop = func() { _ = server.Shutdown() }
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err == nil && events {
			publishers[listener.Addr().String()], err = startPublisher()
		}
		if err != nil {
			stop()
			return nil, nil, err
		}
		go func() { _ = server.Serve(listener) }() // it ends at stop
		urls = append(urls, "http://"+listener.Addr().String())
	}
	return urls, stop, nil
}

// metricsPage has the series that the router reads, among histograms that make up the size of a real page.
func metricsPage() []byte {
	const labels = `engine="0",model_name="llama-8b"`
	var page bytes.Buffer
	family := func(name, kind string) {
		fmt.Fprintf(&page, "# HELP %s A figure of the engine.\n# TYPE %[1]s %s\n", name, kind)
	}
	for _, name := range []string{
		"num_requests_running", "num_requests_waiting", "kv_cache_usage_perc", "num_preemptions_total",
		"prefix_cache_queries_total", "prefix_cache_hits_total", "prompt_tokens_total", "generation_tokens_total",
	} {
		family("vllm:"+name, "untyped")
		fmt.Fprintf(&page, "vllm:%s{%s} 0.0\n", name, labels)
	}
	family("process_start_time_seconds", "gauge")
	page.WriteString("process_start_time_seconds 1.7e+09\n")
	family("vllm:cache_config_info", "gauge")
	fmt.Fprintf(&page, "vllm:cache_config_info{%s,cache_dtype=\"fp8\",enable_prefix_caching=\"True\",kv_cache_size_tokens=\"%d\"} 1.0\n", labels, kvTokens)
	for lines := bytes.Count(page.Bytes(), []byte("\n")); lines < pageLines; lines++ {
		line := fmt.Sprintf("_seconds_bucket{%s,le=%q} 0.0\n", labels, strconv.Itoa(lines))
		width := (pageBytes - page.Len()) / (pageLines - lines)
		page.WriteString("vllm:" + strings.Repeat("x", width-len(line)-len("vllm:")) + line)
	}
	return page.Bytes()
}
