from typing import final

from streamflow._core.vm.execution_context import ExecutionContext
from streamflow._core.vm.runs import Strand

@final
class Scheduler:
    def __init__(self, context: ExecutionContext) -> None: ...

def get_strand_number(strand: Strand) -> int: ...
