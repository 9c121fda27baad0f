from streamflow._core.expressions.evaluator import NativeFunction

FUNCTIONS: dict[str, NativeFunction]
