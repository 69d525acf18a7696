"""The two-class linear SVM.

primal(θ) = ‖w‖²/2 + C Σ weight·max(0, s),   s = 1 − y(w·x + b)
dual(a)   = Σ weight·a − ‖Σ weight·a·y·x‖²/2,   0 ≤ a ≤ C,   Σ weight·a·y = 0

The multiplier α is weight·a. The squared hinge has no upper bound on a, and takes
Σ weight·a²/(4C) from the dual. C = ∞ is the hard margin.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from separatrix.certificate import Array, Matrix, relative_gap
from separatrix.data.arrays import is_sparse
from separatrix.data.block import Block
from separatrix.data.blocks import Beside, Blocks, Largest, LocalBlocks
from separatrix.forking import cached_property

FAR = 1e300


@dataclass(frozen=True)
class Iterate:
    theta: Array
    multipliers: Beside  # a
    primal: float
    dual: float

    @property
    def relative_gap(self) -> float:
        return relative_gap(self.primal, self.dual)


@dataclass(frozen=True)
class ClippedRows:
    """A block's multipliers, part of the way through a round of the augmented Lagrangian."""

    slacks: Matrix
    raw: Matrix  # a + σs
    clipped: Matrix
    free: Matrix  # The row's weight if the clip passes it, else zero.


def _weights(block: Block) -> Matrix:
    return block.weights


def class_signs(block: Block, positive: int) -> Matrix:
    ones = block.xp.ones_like(block.weights)
    return block.xp.where(block.labels == positive, ones, -ones)


def slacks(block: Block, y: Matrix, theta: Array) -> Matrix:
    return 1 - y * (block.matmul(theta) if theta[:-1].any() else float(theta[-1]))


def _moved(block: Block, y: Matrix, s: Matrix, step: Array) -> Matrix:
    return s - y * block.matmul(step)


def largest(block: Block, values: Matrix, among: Matrix = None) -> Largest:
    if among is not None:  # `where` takes a branch for each row, which here cannot be predicted.
        values = values - FAR * block.xp.astype(~among, values.dtype)
    top = float(block.xp.max(values)) if block.n_rows else -np.inf
    return Largest(top if not top < -FAR / 2 else -np.inf)


def _hinge(block: Block, s: Matrix, squared: bool, scale: float, pad: float) -> tuple[Any, ...]:
    s = s * scale + (1 - scale + pad) if scale != 1 or pad else s
    over = s * block.xp.astype(s > 0, s.dtype)
    return float(block.weights @ (over * over if squared else over)), largest(block, s)


def _class_sums(block: Block, y: Matrix, a: Matrix, old: Matrix) -> Array:
    alpha = block.weights * (a if old is None else a - old)
    return np.array([block.rmatmul(alpha * (1 + sign * y) / 2) for sign in (1, -1)])


def _saving(block: Block, a: Matrix, old: Matrix) -> float:
    """Positive if the sums' change is cheaper than the sums, and cancels no digits."""
    return float(block.weights @ (a - 4 * block.xp.abs(a - old)))


def _class_squares(block: Block, y: Matrix, a: Matrix) -> Array:
    squares = block.weights * a * a
    return np.array([float(block.xp.sum(squares[y == sign])) for sign in (1, -1)])


def _row_square(block: Any, reach: float) -> Largest:
    if not block.n_rows or is_sparse(block.X):
        return Largest(0.0)
    rows = np.arange(0, block.n_rows, max(block.n_rows // 64, 1))
    typical = (block.scaled(rows, np.ones(len(rows))) ** 2).sum() / len(rows)
    return Largest(block.weights.mean(dtype=float) * max(typical, reach**2))


def _pins(block: Block, y: Matrix, s: Matrix, a: Matrix, C: float) -> tuple[Largest, Largest]:
    """How far the intercept can move before a row breaks its KKT condition."""
    is_positive, is_below, is_above = y > 0, a < C, a > 0
    rises = (is_positive & is_below) | (~is_positive & is_above)
    falls = (is_positive & is_above) | (~is_positive & is_below)
    return largest(block, y * s, rises), largest(block, -y * s, falls)


@dataclass(frozen=True)
class HingeProblem:
    blocks: Blocks
    signs: Beside
    width: int
    C: float
    squared: bool = False
    free_intercept: bool = True
    reach: float = 1.0  # The largest magnitude in the rows.

    @cached_property
    def row_square(self) -> float:
        """A typical weight·‖(x, 1)‖² for dense rows, or more if there are outliers."""
        return float(self.blocks.sum(_row_square, self.reach).value)

    @property
    def upper(self) -> float:
        return np.inf if self.squared else self.C

    def gathered(self) -> tuple[Matrix, Array, Array]:
        """The rows, signs and weights of a problem in memory."""
        blocks = self.blocks
        assert isinstance(blocks, LocalBlocks)
        return blocks.matrix(), blocks.gather(self.signs), blocks.gather(blocks.map(_weights))

    def slacks(self, theta: Array) -> Beside:
        return self.blocks.map(slacks, self.signs, theta)

    def primal(self, theta: Array, s: Beside, scale: float = 1.0, pad: float = 0.0) -> float:
        """The objective at scale·θ, with each slack raised by `pad`."""
        loss, worst = self.blocks.sum(_hinge, s, self.squared, scale, pad)
        return self.primal_from(scale * theta, loss, worst.value)

    def primal_from(self, theta: Array, loss: float, worst_slack: float) -> float:
        half_square = float(theta[:-1] @ theta[:-1]) / 2
        if np.isfinite(self.C):
            return half_square + self.C * loss
        return half_square / (1 - max(worst_slack, 0)) ** 2 if worst_slack < 1 else np.inf

    def moved(self, s: Beside, step: Array) -> Beside:
        return self.blocks.map(_moved, self.signs, s, step)

    def class_sums(self, a: Beside, known: tuple[Beside, Array] | None = None) -> Array:
        """Σ α (x, 1) for each class. Other multipliers with `known` sums may spare most rows."""
        if known and self.blocks.sum(_saving, a, known[0]) > 0:
            return known[1] + self.blocks.sum(_class_sums, self.signs, a, known[0])
        return self.blocks.sum(_class_sums, self.signs, a, None)

    def dual(self, a: Beside, sums: Array | None = None) -> float:
        squares = self.blocks.sum(_class_squares, self.signs, a) if self.squared else np.zeros(2)
        return self.dual_from(self.class_sums(a) if sums is None else sums, squares)

    def dual_from(self, sums: Array, squares: Array) -> float:
        """From each class's Σ α (x, 1) and Σ weight·a². The heavier is scaled down to balance."""
        totals = sums[:, -1]
        scale = totals.min() / np.maximum(totals, 1e-300) if self.free_intercept else np.ones(2)
        w = scale[0] * sums[0, :-1] - scale[1] * sums[1, :-1]
        value = float(scale @ totals - w @ w / 2)
        if self.squared:
            value -= float(scale**2 @ squares) / (4 * self.C)
        return max(value, 0.0)

    def intercept_interval(self, theta: Array, s: Beside, a: Beside) -> tuple[float, float]:
        """All optimal intercepts. Its ends meet, or cross by rounding, if a multiplier is free."""
        low, high = self.blocks.sum(_pins, self.signs, s, a, self.upper)
        return theta[-1] + low.value, theta[-1] - high.value
