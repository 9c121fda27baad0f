"""Runs the manual's commands that take about a minute and need every core: ``make test TESTS="-m slow"``."""

import shutil
from dataclasses import replace

import pytest

from devkit.installs import copy_checkout
from tests.docs.pages import CHECKOUT, PAGES, parse_blocks, run_blocks

pytestmark = [pytest.mark.slow, pytest.mark.timeout(420)]


@pytest.mark.parametrize(
    "block",
    [
        pytest.param(block, id=f"{page.name}:{block.line}")
        for page in PAGES
        for block in parse_blocks(page.read_text())
        if "slow" in block.tags
    ],
)
def test_slow_commands_succeed(block, tmp_path, monkeypatch):
    monkeypatch.setenv("CFLAGS", "-O0")
    copy_checkout(tmp_path)
    if "pip install" in block.text:
        block = replace(block, text=f"{block.text}.venv/bin/streamflow test flows/orders\n")
    else:
        for extension in CHECKOUT.glob("streamflow/**/*.so"):
            shutil.copy(extension, tmp_path / extension.relative_to(CHECKOUT))

    code, output = run_blocks([replace(block, tags=[])], tmp_path, timeout_s=400)

    assert code == 0, output[-3000:]
