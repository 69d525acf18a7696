"""The forest plot."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, NullFormatter

from separatrix.readers.schema import listed
from separatrix.report.document import short
from separatrix.report.figures import style
from separatrix.report.figures.style import COLOURS, INK
from separatrix.report.inference import ODDS, Findings
from separatrix.report.paper import with_interval

MOST_TERMS = 60
NARROW = 12  # The ratio of an axis's ends, under which its minor ticks get numbers.
WIDEST = 12  # In log odds. An interval that goes further ends in an arrow.


def shown_terms(findings: Findings) -> list[int]:
    """The entries that have an odds ratio; or a model's intercepts, if that is all it has."""
    entries = findings.entries
    if any(entry.is_slope for entry in entries):
        return np.flatnonzero(findings.has_odds_ratio)[:MOST_TERMS].tolist()
    return [i for i, entry in enumerate(entries) if entry.threshold is None][:MOST_TERMS]


def _labels(findings: Findings, shown: list[int]) -> list[str]:
    plain = {j: term.label_of(j) for term in findings.terms for j in term.features}
    where = {j: f"\nat {short(t.where, 44)}" for t in findings.terms if t.where for j in t.features}
    entries = [findings.entries[i] for i in shown]
    has_several = len({entry.label for entry in entries}) > 1
    return [
        short(plain.get(entry.feature or 0, "Intercept"), 48)
        + f" ({short(findings.class_names[entry.label or 0], 20)})" * has_several
        + where.get(entry.feature or 0, "")
        for entry in entries
    ]


def plain_ticks(axis: Axis, low: float, high: float) -> None:
    """For a logarithmic axis with these ends."""
    plain = FuncFormatter(lambda value, _: f"{value:g}")
    axis.set_major_formatter(plain)
    axis.set_minor_formatter(plain if high < NARROW * low else NullFormatter())


def forest(ax: Axes, findings: Findings) -> Axes:
    shown, columns = shown_terms(findings), findings.columns
    curved = list(
        dict.fromkeys(short(t.label) for t in findings.terms if t.is_curved or t.varies_with)
    )
    note = f"\nCurves have none: {listed(curved, 3)}" * bool(curved)
    if not shown:
        style.caption(ax, f"No term has an odds ratio{note}", "", "")
        ax.set_axis_off()
        return ax
    coef, lower, upper = (columns[key][shown] for key in ("coef", "lower", "upper"))
    ends = np.concatenate([coef, lower, upper, [0.0]])
    ends = np.clip(ends[np.isfinite(ends)], -WIDEST, WIDEST)
    left, right = ends.min() - 0.15 * (np.ptp(ends) or 1), ends.max() + 0.15 * (np.ptp(ends) or 1)
    for row, values in enumerate(zip(coef, lower, upper, strict=True)):
        middle, low, high = np.exp(np.clip(values, left, right))
        ax.plot([low, high], [row, row], color=COLOURS[0], ls=":" if np.isnan(middle) else "-")
        ax.plot(
            [middle if left < values[0] < right else np.nan], [row], "s", color=COLOURS[0], ms=6
        )
        for end, is_cut, marker in ((low, values[1] < left, "<"), (high, values[2] > right, ">")):
            if is_cut:
                ax.plot([end], [row], marker, color=COLOURS[0], clip_on=False)
        text = with_interval(np.array([columns[f"odds_{key}"][shown[row]] for key in ODDS]), 2)
        ax.text(1.03, row, text, transform=ax.get_yaxis_transform(), va="center", size=9)
    ax.axvline(1, color=INK, lw=0.8, ls="--")
    ax.set(xscale="log", xlim=np.exp([left, right]), ylim=(len(shown) - 0.4, -0.6))
    plain_ticks(ax.xaxis, *np.exp([left, right]))
    ax.set_yticks(range(len(shown)), _labels(findings, shown), parse_math=False)
    first = f", the first {MOST_TERMS}" * (len(shown) == MOST_TERMS)
    level = f"{100 * findings.analysis.request.level:g}%"
    towards = f"against {short(findings.classes[0])}"
    towards = "for a higher class" if findings.model.rule.is_cumulative else towards
    style.caption(
        ax,
        f"Odds ratios and {level} intervals{first}{note}",
        f"odds ratio, {towards}",
        "",
    )
    return ax
