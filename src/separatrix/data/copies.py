"""Rows that repeat. A held-out row whose copy was fitted is not held out at all.

The exception is a table of counts, where the same cells occur under several labels. There a copy
is another observation, and holding out all of them would score each cell without one of its labels.
"""

from dataclasses import dataclass

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import is_sparse
from separatrix.data.checks import row_chunks

# In a sample with few distinct cells, chance makes up to two fifths of the weight look tabulated.
LEAST_TABULATED = 0.5
LEAST_MIXED = 0.1  # Of the weight. Oversampled or pasted copies all agree on their label.
LEAST_CELLS = 25  # Fewer distinct rows cannot fill the folds.
ODD = np.uint64(0x9E3779B97F4A7C15)


def _mixed(bits: Array) -> Array:
    bits = (bits ^ (bits >> np.uint64(32))) * ODD
    return bits ^ (bits >> np.uint64(29))


def row_keys(X: Matrix) -> Array:
    """A hash of each row. Whole-number arithmetic makes it the same wherever the row lies."""
    keys = []
    for _, rows in row_chunks(X):
        places = rows.indices if is_sparse(rows) else np.arange(rows.shape[1])
        values = (rows.data if is_sparse(rows) else rows) + 0.0
        factors = _mixed(_mixed(places.astype(np.uint64) + np.uint64(1))) | np.uint64(1)
        terms = _mixed(_mixed(np.ascontiguousarray(values).view(np.uint64)) * factors)
        if is_sparse(rows):
            keys.append(np.diff(np.append(np.uint64(0), np.cumsum(terms))[rows.indptr]))
        else:
            keys.append(terms.sum(axis=1))
    return np.concatenate(keys)


@dataclass(frozen=True)
class Repeats:
    """How some rows repeat. A cell is the rows with one set of values. These add over blocks."""

    n_cells: int = 0
    n_copies: int = 0  # Rows with the cell and the label of an earlier one.
    n_fractions: int = 0  # Weights that are not whole.
    heavy: float = 0.0  # The weight of the rows whose weight is above 1.
    tabulated: float = 0.0  # The part of that in cells with equally many rows under several labels.
    repeated: float = 0.0  # The weight in cells with several rows, or with a heavy one.
    mixed: float = 0.0  # The part of that in cells with several labels.

    def __add__(self, other: "Repeats") -> "Repeats":
        return Repeats(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    @classmethod
    def of(cls, keys: Array, labels: Array, weights: Array) -> "Repeats":
        if not len(keys):
            return cls()
        cells, k = np.unique(keys, return_inverse=True)[1], labels.max() + 2
        pairs, sizes = np.unique(cells * k + labels + 1, return_counts=True)
        n_labels, n_rows = np.bincount(pairs // k), np.bincount(cells)
        is_even = np.bincount(pairs // k, sizes**2) * n_labels == n_rows**2
        is_mixed, is_heavy = (n_labels > 1)[cells], weights > 1 + 1e-9
        return cls(
            n_cells=len(n_rows),
            n_copies=len(keys) - len(pairs),
            n_fractions=int(np.count_nonzero(abs(weights - np.rint(weights)) > 1e-12 * weights)),
            heavy=weights[is_heavy].sum(),
            tabulated=weights[is_heavy & is_mixed & is_even[cells]].sum(),
            repeated=weights[is_heavy | (n_rows > 1)[cells]].sum(),
            mixed=weights[is_mixed].sum(),
        )

    @property
    def is_table_of_counts(self) -> bool:
        """Then a weight is so many rows, which the folds share out."""
        if self.n_fractions or not self.heavy:
            return False
        is_aggregated = not self.n_copies and self.mixed >= LEAST_MIXED * self.repeated
        return is_aggregated or self.tabulated >= LEAST_TABULATED * self.heavy

    @property
    def has_copies(self) -> bool:
        """Whether equal rows are one observation, and so belong in one fold."""
        is_pure = self.mixed < LEAST_MIXED * self.repeated
        return self.n_copies > 0 and is_pure and self.n_cells >= LEAST_CELLS
