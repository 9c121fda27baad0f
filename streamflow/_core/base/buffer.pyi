from typing import final

@final
class Buffer:
    def __len__(self) -> int: ...
