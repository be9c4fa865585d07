"""Time scikit-optimize's `gp_minimize` on Branin, with fastgp's estimator and with its own.

    python bench/bayesian_optimisation.py [--seeds 3]

It fails if a run with fastgp ends at 0.45 or above; the minimum is 0.398.
"""

import argparse
import sys
import time
import warnings

from skopt import gp_minimize
from skopt.benchmarks import branin

from fastgp.sklearn import GaussianProcessRegressor

SPACE = [(-5.0, 10.0), (0.0, 15.0)]


def run(estimator, seed):
    """The seconds that 40 calls take, and the least value found."""
    start = time.perf_counter()
    result = gp_minimize(branin, SPACE, base_estimator=estimator, n_calls=40, random_state=seed)
    return time.perf_counter() - start, result.fun


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3, help="default: 3")
    warnings.filterwarnings("ignore", module="skopt")
    print(f"seed{'fastgp, s':>12}{'best':>8}{'its own, s':>14}{'best':>8}")
    worst = 0.0
    for seed in range(parser.parse_args().seeds):
        ours, theirs = run(GaussianProcessRegressor(), seed), run(None, seed)
        print("{:4}{:12.2f}{:8.3f}{:14.2f}{:8.3f}".format(seed, *ours, *theirs))
        worst = max(worst, ours[1])
    return int(worst >= 0.45)


if __name__ == "__main__":
    sys.exit(main())
