"""Validates values against the declared fields of a record model or command input.

A shape is JSON-compatible data, ``{field: {type, required?, default?, values?, min?, max?}}``, so it can be
embedded in a flow as a literal.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from streamflow._core.values.values import EvalError, Timestamp, describe_value
from streamflow.durations import parse_time
from streamflow.error_messages import ErrorMessage
from streamflow.program.library.amounts import is_number
from streamflow.program.library.builders import define_function, make_error

Shape = dict[str, dict[str, Any]]

TYPES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "string": (ErrorMessage("a string"), lambda value: type(value) is str),
    "integer": (ErrorMessage("an integer"), lambda value: is_number(value) and value == int(value)),
    "number": ("a number", is_number),
    "boolean": ("true or false", lambda value: type(value) is bool),
    "timestamp": ("a time such as 2026-03-01T09:00:00Z", lambda value: type(value) is Timestamp),
    "object": ("an object", lambda value: type(value) is dict),
    "list": ("a list", lambda value: type(value) is list),
    "any": ("anything", lambda value: True),
}


def coerce_field_value(field: dict[str, Any], value: Any, name: str, subject: str) -> Any:
    """Check the type of ``value`` and return its stored form. Null is valid for every type."""
    if value is None:
        return None
    kind = field["type"]
    if kind == "timestamp" and type(value) is str:
        try:
            return Timestamp.from_millis(parse_time(value))
        except ValueError as error:
            raise _make_field_error(
                name, subject, ErrorMessage("is invalid: {cause}", cause=str(error))
            ) from None
    expected, has_type = TYPES[kind]
    if not has_type(value):
        raise _make_field_error(
            name,
            subject,
            ErrorMessage("must be {expected}, not {value}", expected=expected, value=describe_value(value)),
        )
    return int(value) if kind == "integer" else value


def validate_field_value(field: dict[str, Any], value: Any, name: str, subject: str) -> Any:
    value = coerce_field_value(field, value, name, subject)
    if value is None:
        if field.get("required"):
            raise _make_field_error(name, subject, "is required")
    elif "values" in field and value not in field["values"]:
        allowed = ", ".join(map(describe_value, field["values"]))
        raise _make_field_error(name, subject, f"must be one of {allowed}, not {describe_value(value)}")
    elif "min" in field and value < field["min"]:
        raise _make_field_error(name, subject, f"must be at least {field['min']}, not {value}")
    elif "max" in field and value > field["max"]:
        raise _make_field_error(name, subject, f"must be at most {field['max']}, not {value}")
    return value


def get_field(shape: Shape, name: object, subject: str) -> dict[str, Any]:
    if type(name) is not str or name not in shape:
        raise make_error("unknown_field", f"{subject} has no field {describe_value(name)}")
    return shape[name]


def require_object(value: object, subject: str) -> dict[str, Any]:
    if type(value) is not dict:
        raise make_error("invalid_value", f"{subject} must be an object, not {describe_value(value)}")
    return value


def validate_partial_fields(shape: Shape, values: object, subject: str) -> dict[str, Any]:
    """Validate the fields that are present in ``values``."""
    return {
        name: validate_field_value(get_field(shape, name, subject), value, name, subject)
        for name, value in require_object(values, f"the fields of {subject}").items()
    }


def validate_all_fields(shape: Shape, values: object, subject: str) -> dict[str, Any]:
    """Validate every field of ``shape``. A field missing from ``values`` gets its default, or null."""
    provided = validate_partial_fields(shape, values, subject)
    return {
        name: provided[name]
        if name in provided
        else validate_field_value(field, field.get("default"), name, subject)
        for name, field in shape.items()
    }


def _make_field_error(name: str, subject: str, problem: str) -> EvalError:
    return make_error(
        "invalid_field",
        ErrorMessage('"{name}" of {subject} {problem}', name=name, subject=subject, problem=problem),
    )


@define_function("shapes.conforming")
def validate_against_shape(shape: Shape | None, values: object, subject: str) -> dict[str, Any]:
    """Validate ``values`` against ``shape``. If ``shape`` is None, any object is valid."""
    return require_object(values, subject) if shape is None else validate_all_fields(shape, values, subject)
