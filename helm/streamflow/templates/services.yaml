apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "streamflow.metadata" (list . "" nil) | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Service
metadata:
  {{- include "streamflow.metadata" (list . "-workers" (dict "app.kubernetes.io/component" "workers")) | nindent 2 }}
spec:
  clusterIP: None
  # Pods that are restoring are not ready, but their metrics must be scraped.
  publishNotReadyAddresses: true
  selector:
    {{- include "streamflow.selector" . | nindent 4 }}
  ports:
    - {name: monitor, port: {{ .Values.monitor.port }}, targetPort: monitor}
{{- if .Values.http.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "streamflow.metadata" (list . "" nil) | nindent 2 }}
spec:
  selector:
    {{- include "streamflow.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.http.port }}, targetPort: http}
{{- end }}
