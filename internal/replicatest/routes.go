package replicatest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/zeebo/xxh3"
)

// The inference routes.
const (
	ChatPath       = "/v1/chat/completions"
	CompletionPath = "/v1/completions"
)

const blockTokens = 16

// object is JSON to be written.
type object map[string]any

func (o object) String() string {
	text, err := json.Marshal(o)
	if err != nil {
		panic(err)
	}
	return string(text)
}

// Fixed is a route that always gives the same answer.
func Fixed(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { reply(w, status, body) }
}

// Silent is a route that never answers.
func Silent(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() }

func reply(w http.ResponseWriter, status int, body string) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", fmt.Sprint(len(body)))
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body) // the client may have left
}

func errorBody(status int, message string) string {
	kind := strings.ReplaceAll(strings.TrimSuffix(http.StatusText(status), " Error"), " ", "") + "Error"
	return object{"error": object{"message": message, "type": kind, "param": nil, "code": status}}.String()
}

func (r *Replica) serve(p *process, w http.ResponseWriter, req *http.Request) {
	body, err := io.ReadAll(req.Body)
	if err != nil {
		return
	}
	var config Config
	r.locked(func() {
		config = r.config.withDefaults()
		r.requests = append(r.requests, Request{req.Method, req.URL.Path, req.Header})
	})
	path, below := strings.CutPrefix(req.URL.Path, config.Path)
	switch route := req.Method + " " + path; {
	case !below:
		reply(w, http.StatusNotFound, `{"detail":"Not Found"}`)
	case config.APIKey != "" && strings.HasPrefix(path, "/v1") && req.Header.Get("Authorization") != "Bearer "+config.APIKey:
		reply(w, http.StatusUnauthorized, `{"error":"Unauthorized"}`)
	case config.Routes[path] != nil:
		req.Body = io.NopCloser(bytes.NewReader(body))
		config.Routes[path](w, req)
	case route == "GET /health":
	case route == "GET /metrics":
		var page string
		r.locked(func() { page = p.metrics(config) })
		if config.NIXL {
			page += "vllm:nixl_num_failed_transfers_total 0\n"
		}
		_, _ = io.WriteString(w, page)
	case route == "GET /v1/models":
		reply(w, http.StatusOK, models(config))
	case route == "POST /tokenize", route == "POST "+ChatPath, route == "POST "+CompletionPath:
		conn, _ := req.Context().Value(connKey{}).(net.Conn)
		r.infer(&Call{Replica: r, Header: req.Header, Body: body, At: time.Now(), config: config, process: p, w: w, conn: conn, left: req.Context().Done()}, path)
	default:
		reply(w, http.StatusNotFound, `{"detail":"Not Found"}`)
	}
}

func (r *Replica) infer(c *Call, path string) {
	err := c.parse(path)
	limit := c.config.MaxModelLen
	switch {
	case err != nil:
		c.Error(http.StatusBadRequest, err.Error())
	case c.Model != "" && c.Model != c.config.Model && !slices.Contains(c.config.Adapters, c.Model):
		c.Error(http.StatusNotFound, fmt.Sprintf("The model `%s` does not exist.", c.Model))
	case path == "/tokenize":
		reply(c.w, http.StatusOK, object{"count": c.PromptTokens, "max_model_len": limit, "tokens": c.ids}.String())
	case c.config.Clamps && c.MaxTokens > limit:
		c.Error(http.StatusBadRequest, fmt.Sprintf("max_tokens=%d cannot be greater than max_model_len=%d. Please request fewer output tokens.", c.MaxTokens, limit))
	case c.PromptTokens >= limit, !c.config.Clamps && c.PromptTokens+c.MaxTokens > limit:
		c.Error(http.StatusBadRequest, fmt.Sprintf("This model's maximum context length is %d tokens. However, you requested %d output tokens "+
			"and your prompt contains at least %d input tokens.", limit, c.MaxTokens, limit-c.MaxTokens+1))
	default:
		c.allowed = min(cmp.Or(c.MaxTokens, limit), limit-c.PromptTokens)
		c.rest = remainder(c.config.Answer, c.Prompt)
		r.locked(func() {
			c.process.admit(c)
			c.id = fmt.Sprintf("cmpl-%x", xxh3.HashString(fmt.Sprint(r.URL, c.process.queries)))
			r.calls = append(r.calls, c)
		})
		defer r.locked(func() {
			c.process.running--
			c.process.resident -= c.PromptTokens
			c.ended = time.Now()
		})
		c.config.Script(c)
	}
}

// admit finds the call's cached prefix and caches the rest. A full cache is emptied.
func (p *process) admit(c *Call) {
	if len(p.blocks)*blockTokens > c.config.KVTokens {
		clear(p.blocks)
	}
	hash := xxh3.HashString(cmp.Or(c.Model, c.config.Model) + "\x00" + c.Salt)
	for i, id := range c.ids[:len(c.ids)-1] {
		hash = (hash ^ uint64(id)) * 1099511628211
		if (i+1)%blockTokens == 0 {
			if p.blocks[hash] {
				c.CachedTokens = i + 1
			}
			p.blocks[hash] = true
		}
	}
	p.running++
	p.resident += c.PromptTokens
	p.queries += c.PromptTokens
	p.hits += c.CachedTokens
}

func (p *process) metrics(config Config) string {
	load := cmp.Or(config.Load, &Load{Running: p.running, KVUsage: min(1, float64(p.resident)/float64(config.KVTokens))})
	var page strings.Builder
	series := func(name string, value float64) {
		fmt.Fprintf(&page, "# HELP %s A signal.\n%[1]s{engine=\"0\",model_name=%q} %g\n", name, config.Model, value)
	}
	fmt.Fprintf(&page, "process_start_time_seconds %.3f\n", float64(p.started.UnixMilli())/1000)
	for _, name := range config.KVUsageNames {
		series(name, load.KVUsage)
	}
	series("vllm:num_requests_running", float64(load.Running))
	series("vllm:num_requests_waiting", float64(load.Waiting))
	series("vllm:num_preemptions_total", 0)
	for state, holds := range map[string]bool{"awake": !config.Asleep, "weights_offloaded": config.Asleep} {
		fmt.Fprintf(&page, "vllm:engine_sleep_state{engine=\"0\",sleep_state=%q} %d\n", state, map[bool]int{true: 1}[holds])
	}
	series("vllm:prefix_cache_queries_total", float64(p.queries))
	series("vllm:prefix_cache_hits_total", float64(p.hits))
	series("vllm:generation_tokens_total", float64(p.generated))
	fmt.Fprintf(&page, "vllm:cache_config_info{block_size=\"%d\",cache_dtype=%q,enable_prefix_caching=\"True\",engine=\"0\",kv_cache_size_tokens=\"%d\"} 1.0\n",
		blockTokens, config.CacheDtype, config.KVTokens)
	return page.String()
}

func models(config Config) string {
	cards := []object{{"id": config.Model, "object": "model", "created": time.Now().Unix(), "parent": nil, "max_model_len": config.MaxModelLen}}
	for _, name := range config.Adapters {
		cards = append(cards, object{"id": name, "object": "model", "parent": config.Model, "max_model_len": nil})
	}
	return object{"object": "list", "data": cards}.String()
}
