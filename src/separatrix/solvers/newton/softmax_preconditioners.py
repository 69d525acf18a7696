"""Approximate inverses of H + ridge, for the softmax Hessian H.

With several scores, adding one vector to every class changes no probability. The optimum
has no such part, so it is removed from each step.
"""

from typing import NamedTuple

import numpy as np

from separatrix.certificate import Array
from separatrix.data.dataset import Dataset
from separatrix.data.threads import parallel_map, slices
from separatrix.native.linalg import factorize_packed, solve_packed
from separatrix.problems.curvature import SoftmaxHessian
from separatrix.problems.penalties import Ridge
from separatrix.solvers.linear import NUDGE_GROWTH, Inverse, Operator, PartialInverse

GROUP_BYTES = 1 << 22  # Classes are handled in groups of about this size, to bound the copies.
# Blocks cost the square of the width. Sparse products are cheap, so blocks repay less there.
MOST_DENSE_WIDTH, MOST_SPARSE_WIDTH = 2_500, 625
MOST_COLUMNS_PER_ROW = 2  # Past it, most directions feel only the ridge.
ROWS_PER_COLUMN, LEAST_ROWS = 5, 2000  # A block's sample must be well past its rank.
# The blocks of all classes may take this many entries, or this multiple of the data's.
BLOCK_ENTRIES, BLOCK_ENTRIES_PER_ENTRY = 1 << 24, 1.5
# What each kind costs to build, in Hessian products.
DIAGONAL_COST, LEAST_BLOCKS_COST, COLUMNS_PER_PRODUCT, SHARED_BASES_PER_BLOCKS = 2, 3, 25, 10
FLOAT32_NUDGE = 2e-6  # Of the diagonal. It outweighs the rounding in a float32 Gram matrix.
LEAST_NUDGE, MOST_NUDGES = 1e-15, 14  # The last of them exceeds the diagonal itself.


class Preconditioner(NamedTuple):
    apply: Operator
    cost: float  # Of building the next one, in Hessian products.


def without_common_shift(step: Array) -> Array:
    """Overwrites the step."""
    if step.shape[1] > 1:
        step -= step @ np.full((step.shape[1], 1), 1 / step.shape[1], step.dtype)
    return step


def _nudge(hessian: SoftmaxHessian) -> float:
    return FLOAT32_NUDGE if hessian.dtype == np.float32 else 0.0


class _ShiftFreeInverse(PartialInverse):
    def __call__(self, b: Array) -> Array:
        return without_common_shift(super().__call__(b))


def full_inverse(hessian: SoftmaxHessian, ridge: Ridge) -> PartialInverse:
    """The inverse itself, with the class of greatest curvature held still."""
    k = len(hessian.totals)
    moves = np.ones(k, dtype=bool)
    if k > 1:
        moves[hessian.totals.argmax()] = False
    H = hessian.among(np.flatnonzero(moves))
    coupling = np.eye(len(H))
    if k > 1:  # The ridge is felt after the common shift has been removed.
        coupling -= 1 / k
    columns = np.arange(H.shape[1])
    H[:, columns, :, columns] += ridge.curvature[:, None, None] * coupling
    if not ridge.kept.all():
        H = H[:, ridge.kept][:, :, :, ridge.kept]
    size, is_free = H.shape[0] * H.shape[1], np.outer(moves, ridge.kept).ravel()
    return _ShiftFreeInverse.of(H.reshape(size, size), is_free, _nudge(hessian))


def _factorize(gram: Array, ridge: Ridge, least_nudge: float, out: Array) -> None:
    """A packed factor of gram + ridge, nudged until it has one. Overwrites the Gram matrix."""
    gram[~ridge.kept] = gram[:, ~ridge.kept] = 0
    diagonal = gram.diagonal() + ridge.curvature
    np.fill_diagonal(gram, np.where(diagonal > 0, diagonal, 1))
    for power in range(MOST_NUDGES):
        if not factorize_packed(gram, (least_nudge + LEAST_NUDGE) * NUDGE_GROWTH**power, out):
            return
    factorize_packed(np.eye(len(gram), dtype=out.dtype), 0, out)  # Only overflow gets here.


