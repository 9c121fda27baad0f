"""CEL's type conversion functions and its base64 encoders extension."""

from __future__ import annotations

from base64 import b64decode, b64encode

from streamflow._core.expressions.standard import NATIVES
from streamflow._core.values.values import TYPE_NAMES, TypeValue, describe_value, get_type_name
from streamflow.expressions.functions import register_function, register_special_form

TYPES = {name: TypeValue(name) for name in TYPE_NAMES.values()}

_BOOLS = dict.fromkeys(("1", "t", "T", "true", "TRUE", "True", True), True) | dict.fromkeys(
    ("0", "f", "F", "false", "FALSE", "False", False), False
)


def _convert_to_bool(value: str | bool) -> bool:
    if value not in _BOOLS:
        raise ValueError(f"{describe_value(value)} is neither true nor false")
    return _BOOLS[value]


def _convert_to_bytes(value: str | bytes) -> bytes:
    return value.encode() if isinstance(value, str) else value


def _get_type_value(value: object) -> TypeValue:
    if type(value) not in TYPE_NAMES:
        raise TypeError(f"{get_type_name(value)} has no type")
    return TYPES[TYPE_NAMES[type(value)]]


def _decode_base64(text: str) -> bytes:
    try:
        return b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        raise ValueError(f"{describe_value(text)} is not base64") from None


for _name, _sources in {
    "int": "number string bool timestamp",
    "uint": "number string",
    "double": "number string",
    "string": "number string bool bytes timestamp duration",
    "timestamp": "string int timestamp",
}.items():
    register_function(_name, NATIVES[_name], [f"{source} -> {_name}" for source in _sources.split()])

register_function("bool", _convert_to_bool, ["string -> bool", "bool -> bool"])
register_function("bytes", _convert_to_bytes, ["string -> bytes", "bytes -> bytes"])
register_function("type", _get_type_value, ["dyn -> type"])
register_special_form("dyn", lambda operand: operand, ["dyn -> dyn"])
register_function("base64.encode", lambda data: b64encode(data).decode(), ["bytes -> string"])
register_function("base64.decode", _decode_base64, ["string -> bytes"])
