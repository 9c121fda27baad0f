from collections.abc import Iterable
from typing import Final, final

from streamflow._core.expressions.evaluator import Node, Predicate

@final
class Junction(Predicate):
    terms: Final[tuple[Node, ...]]
    decisive: Final[bool]
    def __init__(self, terms: Iterable[Node], decisive: bool) -> None: ...

@final
class Not(Predicate):
    def __init__(self, operand: Node) -> None: ...

@final
class Conditional(Node):
    def __init__(self, condition: Node, then: Node, otherwise: Node) -> None: ...

@final
class OrElse(Node):
    def __init__(self, operand: Node, default: Node) -> None: ...

@final
class OptionalOr(Node):
    def __init__(self, operand: Node, default: Node, unwrap: bool) -> None: ...

@final
class Bind(Node):
    def __init__(self, slot: int, value: Node, body: Node, deferred: bool) -> None: ...

@final
class Reraise(Node):
    def __init__(self, slot: int) -> None: ...
