"""Tests of `run --input`: file format variants, invalid lines, and interrupted runs."""

import io
import json
import signal
import subprocess
import sys
from itertools import count
from random import Random

import pytest

from devkit.chaos import APP_DIRECTORY
from devkit.chaos.load import LoadGenerator, build_payment
from streamflow import App
from streamflow.errors import StreamflowError
from streamflow.log.embedded import EmbeddedShardWriter
from streamflow.runtime import event_lines, journal
from streamflow.runtime.state_manager import ShardStateManager
from tests.cli.processes import COMMAND, TIMEOUT_S, run_streamflow
from tests.faults.helpers import ORDERS, build_fault_command

SAMPLE = (ORDERS / "events.jsonl").read_bytes()
START_MS = 1_780_000_000_000


class Crash(BaseException):
    pass


@pytest.fixture
def load_app(tmp_path):
    numbers = count()
    return lambda path=ORDERS, **settings: App.load(
        path, data_dir=str(tmp_path / str(next(numbers))), **settings
    )


def run_file(app, content, out=None):
    out = out or io.BytesIO()
    app.run_file(io.BytesIO(content), out, "72h", "in.jsonl")
    return out.getvalue()


def generate_mixed_input(events, seed=0):
    random, text = Random(seed), []
    inputs = LoadGenerator(
        random, {"tally": 4, "order": 3, "review": 1}, 3, both_topics=True
    ).generate_inputs(events)
    for index, input in enumerate(inputs):
        for event in [
            input,
            *([build_payment(input)] if input.type == "order.placed" and input.n % 2 else []),
        ]:
            line = {
                "type": event.type,
                "key": event.key,
                "data": {"n": event.n},
                "time": START_MS + 900 * index,
            }
            text.append(json.dumps(line) + random.choice(["\n", "\n", "\r\n", "\n\n", "\nnot json\n"]))
    return "".join(text).rstrip().encode()


FILE_VARIANTS = {
    "with a byte order mark": b"\xef\xbb\xbf" + SAMPLE,
    "on Windows": SAMPLE.replace(b"\n", b"\r\n"),
    "with no last line end": SAMPLE.rstrip(),
    "with blank lines": b"\n" + SAMPLE.replace(b"\n", b"\n \t\n") + b"\n\n",
    "indented": b"  " + SAMPLE.replace(b"\n", b"  \n\t"),
    "joined from two files": SAMPLE.replace(
        b'\n{"type": "order.shipped"', b'\n\xef\xbb\xbf{"type": "order.shipped"'
    ),
    "with a DOS end": SAMPLE + b"\x1a",
    "with offsets": SAMPLE.replace(b"T09:02:00Z", b"T10:02:00+01:00").replace(b'00Z"', b'00.000Z"'),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_output_is_independent_of_line_endings_and_byte_order_marks(load_app, variant):
    app = load_app()
    assert run_file(app, FILE_VARIANTS[variant]) == run_file(load_app(), SAMPLE) != b""
    assert list(app.dead_letters()) == []


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (SAMPLE.decode().encode("utf-16"), "UTF-16"),
        (SAMPLE.decode().encode("utf-16-be"), "UTF-16"),
        (SAMPLE.replace(b"\n", b"\r"), "CR alone"),
        (b"[" + SAMPLE.strip().replace(b"\n", b",\n") + b"]", "no enclosing array"),
        (
            json.dumps({"type": "order.placed", "key": "k"}, indent=2).encode(),
            "one complete JSON object on each line",
        ),
        (b'{"key": "' + b"k" * (17 << 20), "longer than 16 MiB"),
    ],
    ids=range(6),
)
def test_unsupported_file_format_raises_one_error(load_app, content, expected_message):
    with pytest.raises(StreamflowError, match=f"in.jsonl.*{expected_message}"):
        run_file(load_app(), content)


def test_invalid_line_becomes_dead_letter_and_run_continues(load_app):
    bad = {
        b'{"type": "order.paid", "key": "o-1", "data": {"amo': "not a JSON object",
        b"17": "not a JSON object",
        b'{"type": "order.paid", "data": {}}': '"key" is missing',
        b'{"type": "order.paid", "key": "caf\xe9", "data": {}}': "byte 35 is not UTF-8",
        b'{"type": "order.paid", "key": "\\ud800", "data": {}}': "not a JSON object",
        b'{"type": "order.paid", "key": "k", "dat": {}}': 'did you mean "data"',
        b'{"type": "order.paid", "key": "k", "data": {}, "time": "03/01/2026"}': "03/01/2026",
        b'{"type": "order.paid", "key": "k", "data": {}, "time": 1772355600}': "milliseconds since 1970",
        b'{"type": "order.paid", "key": "k", "data": ' + b"[" * 100_000: "not a JSON object",
        b'{"type": "a", "type": "order.paid", "key": "k", "data": {}}': '"type" is given more than once',
        b'{"type": "a", "key": "\\"", "data": {}, "k\\u0065y": 1}': '"key" is given more than once',
        b'{"data": {"key": 1}, "type": "a", "key": "k", "data": 2}': '"data" is given more than once',
        b'{"type": "a", "key": "k", "data": {}, "id": "1", "id": null}': '"id" is given more than once',
        b'{"type": "a", "key": "k", "headers": {}, "headers": {}}': '"headers" is given more than once',
    }
    app = load_app()
    assert run_file(app, b"\n".join([*bad, SAMPLE])) == run_file(load_app(), SAMPLE)
    for number, (letter, (line, expected_message)) in enumerate(
        zip(app.dead_letters(), bad.items(), strict=True), 1
    ):
        assert (letter.reason, letter.value) == ("invalid_line", line)
        assert letter.message.startswith(f"in.jsonl:{number}: ")
        assert expected_message in letter.message


