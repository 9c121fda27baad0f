"""Lowers ``join``: a barrier that opens when its stage is entered and waits for an arrival from each member.

The head row holds the open flag and the arrival count. A second row, written once, lists the members. Each
arrival has its own row.
"""

from __future__ import annotations

from dataclasses import replace

from streamflow.expressions.tree import Expr, Literal, Lookup, make_call, make_record
from streamflow.languages.nodes import policy, rows, syntax
from streamflow.languages.nodes.bindings import TypedExpr
from streamflow.languages.nodes.datatypes import ANY, BOOLEAN, INTEGER, TEXT, DataType, make_list_type
from streamflow.languages.nodes.functions import (
    EXISTS,
    FIELDS,
    NULL,
    STATE,
    build_equals,
    build_size,
    call_native,
    concat_strings,
    read_field,
    read_optional,
)
from streamflow.languages.nodes.model import FlowSpec, Handler
from streamflow.languages.nodes.reasons import (
    CONFLICTING_DUPLICATE,
    EARLY_ARRIVAL,
    STALE_ARRIVAL,
    UNEXPECTED_ARRIVAL,
)
from streamflow.languages.nodes.scope import Scope
from streamflow.languages.nodes.sections import Section, suggest_options
from streamflow.program.ops import Assign, CancelTimer, Drop, ListFormerStates, Rollback, Send, StartTimer
from streamflow.program.version import FIRST_FORMAT

_CODE = "join_validation"


