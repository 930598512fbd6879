{{/* The name leaves room for suffixes. */}}
{{- define "kvrouter.name" -}}
{{- ternary .Release.Name (printf "%s-kvrouter" .Release.Name) (contains "kvrouter" .Release.Name) | replace "." "-" | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{/* Takes a list of the root and a component. */}}
{{- define "kvrouter.selector" -}}
app.kubernetes.io/name: kvrouter
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes a list of the root, a component, a suffix for the name, and further labels. */}}
{{- define "kvrouter.metadata" -}}
{{- $root := first . -}}
name: {{ include "kvrouter.name" $root }}{{ index . 2 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "kvrouter.selector" (list $root (index . 1)) | nindent 2 }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
  helm.sh/chart: {{ printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" }}
  {{- with index . 3 }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* Takes a mapping, and writes the keys that have a value. */}}
{{- define "kvrouter.given" -}}
{{- range $key, $value := . }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{/* The chart's own pools of vLLM, by name. A pool with prefill replicas is two. */}}
{{- define "kvrouter.vllmPools" -}}
{{- $pools := dict }}
{{- range $precision, $values := .Values.vllm.pools }}
{{- if $values.enabled }}
{{- $pool := set (omit $values "prefillReplicas") "precision" $precision }}
{{- with $values.prefillReplicas }}
{{- $_ := set $pool "role" "decode" }}
{{- $prefill := dict "precision" $precision "role" "prefill" "replicas" . "args" $values.args "autoscaling" (dict "enabled" false) }}
{{- $_ = set $pools (printf "%s-pre" $precision) $prefill }}
{{- end }}
{{- $_ := set $pools $precision $pool }}
{{- end }}
{{- end }}
{{- toYaml $pools }}
{{- end }}

{{- define "kvrouter.config" -}}
{{- $config := deepCopy .Values.config }}
{{- $pools := $config.pools | default list }}
{{- range $name, $pool := include "kvrouter.vllmPools" . | fromYaml }}
{{- $service := printf "%s-%s" (include "kvrouter.name" $) $name }}
{{- $pools = append $pools (merge (dict "name" $name "kubernetes" (dict "service" $service)) (pick $pool "precision" "role")) }}
{{- end }}
{{- $pools = $pools | default (list (dict "name" "vllm" "kubernetes" (dict "service" "vllm"))) }}
{{- $own := dict "listen" ":8080" "admin" (dict "listen" ":8081") "timeouts" (dict "drain" (printf "%ds" (int .Values.drainSeconds))) "pools" $pools }}
{{- if .Values.admin.tokenSecret.name }}
{{- $_ := set $own.admin "token" "${ADMIN_TOKEN}" }}
{{- end }}
{{- if .Values.cluster.valkeySecret.name }}
{{- $_ := set $own "cluster" (dict "valkey" "${VALKEY_URL}") }}
{{- end }}
{{- mergeOverwrite $config $own | toYaml }}
{{- end }}

{{/* The namespaces whose EndpointSlices the router's own account reads, separated by spaces. */}}
{{- define "kvrouter.namespaces" -}}
{{- $namespaces := list }}
{{- range (include "kvrouter.config" . | fromYaml).pools }}
{{- $source := ternary .kubernetes dict (kindIs "map" .kubernetes) }}
{{- if and .kubernetes (not $source.kubeconfig) }}
{{- $namespaces = append $namespaces ($source.namespace | default $.Release.Namespace) }}
{{- end }}
{{- end }}
{{- $namespaces | uniq | join " " }}
{{- end }}

{{- define "kvrouter.readinessPath" -}}
{{- $needsReplica := .Values.readyNeedsReplica }}
{{- if kindIs "string" $needsReplica }}
{{- range .Values.vllm.pools }}
{{- if and .enabled .autoscaling.enabled (not .autoscaling.minReplicas) }}
{{- $needsReplica = false }}
{{- end }}
{{- end }}
{{- end }}
{{- if $needsReplica }}/readyz{{ else }}/healthz{{ end }}
{{- end }}

{{- define "kvrouter.adminScheme" -}}
{{- if dig "admin" "tls" "cert_file" "" .Values.config }}https{{ else }}http{{ end }}
{{- end }}
