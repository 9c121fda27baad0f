"""Lowers edge segments: the cloud side and the edge side of the dispatch protocol.

The cloud publishes to ``edge.<alias>.work``: first the dispatch of a graph, then each event that the graph
waits for. The edge publishes to ``edge.reports``: each event that it emits, and the graph's result. The cloud
stores one entity per outstanding dispatch, so a duplicate or late result is dead-lettered.

An app without Kafka has no remote edges. The edge flows are then colocated with the cloud flows, and both
sides communicate through internal events.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from streamflow._core.values.values import describe_value
from streamflow.definitions.documents import Map
from streamflow.error_messages import ErrorMessage, render_message
from streamflow.expressions.tree import Expr, Literal, Lookup, Name, make_call, make_record, make_select
from streamflow.findings import Findings, suggest_name
from streamflow.languages.process import times
from streamflow.languages.process.catalog import Catalog
from streamflow.languages.process.model import Node, Process
from streamflow.languages.process.parser import NAME, NAME_HINT
from streamflow.languages.process.step import Step
from streamflow.program import ops
from streamflow.program.edge_events import REPORTS_EVENT_TYPE, get_work_event_type
from streamflow.program.library.builders import (
    ERROR,
    EXISTS,
    INPUT,
    KEY,
    NOW,
    NULL,
    build_raise_op,
    define_function,
    generate_id,
    get_wall_ms,
    is_null,
    make_error,
    prepend_prefix,
    select_input,
)
from streamflow.program.library.shapes import validate_against_shape
from streamflow.program.model import EntityKind, EventType, Flow, Program, Trigger

PAUSED = "awaiting_reconciliation"
RUNNING = "running"
DISPATCH = Name("#dispatch")
"""The dispatch id of an edge run, shared by its flows. Null if the run was started on the edge."""

# These flow ids, event types and variable names are persisted, so the strings must not change.
_REPORTED = "#edge.reported"
_FORWARDED = "#edge.forwarded"
_OPEN = "#edge.open"
_CLOSE = "#edge.close"
_RECEIVE = "#edge.receive"
_ROUTE = "#edge.route"
_SERVE = "#edge.serve"
_ABANDON = "#edge.abandon"
_ENTITY = "#dispatch"
_DISPATCH_ID = Name("#sent")
_DEADLINE = Name("#until")
_RECEIVED = Name("#heard")
_TYPE = Name("#type")
_RESULT = Name("#result")


def get_flow_id(process: Process, segment: Node | None) -> str:
    return f"{process.key}#{segment.id if segment else ''}"


def resolve_edge_aliases(
    process: Process, segment: Node | None, catalog: Catalog, findings: Findings
) -> list[str]:
    """Return the edges that may run ``segment``, or the entire ``process`` if ``segment`` is ``None``."""
    binding_fields = _get_binding_fields(process, segment)
    alias = binding_fields.get("target_binding_alias")
    location = binding_fields.get_location("target_binding_alias")
    anchor = segment.build_anchor("target_binding_alias") if segment else process.anchor
    if isinstance(alias, str) and "{{" in alias:
        if not catalog.edges:
            message = f'the templated target_binding_alias "{alias}" requires catalog.edges'
            findings.error(
                "publish.placement", location, message, "add catalog.edges to streamflow.yaml", anchor
            )
        return catalog.edges
    if isinstance(alias, str) and NAME.fullmatch(alias) and alias in (catalog.edges or [alias]):
        return [alias]
    if alias is not None:
        hint = suggest_name(alias, catalog.edges) if catalog.edges else NAME_HINT
        message = f'target_binding_alias references the unknown edge "{alias}"'
        findings.error("publish.placement", location, message, hint, anchor)
    return []


def _get_binding_fields(process: Process, segment: Node | None) -> Map:
    return segment.fields if segment and "target_binding_alias" in segment.fields else process.document


# Cloud side


def lower_edge_segment(step: Step) -> list[ops.Op]:
    """Lower the dispatch of a segment and the wait for its result. An edge process is a single segment."""
    process = step.scope.process
    inner = step.scope.segment_scopes[step.node]
    segment = step.node if step.node in process.nodes else None
    alias = step.get_value_from(_get_binding_fields(process, segment), "target_binding_alias")
    work = (
        get_work_event_type(str(alias.value))
        if isinstance(alias, Literal)
        else _resolve_work_event(alias, Literal(inner.catalog.edges))
    )
    running, paused, received, report, expired = (step.create_label() for _ in range(5))
    restart = step.create_label()
    done = step.create_label()
    status = make_select(_RECEIVED, "status")
    timeout_ms = step.get_timeout_ms()
    start = {
        "dispatch": _DISPATCH_ID,
        "flow": Literal(get_flow_id(process, segment)),
        "input": validate_against_shape(NULL, step.get_value("input", {}), Literal("input"))
        if segment
        else INPUT,
        "expires_ms": times.compute_deadline_ms(get_wall_ms(), timeout_ms),
    }
    wait = ops.Wait(
        (_REPORTED, *dict.fromkeys(inner.forwarded_events)),
        make_call(
            "_||_",
            make_call("_!=_", _TYPE, Literal(_REPORTED)),
            make_call("_==_", make_select(_RECEIVED, "dispatch"), _DISPATCH_ID),
        ),
        _RECEIVED.name,
        _TYPE.name,
    )
    return [
        ops.Assign(_DISPATCH_ID.name, generate_id()),
        ops.Assign("#start", make_record(start)),
        ops.Assign("#to", Literal(work) if isinstance(work, str) else work),
        ops.PushUndo(_ABANDON, _DISPATCH_ID),
        ops.Ask(_OPEN, make_record({"dispatch": _DISPATCH_ID, "to": Name("#to")}), KEY),
        ops.Emit(work, Name("#start")),
        ops.Label(restart),
        ops.Assign("#paused", NULL),
        ops.Assign(_DEADLINE.name, times.compute_deadline_ms(get_wall_ms(), timeout_ms)),
        ops.Label(running),
        ops.Branch(is_null(Name("#paused")), paused, when=False),
        replace(
            wait,
            timeout_ms=times.compute_remaining_ms(NOW, _DEADLINE),
            on_timeout=expired,
            label="edge",
            detail=alias,
        ),
        ops.Jump(received),
        ops.Label(paused),
        replace(wait, label=PAUSED, detail=Name("#paused"), needs_attention=True),
        ops.Label(received),
        ops.Branch(make_call("_==_", _TYPE, Literal(_REPORTED)), report),
        ops.Emit(work, _build_forwarded_event(_DISPATCH_ID, _TYPE, _RECEIVED, Name("$run"))),
        ops.Jump(running),
        ops.Label(expired),
        ops.Ask(_CLOSE, _DISPATCH_ID, KEY),
        *step.build_recovery_ops(
            step.build_timeout_error(ErrorMessage("timed out waiting for the edge's result")),
            "on_timeout",
            "on_failure",
        ),
        ops.Label(report),
        ops.Branch(make_call("_==_", status, Literal("completed")), done),
        ops.Branch(make_call("_==_", status, Literal(RUNNING)), restart),
        ops.Assign("#paused", make_select(_RECEIVED, "data")),
        ops.Branch(make_call("_==_", status, Literal(PAUSED)), paused),
        ops.Catch(None),
        *step.build_recovery_ops(make_select(_RECEIVED, "data"), "on_failure"),
        ops.Label(done),
        *(
            step.store_result(make_select(_RECEIVED, "data"))
            if segment
            else [ops.End(make_select(_RECEIVED, "data"))]
        ),
    ]


def build_cloud_program(version_format: int) -> Program:
    def build_use_op(dispatch: Expr, *, create: bool) -> ops.Op:
        return ops.Use(_ENTITY, prepend_prefix("edge/", dispatch), create=create)

    late_message = ErrorMessage(
        "no run waits for this report: the run has timed out or ended, or the report is a duplicate"
    )
    receive_ops = [
        ops.Branch(make_call("_==_", select_input("status"), Literal("event")), "event"),
        build_use_op(select_input("dispatch"), create=False),
        ops.Branch(EXISTS, "awaited"),
        build_raise_op("late_result", Literal(render_message(late_message, version_format))),
        ops.Label("awaited"),
        ops.Emit(_REPORTED, INPUT),
        ops.Branch(make_call("@in", select_input("status"), Literal([PAUSED, RUNNING])), "done"),
        ops.Drop(),
        ops.Jump("done"),
        ops.Label("event"),
        ops.Emit(select_input("type"), select_input("data")),
        ops.Label("done"),
    ]
    open_ops = [
        build_use_op(select_input("dispatch"), create=True),
        ops.Assign("$fields", select_input("to"), (Literal("to"),)),
    ]
    return Program(
        flows=[
            Flow(_OPEN, open_ops, atomic=True),
            Flow(_CLOSE, [build_use_op(INPUT, create=False), ops.Drop()], atomic=True),
            Flow(_ABANDON, [ops.Step("abandon"), ops.Ask(_CLOSE, INPUT, KEY)], announces=False),
            Flow(_RECEIVE, receive_ops, atomic=True),
        ],
        triggers=[Trigger(REPORTS_EVENT_TYPE, _RECEIVE, "the edges")],
        entities={_ENTITY: EntityKind()},
        events={_REPORTED: EventType(internal=True)},
    )


# Edge side


def build_wait_ops(step: Step, wait: ops.Wait) -> list[ops.Op]:
    """Build ``wait`` for the step's site. On an edge, the event is local or forwarded by the cloud run."""
    if step.scope.site == "cloud":
        return [wait]
    event = wait.events[0]
    data = Name(str(wait.into))
    local = step.create_label()
    step.scope.forwarded_events.append(event)
    forwarded = make_call("_==_", _TYPE, Literal(_FORWARDED))
    condition = make_call(
        "_?_:_",
        forwarded,
        _is_for_dispatch(data, DISPATCH, Literal(event), Literal(bool(wait.condition))),
        wait.condition or Literal(True),
    )
    events = (_FORWARDED, event) if step.scope.site == "edge" else (_FORWARDED,)
    return [
        replace(wait, events=events, condition=condition, type_into=_TYPE.name),
        ops.Branch(forwarded, local, when=False),
        ops.Assign(data.name, make_select(data, "data")),
        ops.Label(local),
    ]