def _solver(factors: Array, scales: Array) -> Operator:
    """By a packed factor for each class. The result is multiplied by `scales`."""
    groups = slices(len(factors), max(GROUP_BYTES // (4 * factors.shape[1]), 1))

    def apply(residual: Array) -> Array:
        B = residual.T.astype(factors.dtype, order="C")
        parallel_map(lambda group: solve_packed(factors[group], B[group]), groups)
        return np.multiply(B.T, scales, order="C", dtype=residual.dtype)

    return apply


def class_blocks(hessian: SoftmaxHessian, ridge: Ridge, rows: float) -> Operator:
    """One block a class, each from its own sample of the rows."""
    k, width = len(hessian.totals), len(ridge.kept)
    factors = np.empty((k, width * (width + 1) // 2), hessian.dtype)

    def factorize(task: tuple[int, Array]) -> None:
        c, gram = task
        _factorize(gram, ridge, _nudge(hessian), factors[c])

    for group in slices(k, max(GROUP_BYTES // (4 * width**2), 4) // 2 * 2):
        grams = hessian.class_grams(range(k)[group], rows)
        parallel_map(factorize, list(enumerate(grams, group.start)))
    return _solver(factors, ridge.kept[:, None])


def shared_block(hessian: SoftmaxHessian, ridge: Ridge, rows: float) -> Operator:
    """The mean of those blocks, for the first steps, when they differ by little but their scale."""
    totals, width = hessian.totals, len(ridge.kept)
    factor = np.empty(width * (width + 1) // 2, hessian.dtype)
    gram = np.ascontiguousarray(hessian.pooled_gram(rows), hessian.dtype)
    _factorize(gram, ridge, _nudge(hessian), factor)
    scales = ridge.kept[:, None] * totals.mean() / np.maximum(totals, 1e-20)
    return _solver(np.broadcast_to(factor, (len(totals), len(factor))), scales)


class SharedBasis:
    """One Gram matrix for all classes, each at its own scale.

    It is right while all rows have the same probabilities, and small enough for any k.
    """

    def __init__(self, hessian: SoftmaxHessian, ridge: Ridge, rows: float) -> None:
        gram = hessian.pooled_gram(rows).astype(float)[ridge.kept][:, ridge.kept]
        strength = ridge.curvature[ridge.kept]
        # A basis that is orthonormal under gram + ridge, and makes the ridge diagonal.
        factor = Inverse.of(gram + np.diag(strength), _nudge(hessian)).factor
        share, rotation = np.linalg.eigh(((factor * strength) @ factor.T).astype(hessian.dtype))
        self._basis = np.zeros((len(strength), len(ridge.kept)), hessian.dtype)
        self._basis[:, ridge.kept] = rotation.T @ factor
        self._share, self._level = np.clip(share, 1e-12, 1)[:, None], hessian.totals.mean()
        self.rescale(hessian.totals, 1.0)

    def rescale(self, totals: Array, ridge_factor: float) -> None:
        """Follow the classes' curvatures and the ridge, which costs nothing."""
        scale = ridge_factor * self._share + (1 - self._share) * totals / self._level
        self._scale = np.maximum(scale, 1e-20).astype(self._basis.dtype)

    def __call__(self, residual: Array) -> Array:
        step = self._basis.T @ (self._basis @ residual / self._scale)
        return step.astype(residual.dtype, copy=False)


def block_diagonal(
    data: Dataset,
    hessian: SoftmaxHessian,
    ridge: Ridge,
    oversampling: float = 1,
    is_start: bool = False,
) -> Preconditioner:
    """The best that the shape affords, of those that do not couple the classes."""
    k, width = len(hessian.totals), data.width
    if data.is_sparse:
        most_width = MOST_SPARSE_WIDTH
    else:
        most_width = min(MOST_DENSE_WIDTH, MOST_COLUMNS_PER_ROW * data.n_used)
    if width > most_width:
        return Preconditioner(hessian.preconditioner(ridge), DIAGONAL_COST)
    rows = oversampling * max(ROWS_PER_COLUMN * width, LEAST_ROWS)
    cost = LEAST_BLOCKS_COST + width / COLUMNS_PER_PRODUCT
    rows_if_alone = 2 * rows  # A single block can afford more.
    if k == 1:
        return Preconditioner(full_inverse(hessian.sample(rows_if_alone), ridge), cost)
    if k * width**2 > max(BLOCK_ENTRIES_PER_ENTRY * data.n_entries, BLOCK_ENTRIES):
        basis = SharedBasis(hessian, ridge, rows_if_alone)
        return Preconditioner(basis, cost / SHARED_BASES_PER_BLOCKS)
    if is_start:
        return Preconditioner(shared_block(hessian, ridge, rows), cost / SHARED_BASES_PER_BLOCKS)
    return Preconditioner(class_blocks(hessian, ridge, rows), cost)
