{{- $scheme := include "kvrouter.adminScheme" . | upper -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kvrouter.metadata" (list . "router" "" dict) | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "kvrouter.selector" (list . "router") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "kvrouter.selector" (list . "router") | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- include "kvrouter.given" (dict "annotations" .Values.podAnnotations) | indent 6 }}
    spec:
      serviceAccountName: {{ include "kvrouter.name" . }}
      automountServiceAccountToken: {{ ne (include "kvrouter.namespaces" .) "" }}
      enableServiceLinks: false
      {{- /* The last seconds are for the errors of unfinished streams, and the last telemetry. */}}
      terminationGracePeriodSeconds: {{ add .Values.preStopSeconds .Values.drainSeconds 20 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: router
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: {{ concat (list "serve" "--config=/etc/kvrouter/router.yaml") .Values.args | toJson }}
          {{- $env := .Values.env }}
          {{- range $name, $secret := dict "ADMIN_TOKEN" .Values.admin.tokenSecret "VALKEY_URL" .Values.cluster.valkeySecret }}
          {{- if $secret.name }}
          {{- $env = append $env (dict "name" $name "valueFrom" (dict "secretKeyRef" $secret)) }}
          {{- end }}
          {{- end }}
          {{- include "kvrouter.given" (dict "env" $env "resources" .Values.resources) | indent 10 }}
          ports:
            - {name: http, containerPort: 8080}
            - {name: admin, containerPort: 8081}
          startupProbe:
            httpGet: {path: /healthz, port: admin, scheme: {{ $scheme }}}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: admin, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: {{ include "kvrouter.readinessPath" . }}, port: admin, scheme: {{ $scheme }}}
            periodSeconds: 3
            timeoutSeconds: 3
          {{- with .Values.preStopSeconds }}
          lifecycle:
            preStop:
              sleep: {seconds: {{ int . }}}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          {{- /* The whole folder is mounted, since the kubelet does not update a subPath. */}}
          volumeMounts:
            {{- prepend .Values.volumeMounts (dict "name" "config" "mountPath" "/etc/kvrouter" "readOnly" true) | toYaml | nindent 12 }}
      volumes:
        {{- prepend .Values.volumes (dict "name" "config" "configMap" (dict "name" (include "kvrouter.name" .))) | toYaml | nindent 8 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "kvrouter.selector" (list . "router") | nindent 14 }}
      {{- include "kvrouter.given" (pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity") | indent 6 }}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "kvrouter.metadata" (list . "router" "" dict) | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "kvrouter.selector" (list . "router") | nindent 6 }}
{{- end }}
