# Example: an app in an existing ConfigMap, with a client certificate and a HorizontalPodAutoscaler.
app:
  existingConfigMap: orders-definitions
  version: "7"
kafka:
  bootstrap: kafka-bootstrap.kafka.svc:9094
  security:
    ca: {name: kafka-cluster-ca, key: ca.crt}
    certificate: {name: orders-kafka, key: user.crt}
    key: {name: orders-kafka, key: user.key}
autoscaling:
  enabled: true
  kind: hpa
env:
  - name: PAYMENTS_KEY
    valueFrom:
      secretKeyRef: {name: payments, key: key}
