"""The Kafka flow adapter: lowers each topic binding to a flow with routing, retries and dead-lettering."""

from __future__ import annotations

import re

import msgspec

from streamflow.definitions.documents import DocumentError
from streamflow.expressions.tree import Literal, Name, make_record
from streamflow.findings import Location
from streamflow.languages.eventscript.adapters import add_adapter
from streamflow.languages.eventscript.builders import (
    MISSING,
    build_call,
    build_equals,
    build_lookup,
    register_function,
)
from streamflow.languages.eventscript.checks import check_route
from streamflow.languages.eventscript.environment import Environment
from streamflow.languages.eventscript.fields import Fields
from streamflow.languages.eventscript.flow_file import (
    FLOW_SCHEME,
    FlowFile,
)
from streamflow.languages.eventscript.kafka_routes import matches_pattern, parse_routes, validate_pattern
from streamflow.languages.eventscript.loading import load_listed_documents
from streamflow.languages.eventscript.variables import ORIGIN, PARENT, SHARED, build_origin
from streamflow.program.model import EventType, Flow, Program, Trigger
from streamflow.program.ops import (
    Assign,
    Branch,
    CallFlow,
    Catch,
    DeadLetter,
    End,
    Label,
    Op,
    Publish,
    Step,
)
from streamflow.program.retries import build_retry

TASK_SCHEME = "task://"
BINDING_FIELDS = (
    *("topic", "topic-pattern", "flow", "flows", "group", "partition", "serializer", "schema.enabled", "ttl"),
    *("dlq-topic", "auto-commit", "max-poll-records"),
    *("correlation.id.header", "trace.id.header", "traceparent.header"),
)
_TOPIC = re.compile(r"[A-Za-z0-9._-]{1,249}")


@register_function("json_body")
def _parse_json_body(value: object) -> object:
    """Parse ``value`` if it is a JSON object or array. Return any other value unchanged."""
    if isinstance(value, bytes) and value.lstrip()[:1] in (b"{", b"["):
        try:
            return msgspec.json.decode(value)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return value
    return value


def bind_topics(
    environment: Environment, flows: dict[str, FlowFile], skipped: dict[str, Location]
) -> Program:
    """Compile the adapter's ``consumer`` bindings. An invalid binding blocks startup, as it does upstream."""
    program = Program()
    for document in load_listed_documents(environment, "yaml.kafka.flow.adapter", None, ("consumer",)):
        document.report_invalid_keys(environment.findings)
        for entry, location in document.read_items("consumer"):
            try:
                fields = Fields(entry, location, "the binding", BINDING_FIELDS, environment.properties)
                _Binding(fields, environment, flows, skipped).add_to_program(program)
            except DocumentError as error:
                environment.findings.error("invalid_binding", error.location, error.message, error.hint)
    return program


