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

{{- define "kvrouter.config" -}}
{{- $config := deepCopy .Values.config }}
{{- $pools := $config.pools | default list }}
{{- range $precision, $pool := .Values.vllm.pools }}
{{- if $pool.enabled }}
{{- $service := printf "%s-%s" (include "kvrouter.name" $) $precision }}
{{- $pools = append $pools (dict "name" $precision "precision" $precision "kubernetes" (dict "service" $service)) }}
{{- end }}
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
