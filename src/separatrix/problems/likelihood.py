"""The unpenalised softmax loss, or Firth's, on dense rows whose columns have been made orthonormal.

γ lists the coefficients of those columns class by class, from class 1; class 0 scores zero.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from separatrix.certificate import Array
from separatrix.data.threads import parallel_map, slices
from separatrix.native.losses import softmax_residuals

TILE_ENTRIES, LEAST_TILE_ROWS = 1 << 17, 256  # A megabyte, so that a tile's copies stay in cache.
MOST_CONDITION_TO_SQUARE = 1e5  # Past it, the columns are factored and not their Gram matrix.


@dataclass(frozen=True)
class Value:
    """The objective at γ. Released pickles name this class and its fields."""

    gamma: Array
    value: float
    gradient: Array
    loss: float  # Without Firth's term.
    residuals: Array  # P − Y, for the classes from 1.
    information: Array | None  # Firth's term gives it for nothing.


def orthonormal(X: Array, weights: Array, has_intercept: bool) -> tuple[Array, Array, float]:
    """([X 1]·T)ᵀ, whose rows are orthonormal under the weights; T; and the columns' condition."""
    total, (n, d) = weights.sum(), X.shape
    centre = weights @ X / total if has_intercept else np.zeros(d)
    centred, roots = X - centre, np.sqrt(weights)[:, None]
    weighted = centred if (weights == 1).all() else roots * centred
    gram = weighted.T @ weighted
    lengths = np.sqrt(gram.diagonal())
    squares, axes = np.linalg.eigh(gram / lengths / lengths[:, None])
    values = np.sqrt(abs(squares))
    if d and values.max() > MOST_CONDITION_TO_SQUARE * values.min():
        _, values, turned = np.linalg.svd(np.linalg.qr(weighted / lengths, "r"))
        axes = turned.T
    size = d + has_intercept
    T, rows = np.eye(size) / np.sqrt(total), np.full((size, n), 1 / np.sqrt(total))
    T[:d, :d] = axes / values / lengths[:, None]
    T[d:, :d] = -centre @ T[:d, :d]
    np.matmul(T[:d, :d].T, centred.T, out=rows[:d])
    far = 1 + np.max(abs(centre) * np.sqrt(total) / lengths, initial=0)
    return rows, T, float(far / values.min(initial=1))


@dataclass(frozen=True)
class Likelihood:
    columns: Array  # One row a column.
    labels: Array
    weights: Array
    n_classes: int
    offset: Array  # One row a score: one for two classes, else one for each.
    is_firth: bool = False

    @property
    def size(self) -> int:
        return (self.n_classes - 1) * len(self.columns)

    def _tiles(self, copies: int = 1) -> list[slice]:
        rows = TILE_ENTRIES // (copies * len(self.columns))
        return slices(len(self.labels), max(rows, LEAST_TILE_ROWS))

    def probabilities(self, residuals: Array) -> Array:
        """Of all classes, one row each."""
        P = np.vstack([-residuals.sum(axis=0), residuals])
        return np.maximum(P + (self.labels == np.arange(len(P))[:, None]), 0)

    def at(self, gamma: Array) -> Value:
        free, scores = self.n_classes - 1, self.offset.copy()
        scores[-free:] += np.dot(gamma.reshape(free, -1), self.columns)
        R, sums = np.empty(scores.shape), np.empty((2, len(scores)))
        loss = softmax_residuals(scores, scores, 0.0, self.labels, self.weights, R, sums)[0]
        value, slopes, information = loss, R[-free:], None
        if self.is_firth:
            P = self.probabilities(R[-free:])
            information = self._information(P)
            try:
                factor = np.linalg.cholesky(information)
            except np.linalg.LinAlgError:
                return Value(gamma, np.inf, 0 * gamma, loss, R[-free:], information)
            value -= float(np.log(factor.diagonal()).sum())
            slopes = slopes - self._log_det_slopes(P, np.linalg.inv(factor)) / 2
        gradient = np.dot(slopes * self.weights, self.columns.T).ravel()
        return Value(gamma, value, gradient, loss, R[-free:], information)

    def information(self, point: Value) -> Array:
        if point.information is not None:
            return point.information
        return self._information(self.probabilities(point.residuals))

    def moves(self, step: Array) -> Array:
        return step.reshape(self.n_classes - 1, -1) @ self.columns

    def scores(self, slopes: Array, rows: Any) -> Array:
        return (slopes[:, None] * self.columns[:, rows]).reshape(self.size, -1)

    def curvature(self, point: Value, moves: Array) -> Array:
        P = self.probabilities(point.residuals)[1:]
        return P * (moves - (P * moves).sum(axis=0))

    def _information(self, P: Array) -> Array:
        """Σ w p_a p_b (e_a − e_b)(e_a − e_b)ᵀ ⊗ xxᵀ over pairs of classes. Nothing cancels."""
        k, p = self.n_classes, len(self.columns)
        total = np.zeros((k, p, k, p))
        for a, b in combinations(range(k), 2):
            roots = np.sqrt(self.weights * P[a] * P[b])
            roots[roots < 1e-100] = 0  # Subnormal products are slow.

            def square(part: slice, roots: Array = roots) -> Array:
                return np.dot(scaled := self.columns[:, part] * roots[part], scaled.T)

            gram = sum(parallel_map(square, self._tiles()))
            total[a, :, a] += gram
            total[b, :, b] += gram
            total[a, :, b] = total[b, :, a] = -gram
        return total[1:, :, 1:].reshape(self.size, self.size)

    def _log_det_slopes(self, P: Array, inverse_factor: Array) -> Array:
        """The slope of log det(information) in each row's scores, for a weight of 1."""
        free = self.n_classes - 1
        blocks = inverse_factor.reshape(self.size, free, -1).swapaxes(0, 1)

        def within(part: slice) -> Array:
            images, p = blocks @ self.columns[:, part], P[1:, part]
            own = np.einsum("asi,asi->ai", images, images)
            if free == 1:
                return own * p * P[0, part] * (P[0, part] - p)
            u = own - 2 * np.einsum("asi,si->ai", images, np.einsum("bsi,bi->si", images, p))
            return p * (u - (p * u).sum(axis=0))

        return np.hstack(parallel_map(within, self._tiles(free * free)))
