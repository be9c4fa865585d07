"""Which ascents to make for one output: the starts, and the default kernel's smoothness.

Every choice of effort follows from sizes and values, never from the clock.
"""

import math
import warnings
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from fastgp._checks import Array
from fastgp._data import Data
from fastgp._warnings import ConvergenceWarning
from fastgp.constraints import Hyperparameter, value_of, with_value
from fastgp.fitting.objective import Objective
from fastgp.fitting.optimiser import Summit, climb
from fastgp.fitting.parameters import Indices
from fastgp.fitting.progress import Progress
from fastgp.fitting.scales import Scales
from fastgp.fitting.starts import completed, completed_noise, typical_values
from fastgp.inference import Model, Problem
from fastgp.kernels import RBF, Kernel, Matern12, Matern32, Matern52
from fastgp.kernels._stationary import Stationary
from fastgp.means import Mean, Trend
from fastgp.solvers import Inducing, Solver, StateSpace, Vecchia, WeightSpace

# Nats left to gain: in comparing summits, at the end of the default fit, and at the end of others.
_ROUGH, _FINE, _FINEST = 0.03, 1e-3, 1e-5
_PATIENCE = 10  # how many times its latest gain an ascent is given credit for
_NEAR = 10.0  # nats below a summit, within which its slopes are taken for a parabola
_SAME = 0.5  # nats, within which two summits are as good as each other
_FEW_ROWS, _MANY_ROWS = 400, 1500  # past these, fewer restarts, and then a search on a subset
_LINEAR_ALLOWANCE = 30  # times as many rows, for an exact solver of linear cost
# From Matern52, the smoother way and the rougher way. Each step has a factor for the lengthscales,
# and the nats by which it must beat the last, so that scant evidence leaves the choice alone.
_SMOOTHNESS: list[list[tuple[type[Stationary], float, float]]] = [
    [(RBF, 0.6, 1.0)],
    [(Matern32, 1.4, 0.5), (Matern12, 3.0, 1.0)],
]


class Options(NamedTuple):
    """The arguments of `fit` that are not part of the model."""

    priors: bool
    restarts: int | None
    progress: Progress


class Candidate(NamedTuple):
    """A summit, and the objective that it belongs to."""

    objective: Objective
    summit: Summit


def learn(
    data: Data,
    kernel: Kernel | None,
    noise: Hyperparameter,
    mean: Mean,
    solver: Solver | None,
    options: Options,
) -> Model:
    """The best model found for one output."""
    given = kernel or Matern52()
    scales = Scales(data, mean, given)
    start, start_noise = completed(given, scales), completed_noise(noise, scales)
    model = Model(start, float(value_of(start_noise)), mean, solver)
    if not scales.informative:
        return model
    typical = np.append(start._values(), model.noise_variance)
    if kernel is not None or noise is not None:
        typical = typical_values(start, start_noise, scales)
    search = Search(scales, typical, start_noise, options)
    return search.run(data, model, choose_smoothness=kernel is None)


