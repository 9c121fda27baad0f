from collections.abc import Iterable
from typing import Final, final

from streamflow._core.expressions.evaluator import Node

@final
class Arithmetic(Node):
    left: Final[Node]
    right: Final[Node]
    symbol: Final[str]
    lenient: Final[bool]
    def __init__(self, left: Node, right: Node, symbol: str, lenient: bool) -> None: ...

@final
class Concat(Node):
    terms: Final[tuple[Node, ...]]
    def __init__(self, terms: Iterable[Node]) -> None: ...

@final
class Append(Node):
    def __init__(self, source: Node, item: Node) -> None: ...

@final
class Negate(Node):
    def __init__(self, operand: Node) -> None: ...
