"""Which pairs of columns the residuals depend on.

Each product of two columns' coarse steps has a score test. One matrix product gives them all.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from separatrix.certificate import Array
from separatrix.data.threads import slices

TILE_ROWS = 4_096
LEAST_VARIANCE = 0.05  # In observations. A product with less is too rare for its test to be χ².


@dataclass(frozen=True)
class Ranked:
    pairs: list[tuple[int, int]]  # Places among the columns screened, from the strongest.
    n_passed: int  # How many are stronger than the strongest that noise would give.


def rank_pairs(
    entries: Sequence[Array], contrasts: Sequence[Array], residuals: Array, variances: Array
) -> Ranked:
    """Each column has its rows' entries and its contrasts there. The rest have a column a score."""
    widths = [each.shape[1] for each in contrasts]
    tables, size = [each.astype(np.float32) for each in contrasts], sum(widths)
    n_scores = residuals.shape[1]
    sums, spreads = np.zeros((2, n_scores, size, size), np.float32)
    residuals, variances = residuals.astype(np.float32), variances.astype(np.float32)
    for part in slices(len(residuals), TILE_ROWS):
        S = np.hstack([table[own[part]] for table, own in zip(tables, entries, strict=True)])
        squares = S * S
        for c in range(n_scores):
            sums[c] += np.dot(S.T, S * residuals[part, c, None])
            spreads[c] += np.dot(squares.T, squares * variances[part, c, None])
    statistics = (sums**2 / (spreads + LEAST_VARIANCE)).sum(axis=0)

    starts = np.cumsum([0, *widths[:-1]])
    strongest = np.maximum.reduceat(np.maximum.reduceat(statistics, starts, 0), starts, 1)
    firsts, seconds = np.triu_indices(len(widths), 1)
    values = strongest[firsts, seconds]
    order = np.argsort(-values, kind="stable")
    # About the largest of so many χ² values, after Laurent and Massart's bound on their tail.
    log_tests = np.log(max((size**2 - np.square(widths).sum()) / 2, 2))
    extra = max(n_scores - 2, 0)
    threshold = 2 * log_tests + extra + np.sqrt(2 * extra * log_tests)
    pairs = list(zip(firsts[order].tolist(), seconds[order].tolist(), strict=True))
    return Ranked(pairs, int((values > threshold).sum()))
