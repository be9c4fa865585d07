"""One kernel of an expression on one tile: its values, and its share of a gradient."""

from fastgp._core.program cimport Node, Points, Program

cdef struct Tile:
    Points rows
    const double* lanes  # the first of `blocks` packed blocks
    Py_ssize_t blocks
    Py_ssize_t size  # rows × blocks × LANES entries, row-major

# One node's numbers on a tile.
cdef struct Buffers:
    double* value
    double* weight  # ∂objective / ∂value
    double* slope  # ∂value / ∂metric
    double* by_shape

# What a contraction adds to. Either may be NULL.
cdef struct Gradients:
    double* parameters  # by the logarithm of each of the program's values
    double* rows  # (points, features): by the features of each row's point

cdef void squared_distances(Program program, Node* node, Tile tile, double* out) noexcept nogil
cdef int evaluate(Program program, Node* node, Tile tile, Buffers own, bint slopes) except -1 nogil
cdef int contract(
    Program program, Node* node, Tile tile, Buffers own, Gradients out
) except -1 nogil
