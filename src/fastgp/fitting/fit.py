"""Learning the hyperparameters."""

import numpy as np
from numpy.typing import ArrayLike

from fastgp._checks import Array
from fastgp.constraints import Given
from fastgp.fitting.likelihood import MarginalLikelihood
from fastgp.kernels import Kernel
from fastgp.means import Mean
from fastgp.posterior import Posterior
from fastgp.solvers import Solver


def fit(
    X: ArrayLike,
    y: ArrayLike,
    kernel: Kernel,
    *,
    noise_variance: Given,
    known_variance: ArrayLike | None = None,
    mean: Mean = 0.0,
    solver: Solver | None = None,
) -> Posterior:
    """The posterior at the nearest maximum of the marginal likelihood, from the values given."""
    from scipy.optimize import minimize

    likelihood = MarginalLikelihood(
        X,
        y,
        kernel,
        noise_variance=noise_variance,
        known_variance=known_variance,
        mean=mean,
        solver=solver,
    )

    def loss(theta: Array) -> tuple[float, Array]:
        value, gradient = likelihood.value_and_gradient(theta)
        return -max(value, -1e100), -gradient

    result = minimize(
        loss, likelihood.initial, jac=True, bounds=likelihood.bounds, method="L-BFGS-B"
    )
    return likelihood.condition(np.asarray(result.x))
