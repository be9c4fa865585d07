"""Draws docs/images/leads.png from the first table of docs/performance.md."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
ROW = re.compile(r"^\| ([^|]+) \| ([\d,]+) \|.*\*\*([\d.]+)×\*\* \|", re.MULTILINE)

rows = ROW.findall((DOCS / "performance.md").read_text("utf-8"))
figure = Figure(figsize=(7, 4), layout="constrained")
ax = figure.subplots()
bars = ax.barh([f"{job}, n = {n}" for job, n, _ in rows], [float(lead) for *_, lead in rows])
ax.bar_label(bars, fmt="%.1f×", padding=3)
ax.axvline(1, color="black", linewidth=0.8)
ax.set_xlabel("times as fast as the fastest peer")
ax.margins(x=0.1)
ax.invert_yaxis()
ax.spines[["top", "right"]].set_visible(False)
figure.savefig(DOCS / "images" / "leads.png")
