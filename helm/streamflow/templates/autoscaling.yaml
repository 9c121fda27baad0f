{{- if .Values.autoscaling.enabled }}
{{- $scaling := .Values.autoscaling }}
{{- $target := dict "apiVersion" "apps/v1" "kind" "StatefulSet" "name" (include "streamflow.fullname" .) }}
{{- $behavior := dict "scaleDown" (dict
  "stabilizationWindowSeconds" $scaling.scaleDownAfterSeconds
  "policies" (list (dict "type" "Pods" "value" 1 "periodSeconds" 120))) }}
{{- if eq $scaling.kind "keda" }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "streamflow.metadata" (list . "" nil) | nindent 2 }}
spec:
  scaleTargetRef: {{ toJson $target }}
  # Scaling to zero is not supported, because timers and the lag metric require a running worker.
  minReplicaCount: {{ max .Values.replicas 1 }}
  maxReplicaCount: {{ include "streamflow.maxReplicas" . }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior: {{ toJson $behavior }}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ required "autoscaling.kind keda needs autoscaling.prometheusUrl" $scaling.prometheusUrl | quote }}
        query: {{ printf "sum(max by (shard) (streamflow_lag_records{%s}))" (include "streamflow.series" .) | quote }}
        threshold: {{ int64 $scaling.lagPerPod | quote }}
{{- else }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "streamflow.metadata" (list . "" nil) | nindent 2 }}
spec:
  scaleTargetRef: {{ toJson $target }}
  minReplicas: {{ max .Values.replicas 1 }}
  maxReplicas: {{ include "streamflow.maxReplicas" . }}
  behavior: {{ toJson $behavior }}
  metrics:
    - type: External
      external:
        metric:
          name: streamflow_lag_records
          selector:
            matchLabels:
              app: {{ include "streamflow.app" . | quote }}
        target: {type: AverageValue, averageValue: {{ int64 $scaling.lagPerPod | quote }}}
{{- end }}
{{- end }}
