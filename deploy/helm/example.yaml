# Every part of the chart at once: two autoscaled vLLM pools, a pool that runs elsewhere, shared state and monitoring.
config:
  pools:
    - name: embeddings
      kubernetes: {service: embeddings, namespace: search}
  aliases:
    chat: meta-llama/Llama-3.1-8B-Instruct
  tenants:
    - name: search
      keys: ["${SEARCH_KEY}"]
      tokens_per_minute: 2000000
env:
  - name: SEARCH_KEY
    valueFrom: {secretKeyRef: {name: kvrouter, key: search-key}}
admin:
  tokenSecret: {name: kvrouter, key: admin-token}
cluster:
  valkeySecret: {name: kvrouter, key: valkey-url}

serviceMonitor: {enabled: true}
prometheusRule: {enabled: true}
dashboards: {enabled: true}

vllm:
  model: meta-llama/Llama-3.1-8B-Instruct
  env:
    - name: HF_TOKEN
      valueFrom: {secretKeyRef: {name: kvrouter, key: hf-token}}
  prometheusURL: http://prometheus-operated.monitoring:9090
  pools:
    bf16:
      enabled: true
      args: [--max-model-len=16384]
      autoscaling: {enabled: true, minReplicas: 2, requestsPerReplica: 48}
    fp8:
      enabled: true
      autoscaling: {enabled: true, minReplicas: 0, requestsPerReplica: 16}
