"""Compiles the invocation of a task's function: an inlined built-in route, an activity or a sub-flow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from streamflow._core.values.values import EvalError, describe_value
from streamflow.error_messages import ErrorMessage
from streamflow.expressions.tree import Expr, Literal, Name, make_record
from streamflow.languages.eventscript import drafts, http_client
from streamflow.languages.eventscript.builders import build_call, build_lookup, register_function
from streamflow.languages.eventscript.drafts import Draft, Value, to_expression
from streamflow.languages.eventscript.environment import Environment
from streamflow.languages.eventscript.flow_file import Task
from streamflow.languages.eventscript.mapping_values import parse_long
from streamflow.languages.eventscript.mappings import Mapper
from streamflow.languages.eventscript.variables import ORIGIN
from streamflow.program.ops import Branch, Call, CallFlow, Catch, Label, Note, Publish, Raise
from streamflow.program.retries import build_backoff, build_retry_time

PUBLISH = "simple.kafka.notification"

_OK = Literal(200)
_NO_HEADERS = Draft(exists=True)
_NOT_FORWARDED = ("topic", "partition", "version", "streamflow-http")


def _compile_no_op(mapper: Mapper, body: Value, headers: Value, failure_label: str, abort_label: str) -> None:
    mapper.set_reply(body, headers, _OK)


def _compile_exception_handler(
    mapper: Mapper, body: Value, headers: Value, failure_label: str, abort_label: str
) -> None:
    mapper.ops.append(Note("exception", to_expression(body)))
    mapper.set_reply(
        mapper.store_temporary(build_call("exception_report", to_expression(body))), _NO_HEADERS, _OK
    )


def _compile_resilience_handler(
    mapper: Mapper, body: Value, headers: Value, failure_label: str, abort_label: str
) -> None:
    version_format = mapper.environment.version_format
    decision = mapper.store_temporary(
        build_call("resilience", to_expression(body), build_retry_time(version_format))
    )
    mapper.emit_blocking_op(build_backoff(build_lookup(decision, "delay"), version_format))
    mapper.set_reply(build_lookup(decision, "result"), _NO_HEADERS, _OK)


@register_function("record")
def _build_record_metadata(headers: dict[str, Any], cid_header: str, cid: str) -> dict[str, Any]:
    if not headers.get("topic"):
        raise EvalError("Missing 'topic' header")
    if headers.get("subject"):
        raise EvalError("the 'subject' header is not supported: records are written as JSON or as bytes")
    partition = parse_long(headers["partition"].strip()) if "partition" in headers else None
    if partition is not None and partition < 0:
        raise EvalError(
            ErrorMessage(
                "the 'partition' header must be a non-negative integer, not {value}",
                value=describe_value(headers["partition"]),
            )
        )
    forwarded_headers = {
        name: value for name, value in headers.items() if name not in _NOT_FORWARDED and name[:3] != "my_"
    }
    if not all(isinstance(value, str) for value in (headers["topic"], *forwarded_headers.values())):
        raise EvalError("a secret cannot be published: only an activity can read it")
    return {
        "topic": headers["topic"],
        "partition": partition,
        "headers": {cid_header: cid, **forwarded_headers},
    }


def _compile_publish(
    mapper: Mapper, body: Value, headers: Value, failure_label: str, abort_label: str
) -> None:
    name = Literal(mapper.environment.properties.get_setting("kafka.correlation.id.header", "cid"))
    mapper.ops.append(Catch(failure_label))
    metadata = mapper.store_temporary(
        build_call("record", to_expression(headers), name, mapper.variables.get_reserved_value("cid"))
    )
    publish = Publish(
        build_lookup(metadata, "topic"),
        to_expression(body),
        Name("$key"),
        build_lookup(metadata, "headers"),
        build_lookup(metadata, "partition"),
    )
    mapper.ops += [publish, Catch(abort_label)]
    mapper.set_reply(Literal(None), _NO_HEADERS, _OK)


_INLINE_ROUTES: dict[str, Callable[[Mapper, Value, Value, str, str], None]] = {
    "no.op": _compile_no_op,
    "simple.exception.handler": _compile_exception_handler,
    "resilience.handler": _compile_resilience_handler,
    PUBLISH: _compile_publish,
}
BUILTIN_ROUTES = (*_INLINE_ROUTES, http_client.ROUTE)


def is_inline(route: str, environment: Environment) -> bool:
    """Return whether ``route`` is compiled inline. An activity overrides a built-in of the same name."""
    return route in _INLINE_ROUTES and route not in environment.activities


def can_fail(route: str, environment: Environment) -> bool:
    return route == PUBLISH or not is_inline(route, environment)


def compile_invocation(mapper: Mapper, task: Task, failure_label: str, abort_label: str) -> None:
    """Call ``task.route``. Its errors jump to ``failure_label``, later ones to ``abort_label``."""
    body, headers = mapper.take_arguments()
    environment = mapper.environment
    if is_inline(task.route, environment):
        _INLINE_ROUTES[task.route](mapper, body, headers, failure_label, abort_label)
        return
    origin = mapper.variables.require_variable(ORIGIN)
    result = mapper.allocate_temporary()
    reply = mapper.allocate_temporary()
    status = build_lookup(reply, "status")
    mapper.ops.append(Catch(failure_label))
    if task.sub_flow:
        timeout = Literal(task.ttl_ms) if task.ttl_ms else None
        mapper.emit_blocking_op(
            CallFlow(task.sub_flow, to_expression(body), result, reply, to_expression(headers), timeout)
        )
    else:
        idempotent = None
        if task.route == http_client.ROUTE and task.route not in environment.activities:
            environment.require_activity(task.route, http_client.create_http_client)
            idempotent = _is_idempotent_request(body)
        request_headers = _add_origin_headers(headers, task.route, origin)
        mapper.emit_blocking_op(
            Call(
                task.route,
                to_expression(body),
                result,
                reply,
                request_headers,
                idempotent=idempotent,
                late="ignore",
            )
        )
        success_label = mapper.create_label()
        reply_error = build_call("failed_reply", status, Name(result), Literal(task.name))
        mapper.ops += [
            Branch(build_call("lt", status, Literal(400)), success_label),
            Raise(reply_error),
            Label(success_label),
        ]
    mapper.ops.append(Catch(abort_label))
    mapper.set_reply(
        Name(result), build_call("defaultValue", build_lookup(reply, "headers"), make_record({})), status
    )


def _add_origin_headers(headers: Value, route: str, origin: Expr) -> Expr:
    origin_headers: dict[str, Value] = {
        "my_route": Literal(route),
        "my_trace_id": build_lookup(origin, "trace"),
        "my_trace_path": build_lookup(origin, "path"),
        "my_correlation_id": build_lookup(origin, "cid"),
    }
    if isinstance(headers, Draft):
        return to_expression(Draft(headers.entries | origin_headers, exists=True))
    return build_call("headers", headers, to_expression(Draft(origin_headers, exists=True)))


def _is_idempotent_request(request: Value) -> bool:
    """Return whether the HTTP method of ``request`` is idempotent. A non-constant method counts as POST."""
    method = drafts.read_path(request, [Literal("method")])
    if isinstance(method, Literal):
        return str(method.value).upper() in http_client.IDEMPOTENT_METHODS
    return isinstance(request, Draft) and "method" not in request.entries
