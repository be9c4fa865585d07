from fastgp._checks import Array
from fastgp._core.cholesky import Cholesky
from fastgp._core.program import Program
from fastgp._core.triangle import Triangle

class Kriging:
    program: Program | None
    @property
    def differentiates(self) -> bool: ...

class DenseKriging(Kriging):
    def __init__(
        self, factor: Cholesky, solved: Array, precision: Triangle | None = None
    ) -> None: ...
