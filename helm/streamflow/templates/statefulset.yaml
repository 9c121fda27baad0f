{{- $secretFiles := include "streamflow.secretFiles" . | fromJson }}
{{- $mountsApp := or .Values.app.files .Values.app.existingConfigMap }}
{{- $host := ternary (printf "[%s]" .Values.monitor.host) .Values.monitor.host (contains ":" .Values.monitor.host) }}
{{- if and .Values.http.enabled (not .Values.http.token) }}
{{- fail "http.enabled needs http.token: the name and key of a Secret" }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "streamflow.metadata" (list . "" nil) | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  serviceName: {{ include "streamflow.fullname" . }}-workers
  # With ordered startup, the first pod would restore every shard and then lose most in a rebalance.
  podManagementPolicy: Parallel
  minReadySeconds: 5
  selector:
    matchLabels:
      {{- include "streamflow.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "streamflow.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "streamflow.fullname" . }}
      # A service named streamflow-kafka would inject STREAMFLOW_KAFKA_* variables, which are read as settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" "topologySpreadConstraints" }}
      {{- with index $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- if not .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "streamflow.selector" . | nindent 14 }}
      {{- end }}
      containers:
        - name: worker
          image: {{ include "streamflow.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [streamflow]
          args:
            - run
            - {{ .Values.app.path | quote }}
            - --workers={{ .Values.workers }}
            - --monitor={{ $host }}:{{ .Values.monitor.port }}
            {{- if .Values.http.enabled }}
            - --http={{ $host }}:{{ .Values.http.port }}
            {{- end }}
          env:
            {{- include "streamflow.environment" . | nindent 12 }}
          {{- with .Values.envFrom }}
          envFrom: {{ toJson . }}
          {{- end }}
          ports:
            - {name: monitor, containerPort: {{ .Values.monitor.port }}}
            {{- if .Values.http.enabled }}
            - {name: http, containerPort: {{ .Values.http.port }}}
            {{- end }}
          {{- range $probe, $path := dict "startup" "/healthz" "readiness" "/readyz" "liveness" "/healthz" }}
          {{ $probe }}Probe:
            httpGet: {path: {{ $path }}, port: monitor}
            {{- toYaml (index $.Values.probes $probe) | nindent 12 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.resources }}
          securityContext: {{ toJson .Values.securityContext }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            {{- if $secretFiles }}
            - {name: certificates, mountPath: /etc/streamflow, readOnly: true}
            {{- end }}
            {{- /* Files are mounted by subPath, because a ConfigMap volume uses symlinks and is updated in running pods. */}}
            {{- range $path, $_ := .Values.app.files }}
            - name: app
              mountPath: {{ printf "%s/%s" $.Values.app.path $path | clean | quote }}
              subPath: {{ include "streamflow.fileKey" $path | quote }}
              readOnly: true
            {{- end }}
            {{- if .Values.app.existingConfigMap }}
            - {name: app, mountPath: {{ .Values.app.path | quote }}, readOnly: true}
            {{- end }}
            {{- with .Values.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if not .Values.persistence.enabled }}
        - {name: data, emptyDir: {}}
        {{- end }}
        {{- if $mountsApp }}
        - name: app
          configMap:
            name: {{ .Values.app.existingConfigMap | default (printf "%s-app" (include "streamflow.fullname" .)) | quote }}
        {{- end }}
        {{- with $secretFiles }}
        - name: certificates
          projected:
            sources:
              {{- range $name, $key := . }}
              - secret:
                  name: {{ $key.name | quote }}
                  items: [{key: {{ $key.key | quote }}, path: {{ lower $name }}.pem}]
              {{- end }}
        {{- end }}
        {{- with .Values.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
  {{- if .Values.persistence.enabled }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.persistence.size | quote }}
  {{- end }}