class Search:
    """One output's search."""

    def __init__(
        self, scales: Scales, typical: Array, noise: Hyperparameter, options: Options
    ) -> None:
        self._scales, self._typical, self._noise, self._options = scales, typical, noise, options

    def run(self, data: Data, model: Model, choose_smoothness: bool) -> Model:
        """Explores, on a subset of the rows if they are many, and then finishes on them all."""
        rows, solver = len(data.X), model.solver
        if rows > _MANY_ROWS and not isinstance(solver, Vecchia | Inducing):
            solver = Problem(data, model, gradients=True).solver  # refuses at once what is too big
        linear = isinstance(solver, StateSpace | WeightSpace)
        allowance = _LINEAR_ALLOWANCE if linear else 1
        if rows <= allowance * _MANY_ROWS:
            held = model._replace(solver=solver) if linear else model  # whatever the profile
            objective, summit = self._explore(data, held, allowance, choose_smoothness)
            tolerance = _FINE if choose_smoothness and self._options.priors else _FINEST
            summit = self._climb(objective, summit, tolerance)
        else:
            size = allowance * _MANY_ROWS // 2
            part, mean = self._subset(data, size), Trend(0) if type(model.mean) is Trend else 0.0
            small = model._replace(mean=mean, solver=solver if linear else None)
            pilot, summit = self._explore(part, small, allowance, choose_smoothness)
            objective, summit = self._finish(data, model, pilot, summit, rows / size)
        if reason := self._failure(objective, summit):
            warnings.warn(f"The fit did not converge: {reason}", ConvergenceWarning, stacklevel=4)
        return objective.model(summit.theta)._replace(solver=model.solver)

    def _explore(self, data: Data, model: Model, allowance: int, smoothness: bool) -> Candidate:
        """The highest summit from several starts. More are tried while the results disagree."""
        objective, asked = self._objective(data, model), self._options.restarts
        few = len(data.X) <= allowance * _FEW_ROWS and not objective.calls_python
        starts = _starts(objective, len(data.X), self._scales)
        first = self._at(objective, next(starts))
        best = self._climb(objective, first, _ROUGH)
        owed = 1 + objective.starts_elsewhere if asked is None else asked
        if asked is None and best.value > -math.inf and objective.noise_share(best.theta) < 1e-5:
            owed -= int(objective.noise.any())  # the wiggly start would look for just this
        for index, start in enumerate(
            islice(starts, (6 if few else 2) if asked is None else asked)
        ):
            if index >= owed:
                break
            summit = self._climb(
                objective, self._at(objective, start), _ROUGH, best.value + _SAME, best
            )
            gap = best.value - summit.value
            # A second summit of like height shows that there may be more.
            rivals = _SAME < gap < 0.1 * (best.value - first.value) and summit.remaining < 1
            if gap < -_SAME or (rivals and not _heads_for(best, *summit[:3])):
                owed += 2 * (asked is None)
            if summit.value > best.value + _ROUGH:
                best = summit
        if best.value == -math.inf:
            raise ValueError(
                "kernel does not give a positive definite matrix on X at any starting point. If it "
                "is Custom, check that it is a valid covariance; if it overflows, rescale X."
            )
        found = Candidate(objective, best)
        return self._smoothest(found) if smoothness else found

    def _smoothest(self, middle: Candidate) -> Candidate:
        """Walks from Matern52 to other profiles for as long as the evidence rises."""
        best = middle
        for way in _SMOOTHNESS:
            for profile, factor, margin in way:
                try:
                    objective = middle.objective.with_profile(profile)
                except NotImplementedError:  # the solver does not serve this profile
                    break
                last = best.summit
                start = last.theta + math.log(factor) * objective.lengthscales
                if profile is RBF:
                    start = _tamed(objective, start)
                first = self._at(objective, start, last.curvature)
                summit = self._climb(objective, first, _ROUGH, last.value + margin)
                if summit.value <= last.value + margin:
                    break
                best = Candidate(objective, summit)
            if best is not middle:
                break
        return best

    def _finish(
        self, data: Data, model: Model, pilot: Objective, summit: Summit, ratio: float
    ) -> Candidate:
        """The one ascent on all of many rows, from the summit of a subset `ratio` times smaller."""
        found = pilot.model(summit.theta)
        # An approximate solver freezes its neighbours or points at these better lengthscales.
        noise = with_value(self._noise, found.noise_variance)
        objective = self._objective(data, model._replace(kernel=found.kernel), noise)
        starts = [objective.start]
        if pilot.starts_elsewhere:  # the user may know what a subset cannot show
            starts.append(pilot.start)
        curvature = math.sqrt(ratio) * summit.curvature
        first = max((self._at(objective, x, curvature) for x in starts), key=lambda x: x.value)
        return Candidate(objective, self._climb(objective, first, 1e-6 * len(data.X)))

    def _subset(self, data: Data, size: int) -> Data:
        rows, known = _representatives(self._scales, size), data.known_variance
        y = self._scales.residuals[0, rows]
        return Data(data.X[rows], data.names, y, None if known is None else known[rows])

    def _objective(self, data: Data, model: Model, noise: Hyperparameter = None) -> Objective:
        noise = self._noise if noise is None else noise
        return Objective(data, model, noise, self._scales, self._typical, self._options.priors)

    def _at(self, objective: Objective, start: Array, curvature: Array | None = None) -> Summit:
        """The foot of an ascent."""
        low, high, steps = objective.box
        if curvature is None:
            curvature = np.diag(math.sqrt(len(objective.problem.data.X)) / steps**2)
        theta = np.minimum(np.maximum(start, low), high)
        return Summit(theta, *self._evaluate(objective, theta), curvature, 0.0)

    def _climb(
        self,
        objective: Objective,
        first: Summit,
        tolerance: float,
        target: float = -math.inf,
        known: Summit | None = None,
    ) -> Summit:
        """An ascent, which gives up if it will not reach the target or is bound for `known`."""

        def futile(theta: Array, value: float, gradient: Array, prospect: float) -> bool:
            if value + _PATIENCE * prospect < target:
                return True
            return known is not None and _heads_for(known, theta, value, gradient)

        return climb(partial(self._evaluate, objective), first, objective.box, tolerance, futile)

    def _evaluate(self, objective: Objective, theta: Array) -> tuple[float, Array]:
        result = objective(theta)
        self._options.progress.advance(result[0])
        return result

    def _failure(self, objective: Objective, summit: Summit) -> str | None:
        """Why the result cannot be trusted, if it cannot."""
        theta, box = summit.theta, objective.box
        slope = summit.gradient * box.steps
        held = np.where(slope > 0, theta >= box.high, theta <= box.low)
        # On data that the model reproduces exactly, the likelihood has no top, and needs none.
        steep = (np.abs(slope) > 1) & (objective.noise_share(theta) > 1e-13)
        harmless = np.where(slope > 0, objective.lengthscales, objective.noise) > 0
        escaping = held & steep & ~harmless & (np.abs(theta - objective.typical) > 15)
        if escaping.any():
            return (
                f"{objective.names[escaping.argmax()]} ran to the limit of the search, many orders "
                "of magnitude from the data's scale. The kernel or the mean may not suit the data."
            )
        if summit.remaining > 1 and (steep & ~held).any():
            return (
                f"the likelihood was still rising along "
                f"{objective.names[np.abs(slope * ~held).argmax()]} when the search stalled. A "
                "Custom kernel must be smooth in its parameters, and valid at all their values "
                "unless they are Bounded. Otherwise, try other starting values or more restarts."
            )
        if self._options.restarts == 0 and objective.starts_elsewhere:
            gap = objective(np.clip(objective.typical, box.low, box.high))[0] - summit.value
            if gap > 2:
                return (
                    f"from the starting values given it ended {gap:.3g} nats below a plain guess "
                    "from the data's scales. Omit those values, or allow restarts."
                )
        return None


