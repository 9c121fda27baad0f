"""Helpers that run the audit sample app, or edited copies of it, on the embedded log or on Kafka."""

import dataclasses
import io
import json
import os
import pty
import shutil
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from devkit.polling import TIMEOUT_S
from streamflow import App
from streamflow._core.base.records import Kind, unpack_records
from streamflow.audit.journal_reader import open_journal_reader
from streamflow.compiler.version import convert_version
from tests.cli.processes import COMMAND, run_streamflow, to_json_lines

SHOP = Path(__file__).parent / "app"
ORDERS = Path(__file__).parents[2] / "flows" / "orders"


class AuditEnvironment:
    def __init__(self, directory, bootstrap=None):
        self.directory, self.bootstrap = directory, bootstrap
        self.settings = {"data_dir": str(directory / "data")}
        if bootstrap:
            name = f"audit-{uuid.uuid4().hex[:10]}"
            self.settings |= {"kafka": bootstrap, "name": name, "shards": 2, "topics": {"prefix": f"{name}."}}

    def load_app(self, path=SHOP, **settings):
        return App.load(path, **self.settings | settings)

    def copy_app_with_edits(self, *edits, source=SHOP):
        """Copy ``source`` and apply ``edits``: ``(file, old, new)`` replaces text, and ``(file,)`` deletes a file."""
        directory = self.directory / uuid.uuid4().hex[:8]
        shutil.copytree(source, directory, ignore=shutil.ignore_patterns("__pycache__", ".*"))
        for name, *change in edits:
            text = (directory / name).read_text()
            assert not change or change[0] in text
            (directory / name).write_text(text.replace(*change)) if change else (directory / name).unlink()
        return directory

    def run_command(self, command, *arguments, path=SHOP, input="", **variables):
        return run_streamflow(
            *command.split(), path, *arguments, input=input, env=self._build_environment() | variables
        )

    def start_command(self, command, *arguments, path=SHOP, **options):
        command_line = [*COMMAND, *command.split(), path, *arguments]
        return subprocess.Popen(command_line, env=self._build_environment(), **options)

    def run_on_terminal(self, command, *arguments, path=SHOP):
        """Run ``command`` with standard output on a pseudo-terminal, and return the output without styling."""
        master_descriptor, slave_descriptor = pty.openpty()
        with (
            self.start_command(command, *arguments, path=path, stdout=slave_descriptor),
            open(master_descriptor, "rb", 0) as terminal,
        ):
            os.close(slave_descriptor)
            output = b""
            with suppress(OSError):
                while chunk := terminal.read(1 << 16):
                    output += chunk
        return click.unstyle(output.decode()).replace("\r\n", "\n")

    def _build_environment(self):
        variables = {"DATA_DIR": self.settings["data_dir"]}
        if name := self.settings.get("name"):
            variables |= {
                "KAFKA_BOOTSTRAP": self.bootstrap,
                "NAME": name,
                "SHARDS": "2",
                "TOPICS_PREFIX": f"{name}.",
            }
        return os.environ | {f"STREAMFLOW_{name}": value for name, value in variables.items()}


def convert_app(app, format):
    return dataclasses.replace(app, version=convert_version(app.version, format))


def list_active_versions(app):
    return [(item.version, item.shards) for item in app.versions() if item.shards]


def make_event(type, key, data=None, **extra_fields):
    return {"type": type, "key": key, "data": data or {}, **extra_fields}


def apply_events(app, *events, advance=0):
    """Process ``events`` like `run --input`, and return the emitted events."""
    out = io.BytesIO()
    app.run_file(io.BytesIO(to_json_lines(*events).encode()), out, advance)
    return [json.loads(line) for line in out.getvalue().splitlines()]


def send_events(app, *events):
    from streamflow.records import InputEvent

    app.send_all(
        [
            InputEvent(event["type"], event["key"], json.dumps(event["data"]).encode(), id=event.get("id"))
            for event in events
        ]
    )


def run_until_idle(app, *events):
    send_events(app, *events)
    return app.worker().run(until_idle=True)


@contextmanager
def run_worker_in_background(app):
    worker = app.worker()
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(worker.run)
        try:
            yield worker
        finally:
            if not running.done():
                worker.stop()
            running.result(TIMEOUT_S)


def get_published_events(app, type):
    return sorted(((event.key, event.data) for event in app.tail() if event.type == type), key=str)


def get_remote_requests(app):
    """Return the remote activity requests in the journal, by key."""
    requests = {}
    with open_journal_reader(app.settings, app.version) as reader:
        for index in reader.shard_indexes:
            with reader.open_earliest_state(index) as state_manager:
                for _, records in reader.iter_entries(state_manager):
                    state_manager.shard.replay_journal(records)
                    for record in unpack_records(state_manager.shard.drain_batch().published):
                        if record.kind == Kind.PUBLISH:
                            requests[record.key.decode()] = json.loads(record.value)
    return requests
