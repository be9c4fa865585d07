"""Evaluates monomials without Python, and slots in the columns of users' functions."""

cimport cython
from libc.string cimport memcpy

import numpy as np

from fastgp._core cimport arrays


@cython.final
@cython.auto_pickle(False)
cdef class Basis:
    """Each of `terms` is a product of factors (x[feature] - centre) · scale, given as triples.

    A term that is None is instead the next column of `function(X)`.
    """

    def __init__(self, terms, function, Py_ssize_t features):
        code = []
        for term in terms:
            code.append(-1 if term is None else len(term))
            for factor in term or ():
                code.extend(factor)
        self.size, self.features, self.function = len(terms), features, function
        self.given = sum([term is None for term in terms])
        self.storage = np.array(code, dtype=np.float64)
        self.code = arrays.data(self.storage)

    def __call__(self, X):
        """The functions at X, (m, d), as (size, m)."""
        cdef Py_ssize_t count
        cdef const double* points = arrays.matrix_data(X, self.features, &count)
        given, result = self.call(points, count), arrays.matrix(self.size, count)
        self.evaluate(points, arrays.data(given), count, arrays.data(result), count)
        return result

    cdef object call(self, const double* X, Py_ssize_t count):
        """The columns that Python evaluates, (count, given), for `evaluate`."""
        if not self.given:
            return self.storage
        columns = self.function(copy_rows(X, count, self.features))
        arrays.vector_data(columns, count * self.given)
        return columns

    cdef void evaluate(
        self, const double* X, const double* given, Py_ssize_t count, double* out, Py_ssize_t stride
    ) noexcept nogil:
        cdef const double* code = self.code
        cdef Py_ssize_t i, factors, feature, _term, _factor
        for _term in range(self.size):
            factors = <Py_ssize_t>code[0]
            code += 1
            for i in range(count):
                out[i] = given[i * self.given] if factors < 0 else 1.0
            given += factors < 0
            for _factor in range(factors):
                feature = <Py_ssize_t>code[0]
                for i in range(count):
                    out[i] *= (X[i * self.features + feature] - code[1]) * code[2]
                code += 3
            out += stride


cdef object copy_rows(const double* X, Py_ssize_t count, Py_ssize_t features):
    """Points to hand to a user's function, which may do as it likes with them."""
    result = arrays.matrix(count, features)
    memcpy(arrays.data(result), X, count * features * sizeof(double))
    return result
