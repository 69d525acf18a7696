"""Rows of an additive model as its solver reads them: an entry of each term's table.

A term costs two bytes a row, and a curve six, however many features it has.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from separatrix.basis import Term
from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import dense, to_host
from separatrix.data.block import Block
from separatrix.data.blocks import Blocks, LocalBlocks
from separatrix.data.pieces import SpilledRows
from separatrix.data.threads import slices
from separatrix.forking import cached_property
from separatrix.native.lookup import FRACTION_UNIT, Lookup

TILE_ROWS = 16_384  # Their cells stay in the cache while each column is read.


@dataclass(frozen=True, eq=False)
class BinnedRows:
    entries: Matrix  # One column a term.
    fractions: Matrix  # One column for each term up to the last curve, in `FRACTION_UNIT`s.
    starts: Array  # Of each term's entries in the joint table.
    labels: Array
    weights: Array

    @classmethod
    def of(cls, terms: Sequence[Term], X: Array, labels: Array, weights: Array) -> "BinnedRows":
        curves = [place for place, term in enumerate(terms) if not term.axes[0].is_stepped]
        entries = np.empty((len(X), len(terms)), np.uint16)
        fractions = np.empty((len(X), max(curves, default=-1) + 1), np.int32)
        for part in slices(len(X), TILE_ROWS):
            cells = np.asfortranarray(X[part], float)
            for place, term in enumerate(terms):
                entries[part, place], shares = term.locate(cells)
                if place < fractions.shape[1]:
                    units = np.rint(shares / FRACTION_UNIT)
                    fractions[part, place] = np.minimum(units, np.iinfo(np.int32).max)
        starts = np.cumsum([0, *(term.size for term in terms)])
        labels, weights = np.ascontiguousarray(labels, np.int64), np.array(weights, float)
        return cls(entries, fractions, starts, labels, weights)

    def _read(self) -> Lookup:
        return Lookup(self.entries[:], self.fractions[:], self.starts, self.labels, self.weights)

    @cached_property
    def _kept(self) -> Lookup:
        return self._read()

    @property
    def lookup(self) -> Lookup:
        """Rows in a scratch file are mapped only while they are read."""
        return self._kept if isinstance(self.entries, np.ndarray) else self._read()

    def take(self, rows: Array, weights: Array) -> "BinnedRows":
        entries, fractions, labels = self.entries[rows], self.fractions[rows], self.labels[rows]
        return BinnedRows(entries, fractions, self.starts, labels, weights)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_kept"}

    def __sizeof__(self) -> int:
        """Tells a cluster's scheduler that these are too heavy to move."""
        return 6 * len(self.labels) * len(self.starts)


def entry_counts(rows: BinnedRows, class_weight: Array | None) -> Array:
    """The weight at each entry of the joint table. A row between two knots goes to the nearer."""
    weights = rows.weights / (1 if class_weight is None else class_weight[rows.labels])
    entries, fractions, counts = rows.entries[:], rows.fractions[:], []
    for place, size in enumerate(np.diff(rows.starts).tolist()):
        own = entries[:, place]
        if place < fractions.shape[1]:
            own = own + (fractions[:, place] > 0.5 / FRACTION_UNIT)
        counts.append(np.bincount(own, weights, size))
    return np.concatenate(counts)


def cells_of(block: Block) -> Array:
    return dense(block.matrix())


def _binned(block: Block, terms: Sequence[Term]) -> BinnedRows:
    return BinnedRows.of(terms, cells_of(block), to_host(block.labels), to_host(block.weights))


def binned(blocks: Blocks, terms: Sequence[Term]) -> Blocks:
    """Beside the blocks; or in a scratch file, if there is no room for a copy of those."""
    if blocks.can_copy:
        return blocks.derive(_binned, terms)
    file = TemporaryFile()  # noqa: SIM115 - it lasts as long as the rows do.
    parts: list[Any] = []
    for block in blocks.parts:
        rows = _binned(block, terms)
        entries, fractions = SpilledRows(file, rows.entries), SpilledRows(file, rows.fractions)
        parts.append(replace(rows, entries=entries, fractions=fractions))
    return LocalBlocks(parts, can_copy=False)
