"""CEL's operators, functions and extensions. Importing this package registers them in ``FUNCTIONS``."""

from streamflow.expressions.functions import FUNCTIONS
from streamflow.expressions.library import (
    conversions,
    formatting,
    lists,
    numbers,
    operators,
    optionals,
    strings,
    times,
)

__all__ = [
    "FUNCTIONS",
    "conversions",
    "formatting",
    "lists",
    "numbers",
    "operators",
    "optionals",
    "strings",
    "times",
]
