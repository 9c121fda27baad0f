"""The source files of one version of an app, read from the app directory or restored from the journal."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

from streamflow.definitions import documents
from streamflow.findings import Findings, Location

T = TypeVar("T")

MAX_FILE_BYTES = 4 << 20
_IGNORED_DIRECTORIES = ("__pycache__", "node_modules", "venv")


class Sources:
    """Records every file and value that the front ends read, so that the version can be recompiled without the disk.

    The recorded files and pinned values are stored in the journal, so secrets must not be read through this class.
    """

    def __init__(
        self, directory: Path | None, files: Mapping[str, bytes] = {}, pinned: Mapping[str, Any] = {}
    ) -> None:
        self.directory = directory
        """The app directory, or ``None`` for a version restored from the journal."""
        self.files = dict(files)
        self.pinned = dict(pinned)

    def read_file(self, path: str) -> bytes | None:
        """Returns the content of ``path``, or ``None`` if the file is missing or outside the app directory.

        Raises ``DocumentError`` if the file exceeds ``MAX_FILE_BYTES``.
        """
        path = posixpath.normpath(path)
        if self.directory and path not in self.files and not path.startswith(("../", "/")):
            file = self.directory / path
            if file.is_file():
                if (size := file.stat().st_size) > MAX_FILE_BYTES:
                    raise documents.DocumentError(
                        Location(path),
                        f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB: its size is {size:,} bytes",
                    )
                self.files[path] = file.read_bytes()
        return self.files.get(path)

    def find_files(self, *patterns: str) -> list[str]:
        """Returns the sorted paths whose base name matches ``patterns``, excluding hidden files and ``tests/``."""
        matches = [
            path
            for path in self._paths
            if any(fnmatchcase(posixpath.basename(path).lower(), pattern) for pattern in patterns)
        ]
        return [path for path in matches if self.read_file(path) is not None]

    def list_directory(self, directory: str) -> list[str]:
        """Returns the paths under ``directory`` without reading them, so a stored version does not record them."""
        return [path for path in self._paths if path.startswith(f"{directory}/")]

    def load_document(self, path: str, findings: Findings, *, blocks_start: bool = True) -> Any:
        """Parses the YAML or JSON file at ``path``. Returns ``None`` if it is missing or has a syntax error."""
        content = self.read_file(path)
        return (
            None
            if content is None
            else documents.load_document(path, content, findings, blocks_start=blocks_start)
        )

    def pin_value(self, name: str, compute: Callable[[], T]) -> T:
        """Returns the value pinned as ``name``, and calls ``compute`` on first use.

        The version stores the value, so an external input such as a time zone is the same on replay.
        """
        if name not in self.pinned:
            self.pinned[name] = compute()
        return cast(T, self.pinned[name])

    @cached_property
    def _paths(self) -> list[str]:
        if self.directory is None:
            return sorted(self.files)
        paths: list[str] = []
        for parent, directories, names in os.walk(self.directory):
            relative = Path(parent).relative_to(self.directory)
            directories[:] = [
                name
                for name in directories
                if not name.startswith(".")
                and name not in _IGNORED_DIRECTORIES
                and relative / name != Path("tests")
            ]
            paths += [(relative / name).as_posix() for name in names if not name.startswith(".")]
        return sorted(paths)
