"""Which points the Vecchia solver conditions on: a metric, an order, and neighbours in it."""

from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from fastgp._checks import Array
from fastgp._core.neighbours import Frame, Tree
from fastgp._core.program import Kind, Program

_TIE_BREAK = 1e-4  # of the points' spacing: far above rounding, and far below what matters
_THINNING = 4  # from one level of a query's neighbours to the next


def metric_of(program: Program, X: Array) -> tuple[float, ...]:
    """1 / each feature's shortest lengthscale, or 0 for one that the kernel ignores."""
    decaying, others = np.full((2, X.shape[1]), np.inf)
    for node in program.description:
        features, values = list(node.features), program.parameters[node.values]
        lengths = values[: node.lengthscales]
        if node.kind == Kind.PERIODIC:
            lengths = lengths * values[-2] / (2 * np.pi)
        elif not node.lengthscales:  # the data's extent is the only length there is
            lengths = np.ptp(X[:, features] / 2, axis=0)
            lengths[lengths == 0] = np.inf
        shortest = decaying if node.kind > Kind.PERIODIC else others
        shortest[features] = np.minimum(shortest[features], lengths)
    lengths = np.where(decaying < np.inf, decaying, others)
    return tuple((1 / np.maximum(lengths, np.finfo(float).tiny)).tolist())


class Neighbourhoods:
    """The first `count` rows of X in max-min order, and each later row's `count` neighbours."""

    def __init__(self, X: Array, metric: tuple[float, ...], count: int) -> None:
        self.X, self.count = X, count
        centre = np.quantile(X, 0.5, axis=0, method="lower")
        axes = [(f, centre[f], scale) for f, scale in enumerate(metric) if scale]
        self.frame = Frame(np.array(axes or [(0, centre[0], 1.0)]), X.shape[1])
        points = _without_ties(self.frame(X))
        self.tree = Tree(points, int(np.einsum("ij,ij->i", points, points).argmin()))
        self.head = self.tree.order[:count]
        self.families = self.tree.families(count)

    @cached_property
    def levels(self) -> NDArray[np.intp]:
        """Rows (among, stop): a query adds the nearest of the first `among` until it has `stop`.

        Beside a gap the nearest all lie on one edge of it. So as many again come from ever
        shorter beginnings of the order, each of which covers all the data, more thinly.
        """
        rows = len(self.X)
        coarse = min(self.count, rows - self.count)
        depth = int(np.clip(np.log(rows) / np.log(_THINNING), 1, max(coarse // 2, 1)))
        stops = np.arange(1, depth + 1) * coarse // depth
        among = np.maximum(np.geomspace(stops[0], rows, depth + 1)[:-1].round(), stops)
        return np.array([*zip(among, stops, strict=True), (rows, coarse + self.count)], np.intp)


_in_use: WeakValueDictionary[tuple[int, tuple[float, ...], int], Neighbourhoods]
_in_use = WeakValueDictionary()


def neighbourhoods(X: Array, metric: tuple[float, ...], count: int) -> Neighbourhoods:
    """Searches once for all the models that share this very X, which nothing ever writes to."""
    key = id(X), metric, count  # the value keeps X alive, so its id is not reused
    found = _in_use.get(key)
    if found is None:
        _in_use[key] = found = Neighbourhoods(X, metric, count)
    return found


def _without_ties(points: Array) -> Array:
    """Nudged, since on a grid rounding would choose among equals, and so by the data's units."""
    gaps = [np.diff(np.unique(axis)) for axis in points.T]
    spacing = min((float(np.median(each)) for each in gaps if len(each)), default=0.0)
    return points + _TIE_BREAK * spacing * np.random.default_rng(0).uniform(-1, 1, points.shape)
