"""The Hessian of the softmax loss, whole or from a sample of the rows.

H = Σ w (diag(p) − ppᵀ) ⊗ xxᵀ. A sample keeps each row with a chance in proportion to its
curvature and divides its weight by that chance, so it is right on average.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.block import Block
from separatrix.data.blocks import Beside, Blocks
from separatrix.problems.softmax import Point, one_hot, row_curvature


def _draw(block: Block, chances: Matrix) -> tuple[Matrix, Matrix]:
    """Systematic sampling, which needs no seed: the rows drawn, and their chances."""
    xp = block.xp
    chances = xp.astype(xp.where(chances < 1, chances, 1.0), xp.float64)
    passed = xp.floor(xp.cumulative_sum(chances, include_initial=True) + 0.5)
    rows = xp.nonzero(passed[1:] > passed[:-1])[0]
    return rows, block.pick(chances, rows)


def _importance(block: Block, R: Matrix) -> Matrix:
    """Each row's curvature, from the residual of its own class and the largest other."""
    xp = block.xp
    if R.shape[1] == 1:
        return block.weights * row_curvature(block, R[:, 0])
    wrong, rival = -xp.min(R, axis=1), xp.max(R, axis=1)
    return block.weights * (wrong * (1 - wrong) + wrong * (1 - rival))


def _thin(block: Block, R: Matrix, threshold: float, single: bool) -> tuple[Block, Matrix]:
    xp = block.xp
    rows, chances = _draw(block, _importance(block, R) / threshold)
    sample = block.take(rows, single)
    dtype = sample.weights.dtype
    sample = replace(sample, weights=sample.weights / xp.astype(chances, dtype))
    R = sample.like_scores(block.pick(R, rows), dtype)
    # Subnormal numbers are slow, and these entries add nothing.
    return sample, xp.where(xp.abs(R) > 1e-12, R, 0.0) if single else R


def _first(_: Block, pair: tuple[Block, Matrix]) -> Block:
    return pair[0]


def _second(_: Block, pair: tuple[Block, Matrix]) -> Matrix:
    return pair[1]


def _factors(block: Block, R: Matrix) -> Matrix:
    """What a product needs of each row: w·p(1 − p) for one score, and p for several."""
    if R.shape[1] == 1:
        return block.weights[:, None] * row_curvature(block, R)
    return R + block.like_scores(one_hot(block, R.shape[1]), R.dtype)


def _product(block: Block, factors: Matrix, V: Array) -> Array:
    if V.shape[1] == 1:
        return block.sandwich(factors, V)
    return block.softmax_product(factors, block.weights, V)


def _class_grams(block: Block, R: Matrix, classes: range, rates: Array | None) -> Array:
    grams = np.empty((len(classes), block.width, block.width), _precision(block))
    for slot, c in enumerate(classes):
        weights = block.weights * row_curvature(block, R[:, c])
        if rates is not None:
            chances = float(rates[c]) * weights
            grams[slot] = _sampled(block, chances, weights)
        else:
            grams[slot] = block.gram(weights)
    return grams


def _sampled(block: Block, chances: Matrix, weights: Matrix) -> Array:
    rows, chances = _draw(block, chances)
    return block.gram(block.pick(weights, rows) / block.xp.astype(chances, weights.dtype), rows)


def _precision(block: Block) -> Any:
    return np.float32 if block.weights.dtype == block.xp.float32 else np.float64


def _cross_gram(block: Block, factors: Matrix, classes: Array) -> Array:
    xp = block.xp
    P = xp.take(factors, xp.asarray(classes, device=factors.device), axis=1)
    return block.cross_gram(xp.sqrt(block.weights)[:, None] * P)


def _moments(block: Block, R: Matrix) -> tuple[Array, Array]:
    weights = row_curvature(block, R)
    weights *= block.weights[:, None]
    return block.rmatmul(weights), block.squares(weights)


def _pooled_gram(block: Block, R: Matrix) -> Array:
    return block.gram(block.weights * block.xp.mean(row_curvature(block, R), axis=1))


def _count(block: Block) -> int:
    return block.n_rows


@dataclass(frozen=True)
class Curvature:
    blocks: Blocks
    residuals: Beside
    factors: Beside
    totals: Array  # Σ w p (1 − p), for each score.
    dtype: Any

    @classmethod
    def exact(cls, blocks: Blocks, point: Point) -> "Curvature":
        factors = blocks.map(_factors, point.residuals)
        return cls(blocks, point.residuals, factors, point.curvature, np.float64)

    def sample(self, rows: float, single: bool) -> "Curvature":
        return sampled(self.blocks, self.residuals, self.totals, rows, single)

    @property
    def n_rows(self) -> int:
        return int(self.blocks.sum(_count))

    def product(self, V: Array) -> Array:
        return self.blocks.sum(_product, self.factors, V)

    def class_grams(self, classes: range, rows: float = np.inf) -> Array:
        """Diagonal blocks of H, each from about this many rows at most."""
        rates = rows / np.maximum(self.totals, 1e-30) if np.isfinite(rows) else None
        return self.blocks.sum(_class_grams, self.residuals, classes, rates)

    def matrix(self, classes: Array) -> Array:
        """H among some classes, with the shape (classes, d + 1, classes, d + 1)."""
        diagonal = self.class_grams(range(len(self.totals)))[classes]
        k, width, _ = diagonal.shape
        if k == 1:
            return diagonal.reshape(1, width, 1, width)
        H = -self.blocks.sum(_cross_gram, self.factors, classes).reshape(k, width, k, width)
        H[np.arange(k), :, np.arange(k)] = diagonal  # p − p² would lose its digits.
        return H

    def moments(self) -> tuple[Array, Array]:
        """Σ h x and Σ h x² for each column and score, where h = w p (1 − p)."""
        return self.blocks.sum(_moments, self.residuals)

    def pooled_gram(self) -> Array:
        return self.blocks.sum(_pooled_gram, self.residuals)


def sampled(
    blocks: Blocks, residuals: Beside, totals: Array, rows: float, single: bool
) -> Curvature:
    """A copy of about `rows` rows, or fewer if the curvature sits in few."""
    threshold = max(float(totals.sum()), 1e-300) / rows
    pairs = blocks.map(_thin, residuals, threshold, single)
    sample, residuals = blocks.derive(_first, pairs), blocks.map(_second, pairs)
    factors = sample.map(_factors, residuals)
    return Curvature(sample, residuals, factors, totals, np.float32 if single else np.float64)
