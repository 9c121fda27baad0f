from typing import final

from streamflow._core.state.row_cache import Row
from streamflow._core.vm.execution_context import ExecutionContext

@final
class Entity(Row): ...

@final
class EntityUpdate: ...

@final
class Transaction:
    def __init__(self, context: ExecutionContext) -> None: ...
