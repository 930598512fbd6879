apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "kvrouter.metadata" (list . "router" "" dict) | nindent 2 }}
  {{- include "kvrouter.given" (pick .Values.serviceAccount "annotations") | indent 2 }}
{{- if .Values.rbac.create }}
{{- range include "kvrouter.namespaces" . | splitList " " | compact }}
{{- /* Releases of one name in two namespaces may both read a third. */}}
{{- $metadata := include "kvrouter.metadata" (list $ "router" (printf "-%s" $.Release.Namespace) dict) | fromYaml | merge (dict "namespace" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $metadata.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "kvrouter.name" $ }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
