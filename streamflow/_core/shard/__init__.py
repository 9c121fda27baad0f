"""The deterministic shard: it applies records and returns batches of journal records and outputs."""
