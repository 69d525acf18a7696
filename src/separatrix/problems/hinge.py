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
from separatrix.data.block import Block
from separatrix.data.blocks import Beside, Blocks, Largest


@dataclass(frozen=True)
class Iterate:
    theta: Array
    multipliers: Beside  # a
    primal: float
    dual: float

    @property
    def relative_gap(self) -> float:
        return relative_gap(self.primal, self.dual)


def class_signs(block: Block, positive: int) -> Matrix:
    ones = block.xp.ones_like(block.weights)
    return block.xp.where(block.labels == positive, ones, -ones)


def slacks(block: Block, y: Matrix, theta: Array) -> Matrix:
    return 1 - y * block.matmul(theta)


def _moved(block: Block, y: Matrix, s: Matrix, step: Array) -> Matrix:
    return s - y * block.matmul(step)


def largest(block: Block, values: Matrix, among: Matrix = None) -> Largest:
    values = values if among is None else block.xp.where(among, values, -np.inf)
    return Largest(float(block.xp.max(values)) if block.n_rows else -np.inf)


def _hinge(block: Block, s: Matrix, squared: bool, scale: float, pad: float) -> tuple[Any, ...]:
    s = s * scale + (1 - scale + pad) if scale != 1 or pad else s
    over = s * block.xp.astype(s > 0, s.dtype)
    return float(block.weights @ (over * over if squared else over)), largest(block, s)


def _dual_sums(block: Block, y: Matrix, a: Matrix) -> tuple[Array, ...]:
    """Σ α (x, 1) and Σ α·a, for each class."""
    sides = [block.xp.where(y == sign, block.weights * a, 0.0) for sign in (1, -1)]
    squares = np.array([float(side @ a) for side in sides])
    return np.array([block.rmatmul(side) for side in sides]), squares


def _pins(block: Block, y: Matrix, s: Matrix, a: Matrix, C: float) -> tuple[Largest, Largest]:
    """How far the intercept can move before a row breaks its KKT condition."""
    rises, falls = block.xp.where(y > 0, a < C, a > 0), block.xp.where(y > 0, a > 0, a < C)
    return largest(block, y * s, rises), largest(block, -y * s, falls)


@dataclass(frozen=True)
class HingeProblem:
    blocks: Blocks
    signs: Beside
    width: int
    C: float
    squared: bool = False
    free_intercept: bool = True

    @property
    def upper(self) -> float:
        return np.inf if self.squared else self.C

    def slacks(self, theta: Array) -> Beside:
        return self.blocks.map(slacks, self.signs, theta)

    def primal(self, theta: Array, s: Beside, scale: float = 1.0, pad: float = 0.0) -> float:
        """The objective at scale·θ, with each slack raised by `pad`."""
        hinge, worst = self.blocks.sum(_hinge, s, self.squared, scale, pad)
        half_square = scale**2 * float(theta[:-1] @ theta[:-1]) / 2
        if np.isfinite(self.C):
            return half_square + self.C * hinge
        return half_square / (1 - max(worst.value, 0)) ** 2 if worst.value < 1 else np.inf

    def moved(self, s: Beside, step: Array) -> Beside:
        return self.blocks.map(_moved, self.signs, s, step)

    def dual_and_pull(self, a: Beside) -> tuple[float, Array]:
        """The dual value, once the heavier class is scaled down to balance; and Σ α y (x, 1)."""
        sums, squares = self.blocks.sum(_dual_sums, self.signs, a)
        totals = sums[:, -1]
        scale = totals.min() / np.maximum(totals, 1e-300) if self.free_intercept else np.ones(2)
        w = scale[0] * sums[0, :-1] - scale[1] * sums[1, :-1]
        softness = scale**2 @ squares / (4 * self.C) if self.squared else 0
        return max(float(scale @ totals - w @ w / 2 - softness), 0.0), sums[0] - sums[1]

    def dual(self, a: Beside) -> float:
        return self.dual_and_pull(a)[0]

    def intercept_interval(self, theta: Array, s: Beside, a: Beside) -> tuple[float, float]:
        """All optimal intercepts. Its ends meet, or cross by rounding, if a multiplier is free."""
        low, high = self.blocks.sum(_pins, self.signs, s, a, self.upper)
        return theta[-1] + low.value, theta[-1] - high.value
