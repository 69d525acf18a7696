"""Checked training data: blocks, classes and the few column facts that solvers ask for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from separatrix.certificate import Array, Chunks, Matrix
from separatrix.data.arrays import (
    dense,
    host_rows,
    is_device_array,
    is_mapped,
    is_sparse,
    stacked,
    to_host,
)
from separatrix.data.block import Block
from separatrix.data.blocks import Blocks, Largest, LocalBlocks, split
from separatrix.data.checks import (
    ClassWeight,
    array_chunks,
    as_labels,
    as_matrix,
    as_weights,
    census,
    choose_classes,
    encode,
    is_ordinary,
    reject_bad_values,
    take_rows,
)
from separatrix.data.copies import Repeats, row_keys
from separatrix.data.scaling import Scaling
from separatrix.data.soft import SoftLabels, copies_of, top_classes, unweighted
from separatrix.forking import cached_property

SMALL_MAP = 64 << 20  # Bytes. joblib maps even small arrays, and those are best treated as memory.
ENTRIES_TO_FILL = 8  # With this many for each column, the empty ones are a small part of the cost.
DENSE_FROM = 0.22  # The share of non-zeros at which vector loops overtake scattered reads.
FAR_FROM_ZERO = 16  # In ranges of the column. From 1.5 up, subtracting the middle is exact.


@dataclass(frozen=True)
class ColumnKind:
    """What the numbers in a column stand for."""

    has_levels: bool = False
    codes: tuple[float, ...] = ()  # These are no amounts, such as 99 for a refusal to answer.


@dataclass(frozen=True)
class Dataset:
    blocks: Blocks  # The rows of positive weight, less `shift`.
    chunks: Chunks  # Every row as given, with class weights applied.
    classes: Array
    totals: Array  # The weight of each class.
    class_weight: Array | None
    n_used: int
    n_entries: int
    least_weight: float
    n_features: int
    ranges: Callable[
        [], tuple[Array, Array]
    ]  # Found on first use: the columns may be mostly empty.
    is_sparse: bool
    shift: Array | None = None
    names: Sequence[str] | None = None
    all_classes: Any = None  # With those that have no weight, where the labels were all seen.
    n_empty: int = 0  # Columns that have been left out.
    scaling: Scaling | None = None  # What has been done to the user's columns.
    is_soft: bool = False  # Then labels are shares, here and in the blocks and chunks.
    # In this process only: the caller's matrix, and a class and weight for each of its rows.
    X: Matrix = None
    labels: Any = None
    weights: Any = None
    offset: Any = None  # Added to the scores: one column for two classes, or one for each.
    groups: Array | None = None  # For a fit's own folds: rows that share a number stay together.
    kinds: Sequence[ColumnKind] = ()  # Of each feature, where they are a table's own columns.

    @property
    def low(self) -> Array:
        return self.ranges()[0]

    @property
    def high(self) -> Array:
        return self.ranges()[1]

    @property
    def width(self) -> int:
        return self.n_features + 1

    @property
    def total_weight(self) -> float:
        return float(self.totals.sum())

    @property
    def own_totals(self) -> Array:
        """The weight of each class, without the class weights."""
        return self.totals / (1 if self.class_weight is None else self.class_weight)

    @property
    def in_memory(self) -> bool:
        return self.X is not None and self.blocks.can_copy and not is_device_array(self.X)

    @cached_property
    def reach(self) -> Array:
        """The largest magnitude in each column as the blocks present it, intercept included."""
        if self.shift is None:
            return self.given_reach
        return np.append(np.maximum(self.shift - self.low, self.high - self.shift), 1.0)

    @cached_property
    def given_reach(self) -> Array:
        return np.append(np.maximum(-self.low, self.high), 1.0)

    @cached_property
    def suits_single(self) -> bool:
        """Whether products of the entries and weights stay within float32's range."""
        reach = self.reach[self.reach > 0]
        return bool(reach.max() < 1e6 and reach.min() > 1e-9 and self.least_weight > 1e-9)

    @property
    def stays_sparse(self) -> bool:
        """Whether a compiled solver is better off without a dense copy."""
        return self.is_sparse and self.n_entries < DENSE_FROM * self.n_used * self.n_features

    def used_rows(self, keeps_single: bool = False) -> tuple[Matrix, Array, Array]:
        """What the blocks hold, in one piece and in float64, for data in memory."""
        X, used = self.X, np.flatnonzero(self.weights)
        if self.shift is not None or len(used) < len(self.weights):
            X = stacked([rows for rows, _, _ in self.blocks.stream(fetched)])
        if not (self.stays_sparse or (keeps_single and X.dtype == np.float32)):
            X = dense(X).astype(float, copy=False)
        return X, self.labels[used], self.weights[used]

    def without_empty_columns(self) -> tuple["Dataset", Array | None]:
        """The data on the columns that hold entries, and those; unless that saves little."""
        X, d = self.X, self.n_features
        if not (self.is_sparse and self.in_memory) or X.nnz > ENTRIES_TO_FILL * d:
            return self, None
        places = np.zeros(d, X.indices.dtype)  # Pages that stay untouched cost nothing.
        places[X.indices] = places[0] = 1
        columns = np.flatnonzero(places)
        if 2 * len(columns) > d:
            return self, None
        places[columns] = np.arange(len(columns))
        X = type(X)((X.data, places[X.indices], X.indptr), (X.shape[0], len(columns)))
        return self._on_columns(X, columns), columns

    def _on_columns(self, X: Matrix, columns: Array) -> "Dataset":
        d, scaling = self.n_features, self.scaling
        return surveyed(
            split(X, self.labels, self.weights, len(self.classes) - 1),
            array_chunks(X, self.labels, self.weights),
            **{name: getattr(self, name) for name in ("classes", "totals", "class_weight")},
            is_sparse=True, n_empty=d - len(columns), X=X, labels=self.labels, weights=self.weights,
            offset=self.offset,
            scaling=scaling and Scaling(scaling.centre[columns], scaling.scale[columns]),
        )  # fmt: skip

    def name(self, column: int) -> str:
        return f"column {column}" if self.names is None else str(self.names[column])

    def require_memory(self, method: str) -> None:
        if self.X is None or is_device_array(self.X):
            raise ValueError(
                f"{method} needs the rows in memory, as a NumPy array or a SciPy sparse matrix."
            )

    def centred(self) -> "Dataset":
        """Move columns such as timestamps to zero, which a free intercept absorbs.

        Such a column holds no zero, so sparse rows stay as sparse.
        """
        middle = self.low / 2 + self.high / 2
        far = abs(middle) > FAR_FROM_ZERO * (self.high - self.low)
        if self.shift is not None or not far.any():
            return self
        shift = np.where(far, middle, 0.0)
        return replace(self, blocks=self.blocks.derive(_shifted, shift), shift=shift)

    def to_user(self, theta: Array) -> Array:
        """Parameters for the blocks, one column a score, as rows for the unshifted data."""
        rows = theta.T.copy()
        if self.shift is not None:
            rows[..., -1] -= rows[..., :-1] @ self.shift
        return rows

    def from_user(self, rows: Array) -> Array:
        theta = rows.T.astype(float, order="C")
        if self.shift is not None:
            theta[-1] += self.shift @ theta[:-1]
        return theta

    def moments(self) -> tuple[Array, Array]:
        """Each column's mean and variance under the row weights, class weights aside."""
        data = self.centred()
        first, second = data.blocks.sum(_moments, self.class_weight)
        mean = first[:-1] / first[-1]
        variance = np.maximum(second[:-1] / first[-1] - mean**2, 0) * (self.high > self.low)
        return mean + (0 if data.shift is None else data.shift), variance

    def row_facts(self) -> tuple[Array, Array]:
        """The class number and the weight of every row."""
        return self.labels, self.weights

    def y(self, rows: Array | slice = slice(None)) -> Array | SoftLabels:
        """Some rows' labels, as `dataset` takes them."""
        labels = self.labels[rows]
        return SoftLabels(self.classes, labels) if self.is_soft else self.classes[labels]

    def with_hard_labels(self) -> "Dataset":
        """In memory, with a copy of each row for each class that has a share of it."""
        if not self.is_soft:
            return self
        rows, labels, weights = copies_of(*self.row_facts())
        X = self.rows(rows)
        data = dataset(X, labels, weights, names=self.names)
        return replace(data, classes=self.classes, all_classes=self.classes)

    def rows(self, numbers: Array) -> Matrix:
        """A float64 copy of some rows, on the host."""
        return host_rows(take_rows(self.X, numbers))

    def two_sides(self, positive: int, negative: int | None) -> "Dataset":
        """One class against another, or against the rest. Rows keep their numbers."""
        labels, weights = self.row_facts()
        X = self.rows(np.arange(len(labels))) if self.X is None else self.X
        if negative is None:
            return dataset(X, labels == positive, weights, names=self.names)
        weights = weights * np.isin(labels, (positive, negative))
        return dataset(X, self.classes[labels], weights, names=self.names)

    def reweighted(self, weights: Array) -> "Dataset":
        """The same rows in memory, whose classes must all keep some weight."""
        blocks = split(self.X, self.labels, weights, len(self.classes) - 1)
        totals, used = (
            np.bincount(self.labels[weights > 0], weights[weights > 0]),
            int(np.count_nonzero(weights)),
        )
        chunks = array_chunks(self.X, self.labels, weights)
        return replace(
            self,
            blocks=blocks,
            chunks=chunks,
            totals=totals,
            n_used=used,
            weights=weights,
            shift=None,
        )

    def own_weights(self, rows: Array) -> Array:
        """Row weights without the class weights."""
        return unweighted(self.labels[rows], self.weights[rows], self.class_weight)[1]

    @cached_property
    def counts(self) -> Array | None:
        """The row weights, if this is a table of counts."""
        if self.is_soft:
            return None
        weights = self.own_weights(np.arange(len(self.weights)))
        if not 1 + 1e-9 < weights.max() < 2**40:
            return None
        is_table = Repeats.of(row_keys(self.X), self.labels, weights).is_table_of_counts
        return np.rint(weights).astype(np.int64) if is_table else None

    @cached_property
    def copies(self) -> Array | None:
        """A number that equal rows share, if some are copies of one observation."""
        used, keys = np.flatnonzero(self.weights), row_keys(self.X)
        found = Repeats.of(keys[used], top_classes(self.labels[used]), self.own_weights(used))
        return (
            np.unique(keys, return_inverse=True)[1]
            if found.has_copies and self.counts is None
            else None
        )


