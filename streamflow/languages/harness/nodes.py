"""Lowers one node: its guard, inputs, execution, outputs and compensations."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from streamflow.activity_protocol import Retry
from streamflow.expressions.tree import (
    Expr,
    Literal,
    Lookup,
    Name,
    find_free_names,
    make_call,
    make_record,
    substitute_names,
)
from streamflow.languages.graph.expressions import (
    ABSENT,
    INPUT,
    NOW,
    TRUE,
    build_conjunction,
    build_disjunction,
    build_raise,
    is_set,
)
from streamflow.languages.graph.loops import LoopBuilder
from streamflow.languages.graph.model import VertexContext
from streamflow.languages.harness.deadlines import build_minimum, build_remaining_ms, has_passed
from streamflow.languages.harness.decisions import get_decision_event_type, get_decision_ports
from streamflow.languages.harness.deployment import NodeBinding
from streamflow.languages.harness.document import Document, Node
from streamflow.languages.harness.expressions import NULL, build_coalesce, build_condition
from streamflow.languages.harness.loops import add_exit_test, build_loop_outputs
from streamflow.languages.harness.markup import Element
from streamflow.languages.harness.output_types import get_checked_output_types
from streamflow.languages.harness.placement import Placement
from streamflow.languages.harness.references import build_field_lookup, build_input_value, get_loop_variable
from streamflow.languages.harness.retries import build_retry_policy, build_timeout_error, lower_attempts
from streamflow.languages.harness.subworkflows import Subworkflows
from streamflow.languages.harness.topology import Topology, get_handler_marker, get_route_variable
from streamflow.program import ops
from streamflow.program.builder import OperationBuilder

MAX_CONCURRENCY = 1000
"""The limit on one loop's concurrent iterations. `maxConcurrency` is an upper bound, so larger values are valid."""


def get_sink_variable(sink: str) -> str:
    return f"{sink}#inputs"


@dataclass(frozen=True, slots=True)
class LoweringContext:
    """The state that is shared by all nodes lowered into one flow."""

    builder: OperationBuilder
    document: Document
    topology: Topology
    subworkflows: Subworkflows
    bind_node: Callable[[Node], NodeBinding]
    lower_compensation: Callable[[Placement], ops.PushUndo]
    version_format: int


