"""Small figures of how well a model predicts, and of the columns that it leans on."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from separatrix.certificate import Array
from separatrix.models.metrics import Ranking, Tally
from separatrix.report.document import short
from separatrix.report.figures import style
from separatrix.report.figures.style import COLOURS, INK

GUESS: dict[str, Any] = {"color": "#888888", "ls": ":", "lw": 1}
BINS, MOST_CORNERS = 10, 2_000


def _classes(tally: Tally, positive: int) -> Iterator[tuple[int, Ranking, dict[str, Any]]]:
    """The positive class, or the largest few, each against the rest."""
    totals = tally.confusion[:-1].sum(axis=1)
    largest = np.sort(
        np.argsort(-totals, kind="stable")[: min(len(COLOURS), np.count_nonzero(totals))]
    )
    for rank, c in enumerate([positive] if tally.n_classes == 2 else largest):
        whole = tally.ranking(c)
        some = np.unique(np.linspace(0, len(whole.values) - 1, MOST_CORNERS).astype(int))
        ranking = Ranking(whole.values[some], whole.inside[some], whole.outside[some])
        yield c, ranking, {"color": style.colour(rank), "ls": style.DASHES[rank % 4]}


def _name(classes: Array, c: int) -> str:
    return short(classes[c], 31 if len(classes) == 2 else 16)


def _framed(
    ax: Axes, title: str, x: str, y: str, entries: Sequence[tuple[Any, str]], place: Any
) -> Axes:
    style.caption(ax, title, x, y)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    handles, names = zip(*entries, strict=True)
    for text in ax.legend(handles, names, loc=place, frameon=False, fontsize=8).get_texts():
        text.set_parse_math(False)
    return ax


def _dot(ax: Axes, tally: Tally, x: float, y: float) -> list[tuple[Any, str]]:
    return (
        [(ax.plot(x, y, "o", color=INK, ms=5)[0], "at the threshold")]
        if tally.n_classes == 2
        else []
    )


def roc(ax: Axes, tally: Tally, classes: Array, positive: int) -> Axes:
    entries = []
    for c, ranking, look in _classes(tally, positive):
        x, y = (np.append(0, each / each[-1]) for each in (ranking.outside, ranking.inside))
        entries.append((ax.plot(x, y, **look)[0], _name(classes, c)))
    entries += _dot(ax, tally, 1 - tally.recall[1 - positive], tally.recall[positive])
    entries.append((ax.plot([0, 1], [0, 1], **GUESS)[0], "guessing"))
    title = "ROC" + f", the {len(COLOURS)} largest classes" * (tally.n_classes > len(COLOURS))
    return _framed(
        ax, title, "share of other rows flagged", "share found (recall)", entries, "lower right"
    )


def precision_recall(ax: Axes, tally: Tally, classes: Array, positive: int) -> Axes:
    entries = []
    for c, ranking, look in _classes(tally, positive):
        right = ranking.inside / (ranking.inside + ranking.outside)
        (line,) = ax.plot(ranking.inside / ranking.inside[-1], right, drawstyle="steps-pre", **look)
        entries.append((line, _name(classes, c)))
    entries += _dot(ax, tally, tally.recall[positive], tally.precision[positive])
    if tally.n_classes == 2:
        entries.append((ax.axhline(right[-1], **GUESS), "guessing"))
    return _framed(
        ax,
        "Precision and recall",
        "share found (recall)",
        "share of flags right (precision)",
        entries[: 3 if tally.n_classes == 2 else None],
        "best",
    )


def gains(ax: Axes, tally: Tally, classes: Array, positive: int) -> Axes:
    _, ranking, look = next(_classes(tally, positive))
    seen, found = (
        np.append(0, v / v[-1]) for v in (ranking.inside + ranking.outside, ranking.inside)
    )
    entries = [
        (ax.plot(seen, found, **look)[0], _name(classes, positive)),
        (ax.plot([0, 1], [0, 1], **GUESS)[0], "guessing"),
    ]
    across = f"share of {'weight' if tally.is_weighted else 'rows'}, from the highest score"
    return _framed(ax, "Gains", across, "share found", entries, "lower right")


def calibration(ax: Axes, tally: Tally, classes: Array, positive: int) -> Axes:
    """With more than two classes, every class's probability of every row counts."""
    values, labels, weights = tally.joined
    chances, happened = values.ravel(), (labels[:, None] == np.arange(tally.n_classes)).ravel()
    if tally.n_classes == 2:
        chances, happened = (
            np.exp(-np.logaddexp(0, (1 - 2 * positive) * chances)),
            labels == positive,
        )
    weights, is_rare = (
        weights.repeat(values.shape[1]),
        tally.n_classes == 2 and happened.mean() < 0.1,
    )
    edges = (
        np.quantile(chances, 1 - 0.5 ** np.arange(1, 8))
        if is_rare
        else np.linspace(0, 1, (BINS if weights.sum() > 2000 else BINS // 2) + 1)[1:-1]
    )
    bins = np.searchsorted(edges, chances)
    sums = np.array([np.bincount(bins, weights * each) for each in (1, chances, happened)])
    totals, said, seen = sums[:, sums[0] > 0]
    said, seen = said / totals, seen / totals
    errors = np.sqrt(said * (1 - said) / totals)
    bars = ax.errorbar(said, seen, errors, fmt="o-", color=COLOURS[0], ms=4, lw=1)
    name = _name(classes, positive) if tally.n_classes == 2 else "all classes"
    entries = [(bars, f"{name}, ± std. error"), (ax.plot([0, 1], [0, 1], **GUESS)[0], "perfect")]
    _framed(
        ax, "Calibration", "predicted probability", "share that happened", entries, "upper left"
    )
    top = min(1.25 * max(said.max(), seen.max()), 1.02)
    ax.set(xlim=(-0.02 * top, top), ylim=(-0.02 * top, top))
    return ax


def importance(ax: Axes, names: Sequence[str], values: Array, unit: str) -> Axes:
    ax.barh(range(len(names)), values, color=COLOURS[0], height=0.65)
    ax.set_yticks(range(len(names)), [short(name, 20) for name in names], parse_math=False)
    ax.set_ylim(len(names) - 0.4, -0.6)
    style.caption(ax, "Importance", f"typical move, in {unit}", "")
    return ax
