package metrics

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/kvrouter/kvrouter/telemetry/timing"
)

const ms = time.Millisecond

// The upper ends of the buckets. They are those of the GenAI conventions, extended up to the length of
// a long reasoning answer and down to the pace of a fast engine.
var (
	durationBounds = [...]time.Duration{
		10 * ms, 20 * ms, 40 * ms, 80 * ms, 160 * ms, 320 * ms, 640 * ms, 1280 * ms, 2560 * ms, 5120 * ms, 10240 * ms, 20480 * ms,
		40960 * ms, 81920 * ms, 163840 * ms, 327680 * ms, 655360 * ms, 1310720 * ms, 2621440 * ms,
	}
	waitBounds = [...]time.Duration{
		1 * ms, 5 * ms, 10 * ms, 20 * ms, 40 * ms, 60 * ms, 80 * ms, 100 * ms, 250 * ms, 500 * ms, 750 * ms, 1000 * ms, 2500 * ms,
		5000 * ms, 7500 * ms, 10 * time.Second, 20 * time.Second, 40 * time.Second, 80 * time.Second, 160 * time.Second, 320 * time.Second, 640 * time.Second,
	}
	gapBounds = [...]time.Duration{
		1 * ms, 2500 * time.Microsecond, 5 * ms, 7500 * time.Microsecond, 10 * ms, 15 * ms, 20 * ms, 25 * ms, 30 * ms, 40 * ms, 50 * ms, 75 * ms,
		100 * ms, 150 * ms, 200 * ms, 300 * ms, 400 * ms, 500 * ms, 750 * ms, 1000 * ms, 2500 * ms, 10 * time.Second, time.Minute, 320 * time.Second,
	}
	tokenBounds = []float64{1, 4, 16, 64, 256, 1024, 4096, 16384, 65536, 262144, 1048576, 4194304, 16777216, 67108864}
)

// seconds rounds once, so that 2560 ms is exactly the 2.56 of the conventions. Duration.Seconds rounds twice.
func seconds(d time.Duration) float64 { return float64(d) / float64(time.Second) }

func inSeconds(bounds []time.Duration) []float64 {
	converted := make([]float64, len(bounds))
	for i, bound := range bounds {
		converted[i] = seconds(bound)
	}
	return converted
}

// histograms holds what is recorded once for each request.
type histograms struct {
	duration, ttft, tpot, tokens metric.Float64Histogram
	queue                        metric.Float64Histogram // nil in a replay
}

func newHistograms(b *builder, gateway bool) histograms {
	h := histograms{
		duration: b.histogram("gen_ai.server.request.duration", "s", "Time from arrival to the end of a successful request.", inSeconds(durationBounds[:])),
		ttft:     b.histogram("gen_ai.server.time_to_first_token", "s", "Time from arrival to the first output of a successful stream.", inSeconds(waitBounds[:])),
		tpot:     b.histogram("gen_ai.server.time_per_output_token", "s", "Time per output token after the first, for a successful stream.", inSeconds(gapBounds[:])),
		tokens:   b.histogram("gen_ai.client.token.usage", "{token}", "Input and output tokens of a request.", tokenBounds),
	}
	if gateway {
		h.queue = b.histogram("router.queue.duration", "s", "Time that a successful request waited in the router.", inSeconds(waitBounds[:]))
	}
	return h
}

// measurement is what the histograms take from a request.
type measurement struct {
	timing.Record
	queued time.Duration
}

// measurementBatch is how many requests of a series enter the SDK together. The SDK's code and data fall out of the
// CPU's caches between requests, so a request that enters alone costs about twice as much.
const measurementBatch = 32

// recordLater holds r back until the batch is full or the metrics are collected. The caller holds the series' lock.
func (h *histograms) recordLater(s *series, r measurement) {
	s.pending = append(s.pending, r)
	if len(s.pending) == measurementBatch {
		h.flush(s)
	}
}

// flush records what was held back. The caller holds the series' lock.
func (h *histograms) flush(s *series) {
	for _, r := range s.pending {
		h.record(context.Background(), s, r)
	}
	s.pending = s.pending[:0]
}

// record takes its exemplars from the span in ctx. Only a success enters the latency histograms.
func (h *histograms) record(ctx context.Context, s *series, r measurement) {
	if r.Exact {
		h.tokens.Record(ctx, float64(max(0, r.PromptTokens)), s.inputLabels...)
	}
	if r.OutputTokens > 0 {
		h.tokens.Record(ctx, float64(r.OutputTokens), s.outputLabels...)
	}
	if r.Outcome != timing.OK {
		return
	}
	h.duration.Record(ctx, seconds(r.Duration), s.labels...)
	if h.queue != nil {
		h.queue.Record(ctx, seconds(r.queued), s.labels...)
	}
	if r.Events > 0 {
		h.ttft.Record(ctx, seconds(r.TTFT), s.labels...)
	}
	if r.Events > 1 && r.OutputTokens > 1 {
		h.tpot.Record(ctx, seconds(r.TPOT), s.labels...)
	}
}
