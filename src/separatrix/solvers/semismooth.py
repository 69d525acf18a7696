"""One round of the SVM's augmented Lagrangian, by semismooth Newton steps.

With the multipliers a fixed, the round's objective has the gradient

    w − Σ weight·y·x·clip(a + σs, 0, C),

where s is the slack. Only rows strictly inside the clip's range enter the Hessian. Once that
set settles, one step solves the KKT equations, and the clip leaves exact zeros. Slacks are
updated, never recomputed: those near zero then keep their relative precision, which σ would
otherwise amplify away.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.block import Block
from separatrix.data.blocks import Beside, LocalBlocks
from separatrix.problems.hinge import HingeProblem
from separatrix.solvers.linear import conjugate_gradients, solve_once
from separatrix.solvers.monitor import Monitor

DIRECT_WIDTH = 2_500
COSTLY_WIDTH = 150
ROWS_PER_COLUMN = 4
SINGLE_TRACE = 3e7  # Up to this trace of the Hessian, the ridge outweighs float32's rounding.


def clip(block: Block, u: Matrix, upper: float) -> Matrix:
    if block.xp is np:
        return np.minimum(np.maximum(u, 0.0), upper)
    return block.xp.clip(u, 0.0, upper)


@dataclass(frozen=True)
class _Rows:
    raw: Matrix  # a + σs
    clipped: Matrix
    free: Matrix  # The row's weight if the clip passes it, else zero.


def _activate(
    block: Block,
    y: Matrix,
    s: Matrix,
    a: Matrix,
    sigma: float,
    upper: float,
    old: _Rows | None,
    holds_set: bool,
) -> tuple[_Rows, tuple[Any, ...]]:
    """The rows' state, the change in their pull on θ since `old` or `a`, and two counts.

    With `holds_set`, the free rows are those of `a`, and nothing is clipped.
    """
    xp, w = block.xp, block.weights
    raw = a + sigma * s
    is_free = (a > 0) & (a < upper) if holds_set else (raw > 0) & (raw < upper)
    clipped = xp.where(is_free, raw, a) if holds_set else clip(block, raw, upper)
    rows, moved = _Rows(raw, clipped, w * xp.astype(is_free, w.dtype)), clipped - a
    pull = block.rmatmul(w * y * (moved if old is None else clipped - old.clipped))
    return rows, (pull, int(xp.count_nonzero(is_free)), float((w * moved) @ moved))


def _weight_change(block: Block, rows: _Rows, old: _Rows | None, stride: int) -> Matrix:
    change = rows.free if old is None else rows.free - old.free
    return change if stride == 1 else stride * change * (np.arange(block.n_rows) % stride == 0)


def _gram(block: Block, rows: _Rows, old: _Rows | None, stride: int, single: bool) -> Any:
    change = _weight_change(block, rows, old, stride)
    count = int(block.xp.count_nonzero(change))
    return block.gram(change.astype(np.float32) if single else change) if count else 0.0, count


def _changed_rows(block: Any, rows: _Rows, old: _Rows | None, stride: int, dtype: Any) -> Any:
    change = _weight_change(block, rows, old, stride)
    sides = (np.flatnonzero(sign * change > 0) for sign in (1, -1))
    return [[block.scaled(side, np.sqrt(abs(change[side]), dtype=dtype)) for side in sides]]


def _typical_square(block: Any) -> float:
    rows = np.arange(0, block.n_rows, max(block.n_rows // 64, 1))
    return float((block.scaled(rows, np.sqrt(block.weights[rows])) ** 2).sum()) / max(len(rows), 1)


def _free_rows(block: Block, rows: _Rows) -> Block:
    return block.take(block.xp.nonzero(rows.free)[0])


def _diagonal(block: Block) -> Array:
    return block.squares(block.weights[:, None])[:, 0]


def _product(block: Block, v: Array) -> Array:
    return block.sandwich(block.weights, v)


def _aim(block: Block, y: Matrix, rows: _Rows, step: Array, sigma: float, upper: float) -> Any:
    """How the margins move, and the few rows whose multiplier changes within a full step."""
    moves = y * block.matmul(step)
    ahead = clip(block, rows.raw - sigma * moves, upper)
    which = block.xp.nonzero(ahead != rows.clipped)[0]
    raw, clipped, m, w = (
        block.pick(v, which) for v in (rows.raw, rows.clipped, moves, block.weights)
    )
    kept = (moves, raw, clipped, sigma * m, w * m)
    return kept, _bend(block, kept, 1.0, upper)


def _bend(block: Block, aimed: tuple[Matrix, ...], t: float, upper: float) -> tuple[float, float]:
    """The loss's share of φ'(t) − φ'(0), and of φ''(t)."""
    _, raw, clipped, rate, weight = aimed
    u = raw - t * rate
    inside = block.xp.astype((u > 0) & (u < upper), u.dtype)
    return float(weight @ (clipped - clip(block, u, upper))), float((weight * inside) @ rate)


