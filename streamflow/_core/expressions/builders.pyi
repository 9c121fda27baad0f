from collections.abc import Iterable
from typing import Final, final

from streamflow._core.expressions.evaluator import Node

@final
class Unwrap(Node):
    def __init__(self, operand: Node) -> None: ...

@final
class MakeList(Node):
    items: Final[tuple[Node, ...]]
    def __init__(self, items: Iterable[Node]) -> None: ...

@final
class MakeSparseList(Node):
    def __init__(self, items: Iterable[Node]) -> None: ...

@final
class MakeMap(Node):
    def __init__(self, entries: Iterable[tuple[Node, Node]]) -> None: ...

@final
class MakeRecord(Node):
    def __init__(self, fields: dict[str, Node]) -> None: ...

@final
class Member:
    def __init__(self, name: str, value: Node) -> None: ...
