package telemetry

import (
	"strings"
	"testing"
)

func TestVariablesChooseTheProtocol(t *testing.T) {
	const endpoint = "OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:4318 "
	for variables, want := range map[string]string{
		"":                          off,
		endpoint:                    httpProtobuf,
		"OTEL_TRACES_EXPORTER=otlp": httpProtobuf,
		"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT=http://127.0.0.1:4318":                                off,
		endpoint + "OTEL_TRACES_EXPORTER=none":                                                     off,
		endpoint + "OTEL_SDK_DISABLED=TRUE":                                                        off,
		endpoint + "OTEL_EXPORTER_OTLP_PROTOCOL=http/json OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=grpc": grpc,
		endpoint + "OTEL_EXPORTER_OTLP_PROTOCOL=http/json":                                         "error",
		"OTEL_EXPORTER_OTLP_ENDPOINT=collector:4318":                                               "error",
		"OTEL_EXPORTER_OTLP_ENDPOINT=127.0.0.1:4318":                                               "error",
		"OTEL_TRACES_EXPORTER=zipkin":                                                              "error",
	} {
		t.Run(variables, func(t *testing.T) {
			for pair := range strings.FieldsSeq(variables) {
				name, value, _ := strings.Cut(pair, "=")
				t.Setenv(name, value)
			}
			got, err := protocolOf("TRACES")
			if err != nil {
				got = "error"
			}
			if got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}
