"""Blocks on Dask workers.

Every block and every row-sized value is the result of a pure task, so the scheduler can
rebuild whatever a dead worker held.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any
from uuid import uuid4

import numpy as np

from separatrix.data.arrays import is_dask, is_sparse
from separatrix.data.blocks import Beside, Blocks, add, own_parts
from separatrix.data.checks import as_labels, as_matrix, as_weights, require_one_column
from separatrix.data.pieces import Piece
from separatrix.errors import MissingExtraError

try:
    import dask
    import dask.array
    import distributed
    from dask.task_spec import Task
except ImportError:
    raise MissingExtraError("A cluster", "dask") from None

FAN_IN = 8
PATIENCE = 1.0  # Seconds that a direct call waits for the tasks before it.
TableReader = Callable[[Any, int], Any]  # Checks a table of labels, for so many rows.


@dataclass(frozen=True)
class _Split:
    kept: Any
    summand: Any


def _call(function: Callable[..., Any], *args: Any) -> Any:
    with np.errstate(all="ignore"):
        return function(*(arg.kept if isinstance(arg, _Split) else arg for arg in args))


def _call_split(function: Callable[..., Any], *args: Any) -> _Split:
    return _Split(*_call(function, *args))


def _summand(result: _Split) -> Any:
    return result.summand


def _add(*results: Any) -> Any:
    return add(results)


@dataclass(frozen=True)
class _Held:
    key: Any


async def _call_where_held(
    function: Callable[..., Any], calls: list[list[Any]], homes: dict[int, str], dask_worker: Any
) -> dict[int, Any]:
    """The results of those calls whose inputs this worker holds, or is about to."""
    results, held, loop = {}, dask_worker.data, asyncio.get_running_loop()
    deadline = loop.time() + PATIENCE
    for index, args in enumerate(calls):
        keys = [arg.key for arg in args if isinstance(arg, _Held)]
        is_home = homes.get(index) == dask_worker.address
        while is_home and loop.time() < deadline and not all(key in held for key in keys):
            await asyncio.sleep(0.001)
        if all(key in held for key in keys):
            inputs = [held[arg.key] if isinstance(arg, _Held) else arg for arg in args]
            results[index] = loop.run_in_executor(dask_worker.executor, function, *inputs)
    return {index: await result for index, result in results.items()}


class ClusterBlocks(Blocks):
    def __init__(
        self, client: Any, parts: Sequence[Any], homes: dict[int, str] | None = None
    ) -> None:
        self.client, self.parts = client, parts
        self._homes = {} if homes is None else homes  # The worker that last held each block.

    @property
    def is_reachable(self) -> bool:
        return self.client.status == "running"

    def _calls(self, args: Sequence[Any]) -> list[list[Any]]:
        return [[part, *own_parts(args, i)] for i, part in enumerate(self.parts)]

    def _submit(self, function: Callable[..., Any], calls: list[list[Any]]) -> list[Any]:
        # One graph for all blocks costs one message; a submission each would cost many.
        name = f"separatrix-{uuid4().hex}"
        graph = {(name, i): Task((name, i), function, *call) for i, call in enumerate(calls)}
        return self.client.get(graph, list(graph), sync=False)

    def _directly(self, function: Callable[..., Any], calls: list[list[Any]]) -> list[Any] | None:
        """Call the workers without the task queue, whose latency outweighs a small block's work.

        None if an input is late or lost: tasks then wait for it or rebuild it.
        """
        calls = [
            [_Held(a.key) if isinstance(a, distributed.Future) else a for a in c] for c in calls
        ]
        replies = self.client.run(_call_where_held, function, calls, self._homes, on_error="ignore")
        results = {index: result for reply in replies.values() for index, result in reply.items()}
        self._homes.clear()
        self._homes.update({index: worker for worker, reply in replies.items() for index in reply})
        return [results[i] for i in range(len(calls))] if len(results) == len(calls) else None

    def _total(self, function: Callable[..., Any], calls: list[list[Any]]) -> Any:
        if len(calls) <= FAN_IN and (results := self._directly(function, calls)) is not None:
            return add(results)
        futures = self._submit(function, calls)
        while len(futures) > FAN_IN:  # So that the client holds few results, however many blocks.
            groups = [futures[i : i + FAN_IN] for i in range(0, len(futures), FAN_IN)]
            futures = self._submit(_add, groups)
        return add(self.client.gather(futures))

    def map(self, function: Callable[..., Any], *args: Any) -> Beside:
        return Beside(self._submit(partial(_call, function), self._calls(args)))

    def sum(self, function: Callable[..., Any], *args: Any) -> Any:
        return self._total(partial(_call, function), self._calls(args))

    def map_sum(self, function: Callable[..., tuple[Any, Any]], *args: Any) -> tuple[Beside, Any]:
        results = self._submit(partial(_call_split, function), self._calls(args))
        return Beside(results), self._total(_summand, [[result] for result in results])

    def derive(self, function: Callable[..., Any], *args: Any) -> "ClusterBlocks":
        return ClusterBlocks(self.client, self.map(function, *args).parts, self._homes)

    def stream(self, function: Callable[..., Any]) -> Iterator[Any]:
        return (
            self.client.submit(_call, function, part, pure=False).result() for part in self.parts
        )


def _piece(read: TableReader, X: Any, y: Any, sample_weight: Any) -> Piece:
    X = as_matrix(X)
    return X, read(y, X.shape[0]), as_weights(sample_weight, X.shape[0])


def as_rows(X: Any) -> Any:
    """A Dask array, or a Dask frame as one. Nothing is computed."""
    if hasattr(X, "numblocks"):
        return X
    if X.ndim != 2:
        raise ValueError("X must have rows and columns, but it is a single column.")
    if text := [repr(name) for name, dtype in X.dtypes.items() if dtype.kind not in "biuf"]:
        raise ValueError(f"These columns of X do not hold numbers: {', '.join(text)}.")
    dtype = np.float32 if (X.dtypes == np.float32).all() else np.float64
    return X.astype(dtype).to_dask_array()


def _column(values: Any) -> Any:
    if not is_dask(values) or hasattr(values, "numblocks"):
        return dask.array.asarray(values if is_dask(values) else np.asarray(values))
    return values.map_partitions(np.asarray)


def _table_parts(Y: Any, sizes: tuple[int, ...]) -> list[Any]:
    """A table of labels, cut into so many rows each."""
    if is_dask(Y):
        Y = as_rows(Y) if Y.ndim == 2 else _column(Y)
        Y = Y.compute_chunk_sizes() if np.isnan(Y.shape[0]) else Y
    else:
        Y = Y.tocsr() if is_sparse(Y) else np.asarray(Y)
    if Y.ndim != 2 or Y.shape[0] != sum(sizes):
        raise ValueError(f"X has {sum(sizes)} rows, but y has the shape {Y.shape}.")
    if is_dask(Y):
        return list(Y.rechunk((sizes, -1)).to_delayed()[:, 0])
    ends = pairwise(np.cumsum([0, *sizes]))
    return [dask.delayed(Y[start:stop], traverse=False) for start, stop in ends]


def delayed_pieces(
    X: Any, y: Any, sample_weight: Any, read: TableReader | None = None
) -> list[Any]:
    """With `read`, y is a table."""
    X = as_rows(X)
    if X.ndim != 2:
        raise ValueError(f"X must have rows and columns, but its shape is {X.shape}.")
    X = (X.compute_chunk_sizes() if np.isnan(X.shape[0]) else X).rechunk({1: -1})

    def aligned(values: Any, name: str) -> Any:
        if values is None:
            return [None] * X.numblocks[0]
        values = _column(values)
        values = values.compute_chunk_sizes() if np.isnan(values.shape[0]) else values
        if values.shape != X.shape[:1]:
            raise ValueError(f"X has {X.shape[0]} rows, but {name} has the shape {values.shape}.")
        return values.rechunk(X.chunks[:1]).to_delayed()

    if read is None:
        require_one_column(y)
    labels = aligned(y, "y") if read is None else _table_parts(y, X.chunks[0])
    parts = zip(X.to_delayed()[:, 0], labels, aligned(sample_weight, "sample_weight"), strict=True)
    return [dask.delayed(partial(_piece, read or as_labels))(*part) for part in parts]


def from_arrays(
    X: Any, y: Any, sample_weight: Any, read: TableReader | None = None
) -> ClusterBlocks:
    try:
        client = distributed.get_client()
    except ValueError:
        raise ValueError(
            "Dask arrays need a running client: create a distributed.Client() first."
        ) from None
    return ClusterBlocks(
        client, client.compute(delayed_pieces(X, y, sample_weight, read), optimize_graph=False)
    )


def connect(address: str) -> Any:
    try:
        return distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"No Dask scheduler answers at {address}: {error}") from None


def from_loaders(client: Any, loaders: Sequence[Callable[[], Piece]]) -> ClusterBlocks:
    return ClusterBlocks(client, [client.submit(load, pure=False) for load in loaders])
