"""From a user's X, y and weights to checked arrays, or to an error that names the fault."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from separatrix.certificate import Array, Chunks, Matrix
from separatrix.data.arrays import (
    canonical_csr,
    host_rows,
    is_device_array,
    is_sparse,
    namespace,
    to_host,
    unwrapped,
)
from separatrix.data.soft import MANY_TARGETS, SoftLabels, is_table, shape_of
from separatrix.data.threads import slices, team_for
from separatrix.errors import (
    MAX_CLASSES,
    MAX_COEFFICIENTS,
    MAX_FEATURES,
    MAX_MAGNITUDE,
    OneClassError,
)
from separatrix.native.rows import Rows, largest_magnitude, take

ClassWeight: TypeAlias = Mapping[Any, float] | str | None
CHUNK_ENTRIES = 1 << 20
LEAST_LABELS_TO_COUNT = 1000


def as_matrix(X: Any) -> Matrix:
    """X as a two-dimensional numeric array, without a copy where one can be avoided."""
    X = unwrapped(X)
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


def require_one_column(y: Any) -> None:
    if is_table(y):
        raise ValueError(
            f"y should be a 1d array, with one label for each row, but it has the shape "
            f"{shape_of(y)}. {MANY_TARGETS} For soft labels, use LogisticRegression."
        )


def without_label(labels: Array) -> Array:
    if labels.dtype.kind == "O":
        return np.array([label is None or str(label != label) != "False" for label in labels], bool)
    return ~np.isfinite(labels) if labels.dtype.kind == "f" else np.zeros(len(labels), bool)


def as_labels(y: Any, n_rows: int) -> Any:
    """One label for each row. Soft labels have been checked, and stay as they are."""
    if isinstance(y, SoftLabels):
        return y
    require_one_column(y)
    labels = to_host(y)
    labels = labels[:, 0] if labels.ndim == 2 and labels.shape[1] == 1 else labels
    if labels.shape != (n_rows,):
        raise ValueError(f"X has {n_rows} rows, but y has the shape {labels.shape}.")
    if labels.dtype.kind in "fO" and (absent := without_label(labels)).any():
        raise ValueError(f"Input y contains NaN or infinity: row {absent.argmax()} has no label.")
    return labels


def classes_of(labels: Array) -> tuple[Array, Array]:
    """The distinct labels in order, and each row's place among them. Counting beats sorting."""
    if labels.dtype.kind == "i" and len(labels) > LEAST_LABELS_TO_COUNT:
        low, high = int(labels.min()), int(labels.max())
        if high - low <= len(labels):
            offsets = labels.astype(np.int64) - low
            is_present = np.bincount(offsets) > 0
            classes = (np.flatnonzero(is_present) + low).astype(labels.dtype)
            return classes, (np.cumsum(is_present) - 1).take(offsets)
    return np.unique(labels, return_inverse=True)


def census(labels: Array | SoftLabels, weights: Array) -> tuple[Array, Array, Array]:
    """The classes, the labels in terms of their places, and each class's weight."""
    if isinstance(labels, SoftLabels):
        return labels.classes, labels.shares, weights @ labels.shares
    classes, places = classes_of(labels)
    return classes, places.astype(np.int64), np.bincount(places, weights, len(classes))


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


def as_offset(offset: Any, n_rows: int, present: Array) -> Array:
    """One column a score, for those of the classes that are `present` in the fit."""
    values, k = to_host(offset).astype(float), len(present)
    if k == 2 and values.shape in ((), (n_rows,), (n_rows, 1)):
        values = np.column_stack([np.zeros(n_rows), np.broadcast_to(values.ravel(), n_rows)])
    if values.shape != (n_rows, k):
        wanted = (n_rows,) if k == 2 else (n_rows, k)
        raise ValueError(f"offset must have the shape {wanted}, not {values.shape}.")
    if not is_ordinary(values.ravel()):
        raise ValueError("Each offset must be a finite number.")
    values = values[:, present]
    return np.diff(values) if values.shape[1] == 2 else values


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
        message = f"The data has {only}, and a classifier needs at least two."
        raise OneClassError(message, classes if k else (), int(kept.argmax()))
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
    labels: Array | SoftLabels, weights: Array, classes: Array, factors: Array | None
) -> tuple[Array, Array]:
    """Class numbers or shares, and final weights. A label outside `classes` gets -1 and none."""
    if isinstance(labels, SoftLabels):
        return labels.among(classes, weights, factors)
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
        yield part, host_rows(X if is_sparse(X) and part == slice(0, X.shape[0]) else X[part, :])


def array_chunks(X: Matrix, codes: Array, weights: Array) -> Chunks:
    return lambda: ((rows, codes[part], weights[part]) for part, rows in row_chunks(X))


def is_ready(X: Any) -> bool:
    """Whether X needs no conversion at all."""
    return type(X) is np.ndarray and X.ndim == 2 and X.dtype == np.float64 and X.flags.c_contiguous


def is_ordinary(values: Array) -> bool:
    return largest_magnitude(np.ascontiguousarray(values)) <= MAX_MAGNITUDE


def reject_bad_values(X: Matrix, start: int = 0, names: Sequence[str] | None = None) -> None:
    """Raise an error that names the first cell which is not an ordinary number."""
    for part, rows in [(slice(0, 0), X)] if is_ready(X) else row_chunks(X):
        values = rows.data if is_sparse(rows) else rows.ravel()
        if not is_ordinary(values):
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


def take_rows(X: Matrix, rows: Array) -> Matrix:
    is_plain = type(X) is np.ndarray and X.dtype == np.float64 and X.flags.c_contiguous
    if is_plain and rows.dtype == np.int64 and (entries := len(rows) * X.shape[1]) > CHUNK_ENTRIES:
        return take(Rows(X), np.ascontiguousarray(rows), team_for(entries))
    if not is_device_array(X):
        return X[rows]
    xp = namespace(X)
    return xp.take(X, xp.asarray(rows, device=X.device), axis=0)
