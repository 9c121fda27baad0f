"""Locates and runs the external programs that set up tests and benchmarks."""

import shutil
import subprocess
from pathlib import Path


class ToolUnavailableError(Exception):
    """A required external program is not installed."""


def require_program(program: str) -> str:
    path = shutil.which(program)
    if path is None:
        raise ToolUnavailableError(f"`{program}` is not on PATH")
    return path


def run_command(*command: str | Path, cwd: Path | None = None) -> str:
    """Run `command` and return its output. On failure, raise RuntimeError with the end of that output."""
    process = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if process.returncode:
        raise RuntimeError(f"{command[0]} exited with status {process.returncode}:\n{process.stdout[-4000:]}")
    return process.stdout
