"""A block: some rows with their labels and weights, behind a few products.

Every product treats a row as (x − shift, 1), so parameters have d + 1 rows with the
intercept last. Parameter-sized arrays are NumPy's; row-sized ones stay on the block's device.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import namespace, to_host
from separatrix.data.soft import excess_of
from separatrix.data.threads import ALONE, slices
from separatrix.forking import cached_property
from separatrix.native import dense_products, padded
from separatrix.native.rows import Rows, column_ranges

TILE_BYTES = 1 << 22  # A tile is read twice, the second time from the cache.
GRAM_TILE_ROWS = 1024
NARROW = 256  # Up to this width, copying weighted rows for BLAS costs more than it saves.
FILLED = 0.3  # Past this share of non-zeros, a large Gram matrix is faster from dense tiles.


@dataclass(frozen=True, eq=False)
class Block(ABC):
    X: Matrix
    labels: Matrix
    weights: Matrix

    @cached_property
    def xp(self) -> Any:
        return namespace(self.weights)

    @property
    def n_rows(self) -> int:
        return int(self.weights.shape[0])

    @property
    def width(self) -> int:
        return int(self.X.shape[1]) + 1

    @cached_property
    def is_unweighted(self) -> bool:
        return bool(self.xp.all(self.weights == 1))

    @property
    def is_soft(self) -> bool:
        return bool(self.labels.ndim == 2)

    @cached_property
    def top_classes(self) -> Matrix:
        return self.xp.argmax(self.labels, axis=1) if self.is_soft else self.labels

    @cached_property
    def excess(self) -> Matrix:
        """Of the top classes' one-hot labels over soft ones, laid out as scores are."""
        shares = to_host(self.labels)
        n_scores = shares.shape[1] if shares.shape[1] > 2 else 1
        return self.put(excess_of(shares, to_host(self.top_classes), n_scores)).T

    def constant(self, scores: Array) -> Matrix:
        """The same scores for every row, laid out in memory as `matmul` would."""
        return (self.put(scores)[:, None] * self.xp.ones_like(self.weights)[None, :]).T

    def like_scores(self, values: Matrix, dtype: Any) -> Matrix:
        """A table with a row for each of ours, laid out as `matmul` would: class by class."""
        if self.xp is np:
            return values.astype(dtype, order="F", copy=False)
        return self.xp.astype(values, dtype)

    def for_products(self, P: Matrix) -> Matrix:
        """Probabilities in the layout that `softmax_product` takes."""
        return P

    def put(self, values: Array) -> Matrix:
        """A parameter-sized array on this block's device, in its precision."""
        return self.xp.asarray(values, dtype=self.weights.dtype, device=self.weights.device)

    def dot(self, A: Matrix, B: Matrix) -> Matrix:
        """A·B. NumPy's `@` holds the GIL if the result is small, however long the sums are."""
        return np.dot(A, B) if self.xp is np else A @ B

    def pick(self, values: Matrix, rows: Matrix) -> Matrix:
        if self.xp is not np:
            return self.xp.take(values, rows, axis=0)
        if not isinstance(values, np.ndarray) or not values.flags.forc:
            return values[rows]  # `take` would first copy them all.
        is_by_column = values.ndim == 2 and values.flags.f_contiguous
        return values.T.take(rows, axis=1).T if is_by_column else values.take(rows, axis=0)

    @abstractmethod
    def matmul(self, V: Array) -> Matrix:
        """X·V, for a vector or a matrix V."""

    @abstractmethod
    def rmatmul(self, U: Matrix) -> Array:
        """Xᵀ·U, for a vector or a matrix U."""

    @abstractmethod
    def squares(self, U: Matrix) -> Array:
        """(X∘X)ᵀ·U, for a matrix U."""

    @abstractmethod
    def gram(self, weights: Matrix, rows: Matrix = None) -> Array:
        """Xᵀ·diag(weights)·X, over all rows or some. Rows of weight zero cost nothing."""

    @abstractmethod
    def cross_gram(self, P: Matrix) -> Array:
        """Σ (p ⊗ x)(p ⊗ x)ᵀ over the rows."""

    @abstractmethod
    def softmax_product(self, P: Matrix, weights: Matrix, V: Array) -> Array:
        """Σ w x ⊗ (diag(p) − ppᵀ)(Vᵀx), in one pass."""

    @abstractmethod
    def ranges(self) -> tuple[Array, Array]:
        """The least and the greatest value of each column."""

    @abstractmethod
    def take(self, rows: Matrix, single: bool = False) -> Self:
        """A compact copy of some rows, in float32 if `single`."""

    @abstractmethod
    def single(self) -> Self:
        """The whole block in float32, contiguous."""

    @abstractmethod
    def shifted(self, shift: Array) -> Self:
        """The block less `shift`, which is zero wherever a column holds a zero."""

    @abstractmethod
    def matrix(self) -> Matrix:
        """The rows as one matrix, for the methods that need them one at a time."""

    @abstractmethod
    def dense_tiles(self) -> Iterator[tuple[slice, Matrix]]:
        """The rows, a few at a time, without the intercept's column."""

    def select(self, rows: Matrix) -> Self:
        """Some rows, without a copy where the storage allows."""
        return self.take(rows)

    def __sizeof__(self) -> int:
        """Tells a cluster's scheduler that a block is too heavy to move."""
        return 8 * (int(self.X.nnz) if hasattr(self.X, "nnz") else self.n_rows * self.width)

    def compact(self) -> Self:
        """The block in the form that is fastest to read many times."""
        return self

    def fused(self, V: Array, respond: Callable[[Matrix, slice], Matrix]) -> Array:
        """Xᵀ·respond(X·V), where `respond` gets some rows' scores, and which rows those are."""
        return self.rmatmul(respond(self.matmul(V), slice(0, self.n_rows)))

    def sandwich(self, weights: Matrix, V: Array) -> Array:
        """Xᵀ·(weights ∘ X·V)."""
        return self.fused(V, lambda moves, part: weights[part, ...] * moves)


