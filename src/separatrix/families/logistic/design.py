"""A data set as a dense likelihood, and the way between its γ and a model's θ."""

from dataclasses import dataclass

import numpy as np

from separatrix.certificate import Array
from separatrix.data.arrays import dense
from separatrix.data.dataset import Dataset
from separatrix.errors import MAX_INFERENCE_COEFFICIENTS, MAX_SEPARATION_ENTRIES
from separatrix.problems.likelihood import Likelihood, orthonormal

MOST_CELLS = 2 * MAX_SEPARATION_ENTRIES
MOST_CONDITION_UNCHECKED = 1e3  # The checker works in the user's columns, and squares this.


def _size(data: Dataset) -> tuple[int, int]:
    return (len(data.classes) - 1) * data.width, data.n_used * data.width


def is_within_size(data: Dataset) -> bool:
    size, entries = _size(data)
    return size <= MAX_INFERENCE_COEFFICIENTS and entries <= MOST_CELLS


def require_size(data: Dataset) -> None:
    data.require_memory("This inference")
    if not is_within_size(data):
        size, entries = _size(data)
        raise ValueError(
            f"{size:,} coefficients and {entries:,} cells are past this inference's limits of "
            f"{MAX_INFERENCE_COEFFICIENTS:,} and {MOST_CELLS:,}."
        )


@dataclass(frozen=True)
class Design:
    X: Array  # The rows with weight, in the kept columns.
    kept: Array  # Among the columns of θ.
    basis: Array  # θ's kept columns are γ·basisᵀ.
    is_delicate: bool
    likelihood: Likelihood

    @classmethod
    def of(cls, data: Dataset, kept: Array, is_firth: bool = False) -> "Design":
        used, k = np.flatnonzero(data.weights), len(data.classes)
        X = data.X if len(used) == len(data.weights) else data.X[used]
        X = dense(X if kept[:-1].all() else X[:, kept[:-1]]).astype(float, copy=False)
        columns, basis, condition = orthonormal(X, data.weights[used], bool(kept[-1]))
        offset = np.zeros((k if k > 2 else 1, len(used)))
        offset += 0 if data.offset is None else data.offset[used].T
        likelihood = Likelihood(columns, data.labels[used], data.weights[used], k, offset, is_firth)
        return cls(X, kept, basis, condition > MOST_CONDITION_UNCHECKED, likelihood)

    def gamma(self, table: Array) -> Array:
        """From the kept columns' coefficients against class 0, one row a class from 1."""
        return np.linalg.solve(self.basis, table.T).T.ravel()

    def contrasts(self, theta: Array) -> Array:
        return (theta if len(theta) == 1 else theta[1:] - theta[0])[:, self.kept]

    def theta(self, gamma: Array) -> Array:
        """With several classes, each column sums to zero."""
        k = self.likelihood.n_classes
        theta = np.zeros((k, len(self.kept)))
        theta[1:, self.kept] = gamma.reshape(k - 1, -1) @ self.basis.T
        return theta[1:] if k == 2 else theta - theta.mean(axis=0)
