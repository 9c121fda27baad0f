"""Fixtures that write a nodes package and start a test driver for it."""

from textwrap import dedent

import pytest

import streamflow
from streamflow.compiler.version import convert_version
from streamflow.program.version import FORMAT

STATES = "{initial_state: new, states: [new, open, done, killed], terminal_states: [done, killed]}"


@pytest.fixture
def write_package(tmp_path):
    """Returns a function that writes a package: `nodes=` is nodes.yaml, `worker__nodes=` flows/worker/nodes.yaml."""

    def write_files(**files):
        for name, text in {"schema": STATES, **files}.items():
            *flows, file = name.split("__")
            directory = tmp_path.joinpath(*(part for flow in flows for part in ("flows", flow)))
            directory.mkdir(parents=True, exist_ok=True)
            (directory / f"{file}.yaml").write_text(dedent(text).lstrip("\n"))
        return tmp_path

    return write_files


@pytest.fixture
def start_driver(write_package):
    return lambda shards=1, **files: streamflow.App.load(write_package(**files)).driver(shards=shards)


@pytest.fixture
def compile_version(write_package):
    """Returns a function that writes files over the package, and compiles it in the version format `format`."""

    def compile_package(format=FORMAT, renamed_states=None, **files):
        app = streamflow.App.load(write_package(**files), renamed_states=renamed_states or {})
        return convert_version(app.version, format)

    return compile_package


@pytest.fixture
def start_handler(start_driver):
    """Returns a function that starts a driver for a package whose only handler, of `go`, is the YAML `text`."""

    def create_driver(text, **files):
        body = "".join(f"      {line}\n" for line in dedent(text).strip().splitlines())
        return start_driver(nodes=f"n:\n  event_handlers:\n    go:\n{body}", **files)

    return create_driver
