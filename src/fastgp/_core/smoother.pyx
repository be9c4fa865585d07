"""The state at each knot given all the data, and from it the process at any time.

Each variance is a sum of squares: what is left given the next knot's state, plus what that state's
own uncertainty passes back. None is a difference, so a tiny one keeps its digits.
"""

cimport cython
from libc.math cimport sqrt
from libc.string cimport memcpy, memset

from fastgp._core cimport arrays
from fastgp._core.jobs cimport Job
from fastgp._core.kalman cimport Filter, Sweep, precision_of, record_of
from fastgp._core.kriging cimport Batch, Kriging, Plan
from fastgp._core.markov cimport (
    CHUNK, MOST_STATES, Step, at, inner, noise_variance, orthogonalise, propagate, root, transition,
    unrolled,
)
from fastgp._core.program cimport Program
from fastgp._core.vector cimport LANES


cdef class Smooth(Sweep):
    """Works on v = L⁻¹ · (the state - its mean given the earlier knots), from the last knot."""

    cdef double* covariances  # of v: (1 + length, entries of a triangle)
    cdef double* shifts  # its means: (1 + length, columns, size)
    cdef double* gains  # (CHUNK, size, size): the slopes of the knot before's v on this one's
    cdef object storage

    cdef int smooth(self, Filter filter) except -1:
        cdef Py_ssize_t i, n = filter.length, size = filter.chain.size, entries = at(size, 0)
        self.storage = arrays.empty((1 + n) * (entries + self.columns * size) + CHUNK * size * size)
        self.covariances = arrays.data(self.storage)
        self.shifts = self.covariances + (1 + n) * entries
        self.gains = self.shifts + (1 + n) * self.columns * size
        cdef const double* record = record_of(filter, n, size)
        memset(self.covariances + n * entries, 0, entries * sizeof(double))
        memset(self.shifts + n * self.columns * size, 0, self.columns * size * sizeof(double))
        for i in range(size):
            self.covariances[n * entries + at(i, i)] = record[at(i, i)]
        self.covariances[n * entries] *= record[entries]
        return self.over(filter, True)

    cdef void visit(self) noexcept nogil:
        unrolled(smooth, <void*>self, self.filter.chain.size)


cdef inline void smooth(void* job, Py_ssize_t size) noexcept nogil:
    smooth_chunk(<Smooth>job, size)


cdef inline void smooth_chunk(Smooth job, Py_ssize_t size) noexcept nogil:
    cdef double[4 * MOST_STATES * MOST_STATES] rows, triangle
    cdef double[2 * MOST_STATES] weights, passed
    cdef Py_ssize_t t, c, i, j, knot, width = 2 * size, entries = at(size, 0)
    cdef Py_ssize_t count = job.count, columns = job.columns
    cdef const double* record
    cdef double* covariance
    cdef double* shift
    cdef double* gains
    for t in range(count - 1, -1, -1):
        knot, gains = job.first + t, job.gains + t * size * size
        record = record_of(job.filter, knot, size)
        # Regress the last knot's sources on this knot's state.
        propagate(
            Step(job.table + t, count, size),
            record_of(job.filter, knot - 1, size), rows, width, weights,
        )
        for i in range(size):
            for j in range(width):
                rows[(size + i) * width + j] = j == size + i
        orthogonalise(rows, 2 * size, width, weights, size, triangle)

        covariance = job.covariances + knot * entries
        for i in range(size):
            for j in range(size):
                gains[i * size + j] = triangle[at(size + i, j)]
            multiply(covariance, triangle + at(size + i, 0), size, passed)
            for j in range(i + 1):
                covariance[at(i, j) - entries] = inner(
                    rows + (size + i) * width, rows + (size + j) * width, weights, width
                ) + dot(passed, triangle + at(size + j, 0), size)
        for c in range(columns):
            shift = job.shifts + (knot * columns + c) * size
            shift[0] += record[0] * sqrt(precision_of(record, size)) * job.whitened[
                c * job.filter.length + knot - 1
            ]
            for i in range(size):
                shift[i - columns * size] = dot(triangle + at(size + i, 0), shift, size)


