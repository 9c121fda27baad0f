{{/* The name is truncated to fit the revision label that a StatefulSet adds to its pods. */}}
{{- define "streamflow.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) -}}
{{- if gt (len $name) 52 }}{{ $name = printf "%s-%s" (trunc 43 $name) (sha256sum $name | trunc 8) }}{{ end -}}
{{- $name | replace "." "-" -}}
{{- end }}

{{- define "streamflow.app" -}}
{{- .Values.app.name | default .Release.Name -}}
{{- end }}

{{- define "streamflow.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Renders object metadata. Arguments: the root context, a name suffix, and additional labels. */}}
{{- define "streamflow.metadata" -}}
{{- $ := index . 0 -}}
name: {{ include "streamflow.fullname" $ }}{{ index . 1 }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "streamflow.selector" $ | nindent 2 }}
  app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $.Release.Service }}
  helm.sh/chart: {{ printf "%s-%s" $.Chart.Name $.Chart.Version | replace "+" "_" }}
  {{- with index . 2 }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{- define "streamflow.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end -}}
{{- end }}

{{/* A hash of every value that can change the app's version. */}}
{{- define "streamflow.deployment" -}}
{{- list (include "streamflow.image" .) .Values.app .Values.settings .Values.env .Values.envFrom | toJson | sha256sum | trunc 16 -}}
{{- end }}

{{/* Converts a file path to a ConfigMap key, which cannot contain a slash. */}}
{{- define "streamflow.fileKey" -}}
{{- if contains "/" . }}{{ sha256sum . | trunc 8 }}-{{ end }}{{ base . -}}
{{- end }}

{{- define "streamflow.series" -}}
namespace={{ .Release.Namespace | quote }}, app={{ include "streamflow.app" . | quote }}
{{- end }}

{{- define "streamflow.maxReplicas" -}}
{{- max .Values.replicas (div (add .Values.shards .Values.workers -1) .Values.workers) -}}
{{- end }}
