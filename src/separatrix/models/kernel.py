"""Kernel values, a tile at a time, from one matrix product and one pass over the result."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from separatrix.certificate import Array, Kernel, Matrix
from separatrix.data.arrays import canonical_csr, dense, is_sparse, row_squares
from separatrix.data.threads import parallel_map, slices
from separatrix.native.kernels import exp_in_place
from separatrix.native.rows import Rows, squared_lengths
from separatrix.native.sparse_kernel import inner_products, to_gaussian

TILE_ENTRIES = 1 << 18
MAX_EXPANDED_EXPONENT = 1e4  # Beyond it, ‖x‖² − 2x·z + ‖z‖² cancels too many digits.
MAX_UNCENTRED_EXPONENT = 20  # Up to here, centring would save under two digits.
COST_OF_A_SPARSE_ENTRY = 3  # In a kernel value, over that of a dense one.


@dataclass(frozen=True)
class SparsePoints:
    """Some rows of a sparse matrix. Choosing among them copies no entries."""

    rows: Rows
    numbers: Array
    squares: Array  # Each ‖x‖², in the precision of the kernel values.
    cost: float  # Of a kernel value, in dense columns.

    @classmethod
    def of(cls, X: Matrix, dtype: Any) -> "SparsePoints":
        rows, n = Rows(canonical_csr(X)), X.shape[0]
        cost = COST_OF_A_SPARSE_ENTRY * rows.entries / max(n, 1)
        return cls(rows, np.arange(n, dtype=np.int64), squared_lengths(rows).astype(dtype), cost)

    @property
    def shape(self) -> tuple[int]:
        return (len(self.numbers),)

    def __getitem__(self, chosen: Array | slice) -> "SparsePoints":
        return SparsePoints(self.rows, self.numbers[chosen], self.squares[chosen], self.cost)

    def inner(self, other: "SparsePoints") -> Array:
        products = np.empty(self.shape + other.shape, self.squares.dtype)
        inner_products(self.rows, self.numbers, other.rows, other.numbers, products)
        return products


@dataclass(frozen=True)
class KernelEvaluator:
    """`prepare` turns rows into points, which can be indexed; `tile` takes two sets of points."""

    kernel: Kernel
    dtype: Any
    centre: Array | None  # None keeps sparse rows sparse.
    exponent_size: float  # γ‖x − centre‖² at its largest: how much the RBF amplifies rounding.
    table: Matrix = None  # A precomputed kernel, whose points are row numbers.

    @classmethod
    def around(cls, kernel: Kernel, X: Matrix, spare_bytes: float = 0) -> "KernelEvaluator":
        """An evaluator for rows like X."""
        if kernel.name == "precomputed":
            return cls(kernel, np.float64, None, 0.0, X)
        centre, size = np.zeros(X.shape[1]), 0.0
        if is_sparse(X):
            entries = X.shape[0] * X.shape[1]
            if 8 * entries > max(48 * X.nnz, min(spare_bytes, 400 * X.nnz), 1e6) or kernel.function:
                size = kernel.gamma * float(row_squares(X).max(initial=0)) * (kernel.name == "rbf")
                return cls(kernel, np.float64, None, size)
        if kernel.name == "rbf" and X.shape[0]:
            centre = np.asarray(X.mean(axis=0)).ravel()
            parts = slices(X.shape[0], TILE_ENTRIES // X.shape[1])
            size = kernel.gamma * max(float(row_squares(dense(X[p]) - centre).max()) for p in parts)
        return cls(kernel, np.float64, centre, size)

    @classmethod
    def for_working_sets(cls, kernel: Kernel, X: Matrix, spare_bytes: float) -> "KernelEvaluator":
        """Rows that are mostly zeros are taken as sparse, unless they need centring."""
        if not kernel.is_users:
            entries = X.nnz if is_sparse(X) else np.count_nonzero(X)
            if COST_OF_A_SPARSE_ENTRY * entries < X.shape[0] * X.shape[1]:
                size = kernel.gamma * float(row_squares(X).max()) * (kernel.name == "rbf")
                if size <= MAX_UNCENTRED_EXPONENT:
                    return cls(kernel, np.float64, None, size)
        return cls.around(kernel, X, spare_bytes)

    @property
    def expands(self) -> bool:
        return self.kernel.name == "rbf" and self.exponent_size <= MAX_EXPANDED_EXPONENT

    @property
    def amplification(self) -> float:
        """Of rounding, from the points to the kernel values."""
        power = self.kernel.degree if self.kernel.name == "poly" else 1
        return min(self.exponent_size, MAX_EXPANDED_EXPONENT) + power

    @property
    def is_inner_product(self) -> bool:
        """Whether each value is a function of two dense points' inner product."""
        is_direct = self.kernel.name == "rbf" and not self.expands
        return self.centre is not None and not (self.kernel.is_users or is_direct)

    def cost_of(self, points: Matrix) -> float:
        """Of one value, in dense columns. A user's function, or their table, counts as costly."""
        if self.kernel.is_users:
            return np.inf
        return points.cost if self.centre is None else points.shape[1]

    def prepare(self, X: Matrix) -> Matrix:
        if self.table is not None:
            return np.arange(X.shape[0])
        if self.kernel.function is not None:
            return X
        if self.centre is None:
            return SparsePoints.of(X, self.dtype)
        if not self.expands:
            return dense(X).astype(self.dtype, copy=False)
        # With the last two columns of one side swapped, the inner product is −γ‖x − z‖².
        points = np.ones((X.shape[0], X.shape[1] + 2), self.dtype)

        def fill(part: slice) -> None:
            scaled = (dense(X[part]) - self.centre) * np.sqrt(2 * self.kernel.gamma)
            points[part, :-2], points[part, -2] = scaled, row_squares(scaled) / -2

        parallel_map(fill, slices(X.shape[0], TILE_ENTRIES // (4 * X.shape[1])))
        return points

    def as_left(self, points: Matrix) -> Matrix:
        if self.centre is None or not self.expands:
            return points
        return np.concatenate([points[:, :-2], points[:, :-3:-1]], axis=1)

    def tile(self, left: Matrix, right: Matrix) -> Array:
        """K between points that have been through `as_left` and points that have not."""
        kernel = self.kernel
        if self.table is not None:
            return dense(self.table[np.ix_(left, right)])
        if kernel.function is not None:
            return np.array(dense(kernel.function(left, right)), dtype=float, order="C")
        if kernel.name == "rbf" and self.centre is not None and not self.expands:
            from scipy.spatial.distance import cdist

            return np.exp(-kernel.gamma * cdist(left, right, "sqeuclidean"))
        values = left.inner(right) if self.centre is None else np.ascontiguousarray(left @ right.T)
        if kernel.name == "rbf" and self.centre is None:
            to_gaussian(values, left.squares, right.squares, kernel.gamma)
        elif kernel.name == "rbf":
            exp_in_place(values.reshape(-1))
        if kernel.name in ("rbf", "linear"):
            return values
        values *= kernel.gamma
        values += kernel.coef0
        if kernel.name == "sigmoid":
            return np.tanh(values, out=values)
        power = np.ones_like(values)
        for _ in range(kernel.degree):
            power *= values
        return power

    def table_of(self, points: Matrix) -> Array:
        """K among the points. A sparse product of them all would take twice as much again."""
        n = points.shape[0]
        if self.kernel.function is not None or n * n <= TILE_ENTRIES:
            return self.tile(self.as_left(points), points)
        table = np.empty((n, n))

        def fill(part: slice) -> None:
            table[part] = self.tile(self.as_left(points[part]), points)

        parallel_map(fill, slices(n, TILE_ENTRIES // n))
        return table

    def diagonal(self, points: Matrix) -> Array:
        if self.kernel.name == "rbf":
            return np.ones(points.shape[0])
        parts = [points[part] for part in slices(points.shape[0], 64)]
        return np.concatenate([self.tile(part, part).diagonal() for part in parts]).astype(float)

    def times(self, points: Matrix, vectors: Matrix, coef: Matrix) -> Array:
        """K(points, vectors)·coef, in bounded memory."""
        out = np.zeros((points.shape[0], *coef.shape[1:]))
        groups = [(vectors[part], coef[part]) for part in slices(vectors.shape[0], 512)]

        def fill(part: slice) -> None:
            left = self.as_left(points[part])
            for group, weights in groups:
                out[part] += self.tile(left, group) @ weights

        if vectors.shape[0] and points.shape[0]:
            parallel_map(fill, slices(points.shape[0], 512))
        return out

    def times_self(self, points: Matrix, coef: Array) -> Array:
        """K(points, points)·coef, from the tiles on one side of the diagonal."""
        parts = slices(points.shape[0], 512) if points.shape[0] else []

        def strip(index: int) -> Array:
            own, out = parts[index], np.zeros(parts[index].stop)
            left = self.as_left(points[own])
            for other in parts[: index + 1]:
                tile = self.tile(left, points[other])
                out[own] += tile @ coef[other]
                if other != own:
                    out[other] += coef[own] @ tile
            return out

        total = np.zeros(len(coef))
        for batch in slices(len(parts), 64):
            for out in parallel_map(strip, range(len(parts))[batch][::-1]):
                total[: len(out)] += out
        return total
