from collections.abc import Sequence
from typing import final

from typing_extensions import disjoint_base

from streamflow._core.expressions.evaluator import Node

@disjoint_base
class Loop(Node):
    def __init__(
        self,
        macro: str,
        source: Node,
        slots: Sequence[int],
        body: Node,
        where: Node | None,
        iteration_cost: int,
    ) -> None: ...

@final
class Quantify(Loop): ...

@final
class ExistsOne(Loop): ...

@final
class Collect(Loop): ...

@final
class Filter(Loop): ...

@final
class TransformMap(Loop): ...

@final
class MergeEntries(Loop): ...

@final
class MapOptional(Loop): ...
