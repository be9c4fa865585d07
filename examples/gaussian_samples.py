"""Samples of a two-dimensional Gaussian, as points and against the coordinate's index.

Drawn against the index, a sample is a very short function, and correlation makes it smooth.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import fastgp

SEEN = 1.2
values = np.linspace(-3.2, 3.2, 400)

figure, rows = plt.subplots(2, 3, figsize=(10, 5.5), sharey=True, layout="constrained")
for (cloud, by_index, densities), correlation in zip(rows, (0.0, 0.98), strict=True):
    gaussian = fastgp.Gaussian([0, 0], [[1, correlation], [correlation, 1]])
    samples = gaussian.sample(400, rng=1)

    cloud.plot(*samples.T, ".", color="0.75", markersize=3)
    cloud.axvline(SEEN, color="black", linewidth=0.8)
    for sample in samples[:8]:
        cloud.plot(*sample, "o")
        by_index.plot([0, 1], sample, "o-")
    cloud.set(title=f"Correlation {correlation:g}", xlabel="y₀", ylabel="y₁", xlim=(-3.2, 3.2))
    by_index.set(title="The same samples by index", xlabel="index", xticks=[0, 1])

    marginal, conditional = gaussian.marginal([1]), gaussian.condition([0], [SEEN])
    densities.fill_betweenx(values, np.exp(marginal.logpdf(values)), color="0.8", label="marginal")
    densities.plot(np.exp(conditional.logpdf(values)), values, "k", label=f"given y₀ = {SEEN}")
    densities.set(title="Density of y₁", xlabel="density", xlim=(0, 2.1), ylim=(-3.2, 3.2))
    densities.legend(loc="lower right")
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "gaussian_samples.png")
