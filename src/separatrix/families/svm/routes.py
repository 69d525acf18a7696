"""Which method fits an SVM's plane, and why. docs/benchmarks.md has the measurements."""

from typing import Literal

import numpy as np

from separatrix.certificate import Kernel, Matrix
from separatrix.data.dataset import Dataset

# Up to these sizes the last digits cost milliseconds, so a fit is polished to rounding level.
MOST_ENTRIES_TO_POLISH = 510_000
MOST_ROWS_TO_POLISH_KERNEL = 1_000
# With over twice as many columns as rows, a basis of the rows is cheaper, up to this size.
MOST_ROWS_TO_REDUCE, LEAST_COLUMNS_TO_REDUCE = 2_000, 100
# Past this many sparse columns, a factor of the Hessian costs more than sweeps over the rows.
LEAST_COLUMNS_TO_SWEEP = 1_000
# So it does with fewer, where their cube is this many times the entries.
LEAST_CUBE_AN_ENTRY_TO_SWEEP = 3_000
# Up to here, 384-bit arithmetic finishes in seconds what float64 cannot resolve.
MOST_ENTRIES_TO_REFINE, MOST_RANK_TO_REFINE = 40_000, 70
LEAST_STEPS_TO_REFINE = 100  # A lower max_iter asks for a rough answer.

# Rows in one pair. Past these, working sets with shrinking, or the Lagrangian, are faster.
MOST_ROWS_COMPILED, MOST_LINEAR_ROWS_COMPILED = 6_000, 2_500
# Up to either of these, a kernel row that has left the cache is quickly made again.
MOST_ROWS_TO_REMAKE, MOST_COLUMNS_TO_REMAKE = 1_500, 16
MOST_PAIRS_WITHOUT_SHARING = 3  # More gain too much from sharing a class's kernel values.
MOST_ROWS_IN_BRIEF_FOLDS = 400
MOST_ROWS_TO_TABULATE = 3_000  # For a kernel that only Python can evaluate: 72 MB.
# Entries of X. Up to these, the squared hinge's one compiled call beats the other routes.
MOST_DENSE_ENTRIES_COMPILED, MOST_SPARSE_ENTRIES_COMPILED = 2e7, 1e6

# Under these, waking a thread costs more than it saves.
LEAST_ENTRIES_FOR_THREADS, LEAST_ROWS_FOR_THREADS = 20_000, 500

Linear = Literal["the rows' own basis", "dual coordinate descent", "an augmented Lagrangian"]


def pairs_are_compiled(data: Dataset, C: float, kernel: Kernel) -> bool:
    if not data.in_memory or np.inf == C:
        return False
    most = MOST_LINEAR_ROWS_COMPILED if kernel.name == "linear" else MOST_ROWS_COMPILED
    return bool(
        data.n_used <= most
        or np.sort(np.bincount(data.labels[data.weights > 0]))[-2:].sum() <= most
    )


def outgrows_cache(kernel: Kernel, X: Matrix, n_rows: int, cache_bytes: float) -> bool:
    """Whether a pair's kernel rows would be made over and over, which working sets do in bulk."""
    is_wide = isinstance(X, np.ndarray) and X.shape[1] > MOST_COLUMNS_TO_REMAKE
    is_made = kernel.name != "linear" and not kernel.is_users
    return is_wide and is_made and 8 * n_rows**2 > cache_bytes


def hinge_suits_pairs(data: Dataset) -> bool:
    """With as many dense columns as rows, a few of the Lagrangian's steps cost as much as SMO."""
    is_wide = data.n_features >= max(0.9 * data.n_used, LEAST_COLUMNS_TO_REDUCE)
    return is_wide and len(data.classes) == 2 and not data.stays_sparse


def patience(kernel: Kernel, nu: float, n_rows: int, width: int) -> float:
    """SMO's steps times rows that cost about as much as the route that would take over."""
    has_lagrangian = kernel.name == "linear" and not nu
    return 2e6 + 20.0 * n_rows * width if has_lagrangian else 3e7 + 30.0 * n_rows**2


def rest_is_compiled(data: Dataset, C: float) -> bool:
    most = MOST_DENSE_ENTRIES_COMPILED
    if (
        data.stays_sparse
    ):  # Coordinate descent is serial, so it needs several planes for the threads.
        most = MOST_SPARSE_ENTRIES_COMPILED if len(data.classes) > 2 else np.inf
    return data.in_memory and np.inf > C and data.n_entries <= most


def side_by_side(data: Dataset, C: float, kernel: Kernel, n_planes: int) -> bool:
    """SMO and coordinate descent are serial. A hard margin's error must not vary by luck."""
    is_serial = (
        kernel.name != "linear" or linear(data, data.n_used, False) == "dual coordinate descent"
    )
    return is_serial and n_planes > 3 and np.inf > C and kernel.function is None


def _factor_is_costly(data: Dataset) -> bool:
    is_wide = data.width > LEAST_COLUMNS_TO_SWEEP
    return is_wide or data.width**3 > LEAST_CUBE_AN_ENTRY_TO_SWEEP * data.n_entries


def linear(data: Dataset, n_rows: int, is_hard: bool) -> Linear:
    is_wide = data.n_features > max(2 * n_rows, LEAST_COLUMNS_TO_REDUCE) and data.reach[:-1].any()
    if data.in_memory and is_wide and n_rows <= MOST_ROWS_TO_REDUCE / (1 + data.is_sparse):
        return "the rows' own basis"
    if data.in_memory and data.is_sparse and not is_hard and _factor_is_costly(data):
        return "dual coordinate descent"
    return "an augmented Lagrangian"


def can_refine(data: Dataset, n_rows: int) -> bool:
    is_tiny = n_rows * data.width <= MOST_ENTRIES_TO_REFINE
    return is_tiny and min(n_rows, data.width) <= MOST_RANK_TO_REFINE and data.in_memory


def can_refine_kernel(kernel: Kernel, shape: tuple[int, int], largest: float) -> bool:
    is_tiny = shape[0] <= MOST_RANK_TO_REFINE and shape[0] * shape[1] <= MOST_ENTRIES_TO_REFINE
    is_in_range = bool(largest < 1e200)  # The answer must fit in float64.
    return is_tiny and is_in_range and kernel.is_semidefinite and kernel.name in ("rbf", "poly")


def can_refine_nu(data: Dataset, kernel: Kernel, n_rows: int, square: float) -> bool:
    if kernel.name == "linear":
        return can_refine(data, n_rows)
    return can_refine_kernel(kernel, (n_rows, data.n_features), square)


def can_refine_all(data: Dataset, per_row: int, max_iter: float) -> bool:
    """For the problems in which every row has variables, not only the support vectors."""
    is_tiny = can_refine(data, data.n_used) and data.n_used * per_row**0.5 <= 150
    return is_tiny and max_iter >= LEAST_STEPS_TO_REFINE


def folds_are_brief(data: Dataset, C: float, kernel: Kernel) -> bool:
    """Whether making a model for each fold would take longer than fitting it."""
    is_small = data.n_used <= MOST_ROWS_IN_BRIEF_FOLDS and data.width <= data.n_used
    return is_small and not kernel.is_users and pairs_are_compiled(data, C, kernel)
