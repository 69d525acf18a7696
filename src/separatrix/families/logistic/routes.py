"""Which method fits a softmax model, and why. docs/benchmarks.md has the measurements."""

import numpy as np

from separatrix.certificate import Array
from separatrix.data.arrays import dense, is_device_array, row_squares
from separatrix.data.dataset import Dataset
from separatrix.problems.penalties import Ridge

# Entries of X times scores. Up to these, one compiled call in float64 beats the blocks' float32,
# samples and threads. Few columns may have twice the entries.
MOST_DENSE_WORK_COMPILED, MOST_DENSE_ENTRIES_COMPILED = 4e7, 1e7
MOST_SPARSE_WORK_COMPILED = 1e6
MOST_LASSO_WORK_COMPILED, LEAST_ROWS_PER_COLUMN = 1e6, 2
MOST_COEFFICIENTS_AT_ONCE = 2e6  # The compiled solver keeps 200 bytes for each.
LEAST_WORK_TO_SPLIT, LEAST_POINTS_A_THREAD = 1e7, 25
LEAST_RANK_TO_SHARE_A_POINT = 700  # Each thread's own Hessian would then overfill the cache.
MOST_SCORES_COMPILED = 200  # Its intercepts' Hessian grows with the square of this.
# Sweeps over the rows grow in number with C·‖x‖², and Newton's preconditioner with the columns.
COLUMNS_A_UNIT_OF_STIFFNESS = 250
LEAST_SPARSE_WIDTH_TO_SWEEP, MOST_ROWS_A_COLUMN_TO_SWEEP = 625, 4
UNEVEN = 100  # The largest ‖x‖² over the mean, past which a few rows cut Newton's steps short.
NEAR = 1e-2  # The relative gap under which a warm start is worth more than sweeps from nothing.
# Multiplications in one full Hessian. Up to here, blocks form it at each step, and polish.
MOST_WORK_FOR_FULL_HESSIAN = 4e8
# Entries of X times scores. Up to here the last digits cost milliseconds, so a fit is polished.
MOST_WORK_TO_POLISH, MOST_WORK_TO_POLISH_LASSO = 5e5, 5e4
# Under this many rows for each column, classes are usually separable: ask before fitting.
ROWS_PER_COLUMN_TO_OVERLAP = 2
# With more, finding aliases and standard errors would overrun max_time by seconds.
MOST_COEFFICIENTS_PAST_TIME = 500
LEAST_ENTRIES_TO_START_ROUGHLY, ROUGH_ROWS_PER_COEFFICIENT = 10_000, 200
# Of the Hessian. Its inverse loses twice the digits that a QR factor of the columns does.
MOST_CONDITION_TO_INVERT = 1e7
# Of many targets. Up to so many small fits cost milliseconds, and each is then polished on its own.
MOST_TARGETS_TO_POLISH = 16
# A batch is as wide as matrix products need, within limits on its labels and on its coefficients.
MOST_IN_A_BATCH, LEAST_IN_A_BATCH = 128, 16
MOST_BATCH_LABELS, CACHED_BATCH_COEFFICIENTS, MOST_BATCH_COEFFICIENTS = 1 << 25, 1 << 19, 1 << 22
# On sparse rows a batch's passes grow with the root of C·‖x‖², and each also costs as much as a few
# entries in every column. Past these, one fit at a time is the faster.
MOST_SPARSE_STIFFNESS_IN_BATCHES, LEAST_ENTRIES_A_COLUMN_IN_BATCHES = 200, 4
# The principal axes save each target about so many passes. An eigendecomposition takes as long as
# this many times d³ multiplications in a pass.
PASSES_SAVED_BY_AXES, DECOMPOSITION_COST, MOST_COLUMNS_TO_ROTATE = 30, 15, 5_000


def takes_all_columns(data: Dataset, n_scores: int, n_points: int) -> bool:
    """Whether the lasso's solver gets a copy of every column, and not only of likely ones."""
    if not data.in_memory:
        return False
    if data.stays_sparse:
        is_lone = n_points == 1 and data.width * n_scores <= MOST_COEFFICIENTS_AT_ONCE
        return n_scores == 1 or is_lone or data.n_entries * n_scores <= MOST_SPARSE_WORK_COMPILED
    work = data.n_used * data.n_features * n_scores
    is_narrow = (
        LEAST_ROWS_PER_COLUMN * data.n_features <= data.n_used and work <= MOST_DENSE_WORK_COMPILED
    )
    return is_narrow or work * n_points <= MOST_LASSO_WORK_COMPILED


