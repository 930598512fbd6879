package replay

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/kvrouter/kvrouter/internal/agents"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// Version is that of the result file's format.
const Version = 1

// Result is one run. Its JSON has the keys of vllm bench serve, and more.
type Result struct {
	Kind           string             `json:"kind"`
	Version        int                `json:"version"`
	Date           string             `json:"date"`
	Label          string             `json:"label"`
	Metadata       map[string]string  `json:"metadata,omitempty"` // also saved as keys of their own, where those are free
	Backend        string             `json:"backend"`
	EndpointType   string             `json:"endpoint_type"`
	Model          string             `json:"model_id"`
	Tokenizer      string             `json:"tokenizer_id"`
	Data           Data               `json:"dataset"`
	Load           Load               `json:"-"`
	NumPrompts     int                `json:"num_prompts"`
	Rate           number             `json:"request_rate"`
	Burstiness     number             `json:"burstiness"`
	Speed          float64            `json:"speed"` // 0 unless the data kept its own timing
	MaxConcurrency *int               `json:"max_concurrency"`
	Seed           uint64             `json:"seed"`
	Objectives     map[string]float64 `json:"objectives_ms"`

	Duration          float64  `json:"duration"`
	Completed         int      `json:"completed"`
	Failed            int      `json:"failed"`
	Cancelled         int      `json:"cancelled"`
	Repeated          int      `json:"prompts_repeated"`
	InputTokens       int      `json:"total_input_tokens"`
	OutputTokens      int      `json:"total_output_tokens"`
	CachedTokens      int      `json:"total_cached_tokens"`
	CacheHitRate      *float64 `json:"cache_hit_rate"`
	TokensPerChunk    float64  `json:"tokens_per_chunk"`
	RequestThroughput float64  `json:"request_throughput"`
	Goodput           *float64 `json:"request_goodput"`
	Attainment        *float64 `json:"attainment"` // the share of requests that met the objectives
	OutputThroughput  float64  `json:"output_throughput"`
	TotalThroughput   float64  `json:"total_token_throughput"`
	PeakOutput        float64  `json:"max_output_tokens_per_s"`
	PeakConcurrency   int      `json:"max_concurrent_requests"`
	RTFx              float64  `json:"rtfx"` // seconds of audio a second: always 0, as vllm bench serve has it for text
	MaxLag            float64  `json:"max_client_lag_ms"`

	Agents *agents.Summary `json:"closed_loop,omitempty"` // with it, all figures are those after the warm-up

	Latency     map[string]Stats     `json:"-"` // by the names of Metrics, and "answer" for a model that reasons
	Percentiles []float64            `json:"-"`
	Quantiles   map[string][]float64 `json:"quantiles_ms"` // percentiles 0 to 100 of each latency
	Pools       []Pool               `json:"pools"`
	Warnings    []Warning            `json:"warnings"`
	Sample      []Request            `json:"sample"`             // of the requests that succeeded
	Requests    []Request            `json:"requests,omitempty"` // all, with Options.Detailed
}

// Metrics names the latencies that every Result has.
func Metrics() []string { return []string{"ttft", "tpot", "itl", "e2el"} }

// Pool is the share of a run that one of a gateway's pools answered.
type Pool struct {
	Name         string   `json:"name"`
	Completed    int      `json:"completed"`
	InputTokens  int      `json:"total_input_tokens"`
	OutputTokens int      `json:"total_output_tokens"`
	CacheHitRate *float64 `json:"cache_hit_rate"`
	MeanTTFT     float64  `json:"mean_ttft_ms"`
	P99TTFT      float64  `json:"p99_ttft_ms"`
	MeanTPOT     float64  `json:"mean_tpot_ms"`
}

// Request is one request of a run.
type Request struct {
	Conversation int            `json:"conversation"`
	Turn         int            `json:"turn"` // from 1
	Outcome      timing.Outcome `json:"outcome"`
	Error        string         `json:"error,omitempty"`
	Pool         string         `json:"pool,omitempty"`
	Replica      string         `json:"replica,omitempty"`
	Start        float64        `json:"start_s"` // when it was due
	TTFT         float64        `json:"ttft_ms"`
	TPOT         float64        `json:"tpot_ms"`
	E2EL         float64        `json:"e2el_ms"`
	PromptTokens int            `json:"prompt_tokens"`
	OutputTokens int            `json:"output_tokens"`
	CachedTokens *int           `json:"cached_tokens"`

	Gaps []time.Duration `json:"-"`
	Text string          `json:"-"`
}

// number is saved as "inf" when it is infinite.
type number float64

func (n number) MarshalJSON() ([]byte, error) {
	if math.IsInf(float64(n), 1) {
		return []byte(`"inf"`), nil
	}
	return json.Marshal(float64(n))
}