def build_emit_ops(step: Step, emit: ops.Emit) -> list[ops.Op]:
    """Build ``emit`` for the step's site. An edge publishes the event locally and reports it to the cloud."""
    if step.scope.site != "edge":
        return [emit]
    event = Literal(emit.type) if isinstance(emit.type, str) else emit.type
    return [emit, _build_upstream_emit(event, emit.data, emit.key)]


def build_status_report_ops(step: Step, status: str, data: Expr) -> list[ops.Op]:
    if step.scope.site == "cloud":
        return []
    local = step.create_label()
    return [ops.Branch(is_null(DISPATCH), local), _build_report_op(DISPATCH, status, data), ops.Label(local)]


def _build_report_op(dispatch: Expr, status: str, data: Expr) -> ops.Op:
    return ops.Emit(
        REPORTS_EVENT_TYPE, make_record({"dispatch": dispatch, "status": Literal(status), "data": data})
    )


def _build_upstream_emit(event: Expr, data: Expr, key: Expr | None = None) -> ops.Op:
    return ops.Emit(
        REPORTS_EVENT_TYPE, make_record({"status": Literal("event"), "type": event, "data": data}), key
    )


def _build_error_record(*names: str) -> Expr:
    return make_record(
        {name: Lookup(ERROR, (Literal(name),)) for name in ("code", "message", "step", *names)}
    )


