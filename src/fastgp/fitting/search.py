"""Which ascents to make for one output: the starts, and the default kernel's smoothness."""

import math
from typing import NamedTuple

import numpy as np

from fastgp._checks import Array
from fastgp._data import Data
from fastgp.constraints import Hyperparameter, value_of
from fastgp.fitting.objective import Objective
from fastgp.fitting.optimiser import climb
from fastgp.fitting.progress import Progress
from fastgp.fitting.scales import Scales
from fastgp.fitting.starts import completed, completed_noise, typical_values
from fastgp.inference import Model
from fastgp.kernels import Kernel, Matern52
from fastgp.means import Mean
from fastgp.solvers import Solver


class Options(NamedTuple):
    """The arguments of `fit` that are not part of the model."""

    priors: bool
    restarts: int | None
    progress: Progress


def learn(
    data: Data,
    kernel: Kernel | None,
    noise: Hyperparameter,
    mean: Mean,
    solver: Solver | None,
    options: Options,
) -> Model:
    """The best model found for one output."""
    kernel = kernel or Matern52()
    scales = Scales(data, mean, kernel)
    kernel, noise = completed(kernel, scales), completed_noise(noise, scales)
    model = Model(kernel, float(value_of(noise)), mean, solver)
    if not scales.informative:
        return model
    typical = typical_values(kernel, noise, scales)
    objective = Objective(data, model, noise, scales, typical, options.priors)

    def function(theta: Array) -> tuple[float, Array]:
        result = objective(theta)
        options.progress.advance(result[0])
        return result

    curvature = np.diag(math.sqrt(len(data.X)) / objective.steps**2)
    summits = [
        climb(function, start, objective.low, objective.high, curvature, objective.steps, 1e-5)
        for start in [objective.start, objective.typical][
            : 1 + (options.restarts != 0 and not np.allclose(objective.start, objective.typical))
        ]
    ]
    return objective.model(max(summits, key=lambda summit: summit.value).theta)
