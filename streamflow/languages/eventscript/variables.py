"""Tracks the variables that a compiled flow uses, and builds the prologue that initializes them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from streamflow.expressions.tree import Expr, Literal, Name, make_record
from streamflow.languages.eventscript.builders import MISSING, build_call, build_lookup
from streamflow.languages.eventscript.environment import Environment
from streamflow.languages.eventscript.inputs import EndpointSettings
from streamflow.program.ops import Assign, Op

MODEL = "model"
PARENT = "eventscript.parent"
ORIGIN = "eventscript.origin"
SHARED = frozenset({PARENT, ORIGIN})


def build_origin(environment: Environment, inherited: Expr, **names: str | None) -> Expr:
    setting = environment.properties.get_setting
    headers = {
        "http": setting("http.correlation.id.header", "X-Correlation-Id"),
        "kafka": setting("kafka.correlation.id.header", "cid"),
        "trace": setting("kafka.trace.id.header", "X-Trace-Id"),
        "traceparent": setting("kafka.traceparent.header", "traceparent"),
    }
    header_names = {kind: (names.get(kind) or name).lower() for kind, name in headers.items()}
    return build_call("origin", inherited, Name("$event"), Literal(header_names))


@dataclass(slots=True)
class Variables:
    environment: Environment
    flow: str
    ttl_ms: int
    endpoints: dict[str, EndpointSettings]
    """The settings of the HTTP endpoints that trigger the flow, by event type."""
    has_dynamic_keys: bool
    """Whether model keys are computed at run time. If so the model is one map, else one variable per key."""
    locals: set[str] = field(default_factory=set)
    _required_names: set[str] = field(default_factory=set)

    def declare_local(self, name: str) -> str:
        self.locals.add(name)
        return name

    def require_variable(self, name: str) -> Name:
        self._required_names.add(name)
        return Name(name)

    @property
    def deadline(self) -> Expr:
        ttl = Literal(self.ttl_ms)
        return build_call("ttl", Name("$event"), Literal(self.endpoints), ttl) if self.endpoints else ttl

    @property
    def endpoint(self) -> Expr:
        return self.require_variable("endpoint") if self.endpoints else Literal({})

    def get_reserved_value(self, key: str) -> Expr:
        match key:
            case "cid" | "trace":
                return build_lookup(self.require_variable(ORIGIN), key)
            case "instance":
                return self.require_variable("instance")
            case "flow":
                return Literal(self.flow)
            case "ttl":
                return self.require_variable("ttl") if self.endpoints else self.deadline
        return MISSING

    def build_prologue(self) -> list[Op]:
        """Build the assignments of the required variables. Call this after all tasks have been compiled."""
        seeded = ("cid", "trace", "instance", "flow", "ttl") if self.has_dynamic_keys else ()
        model = make_record({key: self.get_reserved_value(key) for key in seeded})
        endpoint = self.endpoint if "request" in self._required_names else MISSING
        values: dict[str, Callable[[], Expr]] = {
            "endpoint": lambda: build_call("endpoint", Name("$event"), Literal(self.endpoints)),
            "request": lambda: build_call(
                "request", Name("$event"), Name("$key"), Literal(self.flow), endpoint
            ),
            "ttl": lambda: self.deadline,
            "instance": lambda: build_call("instance"),
            ORIGIN: lambda: build_origin(self.environment, Name(ORIGIN)),
        }
        ops: list[Op] = [
            Assign(name, value()) for name, value in values.items() if name in self._required_names
        ]
        return [*ops, Assign(MODEL, model)] if seeded else ops
