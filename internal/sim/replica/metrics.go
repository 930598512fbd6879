package replica

import (
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/kvrouter/kvrouter/internal/sim"
)

// metrics is vLLM's page. Its histograms are there for dashboards, and so that scraping costs what it really does.
type metrics struct {
	handler http.Handler

	promptTokens, cachedTokens, generationTokens prometheus.Counter
	failedTransfers                              prometheus.Counter // nil without a connector
	successes                                    *prometheus.CounterVec

	promptLength, computedLength, outputLength, longestOutput, choices, maxTokens prometheus.Histogram
	ttft, itl, tpot, total, queued, inference, prefill, decode                    prometheus.Histogram
}

func newMetrics(p *process) *metrics {
	registry := prometheus.NewRegistry()
	describe(promauto.With(registry), p)
	vllm := promauto.With(prometheus.WrapRegistererWithPrefix("vllm:",
		prometheus.WrapRegistererWith(prometheus.Labels{"engine": "0", "model_name": p.options.Model.Name}, registry)))

	gauge := func(name, help string, read func(sim.Stats) float64) {
		vllm.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return read(p.status().Stats) })
	}
	gauge("num_requests_running", "Requests in the batch.", func(s sim.Stats) float64 { return float64(s.Running) })
	gauge("num_requests_waiting", "Requests in the queue.", func(s sim.Stats) float64 { return float64(s.Waiting) })
	gauge("kv_cache_usage_perc", "Share of the KV cache that live requests hold, 0 to 1.", func(s sim.Stats) float64 { return s.KVUsage })
	for state, asleep := range map[string]bool{"awake": false, "weights_offloaded": true} {
		options := prometheus.GaugeOpts{Name: "engine_sleep_state", Help: "1 for the state that the engine is in.", ConstLabels: prometheus.Labels{"sleep_state": state}}
		vllm.NewGaugeFunc(options, func() float64 {
			if (p.status().State == Asleep) == asleep {
				return 1
			}
			return 0
		})
	}
	total := func(name, help string, read func(sim.Stats) int) {
		vllm.NewCounterFunc(prometheus.CounterOpts{Name: name, Help: help}, func() float64 { return float64(read(p.status().Stats)) })
	}
	total("num_preemptions_total", "Requests sent back to the queue for lack of memory.", func(s sim.Stats) int { return s.Preemptions })
	total("prefix_cache_queries_total", "Tokens looked up in the prefix cache.", func(s sim.Stats) int { return s.CacheQueries })
	total("prefix_cache_hits_total", "Tokens found in the prefix cache.", func(s sim.Stats) int { return s.CacheHits })
	total("external_prefix_cache_queries_total", "Tokens looked up in the host cache.", func(s sim.Stats) int { return s.HostQueries })
	total("external_prefix_cache_hits_total", "Tokens found in the host cache, or transferred.", func(s sim.Stats) int { return s.HostHits + s.Transferred })

	counter := func(name, help string) prometheus.Counter {
		return vllm.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	tokens := func(name, help string) prometheus.Histogram {
		return vllm.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: decades(1, 18, 1, 2, 5)})
	}
	seconds := func(name, help string) prometheus.Histogram {
		return vllm.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: decades(0.001, 36, 1, 1.5, 2, 3, 5, 7.5)})
	}
	var failedTransfers prometheus.Counter
	if p.options.Link != nil {
		failedTransfers = counter("nixl_num_failed_transfers_total", "KV transfers that failed.")
	}
	return &metrics{
		failedTransfers:  failedTransfers,
		handler:          promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true}),
		promptTokens:     counter("prompt_tokens_total", "Prompt tokens."),
		cachedTokens:     counter("prompt_tokens_cached_total", "Prompt tokens that came from the cache."),
		generationTokens: counter("generation_tokens_total", "Generated tokens."),
		successes:        vllm.NewCounterVec(prometheus.CounterOpts{Name: "request_success_total", Help: "Finished requests."}, []string{"finished_reason"}),
		promptLength:     tokens("request_prompt_tokens", "Prompt tokens of a request."),
		computedLength:   tokens("request_prefill_kv_computed_tokens", "Prompt tokens of a request that were not cached."),
		outputLength:     tokens("request_generation_tokens", "Generated tokens of a request."),
		longestOutput:    tokens("request_max_num_generation_tokens", "Tokens of a request's longest choice."),
		choices:          tokens("request_params_n", "Choices asked for."),
		maxTokens:        tokens("request_params_max_tokens", "Tokens asked for."),
		ttft:             seconds("time_to_first_token_seconds", "From arrival to the first token."),
		itl:              seconds("inter_token_latency_seconds", "From one token to the next."),
		tpot:             seconds("request_time_per_output_token_seconds", "A request's mean time for a token after the first."),
		total:            seconds("e2e_request_latency_seconds", "From arrival to the last token."),
		queued:           seconds("request_queue_time_seconds", "From arrival to admission."),
		inference:        seconds("request_inference_time_seconds", "From admission to the last token."),
		prefill:          seconds("request_prefill_time_seconds", "From admission to the first token."),
		decode:           seconds("request_decode_time_seconds", "From the first token to the last."),
	}
}

