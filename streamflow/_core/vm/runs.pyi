from typing import final

from streamflow._core.state.row_cache import Row

@final
class Activation: ...

@final
class Strand: ...

@final
class Run(Row): ...

@final
class PendingCall(Row): ...
