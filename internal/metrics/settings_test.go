package metrics_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/trace"
	collector "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	otlp "go.opentelemetry.io/proto/otlp/metrics/v1"
	"google.golang.org/protobuf/proto"

	"github.com/kvrouter/kvrouter/internal/metrics"
)

// traced returns a stream that succeeded with one gap, of a second, in a trace whose id begins with the given byte.
func traced(id byte, flags trace.TraceFlags) *metrics.Request {
	r := success
	r.TTFT, r.Gaps, r.LongestITL = 70*time.Millisecond, new(metrics.Gaps), time.Second
	r.Gaps.Add(r.LongestITL)
	r.Span = trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{id}, SpanID: trace.SpanID{1}, TraceFlags: flags})
	return &r
}

func page(m *metrics.Metrics, accept string) string {
	reply, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/metrics", nil)
	request.Header.Set("Accept", accept)
	m.Handler().ServeHTTP(reply, request)
	return reply.Body.String()
}

func TestTheExemplarFilterAppliesToEveryHistogram(t *testing.T) {
	for _, c := range []struct {
		filter string
		flags  trace.TraceFlags
		want   bool
	}{
		{"", trace.FlagsSampled, true}, {"", 0, false}, {"always_off", trace.FlagsSampled, false}, {"always_on", 0, true},
	} {
		t.Setenv("OTEL_METRICS_EXEMPLAR_FILTER", c.filter)
		m := start(t, new(metrics.Snapshot))
		m.Request(labels, traced(0xa0, c.flags))
		scrape(t, m) // an exemplar must outlast a scrape, since there may be two scrapers
		text := page(m, "application/openmetrics-text")
		for name, rest := range map[string]string{
			"request_duration_seconds": `"327.68"} 1 # .* 300.0`, "time_to_first_token_seconds": `"0.08"} 1 # .* 0.07`,
			"time_per_output_token_seconds": `"0.001"} 1 # .* 0.001`, "inter_token_latency_seconds": `"1.0"} 1 # .* 1.0`,
			"queue_duration_seconds": `"0.001"} 1 # .* 0.0`, "token_usage": `"64.0"} 1 # .* 20.0`,
		} {
			line := regexp.MustCompile(name + `_bucket{.*le=` + rest + ` `).FindString(text)
			if strings.Contains(line, `trace_id="a000`) != c.want {
				t.Errorf("filter %q, flags %v: the exemplar of %s is %q", c.filter, c.flags, name, line)
			}
		}
	}
}

// exportOverOTLP starts metrics that are sent to a collector on loopback. export sends them, and returns the histograms by name.
func exportOverOTLP(t *testing.T) (m *metrics.Metrics, export func() map[string]*otlp.Histogram) {
	bodies := make(chan []byte, 1)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		bodies <- body
	}))
	t.Cleanup(server.Close)
	t.Setenv("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", server.URL)
	m = start(t, new(metrics.Snapshot))
	t.Cleanup(func() { _ = m.Shutdown(t.Context()) })
	return m, func() map[string]*otlp.Histogram {
		if err := m.MeterProvider().(*sdk.MeterProvider).ForceFlush(t.Context()); err != nil {
			t.Fatal(err)
		}
		var sent collector.ExportMetricsServiceRequest
		if err := proto.Unmarshal(<-bodies, &sent); err != nil {
			t.Fatal(err)
		}
		histograms := map[string]*otlp.Histogram{}
		for _, scope := range sent.GetResourceMetrics()[0].GetScopeMetrics() {
			for _, metric := range scope.GetMetrics() {
				if h := metric.GetHistogram(); h != nil {
					histograms[metric.GetName()] = h
				}
			}
		}
		return histograms
	}
}

func TestExponentialBucketsLeaveOnlyITLExplicit(t *testing.T) {
	t.Setenv("OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION", "base2_exponential_bucket_histogram")
	m, export := exportOverOTLP(t)
	m.Request(labels, traced(1, 0))
	if explicit := export(); len(explicit) != 1 || explicit["router.inter_token_latency"] == nil {
		t.Errorf("with explicit buckets: %v", explicit)
	}
}

func TestTheTemporalitySettingAppliesToEveryHistogram(t *testing.T) {
	const itl = "router.inter_token_latency"
	for preference, delta := range map[string]bool{"cumulative": false, "delta": true, "lowmemory": true} {
		t.Run(preference, func(t *testing.T) {
			t.Setenv("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", preference)
			m, export := exportOverOTLP(t)
			m.Request(labels, traced(1, trace.FlagsSampled))
			first := export()
			m.Request(labels, traced(2, 0))
			m.Request(labels, traced(3, 0))
			if n := scrape(t, m)["router_inter_token_latency_seconds"].GetMetric()[0].GetHistogram().GetSampleCount(); n != 3 {
				t.Errorf("Prometheus sees %d gaps, want all 3", n)
			}
			second, idle := export(), export()

			temporality, count, exemplars, whenIdle := otlp.AggregationTemporality_AGGREGATION_TEMPORALITY_CUMULATIVE, uint64(3), 1, 6
			start := first[itl].GetDataPoints()[0].GetStartTimeUnixNano()
			if delta {
				temporality, count, exemplars, whenIdle = otlp.AggregationTemporality_AGGREGATION_TEMPORALITY_DELTA, 2, 0, 0
				start = first[itl].GetDataPoints()[0].GetTimeUnixNano()
			}
			if len(second) != 6 || len(idle) != whenIdle {
				t.Fatalf("%d histograms, then %d without traffic; want 6, then %d", len(second), len(idle), whenIdle)
			}
			for name, h := range second {
				if point := h.GetDataPoints()[0]; h.GetAggregationTemporality() != temporality || point.GetCount() != count || len(point.GetExemplars()) != exemplars {
					t.Errorf("%s: want %d samples and %d exemplars in %v", name, count, exemplars, h)
				}
			}
			if point := second[itl].GetDataPoints()[0]; point.GetStartTimeUnixNano() != start || point.GetSum() != float64(count) {
				t.Errorf("want a start at %d and a sum of %d in %v", start, count, point)
			}
		})
	}
}
