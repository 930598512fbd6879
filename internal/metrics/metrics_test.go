package metrics_test

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"go.opentelemetry.io/otel/trace"
	"pgregory.net/rapid"

	"github.com/kvrouter/kvrouter/internal/metrics"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

var (
	labels  = metrics.Labels{Operation: metrics.Chat, Model: "a \"model\"\n", Pool: "fp8", Precision: "fp8", Length: metrics.LengthOf(100)}
	success = metrics.Request{Tenant: "search", Met: true, Spilled: true, PredictedCached: 32, Record: timing.Record{
		Outcome: timing.OK, Duration: 300 * time.Second, TTFT: 300 * time.Second, TPOT: time.Millisecond, Events: 5,
		Usage: timing.Usage{PromptTokens: 100, OutputTokens: 20, CachedTokens: 16, Exact: true, CachedKnown: true},
	}}
)

func start(t rapid.TB, snapshot *metrics.Snapshot) *metrics.Metrics {
	m, err := metrics.New(func() metrics.Snapshot { return *snapshot })
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func scrape(t rapid.TB, m *metrics.Metrics) map[string]*dto.MetricFamily {
	page := httptest.NewRecorder()
	m.Handler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(page.Body)
	if err != nil {
		t.Fatal(err)
	}
	return families
}

func TestDocsListEveryMetric(t *testing.T) {
	m := start(t, &metrics.Snapshot{
		FP8MinTokens: 7000, PredictionError: new(0.1), Cluster: &metrics.Cluster{}, Usage: &metrics.Usage{}, Pools: []metrics.Pool{{Name: "fp8"}},
		Sources:  []metrics.Source{{Pool: "fp8", OK: true}},
		Replicas: []metrics.Replica{{ID: "r", KVUsage: new(0.5), CacheSource: "events", SeatCapacity: new(1000), CacheError: new(0.5), Waiting: new(0.0)}},
	})
	var gaps metrics.Gaps
	gaps.Add(time.Millisecond)
	m.Gaps(labels, &gaps)
	m.Request(labels, &success)
	m.Retry("reset")
	m.Fallback("next")
	m.Copy("trial", metrics.Dropped)
	m.CostChoice(true, 0)
	m.Refusal("queue_full")

	page, err := os.ReadFile("../../docs/observability.md")
	if err != nil {
		t.Fatal(err)
	}
	documented := map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `(\\w+)` \\| (counter|gauge|histogram) \\|([^|]*)\\|").FindAllStringSubmatch(string(page), -1) {
		names := strings.Fields(strings.NewReplacer("`", "", ",", "", "*request*", "gen_ai_operation_name gen_ai_provider_name gen_ai_request_model pool precision length").Replace(row[3]))
		slices.Sort(names)
		documented[row[1]] = row[2] + " " + strings.Join(names, " ")
	}
	for name, family := range scrape(t, m) {
		if strings.HasPrefix(name, "go_") || strings.HasPrefix(name, "process_") {
			continue
		}
		var names []string
		for _, label := range family.GetMetric()[0].GetLabel() {
			names = append(names, label.GetName())
		}
		if served := strings.ToLower(family.GetType().String()) + " " + strings.Join(names, " "); documented[name] != served {
			t.Errorf("%s is served as %q and documented as %q", name, served, documented[name])
		}
		delete(documented, name)
	}
	if len(documented) > 0 {
		t.Errorf("documented but not served: %v", slices.Sorted(maps.Keys(documented)))
	}
}

// Histograms of one name can be summed across products only at the bounds that they share.
func TestHistogramsHaveTheConventionsBuckets(t *testing.T) {
	m := start(t, new(metrics.Snapshot))
	m.Request(labels, &success)
	families := scrape(t, m)
	for name, bounds := range map[string][]float64{
		"gen_ai_server_request_duration_seconds":      {0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92},
		"gen_ai_server_time_to_first_token_seconds":   {0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10},
		"gen_ai_server_time_per_output_token_seconds": {0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5},
		"gen_ai_client_token_usage":                   {1, 1 << 2, 1 << 4, 1 << 6, 1 << 8, 1 << 10, 1 << 12, 1 << 14, 1 << 16, 1 << 18, 1 << 20, 1 << 22, 1 << 24, 1 << 26},
	} {
		for _, bound := range bounds {
			if !slices.ContainsFunc(families[name].GetMetric()[0].GetHistogram().GetBucket(), func(b *dto.Bucket) bool { return b.GetUpperBound() == bound }) {
				t.Errorf("%s has no bucket up to %v", name, bound)
			}
		}
	}
}

