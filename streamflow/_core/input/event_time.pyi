from collections.abc import Mapping
from typing import final

EXPLICIT_TIME_HEADER: str

@final
class TimeField:
    def __init__(self, event_type: str, path: str) -> None: ...

@final
class TimeExtractor:
    @property
    def has_fields(self) -> bool: ...
    def __init__(self, paths_by_type: Mapping[str, str]) -> None: ...
    def assign_event_time(self, packed: bytes) -> bytes: ...
