"""Engine shards whose messages a test delivers one at a time, in a seeded order."""

import random
from collections import defaultdict, deque

from msgspec.json import encode

from streamflow._core.base.records import compute_shard, pack_activation, pack_redrive_command, unpack_records
from streamflow._core.shard import views
from streamflow._core.shard.shard import Shard
from streamflow.compiler.planner import ProgramCache
from streamflow.compiler.version import convert_version
from streamflow.program.version import FORMAT
from streamflow.records import DeadLetter, Event, InputEvent
from streamflow.store.memory import MemoryStore

START_MS = 1_767_225_600_000


class Cluster:
    """Messages from one shard to another arrive in order. `seed` chooses among the pairs of shards."""

    def __init__(self, version, formats=(FORMAT,), seed=0):
        self.now = START_MS
        self.events = []
        self.published_records = []
        self.dead_letters = []
        self._version = version
        self._rng = random.Random(seed)
        self._queues = defaultdict(deque)
        programs = ProgramCache(version)
        self.shards = [
            Shard(MemoryStore(), programs, None, index, len(formats)) for index in range(len(formats))
        ]
        for shard, version_format in zip(self.shards, formats, strict=True):
            self.activate_format(shard, version_format)

    def activate_format(self, shard, version_format=FORMAT):
        version = convert_version(self._version, version_format)
        self._apply_records(shard, pack_activation(version.digest, version.packed, app_identity=1))

    def find_shard(self, key):
        return self.shards[compute_shard(key.encode(), len(self.shards))]

    def get_state(self, key):
        return views.get_key_state(self.find_shard(key), key)

    def send_event(self, type, key, data, **metadata):
        """Applies an event on its shard, and leaves its messages to other shards in flight."""
        event = InputEvent(type, key, encode(data), **metadata)
        self._apply_records(self.find_shard(key), event.to_packed_record(self.now))

    def redrive_dead_letter(self, letter):
        command = pack_redrive_command("1", letter.packed, rejected_at_ms=self.now, time_ms=self.now)
        self._apply_records(self.find_shard(letter.key.decode()), command)

    def deliver_messages(self, max_count=100_000):
        for _ in range(max_count):
            pairs = [pair for pair, queue in self._queues.items() if queue]
            if not pairs:
                return
            pair = self._rng.choice(pairs)
            self._apply_records(self.shards[pair[1]], self._queues[pair].popleft())

    def advance_time(self, duration_ms):
        """Advances the clock and fires the timers that are due, without delivering any message."""
        self.now += duration_ms
        for shard in self.shards:
            while shard.fire_due_timers(self.now):
                self._collect_outputs(shard)

    def settle_messages(self):
        """Delivers every message, including the lookups that a Kafka app defers."""
        for _ in range(4):
            self.deliver_messages()
            self.advance_time(2)
        self.deliver_messages()

    def _apply_records(self, shard, packed):
        shard.apply_records(packed, self.now)
        self._collect_outputs(shard)

    def _collect_outputs(self, shard):
        batch = shard.drain_batch()
        records = unpack_records(batch.published)
        self.published_records += records
        self.events += map(Event.from_record, records)
        self.dead_letters += map(DeadLetter.from_record, unpack_records(batch.dead_letters))
        for target, packed in batch.messages.items():
            self._queues[shard.index, target].extend(record.packed for record in unpack_records(packed))
