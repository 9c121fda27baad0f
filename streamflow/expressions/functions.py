"""The registry of functions and operators, which the type checker and compiler use for every language."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from streamflow._core.expressions.evaluator import Apply, NativeFunction, Node
from streamflow.expressions.signatures import Overload, Signature, get_accepted_classes, parse_signature


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    build: Callable[..., Node]
    """Builds the evaluator node of a call from the nodes of its arguments."""
    signature_texts: tuple[str, ...]
    pure: bool
    """Whether a call with constant arguments may be folded at compile time."""

    @property
    def signatures(self) -> list[Signature]:
        """The parsed signatures. An empty list means that the function accepts any arguments."""
        return [parse_signature(text) for text in self.signature_texts]

    def get_overloads(self, count: int) -> list[Overload]:
        """Return the parameter and result types of each signature that accepts ``count`` arguments."""
        candidates = (
            (signature.get_parameter_types(count), signature.result) for signature in self.signatures
        )
        return [Overload(params, result) for params, result in candidates if params is not None]

    def check_argument_count(self, count: int) -> str | None:
        """Return an error message if no signature accepts ``count`` arguments, else None."""
        if not self.signature_texts or self.get_overloads(count):
            return None
        usage = " or ".join(map(str, self.signatures))
        return f"{self.name} does not take {count} argument{'' if count == 1 else 's'}; it takes {usage}"


FUNCTIONS: dict[str, Function] = {}


def register_special_form(
    name: str, build: Callable[..., Node], signatures: Iterable[str] = (), *, pure: bool = True
) -> None:
    """Register a function whose ``build`` returns its own node, which checks types and may short-circuit."""
    if name in FUNCTIONS:
        raise ValueError(f'function name "{name}" is already registered')
    FUNCTIONS[name] = Function(name, build, tuple(signatures), pure)


def register_function(
    name: str,
    impl: NativeFunction | Callable[..., object],
    signatures: Iterable[str] = (),
    *,
    host: bool = False,
    metered: bool = False,
) -> None:
    """Register ``impl`` as ``name``. Unless ``host`` is set, its result must depend only on its arguments.

    A Python callable receives the host if ``host`` is set, then the frame if ``metered`` is set, then
    arguments that match one of ``signatures``. A metered function must call ``frame.consume_fuel`` before it
    allocates its result.
    """

    def build_node(*args: Node) -> Node:
        if isinstance(impl, NativeFunction):
            return impl.make_call_node(name, args)
        accepted = tuple(
            tuple(map(get_accepted_classes, params)) for params, _ in FUNCTIONS[name].get_overloads(len(args))
        )
        return Apply(name, impl, args, host, metered, accepted or None)

    register_special_form(name, build_node, signatures, pure=not host)
