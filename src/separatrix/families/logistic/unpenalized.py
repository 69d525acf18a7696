"""What an unpenalised logistic fit needs beyond its optimum: aliased columns, and variances."""

from typing import Any

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import to_host
from separatrix.data.block import Block, DenseBlock
from separatrix.data.blocks import Beside, Largest, LocalBlocks
from separatrix.data.dataset import Dataset, weights_without
from separatrix.errors import (
    MAX_INFERENCE_COEFFICIENTS,
    MAX_SEPARATION_ENTRIES,
    MAX_WIDE_SOFT_ENTRIES,
)
from separatrix.families.logistic.routes import MOST_CONDITION_TO_INVERT
from separatrix.families.logistic.sandwich import are_sampling_weights
from separatrix.fit.separability import Separability, decide
from separatrix.models.results import Inference
from separatrix.problems.curvature import SoftmaxHessian, row_curvature
from separatrix.problems.softmax import SoftmaxLoss, SoftmaxPoint
from separatrix.solvers.linear import Inverse, independent_columns

RELIABLE = 1e-3  # The relative error that a standard error may have without a warning.


def _gram(block: Block) -> Array:
    return block.gram(block.xp.ones_like(block.weights))


def _remainders(block: Block, V: Array) -> tuple[Array, Largest]:
    values = block.matmul(V)
    largest = to_host(block.xp.max(block.xp.abs(values), axis=0)) if block.n_rows else 0.0
    return block.rmatmul(values), Largest(largest)


def find_aliases(data: Dataset, fit_intercept: bool) -> tuple[Array | None, Array]:
    """Combinations of columns that vanish to rounding, and the column that each one drops.

    A column is aliased if it is a combination of the intercept and the columns before it.
    """
    gram = data.blocks.sum(_gram)
    order = np.roll(np.arange(data.width), 1)[0 if fit_intercept else 1 :]
    independent = independent_columns(gram[np.ix_(order, order)], 1e-11)
    kept, suspects = order[independent], order[~independent]
    if not len(suspects):
        return None, suspects
    # The inverse factor is triangular, so masking its rows regresses on earlier columns only.
    factor = Inverse.of(gram[np.ix_(kept, kept)]).factor if len(kept) else np.zeros((0, 0))
    is_earlier = (kept[:, None] < suspects) | (kept[:, None] == data.n_features)
    V = np.eye(data.width)[:, suspects]
    for _ in range(3):
        V[kept] -= factor.T @ (is_earlier * (factor @ data.blocks.sum(_remainders, V)[0][kept]))
    terms = abs(V) * data.reach[:, None]
    V[(terms < 1e-13 * terms.max(axis=0)) & (np.arange(data.width)[:, None] != suspects)] = 0
    rounding = 1e-11 * terms.sum(axis=0) + 1e-14 * (data.given_reach @ abs(V))
    aliased = data.blocks.sum(_remainders, V)[1].value <= rounding
    return data.to_user(V[:, aliased]).T if aliased.any() else None, suspects[aliased]


def plainly(result: Separability, data: Dataset) -> Separability:
    """The same verdict, with a direction that leaves out aliased columns and so blames fewer."""
    if (
        result.kind != "quasi-complete"
        or not data.in_memory
        or data.width > MAX_INFERENCE_COEFFICIENTS
    ):
        return result
    aliased = find_aliases(
        data.centred() if result.proof.fit_intercept else data, result.proof.fit_intercept
    )[1]
    if len(aliased):
        result.leave_out(aliased)
    return result


def _count_shares(block: Block) -> int:
    return int(block.xp.count_nonzero(block.labels))


def separation(data: Dataset, fit_intercept: bool, max_time: float | None) -> Separability | None:
    """The proof that the likelihood has no maximum, or None if it has one.

    A soft label is a row in each class that has a share. So shares for all leave nothing to decide.
    """
    if data.is_soft:
        n_copies = data.blocks.sum(_count_shares)
        if n_copies == data.n_used * len(data.classes):
            return None
        entries = data.n_used * data.width * (len(data.classes) - 1) ** 2
        if data.n_used < data.width and entries > MAX_WIDE_SOFT_ENTRIES:
            raise ValueError(
                "With more columns than rows, a share of zero nearly always leaves the unpenalised "
                "fit no finite optimum. Proving that is past the limit of "
                f"{MAX_WIDE_SOFT_ENTRIES:,} entries. Use a finite C, or leave no share at zero."
            )
        if n_copies / data.n_used * data.n_entries > MAX_SEPARATION_ENTRIES:
            raise ValueError(
                "Deciding whether these soft labels are separated is past the limit of "
                f"{MAX_SEPARATION_ENTRIES:,} entries. Use a finite C."
            )
    data = data.with_hard_labels()
    result = plainly(decide(data, fit_intercept, max_time), data)
    return None if result.kind == "overlap" else result


