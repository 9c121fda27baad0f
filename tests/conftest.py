"""Fixtures for external resources (Kafka and conformance corpora), and hooks that fail skipped tests in CI."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from devkit.broker import start_broker
from devkit.commands import ToolUnavailableError
from devkit.kafka.cluster import Cluster

CHECKOUT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def corpora():
    """The directory of the public conformance test cases."""
    directory = (CHECKOUT / os.environ.get("STREAMFLOW_CORPORA", "../shared/corpora")).resolve()
    if not directory.is_dir():
        pytest.skip(f"no conformance corpora at {directory}; set STREAMFLOW_CORPORA")
    return directory


def _start_or_skip(stack, factory, *args, **options):
    try:
        return stack.enter_context(factory(*args, **options))
    except ToolUnavailableError as missing:
        pytest.skip(str(missing))


@pytest.fixture(scope="session")
def kafka():
    """The bootstrap address of a shared broker. Tests must use unique topic and consumer group names."""
    with ExitStack() as stack:
        yield _start_or_skip(stack, start_broker)


@pytest.fixture
def kafka_cluster():
    """A factory that starts a dedicated `Cluster` for one test, as in `kafka_cluster(nodes=3)`."""
    with ExitStack() as stack:
        yield lambda *args, **options: _start_or_skip(stack, Cluster, *args, **options)


@pytest.hookimpl(tryfirst=True)  # Markers must be added before `-m` filters the tests.
def pytest_collection_modifyitems(items):
    for item in items:
        if {"kafka", "kafka_cluster"} & set(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.kafka)


def _fail_skip_in_ci(report):
    if report.skipped and os.environ.get("CI"):
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr
        report.outcome = "failed"
        report.longrepr = f"skipping is not allowed when the CI environment variable is set. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_skip_in_ci((yield))
