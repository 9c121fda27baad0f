from typing import final

from streamflow._core.vm.compiled_program import Op

@final
class Assign(Op): ...
