"""The columns that a working set needs, fetched from wherever the rows live."""

import threading

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import canonical_csr, is_sparse, stacked, to_host
from separatrix.data.block import Block
from separatrix.data.blocks import LocalBlocks
from separatrix.data.threads import parallel_map, slices, team_for
from separatrix.forking import cached_property
from separatrix.native.columns import by_columns, take_columns
from separatrix.native.rows import Rows
from separatrix.problems.softmax import SoftmaxLoss

STRIP_ENTRIES, LEAST_STRIP = 1 << 21, 256  # Of X, and its columns, in one thread's product.


def _row_facts(block: Block) -> list[tuple[Array, Array]]:
    return [(to_host(block.labels), to_host(block.weights))]


def _some_columns(block: Block, columns: Array) -> list[Matrix]:
    if is_sparse(block.X):
        return [block.X[:, columns]]
    return [to_host(rows).take(columns, axis=1) for _, rows in block.dense_tiles()]


def _transposed_times(block: Block, U: Array) -> Array:
    return block.rmatmul(U)


def _with_ones(X: Matrix) -> Matrix:
    """[X 1] in CSC form."""
    from scipy.sparse import csc_array

    return csc_array(by_columns(Rows(X), team_for(X.nnz)), (X.shape[0], X.shape[1] + 1))


class Columns:
    """Threads may share it."""

    def __init__(self, loss: SoftmaxLoss, is_free: bool) -> None:
        data, self.loss, self.is_free = loss.data, loss, is_free
        self.X: Matrix = None
        self._all: tuple[Array, Rows, Array] | None = None  # With the scale that it has.
        self._lock = threading.Lock()
        if data.in_memory:
            self.X, self.labels, self.weights = data.used_rows()
        else:
            facts = zip(*data.blocks.sum(_row_facts), strict=True)
            self.labels, self.weights = map(np.concatenate, facts)
        self.offset = np.zeros((loss.n_scores, data.n_used))
        if data.offset is not None:
            self.offset += data.offset[data.weights > 0].T

    @cached_property
    def _by_column(self) -> Matrix:
        return _with_ones(self.X)

    def fetch(self, columns: Array, scale: Array) -> tuple[Rows, Array]:
        """These columns, centred and scaled, and then one of ones; and their centres."""
        if len(columns) < self.loss.data.n_features:
            return self._fetched(columns, scale)
        with self._lock:
            if self._all is None or not np.array_equal(self._all[0], scale):
                self._all = scale, *self._fetched(columns, scale)
            return self._all[1:]

    def _fetched(self, columns: Array, scale: Array) -> tuple[Rows, Array]:
        X, centre, n = self.X, np.zeros(len(columns)), len(self.weights)
        if X is None:
            parts = self.loss.data.blocks.sum(_some_columns, columns)
            X = stacked(parts) if is_sparse(parts[0]) else np.vstack(parts, dtype=float)
            columns = np.arange(len(columns))
        if is_sparse(X):
            X = _with_ones(canonical_csr(X)) if self.X is None else self._by_column
            if len(columns) + 1 < X.shape[1]:
                X = X[:, np.append(columns, -1)]
            if (scale != 1).any():
                values = X.data / np.repeat(np.append(scale, 1), np.diff(X.indptr))
                X = type(X)((values, X.indices, X.indptr), X.shape)
            return Rows(X, True), centre
        shares = self.weights * (self.is_free / self.weights.sum())
        table = np.empty((len(columns) + 1, n))
        table[-1] = 1
        take_columns(
            np.ascontiguousarray(X), columns, shares, scale, table, centre, team_for(table.size)
        )
        return Rows(table), centre

    def transposed_times(self, U: Array) -> Array:
        """U·[X 1], for rows in this process."""
        if isinstance(self.X, np.ndarray):
            G = np.empty((len(U), self.X.shape[1] + 1))
            strips = slices(self.X.shape[1], max(STRIP_ENTRIES // len(self.X), LEAST_STRIP))
            parallel_map(lambda part: np.matmul(U, self.X[:, part], out=G[:, part]), strips)
            G[:, -1] = U.sum(axis=1)
            return G
        blocks = self.loss.data.blocks
        assert isinstance(blocks, LocalBlocks)
        return blocks.sum(_transposed_times, blocks.scatter(U.T)).T

    def gradients(self, residuals: Array, thetas: Array) -> Array:
        """The loss's gradient at several θ, each with one row a score; all in one pass."""
        if self.X is None:
            return self.loss.gradients(thetas)
        G = self.transposed_times(residuals.reshape(-1, len(self.weights)))
        return G.reshape(len(residuals), self.loss.n_scores, -1)
