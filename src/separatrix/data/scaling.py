"""Standardised columns."""

from dataclasses import dataclass

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import dense, is_sparse


@dataclass(frozen=True)
class Scaling:
    """The fit saw (x − centre) / scale."""

    centre: Array
    scale: Array

    def apply(self, X: Matrix) -> Matrix:
        if is_sparse(X) and not self.centre.any():
            return type(X)((X.data / self.scale[X.indices], X.indices, X.indptr), X.shape)
        return (dense(X) - self.centre) / self.scale