cdef inline double dot(const double* a, const double* b, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    cdef double total = -0.0
    for i in range(size):
        total += a[i] * b[i]
    return total


cdef inline void multiply(
    const double* packed, const double* vector, Py_ssize_t size, double* out
) noexcept nogil:
    """By a symmetric matrix whose lower half is packed by rows."""
    cdef Py_ssize_t i, j
    for i in range(size):
        out[i] = dot(packed + at(i, 0), vector, i + 1)
        for j in range(i):
            out[j] += packed[at(i, j)] * vector[i]


@cython.final
@cython.auto_pickle(False)
cdef class SmoothedKriging(Kriging):
    """Predicts each of `columns`, (count, n), from the knots on either side of a query."""

    cdef Filter filter
    cdef Py_ssize_t feature, columns
    cdef tuple storage
    cdef const double* means
    cdef const double* shifts
    cdef const double* covariances

    def __init__(self, Filter filter not None, Program program not None, feature, columns):
        cdef Smooth job = Smooth.__new__(Smooth)
        if not 0 <= feature < program.features:
            raise ValueError(f"the program has no feature {feature}")
        self.filter, self.program, self.feature = filter, program, feature
        self.columns = job.columns = len(columns)
        means = arrays.empty((1 + filter.length) * self.columns * filter.chain.size)
        whitened = filter.innovations(columns, arrays.data(means))
        job.whitened = arrays.data(whitened)
        job.smooth(filter)
        self.storage, self.means = (means, job.storage), arrays.data(means)
        self.shifts, self.covariances = job.shifts, job.covariances

    cdef Plan plan(self, Py_ssize_t queries, bint variance) except *:
        cdef Py_ssize_t lanes = 1 if queries == 1 else LANES, size = self.filter.chain.size
        cdef double flops = 2000 + 50 * size * (size * size + self.columns)
        return Plan(lanes, 2 * lanes * (2 + self.filter.chain.fields), flops, False, False)

    cdef int predict(self, Batch batch, double* scratch, Job job) except -1 nogil:
        cdef double* starts = scratch
        cdef double* stops = starts + 2 * batch.count
        cdef double* table = stops + 2 * batch.count
        cdef Py_ssize_t[LANES] knots
        cdef const double* times = self.filter.times
        cdef Py_ssize_t i, half, remaining = 1 + self.filter.length, count = batch.count
        for i in range(count):
            knots[i], stops[i] = 0, batch.X[i * self.program.features + self.feature]
        while remaining > 1:  # all the searches at once, so that their cache misses overlap
            half = remaining // 2
            for i in range(count):
                knots[i] += half * (times[knots[i] + half] <= stops[i])
            remaining -= half
        for i in range(count):
            starts[i], starts[count + i] = times[knots[i]], stops[i]
            stops[count + i] = times[knots[i] + 1] if knots[i] < self.filter.length else stops[i]
        self.filter.chain.tabulate(starts, stops, 2 * count, table)
        cdef Queries queries = Queries(<void*>self, batch, &knots[0], table)
        unrolled(interpolate, &queries, self.filter.chain.size)
        return 0


cdef struct Queries:
    void* kriging
    Batch batch
    const Py_ssize_t* knots  # the last at or before each query
    const double* table  # the steps to the queries, then those on to the next knots


cdef inline void interpolate(void* task, Py_ssize_t size) noexcept nogil:
    interpolate_batch(<SmoothedKriging>(<Queries*>task).kriging, (<Queries*>task)[0], size)


cdef inline void interpolate_batch(
    SmoothedKriging kriging, Queries queries, Py_ssize_t size
) noexcept nogil:
    cdef double[3 * MOST_STATES * (MOST_STATES + 1)] rows
    cdef double[(MOST_STATES + 1) * (MOST_STATES + 1)] triangle
    cdef double[3 * MOST_STATES] weights, passed
    cdef Batch batch = queries.batch
    cdef Py_ssize_t q, c, i, j, k, knot, width = 3 * size
    cdef Py_ssize_t columns = kriging.columns
    cdef const double* mean
    cdef double* own = rows + size * width
    cdef double* gains = triangle + at(size, 0)
    cdef double total
    cdef Step before, after
    for q in range(batch.count):
        knot = queries.knots[q]
        before = Step(queries.table + q, 2 * batch.count, size)
        after = Step(before.data + batch.count, before.stride, size)
        # The state at the query, whose first row is kept while the state goes on to the next knot.
        propagate(
            before, record_of(kriging.filter, knot, size), rows + size, width,
            weights + size,
        )
        for k in range(width):
            own[k] = rows[k] if k >= size else 0.0
        for i in range(size):
            weights[i] = noise_variance(after, i)
            for k in range(size):
                rows[i * width + k] = root(after, i, k)
            for k in range(size, width):
                total = -0.0
                for j in range(i, size):
                    total += transition(after, i, j) * rows[j * width + k]
                rows[i * width + k] = total
        if knot < kriging.filter.length:
            orthogonalise(rows, size + 1, width, weights, size, triangle)
            k = knot + 1
        else:
            for i in range(size):
                gains[i] = 0.0
            k = knot

        for c in range(batch.columns):
            mean = kriging.means + (knot * columns + c) * size
            total = dot(gains, kriging.shifts + (k * columns + c) * size, size)
            for j in range(size):
                total += transition(before, 0, j) * mean[j]
            batch.means[c * batch.lanes + q] = total
        if batch.variances != NULL:
            multiply(kriging.covariances + k * at(size, 0), gains, size, passed)
            batch.variances[q] = inner(own, own, weights, width) + dot(passed, gains, size)


def unobserved_covariance(Filter filter not None):
    """The posterior covariance of the process between the knots that observe nothing."""
    cdef Joint job = Joint.__new__(Joint)
    cdef Py_ssize_t i, size = filter.chain.size
    for i in range(1, 1 + filter.length):
        job.total += precision_of(record_of(filter, i, size), size) == 0.0
    result, carried = arrays.matrix(job.total, job.total), arrays.zeros((size + job.total) * size)
    job.out, job.carried, job.remaining = arrays.data(result), arrays.data(carried), job.total
    job.smooth(filter)
    return result


@cython.final
cdef class Joint(Smooth):
    cdef Py_ssize_t total, remaining  # unobserved knots
    # The product of the gains since the last unobserved knot, transposed, (size, size); then the
    # covariance of that knot's v with the process at each such knot from there on, (total, size).
    cdef double* carried
    cdef double* out

    cdef void visit(self) noexcept nogil:
        cdef double[MOST_STATES * MOST_STATES] product
        cdef Py_ssize_t t, i, j, own, size = self.filter.chain.size
        cdef double* later = self.carried + size * size
        Smooth.visit(self)
        for t in range(self.count - 1, -1, -1):
            if precision_of(record_of(self.filter, self.first + t, size), size) == 0.0:
                own = self.remaining = self.remaining - 1
                for i in range(size):
                    later[own * size + i] = self.covariances[
                        (self.first + t) * at(size, 0) + at(i, 0)
                    ]
                    for j in range(size):
                        product[i * size + j] = self.carried[j * size + i]
                for i in range(size * size):
                    self.carried[i] = i % (size + 1) == 0
                transform(product, later + (own + 1) * size, self.total - own - 1, size)
                for j in range(own, self.total):
                    self.out[own * self.total + j] = self.out[j * self.total + own] = later[j * size]
            transform(self.gains + t * size * size, self.carried, size, size)


cdef void transform(
    const double* matrix, double* vectors, Py_ssize_t count, Py_ssize_t size
) noexcept nogil:
    """Multiplies each of the vectors, in place."""
    cdef double[MOST_STATES] result
    cdef Py_ssize_t v, i
    for v in range(count):
        for i in range(size):
            result[i] = dot(matrix + i * size, vectors + v * size, size)
        memcpy(vectors + v * size, result, size * sizeof(double))
