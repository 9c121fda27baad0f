"""Invokes one activity: unpacks the request and converts the outcome to an ``ActivityResult``.

The activity receives only JSON-compatible values. Its return value or exception is validated before it reaches
the engine.
"""

from __future__ import annotations

import logging
import traceback
from typing import Any

import msgspec

from streamflow._core.values.values import (
    ABSENT,
    EvalError,
    Optional,
    UInt,
    estimate_packed_size,
    pack_value,
    unpack_value,
)
from streamflow.activities.context import ActivityError, Context
from streamflow.activities.declaration import ActivityDeclaration
from streamflow.activities.secrets import SecretRedactor, is_secret
from streamflow.activity_protocol import ActivityRequest, ActivityResult

log = logging.getLogger("streamflow.activities")

MAX_MESSAGE_CHARS = 4000
_JSON_SCALAR_TYPES = frozenset({str, int, float, bool, bytes, type(None)})
_ERROR_CLASS_BY_EXCEPTION = ((TimeoutError, "timeout"), (ConnectionError, "unavailable"))


class _ExtensionValueError(Exception):
    """The body contains a MessagePack extension value, which has no JSON equivalent."""


def _reject_extension(code: int, data: memoryview) -> None:
    raise _ExtensionValueError


class ActivityInvoker:
    """Calls one activity. ``invoke_sync`` and ``invoke_async`` convert its exceptions to failure results."""

    def __init__(self, declaration: ActivityDeclaration, max_result_bytes: int) -> None:
        self.declaration = declaration
        self.is_async = declaration.is_async
        self.takes_context = declaration.takes_context
        self._name = declaration.descriptor.name
        self._invoke = declaration.invoke
        self._decode = msgspec.msgpack.Decoder(declaration.body_type, ext_hook=_reject_extension).decode
        self._max_bytes = max_result_bytes
        self._logged_error_types: set[type] = set()

    def invoke_sync(self, request: ActivityRequest, context: Context | None) -> ActivityResult:
        secrets = None
        try:
            body, secrets = self._prepare_arguments(request, context)
            value = self._invoke(body, context) if self.takes_context else self._invoke(body)
            return self._make_success_result(request, value, context, secrets)
        except (Exception, SystemExit) as error:
            return self.make_failure_result(request, error, secrets)

    async def invoke_async(self, request: ActivityRequest, context: Context | None) -> ActivityResult:
        secrets = None
        try:
            body, secrets = self._prepare_arguments(request, context)
            value = await (self._invoke(body, context) if self.takes_context else self._invoke(body))
            return self._make_success_result(request, value, context, secrets)
        except (Exception, SystemExit) as error:
            return self.make_failure_result(request, error, secrets)

    def _prepare_arguments(
        self, request: ActivityRequest, context: Context | None
    ) -> tuple[Any, SecretRedactor | None]:
        secrets = None
        if (request.headers or request.context) and context and self.takes_context:
            secrets = SecretRedactor()
            context.set_inputs(
                _convert_to_json_compatible(request.headers, secrets),
                _convert_to_json_compatible(request.context, secrets),
            )
        try:
            return self._decode(request.body), secrets
        except (_ExtensionValueError, msgspec.ValidationError):
            secrets = secrets or SecretRedactor()
        body = _convert_to_json_compatible(unpack_value(request.body), secrets)
        try:
            return msgspec.convert(body, self.declaration.body_type, str_keys=True), secrets
        except msgspec.ValidationError as error:
            message = secrets.redact_text(f"the input of {self._name} does not match its annotation: {error}")
            raise ActivityError(message, 400, retryable=False) from None

    def _make_success_result(
        self, request: ActivityRequest, value: Any, context: Context | None, secrets: SecretRedactor | None
    ) -> ActivityResult:
        packed = pack_value(self._convert_to_storable(value, secrets))
        if context is None or not self.takes_context:
            return ActivityResult(request.id, packed)
        headers = context.reply_headers and self._convert_to_storable(context.reply_headers, secrets)
        return ActivityResult(request.id, packed, None, context.reply_status, headers)

    def _convert_to_storable(self, value: Any, secrets: SecretRedactor | None) -> Any:
        if type(value) is dict and secrets is None:
            try:
                if estimate_packed_size(value, self._max_bytes) <= self._max_bytes:
                    return value
            except EvalError:
                pass  # The dict contains a Struct, a date or another value that needs conversion.
        try:
            value = msgspec.to_builtins(value, builtin_types=(bytes,), enc_hook=_convert_scalar_subclass)
            if secrets:
                value = secrets.replace_secrets(value)
            if (size := estimate_packed_size(value, self._max_bytes)) <= self._max_bytes:
                return value
            problem = (
                f"the value has at least {size:,} bytes and exceeds limits.run_bytes ({self._max_bytes:,})"
            )
        except (EvalError, TypeError, RecursionError) as error:
            problem = str(error)
        message = f"activity {self._name} returned a value that cannot be stored: {problem}"
        raise ActivityError(message, code="INVALID_RESULT", retryable=False)

    def make_failure_result(
        self, request: ActivityRequest, error: BaseException, secrets: SecretRedactor | None = None
    ) -> ActivityResult:
        secrets = secrets or SecretRedactor()
        if not isinstance(error, ActivityError):
            self._log_traceback_once(error, secrets)
            error_class = next(
                (name for cause, name in _ERROR_CLASS_BY_EXCEPTION if isinstance(error, cause)), None
            )
            error = ActivityError(_format_exception_message(error), error_class=error_class)
        failure = error.to_failure()
        try:
            failure.data = unpack_value(pack_value(self._convert_to_storable(failure.data, secrets)))
        except ActivityError as conversion_error:
            log.warning("%s", secrets.redact_text(conversion_error.message))
            failure.data = None
        message = secrets.redact_text(failure.message)[:MAX_MESSAGE_CHARS]
        failure.message = message.encode(errors="replace").decode()
        failure.code = failure.code and secrets.redact_text(failure.code)
        return ActivityResult(request.id, failure=failure)

    def _log_traceback_once(self, error: BaseException, secrets: SecretRedactor) -> None:
        """Logs one traceback per exception type, to avoid flooding the log. The journal has every failure."""
        if type(error) not in self._logged_error_types:
            self._logged_error_types.add(type(error))
            frames = error.__traceback__.tb_next if error.__traceback__ else None
            trace = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
            log.warning(
                "activity %s raised an exception (logged once per type):\n%s",
                self._name,
                secrets.redact_text(trace),
            )


