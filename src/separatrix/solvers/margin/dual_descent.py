"""The linear SVM on wide sparse rows: compiled sweeps over its dual, between true measurements."""

import numpy as np

from separatrix.data.blocks import LocalBlocks
from separatrix.native.hinge_dual import HingeDual
from separatrix.native.rows import Rows
from separatrix.problems.hinge import HingeProblem, Iterate
from separatrix.solvers.monitor import Monitor

RHO_SHARE = 0.1  # Of the mean ‖x‖². More would tie the rows together.
MOST_ENTRIES_A_CALL = 6e7  # About a fifth of a second, so that Ctrl-C and max_time act.
PASSES_A_CALL = 40  # Over all entries. Measuring the true gap costs about four.
PATIENCE = 24  # Calls in which the gap should fall to a third.


def minimize(problem: HingeProblem, monitor: Monitor, target: float) -> Iterate:
    """Returns early, for another method to finish, once the gap has stopped falling briskly."""
    blocks, (X, y, weights) = problem.blocks, problem.gathered()
    assert isinstance(blocks, LocalBlocks)
    softness = 1 / (2 * problem.C * weights) if problem.squared else np.zeros_like(weights)
    upper, budget = problem.upper * weights, min(MOST_ENTRIES_A_CALL, PASSES_A_CALL * X.nnz)
    dual = HingeDual(Rows(X), y, softness, upper, RHO_SHARE * problem.free_intercept)
    scale, gap, best, waited = problem.C * weights.sum(), 1.0, 1.0, 0
    rows = np.arange(len(y))
    while True:
        dual.ascend(rows, max(0.5 * target, gap / 100) * scale, budget)
        monitor.iterations += 1
        alpha, theta = dual.alpha, dual.theta.copy()
        a = blocks.scatter(np.where(alpha == upper, problem.upper, alpha / weights))
        slacks = problem.slacks(theta)
        iterate = Iterate(theta, a, problem.primal(theta, slacks), problem.dual(a))
        scale, gap = iterate.primal, iterate.relative_gap
        monitor.report(gap)
        best, waited = (gap, 0) if gap < best / 3 else (best, waited + 1)
        if gap <= target or monitor.limit or waited >= PATIENCE:
            return iterate
        s, window = blocks.gather(slacks), 30 * np.sqrt(gap)
        rows = np.flatnonzero(~(((alpha == 0) & (s < -window)) | ((alpha == upper) & (s > window))))
