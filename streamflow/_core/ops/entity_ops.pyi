from typing import final

from streamflow._core.vm.compiled_program import Op

@final
class Finish(Op): ...

@final
class Use(Op): ...

@final
class Drop(Op): ...

@final
class MarkProvisional(Op): ...

@final
class ListFormerStates(Op): ...

@final
class Scan(Op): ...

@final
class StartTimer(Op): ...

@final
class CancelTimer(Op): ...

@final
class Rollback(Op): ...
