"""The Hessian of the softmax loss, from all rows or from a sample.

H = Σ w (diag(p) − ppᵀ) ⊗ xxᵀ. A sample keeps each row with a chance in proportion to its
curvature and divides its weight by that chance, so it is right on average.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.block import Block
from separatrix.data.blocks import Beside, Blocks
from separatrix.native import dense_products, padded
from separatrix.problems.penalties import Ridge

# A thinned product skips a row's small probabilities. With fewer of either, that saves too little.
THIN_FROM_CLASSES, THIN_FROM_WIDTH = 4, 64
MOST_SHARE_TO_COPY = 0.8  # Of a block's rows. A larger sample would not repay its copy.
# Products of smaller probabilities near the subnormal numbers, which are slow and add nothing.
LEAST_IN_FLOAT32, LEAST_IN_FLOAT64 = 1e-12, 1e-150
# With more columns than rows, most directions feel only the ridge, and a full diagonal
# would spread out their one eigenvalue.
DIAGONAL_SHARE = 0.1
LEAST_VARIANCE = 1e-6  # Of a column's second moment. Less is lost to cancellation in float32.


def one_hot(block: Block, scores: int) -> Matrix:
    first = int(scores == 1)
    classes = block.xp.arange(first, scores + first, device=block.labels.device)
    return (classes[:, None] == block.top_classes[None, :]).T


def row_curvature(block: Block, R: Matrix) -> Matrix:
    size = block.xp.abs(R)
    size *= 1 - size
    return size


def probabilities(block: Block, R: Matrix) -> Matrix:
    if block.xp is not np or R.shape[1] == 1:
        return block.xp.where(one_hot(block, R.shape[1]), R + 1, R)
    P = R.copy(order="F")
    P[np.arange(len(P)), block.top_classes] += 1
    return P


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


def _sample(block: Block, R: Matrix, threshold: float, single: bool) -> tuple[Block, Matrix]:
    xp = block.xp
    rows, chances = _draw(block, _importance(block, R) / threshold)
    is_most = rows.shape[0] > MOST_SHARE_TO_COPY * block.n_rows
    if is_most and single and _precision(block) == np.float32:
        R = block.like_scores(R, xp.float32)
        return block, R if _is_thinnable(block, R) else _without_subnormals(block, R)
    sample = block.select(rows) if single and _is_thinnable(block, R) else block.take(rows, single)
    dtype = sample.weights.dtype
    sample = replace(sample, weights=sample.weights / xp.astype(chances, dtype))
    R = sample.like_scores(block.pick(R, rows), dtype)
    return sample, _without_subnormals(sample, R) if single and not _is_thinnable(sample, R) else R


def _without_subnormals(block: Block, R: Matrix) -> Matrix:
    return R * block.xp.astype(block.xp.abs(R) > LEAST_IN_FLOAT32, R.dtype)


def _is_thinnable(block: Block, R: Matrix) -> bool:
    is_single = (
        isinstance(block.X, np.ndarray) and block.X.dtype == block.weights.dtype == np.float32
    )
    return (
        is_single
        and block.X.flags.c_contiguous
        and R.shape[1] >= THIN_FROM_CLASSES
        and block.width > THIN_FROM_WIDTH
    )


def _first(_: Block, pair: tuple[Block, Matrix]) -> Block:
    return pair[0]


def _second(_: Block, pair: tuple[Block, Matrix]) -> Matrix:
    return pair[1]


def _factors(block: Block, R: Matrix, floors: Array | None = None, phase: float = 0.0) -> Any:
    """What a product needs of each row: w·p(1 − p) for one score, and p for several."""
    if R.shape[1] == 1:
        return block.weights[:, None] * row_curvature(block, R)
    if floors is None or not _is_thinnable(block, R):
        return block.for_products(probabilities(block, R))
    Rt = np.ascontiguousarray(R.T)
    return list(dense_products.thin(Rt, block.top_classes, block.weights, floors, phase))


def _product(block: Any, factors: Any, V: Array) -> Array:
    if V.shape[1] == 1:
        return block.sandwich(factors, V)
    if not isinstance(factors, list):
        return block.softmax_product(factors, block.weights, V)
    rows = np.arange(block.n_rows) if block.index is None else block.index
    Vt, out = (padded(V.shape[1], len(V), np.float32, values) for values in (V.T, None))
    indptr, classes, values = factors
    dense_products.thinned_product(block.X, rows, block.weights, indptr, classes, values, Vt, out)
    return out[:, : len(V)].T


def _class_grams(block: Block, R: Matrix, classes: range, rates: Array | None) -> Array:
    grams = np.empty((len(classes), block.width, block.width), _precision(block))
    for slot, c in enumerate(classes):
        weights = block.weights * row_curvature(block, R[:, c])
        if rates is not None:
            chances = float(rates[c]) * weights
            grams[slot] = _sampled_gram(block, chances, weights)
        else:
            grams[slot] = block.gram(weights)
    return grams


def _sampled_gram(block: Block, chances: Matrix, weights: Matrix) -> Array:
    rows, chances = _draw(block, chances)
    return block.gram(block.pick(weights, rows) / block.xp.astype(chances, weights.dtype), rows)


def _precision(block: Block) -> Any:
    return np.float32 if block.weights.dtype == block.xp.float32 else np.float64


def _cross_gram(block: Block, R: Matrix) -> Array:
    xp = block.xp
    P = probabilities(block, R)
    least = LEAST_IN_FLOAT32 if _precision(block) == np.float32 else LEAST_IN_FLOAT64
    P = P * xp.astype(least < P, P.dtype)
    return block.cross_gram(P if block.is_unweighted else xp.sqrt(block.weights)[:, None] * P)


def _moments(block: Block, R: Matrix) -> tuple[Array, Array]:
    """Σ h x and Σ h x² for each column and score, where h = w p (1 − p)."""
    weights = row_curvature(block, R)
    weights *= block.weights[:, None]
    return block.rmatmul(weights), block.squares(weights)


def _pooled_gram(block: Block, R: Matrix, rate: float) -> Array:
    weights = block.weights * block.xp.mean(row_curvature(block, R), axis=1)
    return _sampled_gram(block, rate * weights, weights)


@dataclass(frozen=True)
class SoftmaxHessian:
    blocks: Blocks
    residuals: Beside
    factors: Beside
    totals: Array  # Σ w p (1 − p), for each score.
    dtype: Any

    @classmethod
    def exact(cls, blocks: Blocks, residuals: Beside, totals: Array) -> "SoftmaxHessian":
        return cls(blocks, residuals, blocks.map(_factors, residuals), totals, np.float64)

    def sample(self, rows: float) -> "SoftmaxHessian":
        return sampled(self.blocks, self.residuals, self.totals, rows, self.dtype == np.float32)

    def product(self, V: Array) -> Array:
        return self.blocks.sum(_product, self.factors, V)

    def class_grams(self, classes: range, rows: float = np.inf) -> Array:
        """Diagonal blocks of H, each from about this many rows at most."""
        rates = rows / np.maximum(self.totals, 1e-30) if np.isfinite(rows) else None
        return self.blocks.sum(_class_grams, self.residuals, classes, rates)

    def among(self, classes: Array) -> Array:
        """H among some classes, with the shape (classes, d + 1, classes, d + 1)."""
        k = len(self.totals)
        if k == 1:
            return self.class_grams(range(1))[:, :, None]
        cross = self.blocks.sum(_cross_gram, self.residuals)
        H = np.negative(cross, out=cross).reshape(k, -1, k, len(cross) // k)
        # p(1 − p) as the sum of p·q over the other classes: p − p² would lose its digits.
        own = np.arange(k)
        H[own, :, own] = 0
        H[own, :, own] = -H.sum(axis=2)
        return H.take(classes, axis=0).take(classes, axis=2)

    def full(self) -> Array:
        H = self.among(np.arange(len(self.totals)))
        return H.reshape(H.shape[0] * H.shape[1], -1)

    def preconditioner(self, ridge: Ridge) -> Callable[[Array], Array]:
        """The diagonal, with each class's columns centred on their curvature-weighted means."""
        first, second = self.blocks.sum(_moments, self.residuals)
        mass = np.maximum(first[-1] + ridge.curvature[-1], 1e-30).astype(first.dtype)
        means = first / mass * ridge.kept[-1]
        means[-1] = 0
        diagonal = np.maximum(second - first * means, LEAST_VARIANCE * second)
        diagonal *= DIAGONAL_SHARE
        diagonal += ridge.curvature[:, None]
        diagonal[-1] = mass * DIAGONAL_SHARE
        inverse = (ridge.kept[:, None] / np.maximum(diagonal, 1e-30)).astype(
            first.dtype, copy=False
        )

        def apply(residual: Array) -> Array:
            step = means * -residual[-1]
            step += residual
            step *= inverse
            step[-1] -= np.einsum("ij,ij->j", means, step)
            return step.astype(residual.dtype, copy=False)

        return apply

    def pooled_gram(self, rows: float) -> Array:
        """The mean of the diagonal blocks, from about this many rows at most."""
        return self.blocks.sum(
            _pooled_gram, self.residuals, float(rows / max(self.totals.mean(), 1e-30))
        )


def sampled(
    blocks: Blocks,
    residuals: Beside,
    totals: Array,
    rows: float,
    single: bool,
    per_class: float | None = None,
) -> SoftmaxHessian:
    """A copy of about `rows` rows, or fewer if the curvature sits in few.

    With `per_class`, dense products may also keep only that many probabilities of each class.
    """
    threshold = max(float(totals.sum()), 1e-300) / float(rows)
    pairs = blocks.map(_sample, residuals, threshold, single)
    sample, residuals = blocks.derive(_first, pairs), blocks.map(_second, pairs)
    floors = None if per_class is None else np.maximum(totals / per_class, 1e-30)
    phase = threshold * 1e6 % 1  # It differs from one sample to the next, and needs no seed.
    factors = sample.map(_factors, residuals, floors, phase)
    return SoftmaxHessian(sample, residuals, factors, totals, np.float32 if single else np.float64)
