"""The row cache, the timer wheels and the row encodings of one shard."""
