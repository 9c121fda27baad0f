"""Lowers entity acquisition: ``create_entity``, ``select_entity`` and ``select_or_create_entity``.

The event's key identifies the entity, so ``create_entity`` and a matching ``select_entity`` are only checks.
An entity under another key is found through an index entry (``indexes``), which has its own key. The event is sent
to the entry as a message, is deferred until the index is complete (``deferred_lookups``), and is then forwarded to
the entity, where the selector is checked again.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

from streamflow.expressions.functions import register_function
from streamflow.expressions.tree import Expr, Has, ListOf, Literal, Select, make_call, make_record
from streamflow.findings import suggest_name
from streamflow.languages.nodes import held_events, indexes, syntax
from streamflow.languages.nodes.deferred_lookups import NOW, get_deferral_flow_id
from streamflow.languages.nodes.functions import (
    EXISTS,
    INPUT,
    KEY,
    NULL,
    ORIGIN,
    PART,
    STATE,
    build_equals,
    call_native,
    concat_strings,
    join_terms,
    read_field,
    read_optional,
)
from streamflow.languages.nodes.indexes import INDEXED_MODE
from streamflow.languages.nodes.model import FlowSpec, Handler
from streamflow.languages.nodes.reasons import CONFLICTING_DUPLICATE, TARGET_UNREACHABLE
from streamflow.languages.nodes.scope import Scope
from streamflow.program.ops import Rollback, Send
from streamflow.program.version import FIRST_FORMAT

CREATING_MODES = ("create", "select-or-create")

_CODE = "select_entity_validation"
_KEY_SUFFIX_DIGITS = 8


@dataclass(frozen=True, slots=True)
class _Selector:
    """The compiled ``by`` map of an acquisition step."""

    values: dict[str, Expr]
    creates: bool

    @property
    def fields(self) -> tuple[str, ...]:
        return tuple(self.values)

    @property
    def value_list(self) -> ListOf:
        return ListOf(tuple(self.values.values()))

    @property
    def matches(self) -> Expr:
        """Whether the current entity exists and has the selected values."""
        tests = [build_equals(read_field(name), value) for name, value in self.values.items()]
        return join_terms("_&&_", [EXISTS, *tests])

    @property
    def natural_key(self) -> Expr:
        """The selected values as text."""
        return call_native("text", self.value_list.items[0] if len(self.values) == 1 else self.value_list)


def _compute_next_key(taken_key: str, natural_key: str, origin_key: str, time_ms: int, max_bytes: int) -> str:
    """Returns the key to try for a new entity after ``taken_key``.

    The order is ``origin_key``, ``natural_key``, and then ``natural_key`` with suffixes. A suffix depends on
    ``time_ms``, so that the search does not visit each finished entity that had the same values.
    """
    size = len(natural_key.encode())
    prefix = f"{natural_key}~" if size + _KEY_SUFFIX_DIGITS < max_bytes else "~"
    if taken_key != natural_key and not taken_key.startswith(prefix):
        if taken_key != origin_key:
            return origin_key
        if 0 < size <= max_bytes:
            return natural_key
    digest = hashlib.sha256(f"{time_ms} {taken_key} {natural_key}".encode()).hexdigest()
    return prefix + digest[:_KEY_SUFFIX_DIGITS]


register_function("nodes.next_key", _compute_next_key)


def build_terminal_test(flow: FlowSpec) -> Expr:
    states = flow.terminal_states
    return (
        build_equals(STATE, Literal(states[0]))
        if len(states) == 1
        else make_call("@in", STATE, Literal(states))
    )


def reject_terminal_entity(scope: Scope) -> None:
    if scope.flow.terminal_states:
        with scope.builder.exit_if(build_terminal_test(scope.flow)):
            scope.builder.set_outcome("terminal_reject")


def acquire_entity(scope: Scope, handler: Handler, mode: str) -> None:
    """Adds the checks that end the flow unless the entity matches the acquisition step and is not terminal."""
    flow = scope.flow
    builder = scope.builder
    if flow.is_template:
        if mode == "create":
            builder.raise_if(EXISTS, CONFLICTING_DUPLICATE, 'the flow instance "', PART, '" already exists')
        if mode in CREATING_MODES:
            with builder.branch_if(EXISTS, expected=False):
                builder.set_field(flow.instance_field, Select(INPUT, flow.instance_field))
        else:
            builder.raise_unless(EXISTS, TARGET_UNREACHABLE, 'there is no flow instance "', PART, '"')
    if handler.acquisition.startswith("select"):
        _select_entity(scope, handler, mode)
    reject_terminal_entity(scope)
    if handler.spec.read_bool("create_entity") and not flow.is_template:
        builder.raise_if(EXISTS, CONFLICTING_DUPLICATE, 'the entity "', KEY, '" already exists')


def _select_entity(scope: Scope, handler: Handler, mode: str) -> None:
    flow = scope.flow
    spec = handler.spec.read_section(handler.acquisition).check_keys(syntax.SELECTOR)
    if not handler.selector:
        spec.report_error(
            _CODE,
            "by",
            f'{handler.acquisition} requires at least one field under "by"',
            "write by: {id: payload.id}",
        )
        return
    values: dict[str, Expr] = {}
    for name, value in handler.selector:
        if name.value not in flow.fields:
            hint = suggest_name(name.value, flow.fields) or "declare it in entities.yaml"
            scope.findings.error(_CODE, name.location, f'the entity has no field "{name.value}"', hint)
            return
        values[name.value] = scope.compile_value(value, _CODE, flow.fields[name.value].type).expr
        scope.usage.read.add((flow, name.value))
    selector = _Selector(values, handler.acquisition == "select_or_create_entity" or flow.mode != "static")
    if selector.fields not in flow.indexes or flow.format == FIRST_FORMAT:
        _select_by_key(scope, selector, mode)
    elif mode == INDEXED_MODE:
        _accept_routed_event(scope, selector)
    else:
        _route_event(scope, selector)


def _select_by_key(scope: Scope, selector: _Selector, mode: str) -> None:
    """Lowers a selector that has no index, or one of the first format, whose natural key bypasses the index."""
    builder = scope.builder
    is_indexed = selector.fields in scope.flow.indexes
    is_natural_key = build_equals(KEY, selector.natural_key)
    matches = selector.matches
    if is_indexed and mode != INDEXED_MODE:
        local_conditions: list[Expr] = [is_natural_key] * scope.flow.indexes[selector.fields]
        local_conditions += [matches] * (not selector.creates)
        with builder.exit_if(join_terms("_&&_", local_conditions), expected=False):
            builder.add(Rollback())
            _send_lookup(scope, selector, KEY)
    if selector.creates:
        _initialize_fields(scope, selector)
        matches = make_call("_||_", make_call("!_", EXISTS), matches)
    elif mode != INDEXED_MODE:
        return
    with builder.exit_if(matches, expected=False):
        if selector.creates and is_indexed:
            with builder.exit_if(is_natural_key, expected=False):
                builder.add(Rollback())
                _send_lookup(scope, selector, selector.natural_key, excluded_key=KEY)
        _raise_unreachable(scope, selector)


def _route_event(scope: Scope, selector: _Selector) -> None:
    """Sends the event to its index entry, unless the key's own entity can handle it immediately."""
    builder = scope.builder
    if not scope.flow.indexes[selector.fields]:
        with builder.exit_if(selector.matches, expected=False):
            builder.add(Rollback())
            _send_lookup(scope, selector, KEY, origin=ORIGIN)
        return
    # If the index can create entities, a key's events keep their order only when all of them take the same route.
    # The natural key is the exception: `held_events` orders its events until it has its entity.
    is_natural_key = build_equals(KEY, selector.natural_key)
    is_local = make_call("_&&_", is_natural_key, _build_live_match(scope, selector))
    with builder.exit_if(is_local, expected=False):
        is_taken = make_call("_&&_", EXISTS, make_call("!_", selector.matches))
        next_key = make_call("_?_:_", is_taken, _build_next_key(scope, selector, ORIGIN), KEY)
        home = builder.store_value("home", next_key) if selector.creates else KEY
        is_vacant = builder.store_value("vacant", make_call("_&&_", is_natural_key, make_call("!_", EXISTS)))
        builder.add(Rollback())
        with builder.exit_if(is_vacant):
            held_events.block_key(scope)
            _send_lookup(scope, selector, home, origin=ORIGIN, notify=Literal(True))
        _send_lookup(scope, selector, home, origin=ORIGIN)


