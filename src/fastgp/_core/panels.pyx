"""Panel arithmetic: in registers for panels one block wide, through BLAS for wider ones.

LAPACK reaches a fraction of the processor's rate on small and middling matrices, because it
repacks its operands for every call. A narrow panel is already packed for the multiplier.
"""

from libc.math cimport INFINITY, sqrt

from fastgp._core cimport blas
from fastgp._core.vector cimport LANES, VECTORS, WIDTH, dot, splat, vec, vectors

cdef enum:
    CHUNK = 512  # rows of each operand that a pass keeps in cache


cdef inline void multiply_block(
    double* out, const double* a, bint transposed, const double* b, Py_ssize_t lanes,
    Py_ssize_t depth, const double* reciprocals,
) noexcept nogil:
    """out -= AᵀB (or A B) for WIDTH rows and LANES lanes of out, held in registers.

    Given reciprocals, it goes on to substitute through the triangle that follows A.
    """
    cdef vec[WIDTH][VECTORS] sums
    cdef Py_ssize_t i, j, k, v
    for i in range(WIDTH):
        for v in range(VECTORS):
            sums[i][v] = splat(0)
    for k in range(depth):
        for i in range(WIDTH):
            for v in range(VECTORS):
                sums[i][v] -= (
                    a[k * LANES + i if transposed else i * LANES + k] * vectors(b + k * lanes)[v]
                )
    for i in range(WIDTH):
        for v in range(VECTORS):
            sums[i][v] += vectors(out + i * lanes)[v]
    if reciprocals != NULL:
        for i in range(WIDTH):
            for v in range(VECTORS):
                sums[i][v] *= reciprocals[i]
                for j in range(WIDTH):
                    if j > i:
                        sums[j][v] -= a[(depth + i) * LANES + j] * sums[i][v]
    for i in range(WIDTH):
        for v in range(VECTORS):
            vectors(out + i * lanes)[v] = sums[i][v]


