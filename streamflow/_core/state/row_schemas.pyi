from collections.abc import Iterable
from typing import final

@final
class RowSchema:
    def __init__(
        self, kind: str, state: str | None, fields: Iterable[object], timers: Iterable[str]
    ) -> None: ...

@final
class RowSchemaRegistry:
    def __init__(self, descriptions: Iterable[bytes]) -> None: ...
    def finish_checkpoint(self) -> None: ...
