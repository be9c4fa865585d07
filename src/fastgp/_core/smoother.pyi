from fastgp._checks import Array
from fastgp._core.kalman import Filter
from fastgp._core.kriging import Kriging
from fastgp._core.program import Program

class SmoothedKriging(Kriging):
    def __init__(self, filter: Filter, program: Program, feature: int, columns: Array) -> None: ...

def unobserved_covariance(filter: Filter) -> Array: ...
