"""An additive model as people read it: each term's scores, with names for its entries."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from separatrix.basis import BLANK, Axis, Term
from separatrix.certificate import Array
from separatrix.models.model import Model
from separatrix.models.results import Shapes
from separatrix.models.schema import Column

MISSING, OTHER = "(missing)", "(other)"
STRAIGHT = 1e-9  # Of a curve's range.
MICROSECONDS_A_DAY = 86_400e6
LAST_DAY = 2_900_000  # Since 1970. It is in the year 9909.


def spelled(column: Column, value: float, digits: int | None = None) -> str:
    """A number or a date. Without `digits`, it reads back as the same."""
    if column.kind == "date" and abs(value) < LAST_DAY:
        moment = np.datetime64(round(value * MICROSECONDS_A_DAY), "us")
        return str(np.datetime_as_string(moment, "D" if digits else "auto"))
    if digits is None:
        return repr(float(value)).removesuffix(".0")
    return f"{float(f'{value:.{digits}g}'):,.15g}"


def entry_names(axis: Axis, column: Column, digits: int | None = None) -> list[str]:
    if column.kind == "category":
        levels = (MISSING if v == BLANK else column.levels[int(v)] for v in axis.values)
        return [OTHER, *levels]
    values = [MISSING if v == BLANK else spelled(column, v) for v in axis.values]
    for count in (digits, digits and 2 * digits, None):  # The fewest that tell the knots apart.
        knots = [spelled(column, knot, count) for knot in axis.knots]
        if len(set(knots)) == len(knots):
            break
    if axis.is_stepped:
        ends = pairwise(["-inf", *knots[1:], "inf"])
        knots = [f"{'[' if place else '('}{low}, {high})" for place, (low, high) in enumerate(ends)]
    return knots + values


@dataclass(frozen=True, eq=False)
class Effect:
    term: Term
    columns: tuple[Column, ...]
    table: Array  # One row an entry, and one column a score.
    counts: Array  # The training rows at each entry.

    @property
    def name(self) -> str:
        return " × ".join(column.name for column in self.columns)

    @property
    def is_pair(self) -> bool:
        return len(self.columns) == 2

    @property
    def mean(self) -> Array:
        return self.counts @ self.table / self.counts.sum()

    @property
    def size(self) -> float:
        """The standard deviation of its part in the scores."""
        squares = ((self.table - self.mean) ** 2).mean(axis=1)
        return float(np.sqrt(self.counts @ squares / self.counts.sum()))

    @property
    def is_bent(self) -> bool:
        axis = self.term.axes[0]
        if axis.is_stepped:
            return False
        scores, knots = self.table[: len(axis.knots)], axis.knots
        line = scores[0] + np.outer((knots - knots[0]) / np.ptp(knots), scores[-1] - scores[0])
        return bool(abs(scores - line).max() > STRAIGHT * abs(scores).max())


def plans_of(model: Model) -> tuple[Column, ...]:
    if model.schema is not None and model.schema.is_table:
        return model.schema.columns
    return tuple(map(Column, model.feature_names()))


def effects_of(model: Model) -> list[Effect]:
    """The columns' in the table's order, and then the pairs'."""
    basis, shapes = model.basis, model.result(Shapes)
    if basis is None or shapes is None or model.coef is None:
        raise ValueError("Only a fitted additive model has curves.")
    plans = plans_of(model)
    counts = np.split(shapes.counts, np.cumsum([term.size for term in basis.terms])[:-1])
    found = [
        Effect(term, tuple(plans[j] for j in term.columns), table, own)
        for term, table, own in zip(basis.terms, basis.tables(model.coef), counts, strict=True)
    ]
    return sorted(found, key=lambda effect: np.inf if effect.is_pair else effect.term.columns[0])


def with_blanks_recorded(model: Model) -> Model:
    """The model, whose plans say which columns had no blank in training."""
    if model.basis is None or model.schema is None or not model.schema.is_table:
        return model
    plans = []
    for effect in (effect for effect in effects_of(model) if not effect.is_pair):
        (axis,), (plan,) = effect.term.axes, effect.columns
        n_blanks = effect.counts[len(axis.knots) :][axis.values == BLANK].sum()
        plans.append(replace(plan, lacked_blanks=plan.keeps_blanks and not n_blanks))
    return replace(model, schema=replace(model.schema, columns=tuple(plans)))


def by_importance(model: Model) -> list[Effect]:
    return sorted(effects_of(model), key=lambda effect: -effect.size)


def column_sizes(model: Model) -> Array:
    """How far each column typically moves the scores. A pair's variance is shared out."""
    variances = np.zeros(model.n_features)
    for effect in effects_of(model):
        variances[list(effect.term.columns)] += effect.size**2 / len(effect.columns)
    return np.sqrt(variances)


def column_moves(model: Model, X: Array) -> Iterator[tuple[int, Array]]:
    """Columns, each with a part of the scores less its mean. Each of a pair gets half."""
    for effect in effects_of(model):
        part = (effect.term.look_up(effect.table, X) - effect.mean) / len(effect.columns)
        for column in effect.term.columns:
            yield column, part
