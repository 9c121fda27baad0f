{{- if .Values.app.files }}
{{- if .Values.app.existingConfigMap }}{{ fail "set app.files or app.existingConfigMap, not both" }}{{ end }}
{{- range $name := list "streamflow.yaml" "streamflow.yml" }}
{{- $literal := `(?im)(^|[{,])[ \t]*["']?[\w.]*(password|passphrase|secret|token|key\.pem|jaas\.config|oauthbearer\.config)["']?[ \t]*:[ \t]*["']?([^\s"'$#{]|\$[^{]|\$\{\w+:-?[^}-])` }}
{{- $inUrl := `://[^/\s:@]*:[^/\s$@][^/\s@]*@` }}
{{- $text := get $.Values.app.files $name }}
{{- /* The reserialized YAML is also checked, because it puts each value on the same line as its key. */}}
{{- if regexMatch (printf "%s|%s" $literal $inUrl) (printf "%s\n%s" $text (fromYaml $text | toYaml | replace ": null" ":")) }}
{{- fail (printf "%s contains a secret that would be stored in a ConfigMap: use ${NAME} in the file, and set NAME under env from a Secret" $name) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "streamflow.metadata" (list . "-app" nil) | nindent 2 }}
data:
  {{- range $path, $text := .Values.app.files }}
  {{- dict (include "streamflow.fileKey" $path) $text | toYaml | nindent 2 }}
  {{- end }}
{{- end }}
