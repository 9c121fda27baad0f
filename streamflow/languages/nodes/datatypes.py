"""The types of payload and entity fields, and their conversion for validation and type checking."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, defstruct

from streamflow.expressions import types

_PATTERNS = {
    "timestamp": r"^\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:\d\d)$",
    "uuid": r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$",
}


@dataclass(frozen=True, eq=False)
class DataType:
    kind: str
    """One of text, integer, numeric, boolean, timestamp, uuid, enum, list, map, object and any."""
    item: DataType | None = None
    fields: dict[str, DataType] = field(default_factory=dict)
    values: tuple[str, ...] = ()
    bounds: dict[str, Any] = field(default_factory=dict)
    """The constraints, as keyword arguments of ``msgspec.Meta``."""

    @cached_property
    def field_count(self) -> int:
        return (
            1
            + sum(field_type.field_count for field_type in self.fields.values())
            + (self.item.field_count if self.item else 0)
        )

    @property
    def element(self) -> DataType:
        return self.item or ANY

    def get_member_type(self, name: str) -> DataType | None:
        """Returns the type of the member ``name``, or ``None`` if this type cannot have that member."""
        return self.element if self.kind in ("map", "any") else self.fields.get(name)

    def get_default_value(self) -> Any:
        """Returns the value of an unwritten field of this type."""
        if self.kind == "object":
            return {name: field_type.get_default_value() for name, field_type in self.fields.items()}
        if self.kind == "enum":
            return self.values[0]
        return {"text": "", "integer": 0, "numeric": 0, "boolean": False, "list": [], "map": {}}.get(
            self.kind
        )

    @cached_property
    def contains_objects(self) -> bool:
        return self.kind == "object" or bool(self.item and self.item.contains_objects)

    @cached_property
    def _struct(self) -> type:
        """The ``msgspec.Struct`` of an object type. It rejects undeclared fields, which a ``TypedDict`` would drop."""
        names = {f"f{index}": name for index, name in enumerate(self.fields)}
        members = [(member, self.fields[name].to_annotation(), UNSET) for member, name in names.items()]
        return defstruct("Fields", members, rename=names, forbid_unknown_fields=True)

    def to_annotation(self, *, required: bool = False) -> Any:
        """Returns the annotation with which msgspec validates a value of this type."""

        def add_bounds(base_type: Any) -> Any:
            return Annotated[base_type, Meta(**self.bounds)] if self.bounds else base_type

        generic: Any
        match self.kind:
            case "timestamp" | "uuid":
                generic = Annotated[str, Meta(pattern=_PATTERNS[self.kind])]
                return generic if required else generic | None
            case "numeric":
                return add_bounds(float) if self.bounds else int | float
            case "enum":
                return Literal[self.values]
            case "list":
                generic = list
                return add_bounds(generic[self.element.to_annotation()])
            case "map":
                generic = dict
                return add_bounds(generic[str, self.element.to_annotation()])
            case "object":
                return self._struct
        return add_bounds({"text": str, "integer": int, "boolean": bool}.get(self.kind, Any))

    def to_expression_type(self, *, lenient: bool = False) -> types.Type:
        """Returns the expression checker's type; with ``lenient``, the wider type that a handler may assign."""
        match self.kind:
            case "list":
                return types.make_list_type(self.element.to_expression_type(lenient=lenient))
            case "map" | "object" if lenient:
                return types.make_map_type(types.DYN, types.DYN)
            case "map":
                return types.make_map_type(types.STRING, self.element.to_expression_type())
            case "object":
                return types.make_object_type(
                    {name: field_type.to_expression_type() for name, field_type in self.fields.items()}
                )
        integer = types.NUMBER if lenient else types.INT
        scalars = {"integer": integer, "numeric": types.NUMBER, "boolean": types.BOOL}
        return types.STRING if self.kind in ("text", "enum") else scalars.get(self.kind, types.DYN)

    def __str__(self) -> str:
        return f"[{self.item}]" if self.kind == "list" else self.kind


ANY = DataType("any")
TEXT = DataType("text")
INTEGER = DataType("integer")
NUMERIC = DataType("numeric")
BOOLEAN = DataType("boolean")


def make_list_type(item: DataType) -> DataType:
    return DataType("list", item)


def make_map_type(item: DataType) -> DataType:
    return DataType("map", item)


def infer_type(constant: Any) -> DataType:
    constant_types = {
        str: TEXT,
        int: INTEGER,
        float: NUMERIC,
        bool: BOOLEAN,
        list: make_list_type(ANY),
        dict: make_map_type(ANY),
    }
    return constant_types.get(type(constant), ANY)
