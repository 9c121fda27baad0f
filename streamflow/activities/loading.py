"""Discovers and imports an app's activities from ``activities.py`` or ``activities/``."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from streamflow.activities.declaration import build_declarations, get_descriptors
from streamflow.activities.registry import ActivityRegistry
from streamflow.findings import Findings, Location

MODULE_NAME = "activities"


class _ImportState:
    """Process-wide record of the app whose ``activities`` module is imported.

    Every app uses that module name, so that its files and tests can import it. Loading another app, or an edited
    one, therefore removes the previous modules from ``sys.modules``.
    """

    lock = threading.RLock()
    directory: Path | None = None
    file_stats: list[tuple[Path, int, int]] | None = None


def discover_activities(directory: Path, findings: Findings) -> list[Callable[..., Any]]:
    module_file = directory / f"{MODULE_NAME}.py"
    package = directory / MODULE_NAME
    files = sorted(
        file
        for file in package.rglob("*.py")
        if not any(part.startswith((".", "test_")) for part in file.relative_to(package).parts)
    )
    if module_file.is_file() and files:
        message = "the app has both activities.py and activities/, and Python can import only one"
        hint = "move activities.py into the activities/ directory"
        findings.error("activities", Location(module_file.name), message, hint)
        return []
    files = files or ([module_file] if module_file.is_file() else [])
    if not files:
        return []
    functions: list[Callable[..., Any]] = []
    with _ImportState.lock:
        _make_importable(directory, files)
        for file in files:
            try:
                module = _import_file(directory, file)
            except (Exception, SystemExit) as error:
                _report_import_error(error, directory, file, findings)
            else:
                functions += [member for member in list(vars(module).values()) if get_descriptors(member)]
    return list(dict.fromkeys(functions))


def register_activities(
    registry: ActivityRegistry, functions: Iterable[Callable[..., Any]], directory: Path, findings: Findings
) -> None:
    """Adds ``functions`` to ``registry``, replacing earlier activities with the same names."""
    locations: dict[str, Location] = {}
    for function in functions:
        location = _get_source_location(function, directory)
        try:
            function_declarations = build_declarations(function)
        except TypeError as error:
            name = getattr(function, "__name__", function)
            findings.error("invalid_activity", location, f"{name} cannot be an activity: {error}")
            continue
        for declaration in function_declarations:
            name = declaration.descriptor.name
            if name in locations:
                message = f'the activity "{name}" is already defined at {locations[name]}'
                findings.error("duplicate_activity", location, message, "rename one of them")
            locations.setdefault(name, location)
            registry.add_activity(declaration)


def _make_importable(directory: Path, files: list[Path]) -> None:
    file_stats = [(file, file.stat().st_mtime_ns, file.stat().st_size) for file in files]
    current = sys.modules.get(MODULE_NAME)
    if _ImportState.directory == directory:
        stale = _ImportState.file_stats != file_stats
    else:
        # A test may already have imported the module from this directory.
        stale = current is None or not _is_loaded_from(current, directory, MODULE_NAME)
    if stale:
        for name, module in list(sys.modules.items()):
            top_level_name = name.partition(".")[0]
            if top_level_name == MODULE_NAME or (
                top_level_name != "__main__"
                and _is_loaded_from(module, _ImportState.directory, top_level_name)
            ):
                del sys.modules[name]
    if _ImportState.directory and sys.path[-1:] == [str(_ImportState.directory)]:
        sys.path.pop()
    sys.path.append(str(directory))  # Appended last, so an app's email.py cannot shadow the standard library.
    importlib.invalidate_caches()
    _ImportState.directory = directory
    _ImportState.file_stats = file_stats


def _is_loaded_from(module: object, directory: Path | None, top_level_name: str) -> bool:
    """Returns whether ``module`` belongs to ``directory/top_level_name``, not to a nested virtual environment."""
    file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    if (
        directory is None
        or not isinstance(file, str)
        or top_level_name in ("streamflow", "tests", "conftest")
    ):
        return False
    base_path = os.path.join(directory, top_level_name)
    return file == f"{base_path}.py" or file.startswith(base_path + os.sep)


def _import_file(directory: Path, file: Path) -> ModuleType:
    # Bytecode is validated by file size and mtime in seconds, which misses two edits within one second.
    previous_setting = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    try:
        if MODULE_NAME not in sys.modules:
            spec = importlib.machinery.PathFinder.find_spec(MODULE_NAME, [str(directory)])
            assert spec
            module = sys.modules[MODULE_NAME] = importlib.util.module_from_spec(spec)
            try:
                if spec.loader:
                    spec.loader.exec_module(module)
            except BaseException:
                del sys.modules[MODULE_NAME]
                raise
        name = ".".join(file.relative_to(directory).with_suffix("").parts).removesuffix(".__init__")
        return importlib.import_module(name)
    finally:
        sys.dont_write_bytecode = previous_setting


def _report_import_error(error: BaseException, directory: Path, file: Path, findings: Findings) -> None:
    """Reports ``error`` at the innermost traceback frame that is in the app's directory."""
    frames = [
        (frame.filename, frame.lineno, (frame.colno or 0) + 1)
        for frame in traceback.extract_tb(error.__traceback__)
    ]
    message = traceback.format_exception_only(error)[-1].strip()
    hint = None
    if isinstance(error, SyntaxError):
        frames.append((error.filename or "", error.lineno, error.offset or 1))
    elif isinstance(error, ModuleNotFoundError):
        hint = "install it in the environment that streamflow runs in"
    app_frames = [
        entry
        for entry in frames
        if Path(entry[0]).is_relative_to(directory) and not _is_library_file(entry[0])
    ]
    name, line, column = app_frames[-1] if app_frames else (str(file), 1, 1)
    findings.error(
        "activities", Location(_get_relative_path(name, directory), line or 1, column), message, hint
    )


def _is_library_file(file: str) -> bool:
    return "site-packages" in Path(file).parts


def _get_source_location(function: Callable[..., Any], directory: Path) -> Location:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return (
        Location(_get_relative_path(code.co_filename, directory), code.co_firstlineno)
        if code
        else Location(f"{MODULE_NAME}.py")
    )


def _get_relative_path(file: str, directory: Path) -> str:
    path = Path(file)
    return (path.relative_to(directory) if path.is_relative_to(directory) else path).as_posix()
