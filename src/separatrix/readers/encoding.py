"""From columns of numbers and level numbers to the matrix of features."""

from collections.abc import Sequence

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.models.schema import Column

SPARSE_ABOVE = 1_000  # One-hot features.


def encoded(columns: Sequence[Column], parts: list[Array], n: int, dense: bool) -> Matrix:
    starts = np.cumsum([0, *(len(column.features) for column in columns)])
    is_sparse = not dense and starts[-1] - len(columns) > SPARSE_ABOVE
    table = np.zeros((0 if is_sparse else starts[-1], n))
    entries = []
    for start, column, part in zip(starts, columns, parts, strict=False):
        if column.kind == "category":
            fill = column.levels.index(str(column.fill)) if column.levels else -1
            level = np.where(np.isnan(part), fill, part).astype(int) - column.has_reference
            rows = np.flatnonzero(level >= 0)
            entries.append((np.ones(len(rows)), rows, start + level[rows]))
        elif is_sparse:
            entries.append(
                (np.where(np.isnan(part), column.fill, part), np.arange(n), np.full(n, start))
            )
        else:
            table[start] = np.where(np.isnan(part), column.fill, part)
    if not is_sparse:
        for _, rows, features in entries:
            table[features, rows] = 1
        return np.ascontiguousarray(table.T)
    from scipy.sparse import csr_array

    values, rows, features = map(np.concatenate, zip(*entries, strict=True))
    return csr_array((values, (rows, features)), (n, starts[-1]))
