"""Approximate inverses of H + ridge, for the softmax Hessian H.

With several scores, adding one vector to every class changes no probability. The optimum
has no such part, so `centred` removes it from each step.
"""

from dataclasses import dataclass

import numpy as np

from separatrix.certificate import Array
from separatrix.data.dataset import Dataset
from separatrix.data.threads import parallel_map, slices
from separatrix.problems.curvature import Curvature
from separatrix.solvers.linear import Inverse, Operator

GROUP_BYTES = 1 << 22
BLOCK_WIDTH = 2_500
ROWS_PER_COLUMN = 6


@dataclass(frozen=True)
class Ridge:
    """The penalty Σ strength[j]·θ[j]²/2. Rows of θ that are not `kept` stay at zero."""

    strength: Array
    kept: Array

    def value(self, theta: Array) -> float:
        return float(self.strength @ np.einsum("ij,ij->i", theta, theta)) / 2

    def gradient(self, theta: Array) -> Array:
        return self.strength.astype(theta.dtype, copy=False)[:, None] * theta


def centred(step: Array) -> Array:
    if step.shape[1] > 1:
        step -= step @ np.full((step.shape[1], 1), 1 / step.shape[1], step.dtype)
    return step


def _nudge(curvature: Curvature) -> float:
    return 2e-6 if curvature.dtype == np.float32 else 0.0


class WholeHessian:
    """The inverse itself, with the class of greatest curvature held still."""

    def __init__(self, curvature: Curvature, ridge: Ridge) -> None:
        k = len(curvature.totals)
        self._classes = (
            np.delete(np.arange(k), curvature.totals.argmax()) if k > 1 else np.arange(1)
        )
        self._kept = np.flatnonzero(ridge.kept)
        H = curvature.matrix(self._classes)
        columns = np.arange(H.shape[1])
        coupling = np.eye(len(self._classes)) - (1 / k if k > 1 else 0)
        H[:, columns, :, columns] += ridge.strength[:, None, None] * coupling
        if not ridge.kept.all():
            H = H[:, self._kept][:, :, :, self._kept]
        size = len(self._classes) * len(self._kept)
        self.inverse = Inverse.of(H.reshape(size, size), _nudge(curvature))

    def __call__(self, residual: Array) -> Array:
        place = np.ix_(self._kept, self._classes)
        step = np.zeros_like(residual)
        step[place] = self.inverse(residual[place].T.ravel()).reshape(len(self._classes), -1).T
        return centred(step)


def class_blocks(curvature: Curvature, ridge: Ridge, rows: float) -> Operator:
    """One block a class, each from its own sample of the rows."""
    k, width = len(curvature.totals), len(ridge.kept)

    def invert(gram: Array) -> Inverse:
        gram[np.diag_indices(width)] += ridge.strength
        gram[~ridge.kept] = gram[:, ~ridge.kept] = 0
        return Inverse.of(gram, _nudge(curvature))

    inverses: list[Inverse] = []
    for group in slices(k, max(GROUP_BYTES // (4 * width**2), 4) // 2 * 2):
        inverses += parallel_map(invert, list(curvature.class_grams(range(k)[group], rows)))

    def apply(residual: Array) -> Array:
        columns = np.ascontiguousarray(residual.T)
        groups = slices(k, max(GROUP_BYTES // (4 * width**2), 1))
        solved = parallel_map(lambda g: [inverses[c](columns[c]) for c in range(k)[g]], groups)
        return np.ascontiguousarray(np.concatenate(solved).T, dtype=residual.dtype)

    return apply


def shared_basis(curvature: Curvature, ridge: Ridge) -> Operator:
    """One Gram matrix for all classes, each at its own scale: for when blocks would not fit."""
    gram = curvature.pooled_gram().astype(float)[ridge.kept][:, ridge.kept]
    strength = ridge.strength[ridge.kept]
    # A basis that is orthonormal under gram + ridge, and makes the ridge diagonal.
    factor = Inverse.of(gram + np.diag(strength), _nudge(curvature)).factor
    share, rotation = np.linalg.eigh((factor * strength) @ factor.T)
    basis = np.zeros((len(strength), len(ridge.kept)), curvature.dtype)
    basis[:, ridge.kept] = rotation.T @ factor
    share = np.clip(share, 1e-12, 1)[:, None]
    scale = (share + (1 - share) * curvature.totals / curvature.totals.mean()).astype(basis.dtype)
    return lambda residual: (basis.T @ (basis @ residual / scale)).astype(residual.dtype)


def centred_diagonal(curvature: Curvature, ridge: Ridge) -> Operator:
    """The diagonal, after each class's columns are centred on their curvature-weighted means."""
    first, second = curvature.moments()
    mass = np.maximum(first[-1] + ridge.strength[-1], 1e-30).astype(first.dtype)
    means = first / mass * ridge.kept[-1]
    means[-1] = 0
    diagonal = np.maximum(second - first * means, 1e-6 * second)
    diagonal += ridge.strength[:, None]
    diagonal[-1] = mass
    inverse = (ridge.kept[:, None] / np.maximum(diagonal, 1e-30)).astype(first.dtype, copy=False)

    def apply(residual: Array) -> Array:
        step = means * -residual[-1]
        step += residual
        step *= inverse
        step[-1] -= np.einsum("ij,ij->j", means, step)
        return step.astype(residual.dtype, copy=False)

    return apply


def block_diagonal(
    data: Dataset, curvature: Curvature, ridge: Ridge, boost: float = 1
) -> tuple[Operator, float]:
    """The best of the three that the data's shape affords, and its price in Hessian products."""
    k, width = len(curvature.totals), data.width
    if width > (BLOCK_WIDTH / 4 if data.is_sparse else min(BLOCK_WIDTH, 2 * data.n_used)):
        return centred_diagonal(curvature, ridge), 0
    price = 3 + width**2 / max(curvature.n_rows, 1)
    if k * width**2 > max(data.n_entries, 1 << 23):
        return shared_basis(curvature, ridge), price
    return class_blocks(curvature, ridge, boost * max(ROWS_PER_COLUMN * width, 2000)), price
