"""The distribution of most entropy under each of three constraints, found numerically.

Maximising entropy subject to E[f(x)] = c gives p ∝ exp(λ·f(x)), where λ minimises the convex
ln Z(λ) - λ·c. A known mean and variance lead to the Gaussian.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from scipy import optimize, special, stats

MEAN, STD = 8.0, 2.3


def by_multipliers(x, features):
    """The density on the grid x under which each feature, (k, m), has mean 0."""
    result = optimize.minimize(lambda λ: special.logsumexp(λ @ features), np.zeros(len(features)))
    return special.softmax(result.x @ features) / (x[1] - x[0])


def unconstrained(x):
    """With nothing to constrain it, climb the entropy itself from a lumpy start."""

    def negative_entropy(logits):
        p, log_p = special.softmax(logits), special.log_softmax(logits)
        return p @ log_p, p * (log_p - p @ log_p)

    result = optimize.minimize(negative_entropy, np.sin(x), jac=True, tol=1e-9)
    return special.softmax(result.x) / (x[1] - x[0])


def midpoints(low, high):
    return np.arange(low + 0.25, high, 0.5)


interval, half_line, line = midpoints(2, 14), midpoints(0, 150), midpoints(-20, 36)
z = (line - MEAN) / STD
cases = {
    "On [2, 14]: uniform": (interval, unconstrained(interval), stats.uniform(2, 12)),
    "Positive, mean 8: exponential": (
        half_line,
        by_multipliers(half_line, np.array([half_line / MEAN - 1])),
        stats.expon(scale=MEAN),
    ),
    "Mean 8, variance 2.3²: Gaussian": (
        line,
        by_multipliers(line, np.array([z, z**2 - 1])),
        stats.norm(MEAN, STD),
    ),
}

figure, axes = plt.subplots(1, 3, figsize=(10, 3), sharey=True, layout="constrained")
shown = np.linspace(-2, 20, 1000)
for ax, (title, (x, density, closed_form)) in zip(axes, cases.items(), strict=True):
    np.testing.assert_allclose(density, closed_form.pdf(x), atol=1e-4)
    ax.plot(shown, closed_form.pdf(shown), label="closed form")
    ax.plot(x, density, ".", label="numerical")
    ax.set(title=title, xlabel="x", xlim=(-2, 20))
axes[0].set_ylabel("density")
axes[0].legend()
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "maximum_entropy.png")
