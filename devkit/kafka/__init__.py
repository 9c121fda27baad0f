"""Runs Apache Kafka in KRaft mode on loopback, from its Maven artifacts or in a Docker container."""
