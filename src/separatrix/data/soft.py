"""Soft labels: each row shares itself out among the classes.

Past the user's input, `labels` is either a class number for each row or a table of shares with a
column for each class. Such a row stands for a copy in each class, weighted by its share.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import check_indices, dense, is_sparse, to_host

SUM_TOLERANCE = 1e-3  # Probabilities in float16, or printed to a few digits, are this far off.
MANY_TARGETS = "For a matrix with one yes-or-no target a column, use MultiLabelLogisticRegression."


@dataclass(frozen=True)
class SoftLabels:
    """Checked shares, with the class of each column."""

    classes: Array
    shares: Array

    def __len__(self) -> int:
        return len(self.shares)

    def simplest(self) -> "SoftLabels | Array":
        """One-hot rows are hard labels, unless those would lose a class or their order."""
        if np.count_nonzero(self.shares) > len(self) or not self.shares.any(axis=0).all():
            return self
        is_sorted = (self.classes[:-1] < self.classes[1:]).all()
        return self.classes[top_classes(self.shares)] if is_sorted else self

    def among(self, classes: Array, weights: Array, factors: Array | None) -> tuple[Array, Array]:
        """The shares of these classes and the final weights. Other classes' copies are left out."""
        places = {label: place for place, label in enumerate(self.classes.tolist())}
        if factors is None and list(places) == classes.tolist():
            return self.shares, weights
        columns = np.array([places.get(label, -1) for label in classes.tolist()])
        factors = (columns >= 0) * (1.0 if factors is None else factors)
        return rescaled(self.shares[:, columns], weights, factors)


def shape_of(y: Any) -> tuple[Any, ...]:
    return tuple(y.shape if hasattr(y, "shape") else np.asarray(y).shape)


def is_table(y: Any) -> bool:
    """Whether y has several columns."""
    shape = shape_of(y)
    return len(shape) == 2 and shape[1] > 1


def column_names(Y: Any) -> Array:
    """A frame's own, or the numbers from zero."""
    if not hasattr(Y, "columns"):
        return np.arange(shape_of(Y)[1])
    names = list(getattr(Y, "column_names", Y.columns))  # Arrow's `columns` are the values.
    if len(set(names)) < len(names):
        raise ValueError("The columns of y must all have different names.")
    if all(isinstance(name, str) for name in names):
        return np.array(names, dtype=object)
    if not all(isinstance(name, int | float | np.number | np.bool_) for name in names):
        raise ValueError("The names of the columns of y must be all text, or all numbers.")
    return np.array(names)


def as_fractions(Y: Any, n_rows: int) -> Matrix:
    """A table of numbers from 0 to 1, without a copy where it is dense and numeric."""
    table: Matrix = Y if is_sparse(Y) else to_host(Y)
    if table.ndim != 2 or table.shape[0] != n_rows or not table.shape[1]:
        raise ValueError(f"X has {n_rows} rows, but y has the shape {table.shape}.")
    if table.dtype.kind not in "biuf":
        try:
            table = table.astype(float, casting="unsafe" if table.dtype.kind == "O" else "safe")
        except (TypeError, ValueError):
            raise ValueError("A table of labels must hold only numbers from 0 to 1.") from None
    if is_sparse(table):
        check_indices(table)
        table = table.tocsc(copy=True)
        table.sum_duplicates()
    values = table.data if is_sparse(table) else table
    if values.size and not 0 <= values.min() <= values.max() <= 1:
        place = np.argmin((values >= 0) & (values <= 1))
        if is_sparse(table):
            row, column = table.indices[place], np.searchsorted(table.indptr, place, "right") - 1
        else:
            row, column = divmod(place, table.shape[1])
        value = float(table[row, column])
        what = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:g}"
        raise ValueError(
            f"Input y contains {what} in row {row}, column {column}, but a table of labels "
            "must hold only numbers from 0 to 1."
        )
    return table


def as_soft_labels(classes: Array, Y: Any, n_rows: int) -> SoftLabels:
    shares = np.ascontiguousarray(dense(as_fractions(Y, n_rows)), float)
    sums = shares @ np.ones(shares.shape[1])
    errors = abs(sums - 1)
    if (errors > SUM_TOLERANCE).any():
        row = np.argmax(errors > SUM_TOLERANCE)
        is_rounded = errors.max() < 0.2
        raise ValueError(
            f"Soft labels must sum to 1 in each row, but row {row} of y sums to {sums[row]:.6g}. "
            + ("If they were rounded, divide each row by its sum." if is_rounded else MANY_TARGETS)
        )
    return SoftLabels(classes, shares / sums[:, None] if (errors > 1e-13).any() else shares)


def labelled_as(classes: Array, Y: Any) -> Callable[[Any, int], SoftLabels]:
    """How to read soft labels for a fitted model: by a frame's names, or else in its order."""
    names = column_names(Y)
    is_in_order = not hasattr(Y, "columns") and len(names) == len(classes)
    return partial(as_soft_labels, np.asarray(classes) if is_in_order else names)


def rescaled(shares: Array, weights: Array, factors: Array) -> tuple[Array, Array]:
    """The shares and weights once each class's copies weigh so many times as much."""
    shares = shares * factors
    sums = shares.sum(axis=1)
    shares[sums == 0, 0] = 1  # Such a row is left with no weight.
    return shares / np.where(sums > 0, sums, 1)[:, None], weights * sums


def weighted(labels: Array, weights: Array, factors: Array | None) -> tuple[Array, Array]:
    """Labels of either kind and their weights, under the class weights `factors`."""
    if factors is None:
        return labels, weights
    if labels.ndim == 1:
        return labels, weights * factors[labels]
    return rescaled(labels, weights, factors)


def unweighted(labels: Array, weights: Array, factors: Array | None) -> tuple[Array, Array]:
    """The opposite."""
    if factors is None:
        return labels, weights
    if labels.ndim == 1:
        return labels, weights / factors[labels]
    return rescaled(labels, weights, 1 / factors)


def class_totals(labels: Array, weights: Array, k: int) -> Array:
    return np.bincount(labels, weights, k) if labels.ndim == 1 else weights @ labels


def top_classes(labels: Array) -> Array:
    return labels if labels.ndim == 1 else labels.argmax(axis=1)


def excess_of(shares: Array, top: Array, n_scores: int) -> Array:
    """The top classes' one-hot labels less the shares, with one row for each score.

    A top class's entry is the sum of the other shares, since 1 − share would lose its digits.
    """
    excess, own = np.negative(shares.T, order="C"), (top, np.arange(len(top)))
    excess[own] = 0
    excess[own] = -excess.sum(axis=0)
    return excess[-n_scores:]


def copies_of(shares: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The same data with hard labels: the row, the class and the weight of each copy."""
    rows, classes = np.nonzero(shares * (weights > 0)[:, None])
    weights = weights[rows] * shares[rows, classes]
    return rows, classes, np.maximum(weights, np.finfo(float).tiny)
