apiVersion: v2
name: streamflow
description: Runs one streamflow app as a monitored Kafka consumer group
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
keywords: [kafka, stream-processing, workflow]
