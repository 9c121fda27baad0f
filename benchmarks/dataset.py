"""Produces a job's input to the broker, and records the checksums of its expected output."""

import uuid
from bisect import bisect_right
from collections.abc import Iterator
from operator import itemgetter
from random import Random

from confluent_kafka import KafkaError, Message, Producer
from msgspec import Struct, field

from benchmarks.broker import TIMEOUT_S, Broker
from benchmarks.jobs.base import Chunk, Job
from benchmarks.verification import RecordChecksum

MURMUR2 = "murmur2_random"
CRC32 = "consistent_random"
_QUEUED_RECORDS = 200_000


class Dataset(Struct):
    """A job's input, stored in topics named `<prefix><event type>`. `--keep` saves this struct as JSON."""

    prefix: str
    events: int = 0
    records: RecordChecksum = field(default_factory=RecordChecksum)
    """The checksum of the input records."""
    answer: dict[str, RecordChecksum] = {}
    """The checksum of the expected output, by event type."""
    effects: RecordChecksum = field(default_factory=RecordChecksum)
    milestones: list[tuple[int, int]] = field(default_factory=lambda: [(0, 0)])
    """The cumulative (output count, event count) after each chunk."""

    @property
    def output_count(self) -> int:
        return self.milestones[-1][0]

    def add_chunk(self, chunk: Chunk) -> None:
        self.events += len(chunk.inputs)
        self.records.add_bytes(
            [record.key for record in chunk.inputs], [record.value for record in chunk.inputs]
        )
        for event_type, outputs in chunk.outputs.items():
            checksum = self.answer.setdefault(event_type, RecordChecksum())
            checksum.add_outputs([output.key for output in outputs], [output.data for output in outputs])
        self.effects.add_bytes([b""] * len(chunk.effects), map(str.encode, chunk.effects))
        self.milestones.append((sum(checksum.count for checksum in self.answer.values()), self.events))

    def estimate_event_count(self, output_count: int) -> float:
        """Interpolate the number of input events that produce `output_count` outputs."""
        index = bisect_right(self.milestones, output_count, key=itemgetter(0))
        if index == len(self.milestones):
            return self.events
        (low, first), (high, last) = self.milestones[index - 1 : index + 1]
        return first + (last - first) * (output_count - low) / (high - low)


class DatasetLoader:
    """Creates a job's input topics and produces the input in chunks."""

    def __init__(
        self,
        broker: Broker,
        job: Job,
        seed: int,
        events: int,
        partitioner: str = MURMUR2,
        linger_ms: int = 50,
    ) -> None:
        self.dataset = Dataset(f"input-{uuid.uuid4().hex[:8]}.")
        self.topics = {event_type: self.dataset.prefix + event_type for event_type in job.inputs}
        broker.create_topics(self.topics.values())
        self.producer = Producer(
            {
                "bootstrap.servers": broker.address,
                "enable.idempotence": True,
                "log_level": 3,
                "partitioner": partitioner,
                "linger.ms": linger_ms,
                "queue.buffering.max.messages": 2 * _QUEUED_RECORDS,
                "delivery.report.only.error": True,
                "on_delivery": self._raise_delivery_error,
            }
        )
        self._chunks = job.generate(Random(seed), events)

    def generate_chunks(self, events: int | None = None) -> Iterator[Chunk]:
        """Yield the next `events` events, or all remaining ones, and add them to the dataset.

        The caller must produce every yielded chunk.
        """
        end = None if events is None else self.dataset.events + events
        while (end is None or self.dataset.events < end) and (chunk := next(self._chunks, None)):
            self.dataset.add_chunk(chunk)
            yield chunk

    def load_events(self, events: int | None = None) -> Dataset:
        produce = self.producer.produce
        topics = self.topics
        for chunk in self.generate_chunks(events):
            for event_type, key, value, time_ms in chunk.inputs:
                produce(topics[event_type], value, key, timestamp=time_ms)
            while len(self.producer) > _QUEUED_RECORDS:
                self.producer.poll(0.01)
        if self.producer.flush(TIMEOUT_S):
            raise RuntimeError(
                f"{len(self.producer):,} input records were not delivered within {TIMEOUT_S} s"
            )
        return self.dataset

    @staticmethod
    def _raise_delivery_error(error: KafkaError, message: Message) -> None:
        raise RuntimeError(f"could not write input to {message.topic()}: {error.str()}")