// describe adds the series that never change.
func describe(page promauto.Factory, p *process) {
	const tokensPerGiB = 8192 // of Llama-3.1-8B in BF16, since a profile does not give a token's size
	dtype, caching, offloaded := "auto", "True", "None"
	hostGiB := float64(p.profile.HostTokens) / tokensPerGiB
	if p.options.FP8 {
		dtype, hostGiB = "fp8", hostGiB/2
	}
	if hostGiB > 0 {
		offloaded = strconv.FormatFloat(hostGiB, 'f', -1, 64)
	}
	if p.profile.NoPrefixCache {
		caching = "False"
	}
	page.NewGauge(prometheus.GaugeOpts{Name: "vllm:cache_config_info", Help: "Settings of the KV cache.", ConstLabels: prometheus.Labels{
		"engine": "0", "block_size": strconv.Itoa(blockSize), "cache_dtype": dtype, "enable_prefix_caching": caching,
		"kv_cache_size_tokens": strconv.Itoa(p.profile.KVTokens), "num_gpu_blocks": strconv.Itoa(p.profile.KVTokens / blockSize),
		"gpu_memory_utilization": "0.9", "prefix_caching_hash_algo": "sha256", "sliding_window": "None", "kv_offloading_size": offloaded,
	}}).Set(1)
	if p.profile.HostTokens > 0 && p.options.release().hostInTokens {
		page.NewGauge(prometheus.GaugeOpts{Name: "vllm:kv_offload_config_info", Help: "Settings of the host cache.", ConstLabels: prometheus.Labels{
			"engine": "0", "cpu_kv_cache_size_tokens": strconv.Itoa(p.profile.HostTokens),
		}}).Set(1)
	}
	page.NewGauge(prometheus.GaugeOpts{Name: "process_start_time_seconds", Help: "When the process started, in Unix time."}).
		Set(float64(p.started.UnixMicro()) / 1e6)
}

// decades returns n bounds: the steps times unit, then times ten units, and so on.
func decades(unit float64, n int, steps ...float64) []float64 {
	bounds := make([]float64, n)
	for i := range bounds {
		bounds[i] = steps[i%len(steps)] * math.Pow10(i/len(steps)) / (1 / unit)
	}
	return bounds
}

// progress notes that g is about to have this many tokens, the last of them made at last.
func (m *metrics) progress(g *generation, tokens int, last time.Duration) {
	m.generationTokens.Add(float64(tokens - g.tokens))
	since, gaps := g.last, tokens-g.tokens
	if g.tokens == 0 {
		since, gaps = g.first, gaps-1
		m.promptTokens.Add(float64(g.Prompt))
		m.cachedTokens.Add(float64(g.Cached))
		m.ttft.Observe((g.first - g.arrival).Seconds())
	}
	for range gaps {
		m.itl.Observe((last - since).Seconds() / float64(gaps))
	}
}

func (m *metrics) finished(r *reply) {
	g := r.generation
	m.successes.WithLabelValues(r.answer.finish).Inc()
	m.promptLength.Observe(float64(g.Prompt))
	m.computedLength.Observe(float64(g.Prompt - g.Cached))
	m.outputLength.Observe(float64(g.Output))
	m.longestOutput.Observe(float64(g.Output))
	m.choices.Observe(1)
	m.maxTokens.Observe(float64(r.maxTokens))
	m.tpot.Observe((g.last - g.first).Seconds() / float64(max(1, g.Output-1)))
	m.total.Observe((g.last - g.arrival).Seconds())
	m.queued.Observe((g.Admitted - g.arrival).Seconds())
	m.inference.Observe((g.last - g.Admitted).Seconds())
	m.prefill.Observe((g.first - g.Admitted).Seconds())
	m.decode.Observe((g.last - g.first).Seconds())
}