def build_edge_program(edges: list[str], flows: list[str], version_format: int) -> Program:
    """Build the program that consumes the work topics of ``edges`` and dispatches to the ids in ``flows``."""
    dispatch = select_input("dispatch")
    expired_message = ErrorMessage("the segment's timeout_seconds expired before the edge received it")
    route_ops = [
        ops.Branch(is_null(Lookup(INPUT, (Literal("flow"),), NULL)), "event"),
        ops.Branch(_has_expired(INPUT, get_wall_ms()), "expired"),
        ops.Send(_SERVE, INPUT),
        ops.End(),
        ops.Label("expired"),
        build_raise_op("expired", Literal(render_message(expired_message, version_format))),
        ops.Label("event"),
        ops.Emit(_FORWARDED, INPUT),
    ]
    serve_ops: list[ops.Op] = [
        ops.Step("serve", on_error="failed"),
        ops.Assign(DISPATCH.name, dispatch),
        ops.PushUndo(f"{_SERVE} stopped", dispatch),
    ]
    for flow in flows:
        serve_ops += [
            ops.Branch(make_call("_==_", select_input("flow"), Literal(flow)), f"not {flow}", when=False),
            ops.CallFlow(flow, select_input("input"), _RESULT.name),
            ops.Jump("completed"),
            ops.Label(f"not {flow}"),
        ]
    serve_ops += [
        build_raise_op(
            "unknown_segment",
            prepend_prefix("the edge's version of the app does not have ", select_input("flow")),
            404,
        ),
        ops.Label("completed"),
        _build_report_op(dispatch, "completed", _RESULT),
        ops.End(),
        ops.Label("failed"),
        ops.Catch(None),
        _build_report_op(dispatch, "failed", _build_error_record("status")),
    ]
    stopped = Literal({"code": "edge_stopped", "message": "the run on the edge was stopped", "status": 500})
    return Program(
        flows=[
            Flow(_ROUTE, route_ops, atomic=True),
            Flow(_SERVE, serve_ops, shared=frozenset({DISPATCH.name}), announces=False),
            Flow(
                f"{_SERVE} stopped",
                [ops.Step("report"), _build_report_op(INPUT, "failed", stopped)],
                announces=False,
            ),
        ],
        triggers=[Trigger(get_work_event_type(edge), _ROUTE, f"the edge {edge}") for edge in edges],
        events={_FORWARDED: EventType(internal=True)},
    )


