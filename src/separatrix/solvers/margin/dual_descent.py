"""The linear SVM on wide sparse rows, by dual coordinate descent with shrinking.

After Hsieh et al. (ICML 2008). A multiplier on Σαy = 0 keeps the intercept free.
"""

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import row_squares
from separatrix.data.blocks import LocalBlocks
from separatrix.native import padded
from separatrix.native.hinge_dual import dual_sweeps
from separatrix.native.rows import Rows
from separatrix.problems.hinge import HingeProblem, Iterate
from separatrix.solvers.monitor import Monitor

ENTRIES_PER_CALL = 6e7  # About a fifth of a second, so that Ctrl-C and max_time act.


def minimize(
    problem: HingeProblem, X: Matrix, y: Array, weights: Array, monitor: Monitor, target: float
) -> Iterate:
    """Returns early, for another method to finish, once the gap has stopped falling briskly."""
    blocks = problem.blocks
    assert isinstance(blocks, LocalBlocks)
    squares = row_squares(X)
    rho = 0.1 * float(squares.mean()) * problem.free_intercept
    softness = 1 / (2 * problem.C * weights) if problem.squared else np.zeros_like(weights)
    upper = problem.upper * weights
    facts = padded(len(y), 4, float, np.column_stack([y, squares, softness, upper]))
    alpha, theta = np.zeros(len(y)), np.zeros(problem.width)
    scale, gap, stalls = problem.C * weights.sum(), 1.0, 0
    rows, checked = np.arange(len(y)), Rows(X)
    while True:
        wanted = max(0.3 * target, gap / 100) * scale
        for call in range(8):
            active, left = dual_sweeps(
                checked, facts, rows, alpha, theta,
                rho, wanted, min(ENTRIES_PER_CALL, 60.0 * X.nnz), 8 * monitor.iterations + call,
            )  # fmt: skip
            rows = rows[:active]
            if left <= wanted or monitor.out_of_time:
                break
        monitor.iterations += 1
        a = np.where(alpha == upper, problem.upper, alpha / weights)
        slacks, multipliers = problem.slacks(theta), blocks.scatter(a)
        iterate = Iterate(
            theta.copy(), multipliers, problem.primal(theta, slacks), problem.dual(multipliers)
        )
        monitor.report(iterate.relative_gap)
        stalls += not iterate.relative_gap < gap / 3
        if iterate.relative_gap <= target or monitor.limit or stalls >= 3:
            return iterate
        scale, gap = iterate.primal, iterate.relative_gap
        s, window = blocks.gather(slacks), 30 * np.sqrt(gap)
        rows = np.flatnonzero(~(((alpha == 0) & (s < -window)) | ((alpha == upper) & (s > window))))
