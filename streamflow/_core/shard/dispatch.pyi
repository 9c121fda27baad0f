from typing import final

from streamflow._core.vm.execution_context import ExecutionContext

@final
class Dispatcher:
    def __init__(self, context: ExecutionContext) -> None: ...
