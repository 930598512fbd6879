# Every key of format 1. All later versions must read this file as it is: add keys, but change and remove none.
version: 1
listen: 0.0.0.0:9000
tls: {cert_file: /etc/cert.pem, key_file: key.pem}
cors: {origins: ["https://App.example/"]}
admin:
  tls: {cert_file: both.pem, key_file: both.pem}
  listen: 127.0.0.1:9001
  token: ${ADMIN_TOKEN}
  pprof: true
pools:
  - name: short
    precision: bf16
    api_key: 0123
    backends: ["http://gpu-1:8000/", "http://gpu-2:8000/v1"]
  - name: long
    tls: {ca_file: ca.pem, cert_file: c.pem, key_file: k.pem, server_name: gpu}
    backends:
      - https://gpu-3
  - {name: filed, file: replicas.txt}
  - {name: named, dns: "llama.internal:8000"}
  - name: pods
    kubernetes: {service: llama, namespace: prod, port: api, scheme: https, kubeconfig: /etc/kubeconfig}
routing:
  policy: round-robin
  fp8_min_tokens: 9000
  spill: false
  slo: {ttft: 1.5s, tpot: 12.5ms}
aliases:
  chat: llama
  default: chat
  canary: {llama: 90%, next: 10}
tenants:
  - name: search
    keys: ["${SEARCH_KEY}", "a$${b}"]
    precision: fp8
    priority: batch
    max_concurrency: 64
    keys_file: testdata/keys.txt
    models: [chat]
    tokens_per_minute: 5000
    isolate_cache: true
timeouts: {connect: 1s, first_token: 2m, stall: 30s, drain: 1h}
limits: {body: 1MiB, queue: 7, queue_bytes: 2MB, body_memory: 1.5GiB, replica_concurrency: 3, connections: 99}
failover: {resume: false, attempts: 2, retry_budget: 0.5, quarantine: 0}
cluster: {valkey: "valkeys://:${ADMIN_TOKEN}@valkey:6380/2", name: eu-1}