class _Binding:
    """Compiles one ``consumer`` entry. Raises ``DocumentError`` if the entry is invalid."""

    def __init__(
        self,
        fields: Fields,
        environment: Environment,
        flows: dict[str, FlowFile],
        skipped: dict[str, Location],
    ) -> None:
        self.fields = fields
        self.environment = environment
        self.flows = flows
        self.skipped = skipped
        self.location = fields.map.location
        self.topic = fields.get_text("topic")
        self.pattern = fields.get_text("topic-pattern")
        self.dead_letter_topic = fields.get_text("dlq-topic")

    def add_to_program(self, program: Program) -> None:
        self._validate_fields()
        if self.pattern:
            event = f"{self.fields.require_text('group')}#pattern"
            topic = f"^({self.pattern})$"
            if event in program.events and program.events[event].topic != topic:
                event += str(len(program.flows))
        else:
            event = topic = str(self.topic)
            if event in self.flows or event in self.skipped:
                # The binding consumes the topic, which must not also trigger the flow of the same name.
                program.events[event] = EventType(internal=True)
                event += "#record"
        program.events[event] = EventType(raw=True, topic=topic, generates_key=True)
        flow = Flow(
            f"{event}#kafka{len(program.flows) + 1}",
            self._build_ops(event),
            self.location,
            shared=SHARED,
            announces=False,
        )
        partition = self.fields.get_text("partition")
        partition_condition = (
            build_equals(
                build_call("defaultValue", build_lookup("$event", "partition"), Literal(0)), int(partition)
            )
            if partition
            else None
        )
        program.flows.append(flow)
        program.triggers.append(
            Trigger(event, flow.id, "the Kafka flow adapter", self.location, partition_condition)
        )

    def _validate_fields(self) -> None:
        fields = self.fields
        fields.report_invalid_keys(self.environment.findings)
        for one, other in (("topic", "topic-pattern"), ("flow", "flows")):
            if (one not in fields) == (other not in fields):
                actual = "both" if one in fields else "neither"
                raise DocumentError(
                    self.location, f"a binding must have either {one} or {other}, but has {actual}"
                )
        for name in ("topic", "dlq-topic"):
            if name in fields and not _TOPIC.fullmatch(fields.get_text(name) or ""):
                message = f'{name} "{fields.get_text(name) or ""}" is not a valid Kafka topic name'
                raise DocumentError(fields.get_location(name), message)
        partition = fields.get_text("partition")
        if partition and (self.pattern or not re.fullmatch(r"[0-9]{1,9}", partition)):
            message = f'partition "{partition}" must be an integer, and requires a literal topic'
            raise DocumentError(fields.get_location("partition"), message)
        if (fields.get_text("schema.enabled") or "false").lower() != "false":
            raise DocumentError(
                fields.get_location("schema.enabled"),
                f'schema.enabled is not supported: it must be "false", not "{fields.get_text("schema.enabled")}"',
                "use serializer: json",
            )
        if (fields.get_text("serializer") or "json").lower() != "json":
            message = f'serializer must be "json", not "{fields.get_text("serializer")}"'
            raise DocumentError(fields.get_location("serializer"), message)
        source = (
            validate_pattern(self.pattern, fields.get_location("topic-pattern"))
            if self.pattern
            else re.escape(str(self.topic))
        )
        if matches_pattern(self.dead_letter_topic, source):
            message = f'the binding would consume its own dlq-topic "{self.dead_letter_topic}"'
            raise DocumentError(fields.get_location("dlq-topic"), message)

    def _build_delivery_ops(self, target: str, location: Location) -> list[Op]:
        route = target.removeprefix(TASK_SCHEME)
        flow_id = route.removeprefix(FLOW_SCHEME)
        if target.startswith(FLOW_SCHEME) and flow_id in self.skipped:
            return [
                DeadLetter("flow_not_loaded", Literal(format_not_loaded_message(flow_id, self.skipped))),
                End(),
            ]
        if not check_route(route, location, self.environment) and target.startswith(FLOW_SCHEME):
            raise DocumentError(location, f'the binding references the undefined flow "{flow_id}"')
        ttl_ms = self.fields.read_duration_ms("ttl", "30s")
        if target.startswith(FLOW_SCHEME) and flow_id in self.flows:
            ttl_ms = self.flows[flow_id].ttl_ms
        called_flow_id = add_adapter(route, "message", location, self.environment)
        delivery = CallFlow(called_flow_id, Name("body"), headers=Name("headers"), timeout_ms=Literal(ttl_ms))
        return [Catch("failed"), delivery, Catch(None), End()]

    def _build_ops(self, event: str) -> list[Op]:
        text = self.fields.get_text
        environment = self.environment
        origin = build_origin(
            environment,
            MISSING,
            kafka=text("correlation.id.header"),
            trace=text("trace.id.header"),
            traceparent=text("traceparent.header"),
        )
        ops: list[Op] = [
            Step(event),
            Assign("body", build_call("json_body", Name("$input")) if text("serializer") else Name("$input")),
            Assign("headers", build_call("headers", build_lookup("$event", "headers"))),
            Assign(ORIGIN, origin),
            Assign("retries", Literal(0)),
            Label("attempt"),
        ]
        for number, (condition, target, location) in enumerate(parse_routes(self.fields)):
            ops += [Branch(condition, f"route {number}", when=False)] if condition else []
            ops += [*self._build_delivery_ops(target, location), Label(f"route {number}")]
        max_retries = Literal(environment.get_integer_property("kafka.flow.max.retries", 3))
        backoff_ms = Literal(environment.get_integer_property("kafka.flow.retry.backoff.ms", 500))
        retry_ops = build_retry(
            condition=build_call("lt", Name("retries"), max_retries),
            version_format=environment.version_format,
            delay_ms=backoff_ms,
            attempt_label="attempt",
            exhausted_label="spent",
            before_delay=[
                Assign("retries", build_call("add", Name("retries"), Literal(1))),
                Assign(PARENT, MISSING),
            ],
        )
        return [*ops, Label("failed"), *retry_ops, self._build_dead_letter_op(event)]

    def _build_dead_letter_op(self, event: str) -> Op:
        message = build_lookup("$error", "message")
        if not self.dead_letter_topic:
            return DeadLetter("flow_failed", message, Literal(event), Name("$input"), Name("headers"))
        origin = build_call("defaultValue", build_lookup("$event", "topic"), Literal(self.topic or event))
        headers = build_call(
            "headers", Name("headers"), make_record({"dlq.origin.topic": origin, "dlq.error": message})
        )
        return Publish(Literal(self.dead_letter_topic), Name("$input"), Name("$key"), headers)


def format_not_loaded_message(flow_id: str, skipped: dict[str, Location]) -> str:
    return f'the flow "{flow_id}" did not load: see {skipped[flow_id]}'