def _format_exception_message(error: BaseException) -> str:
    """Returns the message of ``error``, with its type name for ``KeyError``, ``SystemExit`` or an empty message."""
    formatted = traceback.format_exception_only(error)[0].strip()
    return (
        formatted if isinstance(error, KeyError | SystemExit) else formatted.partition(": ")[2] or formatted
    )


def _convert_scalar_subclass(value: Any) -> Any:
    for kind in (str, int, float):
        if isinstance(value, kind):
            return kind(value)
    if hasattr(value, "__await__"):
        raise TypeError("the value is an awaitable: declare the activity with async def and await the value")
    raise TypeError(f"a value of type {type(value).__name__} is not JSON-compatible")


def _convert_to_json_compatible(value: Any, secrets: SecretRedactor) -> Any:
    """Returns a copy of ``value`` with engine types converted to JSON types and secret placeholders resolved."""
    kind = type(value)
    if kind in _JSON_SCALAR_TYPES:
        return value
    if kind is dict:
        return {key: _convert_to_json_compatible(item, secrets) for key, item in value.items()}
    if kind is list or kind is tuple:
        return [_convert_to_json_compatible(item, secrets) for item in value]
    if value is ABSENT:
        return None
    if kind is Optional:
        return _convert_to_json_compatible(value.value, secrets)
    if kind is UInt:
        return int(value)
    return secrets.resolve_placeholder(value) if is_secret(value) else str(value)
