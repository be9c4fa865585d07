from fastgp._checks import Array
from fastgp._core.program import Program
from fastgp._core.triangle import Triangle

class Cholesky(Triangle):
    program: Program
    diagonal: Array
    condition_bound: float
    def of_part(self, program: Program, X: Array) -> Cholesky: ...
    def gradient(self, columns: Array, outputs: float) -> tuple[Array, float]: ...

def factorise(
    program: Program, X: Array, noise: Array, base: Cholesky | None = None
) -> Cholesky | None: ...
