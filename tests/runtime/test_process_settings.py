"""Tests that the Python API leaves the interpreter of its host process as it found it."""

import gc
import io
import sys
from contextlib import ExitStack

import pytest

from streamflow import App
from streamflow.runtime import tuning
from tests.faults.helpers import ORDERS


def read_interpreter_settings():
    return gc.get_threshold(), round(sys.getswitchinterval(), 5)


def test_file_run_and_worker_make_no_permanent_change(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "tune_allocator", lambda: pytest.fail("tune_allocator() was called"))
    monkeypatch.setattr(gc, "freeze", lambda: pytest.fail("gc.freeze() was called in the host process"))
    monkeypatch.setattr(gc, "unfreeze", lambda: pytest.fail("gc.unfreeze() was called in the host process"))
    original_settings = read_interpreter_settings()
    app = App.load(ORDERS, data_dir=str(tmp_path))
    assert app.run_file(io.BytesIO((ORDERS / "events.jsonl").read_bytes()), io.BytesIO()).events > 0
    app.worker().run(until_idle=True)
    assert read_interpreter_settings() == original_settings


def test_overlapping_scopes_restore_the_settings_when_the_last_one_exits():
    original_settings = read_interpreter_settings()
    with ExitStack() as first_scope, ExitStack() as second_scope:
        first_scope.enter_context(tuning.tune_interpreter())
        second_scope.enter_context(tuning.tune_interpreter())
        first_scope.close()
        assert gc.get_threshold()[0] == tuning.GC_THRESHOLDS[0]
    assert read_interpreter_settings() == original_settings
