# Required values: an image, the app's files (in the image or under `app`), and kafka.bootstrap.

image:
  # An image built from the project's Dockerfile.
  repository: streamflow
  # The default tag is the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

app:
  # Name of the consumer group and prefix of the internal topics. The default is the release name.
  name: ""
  # Path of the app's directory in the container.
  path: /app
  # File contents by path, for an image without an app. The files go into a ConfigMap, so omit secrets.
  files: {}
  # Alternative to `files`: a ConfigMap with one key per file. Change `version` whenever its data changes.
  existingConfigMap: ""
  version: ""

# The shard count is immutable after the first start. If replicas x workers exceeds it, some workers are idle.
shards: 4
replicas: 2
# Worker processes per pod. Use one per CPU core.
workers: 1

kafka:
  bootstrap: kafka:9092
  # Time after which an unreachable pod loses its shards. A restart within this time causes no rebalance.
  sessionTimeout: 30s
  security:
    # If null, TLS is enabled when a mechanism or a certificate is set.
    tls: null
    # PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER.
    mechanism: ""
    username: ""
    tokenUrl: ""
    clientId: ""
    scope: ""
    # The following values reference a key of a Secret: {name: kafka-user, key: password}.
    password: {}
    clientSecret: {}
    ca: {}
    certificate: {}
    key: {}
    keyPassword: {}

schemaRegistry:
  url: ""
  username: ""
  # The password and ca values reference keys of Secrets.
  password: {}
  ca: {}

# Any other setting, as in streamflow.yaml: {checkpoint: 1m, memory: {cache_mb: 512}}.
# Map-valued settings, such as topics.bindings, must be set in the app's streamflow.yaml.
settings:
  monitor:
    log_format: json

# Environment variables and volumes for the app's activities, in Kubernetes container syntax.
env: []
envFrom: []
volumes: []
volumeMounts: []

# The HTTP API.
http:
  enabled: false
  port: 8080
  # The Secret key that contains the bearer token.
  token: {}

monitor:
  port: 9464
  # Set host to "::" in an IPv6-only cluster.
  host: 0.0.0.0

# State is a cache of the log: without a volume, each new pod restores it from Kafka.
persistence:
  enabled: true
  size: 10Gi
  storageClass: ""

resources:
  requests: {cpu: "1", memory: 1Gi}
  limits: {memory: 1Gi}

# Liveness succeeds during a restore, so the probe thresholds do not depend on the restore time.
probes:
  # The startup probe allows two minutes for loading the app's code.
  startup: {periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 60}
  readiness: {periodSeconds: 5, timeoutSeconds: 3, failureThreshold: 2}
  liveness: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}

# Shutdown waits up to 5 s for HTTP requests and 10 s for activities, then checkpoints each shard.
terminationGracePeriodSeconds: 60

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Autoscaling ranges from `replicas` pods to one worker per shard.
autoscaling:
  enabled: false
  # keda queries Prometheus. hpa needs an adapter that serves streamflow_lag_records as an external metric.
  kind: keda
  prometheusUrl: ""
  lagPerPod: 100000
  scaleDownAfterSeconds: 600

# serviceMonitor and alerts require the Prometheus operator.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
alerts:
  enabled: false
  labels: {}

# Creates a ConfigMap for Grafana's dashboard sidecar. One dashboard covers all apps.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

serviceAccount:
  annotations: {}

podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
nodeSelector: {}
tolerations: []
affinity: {}
# By default, pods prefer different nodes.
topologySpreadConstraints: []
priorityClassName: ""
