"""A penalty's units: the single coefficients, or the groups, that leave zero together.

A place is an index into θᵀ, flattened: class·width + column.
"""

import numpy as np

from separatrix.certificate import Array
from separatrix.native.columns import weigh_gradients
from separatrix.problems.penalties import Penalty


class Units:
    def __init__(self, penalty: Penalty, k: int) -> None:
        self.penalty, self.k, self.width = penalty, k, penalty.width
        self.ridge, self.lasso = penalty.ridge * penalty.factors, penalty.lasso * penalty.factors
        self.low, self.high = (side * penalty.scale for side in penalty.bounds)
        if k > 1:  # A shift of all classes together meets a lone bound for nothing.
            is_open = np.append(penalty.open_sides() > 0, False)
            self.low[is_open], self.high[is_open] = -np.inf, np.inf
        self.groups = penalty.groups if penalty.lasso else None
        if self.groups is not None:
            self.lasso = self.lasso * np.sqrt(np.bincount(self.groups))[self.groups]
            self._order = np.argsort(self.groups, kind="stable")
            self._starts = np.searchsorted(
                self.groups[self._order], np.arange(self.groups.max() + 1)
            )
        self.kept = penalty.kept & (self.low < self.high)
        # The columns whose common shift is arbitrary, and so is taken out.
        is_free = np.append(penalty.open_sides() == 2, penalty.intercept == "free") & self.kept
        self.shiftable = np.flatnonzero(is_free & (k > 1))
        ease = self.kept / np.where(self.lasso > 0, self.lasso * penalty.scale, np.inf)
        self._weights = np.array([ease * (self.low < 0), ease * (self.high > 0)])
        self.always = self.holding(np.tile(self.kept & (self.lasso == 0), (k, 1)))

    def _by_group(self, values: Array) -> Array:
        return np.add.reduceat(values.take(self._order, axis=-1), self._starts, axis=-1)

    def holding(self, theta: Array) -> Array:
        """Which units are not zero in θᵀ."""
        if self.groups is None:
            return theta.ravel() != 0
        return self._by_group(abs(theta).sum(axis=0)) > 0

    def thresholds(self, gradients: Array) -> Array:
        """For each gradient and each unit at zero, the strength below which it would move."""
        out = np.empty((len(gradients), self.k * self.width))
        weigh_gradients(gradients, self._weights, out)
        if self.groups is None:
            return out
        table = out.reshape(gradients.shape)
        return np.sqrt(self._by_group(np.einsum("tcj,tcj->tj", table, table)))

    def places(self, chosen: Array) -> tuple[Array, Array]:
        """Those of some units, with each one's size at its first place."""
        if self.groups is None:
            places = np.flatnonzero(chosen.reshape(self.k, -1) & self.kept)
            return places, np.ones(len(places), np.int64)
        columns = self._order[(chosen[self.groups] & self.kept)[self._order]]
        places = (columns[:, None] + self.width * np.arange(self.k)).ravel()
        groups = np.repeat(self.groups[columns], self.k)
        return places, np.where(self.lasso[places % self.width] > 0, np.bincount(groups)[groups], 1)

    def terms(self, columns: Array) -> Array:
        return np.array([part[columns] for part in (self.ridge, self.lasso, self.low, self.high)])

    def unscaled(self, values: Array, columns: Array) -> Array:
        """Coefficients of scaled columns, for the columns as they were. A bound stays exact."""
        penalty, low, high = self.penalty, self.low[columns], self.high[columns]
        plain = values / penalty.scale[columns]
        if penalty.terms.lower is None:
            return plain
        lower, upper = (side[columns] for side in penalty.bounds)
        is_lone = np.append(penalty.open_sides() == 1, False) & self.kept
        for column in np.flatnonzero(is_lone & (self.k > 1)):
            own, least, most = (
                columns == column,
                penalty.bounds[0][column],
                penalty.bounds[1][column],
            )
            plain[:, own] += np.maximum(least - plain[:, own].min(axis=1, keepdims=True), 0)
            plain[:, own] -= np.maximum(plain[:, own].max(axis=1, keepdims=True) - most, 0)
        return np.where(
            values == low, lower, np.where(values == high, upper, np.clip(plain, lower, upper))
        )
