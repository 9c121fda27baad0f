# Example: an app in a custom image, on a secured cluster, with the Prometheus operator and KEDA.
image:
  repository: registry.example.com/shop/orders
  tag: 1.4.0
  pullSecrets: [registry]
app:
  name: orders
shards: 16
replicas: 2
workers: 2
resources:
  requests: {cpu: "2", memory: 2Gi}
  limits: {memory: 2Gi}
kafka:
  bootstrap: kafka-bootstrap.kafka.svc:9093
  security:
    mechanism: SCRAM-SHA-512
    username: orders
    password: {name: orders-kafka, key: password}
    ca: {name: kafka-cluster-ca, key: ca.crt}
schemaRegistry:
  url: https://schemas.example.com
  username: orders
  password: {name: orders-registry, key: password}
settings:
  checkpoint: 30s
  limits: {cost: 20000000}
http:
  enabled: true
  token: {name: orders-api, key: token}
autoscaling:
  enabled: true
  prometheusUrl: http://prometheus-operated.monitoring.svc:9090
serviceMonitor: {enabled: true}
alerts: {enabled: true}
dashboard: {enabled: true}
