from typing import Final

from streamflow._core.expressions.evaluator import NativeFunction

NATIVES: Final[dict[str, NativeFunction]]

def format_double(value: float) -> str: ...