func TestALargeFleetKeepsEverySeries(t *testing.T) {
	var snapshot metrics.Snapshot
	for i := range 700 {
		snapshot.Replicas = append(snapshot.Replicas, metrics.Replica{ID: strconv.Itoa(i)})
	}
	if n := len(scrape(t, start(t, &snapshot))["router_replica_state"].GetMetric()); n != 2100 {
		t.Errorf("%d series of states, want 2100", n)
	}
}

func TestOnlySuccessesAreTimed(t *testing.T) {
	m := start(t, new(metrics.Snapshot))
	for _, outcome := range []timing.Outcome{timing.OK, timing.Failed, timing.Cancelled, timing.ClientError, timing.Rejected} {
		r := success
		r.Outcome = outcome
		m.Request(labels, &r)
	}
	families := scrape(t, m)
	if ended := families["router_requests_total"].GetMetric(); len(ended) != 5 || slices.ContainsFunc(ended, func(m *dto.Metric) bool { return m.GetCounter().GetValue() != 1 }) {
		t.Errorf("want one of each outcome: %v", ended)
	}
	for _, name := range []string{"request_duration", "time_to_first_token", "time_per_output_token"} {
		h := families["gen_ai_server_"+name+"_seconds"].GetMetric()[0].GetHistogram()
		if lastFinite := h.GetBucket()[len(h.GetBucket())-2]; h.GetSampleCount() != 1 || lastFinite.GetCumulativeCount() != 1 {
			t.Errorf("%s: %v", name, h)
		}
	}
}

func TestAScrapeHasEveryRequestThatHasEnded(t *testing.T) {
	m := start(t, new(metrics.Snapshot))
	var ended uint64
	for _, more := range []int{1, 31, 32, 33, 100} {
		var wg sync.WaitGroup
		for range more {
			ended++
			wg.Go(func() { m.Request(labels, &success) })
		}
		wg.Go(func() { page(m, "text/plain") })
		wg.Wait()
		if n := scrape(t, m)["gen_ai_server_request_duration_seconds"].GetMetric()[0].GetHistogram().GetSampleCount(); n != ended {
			t.Errorf("%d durations of %d requests", n, ended)
		}
	}
}

func TestGapsLandInTheirBuckets(t *testing.T) {
	for seed := range 5 {
		m := start(t, new(metrics.Snapshot))
		samples := rapid.SliceOfN(rapid.OneOf(rapid.IntRange(0, 60), rapid.IntRange(0, 1000), rapid.IntRange(0, 400_000)), 500, 1000).Example(seed)
		var gaps metrics.Gaps
		for i, sample := range samples {
			gaps.Add(time.Duration(sample) * time.Millisecond)
			if i%7 == 0 {
				m.Gaps(labels, &gaps)
			}
		}
		m.Gaps(labels, &gaps)
		for _, bucket := range scrape(t, m)["router_inter_token_latency_seconds"].GetMetric()[0].GetHistogram().GetBucket() {
			var want uint64
			for _, sample := range samples {
				if (time.Duration(sample) * time.Millisecond).Seconds() <= bucket.GetUpperBound() {
					want++
				}
			}
			if bucket.GetCumulativeCount() != want {
				t.Fatalf("want %d in %v", want, bucket)
			}
		}
	}
}

