"""An additive model's curves, levels and pairs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from separatrix.basis import Axis
from separatrix.certificate import Array
from separatrix.models.effects import Effect, by_importance, entry_names, spelled
from separatrix.models.model import Model
from separatrix.models.schema import Column
from separatrix.report.document import short
from separatrix.report.figures import style
from separatrix.report.scores import outcome
from separatrix.report.shapes import leading_scores

PANEL_SIZE, PANELS_A_ROW, MOST_PANELS = (3.6, 2.9), 3, 24
MOST_LEVELS, MOST_VALUES, BARS = 12, 4, 24
BAR_HEIGHT, GREY = 0.22, "#d9d9d9"
TAIL = 0.01  # Of the rows.
CROWDED = 0.25  # Where nine rows in ten lie in less of the range, the axis is spaced by rank.
Limits = tuple[float, float]


def unit_of(model: Model) -> str:
    is_binary = len(model.classes) == 2
    return f"log-odds of {outcome(model, model.positive)}" if is_binary else "score of each class"


def _classes(model: Model) -> list[int]:
    """As many as there are colours: those with the largest intercepts, which are common."""
    if len(model.classes) == 2:
        return [model.positive]
    return sorted(np.argsort(-model.intercept, kind="stable")[: len(style.COLOURS)].tolist())


def _scores(model: Model, effect: Effect) -> Array:
    if len(model.classes) == 2:
        return leading_scores(model, effect)[1][:, None]
    return effect.table[:, _classes(model)]


def _is_common(effect: Effect) -> Array:
    axis, counts = effect.term.axes[0], effect.counts
    is_common, along = counts > 0, counts[: len(axis.knots)]
    if not axis.is_stepped:
        beyond = np.minimum(np.cumsum(along), np.cumsum(along[::-1])[::-1])
        is_common[: len(along)] = beyond >= TAIL * along.sum()
    return is_common


def limits_of(model: Model, effects: Sequence[Effect]) -> Limits:
    """One scale for them all, with room below for the bars. A thin tail may leave it."""
    scores = np.concatenate([_scores(model, effect)[_is_common(effect)] for effect in effects])
    low, high = min(scores.min(), -0.1), max(scores.max(), 0.1)
    return low - 0.2 * (high - low), high + 0.06 * (high - low)


def _bars(ax: Axes, middles: Array, counts: Array, width: Any, tallest: float) -> None:
    heights = BAR_HEIGHT * counts / max(tallest, 1e-300)
    ax.bar(middles, heights, width, transform=ax.get_xaxis_transform(), color=GREY, zorder=0)


def _dots(ax: Axes, places: Array, scores: Array) -> None:
    for rank, own in enumerate(scores.T):
        marker = style.MARKERS[rank % len(style.MARKERS)]
        ax.plot(places, own, marker, color=style.colour(rank), ms=5)


def _name_ticks(ax: Axes, places: Any, names: Sequence[str]) -> None:
    names = [short(name, 18) for name in names]
    is_turned = len(names) * max(map(len, names)) > 42
    look: Any = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_turned else {}
    ax.set_xticks(places, names, parse_math=False, fontsize=8, **look)


def _entries(ax: Axes, effect: Effect, scores: Array) -> str:
    """Levels or steps, side by side. Returns a remark for the axis."""
    (axis,), (column,), counts = effect.term.axes, effect.columns, effect.counts
    used = np.flatnonzero(counts)
    shown = np.sort(used[np.argsort(-counts[used], kind="stable")[:MOST_LEVELS]])
    if column.kind == "category" and not column.is_ranked:
        shown = shown[np.argsort(scores[shown, 0], kind="stable")]
    places, names = np.arange(len(shown)), entry_names(axis, column, 4)
    _bars(ax, places, counts[shown], 0.8, counts.max())
    _dots(ax, places, scores[shown])
    _name_ticks(ax, places, [names[entry] for entry in shown])
    return f"the {len(shown)} commonest of {len(used):,} levels" * (len(shown) < len(used))


def _positions(knots: Array, counts: Array) -> tuple[Array, bool]:
    """From 0 to 1, and whether they are spaced by rank."""
    places = (knots - knots[0]) / np.ptp(knots)
    low, high = np.searchsorted(np.cumsum(counts) / counts.sum(), [0.05, 0.95])
    if len(knots) < 8 or places[high] - places[low] >= CROWDED:
        return places, False
    return np.linspace(0, 1, len(knots)), True


def _ticks(axis: Axis, column: Column, is_ranked: bool, count: int) -> Array:
    """The values to name along a curve."""
    knots = axis.knots
    if is_ranked or len(knots) <= count:
        return knots[np.unique(np.linspace(0, len(knots) - 1, count).round().astype(int))]
    if column.kind == "date":
        return np.linspace(knots[0], knots[-1], 3)
    is_whole = not (knots % 1).any()
    ticks = np.asarray(MaxNLocator(count, integer=is_whole).tick_values(knots[0], knots[-1]))
    return ticks[(ticks >= knots[0]) & (ticks <= knots[-1])]


def _curve(ax: Axes, effect: Effect, scores: Array) -> str:
    """Blanks and codes stand to its right. Returns a remark for the axis."""
    (axis,), (column,), counts = effect.term.axes, effect.columns, effect.counts
    n_knots = len(axis.knots)
    places, is_ranked = _positions(axis.knots, counts[:n_knots])
    for rank, own in enumerate(scores[:n_knots].T):
        ax.plot(places, own, color=style.colour(rank), ls=style.DASHES[rank % 4], lw=1.6)

    # A knot's rows lie between the midpoints to its neighbours, unless knots are few.
    edges, width = np.linspace(0, 1, BARS + 1), 1 / BARS
    borders = np.concatenate([[0], (places[1:] + places[:-1]) / 2, [1]])
    heights = np.diff(np.interp(edges, borders, np.append(0, np.cumsum(counts[:n_knots]))))
    middles = edges[:-1] + width / 2
    if is_ranked or n_knots <= 4 or (n_knots <= BARS and np.ptp(np.diff(places)) < 1e-9):
        middles, heights, width = places, counts[:n_knots], min(0.9 / (n_knots - 1), 0.1)
    others = (n_knots + np.flatnonzero(counts[n_knots:]))[:MOST_VALUES]
    beside, tallest = (
        1.05 + 0.2 * np.arange(1, len(others) + 1),
        max(heights.max(), counts[n_knots:].max()),
    )
    _bars(ax, middles, heights, width, tallest)
    _bars(ax, beside, counts[others], 1 / BARS, tallest)
    _dots(ax, beside, scores[others])

    ticks, names = _ticks(axis, column, is_ranked, 5 - bool(len(others))), entry_names(axis, column)
    labels = [spelled(column, tick, 3 if is_ranked else 6) for tick in ticks]
    labels += [names[entry].strip("()") for entry in others]
    _name_ticks(ax, [*np.interp(ticks, axis.knots, places), *beside], labels)
    return "spaced by rank" * is_ranked


def panel(ax: Axes, model: Model, effect: Effect, limits: Limits) -> Axes:
    scores = _scores(model, effect)
    ax.axhline(0, color="#888888", lw=0.6, zorder=1)
    remark = (_entries if effect.term.axes[0].is_stepped else _curve)(ax, effect, scores)
    is_binary = len(model.classes) == 2
    style.caption(ax, short(effect.name, 34), remark, "log-odds" if is_binary else "score")
    ax.set_ylim(*limits)
    ax.tick_params(axis="y", labelsize=8)
    ax.xaxis.label.set_fontsize(8)
    ax.yaxis.label.set_fontsize(8)
    if not is_binary:
        classes = _classes(model)
        handles = [
            style.line(color=style.colour(rank), ls=style.DASHES[rank % 4])
            for rank in range(len(classes))
        ]
        names = [short(model.classes[c], 12) for c in classes]
        box = ax.legend(handles, names, fontsize=7, frameon=False, ncols=1 + len(names) // 4)
        for text in box.get_texts():
            text.set_parse_math(False)
    return ax


def pair_map(ax: Axes, model: Model, effect: Effect) -> Axes:
    """The first column runs across. A cell without training rows is grey."""
    c, scores = leading_scores(model, effect)
    counts = effect.counts.reshape(effect.term.shape)
    used = np.flatnonzero(counts.any(axis=1)), np.flatnonzero(counts.any(axis=0))
    cells = np.ma.masked_where(counts == 0, scores.reshape(counts.shape))[np.ix_(*used)]
    reach = max(float(abs(cells).max()), 1e-3)
    ax.set_facecolor(GREY)
    image = ax.imshow(cells.T, "RdBu_r", vmin=-reach, vmax=reach, origin="lower", aspect="auto")
    across, up = (
        [entry_names(axis, column, 3)[entry] for entry in own]
        for axis, column, own in zip(effect.term.axes, effect.columns, used, strict=True)
    )
    _name_ticks(ax, range(len(across)), across)
    ax.set_yticks(range(len(up)), [short(name, 16) for name in up], parse_math=False)
    ax.tick_params(labelsize=7)
    first, second = (short(column.name, 28) for column in effect.columns)
    style.caption(ax, f"Adds to {outcome(model, c, 12)}", first, second)
    ax.set_title(ax.get_title("left"), parse_math=False, loc="left", fontsize=9)
    ax.xaxis.label.set_fontsize(9)
    ax.yaxis.label.set_fontsize(9)
    bar = ax.figure.colorbar(image, ax=ax, format=FuncFormatter(lambda v, _: f"{v:+.2g}"), pad=0.02)
    bar.ax.tick_params(labelsize=7)
    return ax


def effects(figure: Figure, model: Model, most: int = MOST_PANELS) -> Figure:
    ranked = by_importance(model)[:most]
    mains = [effect for effect in ranked if not effect.is_pair]
    n_columns = min(len(ranked), PANELS_A_ROW)
    n_rows = -(-len(ranked) // n_columns)
    figure.set_size_inches(PANEL_SIZE[0] * max(n_columns, 1.4), PANEL_SIZE[1] * n_rows + 0.3)
    figure.suptitle(f"What each column adds to the {unit_of(model)}", parse_math=False, size=10)
    for place, effect in enumerate(ranked):
        ax = figure.add_subplot(n_rows, n_columns, place + 1)
        if effect.is_pair:
            pair_map(ax, model, effect)
        else:
            panel(ax, model, effect, limits_of(model, mains))
    return figure
