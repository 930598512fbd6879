package telemetry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/exemplar"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// The protocols of OTLP. The exporters read the other OTEL_* variables themselves.
const (
	off          = ""
	grpc         = "grpc"
	httpProtobuf = "http/protobuf"
)

// protocolOf says how a signal, METRICS or TRACES, is to be sent. Nothing is sent unless an endpoint or the exporter is named.
func protocolOf(signal string) (string, error) {
	setting := func(name string) string {
		return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_"+signal+"_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
	}
	variable := "OTEL_" + signal + "_EXPORTER"
	switch exporter := strings.ToLower(os.Getenv(variable)); {
	case strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true"), exporter == "none", exporter == "" && setting("ENDPOINT") == "":
		return off, nil
	case exporter == "prometheus" && signal == "METRICS": // always on
		return off, nil
	case exporter != "" && exporter != "otlp":
		return off, fmt.Errorf("%s is %q; use otlp or none", variable, exporter)
	}
	// The exporters would accept host:port, and then send nothing.
	if u, err := url.Parse(strings.TrimSpace(setting("ENDPOINT"))); setting("ENDPOINT") != "" && (err != nil || u.Host == "") {
		return off, errors.New("the OTLP endpoint is not a URL; set OTEL_EXPORTER_OTLP_ENDPOINT to one like http://collector:4318")
	}
	protocol := cmp.Or(strings.ToLower(setting("PROTOCOL")), httpProtobuf)
	if protocol != grpc && protocol != httpProtobuf {
		return off, fmt.Errorf("the OTLP protocol is %q; set OTEL_EXPORTER_OTLP_PROTOCOL to %s or %s", protocol, grpc, httpProtobuf)
	}
	return protocol, nil
}

// metricExporter returns nil if metrics are not to be sent. Like spanExporter, it does not connect yet.
func metricExporter(ctx context.Context) (sdk.Exporter, error) {
	switch protocol, err := protocolOf("METRICS"); protocol {
	case grpc:
		return otlpmetricgrpc.New(ctx)
	case httpProtobuf:
		return otlpmetrichttp.New(ctx)
	default:
		return nil, err
	}
}

func spanExporter(ctx context.Context) (sdktrace.SpanExporter, error) {
	switch protocol, err := protocolOf("TRACES"); protocol {
	case grpc:
		return otlptracegrpc.New(ctx)
	case httpProtobuf:
		return otlptracehttp.New(ctx)
	default:
		return nil, err
	}
}

// exemplarFilter reads the variable as the SDK does, which keeps its own filter private.
func exemplarFilter() exemplar.Filter {
	switch strings.ToLower(strings.TrimSpace(os.Getenv("OTEL_METRICS_EXEMPLAR_FILTER"))) {
	case "always_on":
		return exemplar.AlwaysOnFilter
	case "always_off":
		return exemplar.AlwaysOffFilter
	}
	return exemplar.TraceBasedFilter
}

// describeProcess names this process, unless OTEL_SERVICE_NAME or OTEL_RESOURCE_ATTRIBUTES do.
// The instance keeps the series of several routers apart.
func describeProcess(ctx context.Context, service string) (*resource.Resource, error) {
	host, _ := os.Hostname()
	return resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", service), attribute.String("service.instance.id", fmt.Sprint(host, "-", os.Getpid()))),
		resource.WithTelemetrySDK(), resource.WithFromEnv())
}
