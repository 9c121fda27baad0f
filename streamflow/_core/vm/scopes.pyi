from typing import final

@final
class BatchScope: ...

@final
class InputScope: ...

@final
class TurnScope: ...
