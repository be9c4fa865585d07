"""Follows a sensor through a sliding window, and flags the readings that it did not expect."""

import sys
import time

import numpy as np
from matplotlib.figure import Figure

import fastgp
from fastgp import kernels

WINDOW, READINGS = 300, 1500


def sensor(rng):
    """Irregular times, and readings of a cycle on a drift, a few of which are glitches."""
    hours = np.cumsum(rng.uniform(0.05, 0.15, READINGS))
    readings = 20 + 2 * np.sin(hours / 2) + 3 * np.sin(hours / 23) + rng.normal(0, 0.2, READINGS)
    readings[rng.choice(np.arange(WINDOW, READINGS), 6)] += rng.choice([-2, 2], 6)
    return hours, readings


def main(picture="streaming.png"):
    hours, readings = sensor(np.random.default_rng(0))
    gp = fastgp.fit(hours[:WINDOW], readings[:WINDOW], kernels.RBF())
    hours, readings = hours[WINDOW:], readings[WINDOW:]

    bands, start = [], time.perf_counter()
    for hour, reading in zip(hours, readings, strict=True):
        low, high = gp.predict(hour, include_noise=True).interval(0.9999)
        if low < reading < high:
            gp = gp.update(hour, reading).remove(0)
        bands.append((low, high))
    step = (time.perf_counter() - start) / len(hours)

    low, high = np.transpose(bands)
    flagged = (readings <= low) | (readings >= high)
    print(f"Flagged {flagged.sum()} of {len(hours)} readings, at {step * 1e6:.0f} µs a step")
    figure = Figure(figsize=(10, 4), layout="constrained")
    axes = figure.subplots()
    axes.fill_between(hours, low, high, alpha=0.3, label="99.99% band, one reading ahead")
    axes.plot(hours, readings, ".", color="black", markersize=2, label="readings")
    axes.plot(
        hours[flagged], readings[flagged], "o", color="red", fillstyle="none", label="flagged"
    )
    axes.set(xlabel="hours", ylabel="°C", title=f"A window of {WINDOW} readings")
    axes.legend()
    figure.savefig(picture, dpi=120)


if __name__ == "__main__":
    main(*sys.argv[1:])
