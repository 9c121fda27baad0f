"""Maps event types to Kafka topics, and topic records to event types."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from streamflow._core.base.records import (
    Kind,
    Record,
    pack_dead_letter,
    pack_event,
    pack_headers,
    unpack_records,
)
from streamflow.log.kafka.external_topics import ExternalTopicCodec
from streamflow.log.kafka.rdkafka import ORIGIN_HEADER
from streamflow.log.kafka.schemas.registry import SchemaResolver, SerializationError
from streamflow.program import ops
from streamflow.program.model import EventType
from streamflow.program.version import Version
from streamflow.records import Event, Headers, pack_rejection
from streamflow.settings import Settings

TYPE_HEADER = "type"

Translator = Callable[[Record], bytes]
"""Converts a topic record to packed engine records. After ``SchemaPendingError``, the caller retries."""


@dataclass(frozen=True, slots=True)
class InputBinding:
    """The decoding rule of an input topic: ``translate`` if set, else every record has the type ``type``."""

    type: str
    translate: Translator | None = None
    keyed: bool = True
    time_fields: Mapping[str, str] = field(default_factory=dict)
    """The entries of ``time.fields`` for the types that are read from the topic."""


class InputRoute(NamedTuple):
    """The topic and additional headers with which a client sends an event."""

    topic: str
    headers: Headers


class OutputTopic(NamedTuple):
    """The topic of an emitted event type, and the packed headers that identify the type on that topic."""

    topic: str
    packed_headers: bytes


class EncodedOutputs(NamedTuple):
    """The packed outputs that were encoded, and a packed dead letter for each output that could not be."""

    outputs: bytes
    dead_letters: list[bytes]


class TopicBindings:
    """The mapping between one version's event types and Kafka topics, in both directions."""

    def __init__(self, settings: Settings, version: Version, registry: SchemaResolver | None = None) -> None:
        program = version.program
        self.registry = registry or SchemaResolver(
            settings.schema_registry, settings.kafka.connect_timeout_ms / 1000
        )
        self._origin = (ORIGIN_HEADER, settings.name.encode())
        bound = settings.topics.bindings
        self._bound_topics = {
            type: topic for topic, binding in bound.items() for type in (*binding.events, *binding.names)
        }
        self._topics = settings.topics
        self._time_fields = settings.time.fields
        self._declared = program.events
        remotes = [
            descriptor.remote for descriptor in version.bundle.activities.values() if descriptor.remote
        ]
        self._reply_topics = {remote.replies for remote in remotes}
        self._internal_types = {
            *version.bundle.internal,
            *(name for name, kind in program.events.items() if kind.internal),
        }
        consumed = [trigger.event for trigger in program.triggers]
        emitted = [name for name in program.events if "*" in name]
        for flow in program.flows:
            if flow.emits_outcome_events:
                emitted += [f"{flow.id}.completed", f"{flow.id}.failed"]
            for op in flow.ops:
                if isinstance(op, ops.Wait):
                    consumed += op.events
                elif isinstance(op, ops.Emit) and isinstance(op.type, str):
                    emitted.append(op.type)
                elif isinstance(op, ops.StartTimer) and op.event:
                    emitted.append(op.event)
        self.consumed_types = [name for name in dict.fromkeys(consumed) if name not in self._internal_types]
        self.emitted_types = [name for name in dict.fromkeys(emitted) if name not in self._internal_types]
        self.request_topics = sorted({remote.requests for remote in remotes})
        self._types_by_topic: dict[str, list[str]] = defaultdict(list)
        for name in dict.fromkeys([*self.consumed_types, *self.emitted_types]):
            self._types_by_topic[self.get_topic_name(name)].append(name)
        self.external_codecs = {
            topic: ExternalTopicCodec(
                topic, binding, self._types_by_topic.get(topic, ()), self.registry, settings.name
            )
            for topic, binding in bound.items()
        }
        self._codecs_by_type = {
            type: codec for codec in self.external_codecs.values() for type in codec.types
        }
        has_computed_types = any(
            isinstance(op, ops.Emit) and not isinstance(op.type, str)
            for flow in program.flows
            for op in flow.ops
        )
        self.has_external_outputs = any(
            has_computed_types or type in self.emitted_types for type in self._codecs_by_type
        )
        """Whether outputs must pass through ``encode_external_outputs``."""

    def get_topic_name(self, type: str) -> str:
        """Returns the topic of ``type``. A result that starts with ``^`` is a regular expression."""
        name = type if type in self._declared else re.sub(r"/[^/]*(/[^/]*)$", r"/*\1", type)
        declared = self._declared.get(name, EventType())
        if (
            explicit_name := self._bound_topics.get(type)
            or self._topics.names.get(type)
            or (declared.raw and declared.topic)
        ):
            return explicit_name
        default_name = (declared.topic or type).replace("/", ".")
        return (
            default_name
            if default_name.startswith("^")
            else (self._topics.prefix + re.sub(r"[^A-Za-z0-9._-]", "_", default_name))
        )

    def resolve_output_topic(self, type: str) -> OutputTopic:
        """Returns the topic of ``type``, with a packed type header if other types share the topic."""
        topic = self.get_topic_name(type)
        is_only_type = self._types_by_topic.get(topic, [topic.removeprefix(self._topics.prefix)]) == [type]
        if is_only_type or topic in self.external_codecs:
            return OutputTopic(topic, b"")
        return OutputTopic(topic, pack_headers([(TYPE_HEADER, type)]))

    def encode_external_outputs(self, published: bytes) -> EncodedOutputs:
        """Encodes outputs for external topics, with a dead letter per failure. Blocks on the schema registry."""
        encoded = []
        dead_letters = []
        for record in unpack_records(published):
            codec = self._codecs_by_type.get(record.type) if record.kind == Kind.EVENT else None
            try:
                encoded.append(codec.encode_record(record) if codec else record.packed)
            except SerializationError as error:
                message = str(error)
                dead_letters.append(
                    pack_dead_letter(error.reason, message, record.packed, time_ms=record.time)
                )
        return EncodedOutputs(b"".join(encoded), dead_letters)

    def resolve_input_topic(self, type: str) -> InputRoute | None:
        """Returns the topic and headers that deliver an event as ``type`` only, or ``None`` if none does."""
        topic, packed_headers = self.resolve_output_topic(type)
        if type in self._reply_topics:
            return InputRoute(type, [])
        # Other consumers of an external topic would attribute the event to that topic's producer.
        if topic in self.external_codecs:
            return None
        if (
            type not in self.consumed_types
            or topic.startswith("^")
            or (packed_headers and self._is_raw(type))
        ):
            return None
        return InputRoute(topic, [(TYPE_HEADER, type.encode())] if packed_headers else [])

    def decode_output(self, topic: str, record: Record) -> Event | None:
        """Decodes an output record, or returns ``None`` if the app did not emit it. Blocks on the registry."""
        if codec := self.external_codecs.get(topic):
            decoded = unpack_records(self.registry.retry_until_resolved(partial(codec.decode_record, record)))
            if not decoded or decoded[0].kind != Kind.EVENT:
                return None
            event = Event.from_record(decoded[0])
        else:
            event = replace(Event.from_record(record), type=self.get_event_type(topic, record))
        return event if event.type not in self.consumed_types or self._origin in record.headers else None

    def get_event_type(self, topic: str, record: Record) -> str:
        header_type = dict(record.headers).get(TYPE_HEADER)
        topic_types = self._types_by_topic.get(topic, [topic])
        is_only_type = len(topic_types) == 1 and "*" not in topic_types[0]
        return topic_types[0] if is_only_type or not header_type else header_type.decode(errors="replace")

    def resolve_inputs(
        self, awaited: Collection[str], list_matching_topics: Callable[[str], list[str]]
    ) -> dict[str, InputBinding]:
        """Returns the binding of each input topic, in the order in which the app declares the types."""
        types: dict[str, list[str]] = defaultdict(list)
        for name in dict.fromkeys([*self.consumed_types, *sorted(set(awaited) - self._internal_types)]):
            topic = self.get_topic_name(name)
            for topic_name in list_matching_topics(topic) if topic.startswith("^") else [topic]:
                types[topic_name].append(name)
        inputs = {}
        for topic, names in types.items():
            time_fields = {name: path for name, path in self._time_fields.items() if name in names}
            inputs[topic] = replace(self._build_input_binding(topic, names), time_fields=time_fields)
        return inputs | {topic: InputBinding(topic, keyed=False) for topic in sorted(self._reply_topics)}

    def _is_raw(self, type: str) -> bool:
        return self._declared.get(type, EventType()).raw

    def _build_input_binding(self, topic: str, types: list[str]) -> InputBinding:
        if codec := self.external_codecs.get(topic):
            # The empty type prevents an undecodable record from being redriven as a decoded event.
            return InputBinding(
                "", partial(codec.decode_record, skipped_types={*self.emitted_types} - {*types})
            )
        topic_types = dict.fromkeys([*types, *self._types_by_topic.get(topic, ())])
        if len(topic_types) == 1:
            return InputBinding(types[0])
        raw = [name for name in types if self._is_raw(name)]
        typed = [name for name in topic_types if name not in raw]

        def translate_record(record: Record) -> bytes:
            header_type = (dict(record.headers).get(TYPE_HEADER) or b"").decode(errors="replace")
            names = [
                *raw,
                *(
                    typed
                    if len(typed) == 1 and not header_type
                    else [header_type]
                    if header_type in typed
                    else ()
                ),
            ]
            if not names:
                message = (
                    f'{topic} carries several types, so the header "type" must be one of: {", ".join(typed)}'
                    f"; got {repr(header_type[:60]) if header_type else 'no header'}"
                )
                return pack_rejection("unknown_type", message, record.packed, record.time, record.offset)
            return b"".join(repack_with_type(record, name, topic) for name in names if name in types)

        return InputBinding(topic, translate_record)


def repack_with_type(record: Record, type: str, topic: str) -> bytes:
    return pack_event(
        type,
        record.key,
        record.value,
        headers=record.headers,
        time_ms=record.time,
        topic=topic,
        partition=record.partition,
        offset=record.offset,
    )
