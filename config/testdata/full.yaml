version: 1
listen: 0.0.0.0:9000
admin:
  listen: 127.0.0.1:9001
  token: ${ADMIN_TOKEN}
  pprof: true
pools:
  - name: short
    precision: bf16
    api_key: 0123
    backends: ["http://gpu-1:8000/", "http://gpu-2:8000/v1"]
  - name: long
    backends:
      - https://gpu-3
routing:
  policy: round-robin
  fp8_min_tokens: 9000
  spill: false
  slo: {ttft: 1.5s, tpot: 12.5ms}
aliases:
  chat: llama
  default: chat
tenants:
  - name: search
    keys: ["${SEARCH_KEY}", "a$${b}"]
    precision: fp8
    priority: batch
    max_concurrency: 64
timeouts: {connect: 1s, first_token: 2m, stall: 30s, drain: 1h}
limits: {body: 1MiB, queue: 7, queue_bytes: 2MB, body_memory: 1.5GiB, replica_concurrency: 3}
failover: {resume: false, attempts: 2, retry_budget: 0.5, quarantine: 0}
