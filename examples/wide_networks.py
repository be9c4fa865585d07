"""Random networks approach their Gaussian process as they widen, even with weights of ±1."""

import sys

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

from fastgp import kernels, plot

kernel = kernels.NeuralNetwork("tanh", weight_variance=9.0, bias_variance=1.0)
x, AT = np.linspace(-3, 3, 300), [1.0]
values = np.linspace(-10, 10, 81)
limit = stats.norm(0, np.sqrt(kernel.diag(AT)[0]))

figure, (curves, densities) = plt.subplots(
    2, 4, figsize=(11, 5), sharey="row", layout="constrained"
)
for top, bottom, width in zip(curves, densities, (1, 3, 200), strict=False):
    top.plot(x, kernel.sample_networks(x, width, 5, weights="sign", rng=4).T, linewidth=1)
    top.set(title=f"Width {width}", xlabel="x")
    outputs = kernel.sample_networks(AT, width, 20_000, weights="sign", rng=0)[:, 0]
    bottom.hist(outputs, values, density=True, histtype="stepfilled", color="0.75")
    bottom.set_title(f"Excess kurtosis {stats.kurtosis(outputs):.2f}")
plot.prior_samples(kernel, x, 5, rng=0, ax=curves[-1], linewidth=1)
curves[-1].set(title="Infinite width", xlabel="x")
densities[-1].set_title("Gaussian")
for ax in densities:
    ax.plot(values, limit.pdf(values), "k", linewidth=1)
    ax.set_xlabel("f(1)")
curves[0].set_ylabel("f(x)")
densities[0].set_ylabel("density")
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "wide_networks.png")
