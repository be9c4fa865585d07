"""Weak priors, centred on what the data suggest, that decide what the likelihood leaves open."""

import math

import numpy as np

from fastgp._checks import Array
from fastgp.fitting.parameters import Parameters
from fastgp.fitting.starts import NOISE_SHARE
from fastgp.kernels._stationary import Stationary

_CENTRE = 0.7  # of a lengthscale's logarithm, above its typical value's
_WIDTH = 1.5  # within which its log density is quadratic
_TAIL = 1.0  # the slope beyond, in nats per e-fold
_SIGNAL_WEIGHT = 1.0
_NOISE_WEIGHT = 0.1


class Prior:
    """A density over the logarithms of the hyperparameters, up to a constant.

    Lengthscales have a hyperbolic density, which is normal near its centre but lets the evidence
    go far. The shares of the total variance that the terms and the noise take are Dirichlet. The
    total itself, and everything else, is uniform in its logarithm.
    """

    def __init__(self, table: Parameters, typical: Array) -> None:
        shapes = table.where(Stationary, "lengthscale", "alpha").tolist()
        self._centres = [(index, math.log(typical[index]) + _CENTRE) for index in shapes]
        terms = table.scales.tolist()
        # Each share's place, its weight, and the value at which it alone would explain the data.
        self._shares = [
            (i, _SIGNAL_WEIGHT / len(terms), typical.item(i) * len(terms)) for i in terms
        ]
        if len(typical) - 1 in table.free:
            self._shares.append((len(typical) - 1, _NOISE_WEIGHT, typical.item(-1) / NOISE_SHARE))
        self._weight = sum(weight for _, weight, _ in self._shares)

    def __call__(self, values: Array) -> tuple[float, Array]:
        """The log density, and its gradient by the logarithm of each value."""
        numbers, gradient, density = values.tolist(), np.zeros(len(values)), 0.0
        for index, centre in self._centres:
            offset = math.log(numbers[index]) - centre
            distance = math.hypot(offset, _WIDTH)
            density -= _TAIL * distance
            gradient[index] = -_TAIL * offset / distance
        sizes = [numbers[index] / unit for index, _, unit in self._shares]
        total = sum(sizes)
        for (index, weight, _), size in zip(self._shares, sizes, strict=True):
            density += weight * (math.log(size) - math.log(total))
            gradient[index] = weight - self._weight * size / total
        return density, gradient