class Join:
    def __init__(self, flow: FlowSpec, handler: Handler) -> None:
        self.flow = flow
        self.handler = handler
        self.spec = handler.spec.read_section("join")
        self.stage = self.spec.read_string("stage")
        self.id = self.spec.read_string("id", self.stage)
        self.is_named_after_stage = self.id == self.stage
        self._label = f'the join "{self.id}"'
        name = f"{flow.qualify_name(handler.node.id.value)}#join:{self.id}"
        self.timeout_id = f"{name}:timeout"
        self.empty_id = f"{name}:empty"
        self._located_prefix: Expr | None = None
        """The part name prefix of the join's rows, if ``_locate_rows`` computes it at run time."""

    def check_definition(self) -> None:
        spec = self.spec.check_keys(syntax.JOIN)
        spec.require_keys("stage", "members", "output", "on_complete", "timeout", code=_CODE)
        spec.read_choice("remaining", ("ignore",), code=_CODE)
        if self.stage and (self.stage not in self.flow.states or self.stage in self.flow.terminal_states):
            live_states = self.flow.states.keys() - self.flow.terminal_states
            spec.report_error(
                _CODE,
                "stage",
                f'the stage of a join must be a non-terminal state, not "{self.stage}"',
                suggest_options(self.stage, live_states),
            )
        if next(join for join in list_joins(self.flow) if join.id == self.id).handler is not self.handler:
            spec.report_error(_CODE, "stage", f'duplicate join id "{self.id}"', "give each join a unique id")

    def _locate_rows(self, scope: Scope) -> None:
        """Finds the join's rows, which keep their part names when a rename of the stage changes the join's id.

        Among the stage's current and former names, an open head row takes precedence, and then a closed one.
        """
        if not self.is_named_after_stage or self.flow.format == FIRST_FORMAT:
            return
        builder = scope.builder
        node = self.handler.node
        other_ids = [
            join.id
            for join in list_joins(self.flow)
            if join.handler.node is node and join.stage == self.stage and join.id != self.id
        ]
        located, former_names, best_rank = map(builder.create_variable, ("located", "former", "rank"))
        builder.add(
            Assign(located.name, rows.build_prefix(scope, node.id.value, "join", self.id)),
            ListFormerStates(self.stage, former_names.name),
        )
        self._located_prefix = located
        is_renamed = make_call("_>_", build_size(former_names), Literal(0))
        with builder.branch_if(is_renamed), rows.restore_entity_after(scope):
            builder.add(Assign(best_rank.name, Literal(0)))
            with (
                builder.loop_over(make_call("_+_", Literal([self.id]), former_names)) as (name, _),
                builder.branch_if(make_call("@in", name, Literal(other_ids)), expected=False),
            ):
                escaped = call_native("name", rows.build_prefix(scope, node.id.value, "join"), name)
                prefix = builder.store_value("prefix", concat_strings(escaped, "/"))
                rows.use_row(scope, concat_strings(prefix, "head/"), create=False)
                is_open = read_optional(FIELDS, "open", default=Literal(False))
                rank = make_call("_?_:_", is_open, Literal(2), Literal(1))
                with builder.branch_if(make_call("_&&_", EXISTS, make_call("_>_", rank, best_rank))):
                    builder.add(Assign(located.name, prefix), Assign(best_rank.name, rank))

    def _build_row_prefix(self, scope: Scope, name: str) -> Expr:
        if self._located_prefix:
            return concat_strings(self._located_prefix, f"{name}/")
        return rows.build_prefix(scope, self.handler.node.id.value, "join", self.id, name)

    def _lower_value(
        self, scope: Scope, owner: Section, key: str, expected_type: DataType = ANY
    ) -> TypedExpr:
        if not owner.require_keys(key, code=_CODE):
            return TypedExpr(NULL)
        value = scope.compile_value(owner.read_value(key), _CODE, expected_type)
        return TypedExpr(scope.builder.store_value(key, value.expr), value.type)

    def _lower_arrival_key(self, scope: Scope, block: str, pin_key: str) -> Expr:
        """Lowers ``by`` of ``block`` (``members`` or ``window``), which defaults to ``pin_key`` of the fan-in pin."""
        owner = self.spec.read_section(block).check_keys(syntax.JOIN_KEY)
        pin = self.flow.get_input_pin(scope.event or "")
        if "by" not in owner and pin and (pin_keys := pin.resolution.read_texts(pin_key)):
            key = scope.compile_value(pin_keys[0], _CODE).expr
        else:
            key = self._lower_value(scope, owner, "by").expr
        return scope.builder.store_value(block, call_native("text", key))

    def open_barrier(self, scope: Scope) -> None:
        builder = scope.builder
        self._locate_rows(scope)
        entity_scope = replace(scope, event=None, names={})
        members = self._lower_value(
            entity_scope, self.spec.read_section("members"), "from", make_list_type(ANY)
        ).expr
        window = (
            NULL
            if "window" not in self.spec
            else call_native(
                "text", self._lower_value(entity_scope, self.spec.read_section("window"), "from").expr
            )
        )
        with rows.restore_entity_after(scope):
            rows.drop_rows(builder, scope.scan_rows(self._build_row_prefix(scope, "item"), "arrivals"))
            rows.use_row(scope, self._build_row_prefix(scope, "members"))
            builder.set_field("members", call_native("positions", members))
            rows.use_row(scope, self._build_row_prefix(scope, "head"))
            head = {"open": Literal(True), "count": Literal(0), "window": window}
            builder.add(
                Assign(
                    "$fields", make_record(head | {"previous": read_optional(FIELDS, "window", default=NULL)})
                )
            )
        if "timeout" in self.spec:
            delay = policy.read_delay_ms(self.flow.policy, self.spec.read_section("timeout"), "after", _CODE)
            builder.add(StartTimer(self.timeout_id, Literal(delay), flow=self.timeout_id))
        with builder.branch_if(build_equals(build_size(members), Literal(0))):
            builder.add(Send(self.empty_id, Literal({}), part=scope.part))

    def record_arrival(self, scope: Scope) -> Expr:
        """Records the arrival, and returns the join's completion condition."""
        builder = scope.builder
        label = self._label
        self._locate_rows(scope)
        member = self._lower_arrival_key(scope, "members", "dedup_by")
        window = self._lower_arrival_key(scope, "window", "window") if "window" in self.spec else None
        output = self._lower_value(scope, self.spec, "output")
        in_stage = builder.store_value("in_stage", build_equals(STATE, Literal(self.stage)))
        with rows.restore_entity_after(scope):
            rows.use_row(scope, self._build_row_prefix(scope, "head"), create=False)
            builder.raise_unless(
                EXISTS,
                EARLY_ARRIVAL,
                scope.build_message(
                    '{join} is not open: the entity has not entered the state "{state}"',
                    join=label,
                    state=self.stage,
                ),
            )
            if window:
                with builder.exit_if(build_equals(window, read_field("window")), expected=False):
                    builder.raise_if(
                        build_equals(window, read_field("previous")),
                        STALE_ARRIVAL,
                        scope.build_message(
                            "{join} has closed the window {window}", join=label, window=window
                        ),
                    )
                    builder.raise_error(
                        EARLY_ARRIVAL,
                        scope.build_message(
                            "{join} has not opened the window {window}", join=label, window=window
                        ),
                    )
            builder.raise_unless(
                make_call("_&&_", read_field("open"), in_stage), STALE_ARRIVAL, f"{label} is closed"
            )
            count = builder.store_value("count", rows.build_increment(read_field("count")))
            builder.set_field("count", count)
            members = self._load_members(scope)
            builder.raise_unless(
                make_call("@in", member, members),
                UNEXPECTED_ARRIVAL,
                '"',
                member,
                f'" is not a member of {label}',
            )
            row = builder.store_value(
                "row", call_native("name", self._build_row_prefix(scope, "item"), member)
            )
            rows.use_row(scope, row)
            with builder.exit_if(EXISTS):
                message = scope.build_message(
                    '{join} has already received a different output from the member "{member}"',
                    join=label,
                    member=member,
                )
                builder.raise_unless(
                    build_equals(read_field("item"), output.expr), CONFLICTING_DUPLICATE, message
                )
                builder.add(Rollback())
                builder.set_outcome("waiting")
            current = builder.store_value(
                "current", make_record({"n": Lookup(members, (member,)), "id": member, "item": output.expr})
            )
            builder.add(Assign("$fields", current))
        self._bind_names(scope, members, count, output.type, current, timed_out=False)
        scope.names["#row"] = TypedExpr(row)
        return self.build_completion_condition(scope)

    def load_barrier(self, scope: Scope, *, timed_out: bool) -> None:
        """Loads the join's rows in a timeout or empty-join flow, and ends that flow if the join is closed."""
        builder = scope.builder
        self._locate_rows(scope)
        in_stage = builder.store_value("in_stage", build_equals(STATE, Literal(self.stage)))
        with rows.restore_entity_after(scope):
            rows.use_row(scope, self._build_row_prefix(scope, "head"), create=False)
            with builder.exit_if(
                make_call("_&&_", read_optional(FIELDS, "open", default=Literal(False)), in_stage),
                expected=False,
            ):
                builder.set_outcome("discard")
            count = builder.store_value("count", read_field("count"))
            members = self._load_members(scope)
        self._bind_names(scope, members, count, ANY, None, timed_out=timed_out)

    def build_completion_condition(self, scope: Scope) -> Expr:
        if "complete_when" in self.spec:
            return scope.compile_condition(self.spec.read_value("complete_when"), _CODE)
        return build_equals(
            scope.resolve_name("join.completed").expr, scope.resolve_name("join.expected").expr
        )

    def close_barrier(self, scope: Scope) -> None:
        """Closes the join and deletes its arrival rows, which stay visible to scans until the handler commits."""
        builder = scope.builder
        with rows.restore_entity_after(scope):
            rows.use_row(scope, self._build_row_prefix(scope, "head"))
            builder.set_field("open", Literal(False))
            rows.drop_rows(builder, self._scan_arrivals(scope))
            for part in (
                self._build_row_prefix(scope, "members"),
                *([scope.resolve_name("#row").expr] if "#row" in scope.names else ()),
            ):
                rows.use_row(scope, part, create=False)
                builder.add(Drop())
        builder.add(CancelTimer(self.timeout_id))

    def _load_members(self, scope: Scope) -> Expr:
        rows.use_row(scope, self._build_row_prefix(scope, "members"), create=False)
        return scope.builder.store_value("members", read_field("members"))

    def _scan_arrivals(self, scope: Scope) -> Expr:
        return scope.builder.store_once(
            "joined", lambda: scope.scan_rows(self._build_row_prefix(scope, "item"), "arrivals")
        )

    def _bind_names(
        self,
        scope: Scope,
        members: Expr,
        count: Expr,
        output: DataType,
        current: Expr | None,
        *,
        timed_out: bool,
    ) -> None:
        def load_column(name: str) -> Expr:
            scanned = self._scan_arrivals(scope)
            return rows.extract_column(rows.append_row(scanned, current) if current else scanned, name)

        scope.names |= {
            "join.expected": TypedExpr(build_size(members), INTEGER),
            "join.completed": TypedExpr(count, INTEGER),
            "join.timed_out": TypedExpr(Literal(timed_out), BOOLEAN),
            "join.results": lambda: TypedExpr(load_column("item"), make_list_type(output)),
            "join.missing": lambda: TypedExpr(
                call_native("missing", members, load_column("id")), make_list_type(TEXT)
            ),
        }


def list_joins(flow: FlowSpec) -> list[Join]:
    return [Join(flow, handler) for handler in flow.join_handlers]
