from typing_extensions import disjoint_base

from streamflow._core.values.values import EvalError

@disjoint_base
class RaisedError(EvalError): ...
