"""Which method fits a softmax model, and why. docs/benchmarks.md has the measurements."""

from separatrix.data.dataset import Dataset

# Entries of X times scores. Up to these, one compiled call in float64 beats the blocks' float32,
# samples and threads. Dense rows are bound by memory up to four scores.
MOST_DENSE_WORK_WHOLE = 1e7
MOST_SPARSE_WORK_WHOLE = 1e6
MOST_LASSO_WORK_WHOLE = 3e6
MOST_SCORES_WHOLE = 200  # Its intercepts' Hessian grows with the square of this.
# Multiplications in one whole Hessian. Up to here a few more steps cost milliseconds, so we polish.
MOST_WORK_TO_POLISH = 4e8
# Entries of X times scores. Coordinate descent pays for each further digit, so its limit is lower.
MOST_ENTRIES_TO_POLISH_LASSO = 50_000
# Under this many rows for each column, classes are usually separable: ask before fitting.
ROWS_PER_COLUMN_TO_OVERLAP = 2
# Of the Hessian. Its inverse loses twice the digits that a QR factor of the columns does.
MOST_CONDITION_TO_INVERT = 1e7


def is_whole(data: Dataset, n_scores: int, is_smooth: bool) -> bool:
    if not data.in_memory or n_scores > MOST_SCORES_WHOLE:
        return False
    if not is_smooth:
        most = MOST_LASSO_WORK_WHOLE * (n_scores == 1 or not data.is_sparse)
        return data.n_entries * n_scores <= most
    most = MOST_SPARSE_WORK_WHOLE if data.is_sparse else MOST_DENSE_WORK_WHOLE
    return data.n_entries * max(n_scores, 1 if data.is_sparse else 4) <= most


def polishes(data: Dataset, n_scores: int) -> bool:
    size, filled = max(n_scores - 1, 1) * data.width, data.n_entries / data.n_used / data.width
    density = min(8 * filled**2, 1) if data.is_sparse else 1
    return data.n_used * size**2 * density + size**3 / 2 <= MOST_WORK_TO_POLISH


def polishes_lasso(data: Dataset, n_scores: int) -> bool:
    return data.n_entries * n_scores <= MOST_ENTRIES_TO_POLISH_LASSO
