from typing import Any

COUNTER_LABELS: list[tuple[Any, ...]]

def register_counter(label: tuple[Any, ...]) -> int: ...
