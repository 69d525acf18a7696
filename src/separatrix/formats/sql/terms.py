"""An additive model's terms in SQL. A cell that is NULL gives NULL."""

from collections.abc import Sequence

import numpy as np

from separatrix.basis import Axis
from separatrix.certificate import Array
from separatrix.formats.sql.syntax import case, number
from separatrix.models.effects import Effect

SLACK = 1e-15  # Of a cut: an engine may read or work out a number that much too low.


def _own_values(axis: Axis, x: str, scores: Sequence[str]) -> list[tuple[str, str]]:
    pairs = zip(axis.values, scores[len(axis.knots) :], strict=True)
    return [(f"{x} = {number(value)}", score) for value, score in pairs]


def _steps(axes: Sequence[Axis], table: Array) -> str:
    if not axes:
        return number(float(table))
    axis, x = axes[0], f"x{axes[0].column}"
    scores = [_steps(axes[1:], row) for row in table]
    cuts = axis.knots[1:] - SLACK * abs(axis.knots[1:])
    below = [(f"{x} < {number(cut)}", score) for cut, score in zip(cuts, scores, strict=False)]
    last = f"{x} IS NOT NULL", scores[len(cuts)]
    return case("", [*_own_values(axis, x, scores), *below, last], "NULL")


def _curve(axis: Axis, table: Array, is_bent: bool) -> str:
    x, places = f"x{axis.column}", np.arange(len(axis.knots))
    places = places if is_bent else places[[0, -1]]
    knots, scores = axis.knots[places], table[places]
    branches = _own_values(axis, x, [*map(number, table)])
    branches.append((f"{x} <= {number(knots[0])}", number(scores[0])))
    for low, high, score, rise in zip(knots, knots[1:], scores, np.diff(scores), strict=False):
        share = f"({x} - {number(low)}) / {number(high - low)}"
        branches.append((f"{x} < {number(high)}", f"{number(score)} + {share} * {number(rise)}"))
    return case("", [*branches, (f"{x} IS NOT NULL", number(scores[-1]))], "NULL")


def term_of(effect: Effect, score: int) -> str:
    term, table = effect.term, effect.table[:, score]
    if term.axes[0].is_stepped:
        return _steps(term.axes, table.reshape(term.shape))
    return _curve(term.axes[0], table, effect.is_bent)
