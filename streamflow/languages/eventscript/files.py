"""``file()`` and ``classpath()`` access. Each is an activity, so replay repeats neither reads nor writes."""

from __future__ import annotations

import os
import posixpath
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from streamflow._core.expressions.evaluator import Frame
from streamflow._core.values.json_writer import to_json
from streamflow._core.values.values import ABSENT, describe_value
from streamflow.activities import ActivityError, activity
from streamflow.definitions.sources import MAX_FILE_BYTES, Sources
from streamflow.encoding import decode_utf8
from streamflow.languages.eventscript.builders import register_function
from streamflow.languages.eventscript.environment import Environment
from streamflow.languages.eventscript.mapping_values import consume_traversal_fuel, format_display_text

READ_FILE = "eventscript.read_file"
READ_RESOURCE = "eventscript.read_resource"
WRITE_FILE = "eventscript.write_file"
ENCODING_HINT = "save the file as UTF-8, or read it with the mode binary:"


class MappedPath(NamedTuple):
    """A ``file()`` path, resolved against ``eventscript.files``."""

    directory: str
    """The configured directory, relative to the app directory."""
    relative_path: str


def decode_content(content: bytes | None, mode: str) -> object:
    """Convert a file's ``content`` to the value for ``mode``. A missing file is ``None``.

    The modes ``text`` and ``json`` raise ``UnicodeDecodeError`` for invalid UTF-8. Other modes return bytes.
    """
    if content is None or mode not in ("text", "json"):
        return content
    text = decode_utf8(content)
    if mode == "json" and text.lstrip().startswith(("{", "[")):
        try:
            return msgspec.json.decode(text)
        except (msgspec.DecodeError, RecursionError):
            pass  # Event Script returns malformed JSON as text.
    return text


def format_encoding_error(path: str, content: bytes, error: UnicodeDecodeError) -> str:
    """Describe the first invalid byte of ``content``, which is the file ``path``."""
    # `error.object` excludes a byte order mark.
    offset = len(content) - len(error.object) + error.start
    return f"{path} is not valid UTF-8: invalid byte 0x{content[offset]:02x} at offset {offset}"


def read_constant_resource(sources: Sources, path: str, mode: str) -> object:
    """Return the value of a ``classpath()`` source whose ``path`` is known at compile time.

    ``checks`` prevents an app from starting if the file is not valid UTF-8. Release 0.1.0 accepted such a file,
    so a version that it stored must still compile to the same text, with U+FFFD for each invalid sequence.
    """
    content = sources.read_file(path.removeprefix("/"))
    if content is None:
        return None
    try:
        return decode_content(content, mode)
    except UnicodeDecodeError:
        return decode_content(content.decode(errors="replace").encode(), mode)


@register_function("file_content", metered=True)
def _encode_content(frame: Frame, value: object) -> bytes | None:
    if value is None or value is ABSENT:
        return None
    consume_traversal_fuel(frame, value)
    if isinstance(value, list | dict):
        return to_json(value)
    return value if isinstance(value, bytes) else format_display_text(frame, value).encode()


def find_directory(path: str, directories: dict[str, str]) -> MappedPath | None:
    """Return the configured directory with the longest prefix of ``path``, and the path relative to it."""
    for prefix in sorted(directories, key=len, reverse=True):
        parent = f"/{prefix.strip('/')}/".replace("//", "/")
        if path.startswith(parent):
            return MappedPath(directories[prefix], path.removeprefix(parent))
    return None


def _build_forbidden_error(path: str, reason: str) -> ActivityError:
    return ActivityError(f"the path {describe_value(path)} {reason}", 403, retryable=False)


def _resolve_within_root(root: Path, relative: str, path: str) -> Path:
    if ".." in relative.split("/") or "\0" in relative:
        raise _build_forbidden_error(path, 'contains a ".." segment or a NUL character')
    file = (root / relative.lstrip("/")).resolve()
    if root.resolve() not in file.parents:
        raise _build_forbidden_error(path, "resolves to a file outside its root directory")
    return file


def _resolve_file_path(environment: Environment, path: str) -> Path:
    if not (mapped := find_directory(path, environment.options.files)):
        raise _build_forbidden_error(path, "matches no prefix in eventscript.files")
    return _resolve_within_root(
        (environment.sources.directory or Path()) / mapped.directory, mapped.relative_path, path
    )


def _read_file(file: Path, request: dict[str, Any]) -> object:
    if not file.is_file():
        return None
    if (size := file.stat().st_size) > MAX_FILE_BYTES:
        raise ActivityError(
            f"{request['path']} has {size:,} bytes; the limit is {MAX_FILE_BYTES >> 20} MiB", 413
        )
    content = file.read_bytes()
    try:
        return decode_content(content, request["mode"])
    except UnicodeDecodeError as error:
        message = f"{format_encoding_error(request['path'], content, error)}; {ENCODING_HINT}"
        raise ActivityError(message, 422, retryable=False) from None


def create_file_reader(environment: Environment) -> Callable[..., Any]:
    @activity(READ_FILE, pure=True)
    def read_file(request: dict[str, Any]) -> Any:
        return _read_file(_resolve_file_path(environment, request["path"]), request)

    return read_file


def create_resource_reader(environment: Environment) -> Callable[..., Any]:
    @activity(READ_RESOURCE, pure=True)
    def read_resource(request: dict[str, Any]) -> Any:
        """Read a ``classpath()`` path that is computed at run time.

        The app's root directory and hidden files are rejected, because they contain code, settings and state.
        """
        path = request["path"]
        directory = posixpath.dirname(request["written"])
        if not directory.strip("/") or "/." in path:
            raise _build_forbidden_error(
                path, "must be a non-hidden file below a directory that is constant in classpath()"
            )
        root = (environment.sources.directory or Path()) / directory.lstrip("/")
        return _read_file(_resolve_within_root(root, path.removeprefix(directory), path), request)

    return read_resource


def create_file_writer(environment: Environment) -> Callable[..., Any]:
    @activity(WRITE_FILE)
    def write_file(request: dict[str, Any]) -> None:
        file = _resolve_file_path(environment, request["path"])
        content = request["content"]
        if content is None:
            file.unlink(missing_ok=True)
            return
        file.parent.mkdir(parents=True, exist_ok=True)
        if request["mode"] == "append":
            _write_and_sync(file, "ab", content)
            return
        # Write to a temporary file and rename it, so that readers never see partial content.
        temporary_file = file.with_name(f".{uuid.uuid4().hex}")
        try:
            _write_and_sync(temporary_file, "wb", content)
            temporary_file.replace(file)
        finally:
            temporary_file.unlink(missing_ok=True)

    return write_file


def _write_and_sync(file: Path, mode: str, content: bytes) -> None:
    with file.open(mode) as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
