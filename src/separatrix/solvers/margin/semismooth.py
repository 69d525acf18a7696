"""One round of the SVM's augmented Lagrangian, by semismooth Newton steps.

With the multipliers a fixed, the round's objective has the gradient

    w − Σ weight·y·x·clip(a + σs, 0, C),

where s is the slack. Only rows strictly inside the clip's range enter the Hessian. Once that
set settles, one step solves the KKT equations, and the clip leaves exact zeros. Slacks are
updated, never recomputed: those near zero then keep their relative precision, which σ would
otherwise amplify away.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import namespace, to_host
from separatrix.data.block import Block
from separatrix.data.blocks import Beside
from separatrix.problems.hinge import ClippedRows, HingeProblem
from separatrix.solvers.margin.free_hessian import WIDEST_TO_FACTOR, FreeHessian
from separatrix.solvers.monitor import Monitor

FEW_ROWS = 20_000  # Up to this many, the line search fetches its rows and makes no further calls.


def clip(u: Matrix, upper: float) -> Matrix:
    if isinstance(u, np.ndarray):
        return np.minimum(np.maximum(u, 0.0), upper)
    return namespace(u).clip(u, 0.0, upper)


def _activate(
    block: Block,
    y: Matrix,
    s: Matrix,
    a: Matrix,
    sigma: float,
    upper: float,
    old: ClippedRows | None,
    holds_set: bool,
) -> tuple[ClippedRows, tuple[Any, ...]]:
    """The rows' state, the change in Σ weight·y·clip·(x, 1) since `old` or `a`, and two counts.

    With `holds_set`, the free rows are those of `a`, and nothing is clipped.
    """
    xp, w = block.xp, block.weights
    raw = a + sigma * s
    is_free = (a > 0) & (a < upper) if holds_set else (raw > 0) & (raw < upper)
    clipped = xp.where(is_free, raw, a) if holds_set else clip(raw, upper)
    rows, moved = ClippedRows(s, raw, clipped, w * xp.astype(is_free, w.dtype)), clipped - a
    change = w * y * (moved if old is None else clipped - old.clipped)
    return rows, (block.rmatmul(change), int(xp.count_nonzero(is_free)), float((w * moved) @ moved))


def _aim(
    block: Block, y: Matrix, rows: ClippedRows, step: Array, sigma: float, upper: float, few: int
) -> Any:
    """How the margins move, and the rows whose multiplier changes within a full step."""
    moves = y * block.matmul(step)
    which = block.xp.nonzero(clip(rows.raw - sigma * moves, upper) != rows.clipped)[0]
    raw, clipped, m, w = (
        block.pick(v, which) for v in (rows.raw, rows.clipped, moves, block.weights)
    )
    kept = (moves, raw, clipped, sigma * m, w * m)
    return kept, [np.array([to_host(v) for v in kept[1:]]) if which.shape[0] <= few else None]


def _slopes(_: Block | None, aimed: Any, t: float, upper: float) -> tuple[float, float]:
    """The loss's share of φ'(t) − φ'(0), and of φ''(t)."""
    raw, clipped, rate, weight = aimed[-4:]
    u = raw - t * rate
    inside = namespace(u).astype((u > 0) & (u < upper), u.dtype)
    return float(weight @ (clipped - clip(u, upper))), float((weight * inside) @ rate)


def _advance(
    block: Block, y: Matrix, rows: ClippedRows, aimed: Any, t: float, a: Matrix, *sizes: float
) -> tuple[ClippedRows, tuple[Any, ...]]:
    sigma, upper = sizes
    return _activate(block, y, rows.slacks - t * aimed[0], a, sigma, upper, rows, False)


def _slacks(_: Block, rows: ClippedRows) -> Matrix:
    return rows.slacks


