"""A noise-free Gaussian process closes in on a function, observing it where it is least sure."""

import sys

import matplotlib.pyplot as plt
import numpy as np

import fastgp
from fastgp import kernels, plot


def truth(x):
    return np.sin(x) + 0.5 * np.cos(2.3 * x)


grid = np.linspace(0, 10, 301)
X = [4.0]

figure, axes = plt.subplots(2, 3, figsize=(10, 5), sharex=True, sharey=True, layout="constrained")
for ax, count in zip(axes.flat, (1, 2, 4, 6, 9, 14), strict=True):
    while True:
        gp = fastgp.condition(X, truth(np.array(X)), kernels.RBF(1.0))
        if len(X) == count:
            break
        X.append(grid[gp.predict(grid).variance.argmax()])
    plot.posterior(gp, grid, samples=3, rng=0, ax=ax)
    ax.plot(grid, truth(grid), "--", color="C3", label="truth")
    ax.set_title(f"n = {count}")
figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=5)
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "closing_in.png")
