"""Parsing of YAML and JSON documents with source locations."""

import json
import random

import pytest

from streamflow.definitions import documents
from streamflow.findings import Findings, Location


def load_content(content):
    findings = Findings()
    value = documents.load_document(
        "f.yaml", content if isinstance(content, bytes) else content.encode(), findings
    )
    return documents.strip_locations(value), list(findings)


def test_scalars_follow_yaml_1_2():
    text = "on: no\n1: 007\nday: 2026-03-01\nat: 12:30\nv: 1.10\nn: -3\ne: 1e3\nq: '1'\nz:\nt: True"
    assert load_content(text) == (
        {"on": "no", "1": "007", "day": "2026-03-01", "at": "12:30", "v": 1.1, "n": -3, "e": 1000.0}
        | {"q": "1", "z": None, "t": True},
        [],
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_locations_are_independent_of_encoding_and_newline(encoding, newline):
    text = "---\n\né: 'café'  \nlist:\n  - |\n    a\n    b\n---\n".replace("\n", newline)
    document = documents.load_document("f.yaml", text.encode(encoding), Findings())
    assert document == {"é": "café", "list": ["a\nb\n"]}
    assert document.get_location("é") == Location("f.yaml", 3, 5, 4)


def test_merge_key_copies_anchored_map():
    assert load_content("a: &x {p: 1, q: 2}\nb: {<<: *x, q: 3}")[0]["b"] == {"p": 1, "q": 3}


@pytest.mark.parametrize(
    "options", [{}, {"indent": "\t"}, {"separators": (",", ":")}, {"ensure_ascii": False}]
)
def test_json_documents_round_trip(options):
    rng = random.Random(4)

    def generate_value(depth):
        kind = rng.randrange(6 if depth < 3 else 4)
        text = "".join(rng.choices(['"', "\\", "/", "é", "😀", "\t", "\n", " ", "a", ":", "#", "ud83d"], k=4))
        if kind < 4:
            return [text, rng.randrange(-(2**63), 2**63), rng.random() * 10 ** rng.randrange(-9, 25), None][
                kind
            ]
        return (
            [generate_value(depth + 1) for _ in range(3)]
            if kind == 4
            else {text: generate_value(depth + 1), "": True}
        )

    for _ in range(100):
        expected = {"a": generate_value(0)}
        assert load_content(json.dumps(expected, **options)) == (expected, [])


@pytest.mark.parametrize(
    ("content", "line", "expected"),
    [
        ("a: 1\nb: 2\na: 3", 3, "first defined on line 1"),
        ("a:\n\tb: 1", 2, "not tabs"),
        ("```yaml\na: 1\n```", 1, "Markdown"),
        ("a:\N{NO-BREAK SPACE}1\nb: 2", 2, "no-break space"),
        ("a: 1\n---\nb: 2", 3, "a second document"),
        ("a: *x", 1, "no anchor"),
        ("a: !entity.paid", 1, "quote text that begins with !"),
        ("a: {{ input.x }}", 1, "quote text that begins with {"),
        ("a: 1\nb: café".encode("latin-1"), 2, "save the file as UTF-8"),
        ("a:\n\N{NO-BREAK SPACE}\N{NO-BREAK SPACE}b: 1", 2, "no-break space"),
        ("[" * 100 + "]" * 100, 1, "nested more than 64 deep"),
        (
            "".join(f"k{n}: &k{n} [{f'*k{n - 1},' * 10 if n else 1}]\n" for n in range(9)),
            7,
            "1,000,000 values",
        ),
    ],
)
def test_syntax_finding_has_line_and_explanation(content, line, expected):
    [finding] = load_content(content)[1]
    assert finding.location.line == line
    assert expected in f"{finding.message} {finding.hint}"
