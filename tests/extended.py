"""The textbook posterior in 250 digits, where no term of a kernel can round another away."""

import math
from itertools import combinations_with_replacement

import mpmath
import numpy as np

from fastgp import Trend
from fastgp import kernels as k

mp = mpmath.mp.clone()
mp.dps = 250

PROFILES = {
    k.RBF: lambda r: mp.exp(-r * r / 2),
    k.Matern12: lambda r: mp.exp(-r),
    k.Matern32: lambda r: (1 + mp.sqrt(3) * r) * mp.exp(-mp.sqrt(3) * r),
    k.Matern52: lambda r: (1 + mp.sqrt(5) * r + 5 * r * r / 3) * mp.exp(-mp.sqrt(5) * r),
}


def covariance(kernel, a, b):
    """Between two points, whose active features are all of them."""
    if isinstance(kernel, k.Sum | k.Product):
        combine = sum if isinstance(kernel, k.Sum) else math.prod
        return combine(covariance(part, a, b) for part in kernel.parts)
    gaps = [u - v for u, v in zip(a, b, strict=True)]
    if type(kernel) in PROFILES:
        value = PROFILES[type(kernel)](mp.norm(gaps) / kernel.lengthscale)
    elif isinstance(kernel, k.Periodic):
        chord = mp.norm([mp.sinpi(gap / kernel.period) for gap in gaps])
        value = mp.exp(-2 * (chord / kernel.lengthscale) ** 2)
    elif isinstance(kernel, k.Brownian):
        value = math.prod(map(min, a, b))
    elif isinstance(kernel, k.Polynomial):
        value = (mp.fdot(a, b) + kernel.offset) ** kernel.degree
    else:
        value = mp.fdot(a, b) if isinstance(kernel, k.Linear) else mp.one
    return kernel.variance * value


def posterior(X, y, kernel, noise, mean, queries):
    """The means and the variances at the queries, and the evidence. `mean` is 0 or a Trend."""
    X, queries = ([list(map(mp.mpf, x)) for x in np.c_[each].tolist()] for each in (X, queries))
    orders = range(mean.degree + 1 if isinstance(mean, Trend) else 0)

    def trend(x):
        return [math.prod(c) for d in orders for c in combinations_with_replacement(x, d)]

    # Kriging's bordered system, whose extra rows integrate the trend out.
    H, rows, flat = [trend(x) for x in X], len(X), len(trend(X[0]))
    A = mp.zeros(rows + flat)
    for i, x in enumerate(X):
        for j, value in enumerate([covariance(kernel, x, other) for other in X] + H[i]):
            A[i, j] = A[j, i] = value + noise * mp.one * (i == j)
    inverse = mp.inverse(A).tolist()

    def form(left, right):
        return mp.fdot(left, [mp.fdot(row, right) for row in inverse])

    y = [*np.asarray(y).tolist(), *[0] * flat]
    cross = [[covariance(kernel, q, x) for x in X] + trend(q) for q in queries]
    means = [form(c, y) for c in cross]
    variances = [covariance(kernel, q, q) - form(c, c) for q, c in zip(queries, cross, strict=True)]
    volume = abs(mp.det(A)) / (mp.det(mp.matrix(H).T * mp.matrix(H)) if flat else 1)
    evidence = -(form(y, y) + mp.log(volume) + (rows - flat) * mp.log(2 * mp.pi)) / 2
    return np.array(means, float), np.array(variances, float), float(evidence)
