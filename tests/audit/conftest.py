"""Fixtures for the audit tests."""

import pytest

from tests.audit.support import AuditEnvironment


@pytest.fixture(params=["embedded", pytest.param("kafka", marks=pytest.mark.kafka)])
def environment(request, tmp_path):
    return AuditEnvironment(tmp_path, request.getfixturevalue("kafka") if request.param == "kafka" else None)


@pytest.fixture
def embedded(tmp_path):
    return AuditEnvironment(tmp_path)


@pytest.fixture
def read_activity_calls(tmp_path, monkeypatch):
    """Return a function that lists the activity calls made by this process and its subprocesses."""
    file = tmp_path / "calls"
    file.touch()
    monkeypatch.setenv("AUDIT_CALLS", str(file))
    return lambda: file.read_text().splitlines()
