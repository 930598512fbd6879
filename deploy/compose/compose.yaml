# The gateway and its telemetry, on simulated replicas with some traffic. See docs/deploy.md.
name: kvrouter

x-router: &router
  build: ../..
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-tool: &tool
  <<: *router
  healthcheck: {disable: true} # the image's own asks a gateway

services:
  router:
    <<: *router
    command: [serve]
    environment:
      ROUTER_BACKEND: http://replicas:8100,http://replicas:8101,http://replicas:8102,http://replicas:8103
      ROUTER_ADMIN_TOKEN: ${ROUTER_ADMIN_TOKEN:-demo}
      OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
      OTEL_METRICS_EXPORTER: none # Prometheus scrapes the gateway itself
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:8081:8081"]
    stop_grace_period: 11m # longer than timeouts.drain
    depends_on: [replicas, collector] # so that they stop after it

  replicas:
    <<: *tool
    command: [sim, --host=0.0.0.0, --bf16=2, --fp8=2]

  traffic:
    <<: *tool
    command: [replay, "--url=http://router:8080", --dataset=chat, --request-rate=4, --duration=10m, --ready-check-timeout-sec=60]
    depends_on: [router]

  collector:
    image: otel/opentelemetry-collector-contrib:0.165.0
    command: [--config=/etc/otel-collector.yaml]
    environment:
      COLLECTOR_HOST: 0.0.0.0
      TRACES_ENDPOINT: http://jaeger:4318
    volumes: ["../otel-collector.yaml:/etc/otel-collector.yaml:ro"]

  jaeger:
    image: jaegertracing/jaeger:2.10.0
    environment:
      JAEGER_LISTEN_HOST: 0.0.0.0
    ports: ["127.0.0.1:16686:16686"]

  prometheus:
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus, --enable-feature=exemplar-storage]
    volumes: ["../prometheus:/etc/prometheus:ro"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/grafana/dashboards/kvrouter/overview.json
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboards:/var/lib/grafana/dashboards/kvrouter:ro
    ports: ["127.0.0.1:3000:3000"]
