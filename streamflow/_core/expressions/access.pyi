from collections.abc import Iterable, Sequence
from typing import Final, final

from streamflow._core.expressions.evaluator import Node, Predicate

def make_field_node(operand: Node, name: str) -> Node: ...

@final
class OptionalField(Node):
    operand: Final[Node]
    name: Final[str]
    def __init__(self, operand: Node, name: str) -> None: ...

@final
class FieldOr(Node):
    def __init__(self, operand: Node, name: str, default: Node) -> None: ...

@final
class HasField(Predicate):
    def __init__(self, operand: Node, name: str) -> None: ...

@final
class Index(Node):
    def __init__(self, operand: Node, key: Node, optional: bool = False) -> None: ...

def make_path_node(operand: Node, path: Sequence[object], default: Node | None = None) -> Node: ...

@final
class Field(Node):
    operand: Final[Node]
    name: Final[str]
    def __init__(self, operand: Node, name: str) -> None: ...

@final
class SlotField(Node):
    name: Final[str]
    @property
    def operand(self) -> Node: ...
    def __init__(self, index: int, name: str) -> None: ...

@final
class SlotPathLookup(Node):
    def __init__(self, index: int, path: Iterable[object], default: Node | None) -> None: ...

@final
class PathLookup(Node):
    def __init__(self, operand: Node, path: Iterable[object], default: Node | None = None) -> None: ...
