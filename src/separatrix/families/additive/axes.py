"""Where a column's knots and bins lie. The labels play no part in it."""

from dataclasses import dataclass

import numpy as np

from separatrix.basis import BLANK, Axis
from separatrix.certificate import Array
from separatrix.data.dataset import ColumnKind

LEAST_ROWS_A_LEVEL = 5
MOST_QUANTILES, LEAST_QUANTILES, ROWS_A_QUANTILE = 32, 4, 15
# Every distinct value is a knot up to here, which finds amounts that are really codes.
MOST_DISTINCT, ROWS_A_DISTINCT_VALUE = 150, 20
LEAST_MEASURED = 8  # Distinct values. Fewer are a list, in which none stands apart.
COARSE_BINS, LEAST_COARSE_SHARE = 8, 0.01
ATOM = 5  # A value that is this many times as common as the usual one is unlike its neighbours.
NO_KNOTS = np.zeros(1)


@dataclass(frozen=True)
class Spread:
    """A column's distinct numbers with their counts, and its cells that are not such numbers."""

    column: int
    numbers: Array
    counts: Array
    values: Array  # Levels and codes, with `BLANK` first.
    value_counts: Array

    @property
    def is_numeric(self) -> bool:
        return len(self.numbers) > 1

    @property
    def atoms(self) -> tuple[bool, bool]:
        """Whether the least and the greatest number are such as a zero balance or a cap."""
        least = max(ATOM * np.median(self.counts), LEAST_ROWS_A_LEVEL)
        is_measured = len(self.numbers) >= LEAST_MEASURED
        return is_measured and self.counts[0] >= least, is_measured and self.counts[-1] >= least

    def quantiles(self, count: int) -> Array:
        """Places among the numbers. The margin keeps the scale of the counts from moving a tie."""
        ends = np.cumsum(self.counts) / self.counts.sum()
        return np.searchsorted(ends, np.arange(1, count) / count + 1e-9)

    def fine_axis(self) -> Axis:
        if not self.is_numeric:
            return Axis(
                self.column, self.numbers[:1] if len(self.numbers) else NO_KNOTS, self.values, True
            )
        last, total = len(self.numbers) - 1, self.counts.sum()
        count = int(np.clip(total / ROWS_A_QUANTILE, LEAST_QUANTILES, MOST_QUANTILES))
        if last < max(min(MOST_DISTINCT, total / ROWS_A_DISTINCT_VALUE), count):
            return Axis(self.column, self.numbers, self.values, False)
        spaced = np.linspace(0, last, count // 2 + 1).round().astype(int)
        beside_atoms = np.array([1, last - 1])[list(self.atoms)]
        places = np.unique(np.concatenate([self.quantiles(count), spaced, beside_atoms]))
        return Axis(self.column, self.numbers[places], self.values, False)

    def coarse_axis(self, bins: int = COARSE_BINS) -> Axis:
        """A few bins, or the commonest levels."""
        total = self.counts.sum() + self.value_counts.sum()
        is_common = self.value_counts >= max(LEAST_COARSE_SHARE * total, LEAST_ROWS_A_LEVEL)
        is_common[np.argsort(-self.value_counts, kind="stable")[bins:]] = False
        is_common[0] = True
        if not self.is_numeric:
            return Axis(self.column, NO_KNOTS, self.values[is_common], True)
        places = np.arange(len(self.numbers))
        if len(places) > bins:
            places = np.unique(np.append(self.quantiles(bins), 0))
            if len(places) < bins:  # Ties took some quantiles: split after the heavy values.
                heavy = np.flatnonzero(self.counts[:-1] >= self.counts.sum() / bins)
                places = np.union1d(places, heavy[: bins - len(places)] + 1)
        return Axis(self.column, self.numbers[places], self.values, True)


def _far_ends(numbers: Array, counts: Array) -> Array:
    """Whether each number is a repeated end, further from the others than they are wide."""
    is_far = np.zeros(len(numbers), bool)
    if len(numbers) >= LEAST_MEASURED + 2:
        gaps = np.array([numbers[1] - numbers[0], numbers[-1] - numbers[-2]])
        is_repeated = counts[[0, -1]] >= LEAST_ROWS_A_LEVEL
        is_far[[0, -1]] = is_repeated & (gaps > (numbers[-2] - numbers[1]) * (1 + 1e-9))
    return is_far


def spread_of(
    place: int, kind: ColumnKind, cells: Array, counts: Array, is_monotone: bool
) -> Spread:
    distinct, inverse = np.unique(np.append(cells, BLANK), return_inverse=True)
    totals, is_blank = np.bincount(inverse[:-1], counts, len(distinct)), distinct == BLANK
    if kind.has_levels:
        is_value = is_blank | ((distinct >= 0) & (totals >= LEAST_ROWS_A_LEVEL))
        return Spread(place, distinct[:0], totals[:0], distinct[is_value], totals[is_value])
    is_value = is_blank | np.isin(distinct, kind.codes)
    if not is_monotone:
        is_value[~is_value] = _far_ends(distinct[~is_value], totals[~is_value])
    return Spread(
        place, distinct[~is_value], totals[~is_value], distinct[is_value], totals[is_value]
    )


def counts_along(axis: Axis, cells: Array, counts: Array) -> Array:
    """At each entry. A cell between two knots is shared between them."""
    entries, fractions = axis.locate(cells)
    lower = np.bincount(entries, counts * (1 - fractions), axis.size)
    return lower + np.bincount(entries + 1, counts * fractions, axis.size + 1)[:-1]
