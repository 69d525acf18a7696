"""The terms that a table offers."""

from collections.abc import Mapping, Sequence

import numpy as np

from separatrix.basis import Axis
from separatrix.certificate import Array
from separatrix.data.dataset import ColumnKind
from separatrix.families.additive import terms
from separatrix.families.additive.axes import counts_along, spread_of
from separatrix.families.additive.sample import Sample
from separatrix.families.additive.segments import step_starts
from separatrix.families.additive.terms import Candidate
from separatrix.forking import cached_property
from separatrix.models.results import Typical


class Catalogue:
    def __init__(
        self, sample: Sample, kinds: Sequence[ColumnKind], directions: Mapping[int, int]
    ) -> None:
        self.sample, self.directions = sample, directions
        spreads = [
            spread_of(j, kind, sample.X[:, j], sample.counts, j in directions)
            for j, kind in enumerate(kinds)
        ]
        # The solver reads the curves first.
        self.spreads = sorted(spreads, key=lambda spread: not spread.is_numeric)
        self.fine = [spread.fine_axis() for spread in self.spreads]
        self.counts = [self._counts(axis) for axis in self.fine]
        self._pairs: dict[tuple[int, int], Candidate] = {}

    def _counts(self, axis: Axis) -> Array:
        return counts_along(axis, self.sample.X[:, axis.column], self.sample.counts)

    def _direction(self, axis: Axis) -> int:
        return self.directions.get(axis.column, 0)

    def typical(self) -> Typical:
        """Each column's mean and range, codes aside. Levels and constants have no limits."""
        found = np.tile([[0.0], [-np.inf], [np.inf]], len(self.spreads))
        for spread in self.spreads:
            if spread.is_numeric:
                mean = np.average(spread.numbers, weights=spread.counts)
                found[:, spread.column] = mean, spread.numbers[0], spread.numbers[-1]
        return Typical(*found)

    @property
    def can_bend(self) -> bool:
        return any(len(axis.knots) > 2 for axis in self.fine)

    def main_effects(self, bends: bool) -> list[Candidate]:
        found = []
        for spread, axis, counts in zip(self.spreads, self.fine, self.counts, strict=True):
            if not spread.is_numeric:
                found.append(terms.levels(axis))
            elif bends:
                found.append(terms.curve(axis, counts, self._direction(axis), spread.atoms))
            else:
                found.append(terms.line(axis, counts, self._direction(axis)))
        return found

    def stepped(self, tables: Sequence[Array]) -> list[Candidate]:
        """Main effects of a few flat steps, which follow these tables of the curves."""
        found = []
        for axis, counts, table in zip(self.fine, self.counts, tables, strict=True):
            if axis.is_stepped:
                found.append(terms.levels(axis))
                continue
            n_knots = len(axis.knots)
            starts = step_starts(table[:n_knots], counts[:n_knots])
            coarse = Axis(axis.column, axis.knots[starts], axis.values, True)
            found.append(terms.steps(coarse, self._counts(coarse), self._direction(axis)))
        return found

    @cached_property
    def coarse(self) -> dict[int, tuple[Axis, Array, Array]]:
        """For each column that varies: its coarse axis, the counts there, and each row's entry."""
        found = {}
        for spread in self.spreads:
            axis = spread.coarse_axis()
            entries = axis.locate(self.sample.X[:, axis.column])[0].astype(np.uint16)
            counts = np.bincount(entries, self.sample.counts, axis.size)
            if terms.contrasts(axis, counts).shape[1]:
                found[axis.column] = axis, counts, entries
        return found

    def pair(self, first: int, second: int) -> Candidate:
        """Of two columns that vary. It has no features if the bounds leave none."""
        if (first, second) not in self._pairs:
            (a, a_counts, _), (b, b_counts, _) = self.coarse[first], self.coarse[second]
            directions = [self._direction(a), self._direction(b)]
            self._pairs[first, second] = terms.pair((a, b), (a_counts, b_counts), directions)
        return self._pairs[first, second]