cdef void add_rows(
    double* out, double factor, const double* rows, Py_ssize_t width, const double* weights,
    Py_ssize_t count,
) noexcept nogil:
    """out (width,) += factor · Σ weightsᵢ · rowsᵢ."""
    if width > LANES:
        blas.multiply_add(factor, rows, True, width, weights, out, width, 1, count)
        return
    cdef vec[2][VECTORS] sums  # two sets, to hide the latency of each addition
    cdef Py_ssize_t pair, i, v
    for v in range(VECTORS):
        sums[0][v] = splat(0)
        sums[1][v] = splat(0)
        if count % 2:
            sums[0][v] = weights[count - 1] * vectors(rows + (count - 1) * LANES)[v]
    for pair in range(count // 2):
        for i in range(2):
            for v in range(VECTORS):
                sums[i][v] += weights[2 * pair + i] * vectors(rows + (2 * pair + i) * LANES)[v]
    for v in range(VECTORS):
        vectors(out)[v] += factor * (sums[0][v] + sums[1][v])


cdef void subtract_product(
    double* out, const double* a, Py_ssize_t width, Py_ssize_t columns, const double* strip,
    Py_ssize_t lanes, Py_ssize_t depth,
) noexcept nogil:
    """out (columns, lanes) -= AᵀB, with A (depth, width) and the strip B (depth, lanes)."""
    if width > LANES:
        blas.multiply_add(-1.0, a, True, width, strip, out, columns, lanes, depth)
    elif lanes == 1:
        add_rows(out, -1.0, a, LANES, strip, depth)
    else:
        eliminate(out, a, columns, strip, lanes, depth, NULL)


cdef void eliminate(
    double* out, const double* a, Py_ssize_t columns, const double* strip, Py_ssize_t lanes,
    Py_ssize_t depth, const double* reciprocals,
) noexcept nogil:
    """`subtract_product` on a narrow panel; given reciprocals, through its diagonal block too."""
    cdef Py_ssize_t group, block, i
    cdef bint solving
    while True:
        solving = reciprocals != NULL and depth <= CHUNK
        for block in range(lanes // LANES):
            for group in range((columns + WIDTH - 1) // WIDTH):
                i = group * WIDTH
                multiply_block(
                    out + i * lanes + block * LANES, a + i, True, strip + block * LANES, lanes,
                    depth + i if solving else min(depth, CHUNK),
                    reciprocals + i if solving else NULL,
                )
        if depth <= CHUNK:
            return
        a, strip, depth = a + CHUNK * LANES, strip + CHUNK * lanes, depth - CHUNK


cdef void forward(Panel panel, double* strip, Py_ssize_t lanes, Py_ssize_t first) noexcept nogil:
    """Solves the panel's rows of UᵀX = B in place. Rows above `first` are zero or subtracted."""
    cdef double* diagonal = panel.data + panel.start * panel.width
    cdef double* reciprocals = diagonal + panel.width * panel.width
    cdef double* out = strip + panel.start * lanes
    cdef double[WIDTH] x
    cdef const double* above = panel.data + first * panel.width
    cdef Py_ssize_t group, i, j, depth = panel.start - first
    strip += first * lanes
    if panel.width == LANES and lanes > 1:
        eliminate(out, above, panel.columns, strip, lanes, depth, reciprocals)
        return
    subtract_product(out, above, panel.width, panel.columns, strip, lanes, depth)
    if panel.width > LANES:
        blas.solve_triangle(diagonal, True, panel.width, out, panel.columns, lanes)
    else:
        for group in range(VECTORS):
            for j in range(WIDTH):
                x[j] = out[group * WIDTH + j]
            for i in range(group * WIDTH):
                for j in range(WIDTH):
                    x[j] -= diagonal[i * LANES + group * WIDTH + j] * out[i]
            for j in range(WIDTH):
                for i in range(j):
                    x[j] -= diagonal[(group * WIDTH + i) * LANES + group * WIDTH + j] * x[i]
                x[j] *= reciprocals[group * WIDTH + j]
                out[group * WIDTH + j] = x[j]


cdef void backward(Panel panel, double* strip, Py_ssize_t lanes) noexcept nogil:
    """Solves the panel's rows of U X = B in place, and subtracts them from the rows above."""
    cdef double* diagonal = panel.data + panel.start * panel.width
    cdef double* reciprocals = diagonal + panel.width * panel.width
    cdef double* solved = strip + panel.start * lanes
    cdef Py_ssize_t block, i, j
    cdef double value
    if panel.width > LANES:
        blas.solve_triangle(diagonal, False, panel.width, solved, panel.columns, lanes)
        blas.multiply_add(
            -1.0, panel.data, False, panel.width, solved, strip, panel.start, lanes, panel.columns
        )
    elif lanes == 1:
        for i in reversed(range(panel.columns)):
            value = solved[i]
            for j in range(panel.columns - 1, i, -1):
                value -= diagonal[i * LANES + j] * solved[j]
            solved[i] = value * reciprocals[i]
        for i in range(panel.start):
            strip[i] -= dot(panel.data + i * LANES, solved, LANES)
    else:
        for i in reversed(range(panel.columns)):
            for block in range(lanes // WIDTH):
                vectors(solved + i * lanes)[block] *= reciprocals[i]
                for j in range(i):
                    vectors(solved + j * lanes)[block] -= (
                        diagonal[j * LANES + i] * vectors(solved + i * lanes)[block]
                    )
        for i in range(panel.start // WIDTH):
            for block in range(lanes // LANES):
                multiply_block(
                    strip + i * WIDTH * lanes + block * LANES, panel.data + i * WIDTH * LANES,
                    False, solved + block * LANES, lanes, LANES, NULL,
                )


cdef bint factorise(Panel panel) noexcept nogil:
    """Finishes a panel whose rows above the diagonal block are solved. False if it breaks down."""
    cdef Py_ssize_t i, k, v, width = panel.width
    cdef double* diagonal = panel.data + panel.start * width
    cdef vec[VECTORS] row
    cdef double pivot
    subtract_product(diagonal, panel.data, width, panel.columns, panel.data, width, panel.start)
    if width > LANES:
        if not blas.cholesky(diagonal, width, panel.columns):
            return False
    else:
        for i in range(panel.columns):
            pivot = diagonal[i * LANES + i]
            for v in range(VECTORS):
                row[v] = vectors(diagonal + i * LANES)[v]
            for k in range(i):
                pivot -= diagonal[k * LANES + i] * diagonal[k * LANES + i]
                for v in range(VECTORS):
                    row[v] -= diagonal[k * LANES + i] * vectors(diagonal + k * LANES)[v]
            for v in range(VECTORS):
                vectors(diagonal + i * LANES)[v] = row[v] * (1.0 / sqrt(pivot))
    for i in range(panel.columns):
        if not 0.0 < diagonal[i * width + i] < INFINITY:
            return False
    seal(panel)
    return True


cdef void seal(Panel panel) noexcept nogil:
    """Pads a finished panel with the identity, and stores its diagonal's reciprocals."""
    cdef Py_ssize_t i, j, width = panel.width
    cdef double* diagonal = panel.data + panel.start * width
    for j in range(panel.columns, width):
        for i in range(panel.start + panel.columns):
            panel.data[i * width + j] = 0.0
        for i in range(width):
            diagonal[j * width + i] = i == j
    for i in range(width):
        diagonal[width * width + i] = 1.0 / diagonal[i * width + i]
