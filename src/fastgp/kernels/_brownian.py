"""Brownian motion."""

from fastgp._columns import GivenDims
from fastgp._core.program import Kind
from fastgp.constraints import Given
from fastgp.kernels._base import Leaf


class Brownian(Leaf):
    """variance · min(x, x') for x ≥ 0, multiplied over the features: a random walk from 0."""

    _KIND = Kind.BROWNIAN

    def __init__(self, variance: Given = None, *, active_dims: GivenDims = None) -> None:
        super().__init__({}, variance, active_dims)
