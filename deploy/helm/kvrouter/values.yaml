image:
  repository: kvrouter
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []
replicaCount: 2

# The router's configuration, as in docs/configuration.md. A change is reloaded, without a restart.
# The chart sets listen, admin.listen and timeouts.drain, and adds the pools of `vllm`.
# With no pool at all, the router follows the Service named vllm.
config:
  pools: []
  # - name: llama
  #   kubernetes: {service: llama}

admin:
  # Holds the token of the admin API, which is closed without one. Probes and /metrics need none.
  tokenSecret: {name: "", key: token}
cluster:
  # Holds the URL of a Valkey or Redis server, through which the routers act as one.
  valkeySecret: {name: "", key: url}

# A router that is told to stop keeps accepting for preStopSeconds, while the Service's endpoints catch up.
# Its requests then have drainSeconds to finish.
preStopSeconds: 10
drainSeconds: 600

# Whether a router is ready only while it has a healthy replica. `auto` is true unless a pool of `vllm` may scale to zero,
# since a router that gets no requests cannot report the demand that wakes a pool.
readyNeedsReplica: auto

service:
  type: ClusterIP
  port: 8080
  annotations: {}
serviceAccount:
  annotations: {}
rbac:
  create: true # list and watch on EndpointSlices, in each namespace that a pool names
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

args: [--log-format=json]
env: [] # for ${NAME} in the configuration, and OTEL_*
volumes: []
volumeMounts: []
resources:
  requests: {cpu: 500m, memory: 512Mi}
  limits: {memory: 2Gi}
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

# These two need the Prometheus Operator.
serviceMonitor:
  enabled: false
  labels: {}
  endpoint: {interval: 15s} # further fields of its endpoint
prometheusRule:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's dashboard sidecar.
dashboards:
  enabled: false
  labels: {grafana_dashboard: "1"}

# Optional pools of vLLM replicas, which serve one model with a BF16 and an FP8 KV cache.
vllm:
  image: vllm/vllm-openai:v0.32.0
  model: ""
  args: []
  env: [] # such as HF_TOKEN
  resources:
    limits: {nvidia.com/gpu: 1}
  startupSeconds: 1800 # to fetch and load the model
  drainSeconds: 120 # between a pod's removal from routing and vLLM's SIGTERM
  securityContext:
    allowPrivilegeEscalation: false
    capabilities: {drop: [ALL]}
    seccompProfile: {type: RuntimeDefault}
  volumes: []
  volumeMounts: []
  nodeSelector: {}
  tolerations: []
  kvEvents: false # publish KV events, behind a NetworkPolicy
  prometheusURL: "" # where KEDA reads router_pool_demand
  pools:
    bf16:
      enabled: false
      replicas: 1
      prefillReplicas: 0 # further replicas that only prefill, for the others, over NIXL
      args: [] # the KV cache is bfloat16; for a float16 model, add --kv-cache-dtype=float16
      autoscaling: {enabled: false, minReplicas: 1, maxReplicas: 8, requestsPerReplica: 32}
    fp8:
      enabled: false
      replicas: 1
      prefillReplicas: 0
      args: []
      autoscaling: {enabled: false, minReplicas: 1, maxReplicas: 8, requestsPerReplica: 32}
