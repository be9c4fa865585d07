"""Takes a sum's finite-rank terms out of the covariance matrix, to serve as explicit features.

Added into the matrix, a large constant or linear term would round the other terms away.
"""

from bisect import bisect_right
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from fastgp._checks import Array, Names
from fastgp._core.basis import Basis
from fastgp._core.program import Kind, Program
from fastgp.kernels._base import Kernel, Sum, emit_all, placed
from fastgp.kernels._evaluation import Instruction, Term

_ALWAYS_WORTH_IT = 64  # features; beyond this, only as many as there are observations


class Split(NamedTuple):
    """A kernel as program + Σⱼ varianceⱼ φⱼ(x) φⱼ(x')."""

    values: Array  # all the kernel's hyperparameters
    program: Program | None  # None if no term is left
    terms: list[Term]  # the features φ
    basis: Basis
    log_factors: Array  # (p,): ln variance = log_factors + powers @ ln values
    powers: Array  # (p, values)

    def precision(self, values: Array) -> Array:
        """1 / the prior standard deviation of each feature's weight, (p,)."""
        if not self.terms:
            return self.log_factors
        logs = np.log(values, where=values > 0, out=np.zeros(len(values)))
        return np.exp(-0.5 * (self.log_factors + np.einsum("jv,v", self.powers, logs)))  # type: ignore[no-any-return]


def split(kernel: Kernel, rows: int, features: int, names: Names) -> Split:
    """The kernel's form for this many observations. Terms of the lowest rank go out first."""
    key = ("ranks", features)
    if key not in kernel._cache:
        ranks = sorted(part._rank(features) for part in _terms(kernel))
        kernel._cache[key] = list(accumulate(ranks))
    count = bisect_right(kernel._cache[key], max(rows, _ALWAYS_WORTH_IT))
    if (count, features, names) not in kernel._cache:
        kernel._cache[count, features, names] = _split(kernel, count, features, names)
    result: Split = kernel._cache[count, features, names]
    return result


def _terms(kernel: Kernel) -> tuple[Kernel, ...]:
    return kernel.parts if isinstance(kernel, Sum) else (kernel,)


def _split(kernel: Kernel, count: int, features: int, names: Names) -> Split:
    whole = kernel._program(features, names)
    values, parts = whole.parameters, placed(_terms(kernel))
    explicit = sorted(parts, key=lambda part: part[0]._rank(features))[:count]
    expansion = [
        feature
        for part, first in parts
        if (part, first) in explicit
        for feature in part._expand(first, features, names)
        if all(values[index] > 0 for index, power in feature.powers.items() if power)
    ]
    program: Program | None = whole
    if count:
        instructions: list[Instruction] = []
        emit_all(Kind.SUM, [x for x in parts if x not in explicit], instructions, features, names)
        program = Program(tuple(instructions), values, features) if instructions else None
    terms: list[Term] = [tuple((f, 0.0, 1.0) for f in each.monomial) for each in expansion]
    powers = np.zeros((len(expansion), len(values)))
    for row, feature in zip(powers, expansion, strict=True):
        row[list(feature.powers)] = list(feature.powers.values())
    log_factors = np.array([feature.log_factor for feature in expansion])
    return Split(values, program, terms, Basis(terms, None, features), log_factors, powers)
