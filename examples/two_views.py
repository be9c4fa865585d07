"""One regression in weight space and in function space, and what each costs.

With n points and p basis functions, the first takes O(np² + p³) and the second O(n²p + n³).
"""

import sys
from functools import partial
from timeit import repeat

import matplotlib.pyplot as plt
import numpy as np

import fastgp
from fastgp import kernels, plot

NOISE = 0.02


def bumps(X, count):
    return np.exp(-0.5 * ((X - np.linspace(0, 1, count)) * count) ** 2)


def data(n):
    rng = np.random.default_rng(2)
    x = rng.random(n)
    return x, np.sin(7 * x) + rng.normal(0, NOISE**0.5, n)


def weight_space(x, y, p):
    return fastgp.linear_regression(x, y, basis=partial(bumps, count=p), noise_variance=NOISE)


def function_space(x, y, p):
    # As a Custom kernel it is only a covariance; Features would be solved in weight space again.
    kernel = kernels.Custom(lambda A, B: bumps(A, p) @ bumps(B, p).T)
    return fastgp.condition(x, y, kernel, noise_variance=NOISE)


def milliseconds(view, n, p):
    return 1000 * min(repeat(partial(view, *data(n), p), number=1, repeat=2))


views = {"Weight space": weight_space, "Function space": function_space}
grid, sizes = np.linspace(0, 1, 200), [8, 25, 75, 200, 600]
np.testing.assert_allclose(*(v(*data(12), 10).predict(grid) for v in views.values()), atol=1e-9)

figure, (fits, (by_n, by_p)) = plt.subplots(2, 2, figsize=(9, 6), layout="constrained")
for ax, colour, (name, view) in zip(fits, ("C0", "C1"), views.items(), strict=True):
    plot.posterior(view(*data(12), 10), grid, ax=ax, color=colour).set_title(name)
    by_n.loglog(sizes, [milliseconds(view, n, 10) for n in sizes], "o-", label=name)
    by_p.loglog(sizes, [milliseconds(view, 30, p) for p in sizes], "o-")
by_n.set(title="10 basis functions", xlabel="points, n", ylabel="time to condition (ms)")
by_p.set(title="30 points", xlabel="basis functions, p")
by_n.legend()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "two_views.png")
