"""Tests the Kafka encoding of dead letters that span several records."""

from itertools import chain
from random import Random

from confluent_kafka import Message

from streamflow._core.base.records import Kind, pack_record, unpack_records
from streamflow.log.base import CHUNK_BYTES
from streamflow.log.kafka.dead_letters import decode_dead_letters, encode_dead_letter

VALUES = [Random(seed).randbytes(2 * CHUNK_BYTES + 10) for seed in (1, 2)]


def encode_chunks(value):
    event = pack_record(Kind.EVENT, "add", b"k", value)
    [letter] = unpack_records(pack_record(Kind.DEAD_LETTER, "limit", b"too large", event))
    return [Message(**fields) for fields in encode_dead_letter(letter)]


def test_interleaved_dead_letter_chunks_are_reassembled():
    mixed = chain.from_iterable(zip(*map(encode_chunks, VALUES), strict=True))
    assert [letter.value for letter in decode_dead_letters(mixed)] == VALUES


def test_dead_letter_with_expired_first_chunk_is_skipped():
    first, second = map(encode_chunks, VALUES)
    assert [letter.value for letter in decode_dead_letters([*first[1:], *second])] == VALUES[1:]
