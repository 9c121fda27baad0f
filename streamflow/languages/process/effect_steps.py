"""Lowers the steps with external effects: commands, operations, integrations, settings, accounts, alerts."""

from __future__ import annotations

from streamflow._core.values.values import describe_value
from streamflow.definitions.documents import Map, strip_locations
from streamflow.error_messages import ErrorMessage
from streamflow.expressions.tree import Expr, Literal, Name, make_call, make_record, make_select
from streamflow.findings import suggest_name
from streamflow.languages.process import times
from streamflow.languages.process.catalog import Binding
from streamflow.languages.process.step import Step, StepConfigError
from streamflow.languages.process.templates import join_as_text
from streamflow.program import ops
from streamflow.program.library import accounts, alerts, commands, devices
from streamflow.program.library.amounts import validate_amount
from streamflow.program.library.builders import ERROR, NULL, generate_id
from streamflow.program.library.shapes import Shape, validate_against_shape

_INVOCATION = Name("#invocation")
_RESPONSE = Name("#response")
_REPLY = Name("#reply")


def lower_invoke_command(step: Step) -> list[ops.Op]:
    def lower_command(command: commands.Command) -> list[ops.Op]:
        _check_input(step, "command_key", "input", command.input)
        timeout_ms = step.get_timeout_ms(default=command.timeout_seconds)
        body, identifier = commands.build_invoke_ops(
            command, step.require_value("device"), step.get_value("input", {}), timeout_ms
        )
        if not command.activity:
            step.scope.emits.append(command.event)
        return [*body, ops.Assign(_INVOCATION.name, identifier)]

    waits = step.fields.get("wait", False)
    if type(waits) is not bool:
        raise StepConfigError(
            step.fields.get_location("wait"),
            ErrorMessage(
                "wait must be true or false, not {value}", value=describe_value(strip_locations(waits))
            ),
        )
    body = [
        *step.lower_catalog_reference("command_key", step.scope.catalog.commands, "command", lower_command)
    ]
    body += step.store_result(_INVOCATION)
    return (
        body + _build_command_wait(step, _INVOCATION, step.get_timeout_ms("wait_timeout_seconds"))
        if waits
        else body
    )


def lower_wait_command(step: Step) -> list[ops.Op]:
    invocation = step.get_identifier("invocation_id", "invocation_var", "command_invocation_id")
    return _build_command_wait(step, invocation, step.get_timeout_ms())


def _build_command_wait(step: Step, invocation: Expr, timeout_ms: Expr) -> list[ops.Op]:
    contract = step.get_value("success_states"), step.get_value("failure_states")
    body, wait_result = commands.build_wait_ops(invocation, *contract, timeout_ms)
    outcome = make_select(wait_result, "outcome")
    error = step.build_error(make_select(wait_result, "error"))
    expired = step.create_label()
    return [
        *body,
        *step.store_result(make_select(wait_result, "report"), "report_var"),
        ops.Branch(make_call("_==_", outcome, Literal("success")), step.get_target_label("next")),
        ops.Branch(make_call("_==_", outcome, Literal("timeout")), expired),
        *step.build_recovery_ops(error, "on_failure", "on_timeout"),
        ops.Label(expired),
        *step.build_recovery_ops(error, "on_timeout", "on_failure"),
    ]


def lower_invoke_operation(step: Step) -> list[ops.Op]:
    bindings = step.scope.catalog.operations
    headers = make_record({"invocation_id": _INVOCATION})
    calls = step.lower_catalog_reference(
        "operation_key",
        bindings,
        "operation",
        lambda bound: _build_activity_call(step, bound, "operation_key", "input", headers),
    )
    return [ops.Assign(_INVOCATION.name, generate_id()), *calls, *step.store_result(_INVOCATION)]


def lower_invoke_integration(step: Step) -> list[ops.Op]:
    bindings = step.scope.catalog.integrations
    calls = step.lower_catalog_reference(
        "binding_key",
        bindings,
        "integration",
        lambda bound: _build_activity_call(step, bound, "binding_key", "payload", None),
    )
    return [*calls, *step.store_result(_RESPONSE)]


