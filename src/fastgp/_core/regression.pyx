"""Generalised least squares by QR, for the coefficients of explicit basis functions."""

cimport cython
from libc.math cimport fabs, log
from libc.string cimport memcpy

from fastgp._core cimport arrays, blas

from fastgp._core.blas_threads import serial_blas


@cython.final
@cython.auto_pickle(False)
cdef class Regression:
    """Minimises |W(y - Φβ)|² + |precision · β|² for each output y, where WᵀW = A⁻¹.

    `columns` is p basis functions and then k outputs, (p + k, n); `whitened` is W times each.
    `precision` is 1 / the prior's standard deviation, (p,), and 0 for a flat prior.
    """

    cdef readonly object upper  # R, (p, p): the coefficients' posterior precision is RᵀR
    cdef readonly object root  # R⁻¹
    cdef readonly object coefficients  # β, (p, k)
    cdef readonly object columns  # (k + p, n): the residuals y - Φβ, then ΦR⁻¹
    cdef readonly double misfit  # the minimum, summed over the outputs
    cdef readonly double log_determinant  # of RᵀR

    def __init__(self, columns, whitened, precision):
        cdef Py_ssize_t i, p = len(precision), count = len(columns), length = whitened.shape[1]
        cdef const double* values = arrays.vector_data(whitened, count * length)
        cdef double flops = <double>p * count * (length + p)
        if p == 0:
            self.columns = columns
            for i in range(count * length):
                self.misfit += values[i] * values[i]
        elif 500 < flops < 1e9:  # enough for BLAS to start threads, too little for them to pay
            with serial_blas:
                self.solve(columns, values, length, precision)
        else:
            self.solve(columns, values, length, precision)

    cdef int solve(self, columns, const double* whitened, Py_ssize_t length, precision) except -1:
        cdef Py_ssize_t p = len(precision), count = len(columns), k = count - p
        cdef Py_ssize_t i, j, n = columns.shape[1], rows = length + p
        cdef const double* source = arrays.vector_data(columns, count * n)
        cdef const double* prior = arrays.vector_data(precision, p)
        storage = arrays.zeros(count * rows)
        cdef double* stack = arrays.data(storage)
        self.upper, self.root = arrays.matrix(p, p), arrays.matrix(p, p)
        self.coefficients, self.columns = arrays.matrix(p, k), arrays.matrix(count, n)
        cdef double* upper = arrays.data(self.upper)
        cdef double* root = arrays.data(self.root)
        cdef double* beta = arrays.data(self.coefficients)
        cdef double* out = arrays.data(self.columns)
        with nogil:
            # The prior acts as p further observations, of zero.
            for j in range(count):
                memcpy(stack + j * rows, whitened + j * length, length * sizeof(double))
            for j in range(p):
                stack[j * rows + length + j] = prior[j]
            blas.triangularise(stack, count, rows)

            for i in range(p):
                for j in range(p):
                    upper[i * p + j] = stack[j * rows + i] if j >= i else 0.0
                    root[i * p + j] = i == j
                for j in range(k):
                    beta[i * k + j] = stack[(p + j) * rows + i]
                self.log_determinant += 2.0 * log(fabs(upper[i * p + i]))
            for j in range(p, count):
                for i in range(p, min(j + 1, rows)):
                    self.misfit += stack[j * rows + i] * stack[j * rows + i]

            memcpy(out, source + p * n, k * n * sizeof(double))
            memcpy(out + k * n, source, p * n * sizeof(double))
            blas.solve_triangle(upper, False, p, root, p, p)
            blas.solve_triangle(upper, True, p, out + k * n, p, n)
            if k:
                blas.solve_triangle(upper, False, p, beta, p, k)
                blas.multiply_add(-1.0, beta, True, k, source, out, k, n, p)
        return 0
