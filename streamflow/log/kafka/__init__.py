"""The log on Kafka: topics, transactions, the consumer group and external record formats."""
