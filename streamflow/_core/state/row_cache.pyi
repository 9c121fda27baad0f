from typing import final

@final
class RowCache:
    @property
    def cost(self) -> int: ...
    @property
    def dirty_cost(self) -> int: ...
    @property
    def misses(self) -> int: ...
    budget: int
