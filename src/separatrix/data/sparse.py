"""A block of rows in CSR form."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.block import FILLED, GRAM_TILE_ROWS, Block, DenseBlock
from separatrix.data.threads import slices, team_for
from separatrix.forking import cached_property
from separatrix.native import padded, sparse_products
from separatrix.native.rows import Rows, column_ranges


@dataclass(frozen=True, eq=False)
class SparseBlock(Block):
    @property
    def _csr(self) -> tuple[Array, Array, Array]:
        return self.X.data, self.X.indices, self.X.indptr

    @cached_property
    def _rows(self) -> Rows:
        return Rows(self.X)

    def __getstate__(self) -> dict[str, object]:
        return {"X": self.X, "labels": self.labels, "weights": self.weights}

    def _packed(self, values: Array) -> Array:
        return np.ascontiguousarray(values, dtype=self.X.dtype)

    def _padded(self, table: Array) -> Array:
        return padded(len(table), table.shape[1], self.X.dtype, table)

    def matmul(self, V: Array) -> Array:
        out = np.empty((*V.shape[1:], self.n_rows), self.X.dtype)
        if V.size == len(V):
            sparse_products.times_vector(self._rows, self._packed(V).ravel(), out.ravel())
        else:
            sparse_products.times_matrix(self._rows, self._padded(V), out)
        return out.T

    def _transposed(self, rows: Rows, U: Array) -> Array:
        if U.ndim == 1 or U.shape[1] == 1:
            out = np.zeros(self.width, self.X.dtype)
            sparse_products.transposed_times_vector(rows, self._packed(U).ravel(), out)
            return out if U.ndim == 1 else out[:, None]
        out = padded(self.width, U.shape[1], self.X.dtype)
        sparse_products.transposed_times_matrix(rows, self._packed(U.T), out)
        return out[:, : U.shape[1]]

    def rmatmul(self, U: Array) -> Array:
        return self._transposed(self._rows, U)

    def squares(self, U: Array) -> Array:
        squared = type(self.X)((self.X.data**2, *self._csr[1:]), self.X.shape)
        return self._transposed(Rows(squared), U)

    def for_products(self, P: Array) -> Array:
        return self._padded(P)

    def softmax_product(self, P: Array, weights: Array, V: Array) -> Array:
        out = padded(self.width, V.shape[1], self.X.dtype)
        sparse_products.softmax_hessian_product(
            self._rows, P, self._packed(weights), self._padded(V), out
        )
        return out[:, : V.shape[1]]

    def gram(self, weights: Array, rows: Array | None = None) -> Array:
        if rows is not None:
            weights = np.bincount(rows, weights, self.n_rows).astype(weights.dtype)
        upper = np.zeros((self.width, self.width))
        sparse_products.upper_gram(self._rows, self._packed(weights), upper)
        full = upper + upper.T
        np.fill_diagonal(full, upper.diagonal())
        return full.astype(weights.dtype, copy=False)

    def cross_gram(self, P: Array) -> Array:
        k = P.shape[1]
        if self.X.nnz > FILLED * self.n_rows * self.width:
            total = np.zeros((k * self.width,) * 2, P.dtype)
            for part, X in self.dense_tiles():
                total += DenseBlock(X, self.labels[part], self.weights[part]).cross_gram(P[part])
            return total
        out = np.empty((k, self.width, k, self.width), P.dtype)
        for a in range(k):
            for b in range(a + 1):
                out[a, :, b] = out[b, :, a] = self.gram(P[:, a] * P[:, b])
        return out.reshape(k * self.width, -1)

    def ranges(self) -> tuple[Array, Array]:
        return column_ranges(self._rows, team_for(self.X.nnz))

    def take(self, rows: Array, single: bool = False) -> Self:
        dtype = np.float32 if single else self.X.dtype
        X = self.X[rows]
        X.data = X.data.astype(dtype, copy=False)
        return type(self)(X, self.labels[rows], self.weights[rows].astype(dtype))

    def single(self) -> Self:
        X = type(self.X)((self.X.data.astype(np.float32), *self._csr[1:]), self.X.shape)
        return type(self)(X, self.labels, self.weights.astype(np.float32))

    def shifted(self, shift: Array) -> Self:
        data, indices, indptr = self._csr
        return replace(self, X=type(self.X)((data - shift[indices], indices, indptr), self.X.shape))

    def dense_tiles(self) -> Iterator[tuple[slice, Array]]:
        return ((part, self.X[part].toarray()) for part in slices(self.n_rows, GRAM_TILE_ROWS))

    def matrix(self) -> Matrix:
        return self.X