def _build_activity_call(
    step: Step, binding: Binding, key: str, name: str, headers: Expr | None
) -> list[ops.Op]:
    _check_input(step, key, name, binding.input)
    timeout_ms = None
    if "timeout_seconds" in step:
        if not isinstance(seconds := step.require_number("timeout_seconds", times.convert_to_ms), Literal):
            raise StepConfigError(
                step.fields.get_location("timeout_seconds"),
                ErrorMessage(
                    "timeout_seconds of an activity must be a constant, not the template {value}",
                    value=describe_value(strip_locations(step.fields["timeout_seconds"])),
                ),
            )
        timeout_ms = max(1, times.convert_to_ms(seconds.value))
    body = validate_against_shape(Literal(binding.input), step.get_value(name, {}), Literal(f"the {name}"))
    context = None if binding.stub is None else Literal({"stub": binding.stub})
    status = make_select(_REPLY, "status")
    failed = step.create_label()
    done = step.create_label()
    error_fields = {
        "code": join_as_text(status),
        "message": join_as_text(Literal(f"{binding.activity} answered "), status),
    }
    return [
        ops.Catch(failed),
        ops.Call(
            binding.activity, body, _RESPONSE.name, _REPLY.name, headers, context, timeout_ms=timeout_ms
        ),
        ops.Branch(make_call("_<_", status, Literal(400)), done),
        ops.Raise(make_record(error_fields | {"status": status})),
        ops.Label(failed),
        ops.Catch(step.handler_label),
        ops.Branch(
            make_call("_==_", make_select(ERROR, "status"), Literal(408)), step.handler_label, when=False
        ),
        *step.build_recovery_ops(step.build_error(ERROR), "on_timeout", "on_failure"),
        ops.Label(done),
    ]


def _check_input(step: Step, key: str, name: str, schema: Shape | None) -> None:
    """Check the constant keys of the field ``name`` against ``schema``, if field ``key`` is constant."""
    input_fields = step.fields.get(name)
    if schema is None or not isinstance(input_fields, Map) or not isinstance(step.get_value(key), Literal):
        return
    for field in input_fields:
        if field not in schema and "{{" not in field:
            message = f'the input of {step.fields[key]} has no field "{field}"'
            raise StepConfigError(input_fields.get_key_location(field), message, suggest_name(field, schema))


def lower_write_setting(step: Step) -> list[ops.Op]:
    device, setting, value = (step.require_value(name) for name in ("device", "setting_key", "value"))
    step.scope.emits.append(devices.WRITTEN)
    return devices.build_write_ops(device, setting, value, step.get_value("reported", False))


def lower_reserve(step: Step) -> list[ops.Op]:
    limit = step.require_number("limit", validate_amount) if "limit" in step else NULL
    amount = step.require_number("amount", validate_amount)
    body, identifier = accounts.build_reserve_ops(
        step.require_value("account_key"), amount, step.get_value("unit"), limit, step.create_label()
    )
    return [*body, *step.store_result(identifier)]


def lower_commit(step: Step) -> list[ops.Op]:
    close = step.node.type == "commit"
    amount = None if close and "amount" not in step else step.require_number("amount", validate_amount)
    return accounts.build_commit_ops(_get_reservation_id(step), amount, close=close)


def lower_release(step: Step) -> list[ops.Op]:
    return accounts.build_release_ops(_get_reservation_id(step), step.create_label())


def _get_reservation_id(step: Step) -> Expr:
    return step.get_identifier("reservation_id", "reservation_var", "reservation_id")


def lower_open_alert(step: Step) -> list[ops.Op]:
    step.scope.emits.append(alerts.OPENED)
    message = join_as_text(step.get_value("message", ""))
    return alerts.build_open_ops(
        step.require_value("alert_key"), message, step.get_value("severity", "warning")
    )


def lower_resolve_alert(step: Step) -> list[ops.Op]:
    step.scope.emits.append(alerts.RESOLVED)
    return alerts.build_resolve_ops(step.require_value("alert_key"))
