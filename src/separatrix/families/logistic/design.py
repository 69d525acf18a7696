"""A data set as a dense likelihood, and the way between its γ and a model's θ."""

from dataclasses import dataclass, replace

import numpy as np

from separatrix.certificate import Array
from separatrix.data.arrays import dense
from separatrix.data.dataset import Dataset
from separatrix.errors import MAX_INFERENCE_COEFFICIENTS, MAX_SEPARATION_ENTRIES
from separatrix.families.design import (
    INTERCEPT,
    MOST_CONDITION_UNCHECKED,
    Entry,
    LikelihoodDesign,
    Vectors,
)
from separatrix.problems.likelihood import Likelihood, orthonormal
from separatrix.solvers.separation import exact

MOST_CELLS = 2 * MAX_SEPARATION_ENTRIES
NEVER = 1e30  # Taken from the score of a class that is ruled out.


def _size(data: Dataset) -> int:
    return (len(data.classes) - 1) * data.width


def is_within_size(data: Dataset) -> bool:
    return _size(data) <= MAX_INFERENCE_COEFFICIENTS and data.n_used * data.width <= MOST_CELLS


def require_size(data: Dataset, size: int | None = None) -> None:
    """For `size` coefficients, or those of softmax regression."""
    data.require_memory("This inference")
    size, entries = size or _size(data), data.n_used * data.width
    if size > MAX_INFERENCE_COEFFICIENTS or entries > MOST_CELLS:
        raise ValueError(
            f"{size:,} coefficients and {entries:,} cells are past this inference's limits of "
            f"{MAX_INFERENCE_COEFFICIENTS:,} and {MOST_CELLS:,}."
        )


def kept_rows(data: Dataset, kept: Array) -> tuple[Array, Array]:
    """The rows with weight, dense and in the kept columns; and their numbers."""
    used = np.flatnonzero(data.weights)
    X = data.X if len(used) == len(data.weights) else data.X[used]
    return dense(X if kept[:-1].all() else X[:, kept[:-1]]).astype(float, copy=False), used


@dataclass(frozen=True)
class Design(LikelihoodDesign):
    """The natural parameters are the kept columns of θ against class 0, class by class."""

    likelihood: Likelihood
    title = "Logistic regression"

    @classmethod
    def of(cls, data: Dataset, kept: Array, is_firth: bool = False) -> "Design":
        (X, used), k = kept_rows(data, kept), len(data.classes)
        columns, basis, condition = orthonormal(X, data.weights[used], bool(kept[-1]))
        offset = np.zeros((k if k > 2 else 1, len(used)))
        offset += 0 if data.offset is None else data.offset[used].T
        likelihood = Likelihood(columns, data.labels[used], data.weights[used], k, offset, is_firth)
        return cls(X, kept, basis, condition > MOST_CONDITION_UNCHECKED, likelihood, used)

    @property
    def largest_offset(self) -> float:
        return float(abs(self.likelihood.offset).max())

    def step(self, change: Array) -> Array:
        return np.linalg.solve(self.basis, change.reshape(-1, len(self.basis)).T).T.ravel()

    def natural(self, gamma: Array) -> Array:
        return (gamma.reshape(-1, len(self.basis)) @ self.basis.T).ravel()

    def gamma_of(self, theta: Array) -> Array:
        return self.step((theta if len(theta) == 1 else theta[1:] - theta[0])[:, self.kept])

    def theta(self, gamma: Array) -> Array:
        """With several classes, each column sums to zero."""
        k = self.likelihood.n_classes
        theta = np.zeros((k, len(self.kept)))
        theta[1:, self.kept] = gamma.reshape(k - 1, -1) @ self.basis.T
        return theta[1:] if k == 2 else theta - theta.mean(axis=0)

    def entries(self, reference: int) -> list[Entry]:
        features = np.append(np.arange(len(self.kept) - 1), INTERCEPT)[self.kept].tolist()
        others = [c for c in range(self.likelihood.n_classes) if c != reference]
        return [Entry(c, j) for c in others for j in features]

    def _against(self, reference: int) -> Array:
        each = np.eye(self.likelihood.n_classes, dtype=int)
        return np.delete(each - each[reference], reference, 0)[:, 1:]

    def combinations(self, reference: int) -> Array:
        return np.kron(self._against(reference), np.eye(len(self.basis), dtype=int))

    def functionals(self, reference: int) -> Array:
        return np.kron(self._against(reference), self.basis).T

    def among_entries(self, constraints: Array) -> Array:
        return np.kron(np.eye(self.likelihood.n_classes - 1), constraints)

    def vectors(self) -> Vectors:
        k, d, has_intercept = self.likelihood.n_classes, self.X.shape[1], bool(self.kept[-1])
        Z = exact.vectors(self.X, self.likelihood.labels, k, has_intercept)
        real = np.flatnonzero(np.tile(np.append(np.ones(d), has_intercept), k - 1))
        return Vectors(Z, real, np.arange(len(real)), d + 1 if has_intercept else None)

    def _ruled_out(self, is_strict: Array) -> Array:
        labels, k = self.likelihood.labels, self.likelihood.n_classes
        rivals = np.arange(k - 1) + (np.arange(k - 1) >= labels[:, None])
        ruled_out = np.zeros((len(labels), k), dtype=bool)
        np.put_along_axis(ruled_out, rivals, is_strict.reshape(len(labels), -1), axis=1)
        return ruled_out

    def boundary(self, is_strict: Array) -> Likelihood:
        cuts = -NEVER * self._ruled_out(is_strict).T
        offset = self.likelihood.offset + (cuts if len(cuts) > 2 else cuts[1] - cuts[0])
        return replace(self.likelihood, offset=offset)

    def n_separated(self, is_strict: Array) -> int:
        return int(self._ruled_out(is_strict).any(axis=1).sum())
