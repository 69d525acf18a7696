"""A fit's probabilities along one column, with their bands."""

from collections.abc import Sequence
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from separatrix.certificate import Array
from separatrix.inference.effects import Curves, curves
from separatrix.readers.schema import listed
from separatrix.report.document import short
from separatrix.report.figures import odds, style
from separatrix.report.inference import Findings

RUG_MARKS, MOST_HELD, MOST_LEVELS_ACROSS = 300, 6, 6
LARGEST_RATIO = 1e4  # A band that goes further is cut.
DODGE = 0.5  # Of the gap between two levels, shared by the curves.


def curved_columns(findings: Findings) -> list[int]:
    """The places of the columns that no one odds ratio describes: one for each such term."""
    variables, found = findings.variables, []
    for term in findings.terms:
        if term.is_curved or len(term.columns) > 1:
            numbers = [place for place in term.columns if not variables[place].labels]
            found.append((numbers or term.columns)[0])
    return list(dict.fromkeys(found))


def _draw(ax: Axes, x: Array, band: Array, has_levels: bool, **look: Any) -> Any:
    middle, lower, upper = band
    if has_levels:
        ax.vlines(x, lower, upper, color=look["color"], lw=1.4)
        return ax.plot(x, middle, ls="", marker=look["marker"], color=look["color"], clip_on=False)[
            0
        ]
    ax.fill_between(x, lower, upper, color=look["color"], alpha=0.17, lw=0)
    return ax.plot(x, middle, color=look["color"], ls=look["ls"], lw=1.8)[0]


def _across(ax: Axes, found: Curves, values: Array) -> None:
    """The levels' names, or a mark for each of some of the rows."""
    labels: Sequence[str] = found.variable.labels
    if labels:
        turned: Any = {"rotation": 40, "ha": "right"} if len(labels) > MOST_LEVELS_ACROSS else {}
        ax.set_xticks(
            range(len(labels)), [short(name, 18) for name in labels], parse_math=False, **turned
        )
        ax.set_xlim(-0.5, len(labels) - 0.5)
        return
    marks = np.unique(np.quantile(values, np.linspace(0, 1, RUG_MARKS), method="nearest"))
    ax.vlines(
        marks, 0, 0.02, transform=ax.get_xaxis_transform(), color=style.INK, lw=0.6, alpha=0.5
    )
    ax.margins(x=0.01)
    if found.variable.column.kind == "date":  # Matplotlib counts days from 1970 too.
        ax.xaxis.set_major_locator(locator := AutoDateLocator())
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def effect(ax: Axes, findings: Findings, column: str, by: str | None = None) -> Axes:
    variables, names = findings.variables, findings.class_names
    variable = variables.named(column)
    found = curves(
        findings.response, variables, variable, None if by is None else variables.named(by)
    )
    bands, has_levels = found.bands, bool(variable.labels)
    if found.against is not None:
        bands = np.clip(bands, 1 / LARGEST_RATIO, LARGEST_RATIO)
    series, entries = list(np.ndindex(len(found.groups), len(found.classes))), []
    for number, (g, c) in enumerate(series):
        colour, shape = (c, g) if len(found.classes) > 1 else (g, g)
        x = found.points
        if has_levels:
            x = np.arange(len(x)) + DODGE * ((number + 0.5) / len(series) - 0.5)
        line = _draw(
            ax, x, bands[g, :, :, c], has_levels, color=style.colour(colour),
            ls=style.DASHES[shape % len(style.DASHES)], marker=style.MARKERS[shape],
        )  # fmt: skip
        words = [short(names[found.classes[c]], 20)] * (len(found.classes) > 1)
        words += [f"{short(found.by.name, 16)} = {short(found.groups[g], 20)}"] if found.by else []
        entries.append((line, ", ".join(words)))
    _across(ax, found, variables.values[variable.place])

    outcome = short(findings.table.schema.label or "")
    event = short(names[found.classes[0]])
    event = event if findings.counts else f"{outcome} = {event}"
    kind, vertical = "Predicted probability", f"probability of {event}"
    if len(found.classes) > 1:
        vertical = f"probability of each {outcome}"
    if found.against is None:
        ax.set_ylim(0, min(ax.get_ylim()[1], 1))
    else:
        kind, vertical = "Odds ratio", f"odds ratio, against {short(found.against)}"
        ax.set_yscale("log")
        odds.plain_ticks(ax.yaxis, *ax.get_ylim())
        ax.axhline(1, color=style.INK, lw=0.8, ls="--")
    level = f"{100 * findings.analysis.request.level:g}%"
    title = (
        f"{kind} by {short(variable.name)}, with {level} {'intervals' if has_levels else 'bands'}"
    )
    held = [f"{short(name, 16)} = {short(value, 16)}" for name, value in found.held.items()]
    title += f"\n{fill(f'At {listed(held, MOST_HELD)}', 80)}" * bool(held)
    title += "\nWhat is not drawn is not estimable" * bool(np.isnan(bands[:, 0]).any())
    style.caption(ax, title, short(variable.name, 60), vertical)
    if len(entries) > 1:
        style.legend(ax, entries[: style.MAX_LEGEND])
    return ax
