"""Placeholders for secret environment variables, whose values must not be written to the journal.

A placeholder is a ``TypeValue``, because event data can contain any string, whereas neither JSON nor an
expression can construct a ``TypeValue`` with an arbitrary name. The name is a template: ``${NAME}`` or
``${NAME:default}`` for a variable, and ``$$`` for a dollar sign.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, unquote

from streamflow._core.values.values import TypeValue
from streamflow.activities.context import ActivityError

_PREFIX = "secret "
_TEMPLATE_TOKEN = re.compile(r"\$\$|\$\{([^:}]*)(?::([^}]*))?\}")
_configured_secrets: dict[str, str] = {}
MIN_EMBEDDED_LENGTH = 6
"""Shorter secrets are redacted only when they equal the entire string, to avoid false substring matches."""


def make_secret_placeholder(env_name: str, default: str | None = None) -> TypeValue:
    """Returns a placeholder for ``env_name``, resolved when an activity runs. ``default`` is stored unredacted."""
    fallback = "" if default is None else f":{quote(default)}"
    return TypeValue(f"{_PREFIX}${{{quote(env_name)}{fallback}}}")


def register_secret(name: str, value: str) -> None:
    """Registers a secret from the app's configuration. An environment variable ``name`` takes precedence."""
    _configured_secrets[name] = value


def is_secret(value: object) -> bool:
    return isinstance(value, TypeValue) and value.name.startswith(_PREFIX)


def join_text(parts: Iterable[str | TypeValue]) -> str | TypeValue:
    """Concatenates ``parts``. The result is a placeholder if any part is a placeholder."""
    parts = list(parts)
    if not any(map(is_secret, parts)):
        return "".join(map(str, parts))
    terms = (
        str(part).removeprefix(_PREFIX) if is_secret(part) else str(part).replace("$", "$$") for part in parts
    )
    return TypeValue(_PREFIX + "".join(terms))


class SecretRedactor:
    """Resolves the placeholders of one call, and redacts the resolved values from its result and errors."""

    def __init__(self) -> None:
        self._names_by_value: dict[str, str] = {}

    def __bool__(self) -> bool:
        return bool(self._names_by_value)

    def resolve_placeholder(self, placeholder: TypeValue) -> str:
        return _TEMPLATE_TOKEN.sub(self._resolve_token, placeholder.name.removeprefix(_PREFIX))

    def _resolve_token(self, token: re.Match[str]) -> str:
        if token[1] is None:
            return "$"
        name = unquote(token[1])
        value = os.environ.get(name, _configured_secrets.get(name))
        if value is None and token[2] is None:
            message = f"the environment variable {name} is not set on this worker"
            raise ActivityError(message, code="MISSING_SECRET", retryable=False)
        if value is None:
            return unquote(token[2])
        if value:
            self._names_by_value[value] = name
        return value

    def replace_secrets(self, value: Any) -> Any:
        """Returns ``value`` with secrets replaced by placeholders, which a flow can pass to later activities."""
        if isinstance(value, str):
            parts = self._split_on_secrets(value)
            return join_text(
                make_secret_placeholder(self._names_by_value[part]) if index % 2 else part
                for index, part in enumerate(parts)
            )
        if isinstance(value, bytes):
            text = self.redact_text(value.decode(errors="surrogateescape"))
            return text.encode(errors="surrogateescape")
        if isinstance(value, dict):
            return {
                self.redact_text(key) if isinstance(key, str) else key: self.replace_secrets(item)
                for key, item in value.items()
            }
        return [self.replace_secrets(item) for item in value] if isinstance(value, list | tuple) else value

    def redact_text(self, text: str) -> str:
        parts = self._split_on_secrets(text)
        return "".join(
            f"${{{self._names_by_value[part]}}}" if index % 2 else part for index, part in enumerate(parts)
        )

    def _split_on_secrets(self, text: str) -> list[str]:
        """Splits ``text`` so that secrets have the odd indexes and the surrounding text has the even indexes."""
        if text in self._names_by_value:
            return ["", text, ""]
        embedded = sorted(
            (value for value in self._names_by_value if len(value) >= MIN_EMBEDDED_LENGTH), key=len
        )
        return re.split(f"({'|'.join(map(re.escape, reversed(embedded)))})", text) if embedded else [text]
