"""Which method fits an SVM's plane, and why. docs/benchmarks.md has the measurements."""

from typing import Literal

from separatrix.data.dataset import Dataset

# Up to these sizes the last digits cost milliseconds, so a fit is polished to rounding level.
MOST_ENTRIES_TO_POLISH = 510_000
MOST_ROWS_TO_POLISH_KERNEL = 1_000
# With over twice as many columns as rows, a basis of the rows is cheaper, up to this size.
MOST_ROWS_TO_REDUCE, LEAST_COLUMNS_TO_REDUCE = 2_000, 100
# Past this many sparse columns, a factor of the Hessian costs more than sweeps over the rows.
LEAST_COLUMNS_TO_SWEEP = 1_000
# Up to here, 384-bit arithmetic finishes in seconds what float64 cannot resolve.
MOST_ENTRIES_TO_REFINE, MOST_RANK_TO_REFINE = 40_000, 70

Linear = Literal["the rows' own basis", "dual coordinate descent", "an augmented Lagrangian"]


def linear(data: Dataset, n_rows: int, is_hard: bool) -> Linear:
    is_wide = data.n_features > max(2 * n_rows, LEAST_COLUMNS_TO_REDUCE) and data.reach[:-1].any()
    if data.in_memory and is_wide and n_rows <= MOST_ROWS_TO_REDUCE / (1 + data.is_sparse):
        return "the rows' own basis"
    if data.in_memory and data.is_sparse and data.width > LEAST_COLUMNS_TO_SWEEP and not is_hard:
        return "dual coordinate descent"
    return "an augmented Lagrangian"


def can_refine(data: Dataset, n_rows: int) -> bool:
    is_tiny = n_rows * data.width <= MOST_ENTRIES_TO_REFINE
    return is_tiny and min(n_rows, data.width) <= MOST_RANK_TO_REFINE and data.in_memory
