"""Where blocks live. Solvers reach the rows only through `sum`, `map` and `map_sum`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import is_sparse, namespace, stacked, to_host
from separatrix.data.block import Block, DenseBlock
from separatrix.data.threads import parallel_map, slices, thread_count, threads_to_come

MIN_BLOCK_WORK = 200_000  # Below this, waking a thread costs more than it saves.
BRIEF = 6e-4  # Seconds. In a shorter call, passing the GIL costs more than a thread saves.
MAX_BLOCK_ROWS = 1 << 17


@dataclass(frozen=True)
class Beside:
    """Row-sized values, one part a block. As an argument, each block gets its own part."""

    parts: list[Any]
    is_last_use: bool = False

    def for_last_use(self) -> "Beside":
        """An argument that lets go of each part once its block has it, to make room for results."""
        return Beside(self.parts, True)

    def part(self, index: int) -> Any:
        values = self.parts[index]
        if self.is_last_use:
            self.parts[index] = None
        return values

    def release(self) -> None:
        self.parts.clear()


@dataclass(frozen=True)
class Largest:
    """A summand whose sum is the maximum."""

    value: Any

    def __add__(self, other: "Largest") -> "Largest":
        return Largest(np.maximum(self.value, other.value))


def add(results: Iterable[Any]) -> Any:
    """Add results, or tuples of them, in their given order."""
    total, *rest = results
    for result in rest:
        if isinstance(result, tuple):
            total = tuple(a + b for a, b in zip(total, result, strict=True))
        else:
            total = total + result
    return total


def own_parts(args: Sequence[Any], index: int) -> list[Any]:
    return [arg.part(index) if isinstance(arg, Beside) else arg for arg in args]


class Blocks(ABC):
    """`function(block, *args)` must be pure: a cluster may run it again after a failure."""

    parts: Sequence[Any]
    can_copy: bool = True  # Whether there is room for a second copy of the rows.

    @property
    def is_reachable(self) -> bool:
        return True

    @abstractmethod
    def map(self, function: Callable[..., Any], *args: Any) -> Beside:
        """Leave each block's result beside it."""

    @abstractmethod
    def sum(self, function: Callable[..., Any], *args: Any) -> Any:
        """Add the blocks' results. Lists are joined."""

    @abstractmethod
    def map_sum(self, function: Callable[..., tuple[Any, Any]], *args: Any) -> tuple[Beside, Any]:
        """Keep the first half of each result beside its block, and add the second halves."""

    @abstractmethod
    def derive(self, function: Callable[..., Any], *args: Any) -> "Blocks":
        """New blocks, each made from one of these and living in the same place."""

    @abstractmethod
    def stream(self, function: Callable[..., Any]) -> Iterator[Any]:
        """Bring each block's result to this process, one at a time."""

    def gather(self, values: Beside) -> Array:
        """Bring row-sized values to this process."""
        return np.concatenate(self.sum(_fetch, values))


def _fetch(_: Block, values: Matrix) -> list[Array]:
    return [to_host(values)]