def _advance(_: Block, s: Matrix, aimed: tuple[Matrix, ...], t: float) -> Matrix:
    return s - t * aimed[0]


class _Hessian:
    """ridge + σ·Σ xxᵀ over the free rows, updated by those that enter and leave."""

    def __init__(self, problem: HingeProblem, sigma: float, monitor: Monitor) -> None:
        self.problem, self.sigma, self.monitor = problem, sigma, monitor
        blocks = problem.blocks
        is_local = isinstance(blocks, LocalBlocks) and blocks.can_copy
        # With many dense columns, the Hessian is most of the work, and is worth some tricks.
        is_dense = is_local and isinstance(blocks.parts[0].X, np.ndarray)
        self._is_costly = is_dense and COSTLY_WIDTH <= problem.width <= DIRECT_WIDTH
        self._square = max(map(_typical_square, blocks.parts)) if self._is_costly else np.inf
        self._gram = np.zeros((0, 0))
        self._rows: Beside | None = None
        self._age, self._stride = 0, 1
        self._rows_per_column, self._single_trace = float(ROWS_PER_COLUMN), SINGLE_TRACE

    def note_step(self, count: int, t: float) -> None:
        """Short steps, or many, may be the fault of the sample or of float32."""
        if t < 0.6 or count > 8:
            self._rows_per_column = min(2 * self._rows_per_column, 1e9)
        if count == 20 and self._gram.dtype == np.float32:
            self._rows, self._single_trace = None, 0.0

    def _update(self, rows: Beside, n_free: int) -> None:
        blocks, width, stride = self.problem.blocks, self.problem.width, 1
        if self._is_costly:  # If far more rows are free than are needed, take every few.
            stride = 1 << int(np.log2(max(n_free / (self._rows_per_column * width), 1)))
        # Updates leave rounding behind, so start afresh once that costs little extra.
        if self._rows is None or self._age * stride >= 3 * n_free or stride != self._stride:
            single = 1e-3 < self.sigma * max(n_free, 1) * self._square < self._single_trace
            self._gram = np.zeros((width, width), np.float32 if single else float)
            self._rows, self._age, self._stride = None, 0, stride
        gram, old, self._rows = self._gram, self._rows, rows
        if not self._is_costly or (old is None and n_free > stride * width):
            change, count = blocks.sum(_gram, rows, old, stride, gram.dtype == np.float32)
            gram += change
            self._age += count
            return
        from scipy.linalg import get_blas_funcs

        syrk = get_blas_funcs("syrk", [gram])  # In place, on the upper triangle alone.
        for sides in blocks.sum(_changed_rows, rows, old, stride, gram.dtype):
            for sign, A in zip((1, -1), sides, strict=True):
                if len(A):
                    syrk(sign, A.T, 1, gram.T, lower=True, overwrite_c=True)
                self._age += len(A)

    def direction(self, rows: Beside, n_free: int, gradient: Array) -> Array:
        problem, sigma = self.problem, self.sigma
        size = problem.width - (not problem.free_intercept)
        ridge = np.append(np.ones(problem.width - 1), 0.0 if n_free else 1e-3 * sigma)
        if problem.width > DIRECT_WIDTH:
            free = problem.blocks.derive(_free_rows, rows)
            inverse = 1 / (ridge + sigma * free.sum(_diagonal))
            inverse[size:] = 0
            return conjugate_gradients(
                lambda v: ridge * v + sigma * free.sum(_product, v),
                lambda residual: inverse * residual,
                -gradient,
                0.02,
                1000,
                lambda: self.monitor.out_of_time,
            )[0]
        self._update(rows, n_free)
        gram, step = self._gram[:size, :size], np.zeros_like(gradient)
        diagonal = np.maximum(gram.diagonal(), 0) + ridge[:size] / sigma
        scale = max(float(abs(gradient).max()), 1e-300)
        step[:size] = solve_once(gram, gradient[:size] / -scale, diagonal)
        step *= scale / sigma
        return step


