"""Leave-one-out for one plane of an SVM.

A row beyond the margin changes nothing, and a wrong row stays wrong. Any other hands its multiplier
to its neighbours, and SMO goes on from there until the gap ε settles the sign of its score. The
primal and the dual are both strongly convex in w, so ‖w − w*‖² ≤ ε.
"""

from typing import Any

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.threads import parallel_map, slices
from separatrix.models.kernel import KernelEvaluator
from separatrix.native import smo
from separatrix.problems.dual import Dual

MOST_HELD = 0xFFFF  # SMO's own limit on a working set.
CLEAR = 1e-5  # A margin within this of 0 or of 1 counts as on it.
STEPS_A_ROW = 30


def _intercepts(kinks: Array, weights: Array, mass: Any) -> tuple[float, float]:
    """The least and the greatest b at which the kinks below have the positive class's weight."""
    order = np.argsort(kinks)
    totals = np.cumsum(weights[order])
    first, last = np.searchsorted(totals, [mass * (1 - 1e-12), mass * (1 + 1e-12)])
    return kinks[order[first]], kinks[order[min(last, len(order) - 1)]]


class PlaneRows:
    """β = yα. The kernel is held among as many rows as the cache allows, nearest the
    margin first.
    """

    def __init__(
        self,
        kernel: KernelEvaluator,
        points: Matrix,
        y: Array,
        weights: Array,
        beta: Array,
        C: float,
        cache_bytes: float,
    ) -> None:
        self.kernel, self.C, support = kernel, C, np.flatnonzero(beta)
        g = y - kernel.times(points, points[support], beta[support])
        self.ends = self._ends(g, y, weights)
        self.margins = 1 + y * (sum(self.ends) / 2 - g)
        self.order = np.argsort(abs(self.margins - 1), kind="stable")
        self.points, self.y, self.weights, self.beta, self.g = (
            each[self.order] for each in (points, y, weights, beta, g)
        )
        self.size = size = int(min(len(y), max(np.sqrt(cache_bytes / 8), 2), MOST_HELD))
        self.K, self.diagonal = np.empty((size, size)), kernel.diagonal(self.points)

        def fill(part: slice) -> None:
            self.K[part] = kernel.tile(kernel.as_left(self.points[part]), self.points[:size])

        parallel_map(fill, slices(size, 128))

    def _ends(self, g: Array, y: Array, weights: Array) -> tuple[float, float]:
        if np.inf == self.C:
            return g[(y > 0) & (weights > 0)].max(), g[(y < 0) & (weights > 0)].min()
        return _intercepts(g, weights, weights @ (y > 0))

    def doubtful(self) -> Array:
        """The rows whose going may change the side that they are on."""
        return np.flatnonzero(
            (self.margins > -CLEAR) & (self.margins < 1 + CLEAR + abs(self.ends[1] - self.ends[0]))
        )

    def _column(self, place: int) -> Array:
        if place < self.size == len(self.y):
            return self.K[place]
        return self.kernel.tile(self.kernel.as_left(self.points[place : place + 1]), self.points)[0]

    def _handed_over(
        self, place: int, low: Array, high: Array, column: Array
    ) -> tuple[Array, Array] | None:
        """A feasible start, and its g among the held rows."""
        beta, size = np.clip(self.beta, low, high), self.size
        excess, g = self.beta[place] - beta[place], self.g[:size].copy()
        g += excess * column[:size]
        room = (high - beta if excess > 0 else beta - low)[:size]
        appeal = np.where(
            room > 0, np.sign(excess) * g - abs(excess) * self.diagonal[:size] / 2, -np.inf
        )
        while excess and appeal.max() > -np.inf:
            taker = int(appeal.argmax())
            part = np.sign(excess) * min(abs(excess), room[taker])
            beta[taker], excess, appeal[taker] = beta[taker] + part, excess - part, -np.inf
            g -= part * self.K[taker]
        return None if abs(excess) > 1e-12 * abs(self.beta[place]) else (beta, g)

    def scores_without(self, rows: list[int], lost: Array) -> list[float]:
        return parallel_map(lambda row: self._score_without(row, lost[row]), rows)

    def _score_without(self, row: int, lost: float) -> float:
        """A score with the sign of the exact one, or NaN if these steps do not settle it."""
        place, y, size = int(np.argmax(self.order == row)), self.y, self.size
        weights, column = self.weights.copy(), self._column(place)
        weights[place] -= lost
        limits = np.where(weights > 0, self.C * weights, 0.0) * y
        low, high = np.minimum(limits, 0), np.maximum(limits, 0)
        if np.inf == self.C or not (start := self._handed_over(place, low, high, column)):
            return np.nan
        (beta, held), tolerance, mass = start, 0.1, weights @ (y > 0)
        distances = np.sqrt(np.maximum(self.diagonal + self.diagonal[place] - 2 * column, 0))
        dual = Dual(y[:size], low[:size], high[:size], beta[:size], np.array([0, size], np.int64))
        for _ in range(10):
            steps = smo.improve(self.K, dual, beta[:size], held, tolerance, STEPS_A_ROW * size)
            g = held
            if size < len(y):
                moved = np.flatnonzero(beta != self.beta)
                rest = self.kernel.times(
                    self.points[size:], self.points[moved], (beta - self.beta)[moved]
                )
                g = np.append(held, self.g[size:] - rest)
            ends, own = _intercepts(g, weights, mass), y[place] - g[place]
            slacks = y * (g - ends[0])
            gap = (
                abs(self.C * weights @ np.maximum(slacks, 0) - (y * beta) @ slacks)
                + 1e-13 * abs(beta).sum()
            )
            reach, middle = np.sqrt(gap) * distances, own + sum(ends) / 2
            side = int(middle < 0)
            sure = ends[side] + (2 * side - 1) * reach.max()
            if (own + sure) * middle <= 0 and self.kernel.kernel.name != "rbf":
                sure = _intercepts(g + (2 * side - 1) * reach, weights, mass)[side]
            if (own + sure) * middle > 0:
                return float(middle)
            if steps >= STEPS_A_ROW * size or tolerance < 1e-11:
                break
            tolerance *= np.clip(0.5 * (middle / (own + sure - middle or 1)) ** 2, 0.01, 0.4)
        return np.nan
