from fastgp._checks import Array
from fastgp._core.cholesky import Cholesky

def joint_covariance(factor: Cholesky, X: Array) -> Array: ...
