"""A dataset whose rows come in pieces that are never all in this process at once."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from mmap import ACCESS_READ, ALLOCATIONGRANULARITY, mmap
from tempfile import TemporaryFile, gettempdir
from typing import IO, Any

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import host_rows, is_sparse, stacked
from separatrix.data.block import Block
from separatrix.data.blocks import Beside, Blocks, LocalBlocks, make_block
from separatrix.data.checks import ClassWeight, array_chunks, census, choose_classes, encode
from separatrix.data.dataset import Dataset, surveyed
from separatrix.data.soft import SoftLabels

Piece = tuple[Matrix, Array, Array]  # Rows, labels and weights.
_latest = threading.local()


def _fits_single(X: Array) -> bool:
    with np.errstate(over="ignore"):
        return all((part.astype(np.float32) == part).all() for part in np.array_split(X, 16))


class SpilledRows:
    """Rows in a scratch file. Each thread maps only the piece that it is reading."""

    device, ndim = "cpu", 2

    def __init__(self, file: IO[bytes], X: Array) -> None:
        X = X.astype(np.float32) if X.itemsize > 4 and _fits_single(X) else X
        self._file, self.shape, self.dtype = file, X.shape, X.dtype
        self._offset = file.seek(-(-file.tell() // ALLOCATIONGRANULARITY) * ALLOCATIONGRANULARITY)
        file.write(np.ascontiguousarray(X).data if X.size else b"\0")
        file.flush()

    def __getitem__(self, key: Any) -> Array:
        if getattr(_latest, "owner", None) is not self:
            size = max(self.shape[0] * self.shape[1] * self.dtype.itemsize, 1)
            memory = mmap(self._file.fileno(), size, access=ACCESS_READ, offset=self._offset)
            _latest.rows, _latest.owner = np.ndarray(self.shape, self.dtype, memory), self
        return _latest.rows[key]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self[...], dtype, copy=copy)


def _census(piece: Piece) -> list[tuple[Any, ...]]:
    X, labels, weights = piece
    classes, _, totals = census(labels, weights)
    return [(classes, totals, X.shape, is_sparse(X), isinstance(labels, SoftLabels))]


def _encoded(piece: Piece, classes: Array, factors: Array | None) -> Piece:
    return piece[0], *encode(piece[1], piece[2], classes, factors)


def _block(piece: Piece) -> Block:
    return make_block(*piece)


def _facts(piece: Piece) -> list[tuple[Array, Array]]:
    return [piece[1:]]


def _chosen(piece: Piece, rows: Array) -> list[Matrix]:
    return [host_rows(piece[0][rows])]


def _whole(piece: Piece) -> Piece:
    return piece


@dataclass(frozen=True)
class PieceDataset(Dataset):
    pieces: Any = None  # Blocks of Piece, with class numbers for labels.
    sizes: Sequence[int] = ()

    def row_facts(self) -> tuple[Array, Array]:
        labels, weights = zip(*self.pieces.sum(_facts), strict=True)
        return np.concatenate(labels), np.concatenate(weights)

    def rows(self, numbers: Array) -> Matrix:
        starts, order = np.cumsum([0, *self.sizes]), np.argsort(numbers)
        groups = np.split(numbers[order], np.searchsorted(numbers[order], starts[1:-1]))
        parts = self.pieces.sum(
            _chosen, Beside([g - start for g, start in zip(groups, starts, strict=False)])
        )
        return stacked(parts)[np.argsort(order)]


def piece_dataset(
    raw: Blocks, class_weight: ClassWeight = None, names: Sequence[str] | None = None
) -> Dataset:
    """Only labels' totals and columns' ranges come to this process."""
    labels, totals, shapes, sparse, soft = zip(*raw.sum(_census), strict=True)
    if not sum(shape[0] for shape in shapes):
        raise ValueError("The data has no rows.")
    if any(soft):  # Every piece has all the classes, in the order of its columns.
        found, weights = labels[0], np.sum(totals, axis=0)
    else:
        found, inverse = np.unique(
            np.concatenate([part for part in labels if len(part)]), return_inverse=True
        )
        weights = np.bincount(inverse, np.concatenate(totals))
    classes, weights, factors = choose_classes(found, weights, class_weight, shapes[0][1])
    pieces = raw.derive(_encoded, classes, factors)

    def chunks() -> Iterator[Piece]:
        for piece in pieces.stream(_whole):
            yield from array_chunks(*piece)()

    return surveyed(
        pieces.derive(_block),
        chunks,
        PieceDataset,
        classes=classes,
        all_classes=found,
        totals=weights,
        class_weight=factors,
        is_sparse=any(sparse),
        names=names,
        pieces=pieces,
        sizes=[shape[0] for shape in shapes],
    )


def streamed(loaders: Iterable[Callable[[], Piece]]) -> Blocks:
    """Decode each piece once, to a scratch file. Only its labels and weights stay in memory."""
    file = TemporaryFile()  # noqa: SIM115 - it lasts as long as the blocks do.
    pieces: list[Any] = []
    for load in loaders:
        X, labels, weights = load()
        try:
            pieces.append((SpilledRows(file, X), labels, weights))
        except OSError as error:
            raise OSError(error.errno, error.strerror, gettempdir()) from None
        del X  # Before the next is read.
    return LocalBlocks(pieces, can_copy=False)
