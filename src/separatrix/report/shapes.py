"""An additive model in words."""

import numpy as np

from separatrix.basis import BLANK
from separatrix.certificate import Array
from separatrix.models.effects import Effect, by_importance, effects_of, entry_names
from separatrix.models.model import Model
from separatrix.models.results import Shapes
from separatrix.readers.schema import counted
from separatrix.report.document import Grid, Section, short
from separatrix.report.scores import outcome

RARE = 0.01  # Of the rows: a level or a tail with a smaller share is rare.
WOBBLE = 0.1  # Of a curve's range: it may turn back this far, and still be said to rise.
FLAT = 0.02  # In log-odds.
MOST_PAIRS = 10
CUT_SHORT = "The search for curves and pairs reached its time limit, so the model may be too plain."


def leading_scores(model: Model, effect: Effect) -> tuple[int, Array]:
    """The positive class, or the one that this effect moves most; and its score at each entry."""
    if len(model.classes) == 2:
        return model.positive, effect.table[:, 0] * (2 * model.positive - 1)
    c = int((effect.counts @ (effect.table - effect.mean) ** 2).argmax())
    return c, effect.table[:, c]


def _trend(scores: Array, name: str) -> str | None:
    if (span := np.ptp(scores)) < FLAT:
        return "about flat"
    for sign, word in ((1, "more"), (-1, "less")):
        if (np.maximum.accumulate(sign * scores) - sign * scores).max() <= WOBBLE * span:
            return f"higher makes {name} {word} likely"
    return None


def _along_numbers(scores: Array, counts: Array, names: list[str], name: str) -> str:
    """It is true of the whole curve as drawn, or else says of which part."""
    ends = np.cumsum(counts) / counts.sum()
    first, last = np.searchsorted(ends, [RARE, 1 - RARE]).tolist()
    whole, usual = _trend(scores, name), _trend(scores[first : last + 1], name)
    if usual and usual != whole and first < last:
        return f"{usual}, from {names[first]} to {names[last]}"
    if whole:
        return whole

    def extreme(score: float) -> str:
        knots = np.flatnonzero(scores == score)  # A monotone fit has flat stretches.
        knot = int(knots[counts[knots].argmax()])
        return names[knot] + " (few rows)" * (not first <= knot <= last)

    most, least = extreme(scores.max()), extreme(scores.min())
    return f"{name} is likeliest at {most}, and least likely at {least}"


def in_words(model: Model, effect: Effect) -> str:
    """Of one column's own effect."""
    (axis,), (column,), counts = effect.term.axes, effect.columns, effect.counts
    c, scores = leading_scores(model, effect)
    name, names = outcome(model, c, 16), [short(n, 24) for n in entry_names(axis, column, 3)]
    common = np.flatnonzero(counts >= min(RARE * counts.sum(), np.sort(counts)[-2]))
    common, n_knots = common[counts[common] > 0], len(axis.knots)
    if column.kind == "category" or n_knots == 1:
        if np.ptp(scores[common]) < FLAT:
            return "about flat"
        most, least = (names[common[pick(scores[common])]] for pick in (np.argmax, np.argmin))
        aside = ", rare levels aside" * bool(np.ptp(scores[counts > 0]) > np.ptp(scores[common]))
        return f"{name} is likeliest with {most}, and least likely with {least}{aside}"
    words = [_along_numbers(scores[:n_knots], counts[:n_knots], names, name)]
    for entry in common[common >= n_knots].tolist():
        what = "a blank" if axis.values[entry - n_knots] == BLANK else names[entry]
        words.append(f"{what} adds {scores[entry]:+.2f}")
    return "; ".join(words)


def setup(model: Model, shapes: Shapes) -> str:
    effects = effects_of(model)
    n_pairs = sum(effect.is_pair for effect in effects)
    has_numbers = any(not effect.term.axes[0].is_stepped for effect in effects)
    form = "curves" if any(effect.is_bent for effect in effects) else "straight lines"
    form = "flat steps" if model.params["steps"] else form if has_numbers else "levels"
    pairs = f" and {counted(n_pairs, 'pair')} of columns" * bool(n_pairs)
    is_chosen = model.params["C"] == "auto" and not np.isnan(shapes.loss)
    return f"Additive model of {form}{pairs}, C = {shapes.C_:.4g}{' by held-out loss' * is_chosen}"


def gain_over_lines(model: Model) -> list[str]:
    shapes = model.result(Shapes)
    if shapes is None:
        return []
    if shapes.is_cut_short:
        return [CUT_SHORT]
    if np.isnan(shapes.loss):
        return ["The rows are too few to hold some out, so no curve was tried."]
    if shapes.loss == shapes.straight_loss:
        return ["No curve or pair was kept: straight lines did as well on held-out rows."]
    change = 1 - shapes.loss / shapes.straight_loss
    return [
        f"Its log-loss is {abs(change):.1%} {'below' if change > 0 else 'above'} that of straight "
        f"lines: {shapes.loss:.4f} against {shapes.straight_loss:.4f}, on the folds that chose it."
    ]


def pairs(model: Model) -> list[Section]:
    found = [] if model.basis is None else [e for e in by_importance(model) if e.is_pair]
    rows = [[effect.name, f"{effect.size:.3g}"] for effect in found[:MOST_PAIRS]]
    text = "A pair adds to its columns' own effects, and half of it counts for each of them."
    text += f" These are the top {len(rows)} of {len(found)}." * (len(rows) < len(found))
    grid = Grid(["pair", "importance"], rows)
    return [Section("Pairs of columns", [grid, text])] if rows else []
