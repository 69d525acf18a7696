"""Checked training data: blocks, classes and the few column facts that solvers ask for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from separatrix.certificate import Array, Chunks, Matrix
from separatrix.data.arrays import (
    canonical_csr,
    host_rows,
    is_device_array,
    is_mapped,
    is_sparse,
    namespace,
    to_host,
)
from separatrix.data.block import Block
from separatrix.data.blocks import Blocks, Largest, LocalBlocks, split
from separatrix.data.threads import slices
from separatrix.errors import MAX_CLASSES, MAX_COEFFICIENTS, MAX_FEATURES, MAX_MAGNITUDE

ClassWeight: TypeAlias = Mapping[Any, float] | str | None
CHUNK_ENTRIES = 1 << 20
SMALL_MAP = 64 << 20  # Bytes. joblib maps even small arrays, and those are best treated as memory.
FAR_FROM_ZERO = 16  # In ranges of the column. From 1.5 up, subtracting the middle is exact.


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
    low: Array
    high: Array
    is_sparse: bool
    shift: Array | None = None
    names: Sequence[str] | None = None
    # In this process only: the caller's matrix, and a class and weight for each of its rows.
    X: Matrix = None
    labels: Any = None
    weights: Any = None

    @property
    def n_features(self) -> int:
        return len(self.low)

    @property
    def width(self) -> int:
        return self.n_features + 1

    @property
    def total_weight(self) -> float:
        return float(self.totals.sum())

    @property
    def in_memory(self) -> bool:
        return self.X is not None and self.blocks.can_copy and not is_device_array(self.X)

    @cached_property
    def reach(self) -> Array:
        """The largest magnitude in each column as the blocks present it, intercept included."""
        shift = 0.0 if self.shift is None else self.shift
        return np.append(np.maximum(abs(self.low - shift), abs(self.high - shift)), 1.0)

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

    def own_weights(self, rows: Array) -> Array:
        """Row weights without the class weights."""
        return self.weights[rows] / (
            1 if self.class_weight is None else self.class_weight[self.labels[rows]]
        )

    def fold(self, train: Array, test: Array) -> tuple["Dataset", Blocks]:
        """Rows to fit, whose weights take in the class weights, and rows to score."""
        labels, weights = self.classes[self.labels[train]], self.weights[train]
        return (
            dataset(take_rows(self.X, train), labels, weights, names=self.names),
            split(take_rows(self.X, test), self.labels[test], self.own_weights(test)),
        )

    def folds(self, count: int) -> Iterator[tuple["Dataset", Blocks]]:
        """Stratified folds: the rows of each class are dealt out in turn."""
        if not self.in_memory:
            return (self._block_fold(f, count) for f in range(count))
        used = np.flatnonzero(self.weights)
        places = deal(self.labels[used], count)
        return (self.fold(used[places != f], used[places == f]) for f in range(count))

    def _block_fold(self, fold: int, count: int) -> tuple["Dataset", Blocks]:
        train = self.blocks.derive(_dealt, fold, count, False, None)
        totals = train.sum(_class_totals, len(self.classes))
        if not totals.all():
            raise ValueError(
                f"Class {self.classes.tolist()[totals.argmin()]!r} "
                "has too few rows to cross-validate."
            )

        def chunks() -> Iterator[tuple[Matrix, Array, Array]]:
            for piece in train.stream(_fetched):
                yield from array_chunks(*piece)()

        known: Any = {"classes": self.classes, "class_weight": None, "is_sparse": self.is_sparse}
        test = self.blocks.derive(_dealt, fold, count, True, self.class_weight)
        return surveyed(train, chunks, totals=totals, **known), test


def _dealt(block: Block, fold: int, count: int, is_test: bool, class_weight: Array | None) -> Block:
    rows = np.flatnonzero((deal(to_host(block.labels), count) == fold) == is_test)
    chosen = block.select(block.xp.asarray(rows, device=block.labels.device))
    return replace(chosen, weights=_own_weights(chosen, class_weight))


def _class_totals(block: Block, k: int) -> Array:
    return np.bincount(to_host(block.labels), to_host(block.weights), k)


def _fetched(block: Block) -> tuple[Matrix, Array, Array]:
    return block.matrix(), to_host(block.labels), to_host(block.weights)


def _own_weights(block: Block, class_weight: Array | None) -> Matrix:
    if class_weight is None:
        return block.weights
    return block.weights / block.pick(block.put(class_weight), block.labels)


def deal(labels: Array, count: int) -> Array:
    places = np.empty(len(labels), dtype=int)
    places[np.argsort(labels, kind="stable")] = np.arange(len(labels)) % count
    return places


def take_rows(X: Matrix, rows: Array) -> Matrix:
    if not is_device_array(X):
        return X[rows]
    xp = namespace(X)
    return xp.take(X, xp.asarray(rows, device=X.device), axis=0)


def _moments(block: Block, class_weight: Array | None) -> tuple[Array, Array]:
    weights = _own_weights(block, class_weight)
    return block.rmatmul(weights), block.squares(weights[:, None])[:, 0]


def _shifted(block: Block, shift: Array) -> Block:
    return block.shifted(shift)


def as_matrix(X: Any) -> Matrix:
    """X as a two-dimensional numeric array, without a copy where one can be avoided."""
    if is_sparse(X) and X.ndim == 2:
        X = canonical_csr(X)
    elif not is_device_array(X):
        X = np.asarray(X)
        if X.dtype.kind == "c":
            raise ValueError("Complex data not supported.")
        X = X if X.dtype.kind in "fiub" else X.astype(float)
    if X.ndim != 2:
        raise ValueError(f"X must have rows and columns, but its shape is {tuple(X.shape)}.")
    return X


def as_labels(y: Any, n_rows: int) -> Array:
    labels = to_host(y)
    labels = labels[:, 0] if labels.ndim == 2 and labels.shape[1] == 1 else labels
    if labels.shape != (n_rows,):
        raise ValueError(f"X has {n_rows} rows, but y has the shape {labels.shape}.")
    if labels.dtype.kind == "f":
        absent = ~np.isfinite(labels)
    elif labels.dtype.kind == "O":
        absent = np.array([label is None or str(label != label) != "False" for label in labels])
    else:
        return labels
    if absent.any():
        raise ValueError(f"Input y contains NaN or infinity: row {absent.argmax()} has no label.")
    return labels


def as_weights(sample_weight: Any, n_rows: int) -> Array:
    if sample_weight is None:
        return np.ones(n_rows)
    weights = to_host(sample_weight).astype(float)
    weights = np.full(n_rows, weights) if weights.ndim == 0 else weights
    if weights.shape != (n_rows,):
        raise ValueError(f"X has {n_rows} rows, but sample_weight has the shape {weights.shape}.")
    bad = ~(np.isfinite(weights) & (weights >= 0))
    if bad.any():
        row = bad.argmax()
        raise ValueError(
            f"Row {row} has the weight {weights[row]}, but a weight "
            "must be finite and not negative."
        )
    return weights


def class_factors(class_weight: ClassWeight, classes: Array, totals: Array) -> Array | None:
    if class_weight is None:
        return None
    if isinstance(class_weight, Mapping):
        known = classes.tolist()
        strangers = [label for label in class_weight if label not in known]
        if strangers and any(label not in class_weight for label in known):
            raise ValueError(f"class_weight names {strangers[0]!r}, which is not a class in y.")
        factors = np.array([class_weight.get(label, 1.0) for label in known], dtype=float)
        if not (np.isfinite(factors) & (factors >= 0)).all():
            raise ValueError("Each class_weight must be finite and not negative.")
        return factors
    if class_weight != "balanced":
        raise ValueError(f"class_weight must be a dict, 'balanced' or None, not {class_weight!r}.")
    return totals.sum() / (np.count_nonzero(totals) * np.where(totals > 0, totals, np.inf))


def choose_classes(
    classes: Array, totals: Array, class_weight: ClassWeight, n_features: int
) -> tuple[Array, Array, Array | None]:
    """The classes that carry weight, with their totals and class weights."""
    if not totals.any():
        raise ValueError("Every sample weight is zero, so there is nothing to fit.")
    factors = class_factors(class_weight, classes, totals)
    totals = totals if factors is None else totals * factors
    kept = totals > 0
    k = int(kept.sum())
    if k < 2:
        only = f"only one class, {classes[kept].tolist()[0]!r}" if k else "no class with any weight"
        raise ValueError(f"The data has {only}, and a classifier needs at least two.")
    if k > MAX_CLASSES:
        raise ValueError(
            f"The labels take {k:,} distinct values, past the limit of {MAX_CLASSES:,} classes."
        )
    if n_features > MAX_FEATURES or k * n_features > MAX_COEFFICIENTS:
        raise ValueError(
            f"{n_features:,} features and {k:,} classes are past the limits of "
            f"{MAX_FEATURES:,} features and {MAX_COEFFICIENTS:,} coefficients."
        )
    return classes[kept], totals[kept], None if factors is None else factors[kept]


def encode(
    labels: Array, weights: Array, classes: Array, factors: Array | None
) -> tuple[Array, Array]:
    """Class numbers and final weights. A label outside `classes` gets -1 and no weight."""
    numbers = {label: number for number, label in enumerate(classes.tolist())}
    distinct, inverse = np.unique(labels, return_inverse=True)
    codes = np.array([numbers.get(label, -1) for label in distinct.tolist()], np.int64)[inverse]
    if factors is not None:
        weights = weights * factors[codes]
    return codes, weights if (codes >= 0).all() else np.where(codes >= 0, weights, 0.0)


def row_chunks(X: Matrix, outputs: int = 1) -> Iterator[tuple[slice, Matrix]]:
    """The rows as float64 on the host, a few megabytes at a time."""
    per_row = X.nnz / max(X.shape[0], 1) / 8 if is_sparse(X) else X.shape[1]
    for part in slices(X.shape[0], min(int(CHUNK_ENTRIES / max(per_row, outputs)), 1 << 16)):
        yield part, host_rows(X[part, :])


def array_chunks(X: Matrix, codes: Array, weights: Array) -> Chunks:
    return lambda: ((rows, codes[part], weights[part]) for part, rows in row_chunks(X))


def reject_bad_values(X: Matrix, start: int = 0, names: Sequence[str] | None = None) -> None:
    """Raise an error that names the first cell which is not an ordinary number."""
    for part, rows in row_chunks(X):
        values = rows.data if is_sparse(rows) else rows.ravel()
        if values.size and not max(values.max(), -values.min()) <= MAX_MAGNITUDE:
            place = int(np.argmin(abs(values) <= MAX_MAGNITUDE))
            if is_sparse(rows):
                row, column = np.searchsorted(rows.indptr, place, "right") - 1, rows.indices[place]
            else:
                row, column = divmod(place, rows.shape[1])
            value = values[place]
            what = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else None
            what = what or f"{value:g}, past the limit of {MAX_MAGNITUDE:g},"
            where = column if names is None else repr(names[column])
            raise ValueError(
                f"Input X contains {what} in row {start + part.start + row}, column {where}."
            )


def _survey(block: Block) -> tuple[Any, ...]:
    low, high = block.ranges()
    least = float(block.xp.min(block.weights)) if block.n_rows else np.inf
    entries = block.X.nnz if is_sparse(block.X) else block.n_rows * (block.width - 1)
    return Largest(-low), Largest(high), Largest(-least), block.n_rows, entries


def surveyed(
    blocks: Blocks, chunks: Chunks, kind: type[Dataset] = Dataset, **known: Any
) -> Dataset:
    """Complete a dataset with one pass over its blocks, which also finds bad values."""
    low, high, least, n_used, n_entries = blocks.sum(_survey)
    if not np.maximum(low.value, high.value).max() <= MAX_MAGNITUDE:
        start = 0
        for rows, _, _ in chunks():
            reject_bad_values(rows, start, known.get("names"))
            start += rows.shape[0]
    return kind(
        blocks,
        chunks,
        n_used=n_used,
        n_entries=n_entries,
        least_weight=-least.value,
        low=-low.value,
        high=high.value,
        **known,
    )


def dataset(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    class_weight: ClassWeight = None,
    names: Sequence[str] | None = None,
) -> Dataset:
    """Check rows held by this process. Call it inside `own_threads`."""
    X = as_matrix(X)
    n, d = X.shape
    if n == 0 or d == 0:
        raise ValueError(f"The data has no {'rows' if n == 0 else 'feature columns'}.")
    labels, weights = as_labels(y, n), as_weights(sample_weight, n)
    classes, inverse = np.unique(labels, return_inverse=True)
    chosen, totals, factors = choose_classes(
        classes, np.bincount(inverse, weights), class_weight, d
    )
    if len(chosen) == len(classes) and factors is None:
        codes = inverse.astype(np.int64)
    else:
        codes, weights = encode(labels, weights, chosen, factors)
    if not weights.all():  # The survey skips these rows.
        reject_bad_values(X, names=names)
    blocks: LocalBlocks = split(
        X, codes, weights, len(chosen) - 1, not (is_mapped(X) and X.nbytes > SMALL_MAP)
    )
    return surveyed(
        blocks,
        array_chunks(X, codes, weights),
        classes=chosen,
        totals=totals,
        class_weight=factors,
        is_sparse=is_sparse(X),
        names=names,
        X=X,
        labels=codes,
        weights=weights,
    )
