"""Input buffers, the merge of partitions by event time, and the JSON Lines reader."""
