"""Newton steps for the linear SVM, whose Hessian is ridge + σ·Σ xxᵀ over the free rows.

With many dense columns that Hessian is most of the work, so a factor of it is kept as long as
it can be. While the free rows far outnumber the columns, any such set has about the same
Hessian, and conjugate directions make up the rest. Once few rows enter and leave, Woodbury's
identity follows them exactly.
"""

from typing import Any

import numpy as np

from separatrix.certificate import Array
from separatrix.data.block import Block
from separatrix.data.blocks import Beside, LocalBlocks
from separatrix.problems.hinge import ClippedRows, HingeProblem
from separatrix.solvers.linear import conjugate_gradients, solve_once
from separatrix.solvers.margin.woodbury import UpdatedInverse
from separatrix.solvers.monitor import Monitor

DIRECT_WIDTH = 2_500
COSTLY_WIDTH = 150
ROWS_PER_COLUMN = 4
STALE_ROWS_PER_COLUMN, STALE_USES = 2, 2
SINGLE_TRACE = 3e7  # Up to this trace of the Hessian, the ridge outweighs float32's rounding.


def _count_changes(_: Block, rows: ClippedRows, old: ClippedRows) -> int:
    return int(np.count_nonzero(rows.free != old.free))


def _gram(
    block: Block, rows: ClippedRows, old: ClippedRows | None, stride: int, single: bool
) -> tuple[Any, int]:
    change = rows.free if old is None else rows.free - old.free
    if stride > 1:
        change = stride * change * (np.arange(block.n_rows) % stride == 0)
    count = int(block.xp.count_nonzero(change))
    dtype = block.xp.float32 if single else block.xp.float64
    return block.gram(block.xp.astype(change, dtype, copy=False)) if count else 0.0, count


def _changed_rows(block: Any, rows: ClippedRows, old: ClippedRows, dtype: Any) -> Any:
    """The rows that have entered, and those that have left."""
    change = rows.free - old.free
    sides = (np.flatnonzero(sign * change > 0) for sign in (1, -1))
    return tuple([block.scaled(side, np.sqrt(abs(change[side]), dtype=dtype))] for side in sides)


def _is_costly(problem: HingeProblem) -> bool:
    blocks = problem.blocks
    is_local = isinstance(blocks, LocalBlocks) and blocks.can_copy
    is_dense = is_local and isinstance(blocks.parts[0].X, np.ndarray)
    return is_dense and COSTLY_WIDTH <= problem.width <= DIRECT_WIDTH


def suits_single(problem: HingeProblem, sigma: float, n_free: int) -> bool:
    """Whether float32 pays, and resolves the Hessian of that many free rows."""
    return _is_costly(problem) and 1e-3 < sigma * n_free * problem.row_square < SINGLE_TRACE


def _free_rows(block: Block, rows: ClippedRows) -> Block:
    return block.take(block.xp.nonzero(rows.free)[0])


def _diagonal(block: Block) -> Array:
    return block.squares(block.weights[:, None])[:, 0]


def _product(block: Block, v: Array) -> Array:
    return block.sandwich(block.weights, v)


class FreeHessian:
    """Serves one round. Its Gram matrix is updated by the rows that enter and leave."""

    def __init__(self, problem: HingeProblem, sigma: float, monitor: Monitor) -> None:
        self.problem, self.sigma, self.monitor = problem, sigma, monitor
        self._size = problem.width - (not problem.free_intercept)
        self._gram = np.zeros((0, 0))
        self._rows: Beside | None = None  # Those in the Gram matrix.
        self._age, self._stride = 0, 1

    def note_step(self, count: int) -> None:
        """Hear that the round has taken this many steps."""

    def _ridge(self, n_free: int) -> Array:
        return np.append(np.ones(self.problem.width - 1), 0.0 if n_free else 1e-3 * self.sigma)

    def _precision(self, n_free: int) -> Any:
        return np.float64

    def _update(self, rows: Beside, n_free: int, stride: int = 1) -> tuple[Array, Array]:
        """H/σ from every few free rows: the Gram matrix, and the diagonal to use with it."""
        size, width = self._size, self.problem.width
        # Updates leave rounding behind, so start afresh once that costs little extra.
        if self._rows is None or self._age * stride >= 3 * n_free or stride != self._stride:
            self._gram = np.zeros((width, width), self._precision(n_free))
            self._rows, self._age, self._stride = None, 0, stride
        is_single = self._gram.dtype == np.float32
        change, count = self.problem.blocks.sum(_gram, rows, self._rows, stride, is_single)
        self._gram += change
        self._rows, self._age = rows, self._age + count
        gram = self._gram[:size, :size]
        return gram, np.maximum(gram.diagonal(), 0) + self._ridge(n_free)[:size] / self.sigma

    def _solve(self, rows: Beside, n_free: int, b: Array) -> Array:
        gram, diagonal = self._update(rows, n_free)
        return solve_once(gram, b, diagonal)

    def direction(self, rows: Beside, n_free: int, gradient: Array) -> Array:
        scale, step = max(float(abs(gradient).max()), 1e-300), np.zeros_like(gradient)
        step[: self._size] = self._solve(rows, n_free, gradient[: self._size] / -scale)
        return step * (scale / self.sigma)


