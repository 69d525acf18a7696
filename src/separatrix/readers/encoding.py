"""From columns of numbers and level numbers to the matrix of features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.threads import parallel_map, slices
from separatrix.models.schema import Column, Schema

SPARSE_ABOVE = 1_000  # One-hot features.
TILE_ROWS, TILE_COLUMNS = 4_096, 32


@dataclass(frozen=True)
class Features:
    schema: Schema  # With what its formula has learned, if this was its first use.
    X: Matrix
    # For some of a formula's factors: the rows where it has no value, and those past its knots.
    undefined: Mapping[str, Array] = field(default_factory=dict)
    outside: Mapping[str, Array] = field(default_factory=dict)


def _side_by_side(parts: Sequence[Array], places: Array, X: Array) -> Array:
    """X[:, places] = parts, tile by tile, so that the rows are written from the cache."""
    runs = np.split(np.arange(len(parts)), np.flatnonzero(np.diff(places) > 1) + 1)
    strips = [run[part] for run in runs if len(run) for part in slices(len(run), TILE_COLUMNS)]

    def copy(rows: slice) -> None:
        for strip in strips:
            own = slice(places[strip[0]], places[strip[-1]] + 1)
            X[rows, own] = np.array([parts[j][rows] for j in strip]).T

    parallel_map(copy, slices(len(X), TILE_ROWS))
    return X


def _encoded(columns: Sequence[Column], parts: list[Array], n: int, dense: bool) -> Matrix:
    starts = np.cumsum([0, *(len(column.features) for column in columns)])
    is_sparse = not dense and starts[-1] - len(columns) > SPARSE_ABOVE
    entries, numeric = [], []
    for place, (start, column, part) in enumerate(zip(starts, columns, parts, strict=False)):
        if column.kind == "category":
            level = part.astype(int) - column.has_reference
            rows = np.flatnonzero(level >= 0)
            entries.append((np.ones(len(rows)), rows, start + level[rows]))
        elif is_sparse:
            entries.append((part, np.arange(n), np.full(n, start)))
        else:
            numeric.append(place)
    if not is_sparse:
        X = _side_by_side([parts[j] for j in numeric], starts[numeric], np.zeros((n, starts[-1])))
        for _, rows, features in entries:
            X[rows, features] = 1
        return X
    from scipy.sparse import csr_array

    values, rows, features = map(np.concatenate, zip(*entries, strict=True))
    return csr_array((values, (rows, features)), (n, starts[-1]))


def filled(column: Column, part: Array) -> Array:
    """Numbers, or level numbers, with the column's stand-in where cells are missing."""
    return np.where(gaps, column.stand_in, part) if (gaps := np.isnan(part)).any() else part


def with_fill(column: Column, part: Array, weights: Array) -> Column:
    """The plan, with the mean or the commonest value of these rows standing in for a blank."""
    known = ~np.isnan(part) & (weights > 0)
    if not known.any():
        return column
    values, weights = (part, weights) if known.all() else (part[known], weights[known])
    if column.kind == "category":
        return replace(
            column, fill=column.levels[np.bincount(values.astype(int), weights).argmax()]
        )
    if column.is_discrete:
        distinct, places = np.unique(values, return_inverse=True)
        return replace(column, fill=float(distinct[np.bincount(places, weights).argmax()]))
    excess = values - values[0]  # So that a constant column's mean is exact.
    excess *= weights
    return replace(column, fill=float(values[0] + excess.sum() / weights.sum()))


def features(
    schema: Schema,
    parts: Sequence[Array],
    n: int,
    dense: bool = False,
    most: float = np.inf,
    copies: Array | None = None,
) -> Features:
    if schema.columns and all(column.is_direct for column in schema.columns):
        X = _side_by_side(parts, np.arange(len(parts)), np.empty((n, len(parts))))
        stand_ins = np.array([column.stand_in for column in schema.columns], float)
        for rows in slices(n, TILE_ROWS):
            np.copyto(X[rows], stand_ins, where=np.isnan(X[rows]))
        return Features(schema, X)
    parts = [filled(column, part) for column, part in zip(schema.columns, parts, strict=True)]
    if schema.formula is None:
        return Features(schema, _encoded(schema.columns, parts, n, dense))
    from separatrix.readers.formulas import matrix

    found = matrix.applied(schema.formula, schema.columns, parts, n, most, copies)
    return Features(replace(schema, formula=found.formula), found.X, found.undefined, found.outside)


def refilled(schema: Schema, parts: Sequence[Array], weights: Array) -> Matrix:
    """The features, with missing cells imputed from the rows that have these weights."""
    columns = (with_fill(*pair, weights) for pair in zip(schema.columns, parts, strict=True))
    return features(replace(schema, columns=tuple(columns)), parts, len(weights)).X
