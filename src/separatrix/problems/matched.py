"""The conditional likelihood of matched sets (Breslow and Day, 1980, chapter 7).

A set with m cases loses log Σ_S exp(Σ_(i in S) x_i·β) − Σ_cases x_i·β, where S runs over its
subsets of m rows. Exchanging cases with controls, and β with −β, changes nothing; so each set
draws whichever are fewer. Where that is one row, the loss is a softmax.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from separatrix.certificate import Array
from separatrix.forking import cached_property
from separatrix.problems.dense import weighted_gram
from separatrix.problems.likelihood import Value
from separatrix.problems.subsets import Subsets

TILE_ENTRIES = 1 << 20  # Of the recursion's tables.
SIZE_RATIO = 1.5  # Sets whose sizes are this close share a padded table.
DIFFERENCE_STEP = 1e-5  # In the scores.


class _Singles(NamedTuple):
    """The sets that draw one row."""

    rows: Array
    starts: Array
    sizes: Array
    columns: Array


class _Tile(NamedTuple):
    """Sets that draw several, one a column."""

    rows: Array
    is_real: Array
    counts: Array


@dataclass(frozen=True)
class MatchedLoss:
    """The rows come set by set, and the sets are numbered from zero."""

    columns: Array
    is_case: Array
    sets: Array
    offset: Array
    is_open: Array  # The other rows' outcomes are taken as known. No set has open rows of one kind.
    is_firth: ClassVar[bool] = False

    @property
    def size(self) -> int:
        return len(self.columns)

    @cached_property
    def weights(self) -> Array:
        return np.ones(len(self.sets))

    @cached_property
    def _sizes(self) -> Array:
        return np.bincount(self.sets, self.is_open).astype(int)

    @cached_property
    def _signs(self) -> Array:
        """1 in a set that draws its cases, and −1 in one that draws its controls."""
        cases = np.bincount(self.sets, self.is_case & self.is_open)
        return np.where(2 * cases > self._sizes, -1.0, 1.0)[self.sets]

    @cached_property
    def _is_drawn(self) -> Array:
        return self.is_open & (self.is_case == (self._signs > 0))

    @cached_property
    def _counts(self) -> Array:
        return np.bincount(self.sets, self._is_drawn).astype(int)

    @cached_property
    def _singles(self) -> _Singles:
        rows = np.flatnonzero(self.is_open & (self._counts == 1)[self.sets])
        sizes = self._sizes[self._counts == 1]
        columns = self.columns if len(rows) == len(self.sets) else self.columns[:, rows]
        return _Singles(rows, np.cumsum(sizes) - sizes, sizes, columns)

    @cached_property
    def _tiles(self) -> list[_Tile]:
        several, tiles = np.flatnonzero(self._counts > 1), []
        open_rows, starts = np.flatnonzero(self.is_open), np.cumsum(self._sizes) - self._sizes
        bands = (np.log(self._sizes[several]) / np.log(SIZE_RATIO)).astype(int)
        for band in np.unique(bands):
            sets = several[bands == band]
            sets = sets[np.argsort(self._counts[sets], kind="stable")]
            entries = self._sizes[sets].max() * max(self._counts[sets].max(), self.size)
            for some in np.array_split(
                sets, min(len(sets) * entries // TILE_ENTRIES + 1, len(sets))
            ):
                places = np.arange(self._sizes[some].max())[:, None]
                is_real = places < self._sizes[some]
                tiles.append(
                    _Tile(open_rows[starts[some] + places * is_real], is_real, self._counts[some])
                )
        return tiles

    def _subsets(self, scores: Array) -> Iterator[tuple[_Tile, Subsets]]:
        for tile in self._tiles:
            yield tile, Subsets(np.where(tile.is_real, scores[tile.rows], -np.inf), tile.counts)

    def _evaluated(self, predictors: Array) -> tuple[float, Array]:
        """The loss and the residuals."""
        scores, residuals, loss = self._signs * predictors, np.zeros(len(predictors)), 0.0
        rows, starts, sizes, _ = self._singles
        if len(rows):
            own, is_drawn = scores[rows], self._is_drawn[rows]
            own -= np.repeat(np.maximum.reduceat(own, starts), sizes)
            powers = np.exp(own) * ~is_drawn
            others, drawn = np.add.reduceat(powers, starts), own[is_drawn]
            loss += float((np.log1p(others + np.expm1(drawn)) - drawn).sum())
            powers[is_drawn] = -others
            residuals[rows] = powers / np.repeat(others + np.exp(drawn), sizes)
        for tile, subsets in self._subsets(scores):
            is_drawn, (drawn, left) = self._is_drawn[tile.rows] & tile.is_real, subsets.chances
            loss += subsets.loss(is_drawn)
            residuals[tile.rows[tile.is_real]] = np.where(is_drawn, -left, drawn)[tile.is_real]
        return loss, self._signs * residuals

    def _predictors(self, gamma: Array) -> Array:
        return gamma @ self.columns + self.offset

    def at(self, gamma: Array) -> Value:
        loss, residuals = self._evaluated(self._predictors(gamma))
        return Value(gamma, loss, self.columns @ residuals, loss, residuals[None], None)

    def information(self, point: Value) -> Array:
        total, (rows, starts, _, columns) = np.zeros((self.size, self.size)), self._singles
        if len(rows):
            chances = np.maximum((self._signs * point.residuals[0] + self._is_drawn)[rows], 0)
            means = np.array([np.add.reduceat(column * chances, starts) for column in columns])
            total += weighted_gram(columns, chances) - np.dot(means, means.T)
        if self._tiles:
            for tile, subsets in self._subsets(self._signs * self._predictors(point.gamma)):
                total += subsets.covariance(self.columns.T[tile.rows])
        return total

    def moves(self, step: Array) -> Array:
        return (step @ self.columns)[None]

    def scores(self, slopes: Array, rows: Any) -> Array:
        """Only their sums over whole sets mean anything."""
        return self.columns[:, rows] * slopes

    def curvature(self, point: Value, moves: Array) -> Array:
        """By central differences, which leave some ten digits."""
        predictors, t = self._predictors(point.gamma), DIFFERENCE_STEP / (abs(moves).max() or 1)
        ahead, behind = (self._evaluated(predictors + way * moves[0])[1] for way in (t, -t))
        return (ahead - behind)[None] / (2 * t)

    def reach(self, step: Array) -> float:
        moves, starts = step @ self.columns, np.flatnonzero(np.diff(self.sets, prepend=-1))
        ranges = np.maximum.reduceat(moves, starts) - np.minimum.reduceat(moves, starts)
        return float(ranges.max())
