"""Reproduce log marginal likelihoods that scikit-learn gives on three classic data sets.

    python bench/published.py DATA_FOLDER

The folder holds gpml_demo.csv, snelson.csv and co2.csv, each a header and then rows of x, y.
The exit status is 1 if any value is missed.
"""

import argparse
import sys
from pathlib import Path

from datasets import csv

import fastgp
from fastgp.kernels import RBF, Matern32, Periodic, RationalQuadratic

PLAIN = {"priors": False, "mean": 0.0}
# Rasmussen & Williams, section 5.4.3.
MAUNA_LOA = (
    66**2 * RBF(67)
    + 2.4**2 * RBF(90) * Periodic(1.3, 1)
    + 0.66**2 * RationalQuadratic(1.2, 0.78)
    + 0.18**2 * RBF(1.6 / 12)
)


def cases(folder):
    """Each case's name, its posterior, the value to reach, and whether a higher one will do."""
    X, y = csv("gpml_demo", folder)
    line = {"noise_variance": 0.01, "mean": lambda X: 0.5 * X[:, 0] + 1}
    yield "gpml_demo, as given", fastgp.condition(X, y, Matern32(0.25), **line), -11.970632, False
    yield "gpml_demo, optimised", fastgp.fit(X, y, RBF(), **PLAIN), -14.131091, False

    X, y = csv("snelson", folder)
    yield "snelson, optimised", fastgp.fit(X, y - y.mean(), RBF(), **PLAIN), -55.564709, False

    X, y = csv("co2", folder)
    before = X[:, 0] < 2004
    record = X[before], y[before] - y[before].mean(), MAUNA_LOA
    yield "co2, as given", fastgp.condition(*record, noise_variance=0.19**2), -116.513972, False
    yield "co2, optimised", fastgp.fit(*record, noise_variance=0.19**2, **PLAIN), -114.505, True


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="the folder of CSV files")
    missed = False
    print(f"{'':22}{'fastgp':>13}{'expected':>13}")
    for name, gp, expected, or_higher in cases(parser.parse_args().folder):
        value = gp.log_marginal_likelihood
        reached = value >= expected if or_higher else abs(value - expected) < 2e-6
        missed |= not reached
        note = " or higher" * or_higher + "  MISSED" * (not reached)
        print(f"{name:22}{value:13.6f}{expected:13.6f}{note}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