def build_local_start_flow(process: Process) -> Flow:
    """Build the flow that runs ``process`` for a local edge event and reports the outcome to the cloud."""
    body = [
        ops.Step(process.key, on_error="failed"),
        ops.Assign(DISPATCH.name, NULL),
        ops.CallFlow(get_flow_id(process, None), INPUT, _RESULT.name),
        _build_upstream_emit(Literal(f"{process.key}.completed"), _RESULT),
        ops.End(_RESULT),
        ops.Label("failed"),
        ops.Catch(None),
        _build_upstream_emit(Literal(f"{process.key}.failed"), _build_error_record()),
        ops.Raise(ERROR),
    ]
    return Flow(process.key, body, process.location, shared=frozenset({DISPATCH.name}))


@define_function("process.work_event")
def _resolve_work_event(alias: Any, edges: list[str]) -> str:
    if alias not in edges:
        raise make_error("unknown_edge", f"the catalog has no edge {describe_value(alias)}", 404)
    return get_work_event_type(alias)


@define_function("process.forwarded")
def _build_forwarded_event(dispatch: str, event: str, data: Any, run: str) -> Any:
    return {"dispatch": dispatch, "type": event, "data": data, "run": run}


@define_function("process.is_mine")
def _is_for_dispatch(forwarded: dict[str, Any], dispatch: Any, event: str, by_run: bool) -> bool:
    """Return whether ``forwarded`` matches ``dispatch`` and ``event`` and, if ``by_run``, the cloud run."""
    data = forwarded["data"]
    run = forwarded["run"]
    is_for_other_run = by_run and isinstance(data, dict) and data.get("run", run) != run
    return forwarded["dispatch"] == dispatch and forwarded["type"] == event and not is_for_other_run


@define_function("process.has_expired")
def _has_expired(work: dict[str, Any], now_ms: int) -> bool:
    return work["expires_ms"] is not None and now_ms > work["expires_ms"]
