"""The hot-loop call: from the user's query to the user's shapes, with no Python for clean input."""

cimport cython
cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE, PyFloat_Check
from libc.string cimport memcpy

from fastgp._core cimport arrays
from fastgp._core.conditional cimport Conditional, Request

from fastgp._core.prediction import Prediction

cnp.import_array()

cdef enum:
    MOST_LISTED = 64  # features in a point that is read straight from a list
    MOST_AXES = 64  # NumPy's limit

cdef object new_tuple = tuple.__new__
cdef object prediction_type = Prediction


@cython.auto_pickle(False)
cdef class Predictor:
    """The compiled half of a posterior, which supplies `_query` for input that needs converting."""

    cdef tuple conditionals
    cdef Py_ssize_t features, outputs
    cdef bint output_axis

    def __init__(self, tuple conditionals, bint output_axis):
        cdef Conditional conditional
        if self.conditionals is not None:
            raise TypeError("a posterior is immutable")
        for conditional in conditionals:
            self.features = conditional.features
            self.outputs += conditional.outputs
        self.conditionals, self.output_axis = conditionals, output_axis

    def predict(self, X, *, bint include_noise=False):
        """The posterior mean and variance at X. See `fastgp.predict`."""
        return answer(self, X, True, include_noise)

    def predict_mean(self, X):
        """The posterior mean alone, in O(n) a point. X is (..., d) and the result (...)."""
        return answer(self, X, False, False)


def predict(gp, X, *, bint include_noise=False):
    """The posterior mean and variance at X, as a named tuple.

    X is (..., d) and each result is (...), with a last axis of k for k outputs. One point, (d,),
    gives floats. With one feature, X may also be a number or (m,). The variance is that of the
    latent function unless `include_noise` is true.
    """
    if not isinstance(gp, Predictor):
        raise TypeError(
            f"gp must be a posterior from fastgp.fit or fastgp.condition, not {type(gp).__name__}."
        )
    return answer(<Predictor>gp, X, True, include_noise)


cdef object answer(Predictor self, X, bint variance, bint include_noise):
    cdef double[MOST_LISTED] point
    cdef cnp.npy_intp[MOST_AXES + 1] shape
    cdef Request request = Request(&point[0], 1, NULL, NULL, self.outputs, include_noise)
    cdef double one_mean, one_variance
    if self.conditionals is None:
        raise TypeError("make a posterior with fastgp.fit or fastgp.condition")
    cdef int i, axes = read_query(X, self.features, &request, shape)
    if axes < 0 or not arrays.all_finite(request.X, request.count * self.features):
        X, result_shape = self._query(X)
        request.X, axes = arrays.matrix_data(X, self.features, &request.count), len(result_shape)
        for i in range(axes):
            shape[i] = result_shape[i]
    if self.output_axis:
        shape[axes] = self.outputs
        axes += 1

    means = variances = None
    if axes == 0:
        request.means, request.variances = &one_mean, &one_variance if variance else NULL
    else:
        means = cnp.PyArray_EMPTY(axes, shape, cnp.NPY_DOUBLE, 0)
        request.means = arrays.vector_data(means, request.count * self.outputs)
        if variance:
            variances = cnp.PyArray_EMPTY(axes, shape, cnp.NPY_DOUBLE, 0)
            request.variances = arrays.data(variances)
    for conditional in self.conditionals:
        (<Conditional>conditional).predict(request)
        request.means += (<Conditional>conditional).outputs
        if variance:
            request.variances += (<Conditional>conditional).outputs
    if not variance:
        return one_mean if axes == 0 else means
    return new_tuple(prediction_type, (one_mean, one_variance) if axes == 0 else (means, variances))


cdef int read_query(X, Py_ssize_t features, Request* request, cnp.npy_intp* shape) noexcept:
    """Points the request at a query that needs no converting. Returns its result's axes, or -1."""
    cdef int axes
    cdef Py_ssize_t i
    cdef cnp.npy_intp* given
    if arrays.is_clean(X):
        axes, given = cnp.PyArray_NDIM(<cnp.ndarray>X), cnp.PyArray_DIMS(<cnp.ndarray>X)
        if features > 1 or axes > 1:
            if axes == 0 or given[axes - 1] != features:
                return -1
            axes -= 1
        memcpy(shape, given, axes * sizeof(cnp.npy_intp))
        request.X = <double*>cnp.PyArray_DATA(<cnp.ndarray>X)
        request.count = cnp.PyArray_SIZE(<cnp.ndarray>X) // features
        return axes
    if features == 1 and PyFloat_Check(X):
        (<double*>request.X)[0] = PyFloat_AS_DOUBLE(X)
        return 0
    if (type(X) is list or type(X) is tuple) and len(X) == features <= MOST_LISTED:
        for i in range(features):
            if not PyFloat_Check(X[i]):
                return -1
            (<double*>request.X)[i] = PyFloat_AS_DOUBLE(X[i])
        shape[0] = 1
        return features == 1
    return -1
