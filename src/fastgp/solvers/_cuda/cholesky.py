"""A = UᵀU on the GPU, stored as panels of rows that start at the diagonal.

So the factor takes half a matrix, nearly all the work is in matrix products, and no library call
sees 2³¹ entries. Right-hand sides are rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cupy

from fastgp.solvers._cuda import blas, memory
from fastgp.solvers._cuda.memory import Matrix

PANEL = 1024  # rows
PANELS_IN_STRIP = 4  # at most


class Panel(NamedTuple):
    """Rows start:stop of an upper triangle, from column `start` on."""

    start: int
    stop: int
    entries: Matrix

    @property
    def square(self) -> Matrix:
        """The block on the diagonal."""
        return self.entries[:, : self.stop - self.start]

    @property
    def rest(self) -> Matrix:
        """What lies to the right of that block."""
        return self.entries[:, self.stop - self.start :]


def bytes_needed(size: int) -> int:
    """For the factor of this many points, and one strip of the inverse."""
    return 8 * size * ((size + min(size, PANEL)) // 2 + min(size, _strip_rows(size)))


def allocate(size: int) -> list[Panel]:
    """The panels of an uninitialised triangle."""
    spans = [(start, min(start + PANEL, size)) for start in range(0, size, PANEL)]
    return [Panel(start, stop, memory.empty(stop - start, size - start)) for start, stop in spans]


def factorise(panels: list[Panel]) -> bool:
    """Turns A into U. False if it breaks down."""
    for index, panel in enumerate(panels):
        if not blas.factorise(panel.square):
            return False
        blas.whiten(panel.square, panel.rest)
        for later in panels[index + 1 :]:
            above = panel.entries[:, later.start - panel.start :]
            blas.multiply_add(-1, above[:, : len(later.entries)].T, above, later.entries)
    return True


def forward(panels: list[Panel], rows: Matrix, triangular: bool = False) -> None:
    """rows ← rows U⁻¹, where U is the trailing triangle that the panels hold.

    `triangular` says that the rows are zero to the left of their diagonal.
    """
    for panel in panels:
        own, rest = _blocks(panel, rows, panels[0].start, triangular)
        blas.divide(own, panel.square)
        blas.multiply_add(-1, own, panel.rest, rest)


def backward(panels: list[Panel], rows: Matrix, triangular: bool = False) -> None:
    """rows ← rows U⁻ᵀ. `triangular` says that nothing left of their diagonal is wanted."""
    for panel in reversed(panels):
        own, rest = _blocks(panel, rows, panels[0].start, triangular)
        blas.multiply_add(-1, rest, panel.rest.T, own)
        blas.divide(own, panel.square, transposed=True)


def inverse_strips(panels: list[Panel]) -> Iterator[tuple[list[Panel], Matrix]]:
    """Strips of U⁻¹ from the diagonal on, each with the panels from its first row on.

    `backward` through those panels makes it a strip of A⁻¹. That takes no more arithmetic than
    inverting in place, and leaves the factor as it is. Each strip overwrites the one before.
    """
    size = panels[-1].stop
    height = _strip_rows(size)
    storage = memory.empty(min(height, size), size)
    for start in range(0, size, height):
        trailing, strip = panels[start // PANEL :], storage[: size - start, start:]
        strip.fill(0)
        cupy.diagonal(strip)[...] = 1
        forward(trailing, strip, triangular=True)
        yield trailing, strip


def _strip_rows(size: int) -> int:
    return PANEL * max(1, min(PANELS_IN_STRIP, memory.TILE // (PANEL * size)))


def _blocks(panel: Panel, rows: Matrix, origin: int, triangular: bool) -> tuple[Matrix, Matrix]:
    """The rows' columns that face the panel's square, and those that face its rest."""
    start, stop = panel.start - origin, panel.stop - origin
    count = stop if triangular else None
    return rows[:count, start:stop], rows[:count, stop:]
