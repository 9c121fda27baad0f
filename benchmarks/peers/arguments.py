"""The command-line arguments and Kafka client settings that all Python peers share."""

import sys

JOB, BOOTSTRAP, NAME, INPUT_PREFIX, DATA_DIR, SERVER, *OPTIONS = sys.argv[1:]
OUTPUT_PREFIX = f"{NAME}."
COMMIT_S = 0.1

# By default, librdkafka pauses fetching for one second whenever its queue is full.
CONSUMER_TUNING = {"fetch.queue.backoff.ms": 10}
PRODUCER_TUNING = {
    "linger.ms": 100,
    "partitioner": "murmur2_random",
    "queue.buffering.max.messages": 1_000_000,
}
