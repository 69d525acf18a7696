"""The linear SVM, by an augmented Lagrangian with semismooth Newton steps inside.

After Yan and Li (Optimization Methods and Software, 2020). Each round fixes the multipliers
a and minimises a smoothed objective whose gradient is

    w − Σ weight·y·x·clip(a + σs, 0, C),

then takes the clipped values as the new multipliers and raises σ. Only rows strictly inside
the clip's range enter the Hessian. Once that set settles, one step solves the KKT equations,
and the clip leaves exact zeros. Slacks are updated, never recomputed: those near zero then
keep their relative precision, which σ would otherwise amplify away.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.block import Block
from separatrix.data.blocks import Beside
from separatrix.problems.hinge import HingeProblem, Iterate
from separatrix.solvers.linear import conjugate_gradients, solve_once
from separatrix.solvers.monitor import Monitor

DIRECT_WIDTH = 2_500
GROWTH = 4.0
MAX_ROUNDS = 90
POLISHED = 1e-14


def _clip(block: Block, u: Matrix, upper: float) -> Matrix:
    if block.xp is np:
        return np.minimum(np.maximum(u, 0.0), upper)
    return block.xp.clip(u, 0.0, upper)


@dataclass(frozen=True)
class _Rows:
    raw: Matrix  # a + σs
    clipped: Matrix
    free: Matrix  # The row's weight if the clip passes it, else zero.


def _activate(
    block: Block, y: Matrix, s: Matrix, a: Matrix, sigma: float, upper: float, old: _Rows | None
) -> tuple[_Rows, tuple[Any, ...]]:
    """The rows' state, their pull on θ (as a change from `old`), and two counts."""
    xp, w = block.xp, block.weights
    raw = a + sigma * s
    clipped = _clip(block, raw, upper)
    rows = _Rows(raw, clipped, w * xp.astype((raw > 0) & (raw < upper), w.dtype))
    pull = block.rmatmul(w * y * (clipped if old is None else clipped - old.clipped))
    moved = clipped - a
    return rows, (pull, int(xp.count_nonzero(rows.free)), float((w * moved) @ moved))


def _gram(block: Block, rows: _Rows, old: _Rows | None) -> tuple[Array, int]:
    change = rows.free if old is None else rows.free - old.free
    count = int(block.xp.count_nonzero(change))
    return block.gram(change) if count else np.zeros((1, 1)), count


def _free_rows(block: Block, rows: _Rows) -> Block:
    return block.take(block.xp.nonzero(rows.free)[0])


def _diagonal(block: Block) -> Array:
    return block.squares(block.weights[:, None])[:, 0]


def _product(block: Block, v: Array) -> Array:
    return block.sandwich(block.weights, v)


def _aim(block: Block, y: Matrix, rows: _Rows, step: Array, sigma: float, upper: float) -> Any:
    """How the margins move, and the few rows whose multiplier changes within a full step."""
    moves = y * block.matmul(step)
    ahead = _clip(block, rows.raw - sigma * moves, upper)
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
    return float(weight @ (clipped - _clip(block, u, upper))), float((weight * inside) @ rate)


def _advance(_: Block, s: Matrix, aimed: tuple[Matrix, ...], t: float) -> Matrix:
    return s - t * aimed[0]


def _multipliers(_: Block, rows: _Rows) -> Matrix:
    return rows.clipped


def _zeros(block: Block) -> Matrix:
    return block.xp.zeros_like(block.weights)


