"""The functions of CEL's optional types extension."""

from __future__ import annotations

from functools import partial

from streamflow._core.expressions.access import FieldOr, OptionalField
from streamflow._core.expressions.evaluator import Node
from streamflow._core.expressions.logic import OptionalOr
from streamflow._core.expressions.standard import NATIVES
from streamflow._core.values.values import ABSENT, Duration, Optional, Timestamp, get_type_name
from streamflow.error_messages import ErrorMessage
from streamflow.expressions.functions import register_function, register_special_form

_ZERO_TIMES = (Duration(0), Timestamp(0))


def _build_or_value(operand: Node, default: Node) -> Node:
    if isinstance(operand, OptionalField):
        return FieldOr(operand.operand, operand.name, default)
    return OptionalOr(operand, default, unwrap=True)


def _wrap_non_zero(value: object) -> Optional:
    return Optional(value if value and value not in _ZERO_TIMES else ABSENT)


def _unwrap_optionals(items: list[object]) -> list[object]:
    values = []
    for item in items:
        if not isinstance(item, Optional):
            raise TypeError(
                ErrorMessage("each list item must be an optional, not {actual}", actual=get_type_name(item))
            )
        if item.value is not ABSENT:
            values.append(item.value)
    return values


register_function("optional.of", NATIVES["optional.of"], ["T -> optional(T)"])
register_function("optional.ofNonZeroValue", _wrap_non_zero, ["T -> optional(T)"])
register_function("optional.none", Optional, ["-> optional"])
register_function("optional.unwrap", _unwrap_optionals, ["list(optional(T)) -> list(T)"])
register_function("unwrapOpt", _unwrap_optionals, ["list(optional(T)) -> list(T)"])
register_function("hasValue", NATIVES["hasValue"], ["optional -> bool"])
register_function("value", NATIVES["value"], ["optional(T) -> T"])
register_special_form("or", partial(OptionalOr, unwrap=False), ["optional(T), optional(T) -> optional(T)"])
register_special_form("orValue", _build_or_value, ["optional(T), T -> T"])
