// One entry of a kernel's matrix at a time, and its derivatives: the GPU's `_core/leaves.pyx`.
// source.py fills in the placeholders. Keep this file ASCII, which every locale can write.

#define INLINE __device__ __forceinline__

typedef long long Index;
constexpr int WARP = 32;
constexpr double PI = 3.141592653589793;

INLINE double exp_negative(double x) { return exp(x); }
INLINE double log1p_positive(double x) { return log1p(x); }
INLINE double atan2_right(double y, double x) { return atan2(y, x); }

$formulas

// As in `_core/program.pxd`.
struct Axis { int feature, coordinate, lengthscale; };
struct Node { int first, last, order; const Axis* axes; int axis_count; };

__device__ const Axis AXES[] = {$axes{}};

// Two points, and the hyperparameters.
struct Pair {
    const double* values;  // and then their reciprocals
    const double* row;
    Index row_stride;
    const double* column;
    Index column_stride;

    INLINE double x(int coordinate) const { return row[coordinate * row_stride]; }
    INLINE double y(int coordinate) const { return column[coordinate * column_stride]; }
    INLINE double scale(Axis axis) const { return values[$value_count + axis.lengthscale]; }

    INLINE Pair row_twice() const { return {values, row, row_stride, row, row_stride}; }
    INLINE Pair column_twice() const {
        return {values, column, column_stride, column, column_stride};
    }

    // Subtracting before scaling keeps the digits of timestamps.
    INLINE double gap(Axis axis) const {
        return (y(axis.coordinate) - x(axis.coordinate)) * scale(axis);
    }

    INLINE double inner_product(Node node) const {
        double sum = 0;
        for (int a = 0; a < node.axis_count; a++)
            sum += x(node.axes[a].feature) * y(node.axes[a].feature);
        return sum;
    }
};

// The derivatives by the logarithm of each value. Each warp has its own, so that the result does
// not depend on timing, and they are in memory, so that there can be any number.
struct Sums {
    double* totals;

    INLINE void add(int index, double term) const {
        for (int lanes = WARP / 2; lanes; lanes /= 2) term += __shfl_down_sync(~0u, term, lanes);
        if (threadIdx.x == 0) atomicAdd(totals + index, term);  // unlike +=, it does not wait
    }
};

// A leaf computes its `value` when it is made. `contract` adds weight * its derivatives.

template <Profile (*profile)(double, double)>
struct Stationary {
    Node node;
    double r2 = 0, value, slope, by_shape;

    INLINE Stationary(Pair pair, Node node) : node(node) {
        for (int a = 0; a < node.axis_count; a++) {
            const double gap = pair.gap(node.axes[a]);
            r2 += gap * gap;
        }
        const double variance = pair.values[node.last];
        const Profile result = profile(r2, pair.values[node.last - 1]);
        value = variance * result.value;
        slope = variance * result.slope;
        by_shape = variance * result.by_shape;
    }

    INLINE void contract(Pair pair, double weight, Sums sums) const {
        const int last_lengthscale = node.axes[node.axis_count - 1].lengthscale;
        if (last_lengthscale == node.first) {
            sums.add(node.first, -2 * weight * slope * capped(r2));
        } else {
            for (int a = 0; a < node.axis_count; a++) {
                const double gap = pair.gap(node.axes[a]);
                sums.add(node.axes[a].lengthscale, -2 * weight * slope * capped(gap * gap));
            }
        }
        if (node.last - 1 > last_lengthscale) sums.add(node.last - 1, weight * by_shape);
        sums.add(node.last, weight * value);
    }
};

// An RBF on each feature's cosine and sine, which add (2 - 2 cos(angle)) / lengthscale^2 to r2.
struct Periodic : Stationary<rbf> {
    INLINE Periodic(Pair pair, Node node) : Stationary<rbf>(pair, node) {}

    INLINE void contract(Pair pair, double weight, Sums sums) const {
        Stationary<rbf>::contract(pair, weight, sums);
        double sum = 0;
        for (int a = 0; a < node.axis_count; a += 2) {
            const Axis axis = node.axes[a];
            const int c = axis.coordinate;
            const double sine = pair.x(c + 1) * pair.y(c) - pair.x(c) * pair.y(c + 1);
            const double gap = pair.y(axis.feature) - pair.x(axis.feature);
            sum += sine * gap * pair.scale(axis) * pair.scale(axis);
        }
        sums.add(node.last - 1, 4 * PI * weight * slope * sum / pair.values[node.last - 1]);
    }
};

// Constant and Linear are degrees 0 and 1, with no offset.
struct Polynomial {
    Node node;
    double offset, value, slope = 0;

    INLINE Polynomial(Pair pair, Node node) : node(node) {
        offset = node.last > node.first ? pair.values[node.first] : 0;
        value = pair.values[node.last];
        const double base = pair.inner_product(node) + offset;
        for (int power = 0; power < node.order; power++) {
            slope = node.order * value;
            value *= base;
        }
    }

    INLINE void contract(Pair pair, double weight, Sums sums) const {
        if (node.last > node.first) sums.add(node.first, weight * slope * offset);
        sums.add(node.last, weight * value);
    }
};

struct Brownian {
    Node node;
    double value;

    INLINE Brownian(Pair pair, Node node) : node(node), value(pair.values[node.last]) {
        for (int a = 0; a < node.axis_count; a++)
            value *= fmin(pair.x(node.axes[a].feature), pair.y(node.axes[a].feature));
    }

