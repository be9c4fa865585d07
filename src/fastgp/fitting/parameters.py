"""A model's hyperparameters as one flat table, and which of them are free."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from fastgp._checks import Array
from fastgp.constraints import Bounded, Hyperparameter, bounds_of, value_of, with_value
from fastgp.kernels import Kernel, Sum
from fastgp.kernels._base import Leaf


class Parameters:
    """The kernel's values, in the order that its program has them, and then the noise variance."""

    def __init__(self, kernel: Kernel, noise_variance: Hyperparameter) -> None:
        self._kernel = kernel
        redundant: set[int] = set()
        _scale_leaf(kernel, count(), redundant)
        entries = [
            (path + name, parameter, name == "variance" and index in redundant)
            for index, (path, leaf) in enumerate(_paths(kernel, ""))
            for name, parameter in leaf._parameters.items()
        ] + [("noise_variance", noise_variance, False)]

        self.names: list[str] = []
        rows = []
        for name, parameter, pinned in entries:
            value = value_of(parameter)
            scalar = isinstance(value, float)
            for i, (x, low, high) in enumerate(np.broadcast(value, *bounds_of(parameter))):
                self.names.append(name if scalar else f"{name}[{i}]")
                rows.append((x, low, high, x > 0 and low < high and not pinned))
        self.values, self.low, self.high, free = np.array(rows).T.copy()
        self.free = np.flatnonzero(free)

    def kernel(self, values: Array) -> Kernel:
        """The kernel at other values, with its constraints."""
        leaves, first = [], 0
        for leaf in self._kernel._leaves():
            changes = {}
            for name, parameter in leaf._parameters.items():
                shape = np.shape(value_of(parameter))
                stop = first + int(np.prod(shape))
                if np.any((first <= self.free) & (self.free < stop)):
                    changes[name] = with_value(parameter, values[first:stop].reshape(shape))
                first = stop
            leaves.append(leaf._replace(**changes))
        return self._kernel._rebuilt(iter(leaves))


def _paths(kernel: Kernel, prefix: str) -> Iterator[tuple[str, Leaf]]:
    if isinstance(kernel, Leaf):
        yield prefix, kernel
    else:
        for index, part in enumerate(kernel.parts):
            yield from _paths(part, f"{prefix}parts[{index}].")


def _scale_leaf(kernel: Kernel, indices: Iterator[int], redundant: set[int]) -> int | None:
    """The leaf whose variance, if held, would fix the kernel's scale; None if that is not free.

    A product needs one free scale, so the leaves that hold its other factors' join `redundant`.
    """
    if isinstance(kernel, Leaf):
        low, high = bounds_of(kernel._parameters["variance"])
        index = next(indices)
        return index if kernel.variance > 0 and low < high else None
    scales = [(part, _scale_leaf(part, indices, redundant)) for part in kernel.parts]
    free = [(part, index) for part, index in scales if index is not None]
    if isinstance(kernel, Sum):
        return free[0][1] if len(free) == len(scales) else None
    if not free:
        return None
    kept = max(free, key=lambda scale: _claim_to_scale(scale[0]))[1]
    redundant.update(index for _, index in free if index != kept)
    return kept


def _claim_to_scale(part: Kernel) -> tuple[bool, bool]:
    """Bounds mean something only on the free variance, and any term of a sum may need to vanish."""
    bounded = isinstance(part, Leaf) and isinstance(part._parameters["variance"], Bounded)
    return bounded, isinstance(part, Sum)
