from collections.abc import Callable

from fastgp._checks import Array
from fastgp._core.kriging import Kriging
from fastgp._core.program import Program

def layout(program: Program) -> tuple[list[dict[str, int]], list[dict[str, int]]]: ...
def coordinates(program: Program, X: Array) -> Array: ...

class DeviceKriging(Kriging):
    def __init__(
        self,
        program: Program,
        callback: Callable[[Array, int, bool], tuple[Array, Array | None]],
        batch_size: int,
    ) -> None: ...