class Lagrangian:
    def __init__(
        self, problem: HingeProblem, sigma: float, monitor: Monitor, start: Iterate | None = None
    ) -> None:
        self.problem, self.blocks, self.monitor = problem, problem.blocks, monitor
        self.sigma = sigma
        self.theta = np.zeros(problem.width) if start is None else start.theta
        self.slacks = problem.slacks(self.theta)
        warm = start is not None and not problem.squared
        self.anchor = start.multipliers if start and warm else self.blocks.map(_zeros)
        self._gram = np.zeros((problem.width,) * 2 if problem.width <= DIRECT_WIDTH else (0, 0))
        self._gram_rows: Beside | None = None
        self._gram_age = 0

    def _activate(self, old: Beside | None) -> tuple[Beside, tuple[Any, ...]]:
        problem = self.problem
        return self.blocks.map_sum(
            _activate, problem.signs, self.slacks, self.anchor, self.sigma, problem.upper, old
        )

    def _direction(self, rows: Beside, n_free: int, gradient: Array) -> Array:
        size = self.problem.width - (not self.problem.free_intercept)
        ridge = np.append(np.ones(self.problem.width - 1), 0.0 if n_free else 1e-3 * self.sigma)
        step = np.zeros_like(gradient)
        if self.problem.width > DIRECT_WIDTH:
            free = self.blocks.derive(_free_rows, rows)
            inverse = 1 / (ridge + self.sigma * free.sum(_diagonal))
            inverse[size:] = 0
            return conjugate_gradients(
                lambda v: ridge * v + self.sigma * free.sum(_product, v),
                lambda residual: inverse * residual,
                -gradient,
                0.02,
                1000,
                lambda: self.monitor.out_of_time,
            )[0]
        # Updates leave rounding behind, so start afresh once that costs little extra.
        if self._gram_age >= 3 * n_free:
            self._gram_rows, self._gram_age = None, 0
            self._gram[:] = 0
        change, count = self.blocks.sum(_gram, rows, self._gram_rows)
        self._gram += change
        self._gram_rows, self._gram_age = rows, self._gram_age + count
        hessian = self.sigma * self._gram[:size, :size]
        np.fill_diagonal(hessian, np.maximum(hessian.diagonal(), 0) + ridge[:size])
        step[:size] = solve_once(hessian, -gradient[:size])
        return step

    def _move(self, rows: Beside, step: Array, slope: float) -> float:
        """An exact line search: the slope is piecewise linear and rises."""
        problem = self.problem
        aimed, bent = self.blocks.map_sum(
            _aim, problem.signs, rows, step, self.sigma, problem.upper
        )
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
            bent = self.blocks.sum(_bend, aimed, t, problem.upper)
        self.theta = self.theta + t * step
        self.slacks = self.blocks.map(_advance, self.slacks, aimed, t)
        return t

    def _minimize(self, accuracy: float) -> Beside:
        rows, (pull, n_free, moved) = self._activate(None)
        for _ in range(200 + 2 * min(self.problem.width, DIRECT_WIDTH)):
            gradient = np.append(self.theta[:-1], 0.0) - pull
            gradient[-1] *= self.problem.free_intercept
            step = self._direction(rows, n_free, gradient)
            decrement = -float(gradient @ step)
            if not 0 < decrement < np.inf:
                break
            t = self._move(rows, step, -decrement)
            rows, (change, n_free, moved) = self._activate(rows)
            pull = pull + change
            self.monitor.iterations += 1
            floor = 1e-24 * (moved / self.sigma + self.theta[:-1] @ self.theta[:-1])
            is_done = t > 0.5 and decrement <= accuracy * moved / self.sigma
            if is_done or decrement <= floor or self.monitor.limit:
                break
        return self.blocks.map(_multipliers, rows)

    def rounds(self, growth: float = GROWTH) -> Iterator[Iterate]:
        """The squared hinge keeps its anchor at zero, and reaches σ = 2C by continuation."""
        problem = self.problem
        for _ in range(MAX_ROUNDS):
            last = problem.squared and self.sigma >= 2 * problem.C
            a = self._minimize(1e-9 if last else 1e-3)
            yield Iterate(self.theta, a, problem.primal(self.theta, self.slacks), problem.dual(a))
            if problem.squared:
                self.sigma = min(growth * self.sigma, 2 * problem.C)
            else:
                self.anchor, self.sigma = a, growth * self.sigma


def first_sigma(problem: HingeProblem, reach: Array) -> float:
    """About C/2, or less where that would begin with an almost hard margin."""
    sizes = reach[:-1][reach[:-1] > 0]
    typical = float(np.median(sizes)) ** 2 if len(sizes) else 1.0
    return min(2 * problem.C if problem.squared else problem.C / 2, 10 / typical)


def minimize(
    problem: HingeProblem,
    sigma: float,
    monitor: Monitor,
    target: float,
    start: Iterate | None = None,
    ceiling: float = np.inf,
) -> Iterate:
    """The best iterate, once its gap is at `target`, progress ends or the dual passes `ceiling`."""
    best, stalls = start, 0
    solver = Lagrangian(problem, sigma, monitor, start)
    highest = 0.0
    for iterate in solver.rounds():
        monitor.report(iterate.relative_gap)
        if iterate.dual > ceiling:
            return iterate
        is_better = best is None or iterate.relative_gap <= best.relative_gap
        is_climbing = iterate.dual > 1.01 * highest or solver.sigma < min(problem.C, 1e30)
        is_halved = best is None or iterate.relative_gap < best.relative_gap / 2
        stalls = 0 if is_halved or (is_climbing and iterate.relative_gap > 1e-3) else stalls + 1
        highest = max(highest, iterate.dual)
        best = iterate if is_better or best is None else best
        if (
            best.relative_gap <= target
            or monitor.limit
            or stalls >= (3 if best.relative_gap < 1e-10 else 10)
        ):
            break
    assert best is not None
    return best
