package check

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/certs"
	"github.com/kvrouter/kvrouter/internal/discovery"
	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/internal/status"
)

// Replica is what one replica said of itself, and what follows from it.
type Replica struct {
	URL         string           `json:"url"`
	Pool        string           `json:"pool"`
	Precision   config.Precision `json:"precision"` // as it reports, or else as declared
	Models      []string         `json:"models"`
	MaxModelLen *int             `json:"max_model_len"`
	KVTokens    *int             `json:"kv_tokens"`
	Publishers  []string         `json:"kv_event_publishers,omitempty"` // those that answered
	Connector   string           `json:"kv_connector,omitempty"`
	Findings    []Finding        `json:"findings"`

	pool     config.Pool
	pairing  string // what it must agree on with a replica to exchange KV
	endpoint discovery.Endpoint
}

func (r *Replica) probe(ctx context.Context, options Options) {
	f := findings{}
	defer func() { r.Findings = f }()
	switch r.endpoint.Standing {
	case discovery.Unready:
		f.add(Advice, "not_ready", "Its pod is not ready, so it gets no requests.")
		return
	case discovery.Terminating:
		f.add(Advice, "terminating", "Its pod is terminating, so it gets no new requests.")
		return
	}
	quiet := slog.New(slog.DiscardHandler)
	secure, err := certs.Client(r.pool.TLS, quiet)
	if err != nil {
		f.add(Problem, "unreachable", "The pool's tls cannot be used: %v.", err)
		return
	}
	reach := fleet.Options{Dial: r.endpoint.Pin(options.Dial), TLS: secure, Timeout: options.Timeout, Logger: quiet}
	target := fleet.Target{URL: r.endpoint.Origin().String(), APIKey: string(r.pool.APIKey)}
	seen := fleet.Look(ctx, target, reach)
	if seen.Health != fleet.Alive {
		f.add(Problem, "unreachable", "It does not answer: %v.", seen.Err)
		return
	}
	r.Precision = cmp.Or(config.Precision(seen.Cache.Precision), r.pool.Precision)
	r.Pool = cmp.Or(r.Pool, string(r.Precision), "default")
	r.KVTokens = status.Known(seen.Capacity(), seen.Capacity() > 0)
	for _, m := range seen.Models {
		r.Models = append(r.Models, m.ID)
	}
	if seen.Paused {
		f.add(Problem, "paused", "Its engine is asleep or paused, so it gets no request until it is woken or resumed.")
	}
	f.judgeListing(seen)
	f.judgeMetrics(seen)
	f.judgeCache(seen.Cache, r.pool.Precision)
	pages := fleet.PagesOf(ctx, target, reach)
	f.checkEvents(ctx, r, pages, seen.Cache.Engines, options)
	f.checkConnector(ctx, r, pages, &seen, options)
	if len(seen.Models) == 0 {
		return
	}
	r.MaxModelLen = status.Known(seen.Models[0].MaxModelLen, seen.Models[0].MaxModelLen > 0)
	if !options.ReadOnly && !seen.Paused {
		f.checkCompletion(ctx, r, !seen.Cache.PrefixCachingOff, reach)
	}
}

func (f *findings) judgeListing(seen fleet.Report) {
	switch {
	case seen.Listing == fleet.KeyRefused:
		f.add(Problem, "key_refused", "It refuses the pool's api_key.")
	case seen.Listing == fleet.Locked:
		f.add(Advice, "key_needed", "It lists its models only for a key. Set the pool's api_key, so that the router can route by model and context limit.")
	case len(seen.Models) == 0:
		f.add(Problem, "no_models", "It lists no model at /v1/models. Is it an OpenAI-compatible server?")
	case seen.Models[0].MaxModelLen == 0:
		f.add(Advice, "no_context_limit", "/v1/models has no max_model_len, so the router cannot tell which prompts fit.")
	}
}

func (f *findings) judgeMetrics(seen fleet.Report) {
	if seen.ScrapeErr != nil {
		f.add(Advice, "no_metrics", "Its metrics cannot be read (%v), so routing relies on the router's own counts.", seen.ScrapeErr)
		return
	}
	var missing []string
	for _, metric := range []struct {
		name  string
		known bool
	}{
		{"vllm:kv_cache_usage_perc", seen.Load.KVUsage.Known},
		{"vllm:num_requests_running", seen.Load.Running.Known},
		{"vllm:num_requests_waiting", seen.Load.Waiting.Known},
		{"vllm:num_preemptions_total", seen.Load.Preemptions.Known},
		{"vllm:generation_tokens_total", seen.Load.Progress.Known},
		{"vllm:prefix_cache_hits_total", seen.Load.CacheHits.Known || seen.Cache.PrefixCachingOff},
		{"vllm:cache_config_info", seen.Cache != fleet.Cache{}},
	} {
		if !metric.known {
			missing = append(missing, metric.name)
		}
	}
	if missing != nil {
		f.add(Advice, "missing_metric", "/metrics lacks %s, so routing sees less of its load. Is --disable-log-stats set?", strings.Join(missing, ", "))
	}
}

func (f *findings) judgeCache(cache fleet.Cache, declared config.Precision) {
	switch reported := config.Precision(cache.Precision); {
	case declared == "" && reported == "":
		f.add(Advice, "unknown_precision", "It reports no KV precision that the router knows. Set the pool's precision, or pins and routing by length pass it by.")
	case declared != "" && reported != "" && declared != reported:
		f.add(Problem, "wrong_precision", "The pool is declared %s, but the replica reports a KV cache in %s. Correct the pool's precision or vLLM's --kv-cache-dtype.", declared, reported)
	}
	if cache.PrefixCachingOff {
		f.add(Advice, "prefix_caching_off", "Prefix caching is off, so every prompt is computed afresh. Start vLLM with --enable-prefix-caching.")
	}
}

func (r *Replica) summary() string {
	var facts []string
	if r.Pool != "" {
		facts = append(facts, "pool "+r.Pool)
	}
	if r.Precision != "" {
		facts = append(facts, string(r.Precision)+" KV cache")
	}
	if r.KVTokens != nil {
		facts = append(facts, fmt.Sprintf("room for %d tokens", *r.KVTokens))
	}
	if r.MaxModelLen != nil {
		facts = append(facts, fmt.Sprintf("context %d", *r.MaxModelLen))
	}
	if r.Connector != "" {
		facts = append(facts, "connector "+r.Connector)
	}
	if len(r.Publishers) > 0 {
		facts = append(facts, "KV events")
	}
	if len(r.Models) > 0 {
		facts = append(facts, "serves "+r.Models[0])
	}
	if len(r.Models) > 1 {
		facts = append(facts, fmt.Sprintf("and %d more", len(r.Models)-1))
	}
	return strings.TrimSpace(r.URL + "  " + strings.Join(facts, ", "))
}