class _ByProducts(FreeHessian):
    """For more columns than a factor could afford."""

    def direction(self, rows: Beside, n_free: int, gradient: Array) -> Array:
        free, ridge = self.problem.blocks.derive(_free_rows, rows), self._ridge(n_free)
        inverse = 1 / (ridge + self.sigma * free.sum(_diagonal))
        inverse[self._size :] = 0
        return conjugate_gradients(
            lambda v: ridge * v + self.sigma * free.sum(_product, v),
            lambda residual: inverse * residual,
            -gradient,
            0.02,
            1000,
            lambda: self.monitor.out_of_time,
        )[0]


class _Reused(FreeHessian):
    """For many dense columns in memory."""

    def __init__(self, problem: HingeProblem, sigma: float, monitor: Monitor) -> None:
        super().__init__(problem, sigma, monitor)
        self._rows_per_column, self._trusts_single = float(ROWS_PER_COLUMN), True
        self._inverse: UpdatedInverse | None = None
        self._inverted: Beside | None = None  # The rows that the inverse has followed.
        self._n_factored, self._uses, self._is_stale = 0, 0, False
        self._last: tuple[Array, Array, Array] | None = None

    def note_step(self, count: int) -> None:
        """Many steps may be the fault of the sample or of float32."""
        if count > 12:
            self._rows_per_column = min(2 * self._rows_per_column, 1e9)
        if count == 30:
            self._rows, self._inverse, self._trusts_single = None, None, False

    def _precision(self, n_free: int) -> Any:
        single = self._trusts_single and suits_single(self.problem, self.sigma, max(n_free, 1))
        return np.float32 if single else np.float64

    def _follows(self, inverse: UpdatedInverse, rows: Beside) -> bool:
        """Update the inverse, if that is cheaper than a new one."""
        if self._stride > 1:
            return False
        count = self.problem.blocks.sum(_count_changes, rows, self._inverted)
        if count > self._size / 4 or inverse.rank + count > self._size / 2:
            return False
        changed = self.problem.blocks.sum(_changed_rows, rows, self._inverted, self._gram.dtype)
        self._inverted = rows
        return all(
            inverse.add(np.concatenate(parts)[:, : self._size], sign)
            for sign, parts in zip((1, -1), changed, strict=True)
        )

    def _solve(self, rows: Beside, n_free: int, b: Array) -> Array:
        blocks, inverse, self._is_stale = self.problem.blocks, self._inverse, False
        if inverse is not None and n_free:
            if self._follows(inverse, rows):
                return inverse(b)
            ratio = self._n_factored / n_free
            is_typical = n_free > STALE_ROWS_PER_COLUMN * self._size and 0.5 < ratio < 2
            if is_typical and self._uses < STALE_USES:
                self._uses, self._is_stale = self._uses + 1, True
                return ratio * inverse(b)
        stride = max(round(n_free / (self._rows_per_column * self._size)), 1)
        if self._rows is not None and blocks.sum(_count_changes, rows, self._rows) > n_free:
            self._rows = None
        gram, diagonal = self._update(rows, n_free, stride)
        self._inverse = UpdatedInverse.of(gram, diagonal) if n_free else None
        self._inverted, self._n_factored, self._uses = rows, n_free, 0
        return solve_once(gram, b, diagonal) if self._inverse is None else self._inverse(b)

    def direction(self, rows: Beside, n_free: int, gradient: Array) -> Array:
        step = plain = super().direction(rows, n_free, gradient)
        if self._is_stale and self._last is not None:  # Polak and Ribière's direction.
            old_gradient, old_plain, old_step = self._last
            turned = plain + old_step * max(
                (plain @ (gradient - old_gradient)) / (old_plain @ old_gradient), 0
            )
            step = turned if turned @ gradient < 0.5 * (plain @ gradient) else plain
        self._last = gradient, plain, step
        return step


def free_hessian(problem: HingeProblem, sigma: float, monitor: Monitor) -> FreeHessian:
    if problem.width > DIRECT_WIDTH:
        return _ByProducts(problem, sigma, monitor)
    return (_Reused if _is_costly(problem) else FreeHessian)(problem, sigma, monitor)