class LocalBlocks(Blocks):
    """Blocks in this process: in memory, on a device or behind a memory map."""

    def __init__(self, parts: Sequence[Block], can_copy: bool = True, X: Matrix = None) -> None:
        """`X` is the matrix that the parts were cut from, if they hold it all, as it is."""
        self.parts, self.can_copy, self._X = parts, can_copy, X
        self._is_brief: dict[Callable[..., Any], bool] = {}

    def _run(self, function: Callable[..., Any], args: Sequence[Any], indices: range) -> list[Any]:
        """A function that was brief last time stays on this thread. Results are the same."""

        def call(index: int) -> Any:
            start, result = perf_counter(), function(self.parts[index], *own_parts(args, index))
            seconds.append(perf_counter() - start)
            return result

        if len(indices) == 1:
            return [function(self.parts[indices[0]], *own_parts(args, indices[0]))]
        seconds: list[float] = []  # The least has the least waiting for the GIL in it.
        is_brief = self._is_brief.get(function)
        results = list(map(call, indices)) if is_brief else parallel_map(call, indices)
        self._is_brief[function] = min(seconds, default=0.0) < BRIEF
        return results

    def map(self, function: Callable[..., Any], *args: Any) -> Beside:
        return Beside(self._run(function, args, range(len(self.parts))))

    def sum(self, function: Callable[..., Any], *args: Any) -> Any:
        if len(self.parts) == 1:
            return function(self.parts[0], *own_parts(args, 0))
        # A few blocks at a time, so that few model-sized results exist at once.
        indices, results = range(len(self.parts)), []  # type: ignore[var-annotated]
        for batch in slices(len(indices), 4 * thread_count()):
            results = [add(results + self._run(function, args, indices[batch]))]
        return results[0]

    def map_sum(self, function: Callable[..., tuple[Any, Any]], *args: Any) -> tuple[Beside, Any]:
        kept, summands = zip(*self.map(function, *args).parts, strict=True)
        return Beside(list(kept)), add(summands)

    def derive(self, function: Callable[..., Any], *args: Any) -> "LocalBlocks":
        derived = LocalBlocks(self.map(function, *args).parts, self.can_copy)
        derived._is_brief = self._is_brief
        return derived

    def stream(self, function: Callable[..., Any]) -> Iterator[Any]:
        return map(function, self.parts)

    def scatter(self, values: Array) -> Beside:
        ends = np.cumsum([block.n_rows for block in self.parts])[:-1]
        pieces = zip(self.parts, np.split(values, ends), strict=True)
        return Beside([block.put(piece) for block, piece in pieces])

    def matrix(self) -> Matrix:
        if self._X is not None:
            return self._X
        return stacked([block.matrix() for block in self.parts])

    def compact(self) -> "LocalBlocks":
        """In the form that is fastest to read many times."""
        return self if self._X is not None else self.derive(_compact)


def _compact(block: Block) -> Block:
    return block.compact()


def make_block(X: Matrix, labels: Array, weights: Array) -> Block:
    """A block of the rows that have a positive weight."""
    index = None if (weights > 0).all() else np.flatnonzero(weights > 0)
    if index is not None:
        labels, weights = labels[index], weights[index]
    if is_sparse(X):
        from separatrix.data.sparse import SparseBlock

        return SparseBlock(X if index is None else X[index], labels, weights)
    xp = namespace(X)
    labels, weights = xp.asarray(labels, device=X.device), xp.asarray(weights, device=X.device)
    return DenseBlock(
        X, labels, weights, index if index is None else xp.asarray(index, device=X.device)
    )


def _row_slice(X: Matrix, part: slice) -> Matrix:
    if not is_sparse(X):
        return X[part, :]
    # SciPy's own slice would copy the entries.
    rows = type(X)((part.stop - part.start, X.shape[1]))
    entries = slice(X.indptr[part.start], X.indptr[part.stop])
    rows.data, rows.indices = X.data[entries], X.indices[entries]
    rows.indptr = X.indptr[part.start : part.stop + 1] - entries.start
    return rows


def split(
    X: Matrix, labels: Array, weights: Array, scores: int = 1, can_copy: bool = True
) -> LocalBlocks:
    """Cut rows into one block a thread, or a multiple of that if there are very many."""
    n = X.shape[0]
    if namespace(X) is not np:
        return LocalBlocks([make_block(X, labels, weights)])
    work = ((X.nnz if is_sparse(X) else n * X.shape[1] // 4) + 4 * n * (scores > 1)) * scores
    count = max(min(work // (2 * MIN_BLOCK_WORK), n), 1)
    count = min(count, threads_to_come()) if count > 1 else 1
    count *= -(-n // (count * MAX_BLOCK_ROWS))
    parts = slices(n, -(-n // count))
    blocks = [make_block(_row_slice(X, p), labels[p], weights[p]) for p in parts]
    is_as_given = X.dtype == np.float64 and bool(weights.all())
    return LocalBlocks(blocks, can_copy, X if is_as_given else None)
