"""Run-time access to properties. The values that ``f:setConfig`` sets are stored in one app-wide entity."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from streamflow.activities import ActivityError, activity
from streamflow.expressions.tree import Expr, Literal, Lookup, Name, make_record
from streamflow.findings import Location
from streamflow.languages.eventscript.builders import build_lookup
from streamflow.languages.eventscript.environment import Environment
from streamflow.languages.eventscript.properties import FILES, is_always_secret
from streamflow.program.model import EntityKind, Flow
from streamflow.program.ops import Ask, Assign, End

KIND = "eventscript#properties"
ENTITY = EntityKind(fields={"properties": {}})
READ_PROPERTY = "eventscript.read_property"

_KEY = Literal("$app")
_PATH = (Literal("properties"), build_lookup("$input", "key"))
_GET = Flow(
    f"{KIND}.get", [End(Lookup(Name("$fields"), _PATH, Literal(None)))], atomic=True, entity=KIND, part=KIND
)
_SET = Flow(
    f"{KIND}.set",
    [Assign("$fields", build_lookup("$input", "value"), _PATH)],
    atomic=True,
    entity=KIND,
    part=KIND,
)


def build_get_op(environment: Environment, key: Expr, into: str) -> Ask:
    environment.helper_flows[_GET.id] = _GET
    return Ask(_GET.id, make_record({"key": key}), _KEY, into)


def build_set_op(environment: Environment, key: Expr, value: Expr) -> Ask:
    environment.helper_flows[_SET.id] = _SET
    return Ask(_SET.id, make_record({"key": key, "value": value}), _KEY)


def create_property_reader(environment: Environment) -> Callable[..., Any]:
    @activity(READ_PROPERTY, pure=True)
    def read_property(key: str) -> Any:
        """Read the property ``key``, which is computed at run time. A value with a secret is rejected."""
        properties = environment.properties.create_runtime_reader()
        value, secret_names = properties.resolve_value(key, Location(FILES[0]), is_always_secret)
        if secret_names:
            raise ActivityError(
                f'the property "{key}" contains a secret, so its name must be a constant',
                403,
                retryable=False,
            )
        return value

    return read_property
