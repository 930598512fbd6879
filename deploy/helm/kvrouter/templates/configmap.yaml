apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "kvrouter.metadata" (list . "router" "" dict) | nindent 2 }}
data:
  router.yaml: |
    {{- include "kvrouter.config" . | nindent 4 }}