def _accept_routed_event(scope: Scope, selector: _Selector) -> None:
    """Checks the selector on the key that the index chose. If that key is unusable, the event returns to the index."""
    flow = scope.flow
    builder = scope.builder
    index_key = indexes.build_index_key(flow, selector.fields, selector.value_list)
    with builder.branch_if(_build_live_match(scope, selector), expected=False):
        origin = builder.store_value("origin", ORIGIN)
        origin_key = Select(origin, "key")
        if flow.terminal_states:
            with builder.exit_if(make_call("_&&_", selector.matches, build_equals(KEY, origin_key))):
                indexes.remove_entry(scope, selector.fields, index_key)
                builder.set_outcome("terminal_reject")
        if selector.creates:
            is_usable: Expr = make_call("!_", make_call("_||_", EXISTS, indexes.load_fence(scope, index_key)))
            home = _build_next_key(scope, selector, origin)
        else:
            with builder.exit_if(
                read_optional(origin, indexes.HAS_ENTRY, default=Literal(False)), expected=False
            ):
                _raise_unreachable(scope, selector)
            is_usable = Literal(False)
            home = origin_key
        with builder.exit_if(is_usable, expected=False):
            builder.add(Rollback())
            fenced = indexes.raise_fence(scope, selector.fields, index_key)
            _send_lookup(scope, selector, home, excluded_key=KEY, origin=origin, **fenced)
        if selector.creates:
            _initialize_fields(scope, selector)
            # An index entry of the first format does not report that it has routed the event.
            with builder.branch_if(Has(origin, indexes.HAS_ENTRY), expected=False):
                held_events.unblock_key(scope)


