"""The ledger job: validate each entry, update its account's count and total, and emit one event."""

from array import array
from collections.abc import Iterator
from functools import partial
from random import Random

from benchmarks.jobs.base import (
    CHUNK_EVENTS,
    NOW,
    Chunk,
    ExpectedOutput,
    InputRecord,
    Job,
    Output,
    build_json_template,
    generate_words,
)

ENTRY = "ledger.entry"
POSTED = "ledger.posted"
DECLINED = "ledger.declined"
MAX_AMOUNT = 49_500
OVERDRAFT = 15_000

_TEMPLATE_COUNT = 4096
_STRIDE = 2_654_435_761  # Multiples of this prime visit every key once, in a scattered order.


class Posted(Output):
    entry: int
    count: int
    total: int


class Declined(Output):
    entry: int
    amount: int


def _build_entry_template(random: Random, currency: str) -> bytes:
    fields = {
        "entry": "<%(entry)d>",
        "amount": "<%(amount)d>",
        "currency": currency,
        "reference": "%(reference)016x",
        "channel": random.choice(["web", "mobile", "branch", "atm"]),
        "merchant": {"id": random.randrange(10**6), "country": random.choice(["DE", "FR", "NL", "PT"])},
        "fee": round(random.random() * 3, 2),
        "memo": generate_words(random, 0, 12),
    }
    return build_json_template(random, fields)


def _generate_chunks(random: Random, events: int, *, keys: int, open_all: bool) -> Iterator[Chunk]:
    euros = [_build_entry_template(random, "EUR") for _ in range(_TEMPLATE_COUNT)]
    dollars = [_build_entry_template(random, "USD") for _ in range(_TEMPLATE_COUNT)]
    counts = array("q", [0]) * keys
    totals = array("q", [0]) * keys
    opening_entry_count = keys if open_all else 0
    for first in range(0, events, CHUNK_EVENTS):
        chunk = Chunk()
        inputs = chunk.inputs
        posted = chunk.outputs[POSTED]
        declined = chunk.outputs[DECLINED]
        for entry in range(first, first + CHUNK_EVENTS):
            bits = random.getrandbits(60)
            if entry < opening_entry_count:
                account = entry * _STRIDE % keys
                amount = bits % MAX_AMOUNT
                in_euros = True
            else:
                account = (bits >> 28) % keys
                amount = bits % 70_001 - 20_000
                in_euros = bits % 101 > 0
            key = b"account-%08d" % account
            entry_template = (euros if in_euros else dollars)[bits % _TEMPLATE_COUNT]
            inputs.append(
                InputRecord(
                    ENTRY, key, entry_template % {b"entry": entry, b"amount": amount, b"reference": bits}, NOW
                )
            )
            total = totals[account] + amount
            if in_euros and amount <= MAX_AMOUNT and total >= -OVERDRAFT:
                totals[account] = total
                counts[account] = count = counts[account] + 1
                posted.append(ExpectedOutput(key, Posted(entry, count, total)))
            else:
                declined.append(ExpectedOutput(key, Declined(entry, amount)))
        yield chunk


def create_ledger_job(keys: int = 100_000) -> Job:
    outputs: dict[str, type[Output]] = {POSTED: Posted, DECLINED: Declined}
    return Job("ledger", (ENTRY,), outputs, partial(_generate_chunks, keys=keys, open_all=False))


def create_wide_job(keys: int) -> Job:
    """Return a ledger job whose first `keys` entries each open an account and start its review timer."""
    return Job(
        "wide", (ENTRY,), create_ledger_job().outputs, partial(_generate_chunks, keys=keys, open_all=True)
    )
