"""The types that describe a job, and the helper functions of the input generators."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from random import Random
from typing import Any, NamedTuple

from msgspec import Struct

CHUNK_EVENTS = 1000
NOW = 0
"""The record timestamp that makes the producer use the current time."""

_WORDS = ("rent", "invoice", "café", "refund", "March", "thanks", '"deposit"', "no.", "4417", "Zürich", "for")


class Output(Struct, forbid_unknown_fields=True, gc=False):
    """The data of an emitted event. Decoding validates the field names and types, in any field order."""


class InputRecord(NamedTuple):
    event_type: str
    key: bytes
    value: bytes
    time_ms: int


class ExpectedOutput(NamedTuple):
    key: bytes
    data: Output


@dataclass
class Chunk:
    """About `CHUNK_EVENTS` input records, with their expected outputs and effects."""

    inputs: list[InputRecord] = field(default_factory=list)
    outputs: dict[str, list[ExpectedOutput]] = field(default_factory=lambda: defaultdict(list))
    """The expected outputs by event type."""
    effects: list[str] = field(default_factory=list)
    """The lines that activities must write to the effects file."""


@dataclass(frozen=True)
class Job:
    name: str
    """The name of the job's directory in apps/, and of the job in each peer."""
    inputs: tuple[str, ...]
    outputs: Mapping[str, type[Output]]
    generate: Callable[[Random, int], Iterator[Chunk]]
    """Generates approximately the given number of events."""


def generate_words(random: Random, min_count: int, max_count: int) -> str:
    return " ".join(random.choices(_WORDS, k=random.randint(min_count, max_count)))


def shuffle_fields(random: Random, fields: Mapping[str, Any]) -> dict[str, Any]:
    return dict(random.sample(list(fields.items()), len(fields)))


def build_json_template(random: Random, fields: Mapping[str, Any]) -> bytes:
    """Return a JSON object for `%` formatting, with shuffled fields. A value such as "<%(name)d>" is unquoted."""
    text = json.dumps(shuffle_fields(random, fields), ensure_ascii=False, separators=(",", ":"))
    return text.replace('"<', "").replace('>"', "").encode()
