"""A smoke test of the newest supported Python version. The other tests run on the checkout's interpreter."""

import json
import sys
import tomllib
import uuid

import pytest

from devkit import installs
from devkit.commands import ToolUnavailableError
from devkit.tools import find_tool

NEWEST_VERSION = "3.14"

pytestmark = [pytest.mark.slow, pytest.mark.timeout(420)]


@pytest.fixture(scope="module")
def bin_directory(tmp_path_factory):
    try:
        interpreter = find_tool(f"python{NEWEST_VERSION}")
    except ToolUnavailableError as error:
        pytest.skip(str(error))
    directory = tmp_path_factory.mktemp("newest-python")
    installs.copy_checkout(directory / "source")
    uv = (sys.executable, "-m", "uv")
    installs.run_isolated(*uv, "venv", "--python", interpreter, "environment", cwd=directory)
    installs.run_isolated(
        *uv, "pip", "install", "--python", "environment", "./source", cwd=directory, CFLAGS="-O0"
    )
    return directory / "environment/bin"


def test_environment_has_the_newest_declared_version(bin_directory):
    project = tomllib.loads((installs.CHECKOUT / "pyproject.toml").read_text())["project"]
    version = installs.run_isolated(bin_directory / "python", "--version", cwd=bin_directory)

    assert project["classifiers"][-1] == f"Programming Language :: Python :: {NEWEST_VERSION}"
    assert version.startswith(f"Python {NEWEST_VERSION}.")


def test_file_run_output_equals_the_checkouts(bin_directory, tmp_path):
    installs.check_orders_example(bin_directory, tmp_path)


@pytest.mark.parametrize("language", installs.LANGUAGES)
def test_starter_runs(bin_directory, language, tmp_path):
    installs.check_starter(bin_directory, tmp_path, language)


def test_saga_completes_on_kafka(bin_directory, kafka, tmp_path):
    name = f"newest-python-{uuid.uuid4().hex[:8]}"
    settings = {"STREAMFLOW_KAFKA": kafka, "STREAMFLOW_NAME": name, "STREAMFLOW_TOPICS_PREFIX": f"{name}-"}

    def run_command(*arguments):
        return installs.run_isolated(bin_directory / "streamflow", *arguments, cwd=tmp_path, **settings)

    run_command("init", "--language", "wiring")
    run_command("send", ".", "events.jsonl")
    run_command("run", ".", "--until-idle")
    events = [json.loads(line) for line in run_command("tail", ".", "--no-follow").splitlines()]

    assert sorted(event["type"] for event in events) == ["checkout.completed", "checkout.failed"]
