"""Static checks for errors that would occur when a run reaches a task. The flow is still compiled."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from streamflow.expressions import types
from streamflow.expressions.json_schema import convert_json_schema
from streamflow.findings import Location, suggest_name
from streamflow.languages.eventscript import files, http_client, invocation, rules
from streamflow.languages.eventscript.environment import Environment
from streamflow.languages.eventscript.flow_file import FLOW_SCHEME, RETRY, FlowFile, Task
from streamflow.languages.eventscript.options import Options

_CONSTANT_TYPES = {
    "text": types.STRING,
    "boolean": types.BOOL,
    **dict.fromkeys(("int", "long"), types.INT),
    **dict.fromkeys(("float", "double"), types.DOUBLE),
}
_INPUT_FIELDS = (
    *("body", "header", "query", "path_parameter", "cookie", "session"),
    *("method", "uri", "ip", "ttl", "metadata"),
)
_OUTPUT_FIELDS = ("body", "header", "status")


class TaskReference(NamedTuple):
    field: str
    """The field that contains the reference: ``next``, ``pipeline``, ``join`` or ``exception``."""
    task_name: str
    location: Location


def iter_task_references(task: Task) -> Iterator[TaskReference]:
    """Yield each reference from ``task`` to another task."""
    fields = task.fields
    for index, (_, location) in enumerate(fields.read_items("next") if task.next else ()):
        for name in task.get_alternatives(index) if task.execution == "decision" else [task.next[index]]:
            if name != RETRY or index or task.execution != "decision":
                yield TaskReference("next", name, location)
    for name, (_, location) in zip(
        task.pipeline, fields.read_items("pipeline") if task.pipeline else (), strict=True
    ):
        yield TaskReference("pipeline", name, location)
    for field, task_name in (("join", task.join), ("exception", task.exception)):
        if task_name:
            yield TaskReference(field, task_name, fields.get_location(field))


def check_route(route: str, location: Location, environment: Environment) -> bool:
    """Return whether ``route`` names an activity, a built-in route or a flow. Report a finding if not."""
    findings = environment.findings
    if route.startswith(FLOW_SCHEME):
        flow_id = route.removeprefix(FLOW_SCHEME)
        if flow_id not in environment.callable_flows:
            hint = suggest_name(flow_id, environment.callable_flows)
            findings.warning(
                "unknown_flow",
                location,
                f'the flow "{flow_id}" is not loaded, so calls to it fail with status 500',
                hint,
            )
        return flow_id in environment.callable_flows
    if route in environment.activities or route in invocation.BUILTIN_ROUTES:
        return True
    message = f'the route "{route}" is neither an activity of the app nor a built-in route'
    hint = suggest_name(route, [*environment.activities, *invocation.BUILTIN_ROUTES])
    if environment.activities:
        environment.report_recoverable_error("unknown_activity", location, message, hint)
    else:
        findings.warning("unknown_activity", location, message, "define it in activities.py")
    return False


def check_flow(flow: FlowFile, environment: Environment) -> None:
    """Report unknown task names, unknown routes and invalid rules in ``flow``."""
    _check_task_names(flow, environment)
    if flow.state_machine:
        check_route(flow.state_machine, flow.fields.get_location("external.state.machine"), environment)
    for task in flow.tasks.values():
        _check_task(task, environment)


def _check_task_names(flow: FlowFile, environment: Environment) -> None:
    declared_names = {task.name for task in flow.declared_tasks}
    task_references = [
        (flow.first_task, flow.fields.get_location("first.task")),
        (flow.exception, flow.fields.get_location("flow.exception")),
    ]
    task_references += [
        (name, location) for task in flow.tasks.values() for _, name, location in iter_task_references(task)
    ]
    for name, location in task_references:
        if name and name not in declared_names:
            message = f'the flow "{flow.id}" references the undefined task "{name}"'
            environment.report_recoverable_error(
                "unknown_task", location, message, suggest_name(name, declared_names)
            )


def _check_task(task: Task, environment: Environment) -> None:
    location = task.fields.get_location("process" if task.fields.get_text("process") else "name")
    check_route(task.route, location, environment)
    if task.execution == "decision" and not any(
        rule.target_text == "decision" for rule, _ in task.rules["output"]
    ):
        message = f'the decision task "{task.name}" has no output rule with the target "decision"'
        hint = "add 'result -> decision'"
        environment.report_recoverable_error(
            "missing_decision", task.fields.get_location("output"), message, hint
        )
    for rule, rule_location in (*task.rules["input"], *task.rules["output"]):
        _check_input_fields(rule, rule_location, environment)
        _check_files(rule, rule_location, environment)
        _check_secrets(rule, rule_location, environment)
    for rule, rule_location in task.rules["output"]:
        _check_output_field(rule, rule_location, environment)
    if task.route in environment.activities:
        _check_activity_input(task, location, environment)
        _check_activity_output(task, environment)
    elif task.route == http_client.ROUTE:
        _check_hosts(task, location, environment)


def _check_output_field(rule: rules.Rule, location: Location, environment: Environment) -> None:
    match rule.target:
        case rules.Path(["output", str(field_name), *_]) if field_name not in _OUTPUT_FIELDS:
            message = f"nothing reads output.{field_name}"
            environment.findings.warning(
                "doubtful_rule", location, message, f"write output.body.{field_name}"
            )


def _check_input_fields(rule: rules.Rule, location: Location, environment: Environment) -> None:
    for node in rules.iter_nodes(rule.source):
        match node:
            case rules.Path(["input", str(field_name), *_]) if field_name not in _INPUT_FIELDS:
                hint = f"the event's data is input.body, as in input.body.{field_name}"
                environment.findings.warning(
                    "doubtful_rule", location, f"input.{field_name} is always missing", hint
                )


def _check_files(rule: rules.Rule, location: Location, environment: Environment) -> None:
    findings = environment.findings
    directories = environment.options.files
    for file in rules.iter_nodes(rule):
        if not isinstance(file, rules.File):
            continue
        path_prefix = str(file.path.parts[0])
        if file.in_app:
            if file.path.literal:
                _check_resource(file.path.literal, file.mode, location, environment)
        elif directories == Options().files:
            message = f"file() paths are confined to {directories['/']} in the app directory"
            findings.warning("confined_file", location, message, "map other directories in eventscript.files")
        elif file.path.literal and not files.find_directory(path_prefix, directories):
            message = f"the path {path_prefix} matches no prefix in eventscript.files"
            environment.report_recoverable_error("confined_file", location, message)


def _check_resource(path: str, mode: str, location: Location, environment: Environment) -> None:
    """Check that the constant ``classpath()`` file ``path`` exists and can be decoded for ``mode``."""
    content = environment.sources.read_file(path.removeprefix("/"))
    if content is None:
        message = f"{path} is not a file of the app, so classpath() is null"
        environment.findings.warning("missing_resource", location, message)
        return
    try:
        files.decode_content(content, mode)
    except UnicodeDecodeError as error:
        # A stored version has no directory. It must compile, because its journal has to be replayed.
        is_new_version = environment.sources.directory is not None
        message = files.format_encoding_error(path, content, error)
        environment.findings.error(
            "invalid_encoding", location, message, files.ENCODING_HINT, blocks_start=is_new_version
        )


def _check_secrets(rule: rules.Rule, location: Location, environment: Environment) -> None:
    if rule.target_text.startswith(("output.", "file(")):
        for node in rules.iter_nodes(rule.source):
            for name in node.secrets if isinstance(node, rules.StaticValue) else ():
                message = f"${{{name}}} is a secret: only an activity can read it"
                hint = f"if {name} is not a secret, add it to eventscript.public"
                environment.report_recoverable_error("exposed_secret", location, message, hint)


def _check_hosts(task: Task, location: Location, environment: Environment) -> None:
    hosts = http_client.get_declared_hosts(environment)
    hint = "list the host under eventscript.hosts in streamflow.yaml"
    if not hosts:
        message = f"eventscript.hosts is empty, so every request of {task.route} is rejected"
        environment.findings.warning("undeclared_host", location, message, hint)
    for rule, rule_location in task.rules["input"] if hosts else ():
        match rule:
            case rules.Rule(rules.Constant("text", rules.Text(literal=str(host))), _, "host"):
                if not http_client.is_host_allowed(host, hosts):
                    message = f"the host {host} is not declared in eventscript.hosts"
                    environment.findings.warning("undeclared_host", rule_location, message, hint)


def _check_activity_input(task: Task, location: Location, environment: Environment) -> None:
    """Check the body that the input rules of ``task`` build against the activity's input schema."""
    schema = environment.activities[task.route].input
    field_types: dict[str, types.Type] = {}
    field_locations: dict[str, Location] = {}
    for rule, rule_location in task.rules["input"]:
        if isinstance(rule.target, rules.Path) and (key := rule.target.segments[0]) not in (
            "model",
            "header",
        ):
            if key == "*" or not isinstance(key, str):
                return
            is_top_level = len(rule.target.segments) == 1
            field_types[key] = (
                _CONSTANT_TYPES[rule.source.kind]
                if is_top_level and isinstance(rule.source, rules.Constant)
                else types.DYN
            )
            field_locations[key] = rule_location
    if schema:
        for mismatch in types.find_mismatches(
            types.make_object_type(field_types, required=field_types), convert_json_schema(schema)
        ):
            rule_location = (
                field_locations.get(str(mismatch.path[0]), location) if mismatch.path else location
            )
            message = f"the input of {task.route}: {mismatch.message}"
            if mismatch.code == "UNKNOWN_FIELD":
                environment.findings.warning("activity_input", rule_location, message)
            else:
                environment.report_recoverable_error("activity_input", rule_location, message)


def _check_activity_output(task: Task, environment: Environment) -> None:
    """Check that each ``result.<key>`` in the output rules is a field of the activity's output schema."""
    schema = environment.activities[task.route].output
    result = convert_json_schema(schema) if schema else types.DYN
    result_fields = dict(result.fields or {})
    for rule, location in task.rules["output"] if result_fields else ():
        for node in rules.iter_nodes(rule.source):
            match node:
                case rules.Path(["result", str(key), *_]) if key not in result_fields:
                    message = f'the result of {task.route} has no field "{key}"'
                    hint = suggest_name(key, result_fields)
                    environment.report_recoverable_error("activity_output", location, message, hint)
