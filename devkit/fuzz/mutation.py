"""Random mutations of valid input, and generators of boundary values."""

from __future__ import annotations

import re
from collections.abc import Sequence
from copy import deepcopy
from random import Random
from typing import Any

SPECIAL_TOKENS = (
    *"()[]{}<>.,:;?!*&|$@#%^~=+-/\\'\"` \t\n\r\0",
    *(
        "{{",
        "}}",
        "${",
        "->",
        "[]",
        "[0]",
        "[-1]",
        "[*]",
        "..",
        "&a ",
        "*a",
        "<<: ",
        "<!--",
        "&#0;",
        "\\u",
        "\\ud800",
    ),
    *(
        "0",
        "-1",
        "1e999",
        "0x",
        "9223372036854775808",
        "9" * 5000,
        "null",
        "true",
        "é",
        "😀",
        "\ufeff",
        "٣",
        "²",
        "İ",
    ),
)
SCALARS = (
    *(None, True, False, 0, 1, -1, 2, 7, 255, 10_001, 1 << 31, (1 << 63) - 1, -(1 << 63), (1 << 64) - 1),
    *(0.0, -0.0, 0.5, -2.5, 1e18, 1e308, 5e-324),
    *(
        "",
        " ",
        "a",
        "a.b",
        "a,b",
        "0",
        "-1",
        "1.5",
        "1s",
        "true",
        "é😀",
        "\0",
        "%s",
        "(",
        "x" * 3000,
        "٣",
        "²",
    ),
    *("2026-03-01T09:00:00Z", "9999-12-31T23:59:59Z", "0001-01-01T00:00:00Z", "UTC", "{{ a }}", "${a}"),
)
_TOKEN = re.compile(r"\w+|\s+|.", re.DOTALL)


def mutate_text(random: Random, samples: Sequence[str]) -> str:
    tokens = _TOKEN.findall(random.choice(samples))
    for _ in range(random.choice((1, 1, 1, 2, 4))):
        start = random.randint(0, len(tokens))
        stop = start + random.choice((0, 1, 1, 2, 5))
        other = _TOKEN.findall(random.choice(samples))
        other_start = random.randint(0, len(other))
        repeated = tokens[start:stop] * random.choice((2, 2, 40, 1500))
        tokens[start:stop] = random.choice(
            (
                [],
                [random.choice(SPECIAL_TOKENS)],
                other[other_start : other_start + random.randint(1, 6)],
                repeated,
            )
        )
    return "".join(tokens)


def mutate_bytes(random: Random, sample: bytes) -> bytes:
    data = bytearray(sample)
    for _ in range(random.choice((1, 1, 2, 6))):
        start = random.randint(0, len(data))
        size = random.choice((1, 1, 2, 4, 8))
        same_size = (b"\0" * size, b"\xff" * size, b"\xff" * (size - 1) + b"\x7f", random.randbytes(size))
        data[start : start + size] = random.choice(
            (*same_size, *same_size, b"", data[start : start + size] * 2)
        )
    return bytes(data[: random.randint(0, len(data))] if random.random() < 0.05 else data)


def generate_value(random: Random, depth: int = 2) -> Any:
    """Return a random JSON-compatible value, nested at most ``depth`` levels."""
    kind = random.random() if depth else 1
    size = random.choice((0, 1, 2, 3))
    if kind < 0.2:
        return [generate_value(random, depth - 1) for _ in range(size)]
    if kind < 0.35:
        return {
            random.choice(("a", "b", "", "id", "é")): generate_value(random, depth - 1) for _ in range(size)
        }
    return random.choice(SCALARS)


def mutate_tree(random: Random, document: Any) -> Any:
    """Delete or mutate one value of ``document`` in place, or replace it with a copy of another of its values."""
    root = [document]
    locations: list[tuple[Any, Any]] = [(root, 0)]
    for parent, name in locations:
        child = parent[name]
        if isinstance(child, dict | list):
            locations += [
                (child, member) for member in (child if isinstance(child, dict) else range(len(child)))
            ]
    (parent, name) = random.choice(locations)
    (other_parent, other) = random.choice(locations)
    choice = random.random()
    texts = [member[key] for member, key in locations if isinstance(member[key], str)]
    if choice < 0.15 and parent is not root:
        del parent[name]
    elif choice < 0.4:
        parent[name] = deepcopy(other_parent[other])
    elif choice < 0.7 and isinstance(parent[name], str):
        parent[name] = mutate_text(random, [parent[name], parent[name], random.choice(texts)])
    else:
        parent[name] = generate_value(random)
    return root[0]
