import numpy as np
from numpy.typing import NDArray

from fastgp._checks import Array
from fastgp._core.cholesky import Cholesky

def delete(factor: Cholesky, rows: NDArray[np.intp], X: Array) -> Cholesky: ...
