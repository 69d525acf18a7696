"""The linear SVM, by an augmented Lagrangian.

After Yan and Li (Optimization Methods and Software, 2020). Each round minimises a smoothed
objective around the multipliers a, takes clip(a + σs, 0, C) as the new ones, and raises σ.
Rows far from the margin sit out a round. The bounds always count them all, in float64.
A round on rows in memory is one compiled call; any other goes through blocks.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import is_device_array
from separatrix.data.block import Block
from separatrix.data.blocks import Beside, LocalBlocks
from separatrix.data.threads import team_for
from separatrix.native.lagrangian import Rounds
from separatrix.native.rows import Rows
from separatrix.problems.hinge import HingeProblem, Iterate
from separatrix.solvers.margin.free_hessian import WIDEST_TO_FACTOR
from separatrix.solvers.margin.semismooth import Round, clip
from separatrix.solvers.monitor import Monitor

GROWTH = 4.0
MAX_ROUNDS = 90
MAX_FAILURES = 3
POLISHED = 1e-14
SCREEN_FROM_ROWS = 3_000


def _zeros(block: Block) -> Matrix:
    return block.xp.zeros_like(block.weights)


def _near(block: Block, s: Matrix, a: Matrix, upper: float, window: float) -> tuple[Matrix, int]:
    is_near = ((a > 0) | (s > -window)) & ((a < upper) | (s < window))
    return is_near, int(block.xp.count_nonzero(is_near))


def _near_rows(block: Block, is_near: Matrix) -> Block:
    return block.take(block.xp.nonzero(is_near)[0])


def _near_values(_: Block, values: Matrix, is_near: Matrix) -> Matrix:
    return values[is_near]


def _update(
    block: Block, s: Matrix, old: Matrix, a: Matrix, is_near: Matrix, sigma: float, upper: float
) -> tuple[Matrix, tuple[float, int]]:
    """The new multipliers, and how far the slacks moved."""
    new, moves = clip(a + sigma * s, upper), s - old
    new = new if is_near is None else block.xp.where(is_near, new, a)
    return new, (float(moves @ moves), block.n_rows)


class BlockRounds:
    def __init__(self, problem: HingeProblem, monitor: Monitor, start: Iterate | None) -> None:
        self.problem, self.blocks, self.monitor = problem, problem.blocks, monitor
        self.theta = np.zeros(problem.width) if start is None else start.theta
        self.slacks = problem.slacks(self.theta)
        if start is None or problem.squared:
            self.anchor, self._sums = self.blocks.map(_zeros), np.zeros((2, problem.width))
        else:
            self.anchor, self._sums = start.multipliers, problem.class_sums(start.multipliers)
        self._window, self._n_rows = np.inf, 0

    def _screened(self) -> tuple[HingeProblem, Beside, Beside, Beside | None]:
        """The rows for this round, with their slacks and multipliers, and which they are."""
        problem, blocks = self.problem, self.blocks
        if self._n_rows >= SCREEN_FROM_ROWS:
            near, count = blocks.map_sum(
                _near, self.slacks, self.anchor, problem.upper, self._window
            )
            if count < self._n_rows / (1.6 if blocks.can_copy else 16):
                y, s, a = (
                    blocks.map(_near_values, values, near)
                    for values in (problem.signs, self.slacks, self.anchor)
                )
                return replace(problem, blocks=blocks.derive(_near_rows, near), signs=y), s, a, near
        return problem, self.slacks, self.anchor, None

    def run(self, sigma: float, accuracy: float, predicts: bool) -> tuple[Iterate, bool]:
        """The round's end, and whether its Newton steps settled."""
        problem, (part, s, a, near) = self.problem, self._screened()
        inner = Round(part, self.theta, s, a, self._sums[0] - self._sums[1], sigma, self.monitor)
        if predicts:
            inner.predict()
        has_settled = inner.minimize(accuracy)
        old, self.theta = self.slacks, self.theta + inner.shift
        self.slacks = inner.slacks if part is problem else problem.moved(old, inner.shift)
        a, (squares, self._n_rows) = self.blocks.map_sum(
            _update, self.slacks, old, self.anchor, near, sigma, problem.upper
        )
        self._window = (squares / self._n_rows) ** 0.5
        sums = problem.class_sums(a, (self.anchor, self._sums))
        if not problem.squared:
            self.anchor, self._sums = a, sums
        bounds = problem.primal(self.theta, self.slacks), problem.dual(a, sums)
        return Iterate(self.theta, a, *bounds), has_settled


