"""Times the dense solver on a GPU against the CPU and GPyTorch, all in float64.

    python bench/gpu.py [--largest N]

The model is an RBF with a lengthscale for each of six features. Each row checks that the results
agree. Memory is all that CuPy's pool took, and the peak of PyTorch's live tensors.
"""

import argparse
import time
from functools import partial

import cupy
import gpytorch
import numpy as np
import torch

import fastgp
from fastgp import kernels, solvers

CPU, CUDA = solvers.Dense(), solvers.Dense(device="cuda")
LENGTHSCALES, NOISE, QUERIES = np.linspace(0.3, 0.8, 6), 0.01, 10_000
KERNEL = kernels.RBF(LENGTHSCALES, 1.0)


def problem(rows):
    rng = np.random.default_rng(rows)
    X = rng.random((rows, len(LENGTHSCALES)))
    y = np.sin(3 * X).sum(axis=1) + NOISE**0.5 * rng.standard_normal(rows)
    return X, y - y.mean()


def clock(call, seconds=0.5):
    """The median milliseconds of a call after a first one, and its result."""
    call()
    times = []
    while sum(times) < seconds or (len(times) < 3 and sum(times) < 2):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return 1e3 * np.median(times), result


def fastgp_gradient(X, y, solver):
    likelihood = fastgp.MarginalLikelihood(X, y, KERNEL, noise_variance=NOISE, solver=solver)
    return lambda: np.append(*likelihood.value_and_gradient(likelihood.initial))


def gpytorch_gradient(X, y):
    X, y = torch.tensor(X, device="cuda"), torch.tensor(y, device="cuda")
    positive = partial(gpytorch.constraints.Positive, transform=torch.exp, inv_transform=torch.log)
    noise = gpytorch.likelihoods.GaussianLikelihood(noise_constraint=positive())
    rbf = gpytorch.kernels.RBFKernel(len(LENGTHSCALES), lengthscale_constraint=positive())
    kernel = gpytorch.kernels.ScaleKernel(rbf, outputscale_constraint=positive())
    rbf.lengthscale, kernel.outputscale, noise.noise = torch.tensor(LENGTHSCALES), 1.0, NOISE
    kernel.cuda(), noise.cuda()
    leaves = [rbf.raw_lengthscale, kernel.raw_outputscale, noise.raw_noise]

    def call():
        with gpytorch.settings.max_cholesky_size(10**6), gpytorch.settings.debug(False):
            prior = gpytorch.distributions.MultivariateNormal(torch.zeros_like(y), kernel(X))
            value = noise(prior).log_prob(y)
            results = (value.detach(), *torch.autograd.grad(value, leaves))
        return torch.cat([each.ravel() for each in results]).cpu().numpy()

    return call


def on_gpu(call):
    """Milliseconds, gigabytes and the result. It leaves the GPU's memory free."""
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    torch.cuda.reset_peak_memory_stats()
    before = pool.total_bytes() + torch.cuda.memory_allocated()
    milliseconds, result = clock(call)
    peak = pool.total_bytes() + torch.cuda.max_memory_allocated() - before
    pool.free_all_blocks()
    torch.cuda.empty_cache()
    return milliseconds, peak / 1e9, result


def against_gpytorch():
    print("\nLikelihood and gradient")
    print(f"{'n':>8}{'ms':>10}{'GB':>8}{'GPyTorch ms':>14}{'GB':>8}{'difference':>12}")
    for rows in (1000, 4000, 10_000, 20_000):
        X, y = problem(rows)
        ms, gb, ours = on_gpu(fastgp_gradient(X, y, CUDA))
        peer_ms, peer_gb, theirs = on_gpu(gpytorch_gradient(X, y))
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)
        difference = np.abs(ours / theirs - 1).max()
        print(f"{rows:8}{ms:10.1f}{gb:8.2f}{peer_ms:14.1f}{peer_gb:8.2f}{difference:12.1e}")


def against_the_cpu():
    jobs = ("gradient", "condition", "predict", "mean", "one point")
    print(f"\nMilliseconds, GPU / CPU; predict and mean are at {QUERIES:,} points")
    print(f"{'n':>8}" + "".join(f"{job:>22}" for job in jobs))
    queries = problem(QUERIES + 1)[0][1:]
    for rows in (250, 500, 1000, 2000, 4000):
        X, y = problem(rows)
        times, results = [], []
        for solver in (CUDA, CPU):
            condition = partial(fastgp.condition, X, y, KERNEL, noise_variance=NOISE, solver=solver)
            gp = condition()
            calls = [fastgp_gradient(X, y, solver), condition, partial(gp.predict, queries)]
            calls += [partial(gp.predict_mean, queries), partial(gp.predict, queries[0])]
            milliseconds, (gradient, _, prediction, *_) = zip(
                *[clock(call, 0.1) for call in calls], strict=True
            )
            times.append(milliseconds)
            results.append(np.concatenate((gradient, *prediction)))
        np.testing.assert_allclose(*results, rtol=1e-6, atol=1e-8)
        cells = [f"{ours:.4g} / {cpu:.4g}" for ours, cpu in zip(*times, strict=True)]
        print(f"{rows:8}" + "".join(f"{cell:>22}" for cell in cells))


def largest(rows):
    """No peer reaches this size, so the gradient is checked against a central difference."""
    X, y = problem(rows)
    likelihood = fastgp.MarginalLikelihood(X, y, KERNEL, noise_variance=NOISE, solver=CUDA)
    pool, theta, step = cupy.get_default_memory_pool(), likelihood.initial, 1e-4
    pool.free_all_blocks()
    start = time.perf_counter()
    slope = (likelihood(theta + step) - likelihood(theta - step)) / (2 * step)
    middle = time.perf_counter()
    _, gradient = likelihood.value_and_gradient(theta)
    print(
        f"\nn = {rows:,}: likelihood {(middle - start) / 2:.1f} s, with its gradient "
        f"{time.perf_counter() - middle:.1f} s, in {pool.total_bytes() / 1e9:.1f} GB; "
        f"slope {gradient.sum():.8g}, by differences {slope:.8g}"
    )
    np.testing.assert_allclose(gradient.sum(), slope, rtol=1e-5)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--largest", type=int, default=100_000, help="points in the last run")
    size = parser.parse_args().largest
    torch.set_default_dtype(torch.float64)
    fastgp.show_config()
    print(torch.cuda.get_device_name(), "CuPy", cupy.__version__, "GPyTorch", gpytorch.__version__)
    against_gpytorch()
    against_the_cpu()
    largest(size)
