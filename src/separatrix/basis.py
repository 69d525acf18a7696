"""The features of an additive model, as plain records.

Its rows have one cell for each column of a table: a number, a level's number, or `BLANK`. An axis
places a cell among a few entries, and a term has a table with a score for each entry. The table is
linear in the term's coefficients, so the features themselves are never needed.
"""

from dataclasses import dataclass
from math import prod

import numpy as np

from separatrix.certificate import Array
from separatrix.errors import MAX_MAGNITUDE
from separatrix.forking import cached_property

BLANK = -MAX_MAGNITUDE  # Unlike NaN it equals itself, so folds and checks treat it as any cell.


@dataclass(frozen=True, eq=False)
class Axis:
    """The entries are the knots, and then the values. Past the knots, the nearest one stands.

    A column of levels has one knot, which takes every level that is not among the values.
    """

    column: int
    knots: Array  # Rising.
    values: Array  # Rising cells with an entry of their own: `BLANK`, codes and levels.
    is_stepped: bool  # Whether a cell takes the knot at or below it, and not a mix of two.

    @property
    def size(self) -> int:
        return len(self.knots) + len(self.values)

    def locate(self, cells: Array) -> tuple[Array, Array]:
        """Each cell's entry, and how far it lies towards the next."""
        knots, inside = self.knots, np.clip(cells, self.knots[0], self.knots[-1])
        entries = np.searchsorted(knots, inside, "right") - 1
        if self.is_stepped:
            fractions = np.zeros(len(cells))
        else:
            widths = np.append(np.diff(knots), 1.0)
            fractions = (inside - knots[entries]) / widths[entries]
        matches = np.minimum(np.searchsorted(self.values, cells), len(self.values) - 1)
        own = np.flatnonzero(self.values[matches] == cells)
        entries[own], fractions[own] = len(knots) + matches[own], 0
        return entries, fractions


@dataclass(frozen=True, eq=False)
class Term:
    """One column's effect, or that of a pair of columns, whose axes are then stepped.

    Each axis has a design: the features' values at its entries, or a vector for a diagonal matrix.
    A pair's features are the products of one from each.
    """

    axes: tuple[Axis, ...]
    designs: tuple[Array, ...]

    @property
    def columns(self) -> tuple[int, ...]:
        return tuple(axis.column for axis in self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def width(self) -> int:
        return prod(design.shape[-1] for design in self.designs)

    @cached_property
    def design(self) -> Array:
        return self.designs[0] if len(self.designs) == 1 else np.kron(*self.designs)

    def locate(self, X: Array) -> tuple[Array, Array]:
        first, *others = self.axes
        entries, fractions = first.locate(np.ascontiguousarray(X[:, first.column]))
        for axis in others:
            entries = entries * axis.size + axis.locate(np.ascontiguousarray(X[:, axis.column]))[0]
        return entries, fractions

    def table(self, coef: Array) -> Array:
        """One row an entry and one column a score, from the term's own coefficients."""
        return (coef * self.design).T if self.design.ndim == 1 else self.design @ coef.T

    def look_up(self, table: Array, X: Array) -> Array:
        entries, fractions = self.locate(X)
        if self.axes[0].is_stepped:
            return table[entries]
        rises = np.diff(table, axis=0, append=table[-1:])
        return table[entries] + fractions[:, None] * rises[entries]


@dataclass(frozen=True, eq=False)
class Basis:
    terms: tuple[Term, ...]

    @cached_property
    def starts(self) -> Array:
        """Where each term's coefficients begin, and where the last one's end."""
        return np.cumsum([0, *(term.width for term in self.terms)])

    @property
    def width(self) -> int:
        return int(self.starts[-1])

    def tables(self, coef: Array) -> list[Array]:
        if coef.shape[1] != self.width:
            raise ValueError(f"The terms need {self.width} coefficients, not {coef.shape[1]}.")
        parts = np.split(coef, self.starts[1:-1], axis=1)
        return [term.table(part) for term, part in zip(self.terms, parts, strict=False)]

    def scores(self, coef: Array, X: Array) -> Array:
        total, cells = np.zeros((len(X), len(coef))), np.asfortranarray(X)
        for term, table in zip(self.terms, self.tables(coef), strict=True):
            total += term.look_up(table, cells)
        return total

    def is_well_formed(self, n_columns: int) -> bool:
        return bool(self.terms) and all(_is_well_formed(term, n_columns) for term in self.terms)


def _rises(values: Array) -> bool:
    is_listed = values.ndim == 1 and len(values) > 0 and np.isfinite(values).all()
    return bool(is_listed and (np.diff(values) > 0).all())


def _is_well_formed(term: Term, n_columns: int) -> bool:
    if not 1 <= len(term.axes) == len(term.designs) <= 2:
        return False
    is_pair = len(term.axes) == 2
    return all(
        0 <= axis.column < n_columns
        and _rises(axis.knots)
        and _rises(axis.values)
        and design.shape[:1] == (axis.size,)
        and (design.ndim == 2 or (design.ndim == 1 and not is_pair))
        and (axis.is_stepped or not is_pair)
        and np.isfinite(design).all()
        for axis, design in zip(term.axes, term.designs, strict=True)
    )
