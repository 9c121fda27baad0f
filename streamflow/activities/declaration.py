"""The ``@activity`` decorator, and the derivation of schemas and calling conventions from signatures."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar, overload

import msgspec

from streamflow.activities.context import Context
from streamflow.activity_protocol import ActivityDescriptor, Retry
from streamflow.durations import parse_duration

F = TypeVar("F", bound=Callable[..., Any])

_DESCRIPTORS_ATTRIBUTE = "__streamflow_activities__"


@overload
def activity(name: F, /) -> F: ...
@overload
def activity(
    name: str | None = None,
    *,
    idempotent: bool = True,
    pure: bool = False,
    retry: Retry | int | None = None,
    timeout: str | timedelta | None = None,
    heartbeat: str | timedelta | None = None,
) -> Callable[[F], F]: ...
def activity(
    name: Any = None,
    *,
    idempotent: bool = True,
    pure: bool = False,
    retry: Retry | int | None = None,
    timeout: str | timedelta | None = None,
    heartbeat: str | timedelta | None = None,
) -> Any:
    """Declares the function as an activity named ``name`` (default: ``__name__``), without wrapping it.

    An activity with ``idempotent=False`` is never repeated. A ``pure`` activity has no side effects and runs
    inside the engine. ``retry`` is a policy or an attempt count. A step's settings override these options.
    """
    if callable(name):
        return activity()(name)
    if isinstance(retry, int):
        retry = Retry(attempts=retry)
    if retry is not None and (not isinstance(retry, Retry) or retry.attempts < 1):
        raise ValueError(f"retry must be an attempt count of at least 1 or a streamflow.Retry, got {retry!r}")
    if pure and not idempotent:
        raise ValueError("pure=True conflicts with idempotent=False: a pure activity has no side effects")
    timeout_ms = _parse_duration_option("timeout", timeout)
    heartbeat_ms = _parse_duration_option("heartbeat", heartbeat)

    def decorate_function(function: F) -> F:
        descriptor = ActivityDescriptor(
            name or function.__name__, idempotent, pure, retry, timeout_ms, heartbeat_ms
        )
        setattr(function, _DESCRIPTORS_ATTRIBUTE, (*get_descriptors(function), descriptor))
        return function

    return decorate_function


def _parse_duration_option(option: str, duration: str | timedelta | None) -> int | None:
    if duration is None:
        return None
    if not isinstance(duration, str | timedelta):
        raise ValueError(f'{option}={duration!r} needs a unit, as in {option}="{duration}s"')
    duration_ms = (
        parse_duration(duration) if isinstance(duration, str) else duration // timedelta(milliseconds=1)
    )
    if duration_ms < 1:
        raise ValueError(f"{option} must be at least 1 ms, got {duration!r}")
    return duration_ms


def get_descriptors(candidate: object) -> tuple[ActivityDescriptor, ...]:
    """Returns the descriptors that ``@activity`` attached to ``candidate``, or an empty tuple."""
    function = candidate.__func__ if inspect.ismethod(candidate) else candidate
    descriptors: tuple[ActivityDescriptor, ...] = inspect.getattr_static(function, _DESCRIPTORS_ATTRIBUTE, ())
    return descriptors


@dataclass(frozen=True, slots=True)
class ActivityDeclaration:
    descriptor: ActivityDescriptor
    function: Callable[..., Any]
    invoke: Callable[..., Any]
    """Called with the body and, if ``takes_context`` is true, the context."""
    takes_context: bool
    is_async: bool
    body_type: Any


def build_declarations(function: Callable[..., Any]) -> list[ActivityDeclaration]:
    """Returns one declaration per activity name. Raises ``TypeError`` if the signature is unsupported."""
    if not get_descriptors(function):
        raise TypeError("the function is not decorated with @activity")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("the function is a generator: return a list instead")
    try:
        hints = typing.get_type_hints(
            function.func if isinstance(function, partial) else function, include_extras=True
        )
    except NameError as error:
        raise TypeError(
            f"the annotations define the schema, so they must resolve at run time: {error}"
        ) from None
    parameters = [
        item
        for item in inspect.signature(function).parameters.values()
        if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)
    ]
    context = next((p for p in parameters if p.name == "ctx" or hints.get(p.name) is Context), None)
    other_parameters = [item for item in parameters if item is not context]
    body = other_parameters[0] if other_parameters else None
    required_parameters = [item for item in other_parameters[1:] if item.default is item.empty]
    if required_parameters and context is None and required_parameters[0].name not in hints:
        context = required_parameters.pop(0)
    if required_parameters:
        raise TypeError(
            f'the signature must be (body) or (body, ctx), but parameter "{required_parameters[0].name}" '
            "has no default"
        )
    body_type = hints.get(body.name, Any) if body else Any
    schemas = {"input": _build_json_schema(body_type), "output": _build_json_schema(hints.get("return", Any))}
    invoke = _adapt_signature(function, parameters, body, context)
    is_async = inspect.iscoroutinefunction(function)
    return [
        ActivityDeclaration(
            msgspec.structs.replace(item, **schemas), function, invoke, bool(context), is_async, body_type
        )
        for item in get_descriptors(function)
    ]


def collect_descriptors(functions: Iterable[Callable[..., Any]]) -> dict[str, ActivityDescriptor]:
    return {
        declaration.descriptor.name: declaration.descriptor
        for function in functions
        for declaration in build_declarations(function)
    }


def _adapt_signature(
    function: Callable[..., Any],
    parameters: list[inspect.Parameter],
    body: inspect.Parameter | None,
    context: inspect.Parameter | None,
) -> Callable[..., Any]:
    """Returns ``function`` if it accepts ``(body, context)`` positionally, else a wrapper that uses keywords."""
    expected = [parameter for parameter in (body, context) if parameter]
    if body and parameters[: len(expected)] == expected and all(p.kind != p.KEYWORD_ONLY for p in expected):
        return function
    names = [parameter.name if parameter else None for parameter in (body, context)]
    return lambda *arguments: function(
        **{name: value for name, value in zip(names, arguments, strict=False) if name}
    )


def _build_json_schema(annotation: Any) -> dict[str, Any] | None:
    if annotation in (Any, object):
        return None
    try:
        schema = msgspec.json.schema(annotation)
    except (TypeError, NameError) as error:
        hint = "use a msgspec Struct, a dataclass, a TypedDict or built-in types"
        raise TypeError(
            f"annotation {inspect.formatannotation(annotation)} has no JSON Schema ({hint}): {error}"
        ) from None
    return dict(_strip_descriptions(schema))


def _strip_descriptions(schema: dict[str, Any]) -> dict[str, Any]:
    """Removes descriptions from ``schema``, so that editing a docstring does not change the version digest."""
    for definition in schema.get("$defs", {}).values():
        definition.pop("description", None)
    return schema
