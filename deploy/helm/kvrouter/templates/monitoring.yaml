{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "kvrouter.metadata" (list . "monitoring" "" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "kvrouter.selector" (list . "admin") | nindent 6 }}
  endpoints:
    - {{ merge (dict "port" "admin" "scheme" (include "kvrouter.adminScheme" .)) .Values.serviceMonitor.endpoint | toJson }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "kvrouter.metadata" (list . "monitoring" "" .Values.prometheusRule.labels) | nindent 2 }}
spec:
  {{- .Files.Get "files/rules.yml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.dashboards.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "kvrouter.metadata" (list . "monitoring" "-dashboards" .Values.dashboards.labels) | nindent 2 }}
data:
  {{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
  kvrouter-{{ base $path }}: {{ $.Files.Get $path | fromJson | toJson | quote }}
  {{- end }}
{{- end }}
