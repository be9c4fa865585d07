"""Holds fastgp to its limits under load, each in a fresh process: python bench/load.py [NAME...]"""

import os
import resource
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil

import fastgp
from fastgp import kernels

KERNEL, NOISE = kernels.Matern52(0.3), 0.01
rng = np.random.default_rng(0)


def truth(X):
    return np.sin(3 * X).sum(axis=1)


def posterior(rows, **model):
    X = rng.random((rows, 3))
    return fastgp.condition(X, truth(X), KERNEL, noise_variance=NOISE, **model)


def peak_gigabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def many_points():
    gp = posterior(21_000)
    # The mean is right if the weights that it implies, (y - mean) / noise, give it back.
    weights = (gp.y - gp.predict_mean(gp.X)) / NOISE
    mean, variance = gp.predict(gp.X[:100])
    error = np.abs(fastgp.reference.covariance(KERNEL, gp.X[:100], gp.X) @ weights - mean).max()
    peak = peak_gigabytes()
    passed = peak < 4.4 and error < 1e-5 and np.all((variance > 0) & (variance < NOISE))
    return passed, f"21,000 points: {peak:.2f} GB at peak, residual {error:.0e}"


def many_queries():
    queries = rng.random((2_000_000, 3))
    error = np.abs(posterior(500).predict(queries).mean[-1000:] - truth(queries[-1000:])).mean()
    peak = peak_gigabytes()
    return peak < 0.4 and error < 0.05, f"2,000,000 queries on 500 points: {peak:.2f} GB at peak"


def many_rounds():
    X, sizes = rng.random((12, 3)), []
    y, kernel, trend = truth(X), KERNEL + kernels.Linear(), fastgp.Trend()
    for rounds in (10_000, 300_000):
        for _ in range(rounds):
            gp = fastgp.condition(X, y, kernel, noise_variance=NOISE, mean=trend)
            gp.predict(X[0]), gp.predict(X)
        sizes.append(psutil.Process().memory_info().rss)
    growth = (sizes[1] - sizes[0]) / 1e6
    return growth < 1, f"300,000 rounds of condition and predict: {growth:.2f} MB of growth"


def many_threads():
    gp, queries = posterior(900), [rng.random((rows, 3)) for rows in (1, 1, 7, 200) * 500]
    with ThreadPoolExecutor(32) as pool:
        results = np.hstack(list(pool.map(gp.predict, queries)))
    error = np.abs(results - gp.predict(np.vstack(queries))).max()
    return error < 1e-10, f"32 threads on one posterior: largest difference {error:.0e}"


def fork():
    gp = posterior(2000)
    expected = gp.predict(gp.X)
    if not (child := os.fork()):
        os._exit(not np.allclose(gp.predict(gp.X), expected))
    status = os.waitpid(child, 0)[1]
    return status == 0, f"a child forked after threaded work: exit status {status}"


def interruption():
    gp, X = posterior(3000), rng.random((2_000_000, 3))
    before, delays = gp.predict(X[0]), {}
    jobs = {
        "condition": lambda: posterior(16_000),
        "predict": lambda: gp.predict(X),
        "fit": lambda: fastgp.fit(X[:9000], truth(X[:9000]), progress=False),
    }
    for name, job in jobs.items():
        threading.Timer(1.5, signal.raise_signal, [signal.SIGINT]).start()
        start = time.perf_counter()
        try:
            job()
        except KeyboardInterrupt:
            delays[name] = time.perf_counter() - start - 1.5
    passed = len(delays) == len(jobs) and max(delays.values()) < 1 and gp.predict(X[0]) == before
    return passed, "Ctrl-C stops " + ", ".join(f"{job} in {s:.2f} s" for job, s in delays.items())


CHECKS = [many_points, many_queries, many_rounds, many_threads, fork, interruption]

if __name__ == "__main__":
    names = sys.argv[1:] or [check.__name__ for check in CHECKS]
    if len(names) > 1:
        sys.exit(max(subprocess.call([sys.executable, __file__, name]) for name in names))
    start = time.perf_counter()
    passed, report = {check.__name__: check for check in CHECKS}[names[0]]()
    print("ok    " if passed else "FAILED", report, f"({time.perf_counter() - start:.0f} s)")
    sys.exit(not passed)
