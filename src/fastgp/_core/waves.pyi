from fastgp._checks import Array

BLOCK: int

def superpose(Z: Array, frequencies: Array, amplitudes: Array | None, weights: Array) -> Array: ...
