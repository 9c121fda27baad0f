from typing import final

from streamflow._core.vm.execution_context import ExecutionContext

@final
class EntityPrefetcher:
    def __init__(self, context: ExecutionContext) -> None: ...
