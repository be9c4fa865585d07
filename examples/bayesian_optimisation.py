"""Minimises the Branin function in 30 evaluations, climbing the expected improvement's gradient."""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize
from scipy.special import ndtr

import fastgp

BOUNDS = np.array([[-5.0, 10.0], [0.0, 15.0]])
MINIMUM = 5 / (4 * np.pi)
STARTS, EVALUATIONS = 8, 30


def branin(X):
    a, b = X[..., 0], X[..., 1]
    valley = b - 5.1 * (a / (2 * np.pi)) ** 2 + 5 * a / np.pi - 6
    return valley**2 + (10 - MINIMUM) * np.cos(a) + 10


def expected_improvement(gp, X, best):
    """Its value at X, (..., d), and its gradient."""
    mean, variance, mean_gradient, variance_gradient = gp.predict_gradient(X)
    std = np.sqrt(variance + 1e-12)
    z = (best - mean) / std
    chance, density = ndtr(z), np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    gradient = density / (2 * std) * variance_gradient.T - chance * mean_gradient.T
    return std * (z * chance + density), gradient.T


def propose(gp, rng):
    """The best of many random points, polished by L-BFGS."""
    best, candidates = gp.y.min(), rng.uniform(*BOUNDS.T, size=(5000, 2))
    values, _ = expected_improvement(gp, candidates, best)

    def loss(x):
        value, gradient = expected_improvement(gp, x, best)
        return -value / values.max(), -gradient / values.max()

    return minimize(loss, candidates[values.argmax()], jac=True, bounds=BOUNDS).x


def draw(gp, picture):
    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    a, b = np.meshgrid(*np.linspace(*BOUNDS.T, 150).T)
    surface = gp.predict_mean(np.stack([a, b], axis=-1))
    levels = [0, 1, 2, 5, 10, 20, 50, 100, 200]
    filled = left.contourf(a, b, surface, levels, norm="symlog", cmap="Blues_r", extend="both")
    figure.colorbar(filled, label="posterior mean")
    style = {"edgecolors": "black", "clip_on": False, "zorder": 3}
    left.scatter(*gp.X[:STARTS].T, c="white", label="random", **style)
    left.scatter(*gp.X[STARTS:].T, c="orange", label="proposed", **style)
    left.set(xlabel="x₀", ylabel="x₁", title="Where the function was evaluated")
    figure.legend(loc="outside lower left", ncols=2, frameon=False)
    gap = np.minimum.accumulate(gp.y) - MINIMUM
    right.semilogy(1 + np.arange(len(gap)), gap, drawstyle="steps-post")
    right.set(xlabel="evaluations", ylabel="best value less the minimum", title="Progress")
    figure.savefig(picture, dpi=120)


def main(picture="bayesian_optimisation.png"):
    rng = np.random.default_rng(0)
    X = rng.uniform(*BOUNDS.T, size=(STARTS, 2))
    gp = fastgp.fit(X, branin(X))
    while len(gp.y) < EVALUATIONS:
        x = propose(gp, rng)
        gp = gp.update(x, branin(x))
        if len(gp.y) % 3 == 0:  # now and then, learn the hyperparameters again
            gp = fastgp.fit(gp.X, gp.y)
    print(f"Best of {EVALUATIONS}: {gp.y.min():.4f}, against a true minimum of {MINIMUM:.4f}")
    draw(gp, picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
