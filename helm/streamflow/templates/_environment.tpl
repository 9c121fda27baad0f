{{/* Renders environment variables. Arguments: a variable name, and a setting or a map of settings. */}}
{{- define "streamflow.variables" -}}
{{- $name := index . 0 }}{{ $value := index . 1 }}
{{- if kindIs "map" $value }}
{{- range $field, $inner := $value }}
{{- include "streamflow.variables" (list (printf "%s_%s" $name (upper $field | replace "." "_")) $inner) }}
{{- end }}
{{- else if not (or (kindIs "invalid" $value) (eq (toString $value) "")) }}
{{- if regexMatch "(PASSWORD|PASSPHRASE|SECRET|TOKEN|KEY_PEM|JAAS_CONFIG|OAUTHBEARER_CONFIG)$" $name | or (regexMatch "://[^/ ]*@" (toString $value)) }}
{{- fail (printf "%s would put a secret in the manifest: reference a key of a Secret instead" $name) }}
{{- end }}
{{- if kindIs "slice" $value }}{{ $value = join "," $value }}{{ else if kindIs "float64" $value }}{{ $value = toJson $value }}{{ end }}
- name: {{ $name }}
  value: {{ toString $value | replace "$" "$$" | quote }}
{{- end }}
{{- end }}

{{/* Renders JSON that maps each file-valued setting to its Secret key. */}}
{{- define "streamflow.secretFiles" -}}
{{- $security := .Values.kafka.security }}{{ $given := dict }}
{{- range $name, $key := dict "KAFKA_SECURITY_CA" $security.ca "KAFKA_SECURITY_CERTIFICATE" $security.certificate "KAFKA_SECURITY_KEY" $security.key "SCHEMA_REGISTRY_CA" .Values.schemaRegistry.ca }}
{{- if $key }}{{ $_ := set $given $name $key }}{{ end }}
{{- end }}
{{- toJson $given }}
{{- end }}

{{- define "streamflow.environment" -}}
{{- $security := .Values.kafka.security }}
{{- $own := dict
  "name" (include "streamflow.app" .)
  "shards" .Values.shards
  "data_dir" "/data/state"
  "schema_registry" (pick .Values.schemaRegistry "url" "username")
  "kafka" (dict
    "bootstrap" .Values.kafka.bootstrap
    "session_timeout" .Values.kafka.sessionTimeout
    "security" (dict
      "tls" $security.tls "mechanism" $security.mechanism "username" $security.username
      "token_url" $security.tokenUrl "client_id" $security.clientId "scope" $security.scope)) -}}
- name: STREAMFLOW_KAFKA_INSTANCE_ID
  valueFrom:
    fieldRef: {fieldPath: metadata.name}
- name: STREAMFLOW_REVISION
  valueFrom:
    configMapKeyRef:
      name: {{ include "streamflow.fullname" . }}-revision
      key: {{ include "streamflow.deployment" . | quote }}
      optional: true
{{- include "streamflow.variables" (list "STREAMFLOW" (mergeOverwrite $own (deepCopy .Values.settings))) }}
{{- range $name, $key := dict "KAFKA_SECURITY_PASSWORD" $security.password "KAFKA_SECURITY_CLIENT_SECRET" $security.clientSecret "KAFKA_SECURITY_KEY_PASSWORD" $security.keyPassword "SCHEMA_REGISTRY_PASSWORD" .Values.schemaRegistry.password "HTTP_TOKEN" .Values.http.token }}
{{- with $key }}
- name: STREAMFLOW_{{ $name }}
  valueFrom:
    secretKeyRef: {{ toJson . }}
{{- end }}
{{- end }}
{{- range $name, $_ := include "streamflow.secretFiles" . | fromJson }}
- name: STREAMFLOW_{{ $name }}_FILE
  value: /etc/streamflow/{{ lower $name }}.pem
{{- end }}
{{- with .Values.env }}
{{ toYaml . }}
{{- end }}
{{- end }}
