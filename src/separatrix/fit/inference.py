"""What an unpenalised logistic fit needs beyond its optimum: aliased columns, and variances."""

import numpy as np

from separatrix.certificate import Array
from separatrix.data.arrays import to_host
from separatrix.data.block import Block
from separatrix.data.blocks import Largest
from separatrix.data.dataset import Dataset
from separatrix.problems.curvature import Curvature
from separatrix.problems.softmax import SoftmaxLoss
from separatrix.solvers.linear import Inverse, independent_columns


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
    raw = np.append(np.maximum(abs(data.low), abs(data.high)), 1.0)
    rounding = 1e-11 * terms.sum(axis=0) + 1e-14 * (raw @ abs(V))
    aliased = data.blocks.sum(_remainders, V)[1].value <= rounding
    return data.to_user(V[:, aliased]).T if aliased.any() else None, suspects[aliased]


def covariance(loss: SoftmaxLoss, theta: Array, kept: Array) -> Array:
    """For each column, intercept last: the covariance of its coefficients less class 0's.

    The shape is (d + 1, k, k). A column that is not in the fit has NaN.
    """
    data, k = loss.data, len(loss.data.classes)
    classes = np.arange(loss.n_scores)[1 - k :]
    hessian = Curvature.exact(data.blocks, loss.at(theta)).matrix(classes)[:, kept][..., kept]
    size = (k - 1) * int(kept.sum())
    factor = np.zeros((size, k, data.width))
    factor[:, 1:, kept] = Inverse.of(hessian.reshape(size, size)).factor.reshape(size, k - 1, -1)
    if data.shift is not None:
        factor[..., -1] -= factor[..., :-1] @ data.shift
    return np.where(kept[:, None, None], np.einsum("saj,sbj->jab", factor, factor), np.nan)
