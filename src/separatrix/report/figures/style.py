"""Marks and text that stay legible for many classes, many rows and colour-blind readers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from separatrix.certificate import Array
from separatrix.report.document import short

# From the Okabe-Ito palette. Past seven classes, colour and shape together name a class.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#555555")
MARKERS = ("o", "^", "s", "D", "v", "P", "X", "*")
DASHES: tuple[Any, ...] = ("-", "--", "-.", ":")
INK = "#1a1a1a"
MAX_POINTS = 3_000
MAX_LEGEND = len(COLOURS) * len(MARKERS)


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def caption(ax: Axes, title: str, x: str, y: str) -> None:
    """Users' names may hold dollar signs, which must not start mathematics."""
    ax.set_title(title, parse_math=False, loc="left", fontsize=11)
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)


def legend(ax: Axes, entries: Sequence[tuple[Any, str]]) -> None:
    handles, names = zip(*entries, strict=True)
    box = ax.legend(
        handles,
        names,
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        frameon=False,
        ncols=-(-len(names) // 24),
        fontsize=9 if len(names) <= 15 else 8,
        handletextpad=0.4,
        columnspacing=0.6,
    )
    for text in box.get_texts():
        text.set_parse_math(False)


def line(**look: Any) -> Line2D:
    return Line2D([], [], **look)


def some_rows(labels: Array, most: int = MAX_POINTS) -> Array:
    """A fixed sample, which keeps a few rows of even the rarest class."""
    rows = np.flatnonzero(labels >= 0)
    if not len(rows):
        raise ValueError("No row of this data has one of the model's labels.")
    if len(rows) <= most:
        return rows
    counts = np.bincount(labels[rows])[labels[rows]]
    chances = np.maximum(most / len(rows), 10 / counts)
    return rows[np.random.default_rng(0).random(len(rows)) < chances]


def share_shown(rows: Array, labels: Array) -> str:
    total = int((labels >= 0).sum())
    return f"\n{len(rows):,} of {total:,} rows shown" if len(rows) < total else ""


def dot_area(count: int) -> float:
    return float(np.clip(9000 / max(count, 1), 7, 30))


def scatter(ax: Axes, points: Array, labels: Array, classes: Array) -> list[tuple[Any, str]]:
    """Draw each class, and return its entry for the legend."""
    entries = []
    for number, label in enumerate(classes.tolist()):
        look: Any = {"color": colour(number), "marker": MARKERS[number % len(MARKERS)]}
        own = points[labels == number]
        ax.scatter(own[:, 0], own[:, 1], dot_area(len(points)), alpha=0.8, lw=0, zorder=3, **look)
        entries.append((line(linestyle="", **look), short(label)))
    return entries[:MAX_LEGEND]


def ring(ax: Axes, points: Array, among: int, name: str) -> tuple[Any, str]:
    """Circle some of the `among` points on show, and return the entry for the legend."""
    growth, width = (2.5, 0.3) if len(points) > 150 else (4.5, 1.0)
    look: Any = {"facecolors": "none", "edgecolors": INK, "lw": width, "zorder": 4}
    ax.scatter(points[:, 0], points[:, 1], growth * dot_area(among), **look)
    return line(color=INK, marker="o", markerfacecolor="none", linestyle="", ms=9), name


def name_clusters(ax: Axes, points: Array, labels: Array, classes: Array) -> None:
    """Write each class's name at its middle, largest classes first, where there is room."""
    spans = np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1)
    placed: list[tuple[Array, Array]] = []
    counts = np.bincount(labels)
    for number in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
        name, middle = short(classes[number], 14), np.median(points[labels == number], axis=0)
        half = np.array([0.012 + 0.008 * len(name), 0.024]) * spans
        if all((abs(middle - other) > half + size).any() for other, size in placed):
            placed.append((middle, half))
            frame = {
                "boxstyle": "round,pad=0.15",
                "fc": "white",
                "ec": colour(number),
                "alpha": 0.9,
            }
            ax.text(
                middle[0], middle[1], name,
                ha="center", va="center", size=8, bbox=frame, zorder=6, parse_math=False,
            )  # fmt: skip
