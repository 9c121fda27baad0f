"""Tests the table of front ends and its state formatters."""

import importlib
import sys
from types import SimpleNamespace

import pytest

from streamflow.languages import base


@pytest.mark.parametrize("language", base.LANGUAGES)
def test_every_language_has_a_front_end(language):
    assert callable(importlib.import_module(f"streamflow.languages.{language}").lower)


def test_format_state_applies_the_registered_formatters_in_order(monkeypatch):
    for name in ("first", "second"):
        formatter = SimpleNamespace(format_state=lambda state, name=name: {name: state})
        monkeypatch.setitem(sys.modules, f"{name}_formatter", formatter)
    monkeypatch.setattr(base, "STATE_FORMATTERS", ("first_formatter", "second_formatter"))
    assert base.format_state({}) == {"second": {"first": {}}}
