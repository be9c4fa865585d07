"""The forms in which a kernel reaches the core, and whole matrices from users' points."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastgp._checks import Array, Names, query_inputs, training_inputs
from fastgp._core.arrays import finite_width
from fastgp._core.matrices import diagonal, pairwise
from fastgp._core.program import Kind, Program
from fastgp._memory import require_memory

Compiler: TypeAlias = Callable[[int, Names], Program]
# Σ (x[feature] - centre) · scale, as triples.
Form: TypeAlias = tuple[tuple[int, float, float], ...]
# A basis function: a product of forms, a weighted sum of such, or None if Python computes it.
Term: TypeAlias = tuple[Form, ...] | list[tuple[float, tuple[Form, ...]]] | None


class Instruction(NamedTuple):
    """One node of a compiled expression."""

    kind: Kind
    features: tuple[int, ...] = ()
    values: range = range(0)  # lengthscales, then any shape parameter, then the variance
    lengthscales: int = 0
    order: int = 0
    operands: tuple[int, int] = (0, 0)
    callback: Any = None  # for Kind.PYTHON: an object with `_evaluate` and `_contract`


class Feature(NamedTuple):
    """A function φ, whose weight has the prior variance exp(log_factor) · Π values[i] ** power.

    φ is the product of some forms, and of some columns of the results of Python functions.
    """

    forms: tuple[Form, ...]
    log_factor: float
    powers: dict[int, int]
    columns: tuple[tuple[Callable[[Array], Array], int], ...] = ()

    @staticmethod
    def product(factors: Iterable[Feature]) -> Feature:
        """The product of features that belong to different kernels."""
        forms, log_factors, powers, columns = zip(*factors, strict=True)
        merged = {index: power for each in powers for index, power in each.items()}
        return Feature(sum(forms, ()), sum(log_factors), merged, sum(columns, ()))


def covariance(compiler: Compiler, X1: ArrayLike, X2: Any, distances: bool = False) -> Array:
    """The matrix between two sets of unchecked points."""
    first, names = _points(X1, "X1")
    program = compiler(first.shape[1], names)
    program.check_domain(first, "X1")
    second = first
    if X2 is not None:
        second = (
            X2
            if finite_width(X2) == first.shape[1]
            else query_inputs(X2, first.shape[1], names, "X2")[0]
        )
        program.check_domain(second, "X2")
    require_memory(8 * len(first) * len(second), "This matrix", "Compute it in blocks of rows.")
    return pairwise(program, first, second, distances)


def variance(compiler: Compiler, X: ArrayLike) -> Array:
    """The diagonal at unchecked points."""
    points, names = _points(X, "X")
    program = compiler(points.shape[1], names)
    program.check_domain(points, "X")
    return diagonal(program, points)


def squared_distances(X1: ArrayLike, X2: ArrayLike | None = None) -> Array:
    """The squared Euclidean distances, (n, m), between X1, (n, d), and X2, (m, d), or X1 itself."""
    return covariance(_euclidean, X1, X2, distances=True)


@lru_cache(16)
def _euclidean(features: int, names: Names) -> Program:
    metric = Instruction(Kind.RBF, tuple(range(features)), range(2), lengthscales=1)
    return Program((metric,), np.ones(2), features)


def _points(X: Any, name: str) -> tuple[Array, Names]:
    if finite_width(X):  # the core packs a copy of its own
        return X, None
    if isinstance(X, np.ndarray) and X.ndim == 2 and not len(X) and X.shape[1]:
        return np.empty(X.shape), None
    return training_inputs(X, name)
