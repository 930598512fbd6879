{{- $vllm := .Values.vllm }}
{{- range $poolName, $pool := include "kvrouter.vllmPools" . | fromYaml }}
{{- $metadata := include "kvrouter.metadata" (list $ $poolName (printf "-%s" $poolName) dict) }}
{{- $selector := include "kvrouter.selector" (list $ $poolName) }}
{{- $model := required "vllm.model must name the model that the pools of vllm serve" $vllm.model }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- $metadata | nindent 2 }}
spec:
  {{- if not $pool.autoscaling.enabled }}
  replicas: {{ $pool.replicas }}
  {{- end }}
  progressDeadlineSeconds: {{ add $vllm.startupSeconds 600 }}
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $selector | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # a Service named vllm would set VLLM_PORT
      terminationGracePeriodSeconds: {{ add $vllm.drainSeconds 30 }}
      containers:
        - name: vllm
          image: {{ $vllm.image | quote }}
          command: [vllm, serve]
          {{- $dtype := printf "--kv-cache-dtype=%s" (ternary "fp8" "bfloat16" (eq $pool.precision "fp8")) }}
          {{- $args := list $model "--port=8000" $dtype "--enable-prompt-tokens-details" }}
          {{- $env := $vllm.env }}
          {{- if $vllm.kvEvents }}
          {{- $args = append $args `--kv-events-config={"enable_kv_cache_events":true,"endpoint":"tcp://*:5557","replay_endpoint":"tcp://*:5700"}` }}
          {{- end }}
          {{- with $pool.role }}
          {{- $args = append $args (printf `--kv-transfer-config={"kv_connector":"NixlConnector","kv_role":%q}` (ternary "kv_producer" "kv_consumer" (eq . "prefill"))) }}
          {{- $env = prepend $env (dict "name" "VLLM_NIXL_SIDE_CHANNEL_HOST" "valueFrom" (dict "fieldRef" (dict "fieldPath" "status.podIP"))) }}
          {{- end }}
          args: {{ concat $args $vllm.args $pool.args | toJson }}
          {{- include "kvrouter.given" (set (pick $vllm "resources" "securityContext") "env" $env) | indent 10 }}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            failureThreshold: {{ div (add $vllm.startupSeconds 4) 5 }}
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 12
          {{- with $vllm.drainSeconds }}
          lifecycle:
            preStop:
              sleep: {seconds: {{ int . }}}
          {{- end }}
          volumeMounts:
            {{- prepend $vllm.volumeMounts (dict "name" "shm" "mountPath" "/dev/shm") | toYaml | nindent 12 }}
      volumes:
        {{- prepend $vllm.volumes (dict "name" "shm" "emptyDir" (dict "medium" "Memory")) | toYaml | nindent 8 }}
      {{- include "kvrouter.given" (merge (pick $vllm "nodeSelector" "tolerations") (pick $.Values "imagePullSecrets")) | indent 6 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- $metadata | nindent 2 }}
spec:
  clusterIP: None
  ports:
    - {name: http, port: 8000, targetPort: http}
  selector:
    {{- $selector | nindent 4 }}
{{- if $.Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- $metadata | nindent 2 }}
spec:
  maxUnavailable: {{ $.Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- $selector | nindent 6 }}
{{- end }}
{{- if $pool.autoscaling.enabled }}
{{- $name := include "kvrouter.name" $ }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- $metadata | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ $name }}-{{ $poolName }}}
  minReplicaCount: {{ $pool.autoscaling.minReplicas }}
  maxReplicaCount: {{ $pool.autoscaling.maxReplicas }}
  cooldownPeriod: {{ int $vllm.startupSeconds }} # so that a pool that was woken is not stopped while it loads
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ required "vllm.prometheusURL must say where KEDA finds router_pool_demand" $vllm.prometheusURL | quote }}
        query: sum(avg_over_time(router_pool_demand{namespace="{{ $.Release.Namespace }}",job="{{ $name }}-admin",pool="{{ $poolName }}"}[1m]))
        threshold: {{ $pool.autoscaling.requestsPerReplica | quote }}
        ignoreNullValues: "false" # missing metrics are an error, not zero demand
{{- end }}
{{- end }}
{{- if and $vllm.kvEvents (include "kvrouter.vllmPools" . | fromYaml) }}
---
# KV events show every prompt, so only the release's own pods may reach more of vLLM than its HTTP port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "kvrouter.metadata" (list $ "vllm" "-vllm" dict) | nindent 2 }}
spec:
  podSelector:
    matchLabels: &release
      app.kubernetes.io/name: kvrouter
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: {{ include "kvrouter.vllmPools" . | fromYaml | keys | sortAlpha | toJson }}}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8000}]
    - from:
        - podSelector: {matchLabels: *release}
{{- end }}
