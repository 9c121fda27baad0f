"""Tests of the starter apps with different file encodings and with typos."""

import codecs
import io
import re

import pytest
import yaml
from jsonschema import Draft7Validator

from streamflow import App, schemas, starters, verify
from streamflow.languages.base import LANGUAGES

FILE_ENCODERS = {
    "windows": lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
    "blank lines": lambda text: text.replace("\n", "  \n\n").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}
# The keys under these sections are user-defined names rather than keywords.
USER_KEYED_SECTIONS = {"data", "fields", "input", "result", "event_handlers", "activities", "return"}
USER_KEYED_FILES = {"entities.yaml", "events.yaml"}


def run_sample_events(app):
    out = io.BytesIO()
    with (app / "events.jsonl").open("rb") as source:
        App.load(app).run_file(source, out)
    return re.sub(rb'"time":"[^"]*"|:[0-9a-f-]{36}', b"", out.getvalue())


@pytest.mark.parametrize("language", LANGUAGES)
def test_bom_and_whitespace_do_not_change_output(language, tmp_path):
    starters.create_app(tmp_path / "clean", language)
    clean = run_sample_events(tmp_path / "clean")
    assert clean
    for name, save in FILE_ENCODERS.items():
        app = tmp_path / f"Übung {name}"
        for file in starters.create_app(app, language):
            (app / file).write_bytes(save((app / file).read_text()))
        assert verify(app) == []
        assert run_sample_events(app) == clean


def iter_keyword_nodes(node, parent):
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from iter_keyword_nodes(item, None)
    elif isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            if parent not in (*USER_KEYED_SECTIONS, "steps", "nodes.yaml"):
                yield key
            if parent not in USER_KEYED_SECTIONS or parent == "event_handlers":
                yield from iter_keyword_nodes(value, key.value)


@pytest.mark.parametrize("language", LANGUAGES)
def test_misspelled_or_duplicate_key_reports_error_with_hint(language, tmp_path):
    files = [name for name in starters.create_app(tmp_path, language) if schemas.get_file_kind(name)]
    for name in (item for item in files if item not in USER_KEYED_FILES and not item.startswith("tests/")):
        file, schema = tmp_path / name, Draft7Validator(schemas.build_schema(schemas.get_file_kind(name)))
        text = file.read_text()
        keys = list(iter_keyword_nodes(yaml.compose(text), name))
        for key in {(item.value, item.start_mark.column): item for item in keys}.values():
            end = key.end_mark.index
            misspelt = text[:end] + text[end - 1 :]
            file.write_text(misspelt)
            errors = [item for item in verify(tmp_path) if item.severity == "error"]
            assert any(item.hint for item in errors), (name, key.value, errors)
            assert not schema.is_valid(yaml.safe_load(misspelt)), (name, key.value)

        file.write_text(f"{text}\n{next(iter(yaml.safe_load(text)))}: again\n")
        assert any(
            item.code == "duplicate_key" and item.severity == "error" and item.hint
            for item in verify(tmp_path)
        )
        file.write_text(text)


def create_edited_starter(directory, language, name, *changes):
    starters.create_app(directory, language)
    text = (directory / name).read_text()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (directory / name).write_text(text)
    return directory


@pytest.mark.parametrize("delay", ["240m", "4 hours", "PT4H", "3h60m", "4H", "14400s"])
def test_equivalent_duration_formats_set_same_timer(delay, tmp_path):
    driver = App.load(create_edited_starter(tmp_path, "nodes", "nodes.yaml", ("4h", delay))).driver()
    driver.send("ticket.opened", "t", {"subject": ""})
    assert [timer["due"] for timer in driver.state("t")["timers"]] == ["2026-01-01T04:00:00Z"]


def test_on_and_no_are_parsed_as_strings(tmp_path):
    changes = [("held", "on"), ("charged", "no")]
    driver = App.load(create_edited_starter(tmp_path, "wiring", "checkout.wiring.yaml", *changes)).driver()
    [event] = driver.send("checkout", "o", {"sku": "lamp", "quantity": 1})
    assert event.data == {"receipt": "receipt-o", "cents": 1250}


@pytest.mark.parametrize(
    ("language", "name", "change", "expected_text"),
    [
        ("nodes", "schema.yaml", ("  inputs:", "\tinputs:"), "indent with spaces"),
        ("nodes", "entities.yaml", ("subject: text", "subject: TEXT"), 'did you mean "text"?'),
        ("harness", "expense.hxml", ("joinPolicy", "joinPolcy"), 'did you mean "joinPolicy"?'),
        ("harness", "expense.hxml", ("<retry ", "<rerty "), 'did you mean "retry"?'),
        ("harness", "expense.hxml", ('id="pay"', 'id="pay" id="pay"'), "duplicate attribute"),
        ("harness", "streamflow.yaml", ("# kafka:", "harness: {isolaton: []}"), 'did you mean "isolation"?'),
        (
            "eventscript",
            "flows/shipping.yml",
            ("  ttl: 10s", "  ttl: 10s\n  exeption: rate"),
            '"flow.exception"?',
        ),
        ("process", "booking.process.yaml", ("nodes:", "// steps\nnodes:"), "remove the // comment"),
        ("process", "booking.process.yaml", ("limit:", "Limit:"), 'did you mean "limit"?'),
    ],
)
def test_first_error_names_root_cause(language, name, change, expected_text, tmp_path):
    first = next(
        item
        for item in verify(create_edited_starter(tmp_path, language, name, change))
        if item.severity == "error"
    )
    assert first.location.file == name and expected_text in f"{first.message} {first.hint}"
