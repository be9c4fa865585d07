"""The exact solver for any kernel: a Cholesky factorisation of the whole matrix."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fastgp._checks import Array
from fastgp._core.cholesky import Cholesky, factorise
from fastgp._core.joint import joint_covariance
from fastgp._core.kriging import DenseKriging, Kriging
from fastgp._core.program import Program
from fastgp._memory import require_memory
from fastgp.solvers._base import WORST_CONDITION, Factor, Factoriser, Solver

_PROBES = 12
_CHEAPER_TO_INVERT = 300  # observations


@dataclass(frozen=True)
class Dense(Solver):
    """Exact, for any kernel: O(n³) time and O(n²) memory."""

    device: str = "cpu"

    def __post_init__(self) -> None:
        if self.device not in ("cpu", "cuda"):
            raise ValueError(f"device must be 'cpu' or 'cuda', not {self.device!r}.")

    def _prepare(self, program: Program, X: Array, gradients: bool) -> Factoriser:
        if self.device == "cuda":
            from fastgp.solvers import _cuda

            return _cuda.prepare(program, X, gradients)
        if len(X) > 1000:
            square = 8 * len(X) ** 2  # the factor takes half, and its inverse the other half
            require_memory(
                square if gradients else square / 2,
                f"The dense solver on {len(X):,} points (a {square / 1e9:,.3g} GB matrix)",
                "Pass a solver that scales: StateSpace() for one feature, Vecchia() for a few, or "
                "Inducing() for many.",
            )
        return partial(factorise_dense, X)


class DenseFactor(Factor):
    """A = UᵀU."""

    def __init__(self, cholesky: Cholesky) -> None:
        self.cholesky = cholesky
        self.log_determinant = cholesky.log_determinant()

    def whiten(self, columns: Array) -> Array:
        return self.cholesky.solve(columns, upper=False)

    def solve(self, columns: Array) -> Array:
        return self.cholesky.solve(columns)

    def kriging(self, columns: Array) -> Kriging:
        return DenseKriging(self.cholesky, self.cholesky.solve(columns))

    def covariance(self, X: Array) -> Array:
        return joint_covariance(self.cholesky, X)

    def inverse_diagonal(self) -> Array:
        return self.cholesky.inverse_diagonal()

    def gradient(self, columns: Array, outputs: int) -> tuple[Array, float]:
        return self.cholesky.gradient(self.cholesky.solve(columns), outputs)


def factorise_dense(
    X: Array, program: Program, noise: Array, base: Cholesky | None = None
) -> DenseFactor | None:
    """The factor, if it can be trusted. `base` is that of X's first rows, to extend."""
    cholesky = factorise(program, X, noise, base)
    return DenseFactor(cholesky) if cholesky and _well_conditioned(cholesky) else None


def _well_conditioned(cholesky: Cholesky) -> bool:
    """Whether max Aᵢᵢ(A⁻¹)ᵢᵢ is within the limit, by the cheapest test that can tell."""
    if cholesky.condition_bound <= 1.001 * WORST_CONDITION:  # the slack admits the least jitter
        return True
    if cholesky.size > _CHEAPER_TO_INVERT:
        # U⁻¹ times white noise has covariance A⁻¹, which gives an estimate in O(n²).
        probes = np.random.default_rng(0).standard_normal((_PROBES, cholesky.size))
        scaled = cholesky.solve(probes, lower=False) * np.sqrt(cholesky.diagonal)
        estimate = np.einsum("ij,ij->j", scaled, scaled).max() / _PROBES
        if not WORST_CONDITION / 5 < estimate < WORST_CONDITION * 5:
            return bool(estimate < WORST_CONDITION)
    return bool((cholesky.diagonal * cholesky.inverse_diagonal()).max() <= WORST_CONDITION)
