"""Builds a copy of the checkout whose Cython modules are instrumented with AddressSanitizer."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

from devkit.cache import get_cached_directory
from devkit.commands import require_program, run_command

CHECKOUT = Path(__file__).parents[2]
CFLAGS = "-fsanitize=address -fno-omit-frame-pointer -O0 -g1"


def build_sanitized_copy() -> Path:
    """Return the copy's directory. Extensions are rebuilt when ext/ changes; Python files are always copied."""

    def copy_directories(directory: Path, *names: str) -> None:
        ignored = shutil.ignore_patterns("*.so", "__pycache__", ".*")
        for name in names:
            shutil.copytree(CHECKOUT / name, directory / name, ignore=ignored, dirs_exist_ok=True)

    def build_extensions(directory: Path) -> None:
        print("Building with AddressSanitizer, which takes a few minutes.", file=sys.stderr)
        copy_directories(directory, "ext", "streamflow")
        for name in ("setup.py", "pyproject.toml", "README.md"):
            shutil.copy(CHECKOUT / name, directory)
        run_command(
            "env", f"CFLAGS={CFLAGS}", sys.executable, "setup.py", "build_ext", "--inplace", cwd=directory
        )
        shutil.rmtree(directory / "build")

    sources = "".join(path.read_text() for path in sorted((CHECKOUT / "ext").rglob("*.p[yx][xd]")))
    directory = get_cached_directory("sanitized", sys.version + CFLAGS + sources, build_extensions)
    copy_directories(directory, "streamflow", "devkit", "flows")
    return directory


def build_sanitizer_environment() -> dict[str, str]:
    """Return the environment for the copy. It disables pymalloc, which would hide small-object overruns."""
    compiler = require_program("gcc")
    libraries = [
        run_command(compiler, f"-print-file-name={name}").strip() for name in ("libasan.so", "libstdc++.so")
    ]
    return os.environ | {
        "LD_PRELOAD": " ".join(libraries),
        "PYTHONMALLOC": "malloc",
        "ASAN_OPTIONS": "detect_leaks=0",
    }
