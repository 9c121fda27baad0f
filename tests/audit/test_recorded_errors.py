"""Checks that the run-time error messages in a journal of an earlier release are reproduced exactly.

An error message that reaches an output is covered by the journal's output digest, so rewording it within a version
format makes existing journals fail `replay` and recovery.
`python -m devkit.error_samples` creates a sample; an existing sample must never be regenerated.
"""

import dataclasses
import io
import json
import tarfile
from collections import defaultdict
from pathlib import Path

import pytest

from streamflow import App
from streamflow.compiler.version import convert_version
from streamflow.expressions.library import conversions

SAMPLES = sorted((Path(__file__).parent / "error_samples").glob("*.tar.xz"))
VERSION_FORMATS = {"0.1.0.tar.xz": 1, "0.2.0.tar.xz": 2}

# These messages are written by the activity runner and journaled as activity results. Replay reads them from
# the journal, so they may be reworded.
JOURNALED_MESSAGE_KEYS = {"wiring.2", "wiring.4", "wiring.5", "script.2", "script.3"}
# These outputs contain random ids.
NONDETERMINISTIC_TYPES = {"command.requested", "reservation.released"}


@pytest.fixture(params=SAMPLES, ids=lambda path: path.name)
def sample_path(request):
    return request.param


@pytest.fixture
def recorded_format(sample_path):
    return VERSION_FORMATS[sample_path.name]


@pytest.fixture
def sample_directory(sample_path, tmp_path):
    with tarfile.open(sample_path) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.fixture
def recorded_app(sample_directory):
    return App.load(sample_directory / "app", data_dir=str(sample_directory / "data"))


def group_outputs_by_key(json_lines):
    outputs = defaultdict(list)
    for event in map(json.loads, json_lines.splitlines()):
        if event["key"] not in JOURNALED_MESSAGE_KEYS and event["type"] not in NONDETERMINISTIC_TYPES:
            outputs[event["key"]].append((event["type"], event["data"]))
    return outputs


def list_dead_letter_reasons(app):
    return [(letter.type, letter.reason) for letter in app.dead_letters()]


def test_recorded_errors_replay_without_difference(recorded_app):
    [result] = recorded_app.replay()
    assert result.problem is None
    assert result.emitted > 150
    assert result.dead_letters > 10


def test_recorded_input_produces_same_errors(recorded_app, sample_directory, recorded_format):
    """Unlike the digest comparison of a replay, this test shows which message has changed."""
    app = App.load(sample_directory / "app", data_dir=str(sample_directory / "new-data"))
    app = dataclasses.replace(app, version=convert_version(app.version, recorded_format))
    output = io.BytesIO()
    with (sample_directory / "input.jsonl").open("rb") as source:
        app.run_file(source, output, "1h")

    expected_outputs = group_outputs_by_key((sample_directory / "output.jsonl").read_bytes())
    assert group_outputs_by_key(output.getvalue()) == expected_outputs
    assert list_dead_letter_reasons(app) == list_dead_letter_reasons(recorded_app)
    for key in ("cel.0", "wiring.0", "process.0", "script.0", "harness0"):
        recorded_fields = recorded_app.state(key)["fields"]
        assert recorded_fields["error"]
        assert app.state(key)["fields"] == recorded_fields


def test_reworded_error_fails_replay(recorded_app, monkeypatch):
    monkeypatch.setattr(conversions, "describe_value", lambda value: f"the value {value}")
    [result] = recorded_app.replay()
    assert result.differing == 1
