apiVersion: v1
kind: Service
metadata:
  {{- include "kvrouter.metadata" (list . "router" "" dict) | nindent 2 }}
  {{- include "kvrouter.given" (pick .Values.service "annotations") | indent 2 }}
spec:
  type: {{ .Values.service.type }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
  selector:
    {{- include "kvrouter.selector" (list . "router") | nindent 4 }}
---
# The admin port has a Service of its own, so that a load balancer for clients does not expose it.
apiVersion: v1
kind: Service
metadata:
  {{- include "kvrouter.metadata" (list . "admin" "-admin" dict) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  ports:
    - {name: admin, port: 8081, targetPort: admin}
  selector:
    {{- include "kvrouter.selector" (list . "router") | nindent 4 }}
