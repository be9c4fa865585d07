"""Forecasts the last years of the Mauna Loa CO2 record, and times a hot-loop call.

The weekly record, by Keeling and Whorf of the Scripps Institution, ships with statsmodels.
"""

import sys
import time
import timeit
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from statsmodels.datasets import co2

import fastgp
from fastgp import kernels, reference

monthly = co2.load_pandas().data["co2"].resample("MS").mean().dropna()
year, ppm = np.array(monthly.index.year + (monthly.index.month - 0.5) / 12), monthly.to_numpy()
past = year < 1996

rise = kernels.Matern32(lengthscale=10.0)
season = kernels.RBF(lengthscale=100.0) * kernels.Periodic(period=fastgp.Fixed(1.0))
irregularities = kernels.Matern12(lengthscale=1.0)

start = time.perf_counter()
gp = fastgp.fit(year[past], ppm[past], rise + season + irregularities, mean=fastgp.Trend(2))
print(f"Fitted {past.sum()} months in {time.perf_counter() - start:.2f} s\n{gp}\n")

forecast = fastgp.predict(gp, year[~past], include_noise=True)
low, high = forecast.interval(0.95)
error = np.sqrt(np.mean((forecast.mean - ppm[~past]) ** 2))
print(f"Held-out RMSE over {len(low)} months: {error:.2f} ppm")
print(f"Inside the 95% band: {np.mean((low < ppm[~past]) & (ppm[~past] < high)):.0%}")

plain = reference.condition(
    gp.X, gp.y, gp.kernel, noise_variance=gp.noise_variance, trend=lambda X: (X - 1980) ** [0, 1, 2]
)
point = np.array([[1999.5]])
for label, call in [("fastgp", gp.predict), ("NumPy reference", plain.predict)]:
    seconds = min(timeit.repeat(lambda call=call: call(point), number=200, repeat=5)) / 200
    print(f"One prediction, {label}: {1e6 * seconds:.1f} µs, giving {call(point)[0][0]:.3f} ppm")

grid = np.linspace(1985, 2002, 1000)
curve = fastgp.predict(gp, grid, include_noise=True)
figure = Figure(figsize=(8, 3.6), layout="constrained")
ax = figure.subplots()
ax.fill_between(grid, *curve.interval(0.95), alpha=0.3, linewidth=0, label="95% band")
ax.plot(grid, curve.mean, linewidth=1, label="mean")
for rows, colour, label in [(past & (year > 1985), "black", "fitted"), (~past, "C3", "held out")]:
    ax.plot(year[rows], ppm[rows], ".", color=colour, markersize=3, label=label)
ax.set(xlabel="year", ylabel="CO₂ (ppm)", xticks=range(1986, 2003, 2))
ax.legend()
picture = Path(sys.argv[1] if len(sys.argv) > 1 else "co2.png")
picture.parent.mkdir(parents=True, exist_ok=True)
figure.savefig(picture)
print(f"Saved {picture}")
