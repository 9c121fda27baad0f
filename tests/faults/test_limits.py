"""Tests that a definition or event above a size or nesting limit is rejected with a message naming the limit."""

import pytest

from devkit.chaos import APP_DIRECTORY
from streamflow import App, verify
from tests.app.samples import write_app


def build_process_definition(value):
    return f"key: p\nnodes:\n- {{id: a, type: set_variable, name: a, value: {value}}}\n- {{id: b, type: complete}}"


def build_harness_definition(inside="", before="", when="true"):
    nodes = f'<node id="a" type="source"/><node id="b" type="sink"/>{inside}'
    edges = f'<edge from="a" to="b" condition="${{{when}}}"/>'
    root = 'harness xmlns="https://harnessxml.com/spec/1.0" id="h" specVersion="1.0"'
    return f"{before}<{root}><nodes>{nodes}</nodes><edges>{edges}</edges></harness>"


def build_flow_definition(rule):
    task = f"{{process: no.op, description: d, execution: end, input: ['{rule}'], output: []}}"
    return f"flow: {{id: f, description: d, ttl: 9s}}\nfirst.task: no.op\ntasks: [{task}]"


def build_alias_expansion(first):
    levels = (f"&a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 5))
    return f"[&a0 {first}, {', '.join(levels)}]"


ENTITIES = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10}">' for n in range(1, 10))
DEFINITIONS = {
    "a large file": ("p.process.yaml", build_process_definition("x" * (5 << 20)), "larger than 4 MiB"),
    "deep YAML": (
        "p.process.yaml",
        build_process_definition("[" * 500 + "]" * 500),
        "nested more than 64 deep",
    ),
    "very deep YAML": ("p.process.yaml", build_process_definition("[" * 500_000), "nesting depth"),
    "deep JSON": ("p.process.json", '{"a":' * 5000 + "1" + "}" * 5000, "nested more than 64 deep"),
    "aliases of lists": (
        "p.process.yaml",
        build_process_definition(build_alias_expansion(list(range(200)))),
        "counting aliases in full",
    ),
    "aliases of text": (
        "p.process.yaml",
        build_process_definition(build_alias_expansion("x" * 100_000)),
        "counting aliases in full",
    ),
    "an alias of itself": ("p.process.yaml", build_process_definition("&a [*a]"), "no anchor &a ends before"),
    "deep CEL": ("p.process.yaml", build_process_definition(f"'{{{{ {'(' * 5000}1{')' * 5000} }}}}'"), "100"),
    "a chain in CEL": ("p.process.yaml", build_process_definition(f"'{{{{ input{'.a' * 5000} }}}}'"), "100"),
    "long CEL": ("p.process.yaml", build_process_definition(f"'{{{{ [{'1,' * 60_000}] }}}}'"), "100,000"),
    "XML entities": (
        "h.hxml",
        build_harness_definition("&e9;", f'<!DOCTYPE h [<!ENTITY e0 "x">{ENTITIES}]>'),
        "document type",
    ),
    "an outside entity": (
        "h.hxml",
        build_harness_definition("&e;", '<!DOCTYPE h [<!ENTITY e SYSTEM "h.hxml">]>'),
        "document type",
    ),
    "deep XML": ("h.hxml", build_harness_definition("<a>" * 5000 + "</a>" * 5000), "nesting limit of 64"),
    "a deep condition": ("h.hxml", build_harness_definition(when="(" * 5000 + "1" + ")" * 5000), "32"),
    "a long condition": ("h.hxml", build_harness_definition(when="1 + " * 5000 + "1"), "100"),
    "a long path": ("f.yml", build_flow_definition("int(1) -> model" + ".a" * 5000), "64"),
}


@pytest.mark.parametrize("case", DEFINITIONS)
def test_definition_exceeding_a_limit_is_rejected(tmp_path, case):
    name, content, expected_message = DEFINITIONS[case]
    write_app(tmp_path, {name: content})
    [finding, *_] = [candidate for candidate in verify(tmp_path / name) if candidate.severity == "error"]
    assert finding.location.file == name
    assert expected_message in finding.message


EVENTS = {
    "large data": ({"data": {"n": "x" * 1_000_000}}, "exceeds limits.event_bytes (1,000,000)"),
    "deep lists": ({"data": b'{"n":' + b"[" * 100_000 + b"]" * 100_000 + b"}"}, "levels deep"),
    "deep data that no flow reads": (
        {"data": b'{"n":1,"m":' + b'{"a":' * 9000 + b"1" + b"}" * 9001},
        "levels deep",
    ),
    "a long number": ({"data": b'{"n":' + b"9" * 900_000 + b"}"}, "out of range"),
    "a long key": ({"key": "k" * 1025}, "exceeds limits.key_bytes (1,024)"),
    "a long id": ({"id": "i" * 1025}, "exceeds limits.key_bytes (1,024)"),
    "large headers": ({"headers": {"a": "x" * (1 << 20)}}, "larger than 1,048,576 bytes"),
}


@pytest.fixture(scope="module")
def app():
    return App.load(APP_DIRECTORY)


@pytest.mark.parametrize("case", EVENTS)
def test_event_exceeding_a_limit_becomes_a_dead_letter(app, case):
    driver, (fields, expected_message) = app.driver(), EVENTS[case]
    assert driver.send(**{"type": "tally.left", "key": "k", "data": {"n": 1}} | fields) == []
    [letter] = driver.dead_letters
    assert expected_message in letter.message
    assert driver.send("tally.left", "k", {"n": 1})[0].data == {"n": 1, "count": 1}


@pytest.mark.parametrize(
    ("field", "depth", "size", "accepted"),
    [
        ("read", 100, 500, True),
        ("read", 101, 500, False),
        ("read", 100, 501, True),
        ("read", 101, 501, False),
        ("unread", 101, 500, True),
        ("unread", 245, 500, True),
        ("unread", 100, 501, True),
        ("unread", 101, 501, False),
    ],
)
def test_nesting_limit_is_100_except_for_unread_fields_within_500_bytes(app, field, depth, size, accepted):
    lists = b"[" * (depth - 1) + b"]" * (depth - 1)  # The enclosing object counts as one level.
    data = ({"read": b'{"n":%s}', "unread": b'{"n":1,"m":%s}'}[field] % lists).ljust(size)
    assert len(data) == size
    driver = app.driver()
    assert len(driver.send("tally.left", "k", data)) == accepted
    assert ["100 levels deep" in letter.message for letter in driver.dead_letters] == (
        [] if accepted else [True]
    )
