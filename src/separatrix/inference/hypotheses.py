"""What it means to leave features out, where some of those that stay may span them."""

from collections.abc import Collection

import numpy as np

from separatrix.certificate import Array

NEGLIGIBLE = 1e-7  # A part of an aliased column, for columns of unit length.


def constraints(
    left_out: Collection[int], kept: Array, aliases: Array | None, sizes: Array
) -> Array:
    """Combinations of the kept coefficients, one a column, that vanish without those features.

    `sizes` is each kept column's length, by any measure.
    """
    is_out = np.isin(np.arange(len(kept)), list(left_out))
    held = np.eye(int(kept.sum()))[:, is_out[kept]]
    if aliases is None or not held.size:
        return held
    spanned = aliases[kept][:, ~aliases[~kept & is_out].any(axis=0)] * sizes[:, None]
    lengths = np.linalg.norm(spanned, axis=0)
    within = held.T @ spanned / np.where(lengths > 0, lengths, 1)
    if not (abs(within) > NEGLIGIBLE).any():
        return held
    vectors, values, _ = np.linalg.svd(within)
    found = held @ vectors[:, np.count_nonzero(values > NEGLIGIBLE) :]
    return np.where(abs(found) > NEGLIGIBLE, found, 0) * sizes[:, None]
