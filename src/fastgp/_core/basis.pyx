"""Evaluates polynomials without Python, and slots in the columns of users' functions."""

cimport cython
from libc.string cimport memcpy

import numpy as np

from fastgp._core cimport arrays


@cython.final
@cython.auto_pickle(False)
cdef class Basis:
    """Each of `terms` is a product of forms Σ (x[feature] - centre) · scale, given as triples.

    A term that is None is instead the next column from the `functions` of X.
    """

    def __init__(self, list terms, list functions, Py_ssize_t features):
        code = []
        for term in terms:
            code.append(-1 if term is None else len(term))
            for form in term or ():
                code.append(len(form))
                for triple in form:
                    code.extend(triple)
        self.terms, self.functions = terms, functions
        self.size, self.features = len(terms), features
        self.given, self.storage = terms.count(None), arrays.empty(len(code))
        cdef double* numbers = arrays.data(self.storage)
        cdef Py_ssize_t i
        for i in range(len(code)):
            numbers[i] = code[i]
        self.code = numbers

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
        results = [function(copy_rows(X, count, self.features)) for function in self.functions]
        columns = np.ascontiguousarray(np.concatenate(results, axis=1))
        arrays.vector_data(columns, count * self.given)
        return columns

    cdef void evaluate(
        self, const double* X, const double* given, Py_ssize_t count, double* out, Py_ssize_t stride
    ) noexcept nogil:
        cdef const double* code = self.code
        cdef Py_ssize_t i, forms, _term, _form
        for _term in range(self.size):
            forms = <Py_ssize_t>code[0]
            code += 1
            for i in range(count):
                out[i] = given[i * self.given] if forms < 0 else 1.0
            given += forms < 0
            for _form in range(forms):
                for i in range(count):
                    out[i] *= form_value(code, X + i * self.features)
                code += 1 + 3 * <Py_ssize_t>code[0]
            out += stride

    cdef void add_slope(
        self, const double* x, const double* weights, Py_ssize_t stride, double* out
    ) noexcept nogil:
        """out (features,) += Σⱼ weights[j · stride] ∇φⱼ(x), over the polynomials."""
        cdef const double* code = self.code
        cdef const double* first
        cdef const double* other
        cdef Py_ssize_t term, forms, t, _form, _other
        cdef double rest
        for term in range(self.size):
            forms = <Py_ssize_t>code[0]
            code = first = code + 1
            for _form in range(forms):  # the product rule
                rest, other = weights[term * stride], first
                for _other in range(forms):
                    if other != code:
                        rest *= form_value(other, x)
                    other += 1 + 3 * <Py_ssize_t>other[0]
                for t in range(<Py_ssize_t>code[0]):
                    out[<Py_ssize_t>code[3 * t + 1]] += rest * code[3 * t + 3]
                code += 1 + 3 * <Py_ssize_t>code[0]


cdef inline double form_value(const double* form, const double* x) noexcept nogil:
    cdef double value = 0.0
    cdef Py_ssize_t t
    for t in range(<Py_ssize_t>form[0]):
        value += (x[<Py_ssize_t>form[3 * t + 1]] - form[3 * t + 2]) * form[3 * t + 3]
    return value


cdef object copy_rows(const double* X, Py_ssize_t count, Py_ssize_t features):
    """Points to hand to a user's function, which may do as it likes with them."""
    result = arrays.matrix(count, features)
    memcpy(arrays.data(result), X, count * features * sizeof(double))
    return result
