"""Takes a sum's finite-rank terms out of the covariance matrix, to serve as explicit features.

Added into the matrix, a large constant or linear term would round the other terms away.
"""

from bisect import bisect_right
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from fastgp._checks import Array, Names
from fastgp._core.basis import Basis
from fastgp._core.program import Kind, Program
from fastgp.kernels._base import Kernel, Sum, emit_all, placed
from fastgp.kernels._evaluation import Feature, Instruction

MOST_FEATURES = 100_000


class Split(NamedTuple):
    """A kernel as program + Σⱼ varianceⱼ φⱼ(x) φⱼ(x')."""

    values: Array  # all the kernel's hyperparameters
    program: Program | None  # None if no term is left
    basis: Basis  # the features φ
    parts: list[tuple[Kernel, int]]  # each term of the sum, and how many features it gave
    log_factors: Array  # (p,): ln variance = log_factors + powers @ ln values
    powers: Array  # (p, values)

    def precision(self, values: Array) -> Array:
        """1 / the prior standard deviation of each feature's weight, (p,)."""
        if not self.basis.size:
            return self.log_factors
        logs = np.log(values, where=values > 0, out=np.zeros(len(values)))
        return np.exp(-0.5 * (self.log_factors + np.einsum("jv,v", self.powers, logs)))  # type: ignore[no-any-return]


def split(kernel: Kernel, X: Array, names: Names, most: int) -> Split:
    """The kernel's form on X, with at most so many features. The lowest ranks go out first."""
    key = ("split", X.shape[1], names)
    if key not in kernel._cache:
        ranks = sorted(part._rank(X, names) for part in terms_of(kernel))
        kernel._cache[key] = (list(accumulate(ranks)), {})
    total_ranks, splits = kernel._cache[key]
    count = bisect_right(total_ranks, most)
    if count not in splits:
        splits[count] = _split(kernel, count, X, names)
    result: Split = splits[count]
    return result


def terms_of(kernel: Kernel) -> tuple[Kernel, ...]:
    """The kernels that this one is the sum of."""
    return kernel.parts if isinstance(kernel, Sum) else (kernel,)


def _split(kernel: Kernel, count: int, X: Array, names: Names) -> Split:
    features = X.shape[1]
    whole = kernel._program(features, names)
    values, parts = whole.parameters, placed(terms_of(kernel))
    explicit = sorted(parts, key=lambda part: part[0]._rank(X, names))[:count]
    program: Program | None = whole
    if count:
        instructions: list[Instruction] = []
        emit_all(Kind.SUM, [x for x in parts if x not in explicit], instructions, features, names)
        program = Program(tuple(instructions), values, features) if instructions else None

    expansion: list[Feature] = []
    counts = []
    for part, first in parts:
        own = part._expand(first, X, names) if (part, first) in explicit else []
        own = [f for f in own if all(values[i] > 0 for i, power in f.powers.items() if power)]
        expansion += own
        counts.append((part, len(own)))
    powers = np.zeros((len(expansion), len(values)))
    for row, feature in zip(powers, expansion, strict=True):
        row[list(feature.powers)] = list(feature.powers.values())
    log_factors = np.array([feature.log_factor for feature in expansion])
    terms = [None if feature.columns else feature.forms for feature in expansion]
    in_python = [feature for feature in expansion if feature.columns]
    basis = Basis(terms, [partial(_python_columns, in_python)] if in_python else [], features)
    return Split(values, program, basis, counts, log_factors, powers)


def _python_columns(expansion: list[Feature], X: Array) -> Array:
    sources = {source for feature in expansion for source, _ in feature.columns}
    results = {source: source(X) for source in sources}
    rows = Basis([feature.forms for feature in expansion], [], X.shape[1])(X)
    for row, feature in zip(rows, expansion, strict=True):
        for source, index in feature.columns:
            row *= results[source][:, index]
    return rows.T
