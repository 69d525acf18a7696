"""Proportional odds (McCullagh, JRSS B 1980): P(y ≤ j) = σ(t_j − x·β).

A row of class j has two margins, a = t_j − x·β and b = x·β − t_(j−1), and the loss

    −log(σ(a) − σ(−b)) = softplus(−a) + softplus(−b) − log(1 − exp(−(a + b))).

The last term depends only on the class's width a + b, so no difference of probabilities is ever
formed. The lowest and the highest class have one margin that is infinite.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from separatrix.certificate import Array
from separatrix.forking import cached_property
from separatrix.problems.dense import weighted_gram
from separatrix.problems.likelihood import Value


@dataclass(frozen=True)
class OrderedLoss:
    """γ holds the columns' coefficients, and then (t − `start`)/`unit`. So γ = 0 is in order."""

    columns: Array
    labels: Array
    weights: Array
    start: Array
    is_finite: Array  # For each of the two margins, and each row.
    is_firth: ClassVar[bool] = False

    @property
    def size(self) -> int:
        return len(self.columns) + len(self.start)

    @cached_property
    def unit(self) -> float:
        return float(1 / np.sqrt(self.weights.sum()))

    @cached_property
    def _bounded_weights(self) -> Array:
        """Of each class: the weight of its rows whose margins are both finite."""
        return self._by_class(self.weights * self.is_finite.all(axis=0))

    def _by_class(self, values: Array) -> Array:
        return np.bincount(self.labels, values, len(self.start) + 1)

    def _margins(self, beta: Array, thresholds: Array) -> Array:
        scores, ends = beta @ self.columns, np.pad(thresholds, 1)
        margins = np.empty((2, len(scores)))
        np.subtract(ends[1:].take(self.labels), scores, out=margins[0])
        np.subtract(scores, ends.take(self.labels), out=margins[1])
        return margins

    def _thresholds(self, gamma: Array) -> Array:
        return self.start + self.unit * gamma[len(self.columns) :]

    def _widths(self, gamma: Array) -> Array:
        widths = np.pad(np.diff(self._thresholds(gamma)), 1)
        return np.where(self._bounded_weights > 0, widths, np.inf)

    def _width_slopes(self, widths: Array) -> Array:
        """Of log(1 − exp(−width))."""
        return np.exp(-widths) / -np.expm1(-widths)

    def at(self, gamma: Array) -> Value:
        widths = self._widths(gamma)
        if not (widths > 0).all():
            return Value(gamma, np.inf, 0 * gamma, np.inf, np.zeros(self.is_finite.shape), None)
        margins = self._margins(gamma[: len(self.columns)], self._thresholds(gamma))
        tails = np.exp(-abs(margins))
        tails *= self.is_finite
        wrong = np.minimum(margins, 0, out=margins)
        wrong *= self.is_finite
        loss = float(((np.log1p(tails) - wrong) @ self.weights).sum())
        loss -= float(self._bounded_weights @ np.log(-np.expm1(-widths)))

        residuals = np.maximum(tails, wrong < 0)  # It becomes −σ(−margin), less the width's slope.
        residuals /= -1 - tails
        residuals -= self._width_slopes(widths).take(self.labels)
        upper, lower = residuals * self.weights
        by_threshold = self.unit * (self._by_class(upper)[:-1] - self._by_class(lower)[1:])
        gradient = np.append(self.columns @ (lower - upper), by_threshold)
        return Value(gamma, loss, gradient, loss, residuals, None)

    def _curvatures(self, point: Value) -> tuple[Array, Array]:
        """Of the loss in each margin, and in each class's width."""
        slopes = self._width_slopes(self._widths(point.gamma))
        misses = -slopes.take(self.labels) - point.residuals
        return np.maximum(misses * (1 - misses), 0), slopes * (1 + slopes)

    def information(self, point: Value) -> Array:
        p, count = len(self.columns), len(self.start)
        in_margins, in_widths = self._curvatures(point)
        upper, lower = in_margins * self.weights
        by_threshold, rows = np.zeros((count + 2, len(upper))), np.arange(len(upper))
        by_threshold[self.labels + 1, rows], by_threshold[self.labels, rows] = upper, lower
        by_threshold = by_threshold[1:-1]
        differences = np.diff(np.eye(count), axis=0)
        among = differences.T * (self._bounded_weights * in_widths)[1:-1] @ differences

        total = np.empty((self.size, self.size))
        total[:p, :p] = weighted_gram(self.columns, upper + lower)
        total[p:, :p] = -self.unit * (by_threshold @ self.columns.T)
        total[:p, p:] = total[p:, :p].T
        total[p:, p:] = self.unit**2 * (np.diag(by_threshold.sum(axis=1)) + among)
        return total

    def moves(self, step: Array) -> Array:
        p = len(self.columns)
        return self._margins(step[:p], self.unit * step[p:]) * self.is_finite

    def scores(self, slopes: Array, rows: Any) -> Array:
        labels, places = self.labels[rows], np.arange(len(self.start))[:, None]
        by_threshold = (labels == places) * slopes[0] - (labels == places + 1) * slopes[1]
        by_column = self.columns[:, rows] * (slopes[1] - slopes[0])
        return np.vstack([by_column, self.unit * by_threshold])

    def curvature(self, point: Value, moves: Array) -> Array:
        in_margins, in_widths = self._curvatures(point)
        return in_margins * moves + in_widths[self.labels] * moves.sum(axis=0)

    def reach(self, step: Array) -> float:
        return float(abs(self.moves(step)).max())