def _triangle(block: Block, R: Matrix, kept: Array) -> list[Array]:
    """A QR factor of the rows (1, x), each weighted by the root of its curvature."""
    roots = np.sqrt(to_host(block.weights * block.xp.sum(row_curvature(block, R), axis=1)))
    factor: Any = np.zeros((0, len(kept)))
    for part, rows in block.dense_tiles():
        weighted = roots[part, None] * np.column_stack([to_host(rows), np.ones(rows.shape[0])])
        factor = np.linalg.qr(np.vstack([factor, weighted[:, kept]]), mode="r")
    return [factor]


def _hessian_in(block: Block, R: Matrix, basis: Array, classes: Array) -> Array:
    labels, weights, R = map(to_host, (block.labels, block.weights, R))
    total: Any = 0.0
    for part, rows in block.dense_tiles():
        tile = DenseBlock(to_host(rows) @ basis[:-1] + basis[-1], labels[part], weights[part])
        curvature = SoftmaxHessian.exact(
            LocalBlocks([tile]), Beside([R[part]]), np.ones(R.shape[1])
        )
        total += curvature.among(classes)[:, :-1, :, :-1]
    return np.asarray(total)


def _inverse_factor(loss: SoftmaxLoss, point: SoftmaxPoint, kept: Array) -> tuple[Array, float]:
    """F with FᵀF = H⁻¹, in the shape (rows, classes but the first, d + 1), and its relative error.

    Forming H squares the condition number of the columns. Where that would cost digits, they
    are first made orthonormal.
    """
    data, classes = loss.data, np.arange(loss.n_scores)[1 - len(loss.data.classes) :]
    kept, size = np.flatnonzero(kept), len(classes) * int(kept.sum())
    basis, condition = np.eye(data.width)[:, kept], 0.0
    hessian = loss.hessian(point).among(classes)[:, kept][..., kept]
    inverse = Inverse.of(hessian.reshape(size, size))
    if inverse.condition > MOST_CONDITION_TO_INVERT:
        factor = np.linalg.qr(np.vstack(data.blocks.sum(_triangle, point.residuals, kept)), "r")
        lengths = np.maximum(np.linalg.norm(factor, axis=0), 1e-300)
        _, values, Vt = np.linalg.svd(factor / lengths)
        values = np.maximum(values, 1e-16)
        basis[kept], condition = Vt.T / values / lengths[:, None], values[0] / values[-1]
        hessian = data.blocks.sum(_hessian_in, point.residuals, basis, classes)
        inverse = Inverse.of(hessian.reshape(size, size))
    error = np.finfo(float).eps * (condition + inverse.condition)
    return inverse.factor.reshape(size, len(classes), -1) @ basis.T, error


def _count_fractions(block: Block, class_weight: Array | None) -> int:
    return are_sampling_weights(to_host(weights_without(block, class_weight)))


def is_survey(data: Dataset) -> bool:
    """Whether the rows' own weights are no counts."""
    return bool(data.blocks.sum(_count_fractions, data.class_weight))


def _meat(
    block: Block, R: Matrix, factor: Array, class_weight: Array | None, are_counts: bool
) -> Array:
    """The sum of the rows' squared scores, in the coordinates of `factor`."""
    weights, R = to_host(block.weights), to_host(R)[:, -factor.shape[1] :]
    if are_counts:
        weights = weights / np.sqrt(to_host(weights_without(block, class_weight)))
    total = np.zeros((len(factor),) * 2)
    for part, rows in block.dense_tiles():
        X, slopes = to_host(rows), weights[part, None] * R[part]
        scores = sum(
            slopes[:, [c]] * (X @ own[:, :-1].T + own[:, -1])
            for c, own in enumerate(factor.swapaxes(0, 1))
        )
        total += np.transpose(scores) @ scores
    return total


def _with_sandwich(factor: Array, data: Dataset, point: SoftmaxPoint, are_counts: bool) -> Array:
    """From a factor of H⁻¹ to one of H⁻¹MH⁻¹."""
    meat = data.blocks.sum(_meat, point.residuals, factor, data.class_weight, are_counts)
    values, axes = np.linalg.eigh(meat * (1 if are_counts else data.n_used / (data.n_used - 1)))
    return np.tensordot((axes * np.sqrt(abs(values))).T, factor, 1)


def infer(loss: SoftmaxLoss, theta: Array, null: Array, kept: Array) -> Inference:
    point, shift = loss.at(theta), loss.data.shift
    factor, error = _inverse_factor(loss, point, kept)
    data, df = loss.data, loss.data.n_used - int(kept.sum()) if is_survey(loss.data) else None
    if df is not None or data.class_weight is not None:  # Then H⁻¹ is not the covariance.
        factor = _with_sandwich(factor, data, point, are_counts=df is None)
    factor = np.pad(factor, [(0, 0), (1, 0), (0, 0)])  # Class 0 is the reference.
    if shift is not None:
        factor[..., -1] -= factor[..., :-1] @ shift
    covariance = np.where(kept[:, None, None], np.einsum("saj,sbj->jab", factor, factor), np.nan)
    least = loss.at(null)
    least = loss.solve_intercepts(least) if kept[-1] and loss.data.offset is not None else least
    return Inference(covariance, 2 * point.loss, 2 * least.loss, bool(error < RELIABLE), df)
