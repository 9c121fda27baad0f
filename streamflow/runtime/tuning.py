"""Process and interpreter settings that improve the engine's throughput and capacity."""

from __future__ import annotations

import gc
import logging
import resource
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from streamflow._core.base.allocator import tune_allocator

logger = logging.getLogger("streamflow")

GC_THRESHOLDS = (100_000, 20, 50)
"""Cached rows are numerous and long-lived, so the garbage collector should traverse them rarely."""
SWITCH_INTERVAL_S = 0.001
"""The longest time that a commit thread waits for the interpreter lock."""

_lock = threading.Lock()
_active_scope_count = 0
_original_settings = ExitStack()


def tune_process() -> None:
    """Replace the arena allocator, and exclude all existing objects from garbage collection.

    Neither change can be undone. Only a program that owns its process, such as the CLI, may call this function.
    """
    tune_allocator()
    gc.freeze()


@contextmanager
def tune_interpreter() -> Iterator[None]:
    """Apply ``GC_THRESHOLDS`` and ``SWITCH_INTERVAL_S`` for the duration of the ``with`` block.

    Blocks on different threads may overlap. The last one to exit restores the original settings.
    """
    global _active_scope_count
    with _lock:
        if not _active_scope_count:
            _original_settings.callback(gc.set_threshold, *gc.get_threshold())
            _original_settings.callback(sys.setswitchinterval, sys.getswitchinterval())
            gc.set_threshold(*GC_THRESHOLDS)
            sys.setswitchinterval(SWITCH_INTERVAL_S)
        _active_scope_count += 1
    try:
        yield
    finally:
        with _lock:
            _active_scope_count -= 1
            if not _active_scope_count:
                _original_settings.close()


def raise_descriptor_limit() -> None:
    """Raise the soft ``RLIMIT_NOFILE`` to the hard limit.

    A shard on Kafka uses about 20 file descriptors, so 64 shards exceed the common soft limit of 1,024.
    """
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    except (OSError, ValueError) as error:  # macOS rejects a soft limit of RLIM_INFINITY.
        logger.debug("cannot raise RLIMIT_NOFILE from %d to %d: %s", soft_limit, hard_limit, error)
