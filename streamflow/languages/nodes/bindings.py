"""The values that names are bound to during lowering, and the record of the entity fields in use."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from streamflow.expressions.tree import (
    Expr,
)
from streamflow.languages.nodes.datatypes import (
    ANY,
    DataType,
)
from streamflow.languages.nodes.model import FlowSpec


@dataclass(frozen=True)
class TypedExpr:
    expr: Expr
    type: DataType = ANY


Binding = TypedExpr | Callable[[], TypedExpr]
"""A value, or a function that adds the operations to load it, so that only a handler that reads it loads it."""


@dataclass
class FieldUsage:
    """The entity fields that a package's handlers read and write."""

    read: set[tuple[FlowSpec, str]] = field(default_factory=set)
    written: set[tuple[FlowSpec, str]] = field(default_factory=set)
