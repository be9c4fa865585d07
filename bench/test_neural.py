"""Infinite networks, compiled and by quadrature, and finite ones."""

import numpy as np
import pytest

import fastgp
from fastgp import reference
from fastgp.kernels import NeuralNetwork

pytestmark = pytest.mark.benchmark(max_time=0.15, min_rounds=3)

X = np.random.default_rng(0).standard_normal((1000, 4))
compiled = pytest.mark.parametrize("activation", ["relu", "erf", "tanh"])


@compiled
@pytest.mark.parametrize("depth", [1, 3])
def test_matrix(benchmark, activation, depth):
    benchmark(NeuralNetwork(activation, depth, 2.0, 0.5), X)


@pytest.mark.parametrize("activation", ["relu", "erf"])
def test_matrix_in_numpy(benchmark, activation):
    benchmark(reference.covariance, NeuralNetwork(activation, 1, 2.0, 0.5), X)


@compiled
def test_likelihood_gradient(benchmark, activation):
    kernel = NeuralNetwork(activation, 1, 2.0, 0.5)
    ml = fastgp.MarginalLikelihood(X, np.sin(X).sum(axis=1), kernel, noise_variance=0.01)
    benchmark(ml.value_and_gradient, ml.initial)


@pytest.mark.parametrize(
    ("name", "function", "points"),
    [
        ("tanh", np.tanh, X),
        ("relu", lambda u: np.maximum(u, 0), X),
        ("tanh", np.tanh, 10 * X[:, :1]),  # saturated and nearly collinear: the slowest kind
    ],
    ids=["smooth", "kink", "saturated"],
)
def test_matrix_by_quadrature(benchmark, name, function, points):
    matrix = benchmark.pedantic(NeuralNetwork(function, 1, 2.0, 0.5), (points,))
    error = float(np.abs(matrix - NeuralNetwork(name, 1, 2.0, 0.5)(points)).max())
    benchmark.extra_info["largest error"] = error
    assert error < 1e-7


@pytest.mark.parametrize(("depth", "width"), [(1, 1000), (2, 100)])
def test_sample_networks(benchmark, depth, width):
    benchmark(NeuralNetwork("relu", depth).sample_networks, X[:100], width, 1000, rng=0)
