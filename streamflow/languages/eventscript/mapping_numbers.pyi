from streamflow._core.expressions.evaluator import NativeFunction

NATIVES: dict[str, NativeFunction]
