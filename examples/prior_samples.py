"""Functions drawn from four priors, above the covariance matrices that they came from."""

import sys

import matplotlib.pyplot as plt
import numpy as np

from fastgp import kernels, plot

x = np.arange(300.0)
priors = {
    "RBF, lengthscale 100": kernels.RBF(100),
    "RBF, lengthscale 10": kernels.RBF(10),
    "Matérn 3/2, lengthscale 30": kernels.Matern32(30),
    "Brownian motion": kernels.Brownian(variance=1 / x[-1]),
}

figure, axes = plt.subplots(2, 4, figsize=(11, 5), sharex=True, sharey="row", layout="constrained")
for (top, bottom), (title, kernel) in zip(axes.T, priors.items(), strict=True):
    plot.prior_samples(kernel, x, 4, rng=3, ax=top, linewidth=1).set_title(title)
    plot.covariance(kernel, x, ax=bottom, colorbar=bottom is axes[1, -1], aspect="auto")
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "prior_samples.png")
