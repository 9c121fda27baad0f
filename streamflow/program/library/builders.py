"""Expression builders, validators and error constructors that the library's flows share."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

from streamflow._core.values.values import EvalError, describe_value
from streamflow.error_messages import ErrorMessage
from streamflow.expressions.functions import register_function
from streamflow.expressions.tree import Call, Expr, Literal, Name, make_call, make_record, make_select
from streamflow.program.ops import Op, Raise

MAX_NAME_BYTES = 256
"""The maximum size of an account, alert, device or record name. Each name becomes part of a key."""

NULL = Literal(None)
INPUT = Name("$input")
KEY = Name("$key")
NOW = Name("$now")
RUN = Name("$run")
ERROR = Name("$error")
EXISTS = Name("$exists")
FIELDS = Name("$fields")


class OpsWithResult(NamedTuple):
    """The operations of a step, and an expression that reads the step's result after they have run."""

    operations: list[Op]
    result: Expr


class Host(Protocol):
    """The members of the engine's execution context that the library's functions use."""

    @property
    def wall_ms(self) -> int: ...

    def new_uuid(self) -> str: ...

    def render_message(self, message: str) -> str: ...


def define_function(
    name: str, *, host: bool = False, metered: bool = False
) -> Callable[[Callable[..., object]], Callable[..., Call]]:
    """Return a decorator that registers a function as ``name`` and replaces it with an expression builder.

    Calling the decorated name with expressions returns the ``Call`` node that invokes the function at run time.
    """

    def register_implementation(implementation: Callable[..., object]) -> Callable[..., Call]:
        register_function(name, implementation, host=host, metered=metered)
        return lambda *args: make_call(name, *args)

    return register_implementation


def select_input(*names: str) -> Expr:
    """Return the expression that selects the field path ``names`` from the flow's input."""
    return make_select(INPUT, *names)


def is_null(value: Expr) -> Expr:
    return make_call("_==_", value, NULL)


def prepend_prefix(prefix: str, text: Expr) -> Expr:
    return make_call("_+_", Literal(prefix), text)


def build_raise_op(code: str, message: Expr, status: int = 400) -> Raise:
    return Raise(make_record({"code": Literal(code), "message": message, "status": Literal(status)}))


def make_error(code: str, message: str, status: int = 400) -> EvalError:
    return EvalError(message, code=code, status=status)


def validate_name(value: object, subject: str, max_bytes: int = MAX_NAME_BYTES) -> str:
    """Return ``value`` as a name. Raises EvalError unless it is an int or a string of 1 to ``max_bytes`` bytes."""
    if type(value) is int:
        return str(value)
    if type(value) is not str or not value:
        raise make_error(
            "invalid_name",
            ErrorMessage(
                "{subject} must be a non-empty string, not {value}",
                subject=subject,
                value=describe_value(value),
            ),
        )
    if len(value) * 4 > max_bytes and len(value.encode(errors="replace")) > max_bytes:
        raise make_error(
            "invalid_name",
            ErrorMessage(
                "{subject} is longer than {limit} bytes: {value} has {size:,} bytes",
                subject=subject,
                limit=max_bytes,
                value=describe_value(value),
                size=len(value.encode(errors="replace")),
            ),
        )
    return value


def validate_identifier(identifier: object, subject: str, code: str) -> str:
    """Validate a generated ``identifier``, whose prefix before a colon determines the key that owns it."""
    if type(identifier) is not str or ":" not in identifier or len(identifier) > 2 * MAX_NAME_BYTES:
        raise make_error(code, f"there is no {subject} {describe_value(identifier)}", 404)
    return identifier


build_name_check = define_function("library.name")(validate_name)


@define_function("library.new_id", host=True)
def generate_id(host: Host) -> str:
    return str(host.new_uuid())


@define_function("library.wall_ms", host=True)
def get_wall_ms(host: Host) -> int:
    """Return the wall-clock time. Reply deadlines start from it, because ``$now`` lags during a backlog."""
    return int(host.wall_ms)
