# An OpenTelemetry Collector between gateways and Prometheus. It needs the contrib distribution, for the Prometheus exporter.
# It listens on loopback; in a container, set COLLECTOR_HOST=0.0.0.0.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_HOST:-127.0.0.1}:4317
      http:
        endpoint: ${env:COLLECTOR_HOST:-127.0.0.1}:4318

exporters:
  prometheus:
    endpoint: ${env:COLLECTOR_HOST:-127.0.0.1}:8889
    enable_open_metrics: true # for exemplars
    without_scope_info: true
    # How long a removed replica's series linger. Keep it above OTEL_METRIC_EXPORT_INTERVAL, which is 60 s by default.
    metric_expiration: 90s
  otlp_http:
    endpoint: ${env:TRACES_ENDPOINT:-http://tempo:4318} # Tempo, Jaeger or anything else that takes OTLP over HTTP

service:
  pipelines:
    metrics:
      receivers: [otlp]
      exporters: [prometheus]
    traces:
      receivers: [otlp]
      exporters: [otlp_http]
