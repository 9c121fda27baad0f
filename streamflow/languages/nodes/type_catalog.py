"""Parses field type declarations, and resolves the named types of types.yaml."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from streamflow.definitions.documents import Map, Seq
from streamflow.definitions.fields import Text, describe_type
from streamflow.findings import Findings, Location, suggest_name
from streamflow.languages.nodes import syntax
from streamflow.languages.nodes.datatypes import (
    ANY,
    BOOLEAN,
    INTEGER,
    NUMERIC,
    TEXT,
    DataType,
    make_list_type,
    make_map_type,
)
from streamflow.languages.nodes.sections import INVALID, Section

MAX_TYPE_SIZE = 10_000
"""The maximum number of fields in one type, with named types expanded."""
MAX_TYPE_DEPTH = 32

_LIST = re.compile(r"\[(.+)\]|(?:list|array)<(.+)>|(.+)\[\]")
_MAP = re.compile(r"map\[\w+\](.+)|map<\w+,(.+)>")
_PRECISION = re.compile(r"numeric\(\s*\d+\s*(,\s*\d+\s*)?\)")
_BUILT_IN = {
    name: built_in
    for names, built_in in (
        ("text string", TEXT),
        ("integer int bigint", INTEGER),
        ("numeric number float double", NUMERIC),
        ("boolean bool", BOOLEAN),
        ("timestamp timestamptz", DataType("timestamp")),
        ("uuid", DataType("uuid")),
        ("array list", make_list_type(ANY)),
        ("object", make_map_type(ANY)),
        ("json jsonb any", ANY),
    )
    for name in names.split()
}


class TypeCatalog:
    """Resolves type names for one flow: its own declarations first, then its ancestors', then the built-in types."""

    def __init__(self, file: Section, parent: TypeCatalog | None) -> None:
        self._findings: Findings = file.findings
        self._parent = parent
        self._resolved: dict[str, DataType] = {}
        self._resolving: list[str] = []
        file.check_keys(syntax.TYPES)
        groups = [file.read_section(group) for group in ("scalars", "enums", "types")]
        self._declared = {name: group for group in groups for name in group.map}
        for name, group in self._declared.items():
            self._resolve_name(name, group.get_location(name), INVALID)

    def list_names(self) -> list[str]:
        return [*self._declared, *(self._parent.list_names() if self._parent else _BUILT_IN)]

    def list_local_types(self) -> list[tuple[Text, DataType]]:
        return [
            (Text(name, group.get_location(name)), self._resolved[name])
            for name, group in self._declared.items()
        ]

    def read_field_type(self, owner: Section, name: str, code: str = INVALID) -> DataType:
        """Reads the type of a field that is declared as ``name: type`` or ``name: {type: …}``."""
        if not isinstance(owner[name], Map):
            return self._parse_type(owner[name], owner.get_location(name), code)
        spec = owner.read_section(name, f'the field "{name}"').check_keys(syntax.FIELD)
        if not spec.require_keys("type", code=code):
            return ANY
        return self._apply_constraints(self._parse_type(spec["type"], spec.get_location("type"), code), spec)

    def _parse_type(self, declaration: Any, location: Location, code: str, depth: int = 0) -> DataType:
        if (total_depth := depth + len(self._resolving)) > MAX_TYPE_DEPTH:
            self._findings.error(
                code,
                location,
                f"the nesting depth of the type is {total_depth}, which exceeds the limit of {MAX_TYPE_DEPTH}",
                "flatten them",
            )
            return ANY
        if isinstance(declaration, Seq) and len(declaration) == 1:
            return make_list_type(
                self._parse_type(declaration[0], declaration.get_location(0), code, depth + 1)
            )
        if not isinstance(declaration, str):
            hint = "write a type such as text, integer or [text]"
            self._findings.error(
                code,
                location,
                f"a type must be a name or a list of one type, not {describe_type(declaration)}",
                hint,
            )
            return ANY
        declaration = declaration.strip()
        for pattern, container in ((_MAP, make_map_type), (_LIST, make_list_type)):
            if match := pattern.fullmatch(declaration):
                return container(self._parse_type(match[match.lastindex or 0], location, code, depth + 1))
        return (
            NUMERIC if _PRECISION.fullmatch(declaration) else self._resolve_name(declaration, location, code)
        )

    def _resolve_name(self, name: str, location: Location, code: str) -> DataType:
        if name in self._resolving:
            self._findings.error(
                code, location, f'the type "{name}" contains itself', "declare the recursive field as json"
            )
            return ANY
        if name in self._declared and name not in self._resolved:
            self._resolving.append(name)
            self._resolved[name] = self._define_type(self._declared[name], name)
            self._resolving.pop()
        catalog: TypeCatalog | None = self
        while catalog:
            if name in catalog._resolved:
                return catalog._resolved[name]
            catalog = catalog._parent
        if name not in _BUILT_IN:
            hint = suggest_name(name, self.list_names()) or "declare it in types.yaml"
            self._findings.error(code, location, f'unknown type "{name}"', hint)
        return _BUILT_IN.get(name, ANY)

    def _define_type(self, group: Section, name: str) -> DataType:
        if group.subject == "scalars":
            return self.read_field_type(group, name)
        if group.subject == "enums" and not isinstance(group[name], Map):
            return _read_enum(group, name)
        spec = group.read_section(name, f'the type "{name}"')
        if group.subject == "enums":
            return _read_enum(spec.check_keys(syntax.ENUM), "values")
        if isinstance(spec["enum"], Seq):
            return _read_enum(spec.check_keys(syntax.INLINE_ENUM), "enum")
        object_type = DataType(
            "object", fields={n: self.read_field_type(spec, n) for n in spec.map if not n.startswith("_")}
        )
        if object_type.field_count > MAX_TYPE_SIZE:
            group.report_error(
                INVALID,
                name,
                f'the type "{name}" has {object_type.field_count:,} fields with named types expanded, '
                f"which exceeds the limit of {MAX_TYPE_SIZE:,}",
                "split it",
            )
            return ANY
        return object_type

    def _apply_constraints(self, base: DataType, spec: Section) -> DataType:
        bounds = dict(base.bounds)
        for option, kinds, low, high in (
            ("length", ("text", "list", "map"), "min_length", "max_length"),
            ("range", ("integer", "numeric"), "ge", "le"),
        ):
            limits = spec.read_section(option).check_keys(syntax.BOUNDS)
            for end, bound in (("min", low), ("max", high)):
                limit = limits[end]
                is_integer = type(limit) is int and (option == "range" or limit >= 0) and abs(limit) < 1 << 63
                if base.kind in kinds and (is_integer or (type(limit) is float and base.kind == "numeric")):
                    bounds[bound] = limit
                elif limit is not None:
                    hint = f"{option} takes integers, and applies to a field of type {' or '.join(kinds)}"
                    limits.report_error(
                        INVALID,
                        end,
                        f"{option}.{end} is {limit!r}, which is invalid for a field of type {base}",
                        hint,
                    )
        if pattern := spec.read_string("pattern"):
            try:
                bounds["pattern"] = re.compile(pattern).pattern
            except re.error as error:
                spec.report_error(
                    INVALID,
                    "pattern",
                    f'pattern "{pattern}" is not a valid regular expression: {error}',
                    "escape symbols with \\",
                )
            if base.kind != "text":
                spec.report_error(
                    INVALID, "pattern", f"pattern requires a field of type text, not {base}", "make it text"
                )
        return replace(base, bounds=bounds) if bounds else base


def _read_enum(spec: Section, key: str) -> DataType:
    values = [text.value for text in spec.read_texts(key)]
    if not values:
        spec.report_error(
            INVALID, key, f'the enum "{key}" must list at least one value', "list them, as in [low, high]"
        )
        return TEXT
    first = spec.read_choice("default", values, values[0])
    return DataType("enum", values=tuple(dict.fromkeys([first, *values])))