def _build_live_match(scope: Scope, selector: _Selector) -> Expr:
    if not scope.flow.terminal_states:
        return selector.matches
    return make_call("_&&_", selector.matches, make_call("!_", build_terminal_test(scope.flow)))


def _build_next_key(scope: Scope, selector: _Selector, origin: Expr) -> Expr:
    max_bytes = Literal(scope.routing.limits.key_bytes)
    return call_native(
        "next_key", KEY, selector.natural_key, Select(origin, "key"), Select(origin, "time"), max_bytes
    )


def _initialize_fields(scope: Scope, selector: _Selector) -> None:
    scope.usage.written.update((scope.flow, name) for name in selector.fields)
    with scope.builder.branch_if(EXISTS, expected=False):
        for field, value in selector.values.items():
            scope.builder.set_field(field, value)


def _raise_unreachable(scope: Scope, selector: _Selector) -> None:
    description = concat_strings(f"{', '.join(selector.fields)} = ", selector.natural_key)
    scope.builder.raise_error(TARGET_UNREACHABLE, f"no entity of {scope.flow.label} has ", description)


def _send_lookup(
    scope: Scope, selector: _Selector, home: Expr, excluded_key: Expr = NULL, **optional_fields: Expr
) -> None:
    """Sends the event to its index entry; ``indexes`` describes the request. A retry is not deferred again."""
    key = indexes.build_index_key(scope.flow, selector.fields, selector.value_list)
    event = scope.event or ""
    request = {"payload": INPUT, "home": home, "instead_of": excluded_key}
    request |= {"type": Literal(scope.flow.qualify_name(event)), "time": NOW, **optional_fields}
    lookup_id = indexes.get_lookup_flow_id(scope.flow, event)
    is_deferred = scope.routing.defers_lookups and excluded_key is NULL
    scope.builder.add(
        Send(get_deferral_flow_id(lookup_id) if is_deferred else lookup_id, make_record(request), key)
    )
    scope.builder.set_outcome("internal")