class NodeLowering:
    """Adds the operations that follow a node's `Step`.

    `enclosing_loop` is the loop whose iteration contains the node. `cutoff` is the first millisecond after the
    earliest timeout of the enclosing loops; the node's waits end at that time.
    """

    def __init__(
        self,
        context: LoweringContext,
        placement: Placement,
        vertex: VertexContext,
        enclosing_loop: LoopBuilder | None = None,
        cutoff: Expr | None = None,
    ) -> None:
        self._cutoff = cutoff
        self._context = context
        self._placement = placement
        self._vertex = vertex
        self._enclosing_loop = enclosing_loop
        self._builder = context.builder
        self._node = placement.node
        self._binding = context.bind_node(placement.node)
        self._timeout = placement.node.element.find_child("timeout")
        self._timeout_ms = max(1, self._timeout["duration"]) if self._timeout else None
        # Iterations run concurrently, so each keeps its outputs in a local variable until it has succeeded.
        self.outputs = Name(self._builder.declare_local("#outputs") if enclosing_loop else placement.node.id)

    def lower_node(self, on_success: Callable[[], None] = lambda: None) -> None:
        builder = self._builder
        node = self._node
        skipped_label = builder.create_label()
        for guard in node.element.find_all("guard"):
            builder.add(ops.Branch(build_condition(guard["when"]), skipped_label, when=False))
        inputs = self._lower_inputs()
        if rejection := self._binding.rejection:
            builder.add(build_raise(rejection.code, rejection.message, 500, "unauthorized"))
        resources = self._binding.context.get("resources", {}).values()
        with lower_attempts(
            builder,
            node,
            on_error=self._vertex.on_error,
            skipped_label=skipped_label,
            engine_retries=node.calls_activity and node.type != "human",
            has_credentials=node.calls_activity and any("credential" in resource for resource in resources),
            version_format=self._context.version_format,
        ):
            self._lower_execution(inputs)
        self._bind_outputs_and_push_undos()
        on_success()
        with builder.add_handler(skipped_label):
            builder.add(ops.Note("skipped", Literal({})))
            if not self._enclosing_loop:
                builder.add(ops.Assign(node.id, ABSENT))

    def _lower_inputs(self) -> Expr:
        node = self._node
        ports: dict[str, Expr] = {}
        for name, port in node.inputs.items():
            value = build_input_value(node, name)
            missing = f'the required input "{name}" of "{node.id}" has no value'
            ports[name] = (
                make_call("harness.required", value, Literal(missing))
                if port["required"]
                else build_coalesce(value, ABSENT)
            )
        if node.type == "source" and not ports:
            return INPUT
        if node.type != "sink" and (
            not ports or (node.calls_activity and node.type != "human" and not self._binding.rejection)
        ):
            return make_record(ports)
        variable = (
            get_sink_variable(node.id)
            if node.type == "sink"
            else self._builder.declare_local(f"{node.id}#given")
        )
        self._builder.add(ops.Assign(variable, make_record(ports)))
        return Name(variable)

    def _lower_execution(self, inputs: Expr) -> None:
        node = self._node
        if node.type == "human":
            self._lower_human_decision(inputs)
        elif node.calls_activity:
            self._lower_activity_call(inputs)
        elif node.type == "subworkflow":
            self._lower_subworkflow(inputs)
        elif wait := node.element.find_child("wait"):
            self._lower_wait(wait, inputs)
        elif node.loop and self._placement.body:
            self._lower_loop(node.loop, self._placement.body)
        else:
            if node.type == "decision":
                self._lower_decision()
            self._copy_to_outputs(INPUT if node.type == "source" else inputs)

    def _copy_to_outputs(self, values: Expr) -> None:
        """Assign each output port the field of `values` that has the same name."""
        if self._node.outputs or self._enclosing_loop or self._placement.undos:
            ports = {name: Lookup(values, (Literal(name),)) for name in self._node.outputs}
            self._builder.add(ops.Assign(self.outputs.name, make_record(ports)))

    def _bind_outputs_and_push_undos(self) -> None:
        builder = self._builder
        node = self._node
        outputs = self.outputs
        computed = {name: port for name, port in node.outputs.items() if port["value"] or port["default"]}
        checked_types = get_checked_output_types(node)
        may_fail = checked_types or any(port["value"] for port in computed.values())
        error_label = builder.create_label() if self._placement.undos and may_fail else None
        if error_label:
            builder.add(ops.Catch(error_label))
        if checked_types:
            checked_outputs = make_call(
                "harness.checked", build_field_lookup(outputs), Literal(checked_types), Literal(node.id)
            )
            builder.add(ops.Assign(outputs.name, checked_outputs))
        for name, port in computed.items():
            value = (
                substitute_names(port["value"], {node.id: outputs})
                if port["value"]
                else build_field_lookup(outputs, name)
            )
            builder.add(
                ops.Assign(outputs.name, build_coalesce(value, port["default"] or NULL), (Literal(name),))
            )
        if error_label:
            # The effect has occurred, so it needs its undos even if evaluating an output fails.
            builder.add(ops.Catch(self._vertex.on_error))
            with builder.add_handler(error_label):
                self._push_undos()
                builder.add(ops.Raise(Name("$error")))
        self._push_undos()

    def _push_undos(self) -> None:
        if self._enclosing_loop:
            self._builder.add(ops.Assign(self._node.id, self.outputs))
        for edge, compensator in reversed(self._placement.undos):
            with self._builder.branch_if(edge["condition"] and build_condition(edge["condition"])):
                self._builder.add(self._context.lower_compensation(compensator))

    def _mark_cancellable(self) -> None:
        """Allow cancelling the node. `Cancel` selects by step name, so a node with several placements is exempt."""
        forward_placements = [
            placement
            for placement in self._context.topology.placements.by_node[self._node.id]
            if "undo" not in placement.roles
        ]
        if not self._vertex.is_stopped or len(forward_placements) > 1 or self._placement.role == "handler":
            return
        if self._vertex.cancellable_variable:
            self._builder.add(ops.Assign(self._vertex.cancellable_variable, TRUE))
        if self._vertex.cancellable_variable or self._context.subworkflows.can_interrupt(self._node):
            self._vertex.cancellable_steps.append(self._node.id)

    def _lower_activity_call(self, inputs: Expr) -> None:
        builder = self._builder
        node = self._node
        binding = self._binding
        assert binding.activity
        interruptible = self._context.subworkflows.can_interrupt(node)
        if interruptible:
            self._mark_cancellable()
        skips_on_timeout = self._timeout and self._timeout["onTimeout"] == "skip"
        discards_late_result = (
            skips_on_timeout or self._vertex.is_racing or (self._vertex.is_stopped and not self._timeout)
        )
        reply = builder.declare_local("#reply") if binding.model else None
        if binding.model:
            builder.add(ops.Note("inference", Literal(binding.model)))
        builder.add(
            ops.Call(
                binding.activity,
                inputs,
                self.outputs.name,
                reply,
                context=Literal(binding.context) if binding.context else None,
                retry=build_retry_policy(node) if node.type != "human" else Retry(attempts=1),
                timeout_ms=self._timeout_ms,
                idempotent=None if node.is_idempotent else False,
                late="ignore" if interruptible and discards_late_result else "flag",
            )
        )
        if reply:
            reply_model = Lookup(Name(reply), (Literal("headers"), Literal("model")))
            with builder.branch_if(is_set(reply_model)):
                builder.add(ops.Note("inference", make_record({"answered_by": reply_model})))

    def _lower_human_decision(self, inputs: Expr) -> None:
        builder = self._builder
        node = self._node
        ports = Literal(get_decision_ports(node))
        decided_label = builder.create_label()
        deadline = self._store_deadline()
        if node.calls_activity:
            self._lower_activity_call(inputs)
            builder.jump_if(make_call("harness.answers", self.outputs, ports), decided_label)
            builder.add(ops.Assign(self.outputs.name, ABSENT))
            if self._vertex.exit_label:
                builder.jump_if(self._vertex.is_stopped, self._vertex.exit_label)
        event = get_decision_event_type(self._context.document.id, node.id)
        detail = {
            "node": node.id,
            "name": node.element["name"] or node.id,
            "event": event,
            "outputs": ports.value,
        }
        decision = Name(builder.declare_local("#decision"))
        wait = ops.Wait(
            events=(event,),
            condition=make_call("harness.decides", decision, ports),
            into=decision.name,
            label="human",
            needs_attention=True,
            detail=make_record(
                {**{name: Literal(value) for name, value in detail.items()}, "inputs": inputs}
            ),
        )
        self._add_wait(deadline, wait)
        self._copy_to_outputs(decision)
        builder.add(ops.Assign(decision.name, ABSENT), ops.Label(decided_label))

    def _store_deadline(self) -> Expr | None:
        if not self._timeout:
            return None
        variable = self._builder.declare_local(f"{self._node.id}#deadline")
        self._builder.add(ops.Assign(variable, make_call("_+_", NOW, Literal(self._timeout_ms))))
        return Name(variable)

    def _add_wait(self, deadline: Expr | None, wait: ops.Wait) -> None:
        timeout_label = self._builder.create_label()
        self._mark_cancellable()
        timeout_ms = build_remaining_ms(build_minimum(deadline, self._cutoff))
        self._builder.add(
            replace(wait, timeout_ms=timeout_ms, on_timeout=timeout_label if timeout_ms else None)
        )
        with self._builder.add_handler(timeout_label):
            self._exit_if_past_cutoff()
            self._builder.add(build_timeout_error(self._node, self._context.version_format))

    def _exit_if_past_cutoff(self) -> None:
        if self._vertex.exit_label:
            self._builder.jump_if(has_passed(self._cutoff), self._vertex.exit_label)

    def _lower_wait(self, wait: Element, inputs: Expr) -> None:
        builder = self._builder
        if wait["event"]:
            self._add_wait(self._store_deadline(), ops.Wait(events=(wait["event"],), into=self.outputs.name))
            return
        if wait["until"]:
            self._add_wait(
                self._store_deadline(), ops.Wait(condition=self._build_until_condition(wait["until"]))
            )
        else:
            limit_ms = self._timeout["duration"] if self._timeout else wait["duration"]
            self._mark_cancellable()
            until = make_call("_+_", NOW, Literal(min(wait["duration"], limit_ms)))
            builder.add(ops.Sleep(build_minimum(until, self._cutoff) or until))
            self._exit_if_past_cutoff()
            if limit_ms < wait["duration"]:
                builder.add(build_timeout_error(self._node, self._context.version_format))
        self._copy_to_outputs(inputs)

    def _build_until_condition(self, awaited: Expr) -> Expr:
        """Build the wait's condition. An evaluation error counts as false while a referenced node is unfinished."""
        referenced_nodes = dict.fromkeys(
            name.name for name in find_free_names(awaited) if name.name in self._context.document.nodes
        )
        pending = build_disjunction(*(make_call("!_", is_set(Name(name))) for name in referenced_nodes))
        lenient = make_call("@or_else", build_condition(awaited), Literal(False))
        return (
            make_call("_?_:_", pending, lenient, build_condition(awaited))
            if pending
            else build_condition(awaited)
        )

    def _lower_decision(self) -> None:
        builder = self._builder
        node = self._node
        chosen_label = builder.create_label()
        route = get_route_variable(node.id)
        for case in node.routes:
            with builder.branch_if(case["when"] and build_condition(case["when"])):
                builder.add(ops.Assign(route, Literal(case["to"])), ops.Jump(chosen_label))
        builder.add(build_raise("HX-4103", f'no case of "{node.id}" is true, and it has no <otherwise>'))
        builder.add(ops.Label(chosen_label), ops.Note("decision", make_record({"to": Name(route)})))

    def _lower_subworkflow(self, inputs: Expr) -> None:
        subworkflows = self._context.subworkflows
        node = self._node
        target = subworkflows.targets[node]
        if isinstance(target, str):
            self._builder.add(build_raise("HX-4109", target, 500, "not_found"))
            return
        timeout_ms: Expr | None = Literal(self._timeout_ms) if self._timeout else None
        if subworkflows.can_interrupt(node):
            self._mark_cancellable()
            timeout_ms = build_minimum(timeout_ms, build_remaining_ms(self._cutoff))
        result = Name(self._builder.declare_local("#result"))
        self._builder.add(ops.CallFlow(target.id, inputs, result.name, timeout_ms=timeout_ms))
        self._copy_to_outputs(result)
        for sink in target.nodes.values():
            for name in (name for name in sink.inputs if sink.type == "sink" and name in node.outputs):
                value = Lookup(result, (Literal(sink.id), Literal(name)))
                self._builder.add(ops.Assign(self.outputs.name, value, (Literal(name),), absent="skip"))

    def _lower_loop(self, element: Element, body: Placement) -> None:
        builder = self._builder
        node = self._node
        vertex = self._vertex
        policy = element["onItemFailure"]
        kind = element["kind"]
        deadline = self._store_deadline()
        cutoff = build_minimum(deadline and make_call("_+_", deadline, Literal(1)), self._cutoff)
        overdue = has_passed(cutoff)
        placement_index = self._context.topology.placements.by_node[node.id].index(self._placement)
        loop = LoopBuilder(
            builder,
            f"{node.id}#{placement_index}",
            vertex,
            continue_on_error=policy == "continue",
            outer_loop=self._enclosing_loop,
        )
        # All instances of a nested loop share the body's variable, so each instance restores its latest value.
        latest = (
            loop.create_shared_variable("latest")
            if self._enclosing_loop and kind in ("while", "until")
            else None
        )
        if kind == "forEach":
            loop.load_items(
                element["over"],
                element["maxIterations"],
                "maxIterations",
                type_error_code="HX-4106",
                limit_error_code="HX-4104",
            )
        concurrency = min(element["maxConcurrency"], MAX_CONCURRENCY) if kind in ("forEach", "times") else 1
        with loop.schedule_iterations(concurrency) as exit_label:
            builder.jump_if(overdue, exit_label)
            if latest:
                builder.add(ops.Assign(body.node.id, latest.value))
            add_exit_test(builder, element, loop, exit_label)
        with builder.add_out_of_line(), loop.define_iteration(ops.Step(body.node.id, loop.error_label)):
            builder.add(ops.Assign(builder.declare_local(get_loop_variable(element["indexVar"])), loop.index))
            builder.add(
                ops.Assign(
                    builder.declare_local(get_loop_variable(element["var"])),
                    loop.item if kind == "forEach" else loop.index,
                )
            )
            if latest:
                builder.add(ops.Assign(body.node.id, latest.value))
            body_lowering = self._create_inner_lowering(body, loop, loop.error_label, cutoff)

            def store_outputs() -> None:
                if node.outputs:
                    loop.store_result(body_lowering.outputs)
                if latest:
                    builder.add(latest.build_assignment(body_lowering.outputs))

            body_lowering.lower_node(store_outputs)
            with builder.add_handler(loop.error_label):
                builder.add(ops.Catch(loop.done_label))
                loop.record_failure()
                self._lower_error_handlers(body, loop, cutoff)
        raise_condition = {
            "fail": TRUE,
            "continue": make_call("_==_", loop.failure_count, loop.index),
            "break": None,
        }[policy]
        loop.finish_loop(
            raise_condition and build_conjunction(raise_condition, overdue and make_call("!_", overdue))
        )
        self._exit_if_past_cutoff()
        if deadline:
            with builder.branch_if(overdue):
                builder.add(build_timeout_error(node, self._context.version_format))
        builder.add(ops.Assign(self.outputs.name, build_loop_outputs(node, body.node, loop)))
        loop.release_results()

    def _create_inner_lowering(
        self, placement: Placement, loop: LoopBuilder, on_error: str, cutoff: Expr | None
    ) -> NodeLowering:
        vertex = replace(
            self._vertex, on_error=on_error, exit_label=loop.done_label, cancellable_variable=None
        )
        return NodeLowering(self._context, placement, vertex, loop, cutoff)

    def _lower_error_handlers(self, failing: Placement, loop: LoopBuilder, cutoff: Expr | None) -> None:
        """Lower the error edges of the node `failing` inside an iteration of `loop`."""
        builder = self._builder
        for edge, handler in failing.handlers:
            error_label = builder.create_label()
            with builder.branch_if(edge["condition"] and build_condition(edge["condition"])):
                builder.add(ops.Step(handler.node.id, error_label))
                self._create_inner_lowering(handler, loop, error_label, cutoff).lower_node()
                builder.add(ops.Assign(get_handler_marker(handler.node.id), TRUE), ops.Catch(loop.done_label))
                with builder.add_handler(error_label):
                    self._lower_error_handlers(handler, loop, cutoff)
