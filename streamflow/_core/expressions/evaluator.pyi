from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final, final

from typing_extensions import disjoint_base

from streamflow._core.values.values import EvalError, LimitError

COST_LIMIT: Final[int]

@disjoint_base
class Frame:
    def __init__(self, slots: list[Any], fuel: int = ..., host: object = None) -> None: ...
    def consume_fuel(self, fuel: int) -> None: ...
    def consume_text_fuel(self, length: int) -> None: ...

@disjoint_base
class Node:
    def evaluate(self, frame: Frame) -> Any: ...
    def to_json(self, frame: Frame, limit: int) -> bytes: ...

class Predicate(Node): ...

@final
class Constant(Node):
    value: Final[Any]
    def __init__(self, value: object) -> None: ...

@final
class Slot(Node):
    index: Final[int]
    def __init__(self, index: int) -> None: ...

@final
class Failure(Node):
    def __init__(self, message: str) -> None: ...

@final
class Apply(Node):
    def __init__(
        self,
        name: str,
        function: Callable[..., object],
        args: Iterable[Node],
        host: bool,
        metered: bool,
        overloads: tuple[tuple[frozenset[type] | None, ...], ...] | None = None,
    ) -> None: ...

@final
class NativeFunction:
    def make_call_node(self, name: str, args: Sequence[Node]) -> Node: ...

def make_overload_error(name: str, values: Iterable[object]) -> EvalError: ...

@final
class ApplyNative(Node):
    def __init__(
        self,
        name: str,
        function: NativeFunction,
        first: Node,
        second: Node | None = None,
        third: Node | None = None,
    ) -> None: ...

class CostLimitError(LimitError): ...
