"""Reports field lists that a package declares repeatedly and that could be one named type."""

from __future__ import annotations

from collections import defaultdict

from streamflow.definitions.fields import Text
from streamflow.languages.nodes.routing import Routing


def check_repeated_types(routing: Routing) -> None:
    """Reports declarations with identical fields. An event that several flows declare under one name counts once."""
    names_by_fields: dict[frozenset[tuple[str, str]], dict[str, Text]] = defaultdict(dict)
    for flow in routing.flows:
        shapes = [(event.name, event.payload) for event in flow.events.values()]
        if flow.entity_name and flow.fields:
            first = next(iter(flow.fields.values()))
            shapes.append((Text(flow.entity_name, first.name.location), flow.entity_type))
        for name, shape in (*flow.types.list_local_types(), *shapes):
            pairs = frozenset((field, str(field_type)) for field, field_type in shape.fields.items())
            names_by_fields[pairs].setdefault(name.value, name)
    for pairs, names in names_by_fields.items():
        if min(len(pairs), len(names)) >= 2 and max(len(pairs), len(names)) >= 3:
            first_name, second, *others = names.values()
            message = f'"{second.value}" has the same fields as "{first_name.value}"'
            message += f"; {len(names):,} declarations have them" if others else ""
            hint = "if they are one concept, give it a name in types.yaml"
            routing.findings.info("cross_surface_named_type_use", second.location, message, hint)
