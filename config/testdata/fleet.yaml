# The keys of format 1 for roll-outs, objectives, usage and budgets. All later versions must read this file as it is.
pools:
  - {name: stable, backends: ["http://gpu-1:8000"], models: [llama]}
  - {name: canary, backends: ["http://gpu-2:8000"], share: 5%}
  - {name: trial, backends: ["http://gpu-3:8000"], mirror: 0.1}
routing:
  slo:
    models:
      llama: {ttft: 2s}
usage: {dir: /var/lib/kvrouter, keep: 90d, file_size: 64MiB}
tenants:
  - name: search
    keys: [lasting, {key: passing, expires: 2030-01-31}]
    pools: [stable]
    slo: {ttft: 0, tpot: 20ms}
    requests_per_minute: 600
    tokens_per_day: 5_000_000
    tokens_per_month: 90_000_000_000