class CompiledRounds:
    def __init__(
        self, problem: HingeProblem, blocks: LocalBlocks, monitor: Monitor, start: Iterate | None
    ) -> None:
        self.problem, self.blocks, self.monitor = problem, blocks, monitor
        X, y, weights = problem.gathered()
        theta = np.zeros(problem.width) if start is None else start.theta
        a = 0 * weights if start is None or problem.squared else blocks.gather(start.multipliers)
        terms = problem.upper, problem.squared, problem.free_intercept, problem.row_square
        self._rounds = Rounds(Rows(X), y, weights, theta, a, *terms, team_for(X.size))

    @property
    def slacks(self) -> Beside:
        return self.blocks.scatter(self._rounds.present_slacks())

    def run(self, sigma: float, accuracy: float, predicts: bool) -> tuple[Iterate, bool]:
        end = self._rounds.run(sigma, accuracy, predicts, self.monitor)
        primal = self.problem.primal_from(end.theta, end.loss, end.worst_slack)
        dual = self.problem.dual_from(end.class_sums, end.class_squares)
        multipliers = self.blocks.scatter(end.multipliers)
        return Iterate(end.theta, multipliers, primal, dual), end.has_settled


def _rounds_for(
    problem: HingeProblem, monitor: Monitor, start: Iterate | None
) -> BlockRounds | CompiledRounds:
    blocks = problem.blocks
    if not isinstance(blocks, LocalBlocks) or problem.width > WIDEST_TO_FACTOR:
        return BlockRounds(problem, monitor, start)
    if not blocks.can_copy or is_device_array(blocks.parts[0].X):
        return BlockRounds(problem, monitor, start)
    return CompiledRounds(problem, blocks, monitor, start)


class Lagrangian:
    def __init__(
        self, problem: HingeProblem, sigma: float, monitor: Monitor, start: Iterate | None = None
    ) -> None:
        self.problem, self.sigma, self._rounds = (
            problem,
            sigma,
            _rounds_for(problem, monitor, start),
        )

    @property
    def slacks(self) -> Beside:
        return self._rounds.slacks

    def rounds(self, growth: float = GROWTH) -> Iterator[Iterate]:
        """The squared hinge keeps its anchor at zero, and reaches σ = 2C by continuation."""
        squared, last_sigma = self.problem.squared, 2 * self.problem.C
        gap, failures = 1.0, 0
        for _ in range(MAX_ROUNDS):
            accuracy = 0.2 if not squared else 1e-9 if self.sigma >= last_sigma else 1e-3
            iterate, has_settled = self._rounds.run(self.sigma, accuracy, not squared and gap < 0.6)
            yield iterate
            gap, failures = iterate.relative_gap, failures + (not has_settled)
            if failures >= MAX_FAILURES:
                return
            self.sigma = min(growth * self.sigma, last_sigma if squared else np.inf)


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
    highest, was_done = 0.0, False
    for iterate in solver.rounds():
        monitor.report(iterate.relative_gap)
        if iterate.dual > ceiling:
            return iterate
        is_better = best is None or iterate.relative_gap <= max(best.relative_gap, POLISHED)
        is_climbing = iterate.dual > 1.01 * highest or solver.sigma < min(problem.C, 1e30)
        is_halved = best is None or iterate.relative_gap < best.relative_gap / 2
        stalls = 0 if is_halved or (is_climbing and iterate.relative_gap > 1e-3) else stalls + 1
        highest = max(highest, iterate.dual)
        best = iterate if is_better or best is None else best
        is_stalled = stalls >= (3 if best.relative_gap < 1e-10 else 10)
        # The gap is quadratic in the error of θ, so polishing takes one round more.
        is_done = best.relative_gap <= target and (target > POLISHED or was_done)
        if is_done or monitor.limit or is_stalled:
            break
        was_done = best.relative_gap <= target
    assert best is not None
    return best
