"""Lowers an analysed definition to one main flow, one flow per nested loop body, and one flow per undo."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial

import msgspec

from streamflow.activity_protocol import ActivityDescriptor, Retry
from streamflow.expressions.tree import (
    Expr,
    Has,
    Literal,
    Name,
    find_free_names,
    make_record,
    make_select,
    substitute_names,
)
from streamflow.languages.graph.capture import capture_outer_variables
from streamflow.languages.graph.expressions import ERROR, INPUT, TRUE
from streamflow.languages.graph.loops import LoopBuilder
from streamflow.languages.graph.model import Edge, Vertex, VertexContext, require_all
from streamflow.languages.graph.strands import lower_graph
from streamflow.languages.wiring.diagram import build_diagram
from streamflow.languages.wiring.meta import META
from streamflow.languages.wiring.model import STATUS_PREFIX, CallOptions, ForEach, Scope, Step, Value, Wiring
from streamflow.program import ops
from streamflow.program.builder import OperationBuilder
from streamflow.program.model import Flow, Program, Trigger

DEFAULT_TIMEOUT_MS = 300_000
"""A failed run waits for its in-flight steps, so every step must have a timeout."""
DEFAULT_RETRY = Retry(attempts=3, initial_ms=1000, multiplier=2.0)
"""The defaults for the fields that a retry policy omits. A step without any policy makes one attempt."""


def lower_wiring(
    wiring: Wiring, activities: Mapping[str, ActivityDescriptor], defaults: CallOptions, program: Program
) -> None:
    trigger: dict[str, Expr] = {"event": INPUT, "meta": META} if wiring.is_rule else {"req": INPUT}
    lowering = _FlowLowering(wiring.id, _LoweringContext(wiring, activities, defaults, program), trigger)
    operations = lowering.lower_scope(wiring.scope)
    program.flows.append(
        Flow(wiring.id, operations, wiring.location, locals=frozenset(lowering.builder.locals))
    )
    owner = None if wiring.is_rule else f"the binding in {wiring.location.file}"
    when = substitute_names(wiring.when.expr, trigger) if wiring.when else None
    program.triggers.append(Trigger(wiring.event, wiring.id, owner, wiring.location, when))
    program.diagrams.append(build_diagram(wiring))


class _LoweringContext:
    """The state that is shared by all flows of one definition."""

    def __init__(
        self,
        wiring: Wiring,
        activities: Mapping[str, ActivityDescriptor],
        defaults: CallOptions,
        program: Program,
    ) -> None:
        self._location = wiring.location
        self._activities = activities
        self._defaults = defaults
        self._program = program
        self.read_variables = _collect_read_variables(wiring.scope)

    def add_flow(self, name: str, operations: tuple[ops.Op, ...], locals: Iterable[str] = ()) -> str:
        self._program.flows.append(Flow(name, operations, self._location, locals=frozenset(locals)))
        return name

    def build_call(self, activity: str, options: CallOptions, body: Expr, into: str | None) -> ops.Call:
        descriptor = self._activities[activity]
        defaults = self._defaults
        retry = descriptor.retry
        if retry is None and defaults.retry is not None:
            retry = msgspec.structs.replace(DEFAULT_RETRY, **defaults.retry)
        if options.retry is not None:
            retry = msgspec.structs.replace(retry or DEFAULT_RETRY, **options.retry)
        return ops.Call(
            activity,
            body,
            into,
            retry=retry,
            timeout_ms=options.timeout_ms
            or descriptor.timeout_ms
            or defaults.timeout_ms
            or DEFAULT_TIMEOUT_MS,
            heartbeat_ms=options.heartbeat_ms or descriptor.heartbeat_ms or defaults.heartbeat_ms,
        )


def _collect_read_variables(scope: Scope) -> set[str]:
    variables = {node.name for node in find_free_names(scope.result.expr)}
    for step in scope.steps.values():
        for value in filter(None, (step.input, step.when, step.undo_input, step.collection)):
            variables.update(node.name for node in find_free_names(value.expr))
        if step.body:
            variables |= _collect_read_variables(step.body)
    return variables


class _FlowLowering:
    def __init__(self, flow_id: str, context: _LoweringContext, trigger: Mapping[str, Expr]) -> None:
        self.builder = OperationBuilder()
        self.flow_id = flow_id
        self._context = context
        self._trigger = trigger

    def lower_scope(self, scope: Scope, *, returns_errors: bool = False) -> tuple[ops.Op, ...]:
        """Lower `scope`. With `returns_errors`, the flow returns `{value}` or `{error}` and its caller undoes."""
        error_label = self.builder.create_label() if returns_errors else None
        incoming = {
            name: tuple(Edge(source, name) for source in step.dependencies)
            for name, step in scope.steps.items()
        }
        vertices = [
            Vertex(
                name,
                partial(self._lower_step, step),
                require_all(incoming[name]),
                uses_join=step.loop is not None,
            )
            for name, step in scope.steps.items()
        ]
        lower_graph(
            self.builder, vertices, (edge for edges in incoming.values() for edge in edges), error_label
        )
        result = self._lower_value(scope.result)
        result_error_label = self.builder.create_label()
        if result != make_record({}):
            self.builder.add(ops.Catch(result_error_label))
        self.builder.add(
            ops.End(make_record({"value": result}) if error_label else result), ops.Label(result_error_label)
        )
        self.builder.add(ops.Assign("$error", Literal("result"), (Literal("step"),)))
        if error_label:
            self.builder.add(ops.Label(error_label), ops.End(make_record({"error": ERROR})))
        else:
            self.builder.add(ops.Jump(self.builder.add_outside_steps(ops.Raise(ERROR))))
        return self.builder.build_optimized()

    def _lower_value(self, value: Value) -> Expr:
        return substitute_names(value.expr, self._trigger)

    def _lower_step(self, step: Step, vertex: VertexContext) -> None:
        builder = self.builder
        if step.loop:
            self._lower_loop(step, step.loop, vertex)
            return
        skipped_label = builder.create_label()
        if step.when:
            builder.add(ops.Branch(self._lower_value(step.when), skipped_label, when=False))
        self._store_status(step, Literal({"skipped": False}))
        self._lower_effect(
            step,
            step.name if step.name in self._context.read_variables or step.undo else None,
            vertex.on_error,
        )
        with builder.add_handler(skipped_label):
            builder.add(ops.Note("skipped", Literal({})), ops.Assign(step.name, Literal({})))
            self._store_status(step, Literal({"skipped": True}))

    def _store_status(self, step: Step, status: Expr) -> None:
        if STATUS_PREFIX + step.name in self._context.read_variables:
            self.builder.add(ops.Assign(STATUS_PREFIX + step.name, status))

    def _lower_loop(self, step: Step, for_each: ForEach, vertex: VertexContext) -> None:
        builder = self.builder
        loop = LoopBuilder(builder, step.name, vertex, continue_on_error=for_each.continue_on_error)
        loop.load_items(
            self._lower_value(for_each.collection),
            for_each.max_items,
            "maxItems",
            type_error_code="EXPRESSION",
            limit_error_code="MAX_ITEMS",
        )
        with loop.schedule_iterations(for_each.concurrency) as exit_label:
            builder.add(ops.Branch(loop.has_more_items, exit_label, when=False))
        end_label = builder.create_label()
        builder.add(ops.Jump(end_label))
        with loop.define_iteration(ops.Catch(loop.error_label)):
            builder.add(ops.Assign(builder.declare_local(for_each.item.name), loop.item))
            if for_each.index_variable in self._context.read_variables:
                builder.add(ops.Assign(builder.declare_local(for_each.index_variable), loop.index))
            if step.when:
                builder.add(ops.Branch(self._lower_value(step.when), loop.done_label, when=False))
            output = builder.declare_local("#output")
            self._lower_effect(step, output, loop.error_label)
            if step.name in self._context.read_variables:
                loop.store_result(Name(output))
            with builder.add_handler(loop.error_label):
                builder.add(ops.Catch(vertex.on_error))
                loop.record_failure()
        builder.add_label(end_label)
        loop.finish_loop(None if for_each.continue_on_error else TRUE)
        builder.add(ops.Assign(step.name, loop.results.value))
        self._store_status(
            step,
            make_record({"skipped": Literal(False), "failed": loop.failure_count, "errors": loop.errors}),
        )
        loop.release_results()

    def _lower_effect(self, step: Step, output: str | None, on_error: str | None) -> None:
        if step.body and output:
            self._call_body(step, step.body, output)
        elif step.activity:
            self.builder.add(
                self._context.build_call(
                    step.activity.name, step.options, self._lower_value(step.input), output
                )
            )
        if step.undo and output:
            self._push_undo(step, step.undo.name, Name(output), on_error)

    def _call_body(self, step: Step, body: Scope, output: str) -> None:
        lowering = _FlowLowering(f"{self.flow_id}#{step.name}", self._context, {})
        # A failure that ends the loop is compensated by the run, so that undos stay ordered across items.
        ends_loop = not (step.loop and step.loop.continue_on_error)
        operations = lowering.lower_scope(body, returns_errors=ends_loop)

        def is_outer(variable: str) -> bool:
            name = variable.removeprefix(STATUS_PREFIX)
            return name.isidentifier() and name not in body.steps and name not in lowering.builder.locals

        flow_input, operations = capture_outer_variables(operations, is_outer)
        flow = self._context.add_flow(lowering.flow_id, operations, lowering.builder.locals)
        self.builder.add(ops.CallFlow(flow, substitute_names(flow_input, self._trigger), output))
        if ends_loop:
            with self.builder.branch_if(Has(Name(output), "error")):
                self.builder.add(ops.Raise(make_select(output, "error")))
            self.builder.add(ops.Assign(output, make_select(output, "value")))

    def _push_undo(self, step: Step, activity: str, output: Name, on_error: str | None) -> None:
        builder = self.builder
        name = f"{self.flow_id}#{step.name}/undo"
        step_operation = ops.Step(step.name)
        undo = self._context.add_flow(
            name, (step_operation, self._context.build_call(activity, step.options, INPUT, None))
        )
        if not step.undo_input:
            builder.add(ops.PushUndo(undo, output))
            return
        # An error in undoInput is deferred: it is raised only if the step has to be undone.
        failing_undo = self._context.add_flow(f"{name}/failing", (step_operation, ops.Raise(INPUT)))
        flow_input = substitute_names(self._lower_value(step.undo_input), {step.name: output})
        error_label = builder.create_label()
        builder.add(ops.Catch(error_label), ops.PushUndo(undo, flow_input), ops.Catch(on_error))
        with builder.add_handler(error_label):
            builder.add(ops.PushUndo(failing_undo, ERROR))
