"""Draws docs/benchmarks.png from the tables of docs/benchmarks.md."""

import re
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"
# Each section's heading, and what its ratios are against.
SECTIONS = {
    "Everyday": "Everyday fits and predictions\nscikit-learn",
    "Other SVMs": "Other SVMs\nscikit-learn",
    "Sparse": "Sparse two-class fits\nmulti-core LIBLINEAR",
    "Workloads": "Large problems\nscikit-learn, Intel, Snap ML",
    "Paths": "Lasso paths\nglmnet, adelie",
    "Many fits": "A grid of SVMs\nGridSearchCV",
    "Inference": "Inference\nR, statsmodels, firthmodels",
}


def ratios_in(section):
    """Those of its first table, but for its mean and the peers that were stopped."""
    table = re.search(r"(?m)(^\|.*\n)+", section)[0]
    rows = [row for row in table.splitlines() if "mean" not in row.lower()]
    found = (re.search(r"\| ([\d.]+)× \|", row) for row in rows)
    return np.array([float(match[1]) for match in found if match])


def chart():
    sections = dict(re.findall(r"(?ms)^## ([^\n]+)\n(.*?)(?=^## |\Z)", PAGE.read_text("utf-8")))
    figure, rng = Figure(figsize=(9, 5), layout="constrained"), np.random.default_rng(0)
    ax = figure.add_subplot(xscale="log")
    for place, heading in enumerate(SECTIONS):
        ratios = ratios_in(sections[heading])
        colours = np.where(ratios < 1, "#D55E00", "#0072B2")
        ax.scatter(ratios, place + rng.uniform(-0.18, 0.18, len(ratios)), 24, colours, alpha=0.75)
        mean = np.exp(np.log(ratios).mean())
        ax.plot([mean, mean], [place - 0.3, place + 0.3], color="#1a1a1a")
    ax.axvline(1, color="#555555", ls=":")
    ax.set_yticks(range(len(SECTIONS)), list(SECTIONS.values()))
    ax.set_xticks(ticks := [0.3, 1, 3, 10, 30, 100, 300], [f"{tick:g}×" for tick in ticks])
    ax.invert_yaxis()
    ax.set_xlabel("the peer's time over ours; a dot is a problem, and a bar the geometric mean")
    ax.spines[["top", "right"]].set_visible(False)
    return figure


if __name__ == "__main__":
    chart().savefig(PAGE.with_suffix(".png"), dpi=100)