    INLINE void contract(Pair pair, double weight, Sums sums) const {
        sums.add(node.last, weight * value);
    }
};

// The activations: E[T(u) T(v)], with the arguments of `_core/layers.pxd`.

INLINE Expectation erf_layer(double a, double b, double c, double determinant) {
    return erf(a, b, c, determinant, 0.5, 0.5);
}

struct ErfTerm { double share, width; };
__device__ const ErfTerm TANH_MIXTURE[] = {$tanh_mixture};

INLINE Expectation tanh_layer(double a, double b, double c, double determinant) {
    Expectation sum = {};
#pragma unroll 1
    for (ErfTerm p : TANH_MIXTURE) {
#pragma unroll 1
        for (ErfTerm q : TANH_MIXTURE) {
            const Expectation e = erf(a, b, c, determinant, p.width, q.width);
            sum.value += p.share * q.share * e.value;
            sum.by_a += p.share * q.share * e.by_a;
            sum.by_b += p.share * q.share * e.by_b;
            sum.by_c += p.share * q.share * e.by_c;
        }
    }
    return sum;
}

// Carries two variances and their covariance through the layers, as `_core/networks.pyx` does.
template <Expectation (*expect)(double, double, double, double)>
struct Network {
    struct Moment { double value, by_weight, by_bias; };  // by the two variances' logarithms

    Node node;
    double weight_variance, bias_variance, value, by_weight, by_bias;

    INLINE Network(Pair pair, Node node) : node(node) {
        weight_variance = pair.values[node.first];
        bias_variance = pair.values[node.first + 1];
        const double input_weight = weight_variance / node.axis_count;
        Moment a = start(input_weight * pair.row_twice().inner_product(node));
        Moment b = start(input_weight * pair.column_twice().inner_product(node));
        Moment c = start(input_weight * pair.inner_product(node));

        // ab - c^2 would cancel. Without the row's direction, the column's vector gives squares.
        const double ratio = a.value > 1e-300 ? c.value / a.value : 0;
        double squares = 0;
        for (int axis = 0; axis < node.axis_count; axis++) {
            const int feature = node.axes[axis].feature;
            const double gap = pair.y(feature) - ratio * pair.x(feature);
            squares += gap * gap;
        }
        const double left = bias_variance * (1 - ratio) * (1 - ratio) + input_weight * squares;
        c = advance(a, b, c, a.value * left);

        for (int layer = 1; layer < node.order; layer++) {
            a = advance(a, a, a, 0);
            b = advance(b, b, b, 0);
            c = advance(a, b, c, fmax(a.value * b.value - c.value * c.value, 0.0));
        }
        const double variance = pair.values[node.last];
        value = variance * c.value;
        by_weight = variance * c.by_weight;
        by_bias = variance * c.by_bias;
    }

    INLINE Moment start(double weighted) const {
        return {bias_variance + weighted, weighted, bias_variance};
    }

    INLINE Moment advance(Moment a, Moment b, Moment c, double determinant) const {
        const Expectation e = expect(a.value, b.value, c.value, determinant);
        Moment next = start(weight_variance * e.value);
        next.by_weight +=
            weight_variance * (e.by_a * a.by_weight + e.by_b * b.by_weight + e.by_c * c.by_weight);
        next.by_bias +=
            weight_variance * (e.by_a * a.by_bias + e.by_b * b.by_bias + e.by_c * c.by_bias);
        return next;
    }

    INLINE void contract(Pair pair, double weight, Sums sums) const {
        sums.add(node.first, weight * by_weight);
        sums.add(node.first + 1, weight * by_bias);
        sums.add(node.last, weight * value);
    }
};

// The whole expression: forwards for its value, then backwards by the sum and product rules.
template <bool contracting>
INLINE double expression(Pair pair, double w$root, Sums sums) {
    $forwards
    if (!contracting) return k$root;
    $backwards
    return k$root;
}

extern "C" __global__ void fill(
    const double* __restrict__ values, Index height, Index width,
    double* __restrict__ out, Index stride,
    const double* __restrict__ rows, Index row_stride,
    const double* __restrict__ columns, Index column_stride
) {
    const Index i = (Index)blockIdx.y * blockDim.y + threadIdx.y;
    const Index j = (Index)blockIdx.x * WARP + threadIdx.x;
    if (i >= height || j >= width) return;
    const Pair pair = {values, rows + i, row_stride, columns + j, column_stride};
    out[i * stride + j] = expression<false>(pair, 0, Sums{});
}

// A warp runs along its row from the diagonal. Each entry beyond that stands for two.
extern "C" __global__ void contract(
    const double* __restrict__ values, Index height, Index width,
    const double* __restrict__ weights, Index stride,
    const double* __restrict__ rows, Index row_stride,
    const double* __restrict__ columns, Index column_stride,
    double* __restrict__ sums, Index sum_stride
) {
    const Index i = (Index)blockIdx.y * blockDim.y + threadIdx.y;
    if (i >= height) return;
    for (Index first = i; first < width; first += WARP) {
        // Threads past the end must still take part in the sums, and add nothing.
        const bool inside = first + threadIdx.x < width;
        const Index j = inside ? first + threadIdx.x : i;
        const double weight = inside ? weights[i * stride + j] * (j == i ? 0.5 : 1.0) : 0.0;
        const Pair pair = {values, rows + i, row_stride, columns + j, column_stride};
        expression<true>(pair, weight, Sums{sums + i * sum_stride});
    }
}