func TestUnknownAndDepartedHaveNoSeries(t *testing.T) {
	snapshot := &metrics.Snapshot{Replicas: []metrics.Replica{{ID: "a", KVUsage: new(0.5)}, {ID: "b"}}}
	m := start(t, snapshot)
	if n := len(scrape(t, m)["router_replica_kv_usage"].GetMetric()); n != 1 {
		t.Errorf("%d series of KV usage, want 1", n)
	}
	snapshot.Replicas = snapshot.Replicas[1:]
	m.Reload(false)
	families := scrape(t, m)
	if len(families["router_replica_in_flight"].GetMetric()) != 1 || families["router_replica_kv_usage"] != nil {
		t.Error("a departed replica still has series")
	}
	if families["router_last_reload_ok"].GetMetric()[0].GetGauge().GetValue() != 0 {
		t.Error("a failed reload does not show")
	}
}

func TestAThousandAdaptersFitInTwoMegabytes(t *testing.T) {
	const base = "meta-llama/Llama-3.1-8B-Instruct"
	m, sent := start(t, new(metrics.Snapshot)), 0
	for adapter := range 1000 {
		l := metrics.Labels{Model: "customers/support-assistant-" + strconv.Itoa(adapter), BaseModel: base}
		for _, operation := range []string{metrics.Chat, metrics.TextCompletion} {
			for _, pool := range []string{"bf16", "fp8"} {
				for _, tokens := range []int{1, 1000, 4000, 16_000, 64_000} {
					l.Operation, l.Pool, l.Precision, l.Length = operation, pool, pool, metrics.LengthOf(tokens)
					m.Request(l, traced(1, 0))
					sent++
				}
			}
		}
	}
	m.Request(metrics.Labels{Model: "a-late-base-model"}, &success)
	if size := len(page(m, "text/plain")); size >= 2_000_000 {
		t.Errorf("/metrics has %d bytes", size)
	}
	byModel, counted := map[string]int{}, 0
	for _, series := range scrape(t, m)["router_requests_total"].GetMetric() {
		counted += int(series.GetCounter().GetValue())
		for _, label := range series.GetLabel() {
			if label.GetName() == "gen_ai_request_model" {
				byModel[label.GetValue()] += int(series.GetCounter().GetValue())
			}
		}
	}
	if counted != sent+1 || byModel["customers/support-assistant-0"] != 20 || byModel["a-late-base-model"] != 1 || byModel[base] == 0 {
		t.Errorf("of %d requests, counted %v", sent+1, byModel)
	}
}

func TestLengthClasses(t *testing.T) {
	for tokens, want := range map[int]string{-1: "", 0: "", 1: "0-1k", 999: "0-1k", 1000: "1k-4k", 15_999: "4k-16k", 16_000: "16k-64k", 1 << 30: "64k+"} {
		if got := metrics.LengthOf(tokens).String(); got != want {
			t.Errorf("%d tokens are in %q, want %q", tokens, got, want)
		}
	}
}

func TestReplayClaimsNothingThatOnlyAGatewayKnows(t *testing.T) {
	m, err := metrics.NewReplay()
	if err != nil {
		t.Fatal(err)
	}
	m.Request(labels, &success)
	got := slices.DeleteFunc(slices.Sorted(maps.Keys(scrape(t, m))), func(name string) bool { return !strings.HasPrefix(name, "router_") })
	if want := []string{"router_cache_actual_tokens_total", "router_objectives_met_total", "router_requests_total"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestRecordingDoesNotAllocate(t *testing.T) {
	m := start(t, new(metrics.Snapshot))
	var gaps metrics.Gaps
	if n := testing.AllocsPerRun(100, func() {
		gaps.Add(time.Millisecond)
		m.Gaps(labels, &gaps)
		m.Request(labels, &success)
	}); n > 0 {
		t.Errorf("%v allocations a request", n)
	}
}

func BenchmarkRequest(b *testing.B) {
	m := start(b, new(metrics.Snapshot))
	b.ReportAllocs()
	for b.Loop() {
		m.Request(labels, &success)
	}
}

func BenchmarkSampledRequest(b *testing.B) {
	m, r := start(b, new(metrics.Snapshot)), traced(1, trace.FlagsSampled)
	b.ReportAllocs()
	for b.Loop() {
		m.Request(labels, r)
	}
}

func BenchmarkGapsAdd(b *testing.B) {
	var gaps metrics.Gaps
	for i := 0; b.Loop(); i++ {
		gaps.Add(time.Duration(18+i%5) * time.Millisecond)
	}
}
