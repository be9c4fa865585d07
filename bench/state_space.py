"""Times the state-space solver: beside celerite2, and at ten times the size.

Usage: python bench/state_space.py [race] [growth]

`race` needs celerite2, and exits with an error unless fastgp is at least twice as fast.
"""

import argparse
import sys
import timeit
import tracemalloc

import numpy as np

import fastgp
from fastgp import kernels

LENGTHSCALE, NOISE = 2.0, 0.1
KERNEL = kernels.Matern32(LENGTHSCALE)


def series(rows):
    """Two waves and noise at sorted, uneven times."""
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, rows / 10, rows))
    return x, np.sin(x) + np.sin(x / 7) + rng.normal(0, NOISE**0.5, rows)


def seconds(function, number=1, repeat=3):
    return min(timeit.repeat(function, number=number, repeat=repeat)) / number


def race():
    import celerite2

    x, y = series(1_000_000)
    likelihood = fastgp.MarginalLikelihood(x, y, KERNEL, noise_variance=NOISE)
    # Its Matérn 3/2 is an approximation, which `eps` tightens at no cost in time.
    peer = celerite2.GaussianProcess(
        celerite2.terms.Matern32Term(sigma=1.0, rho=LENGTHSCALE, eps=1e-5)
    )

    def with_celerite2():
        peer.compute(x, diag=NOISE, check_sorted=False)
        return peer.log_likelihood(y)

    def with_fastgp():
        return likelihood(likelihood.initial)

    np.testing.assert_allclose(with_fastgp(), with_celerite2(), rtol=1e-7)
    ours, theirs = seconds(with_fastgp, repeat=7), seconds(with_celerite2, repeat=7)
    print(f"fastgp {1e3 * ours:.1f} ms, celerite2 {1e3 * theirs:.1f} ms, lead {theirs / ours:.2f}")
    if theirs < 2 * ours:
        sys.exit("The lead is below its target of 2.")


def megabytes(function):
    """The peak of the arrays that a call allocates."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def measure(rows):
    x, y = series(rows)
    queries = np.random.default_rng(1).uniform(0, x[-1], 100_000)
    likelihood = fastgp.MarginalLikelihood(x, y, KERNEL, noise_variance=NOISE)
    theta = likelihood.initial
    gp = likelihood.condition(theta)
    calls = {
        "likelihood": lambda: likelihood(theta),
        "likelihood and gradient": lambda: likelihood.value_and_gradient(theta),
        "condition": lambda: fastgp.condition(x, y, KERNEL, noise_variance=NOISE),
        "fit": lambda: fastgp.fit(x, y, kernels.Matern32()),
        "leave-one-out": gp.leave_one_out,
        "100,000 scattered queries": lambda: gp.predict(queries),
    }
    print(f"{rows:,} points")
    for name, call in calls.items():
        print(f"  {name}: {1e3 * seconds(call):,.1f} ms, {megabytes(call):.1f} MB")
    print(f"  one query: {1e6 * seconds(lambda: gp.predict(17.3), number=1000):.2f} µs")


def growth():
    measure(100_000)
    measure(1_000_000)


if __name__ == "__main__":
    jobs = {"race": race, "growth": growth}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help="race or growth; both if omitted")
    for job in parser.parse_args().jobs or jobs:
        jobs[job]()