def path_parts(data: Dataset, n_scores: int, n_points: int) -> int:
    """Among how many threads a lasso path is worth sharing. Each then takes longer strides."""
    entries, rank = data.n_entries, min(data.n_used, data.n_features)
    if not data.stays_sparse:
        entries = data.n_used * rank  # The solver sees about so many.
        if rank >= LEAST_RANK_TO_SHARE_A_POINT:
            return 1
    is_long = data.in_memory and entries * n_scores * n_points >= LEAST_WORK_TO_SPLIT
    return max(n_points // LEAST_POINTS_A_THREAD, 1) if is_long else 1


def is_compiled(data: Dataset, n_scores: int) -> bool:
    if not data.in_memory or n_scores > MOST_SCORES_COMPILED or data.offset is not None:
        return False
    if data.stays_sparse:
        return n_scores == 1 or data.n_entries * n_scores <= MOST_SPARSE_WORK_COMPILED
    entries = data.n_used * data.width
    most = MOST_DENSE_ENTRIES_COMPILED * (
        2 if n_scores == 1 or forms_hessian(data, n_scores) else 1
    )
    return entries <= most and entries * n_scores <= MOST_DENSE_WORK_COMPILED


def rough_stride(data: Dataset, n_scores: int) -> int:
    """Every so many rows give an unpenalised fit its start. Zero where that would not pay."""
    if not is_compiled(data, n_scores) or data.n_entries < LEAST_ENTRIES_TO_START_ROUGHLY:
        return 0
    return max(data.n_used // (ROUGH_ROWS_PER_COEFFICIENT * data.width * n_scores), 1)


def forms_hessian(data: Dataset, n_scores: int) -> bool:
    size, filled = max(n_scores - 1, 1) * data.width, data.n_entries / data.n_used / data.width
    density = min(8 * filled**2, 1) if data.is_sparse else 1
    return data.n_used * size**2 * density + size**3 / 2 <= MOST_WORK_FOR_FULL_HESSIAN


def polishes(data: Dataset, n_scores: int, is_smooth: bool) -> bool:
    if not is_smooth:
        return data.n_entries * n_scores <= MOST_WORK_TO_POLISH_LASSO
    return data.n_entries * n_scores <= MOST_WORK_TO_POLISH and forms_hessian(data, n_scores)


def can_use_barrier(data: Dataset, max_iter: float) -> bool:
    """Whether a barrier method, and the check of its answer in balls, would take seconds."""
    size = data.width * len(data.classes)
    return data.in_memory and size <= 400 and data.n_used * size**2 <= 4e6 and max_iter >= 100


def sweeps_rows(data: Dataset, n_scores: int, ridge: Ridge) -> bool:
    """Whether coordinate descent on the dual should go ahead of Newton's method."""
    strength = ridge.curvature[0]
    if data.n_features < COLUMNS_A_UNIT_OF_STIFFNESS or not data.in_memory:
        return False
    if data.offset is not None or (ridge.curvature[:-1] != strength).any():
        return False
    gain = data.total_weight / data.n_used / max(strength, 1e-300)
    if polishes(data, n_scores, True) or not (data.suits_single and 1e-9 < gain < 1e9):
        return False
    if data.stays_sparse:
        if data.width < max(LEAST_SPARSE_WIDTH_TO_SWEEP, data.n_used / MOST_ROWS_A_COLUMN_TO_SWEEP):
            return False
        return n_scores > 1 or (lengths := row_squares(data.X)).max() > UNEVEN * lengths.mean()
    sample = dense(data.X[:: data.n_used // 100 + 1])
    stiffness = gain * (sample.var(axis=0) if ridge.free_intercept else (sample**2).mean(0)).sum()
    return stiffness * COLUMNS_A_UNIT_OF_STIFFNESS * (3 if n_scores == 1 else 1) <= data.width


def takes_batches(data: Dataset, ridges: Array) -> Array:
    """Which of these targets should share their passes, and not be fitted one by one."""
    m, chosen = len(ridges), np.ones(len(ridges), bool)
    if is_device_array(data.X):
        return ~chosen
    if data.in_memory and data.is_sparse and not rotates(data):
        lengths = data.weights * row_squares(data.X)
        mean = lengths.sum() / data.n_used
        chosen = mean / ridges <= MOST_SPARSE_STIFFNESS_IN_BATCHES
        chosen &= lengths.max() <= UNEVEN * mean
        chosen &= data.n_entries >= LEAST_ENTRIES_A_COLUMN_IN_BATCHES * data.width
    is_small = data.n_entries * m <= MOST_WORK_TO_POLISH and forms_hessian(data, 1)
    if data.in_memory and is_small and m <= MOST_TARGETS_TO_POLISH:
        return ~chosen
    return chosen & (chosen.sum() > 1)


def batch_size(data: Dataset, n_targets: int, n_threads: int) -> int:
    """So that each of the threads gets as many batches."""
    size = min(MOST_BATCH_LABELS // data.n_used, CACHED_BATCH_COEFFICIENTS // data.width)
    size = min(max(size, LEAST_IN_A_BATCH), MOST_IN_A_BATCH)
    size = min(size, MOST_BATCH_COEFFICIENTS // data.width + 1)
    rounds = -(-n_targets // (size * n_threads))
    return max(-(-n_targets // (rounds * n_threads)), min(size, LEAST_IN_A_BATCH // 2))


def rotates(data: Dataset) -> bool:
    """Whether the targets' solver should work along the principal axes of the rows."""
    d, entries = data.n_features, data.n_entries
    cost = entries**2 / data.n_used / 2 + DECOMPOSITION_COST * d**3
    saving = PASSES_SAVED_BY_AXES * len(data.classes) * 2 * (entries - d**2 / 2)
    return d <= MOST_COLUMNS_TO_ROTATE and (cost <= saving or d <= 100)