func (r *run) result(elapsed time.Duration, interrupted bool) *Result {
	t, percentiles := r.tally, r.options.Percentiles
	perSecond := func(n int) float64 { return float64(n) / max(elapsed, 1).Seconds() }
	backend := "openai"
	if isChat(r.path) {
		backend = "openai-chat"
	}
	result := &Result{
		Kind: "replay", Version: Version, Date: t.start.Format("20060102-150405"), Backend: backend, EndpointType: backend,
		Model: r.client.Model, Tokenizer: r.client.Model, Data: r.Data, Load: r.load, NumPrompts: t.rows,
		Rate: number(cmp.Or(r.load.Rate, math.Inf(1))), Burstiness: number(cmp.Or(r.load.Burstiness, 1)), Speed: r.load.Speed,
		Seed: r.options.Seed, Objectives: r.options.Goodput.byName(),
		Duration: elapsed.Seconds(), Completed: t.completed, Failed: t.failed, Cancelled: t.cancelled, Repeated: t.repeated,
		InputTokens: t.input, OutputTokens: t.output, CachedTokens: t.cached, CacheHitRate: t.hitRate(),
		TokensPerChunk:    float64(t.output) / float64(max(1, t.chunks)),
		RequestThroughput: perSecond(t.completed), OutputThroughput: perSecond(t.output), TotalThroughput: perSecond(t.input + t.output),
		PeakConcurrency: t.peak, MaxLag: t.lag.most, Percentiles: percentiles,
		Latency: map[string]Stats{}, Quantiles: map[string][]float64{}, Pools: []Pool{},
		Warnings: r.flags(interrupted), Sample: append([]Request{}, t.sample.kept...), Requests: t.requests,
	}
	if r.load.Concurrency > 0 {
		result.MaxConcurrency = new(r.load.Concurrency)
	}
	if r.options.Goodput != (Objectives{}) {
		result.Goodput, result.Attainment = new(perSecond(t.good)), new(float64(t.good)/float64(max(1, t.completed+t.failed)))
	}
	for _, tokens := range t.perSecond {
		result.PeakOutput = max(result.PeakOutput, math.Round(tokens))
	}
	latencies := map[string]*distribution{"ttft": &t.ttft, "tpot": &t.tpot, "itl": &t.itl, "e2el": &t.e2el}
	if t.reasoning > 0 {
		latencies["answer"] = &t.answer
	}
	every := make([]float64, 101)
	for p := range every {
		every[p] = float64(p)
	}
	for name, d := range latencies {
		result.Latency[name] = d.stats(percentiles)
		if d.offered > 0 {
			result.Quantiles[name] = d.percentiles(every...)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(t.pools)) {
		p := t.pools[name]
		result.Pools = append(result.Pools, Pool{name, p.completed, p.input, p.output, p.hitRate(), p.ttft.mean, p.ttft.percentiles(99)[0], p.tpot.mean})
	}
	slices.SortFunc(result.Requests, func(a, b Request) int { return cmp.Or(a.Conversation-b.Conversation, a.Turn-b.Turn) })
	return result
}

// MarshalJSON adds the keys whose names vary, and the lists of vllm bench serve --save-detailed.
func (r Result) MarshalJSON() ([]byte, error) {
	type fixed Result
	data, err := json.Marshal(fixed(r))
	if err != nil {
		return nil, err
	}
	var fields Fields
	if err := json.Unmarshal(data, &fields); err != nil {
		return nil, err
	}
	keys := map[string]any{}
	for key, value := range r.Metadata {
		if fields[strings.ToLower(key)] == nil { // readers in Go ignore a key's case
			keys[key] = value
		}
	}
	for key, value := range fields {
		keys[key] = value
	}
	for name, s := range r.Latency {
		keys["mean_"+name+"_ms"], keys["median_"+name+"_ms"], keys["std_"+name+"_ms"] = s.Mean, s.Median, s.Std
		for i, p := range r.Percentiles {
			keys[fmt.Sprintf("p%g_%s_ms", p, name)] = s.Percentiles[i]
		}
	}
	if r.Requests != nil {
		keys["input_lens"] = collect(r.Requests, func(q Request) int { return q.PromptTokens })
		keys["output_lens"] = collect(r.Requests, func(q Request) int { return q.OutputTokens })
		keys["start_times"] = collect(r.Requests, func(q Request) float64 { return q.Start })
		keys["ttfts"] = collect(r.Requests, func(q Request) float64 { return q.TTFT / 1000 })
		keys["latencies"] = collect(r.Requests, func(q Request) float64 { return q.E2EL / 1000 })
		keys["itls"] = collect(r.Requests, func(q Request) []float64 { return collect(q.Gaps, time.Duration.Seconds) })
		keys["generated_texts"] = collect(r.Requests, func(q Request) string { return q.Text })
		keys["errors"] = collect(r.Requests, func(q Request) string { return q.Error })
	}
	return json.Marshal(keys)
}

func collect[T, U any](values []T, f func(T) U) []U {
	list := make([]U, len(values))
	for i, value := range values {
		list[i] = f(value)
	}
	return list
}
