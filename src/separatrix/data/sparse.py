"""A block of rows in CSR form."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.block import GRAM_TILE_ROWS, Block
from separatrix.data.threads import slices
from separatrix.loops import sparse as loops


@dataclass(frozen=True, eq=False)
class SparseBlock(Block):
    @property
    def _csr(self) -> tuple[Array, Array, Array]:
        return self.X.data, self.X.indices, self.X.indptr

    def _packed(self, values: Array) -> Array:
        return np.ascontiguousarray(values, dtype=self.X.dtype)

    def constant(self, scores: Array) -> Array:
        return np.tile(scores, (self.n_rows, 1))

    def matmul(self, V: Array) -> Array:
        out = np.empty((self.n_rows, *V.shape[1:]), self.X.dtype)
        if V.size == len(V):
            loops.times_vector(*self._csr, self._packed(V).ravel(), out.ravel())
        else:
            loops.times_matrix(*self._csr, self._packed(V), out)
        return out

    def _transposed(self, data: Array, U: Array) -> Array:
        out = np.zeros((self.width, *U.shape[1:]), self.X.dtype)
        if out.size == len(out):
            loops.transposed_times_vector(
                data, *self._csr[1:], self._packed(U).ravel(), out.ravel()
            )
        else:
            loops.transposed_times_matrix(data, *self._csr[1:], self._packed(U), out)
        return out

    def rmatmul(self, U: Array) -> Array:
        return self._transposed(self.X.data, U)

    def squares(self, U: Array) -> Array:
        return self._transposed(self.X.data**2, U)

    def softmax_product(self, P: Array, weights: Array, V: Array) -> Array:
        out = np.zeros(V.shape, self.X.dtype)
        loops.softmax_hessian_product(*self._csr, self._packed(P), weights, self._packed(V), out)
        return out

    def like_scores(self, values: Array, dtype: Any) -> Array:
        return values.astype(dtype, order="C")

    def gram(self, weights: Array, rows: Array | None = None) -> Array:
        if rows is not None:
            weights = np.bincount(rows, weights, self.n_rows).astype(weights.dtype)
        upper = np.zeros((self.width, self.width))
        loops.upper_gram(*self._csr, self._packed(weights), upper)
        full = upper + upper.T
        np.fill_diagonal(full, upper.diagonal())
        return full.astype(weights.dtype, copy=False)

    def cross_gram(self, P: Array) -> Array:
        k = P.shape[1]
        out = np.empty((k, self.width, k, self.width), P.dtype)
        for a in range(k):
            for b in range(a + 1):
                out[a, :, b] = out[b, :, a] = self.gram(P[:, a] * P[:, b])
        return out.reshape(k * self.width, -1)

    def ranges(self) -> tuple[Array, Array]:
        low, high = np.full(self.width - 1, np.inf), np.full(self.width - 1, -np.inf)
        counts = np.zeros(self.width - 1, np.int64)
        loops.column_ranges(self.X.data, self.X.indices, low, high, counts)
        if not np.isfinite(self.X.data).all():
            high[self.X.indices[~np.isfinite(self.X.data)]] = np.nan
        has_zero = counts < self.n_rows
        return np.minimum(low, 0, where=has_zero, out=low), np.maximum(
            high, 0, where=has_zero, out=high
        )

    def take(self, rows: Array, single: bool = False) -> Self:
        dtype = np.float32 if single else self.X.dtype
        X = self.X[rows]
        X.data = X.data.astype(dtype, copy=False)
        return type(self)(X, self.labels[rows], self.weights[rows].astype(dtype))

    def shifted(self, shift: Array) -> Self:
        data, indices, indptr = self._csr
        return replace(self, X=type(self.X)((data - shift[indices], indices, indptr), self.X.shape))

    def dense_tiles(self) -> Iterator[tuple[slice, Array]]:
        return ((part, self.X[part].toarray()) for part in slices(self.n_rows, GRAM_TILE_ROWS))

    def matrix(self) -> Matrix:
        return self.X
