"""Each solver's time, memory and error on one problem, at one size and at ten times that size."""

import time
import tracemalloc

import numpy as np

import fastgp
from fastgp import kernels, solvers

NOISE = 0.01
# A solver, its number of features, and the smaller of its two sizes.
CASES = [
    (solvers.Dense(), 2, 1_000),
    (solvers.Vecchia(30), 2, 1_000),
    (solvers.Inducing(256), 2, 1_000),
    (solvers.Vecchia(30), 2, 100_000),
    (solvers.Inducing(256), 2, 100_000),
    (solvers.StateSpace(), 1, 100_000),
]


def truth(X):
    return np.sin(20 * X.sum(axis=1)) * np.cos(9 * X[:, 0])


def measure(solver, features, rows):
    rng = np.random.default_rng(0)
    X, queries = rng.random((rows, features)), rng.random((2000, features))
    y = truth(X) + NOISE**0.5 * rng.standard_normal(rows)
    times = []
    for _ in range(2):
        tracemalloc.start()
        start = time.perf_counter()
        gp = fastgp.condition(X, y, kernels.Matern32(0.2), noise_variance=NOISE, solver=solver)
        middle = time.perf_counter()
        mean = gp.predict(queries).mean
        times.append((middle - start, time.perf_counter() - middle))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    conditioning, predicting = np.min(times, axis=0)
    error = np.sqrt(np.mean((mean - truth(queries)) ** 2))
    return f"{conditioning:.2g} s | {predicting:.2g} s | {peak / 1e6:.0f} MB | {error:.2g}"


if __name__ == "__main__":
    for solver, features, rows in CASES:
        for size in (rows, 10 * rows):
            print(f"| `{solver}` | {size:,} × {features} | {measure(solver, features, size)} |")
