"""Device settings: the desired and the reported value of each setting of a device."""

from __future__ import annotations

from typing import Any

from streamflow._core.values.values import describe_value
from streamflow.expressions.tree import Expr, Literal, Name, make_select
from streamflow.program import ops
from streamflow.program.library.builders import (
    INPUT,
    define_function,
    make_error,
    prepend_prefix,
    select_input,
    validate_name,
)
from streamflow.program.model import EntityKind, Flow, Program

DEVICES = "device/"
WRITTEN = "setting.written"

_DEVICE = "#device"
_WRITE = "#devices.write"
_REQUEST = Name("#request")


def build_write_ops(device: Expr, setting: Expr, value: Expr, reported: Expr) -> list[ops.Op]:
    return [
        ops.Assign(_REQUEST.name, _build_request(device, setting, value, reported)),
        ops.Ask(_WRITE, _REQUEST, make_select(_REQUEST, "device")),
    ]


def build_program() -> Program:
    write_ops = [
        ops.Use(_DEVICE, prepend_prefix(DEVICES, select_input("device")), shard_wide=True),
        ops.Assign("$fields", select_input("device"), (Literal("device"),)),
        ops.Assign("$fields", select_input("value"), (select_input("side"), select_input("setting_key"))),
        ops.Emit(WRITTEN, INPUT),
    ]
    kind = EntityKind(fields={"device": None, "desired": {}, "reported": {}})
    return Program(flows=[Flow(_WRITE, write_ops, atomic=True)], entities={_DEVICE: kind})


@define_function("devices.request")
def _build_request(device: object, setting: object, value: object, reported: object) -> dict[str, Any]:
    if type(reported) is not bool:
        raise make_error("invalid_value", f"reported must be true or false, not {describe_value(reported)}")
    return {
        "device": validate_name(device, "device"),
        "setting_key": validate_name(setting, "setting_key"),
        "value": value,
        "side": "reported" if reported else "desired",
    }
