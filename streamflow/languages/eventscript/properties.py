"""Application properties and the expansion of ``${NAME:fallback}`` references.

A version stores only the properties that it uses, not the configuration files. It stores the value of an
environment variable only if the variable is declared public. Any other variable expands to a *marker*, which
the rule parser converts to a secret placeholder, or rejects where the flow needs the value itself.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import javaproperties

from streamflow.activities.secrets import join_text, make_secret_placeholder, register_secret
from streamflow.definitions import documents
from streamflow.definitions.sources import MAX_FILE_BYTES, Sources
from streamflow.encoding import decode_utf8
from streamflow.findings import Findings, Location
from streamflow.languages.eventscript.options import Options

FILES = ("application.properties", "application.yml", "application.yaml")
"""The configuration files, in increasing order of precedence."""
MAX_NESTING = 16
"""The maximum depth of references from one property to another."""
MAX_EXPANDED_CHARS = 1 << 20

_REFERENCE = re.compile(r"\$\{((?:[^{}]|\$\{[^{}]*\})*)\}")
_MARKER = re.compile("\0([0-9a-f]+)\0")
_SECRET_NAME = re.compile(
    r"secret|passw|passphrase|credential|(token|key|auth|authorization|[._]pass|[._]pwd|dsn|salt)s?$", re.I
)
_SECRET_KEY = re.compile(
    r"(secret|passw(or)?d|passphrase|credentials?|token|(api|private|secret).?key)$", re.I
)
_PASSWORD_IN_URL = re.compile(r"://[^/@\s]*:[^/@\s]+@")
_SYSTEM_VARIABLES = frozenset({"PATH", "HOME", "USER", "HOSTNAME", "LANG", "TZ", "PWD", "TMPDIR"})

SecretPredicate = Callable[[str], bool]
"""Returns whether an environment variable that is not a known secret becomes a placeholder."""


def is_never_secret(name: str) -> bool:
    return False


def is_always_secret(name: str) -> bool:
    return True


def _build_marker(name: str) -> str:
    return f"\0{name.encode().hex()}\0"


def find_marked_names(text: str) -> list[str]:
    """Return the names of the environment variables that have a marker in ``text``."""
    return [bytes.fromhex(code).decode() for code in _MARKER.findall(text)]


def replace_markers(text: str) -> Any:
    parts = _MARKER.split(text)
    return join_text(
        make_secret_placeholder(bytes.fromhex(part).decode()) if index % 2 else part
        for index, part in enumerate(parts)
    )


def format_secret_error(text: str) -> str:
    name = find_marked_names(text)[0]
    return (
        f"${{{name}}} is a secret, which is allowed only in text() or map(): "
        f"if {name} is not a secret, add it to eventscript.public"
    )


class Properties:
    def __init__(self, sources: Sources, options: Options, findings: Findings) -> None:
        self._sources = sources
        self._options = options
        self._findings = findings

    def create_runtime_reader(self) -> Properties:
        """Return a copy for one run-time lookup, which pins no values in the app's version."""
        reader = Properties(Sources(self._sources.directory), self._options, Findings())
        reader._flat_properties = self._flat_properties
        return reader

    def _is_secret_name(self, name: str) -> bool:
        options = self._options
        return name in options.secrets or (name not in options.public and bool(_SECRET_NAME.search(name)))

    def expand_references(
        self,
        text: str,
        location: Location,
        is_secret: SecretPredicate = is_never_secret,
        parent_keys: tuple[str, ...] = (),
    ) -> str:
        """Replace each ``${name:fallback}`` in ``text`` with a variable, a property or the fallback."""

        def resolve_reference(reference: re.Match[str]) -> str:
            name, colon, fallback = reference[1].partition(":")
            name = name.strip()
            if (value := self._read_environment_variable(name, location, is_secret)) is not None:
                return value
            if name not in parent_keys and (stored := self._get_pinned_property(name)) is not None:
                return self.expand_references(_to_text(stored), location, is_secret, (*parent_keys, name))
            if not colon:
                hint = f"set it, or give a fallback: ${{{name}:value}}"
                self._findings.warning("unset_variable", location, f"${{{name}}} is not set", hint)
            return self.expand_references(fallback, location, is_secret, parent_keys)

        if len(parent_keys) > MAX_NESTING:
            message = (
                f'the property "{parent_keys[0]}" has references nested {len(parent_keys)} deep; '
                f"the limit is {MAX_NESTING}"
            )
            raise documents.DocumentError(location, message)
        expanded = _REFERENCE.sub(resolve_reference, text if parent_keys else text.replace("\0", ""))
        if len(expanded) > MAX_EXPANDED_CHARS:
            message = f"the text expands to {len(expanded):,} characters; the limit is {MAX_EXPANDED_CHARS:,}"
            raise documents.DocumentError(location, message)
        return expanded

    def expand_public_text(self, text: str, location: Location) -> str:
        """Expand ``text``, whose value is needed at compile time. Raises ``DocumentError`` for a secret."""
        expanded = self.expand_references(text, location)
        if find_marked_names(expanded):
            raise documents.DocumentError(location, format_secret_error(expanded))
        return expanded

    def get_setting(self, key: str, default: str) -> str:
        location = Location(FILES[0])
        value = self._get_pinned_property(key)
        return default if value is None else self.expand_public_text(_to_text(value), location)

    def resolve_value(
        self, key: str, location: Location, is_secret: SecretPredicate
    ) -> tuple[Any, list[str]]:
        """Return the property ``key`` (or the tree below it) and the names of the secrets in it."""
        secret_names: list[str] = []

        def expand_value(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: expand_value(item) for name, item in value.items()}
            if isinstance(value, list):
                return [expand_value(item) for item in value]
            if not isinstance(value, str):
                return value
            text = self.expand_references(value, location, is_secret, (key,))
            secret_names.extend(find_marked_names(text))
            return replace_markers(text)

        return expand_value(self._get_pinned_property(key)), secret_names

    def get_text_list(self, key: str) -> list[str]:
        """Return the names in the property ``key``, which is a YAML list or comma-separated text."""
        value = self._get_pinned_property(key)
        text = ",".join(map(_to_text, value if isinstance(value, list) else [value]))
        return self.expand_public_text(text, Location(FILES[0])).replace(",", " ").split()

    def _read_environment_variable(
        self, name: str, location: Location, is_secret: SecretPredicate
    ) -> str | None:
        pin = self._sources.pin_value
        if not pin(f"eventscript has {name}", lambda: name in os.environ):
            return None
        public = name in self._options.public or name in _SYSTEM_VARIABLES
        if self._is_secret_name(name) or (not public and (is_secret(name) or self._has_url_password(name))):
            return _build_marker(name)
        if not public:
            message = f"the flow needs the value of ${{{name}}}, which would be persisted in the journal"
            hint = f"if it is not a secret, add it to streamflow.yaml: eventscript: {{public: [{name}]}}"
            raise documents.DocumentError(location, message, hint)
        return pin(f"eventscript variable {name}", lambda: os.environ[name])

    def _has_url_password(self, name: str) -> bool:
        return self._sources.pin_value(
            f"eventscript password in {name}", lambda: bool(_PASSWORD_IN_URL.search(os.environ[name]))
        )

    def _get_pinned_property(self, key: str) -> Any:
        return self._sources.pin_value(f"eventscript property {key}", lambda: self._find_property(key))

    def _mask_secret(self, key: str, value: Any) -> Any:
        """Return a marker if ``value`` is a literal secret, which then stays in process memory only."""
        if (
            not isinstance(value, str | int)
            or value == ""
            or "${" in str(value)
            or key in self._options.public
        ):
            return value
        if not (
            key in self._options.secrets or _SECRET_KEY.search(key) or _PASSWORD_IN_URL.search(str(value))
        ):
            return value
        register_secret(key, _to_text(value))
        return _build_marker(key)

    def _find_property(self, key: str) -> Any:
        if key in self._flat_properties:
            return self._flat_properties[key]
        tree: dict[str, Any] = {}
        for name, value in sorted(self._flat_properties.items()):
            if name.startswith(f"{key}."):
                *parents, last = name[len(key) + 1 :].split(".")
                branch = tree
                for parent in parents:
                    if not isinstance(branch.get(parent), dict):
                        branch[parent] = {}
                    branch = branch[parent]
                branch[last] = value
        return tree or None

    @cached_property
    def _flat_properties(self) -> dict[str, Any]:
        directory = self._sources.directory
        trees = [
            self._read_file(directory / name) for name in FILES if directory and (directory / name).is_file()
        ]
        flat = {
            key: value
            for tree in [*trees, self._options.properties]
            for key, value in _flatten_tree(tree, "")
        }
        return {key: self._mask_secret(key, value) for key, value in flat.items()}

    def _read_file(self, file: Path) -> Any:
        if (size := file.stat().st_size) > MAX_FILE_BYTES:
            message = (
                f"{file.name} has {size:,} bytes, which exceeds the size limit of {MAX_FILE_BYTES >> 20} MiB"
            )
            raise documents.DocumentError(Location(file.name), message)
        if file.suffix != ".properties":
            return (
                documents.strip_locations(
                    documents.load_document(file.name, file.read_bytes(), self._findings)
                )
                or {}
            )
        try:
            text = decode_utf8(file.read_bytes())
            return {key: value.rstrip() for key, value in javaproperties.loads(text).items()}
        except ValueError as error:
            raise documents.DocumentError(Location(file.name), str(error), "save the file as UTF-8") from None


def _flatten_tree(value: object, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _flatten_tree(item, f"{key}.{name}" if key else name)
    else:
        yield key, value


def _to_text(value: object) -> str:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
