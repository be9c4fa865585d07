"""fastgp's lead over scikit-learn and SciPy, for each kernel, size and dimension.

    python bench/versus_sklearn.py [--rows 70,900] [--features 1,8,40]

It prints each lead, marks those under the target, and fails if there are any.
"""

import argparse
import itertools
import sys
import time

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

import fastgp
import fastgp.sklearn
from fastgp import kernels as k

NOISE = 0.01


def kernel_pairs(features):
    scale = 0.3 * features**0.5
    each = np.full(features, scale)
    # scikit-learn's periodic kernel is valid in one dimension alone. Beyond that, a long period
    # keeps its matrix positive definite.
    period = 0.7 if features == 1 else 100.0 * features
    return {
        "RBF": (k.RBF(each), sk.RBF(each)),
        "Matern12": (k.Matern12(each), sk.Matern(each, nu=0.5)),
        "Matern32": (k.Matern32(each), sk.Matern(each, nu=1.5)),
        "Matern52": (k.Matern52(each), sk.Matern(each, nu=2.5)),
        "RationalQuadratic": (k.RationalQuadratic(scale), sk.RationalQuadratic(scale)),
        "Periodic": (k.Periodic(1, period), sk.ExpSineSquared(1, period)),
        "RBF*Periodic+Linear+1": (
            k.RBF(each) * k.Periodic(1, period) + k.Linear() + 1,
            sk.RBF(each) * sk.ExpSineSquared(1, period) + sk.DotProduct(1),
        ),
    }


def seconds(call):
    call()
    times, end = [], time.perf_counter() + 0.04
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return np.median(times) if len(times) > 2 else min(times)


def races(rows, features, ours, theirs):
    """Each call's target, and how each library makes it."""
    rng = np.random.default_rng(0)
    X, Q = rng.random((rows, features)), rng.random((3000, features))
    y, point, small = np.sin(3 * X).sum(axis=1), Q[:1], rows < 300
    gp = fastgp.condition(X, y, ours, noise_variance=NOISE)
    likelihood = fastgp.MarginalLikelihood(X, y, ours, noise_variance=NOISE)
    estimator = fastgp.sklearn.GaussianProcessRegressor(ours, alpha=NOISE, optimizer=None).fit(X, y)
    peer = GaussianProcessRegressor(theirs, alpha=NOISE, optimizer=None).fit(X, y)
    noisy = 1.0 * theirs + sk.WhiteKernel(NOISE)
    full = GaussianProcessRegressor(noisy, optimizer=None).fit(X, y)
    theta, other = likelihood.initial, Q[:rows]

    def peer_point():
        return peer.predict(point, return_std=True)

    return {
        "kernel": (4, lambda: ours(X, other), lambda: theirs(X, other)),
        "point": (30 if small else 3, lambda: gp.predict(point), peer_point),
        "batch": (2.5, lambda: gp.predict(Q), lambda: peer.predict(Q, return_std=True)),
        "joint": (
            2,
            lambda: gp.predict_joint(Q[:400]),
            lambda: peer.predict(Q[:400], return_cov=True),
        ),
        "gradient": (
            5,
            lambda: likelihood.value_and_gradient(theta),
            lambda: full.log_marginal_likelihood(noisy.theta, True, False),
        ),
        "distances": (
            2,
            lambda: fastgp.squared_distances(X, other),
            lambda: cdist(X, other, "sqeuclidean"),
        ),
    } | ({"estimator": (10, lambda: estimator.predict(point, True), peer_point)} if small else {})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default="70,900")
    parser.add_argument("--features", default="1,8,40")
    sizes = [map(int, text.split(",")) for text in vars(parser.parse_args()).values()]
    missed = 0
    for rows, features in itertools.product(*sizes):
        for name, pair in kernel_pairs(features).items():
            calls = races(rows, features, *pair)
            # Each library's calls go together, after a pause for BLAS's threads to stop spinning.
            time.sleep(0.15)
            ours = [seconds(call) for _, call, _ in calls.values()]
            line = f"n={rows:<4} d={features:<3}{name:22}"
            for (call, (target, _, peer)), own in zip(calls.items(), ours, strict=True):
                lead = seconds(peer) / own
                missed += lead < target
                line += f" {call} {lead:5.1f}{'!' if lead < target else ' '}"
            print(line, flush=True)
    return f"{missed} lead(s) under the target" if missed else 0


if __name__ == "__main__":
    sys.exit(main())
