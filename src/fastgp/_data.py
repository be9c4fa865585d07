"""The training data, checked once."""

from typing import Any, NamedTuple

import numpy as np

from fastgp._checks import Array, Names, observations, real_array, training_inputs, variances


class Data(NamedTuple):
    """Clean copies of what the user observed."""

    X: Array  # (n, d)
    names: Names
    y: Array  # (n,) or (n, k)
    known_variance: Array | None  # (n,), or (n, k) if the outputs' differ

    @staticmethod
    def checked(X: Any, y: Any, known_variance: Any) -> "Data":
        """From the user's arguments."""
        points, names = training_inputs(X)
        values = observations(y, len(points))
        return Data(points, names, values, checked_known_variance(known_variance, values))

    @property
    def outputs(self) -> Array:
        """y as one output per row, (k, n)."""
        return self.y[None] if self.y.ndim == 1 else np.ascontiguousarray(self.y.T)

    @property
    def outputs_differ(self) -> bool:
        """Whether each output has known variances of its own, and so its own matrix."""
        return self.known_variance is not None and self.known_variance.ndim == 2

    def column(self, index: int) -> "Data":
        """The data of one of several outputs."""
        known = self.known_variance
        if known is not None and known.ndim == 2:
            known = known[:, index].copy()
        return Data(self.X, self.names, self.y[:, index].copy(), known)


def checked_known_variance(known_variance: Any, y: Array) -> Array | None:
    """One variance per row of y, or one per entry."""
    if known_variance is None:
        return None
    known = real_array(known_variance, "known_variance")
    if y.ndim == 2 and known.shape == y.shape:
        return np.column_stack([variances(column, len(y), "known_variance") for column in known.T])
    return variances(known, len(y), "known_variance")
