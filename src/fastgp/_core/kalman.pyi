from fastgp._checks import Array
from fastgp._core.markov import Chain

class Filter:
    chain: Chain
    length: int
    log_determinant: float
    least_variance: float
    def __init__(self, chain: Chain, times: Array, noise: Array) -> None: ...
    def whiten(self, columns: Array) -> Array: ...
    def solve(self, columns: Array) -> tuple[Array, Array]: ...
    def gradient(
        self, columns: Array, outputs: float
    ) -> tuple[list[float], list[float], float]: ...
