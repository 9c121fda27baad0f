"""Edge deployment: a worker on the embedded log, and a link that synchronizes that log with Kafka."""