class Round:
    """`pull` is Σ weight·y·a·(x, 1) over all rows, of which `problem` may hold only some."""

    def __init__(
        self,
        problem: HingeProblem,
        theta: Array,
        slacks: Beside,
        anchor: Beside,
        pull: Array,
        sigma: float,
        monitor: Monitor,
    ) -> None:
        self.problem, self.theta, self.slacks = problem, theta, slacks
        self.anchor, self.pull, self.sigma, self.monitor = anchor, pull, sigma, monitor
        self.shift = np.zeros_like(theta)  # Kept apart from θ, whose rounding would swamp it.
        self._hessian = _Hessian(problem, sigma, monitor)

    def _activate(self, old: Beside | None, holds_set: bool = False) -> tuple[Beside, Any]:
        problem = self.problem
        state = (problem.signs, self.slacks, self.anchor, self.sigma, problem.upper)
        return problem.blocks.map_sum(_activate, *state, old, holds_set)

    def _gradient(self, change: Array) -> Array:
        gradient = np.append(self.theta[:-1], 0.0) - self.pull
        gradient[:-1] += self.shift[:-1]
        gradient -= change
        gradient[-1] *= self.problem.free_intercept
        return gradient

    def _move(self, rows: Beside, step: Array, slope: float) -> float:
        """An exact line search: the slope is piecewise linear and rises."""
        problem, blocks = self.problem, self.problem.blocks
        aimed, bent = blocks.map_sum(_aim, problem.signs, rows, step, self.sigma, problem.upper)
        square = float(step[:-1] @ step[:-1])
        low, high, t = 0.0, 1.0, 1.0
        for attempt in range(100):
            now = slope + t * square + bent[0]
            if abs(now) <= -0.01 * slope or (t == 1 and now < 0):
                break
            low, high = (t, high) if now < 0 else (low, t)
            t -= now / max(square + bent[1], 1e-300)
            if not low < t < high or attempt % 4 == 3:
                t = float(np.sqrt(low * high)) if low else high / (8 + attempt**3)
            bent = blocks.sum(_bend, aimed, t, problem.upper)
        self.shift += t * step
        self.slacks = blocks.map(_advance, self.slacks, aimed, t)
        return t

    def predict(self) -> None:
        """Start as if the same rows stayed free. A larger σ would first push many of them out."""
        rows, (change, n_free, _) = self._activate(None, holds_set=True)
        if n_free:
            step = self._hessian.direction(rows, n_free, self._gradient(change))
            self.shift += step
            self.slacks = self.problem.moved(self.slacks, step)
            self.monitor.iterations += 1

    def minimize(self, accuracy: float) -> bool:
        """False if the steps wander on, as they do once rounding swamps the Hessian."""
        rows, (change, n_free, moved) = self._activate(None)
        for count in range(100 + 2 * min(self.problem.width, DIRECT_WIDTH)):
            if self.monitor.limit:
                break
            gradient = self._gradient(change)
            step = self._hessian.direction(rows, n_free, gradient)
            decrement = -float(gradient @ step)
            if not 0 < decrement < np.inf:
                break
            t = self._move(rows, step, -decrement)
            rows, (further, n_free, moved) = self._activate(rows)
            change = change + further
            self._hessian.note_step(count, t)
            self.monitor.iterations += 1
            w = (self.theta + self.shift)[:-1]
            is_done = t > 0.5 and decrement <= accuracy * moved / self.sigma
            if is_done or decrement <= 1e-28 * (moved / self.sigma + w @ w):
                break
        else:
            return False
        return True
