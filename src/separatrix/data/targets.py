"""Rows with many yes-or-no targets. The table of labels stays as it was given, dense or sparse."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from separatrix.certificate import Array, Chunks, Matrix
from separatrix.data.arrays import is_sparse
from separatrix.data.block import Block
from separatrix.data.blocks import Beside, Blocks, Largest, LocalBlocks, make_block, split
from separatrix.data.checks import (
    CHUNK_ENTRIES,
    as_matrix,
    as_weights,
    reject_bad_values,
    row_chunks,
)
from separatrix.data.dataset import Dataset, dataset, has_room_to_copy, surveyed
from separatrix.data.pieces import Piece, piece_dataset
from separatrix.data.soft import SoftLabels, as_fractions, column_names, shape_of
from separatrix.data.threads import slices
from separatrix.errors import MAX_COEFFICIENTS, MAX_FEATURES

NO_AND_YES = np.arange(2)
TARGETS_AT_ONCE = 64  # About as many as a pass over the rows serves.


def require_table(Y: Any) -> None:
    rows = Y if isinstance(Y, list | tuple) else ()
    is_ragged = len({len(row) for row in rows if hasattr(row, "__len__")}) > 1
    if is_ragged or len(shape_of(Y)) != 2:
        raise ValueError(
            "y must be a table with a column for each target. For one label a row, use "
            "LogisticRegression. For lists of tags, make the table with MultiLabelBinarizer."
        )


def as_targets(Y: Any, n_rows: int) -> Matrix:
    require_table(Y)
    return as_fractions(Y, n_rows)


def has_names_of(targets: Array, Y: Any) -> bool:
    """False only if both name their targets, and differently."""
    names, numbers = targets.tolist(), list(range(len(targets)))
    if names == numbers or not hasattr(Y, "columns"):
        return True
    return column_names(Y).tolist() in (names, numbers)


def by_target(Y: Matrix, rows: Array, targets: Array, dtype: Any = float) -> Array:
    """Part of a table of labels, dense and with one row for each target."""
    if is_sparse(Y):
        return Y[:, targets].astype(dtype).tocsr()[rows].T.toarray(order="C")
    table = np.empty((len(targets), len(rows)), dtype)
    for part in slices(len(rows), CHUNK_ENTRIES // 16 // len(targets)):
        table[:, part] = Y[np.ix_(rows[part], targets)].T
    return table


@dataclass(frozen=True)
class TargetDataset(Dataset):
    """`classes` names the targets, and `totals` has each one's weight of no and of yes.

    A block's labels are the numbers of its rows in its part of `tables`.
    """

    pieces: Any = None  # Blocks of Piece, with tables for labels.
    tables: Any = None  # Beside the blocks.
    is_constant: Any = None  # These two have an entry for each target.
    has_fractions: Any = None

    @property
    def total_weight(self) -> float:
        return float(self.totals[0].sum())

    def _on_columns(self, X: Matrix, columns: Array) -> Dataset:
        return target_dataset(X, self.pieces.parts[0][1], self.weights, self.classes, None)

    def one(self, target: int) -> Dataset:
        """The two-class data of a single target."""
        pieces = self.pieces.derive(_one_target, target, self.has_fractions[target])
        if self.X is None:
            return piece_dataset(pieces, None, self.names)
        ((X, y, weights),) = pieces.parts
        return dataset(X, y, weights, names=self.names)


def _one_target(piece: Piece, target: int, has_fractions: bool) -> tuple[Matrix, Any, Array]:
    X, Y, weights = piece
    (y,) = by_target(Y, np.arange(len(weights)), np.array([target]))
    if has_fractions:
        return X, SoftLabels(NO_AND_YES, np.column_stack([1 - y, y])), weights
    return X, (y > 0).astype(np.int64), weights


def _census(piece: Piece) -> tuple[Any, ...]:
    X, Y, weights = piece
    rows, m = np.flatnonzero(weights), Y.shape[1]
    totals, ends, has_fractions = np.zeros((m, 2)), np.zeros((2, m)), np.zeros(m, bool)
    for part in slices(m, CHUNK_ENTRIES // max(len(rows), 1)):
        yes = by_target(Y, rows, np.arange(m)[part])
        no = 1 - yes
        totals[part] = np.column_stack([no @ weights[rows], yes @ weights[rows]])
        ends[:, part] = -yes.min(axis=1, initial=1), yes.max(axis=1, initial=0)
        has_fractions[part] = np.einsum("ji,ji->j", yes, no) > 0
    return totals, Largest(ends), Largest(has_fractions), X.shape[0], is_sparse(X)


def _shape(piece: Piece) -> Largest:
    return Largest(np.array([piece[0].shape[1], piece[1].shape[1]]))


def _block(piece: Piece) -> Block:
    return make_block(piece[0], np.arange(len(piece[2])), piece[2])


def _table(piece: Piece) -> Matrix:
    return piece[1]


def _whole(piece: Piece) -> Piece:
    return piece


def target_chunks(X: Matrix, Y: Matrix, weights: Array) -> Iterator[Piece]:
    for part, rows in row_chunks(X, TARGETS_AT_ONCE):
        yield rows, Y if rows.shape[0] == X.shape[0] else Y[part], weights[part]


def _facts(pieces: Blocks, targets: Array) -> dict[str, Any]:
    d, m = pieces.sum(_shape).value.tolist()
    if d > MAX_FEATURES or m * d > MAX_COEFFICIENTS:
        raise ValueError(
            f"{d:,} features and {m:,} targets are past the limits of "
            f"{MAX_FEATURES:,} features and {MAX_COEFFICIENTS:,} coefficients."
        )
    totals, ends, has_fractions, n, n_sparse = pieces.sum(_census)
    if n == 0 or d == 0:
        raise ValueError(f"The data has no {'rows' if n == 0 else 'feature columns'}.")
    if not totals.any():
        raise ValueError("Every sample weight is zero, so there is nothing to fit.")
    return {
        "classes": targets,
        "all_classes": targets,
        "totals": totals,
        "class_weight": None,
        "is_sparse": bool(n_sparse),
        "pieces": pieces,
        "is_constant": -ends.value[0] == ends.value[1],
        "has_fractions": has_fractions.value,
    }


def _chunks(pieces: Blocks) -> Chunks:
    return lambda: (chunk for piece in pieces.stream(_whole) for chunk in target_chunks(*piece))


def piece_targets(pieces: Blocks, targets: Array, names: Sequence[str] | None) -> Dataset:
    """For pieces whose tables have been through `as_targets`."""
    facts = _facts(pieces, targets) | {"tables": pieces.map(_table), "names": names}
    return surveyed(pieces.derive(_block), _chunks(pieces), TargetDataset, **facts)


def target_dataset(
    X: Any, Y: Matrix, sample_weight: Any, targets: Array, names: Sequence[str] | None
) -> Dataset:
    """The same for rows held by this process."""
    X = as_matrix(X)
    weights = as_weights(sample_weight, X.shape[0])
    parts: Any = [(X, Y, weights)]
    facts = _facts(LocalBlocks(parts), targets)
    facts |= {"names": names, "X": X, "weights": weights}
    if not weights.all():  # The survey skips these rows.
        reject_bad_values(X, names=names)
    can_copy = has_room_to_copy(X)
    blocks = split(
        X, np.arange(len(weights)), weights, min(len(targets), TARGETS_AT_ONCE), can_copy
    )
    facts["tables"] = Beside([Y] * len(blocks.parts))
    return surveyed(blocks, _chunks(facts["pieces"]), TargetDataset, **facts)
