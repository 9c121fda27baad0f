"""Caches slow downloads and builds in the user's cache directory."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path


def get_cached_directory(name: str, cache_key: str, build: Callable[[Path], object]) -> Path:
    """Return the directory that `build` populates. A file lock ensures one build per `cache_key`."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "streamflow-dev"
    root.mkdir(parents=True, exist_ok=True)
    directory = root / f"{name}-{hashlib.sha256(cache_key.encode()).hexdigest()[:12]}"
    complete = directory / ".complete"
    with open(f"{directory}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            if directory.exists():
                shutil.rmtree(directory)
            directory.mkdir()
            build(directory)
            complete.touch()
    return directory