@dataclass(frozen=True, eq=False)
class DenseBlock(Block):
    """Selects, converts and shifts its rows tile by tile, so X is never copied whole."""

    index: Matrix = None
    shift: Matrix = None

    @cached_property
    def _is_plain(self) -> bool:
        is_array = hasattr(self.X, "T")
        return (
            is_array
            and self.index is None
            and self.shift is None
            and self.X.dtype == self.weights.dtype
        )

    def _tiles(self, rows: int = 0, count: int | None = None) -> list[slice]:
        size = 64 * TILE_BYTES if self.xp is not np else TILE_BYTES
        if self.xp is np and (count is not None or not self._is_plain):
            size //= 4  # The allocator reuses copies this small, and the system does not see them.
        rows = rows if rows and self.xp is np else min(size // (8 * self.width), size // 128)
        return slices(self.n_rows if count is None else count, max(rows, 16))

    def _copies(self, count: int) -> list[slice]:
        """Rows on their way elsewhere go in pieces that stay in the cache."""
        return slices(count, TILE_BYTES // (64 * self.width) if self.xp is np else count)

    def _read(self, part: Any) -> Matrix:
        if self.index is not None:
            part = self.index[part] if isinstance(part, slice) else self.pick(self.index, part)
        rows = self.X[part, :] if isinstance(part, slice) else self.pick(self.X, part)
        rows = self.xp.astype(rows, self.weights.dtype, copy=False)
        return rows if self.shift is None else rows - self.shift

    def _times(self, rows: Matrix, V: Matrix) -> Matrix:
        if V.ndim == 1:
            return rows @ V[:-1] + V[-1]
        # Column-major results make sums over the classes contiguous.
        scores = V[:-1, :].T @ rows.T
        scores += V[-1, :][:, None]
        return scores.T

    def _total(
        self, terms: Callable[[slice], tuple[Matrix, Matrix]], count: int | None = None
    ) -> Array:
        product = ones = 0.0
        for part in self._tiles(count=count):
            rows, U = terms(part)
            product += self.dot(U.T if U.ndim > 1 else U, rows)
            ones += self.xp.sum(U, axis=0)
        return np.concatenate([to_host(product).T, to_host(ones)[None]])

    def _suits_loops(self, table: Matrix, most_classes: int, least_width: int) -> bool:
        """Whether our own product with this table beats BLAS's."""
        X = self.X
        if not (self._is_plain and isinstance(X, np.ndarray) and X.dtype == np.float32):
            return False
        is_thin = table.ndim == 2 and 3 <= table.shape[1] <= most_classes
        return is_thin and X.flags.c_contiguous and self.width > least_width and X.size > 1 << 20

    def matmul(self, V: Array) -> Matrix:
        V = self.put(V)
        if self._suits_loops(V, most_classes=50, least_width=96):
            out = np.repeat(V[-1, :, None], self.n_rows, axis=1)
            dense_products.few_scores(self.X, padded(V.shape[1], len(V), np.float32, V.T), out)
            return out.T
        if self._is_plain:
            return self._times(self.X, V)
        parts = [self._times(self._read(part), V) for part in self._tiles()]
        return self.xp.concat(parts, axis=0)

    def rmatmul(self, U: Matrix) -> Array:
        if self._suits_loops(U, most_classes=20, least_width=256):
            Ut, out = np.ascontiguousarray(U.T, np.float32), np.zeros((U.shape[1], self.width))
            dense_products.few_sums(self.X, Ut, out)
            out[:, -1] = Ut.sum(axis=1, dtype=float)
            return out.T
        if U.ndim == 1 and 4 * int(self.xp.count_nonzero(U)) < self.n_rows:
            rows = self.xp.nonzero(U)[0]
            U = self.pick(U, rows)
            return self._total(lambda part: (self._read(rows[part]), U[part]), rows.shape[0])
        return self._total(lambda part: (self._read(part), U[part, ...]))

    def squares(self, U: Matrix) -> Array:
        return self._total(lambda part: (self._read(part) ** 2, U[part, ...]))

    def fused(self, V: Array, respond: Callable[[Matrix, slice], Matrix]) -> Array:
        V = self.put(V)

        def terms(part: slice) -> tuple[Matrix, Matrix]:
            rows = self._read(part)
            return rows, respond(self._times(rows, V), part)

        return self._total(terms)

    def softmax_product(self, P: Matrix, weights: Matrix, V: Array) -> Array:
        def respond(moves: Matrix, part: slice) -> Matrix:
            moves -= self.xp.sum(moves * P[part, :], axis=1, keepdims=True)
            moves *= P[part, :]
            moves *= weights[part, None]
            return moves

        return self.fused(V, respond)

    def scaled(self, rows: Matrix, factors: Matrix) -> Matrix:
        """Some rows as (x, 1), each times its factor."""
        xp, count = self.xp, rows.shape[0]
        scaled = xp.empty((count, self.width), dtype=factors.dtype, device=factors.device)
        for part in self._copies(count):
            read = self._read(rows[part])
            scaled[part, :-1] = read if xp is np else xp.astype(read, factors.dtype)
        scaled[:, -1] = 1
        scaled *= factors[:, None]
        return scaled

    def _narrow_gram(self, weights: Array, rows: Array | None) -> Array:
        chosen, width = np.flatnonzero(weights), self.width
        weights, chosen = weights[chosen], chosen if rows is None else rows[chosen]
        shift = np.zeros(width - 1, weights.dtype) if self.shift is None else self.shift
        out = padded(width, width + -width % (64 // weights.itemsize), weights.dtype)
        chosen = chosen if self.index is None else self.index[chosen]
        dense_products.weighted_gram(self.X, chosen, weights, shift, out)
        return np.where(np.tri(width, dtype=bool), out[:, :width].T, out[:, :width])

    def gram(self, weights: Matrix, rows: Matrix = None) -> Array:
        xp, total, X = self.xp, None, self.X
        is_direct = isinstance(X, np.ndarray) and X.dtype == weights.dtype == self.weights.dtype
        if is_direct and X.flags.c_contiguous and 1 < self.width <= NARROW:
            return self._narrow_gram(weights, rows)
        step = max(4 * GRAM_TILE_ROWS, TILE_BYTES // (8 * self.width))
        for sign in (1, -1):
            chosen = xp.nonzero(sign * weights > 0)[0]
            roots = xp.sqrt(sign * self.pick(weights, chosen))
            chosen = chosen if rows is None else self.pick(rows, chosen)
            if sign < 0 and not chosen.shape[0]:
                break
            for part in slices(chosen.shape[0], step):
                scaled = self.scaled(chosen[part], roots[part])
                if total is None:
                    total = self.dot(scaled.T, scaled)
                elif sign > 0:
                    total += self.dot(scaled.T, scaled)
                else:
                    total -= self.dot(scaled.T, scaled)
        return to_host(total)

    def cross_gram(self, P: Matrix) -> Array:
        xp, total = self.xp, 0.0
        for part in self._tiles(GRAM_TILE_ROWS):
            rows = self._read(part).T
            rows = xp.concat([rows, xp.ones_like(rows[:1, :])], axis=0)
            rows = np.ascontiguousarray(rows) if xp is np else rows  # Long inner loops.
            spread = P[part, :].T[:, None, :] * rows[None, :, :]
            spread = xp.reshape(spread, (P.shape[1] * self.width, rows.shape[1]))
            total += self.dot(spread, spread.T)
        return to_host(total)

    def ranges(self) -> tuple[Array, Array]:
        low, high = np.full(self.width - 1, np.inf), np.full(self.width - 1, -np.inf)
        if not self.n_rows:
            return low, high
        for part in self._tiles():
            rows = self._read(part)
            if self.xp is np:
                least, most = column_ranges(Rows(rows), ALONE)
            else:
                least, most = to_host(self.xp.min(rows, axis=0)), to_host(self.xp.max(rows, axis=0))
            low, high = np.minimum(low, least), np.maximum(high, most)
        return low, high

    def take(self, rows: Matrix, single: bool = False) -> Self:
        xp, count = self.xp, rows.shape[0]
        dtype = xp.float32 if single else self.weights.dtype
        X = xp.empty((count, self.width - 1), dtype=dtype, device=self.weights.device)
        for part in self._copies(count):
            X[part, :] = self._read(rows[part]) if xp is np else xp.astype(self._read(rows), dtype)
        weights = xp.astype(self.pick(self.weights, rows), dtype)
        return type(self)(X, self.pick(self.labels, rows), weights)

    def single(self) -> Self:
        if self.xp is not np or self.index is not None or self.shift is not None:
            return self.take(self.xp.arange(self.n_rows, device=self.weights.device), single=True)
        X = np.ascontiguousarray(self.X, np.float32)
        return type(self)(X, self.labels, self.weights.astype(np.float32))

    def select(self, rows: Matrix) -> Self:
        index = rows if self.index is None else self.pick(self.index, rows)
        return replace(
            self,
            labels=self.pick(self.labels, rows),
            weights=self.pick(self.weights, rows),
            index=index,
        )

    def shifted(self, shift: Array) -> Self:
        return replace(self, shift=self.put(shift))

    def compact(self) -> Self:
        if self._is_plain:
            return self
        return self.take(self.xp.arange(self.n_rows, device=self.weights.device))

    def dense_tiles(self) -> Iterator[tuple[slice, Matrix]]:
        return ((part, self._read(part)) for part in self._tiles(2 * GRAM_TILE_ROWS))

    def matrix(self) -> Array:
        return to_host(self.compact().X)


def in_single(block: Block) -> Block:
    return block.single()