def _tamed(objective: Objective, theta: Array) -> Array:
    """A start for the RBF. A Matern imitates it with far longer lengthscales and far less noise."""
    offset, lengthscales = theta - objective.typical, objective.lengthscales
    excess = max(offset[lengthscales > 0].min(), 0.0)
    variance = offset[lengthscales + objective.noise == 0].item()
    lift = max(variance - offset.dot(objective.noise) + math.log(1e-5), 0.0)
    start: Array = theta - excess * lengthscales + lift * objective.noise
    return start


def _heads_for(summit: Summit, theta: Array, value: float, gradient: Array) -> bool:
    """Whether a point is on this summit's own slopes, where a parabola would join the two."""
    gap = summit.value - value
    return 0 < gap < _NEAR and 1.5 * gap < gradient.dot(summit.theta - theta) < 3 * gap


def _starts(objective: Objective, rows: int, scales: Scales) -> Iterator[Array]:
    """The given values, the data's own, a wiggly and nearly noise-free model, then random ones."""
    yield objective.start
    if objective.starts_elsewhere:
        yield objective.typical
    lengthscales, noise = objective.lengthscales, objective.noise
    spacing = min(-1.0, math.log(4) - math.log(rows) / max(1, scales.varies.sum()))
    yield objective.typical + spacing * lengthscales - 4 * noise
    rng = np.random.default_rng(0)
    while True:
        common, level = rng.uniform(spacing, 1), rng.uniform(-8, 1)
        scatter = rng.standard_normal(len(noise)) * objective.box.steps
        yield objective.typical + scatter + common * lengthscales + level * noise


def _representatives(scales: Scales, size: int) -> Indices:
    """About `size` rows: half spread over the data, and half in clumps that show the fine scale."""
    rng, clumps = np.random.default_rng(0), 5
    chosen = [rng.choice(len(scales.X), size // 2, replace=False)]
    standard = (scales.X - scales.centre) / scales.spread
    for anchor in chosen[0][:clumps]:
        # The random stretch breaks a grid's ties, which rounding would otherwise decide.
        distance = np.square(standard - standard[anchor]).sum(axis=1)
        distance = (distance + 1e-9) * rng.uniform(1, 1.01, len(distance))
        chosen.append(np.argpartition(distance, size // (2 * clumps))[: size // (2 * clumps)])
    return np.unique(np.concatenate(chosen))
