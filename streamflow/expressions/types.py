"""Gradual static types: ``dyn`` is compatible with every type, and a nullable type with its base type."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True, slots=True)
class Type:
    kind: str
    params: tuple[Type, ...] = ()
    """The element type of a list or optional, a map's key and value types, or an object's additional fields."""
    fields: Mapping[str, Type] = field(default_factory=dict, hash=False)
    required: frozenset[str] = frozenset()
    nullable: bool = False
    max_size: int | None = field(default=None, compare=False)
    """The maximum element count of a list or map, or None if it is unknown."""
    literal: bool = field(default=False, compare=False)
    """Whether this is the type of a map literal, which may be tested for an undeclared field without error."""

    def __str__(self) -> str:
        has_specific_params = self.kind != "object" and any(param != DYN for param in self.params)
        params = f"({', '.join(map(str, self.params))})" if has_specific_params else ""
        return f"{self.kind}{params}{' or null' if self.nullable else ''}"

    def get_field_type(self, name: str) -> Type | None:
        """Return the type of the field ``name`` of this object type, or None if it cannot have that field."""
        return self.fields.get(name) or (self.params[0] if self.params else None)


DYN = Type("dyn")
NULL = Type("null")
BOOL = Type("bool")
INT = Type("int")
UINT = Type("uint")
DOUBLE = Type("double")
NUMBER = Type("number")
"""A JSON number, which is an int or a double at run time, depending on its notation."""
STRING = Type("string")
BYTES = Type("bytes")
TIMESTAMP = Type("timestamp")
DURATION = Type("duration")
TYPE = Type("type")

NUMERIC = frozenset({"int", "uint", "double", "number"})


def make_list_type(item: Type, max_size: int | None = None) -> Type:
    return Type("list", (item,), max_size=max_size)


def make_map_type(key: Type, value: Type, max_size: int | None = None) -> Type:
    return Type("map", (key, value), max_size=max_size)


def make_optional_type(content: Type) -> Type:
    return Type("optional", (content,))


def make_object_type(
    fields: Mapping[str, Type], required: Iterable[str] = (), rest: Type | None = None
) -> Type:
    """Return an object type. ``rest`` is the type of additional fields; None allows no additional fields."""
    return Type("object", (rest,) if rest else (), dict(fields), frozenset(required))


def make_nullable(base: Type) -> Type:
    return base if base.kind in ("dyn", "null") else replace(base, nullable=True)


def convert_to_map_type(source: Type) -> Type:
    """Return the map type equivalent to the object type ``source``. Other types are returned unchanged."""
    if source.kind != "object":
        return source
    values = [*source.fields.values(), *source.params]
    return make_map_type(
        STRING if values else DYN, join_types(values), None if source.params else len(values)
    )


def join_types(options: Iterable[Type]) -> Type:
    """Return the least common supertype of ``options``, or ``dyn`` if ``options`` is empty."""
    joined = None
    for option in options:
        joined = option if joined is None else _join_pair(joined, option)
    return joined or DYN


def _join_pair(first: Type, second: Type) -> Type:
    if first is second:
        return first
    if NULL in (first, second):
        return make_nullable(second if first == NULL else first)
    kinds = {first.kind, second.kind}
    if kinds == {"object"}:
        names = {**first.fields, **second.fields}
        joined = make_object_type(
            {
                name: join_types(filter(None, (first.get_field_type(name), second.get_field_type(name))))
                for name in names
            },
            first.required & second.required,
            join_types(first.params + second.params) if first.params or second.params else None,
        )
        joined = replace(joined, literal=first.literal and second.literal)
    elif kinds == {"object", "map"}:
        joined = _join_pair(convert_to_map_type(first), convert_to_map_type(second))
    elif len(kinds) == 1:
        sizes = [operand.max_size for operand in (first, second) if operand.max_size is not None]
        params = tuple(map(_join_pair, first.params, second.params))
        joined = Type(first.kind, params, max_size=max(sizes) if len(sizes) == 2 else None)
    else:
        joined = NUMBER if kinds <= {"int", "double", "number"} else DYN
    return make_nullable(joined) if first.nullable or second.nullable else joined


@dataclass(frozen=True, slots=True)
class Mismatch:
    path: tuple[str, ...]
    """The field names that lead to the mismatch. List indexes and map keys are not included."""
    code: str
    message: str


# Pairs (source, target) of kinds for which the JSON form of a source value may be a valid target value.
_JSON_COMPATIBLE_KINDS = {
    *((kind, "number") for kind in NUMERIC),
    *(("number", kind) for kind in NUMERIC),
    ("int", "double"),
    ("uint", "double"),
    ("uint", "int"),
    ("timestamp", "string"),
    ("duration", "string"),
    ("bytes", "string"),
}


def is_assignable(source: Type, target: Type) -> bool:
    """Return whether a value of type ``source``, serialized as JSON, may be valid for ``target``."""
    return next(_iterate_mismatches(source, target, ()), None) is None


def find_mismatches(source: Type, target: Type) -> list[Mismatch]:
    """Return every reason why ``source`` is not assignable to ``target``."""
    return list(_iterate_mismatches(source, target, ()))


def _iterate_mismatches(source: Type, target: Type, path: tuple[str, ...]) -> Iterator[Mismatch]:
    kinds = (source.kind, target.kind)
    if (
        "dyn" in kinds
        or kinds in _JSON_COMPATIBLE_KINDS
        or source is target
        or (source == NULL and target.nullable)
    ):
        return
    if source.kind == "optional" and target.kind != "optional":
        yield from _iterate_mismatches(source.params[0], target, path)
    elif kinds == ("object", "object"):
        for name in sorted(target.required):
            if source.get_field_type(name) is None:
                yield Mismatch((*path, name), "MISSING_FIELD", f'the required field "{name}" is missing')
        for name, source_field in source.fields.items():
            if target_field := target.get_field_type(name):
                yield from _iterate_mismatches(source_field, target_field, (*path, name))
            else:
                yield Mismatch((*path, name), "UNKNOWN_FIELD", f'there is no field "{name}"')
    elif kinds == ("object", "map"):
        for name, source_field in source.fields.items():
            yield from _iterate_mismatches(source_field, target.params[1], (*path, name))
    elif kinds == ("map", "object"):
        for name in sorted(target.required & target.fields.keys()):
            yield from _iterate_mismatches(source.params[1], target.fields[name], (*path, name))
    elif source.kind != target.kind:
        yield Mismatch(path, "TYPE_MISMATCH", f"expected {target}, got {source}")
    elif source.params:
        yield from _iterate_mismatches(source.params[-1], target.params[-1], path)