@pytest.mark.parametrize("more", [b"", b', "headers": {"type": "\\"key\\":"}', b', "t\\u0069me": null'])
def test_field_name_inside_a_value_is_not_a_duplicate(more):
    event = event_lines.parse_line(
        b'{"type": "key", "key": "\\"id\\":", "data": {"id": 1, "id": 2}, "id": "id"%s}' % more
    )
    assert (event.type, event.key, event.id) == ("key", '"id":', "id")


@pytest.mark.parametrize("checkpoint", ["1ms", "1h"])
@pytest.mark.parametrize("point", ["before the commit", "after the commit", "before the store"])
def test_run_interrupted_at_any_commit_resumes_with_identical_output(
    load_app, monkeypatch, point, checkpoint
):
    content, clean = generate_mixed_input(24), load_app(APP_DIRECTORY)
    expected, letters = run_file(clean, content), [letter.message for letter in clean.dead_letters()]
    owner, name = (
        (ShardStateManager, "write_checkpoint")
        if point == "before the store"
        else (EmbeddedShardWriter, "commit")
    )
    original, app, out = getattr(owner, name), load_app(APP_DIRECTORY, checkpoint=checkpoint), io.BytesIO()

    def crash_on_third_call(*arguments):
        if next(calls) != 2:
            return original(*arguments)
        if point == "after the commit":
            original(*arguments)
        raise Crash

    monkeypatch.setattr(owner, name, crash_on_third_call)
    for chunk_bytes in range(150, 1000, 7):
        monkeypatch.setattr(event_lines, "CHUNK_BYTES", chunk_bytes)
        calls = count()
        try:
            run_file(app, content, out)
            break
        except Crash:
            with app._open_log() as log:
                [*_, (_, header, _)] = log.read_journal(0, 0)
            if journal.decode_stored(header, journal.Entry).positions.file is None:
                break  # The run had finished, and only the store write was interrupted.
    assert out.getvalue() == expected
    assert [letter.message for letter in app.dead_letters()] == letters


def test_killed_run_resumes_from_standard_input(tmp_path):
    content = generate_mixed_input(60).decode()
    command = ["run", str(APP_DIRECTORY), "--input", "-", "--advance", "1m", "--data-dir"]
    killed = subprocess.run(
        [
            sys.executable,
            "-m",
            *build_fault_command("kill_after_embedded_commit", 6),
            *command,
            tmp_path / "a",
        ],
        input=content,
        capture_output=True,
        text=True,
        cwd=APP_DIRECTORY.parents[2],
    )
    assert killed.returncode == -signal.SIGKILL
    resumed = run_streamflow(*command, tmp_path / "a", input=content)
    assert "resuming after line" in resumed.stderr
    assert (
        killed.stdout
        and killed.stdout + resumed.stdout == run_streamflow(*command, tmp_path / "b", input=content).stdout
    )


def test_different_file_after_kill_starts_at_first_line(load_app, monkeypatch):
    app = load_app(APP_DIRECTORY)
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(ShardStateManager, "write_checkpoint", lambda *_: (_ for _ in ()).throw(Crash))
        run_file(
            App.load(APP_DIRECTORY, data_dir=app.settings.data_dir, checkpoint="1ms"),
            generate_mixed_input(200),
        )
    other = b'{"type": "tally.left", "key": "other", "data": {"n": 1}}\n' * 3
    assert run_file(app, other).count(b'"key":"other"') == 3


def test_piped_lines_are_processed_without_waiting_for_end_of_input(tmp_path):
    command = [*COMMAND, "run", APP_DIRECTORY, "--input", "-", "--data-dir", tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        for n in (1, 2):
            process.stdin.write(b'{"type": "tally.left", "key": "k", "data": {"n": 0}}\n')
            assert json.loads(process.stdout.readline())["data"]["count"] == n
        process.stdin.close()
        assert process.wait(TIMEOUT_S) == 0
