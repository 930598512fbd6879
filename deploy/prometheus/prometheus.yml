# Start Prometheus with --enable-feature=exemplar-storage to keep the links from latencies to traces.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  # Scrape either the gateways or their collector. With both, everything counts twice.
  - job_name: kvrouter
    static_configs:
      - targets: ["router:8081"]

  # - job_name: collector
  #   honor_labels: true # keeps each sender's job and instance
  #   static_configs:
  #     - targets: ["collector:8889"]