def _step_size(
    slopes: Callable[[float], tuple[float, float]], slope: float, square: float
) -> float:
    """An exact line search: the slope is piecewise linear and rises."""
    low, high, t = 0.0, 1.0, 1.0
    for attempt in range(100):
        rise, curvature = slopes(t)
        now = slope + t * square + rise
        if abs(now) <= -0.01 * slope or (t == 1 and now < 0):
            break
        low, high = (t, high) if now < 0 else (low, t)
        t -= now / max(square + curvature, 1e-300)
        if not low < t < high or attempt % 4 == 3:
            t = float(np.sqrt(low * high)) if low else high / (8 + attempt**3)
    return t


class Round:
    """`anchor_sum` is Σ weight·y·a·(x, 1) over all rows, of which `problem` may hold only some."""

    def __init__(
        self,
        problem: HingeProblem,
        theta: Array,
        slacks: Beside,
        anchor: Beside,
        anchor_sum: Array,
        sigma: float,
        monitor: Monitor,
    ) -> None:
        self.problem, self.theta, self.slacks = problem, theta, slacks
        self.anchor, self.anchor_sum, self.sigma, self.monitor = anchor, anchor_sum, sigma, monitor
        self.shift = np.zeros_like(theta)  # Kept apart from θ, whose rounding would swamp it.
        self._hessian = FreeHessian(problem, sigma, monitor)

    def _activate(self, holds_set: bool = False) -> tuple[Beside, Any]:
        problem = self.problem
        state = (problem.signs, self.slacks, self.anchor, self.sigma, problem.upper)
        return problem.blocks.map_sum(_activate, *state, None, holds_set)

    def _gradient(self, change: Array) -> Array:
        gradient = np.append(self.theta[:-1], 0.0) - self.anchor_sum
        gradient[:-1] += self.shift[:-1]
        gradient -= change
        gradient[-1] *= self.problem.free_intercept
        return gradient

    def _move(self, rows: Beside, step: Array, slope: float) -> tuple[float, tuple[Beside, Any]]:
        """The step's length, and what `_activate` gives at its end."""
        blocks, y, sizes = self.problem.blocks, self.problem.signs, (self.sigma, self.problem.upper)
        aimed, fetched = blocks.map_sum(_aim, y, rows, step, *sizes, FEW_ROWS // len(blocks.parts))
        here = None if any(part is None for part in fetched) else np.hstack(fetched)

        def slopes(t: float) -> Any:
            upper = self.problem.upper
            return (
                blocks.sum(_slopes, aimed, t, upper)
                if here is None
                else _slopes(None, here, t, upper)
            )

        t = _step_size(slopes, slope, float(step[:-1] @ step[:-1]))
        self.shift += t * step
        return t, blocks.map_sum(_advance, y, rows, aimed, t, self.anchor, *sizes)

    def predict(self) -> None:
        """Start as if the same rows stayed free. A larger σ would first push many of them out."""
        rows, (change, n_free, _) = self._activate(holds_set=True)
        if n_free:
            step = self._hessian.step(rows, n_free, self._gradient(change))
            self.shift += step
            self.slacks = self.problem.moved(self.slacks, step)
            self.monitor.iterations += 1

    def minimize(self, accuracy: float) -> bool:
        """False if the steps wander on, as they do once rounding swamps the Hessian."""
        rows, (change, n_free, moved) = self._activate()
        has_settled = True
        for _ in range(100 + 2 * min(self.problem.width, WIDEST_TO_FACTOR)):
            if self.monitor.limit:
                break
            gradient = self._gradient(change)
            step = self._hessian.step(rows, n_free, gradient)
            decrement = -float(gradient @ step)
            if not 0 < decrement < np.inf:
                break
            t, (rows, (further, n_free, moved)) = self._move(rows, step, -decrement)
            change = change + further
            self.monitor.iterations += 1
            w = (self.theta + self.shift)[:-1]
            is_done = t > 0.5 and decrement <= accuracy * moved / self.sigma
            if is_done or decrement <= 1e-28 * (moved / self.sigma + w @ w):
                break
        else:
            has_settled = False
        self.slacks = self.problem.blocks.map(_slacks, rows)
        return has_settled