def fetched(block: Block) -> tuple[Matrix, Array, Array]:
    return block.matrix(), to_host(block.labels), to_host(block.weights)


def weights_without(block: Block, class_weight: Array | None) -> Matrix:
    if class_weight is None:
        return block.weights
    if block.is_soft:
        return block.weights * (block.labels @ block.put(1 / class_weight))
    return block.weights / block.pick(block.put(class_weight), block.labels)


def _moments(block: Block, class_weight: Array | None) -> tuple[Array, Array]:
    weights = weights_without(block, class_weight)
    return block.rmatmul(weights), block.squares(weights[:, None])[:, 0]


def _shifted(block: Block, shift: Array) -> Block:
    return block.shifted(shift)


def _ranges(block: Block) -> tuple[Largest, Largest]:
    low, high = block.ranges()
    return Largest(-low), Largest(high)


def _survey(block: Block) -> tuple[Any, ...]:
    least = float(block.xp.min(block.weights)) if block.n_rows else np.inf
    entries = block.X.nnz if is_sparse(block.X) else block.n_rows * (block.width - 1)
    is_bad = is_sparse(block.X) and not is_ordinary(block.X.data)
    return Largest(-least), Largest(block.width - 1), block.n_rows, entries, is_bad, block.is_soft


def surveyed(
    blocks: Blocks, chunks: Chunks, kind: type[Dataset] = Dataset, **known: Any
) -> Dataset:
    """Complete a dataset with one pass over its blocks, which also finds bad values."""

    @cache
    def ranges() -> tuple[Array, Array]:
        low, high = blocks.sum(_ranges)
        return -low.value, high.value

    least, d, n_used, n_entries, is_bad, is_soft = blocks.sum(_survey)
    is_whole = known["is_sparse"] and known.get("X") is not None  # Pieces may be of both kinds.
    if is_bad or not (is_whole or all(map(is_ordinary, ranges()))):
        start = 0
        for rows, _, _ in chunks():
            reject_bad_values(rows, start, known.get("names"))
            start += rows.shape[0]
    facts = {"n_used": n_used, "n_entries": n_entries, "least_weight": -least.value}
    known["is_soft"] = bool(is_soft)
    return kind(blocks, chunks, n_features=int(d.value), ranges=ranges, **facts, **known)


def has_room_to_copy(X: Matrix) -> bool:
    return not (is_mapped(X) and X.nbytes > SMALL_MAP)


def dataset(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    class_weight: ClassWeight = None,
    names: Sequence[str] | None = None,
) -> Dataset:
    """Check rows held by this process."""
    X = as_matrix(X)
    n, d = X.shape
    if n == 0 or d == 0:
        raise ValueError(f"The data has no {'rows' if n == 0 else 'feature columns'}.")
    labels, weights = as_labels(y, n), as_weights(sample_weight, n)
    classes, codes, totals = census(labels, weights)
    chosen, totals, factors = choose_classes(classes, totals, class_weight, d)
    if len(chosen) < len(classes) or factors is not None:
        codes, weights = encode(labels, weights, chosen, factors)
    if not weights.all():  # The survey skips these rows.
        reject_bad_values(X, names=names)
    blocks: LocalBlocks = split(X, codes, weights, len(chosen) - 1, has_room_to_copy(X))
    return surveyed(
        blocks,
        array_chunks(X, codes, weights),
        classes=chosen,
        all_classes=classes,
        totals=totals,
        class_weight=factors,
        is_sparse=is_sparse(X),
        names=names,
        X=X,
        labels=codes,
        weights=weights,
    )
