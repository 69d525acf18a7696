"""One two-class kernel SVM: SMO, with Newton's method on a factor of K where pairs crawl."""

from dataclasses import replace

import numpy as np

from separatrix.certificate import Array, Kernel, Matrix
from separatrix.data.arrays import dense
from separatrix.data.blocks import split
from separatrix.errors import NotSeparableError
from separatrix.families.svm import routes
from separatrix.families.svm.linear_plane import PlaneFit
from separatrix.families.svm.pair_rows import POLISHED
from separatrix.models.kernel import KernelEvaluator
from separatrix.problems.dual import Dual
from separatrix.problems.hinge import HingeProblem
from separatrix.solvers.margin import lagrangian
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.smo import low_rank, refinement
from separatrix.solvers.smo.decomposition import Decomposition

NEWTON_STEPS = 60  # A typical count, for weighing Newton's cost against SMO's work so far.
STREAMED_COST = 40  # Of a multiplication in making the factor, which is bound by memory.


def fit_kernel_plane(
    X: Matrix,
    y: Array,
    weights: Array,
    C: float,
    kernel: Kernel,
    cache_bytes: float,
    shrinking: bool,
    monitor: Monitor,
) -> PlaneFit:
    n, upper = len(y), C * weights
    evaluator = KernelEvaluator.for_working_sets(kernel, X, cache_bytes / 2)
    dual = Dual.of_svm(y, upper)
    smo = Decomposition(evaluator, X, dual, cache_bytes, shrinking, monitor)
    target = (
        min(POLISHED, monitor.tol) if n <= routes.MOST_ROWS_TO_POLISH_KERNEL else 0.9 * monitor.tol
    )

    def rescue(work: float) -> Array | None:
        per_row = work / n / STREAMED_COST
        by_newton = min((3 * work / NEWTON_STEPS) ** (1 / 3), work / (NEWTON_STEPS * 8 * n))
        affordable = min(by_newton, np.sqrt(per_row), per_row / X.shape[1])
        max_rank = int(min(affordable, max(cache_bytes, 8e6) / (16 * n), n))
        if not kernel.is_semidefinite or max_rank < 1:
            return None
        negligible = 1e-3 * target / upper.max()
        F = low_rank.factor(evaluator, smo.points, negligible, max_rank, monitor)
        if F is None:
            return None
        blocks = split(F, y.astype(int), weights)
        problem = HingeProblem(blocks, blocks.scatter(y), F.shape[1] + 1, C)
        sigma = min(C / 2, 10 / max(smo.diagonal.mean(), 1e-300))
        found = lagrangian.minimize(
            problem,
            sigma,
            monitor.inner(monitor.tol),
            max(target / 100, 1e-14),
            ceiling=smo.ceiling,
        )
        a = blocks.gather(found.multipliers)
        beta = y * np.where(a < 1e-14 * a.max(), 0.0, a * weights)
        free = dual.is_free(beta)
        if free.any():  # SMO keeps Σβ as it finds it.
            room = np.minimum(beta - dual.low, dual.high - beta) * free
            beta -= np.clip(beta.sum() / room.sum(), -1, 1) * room
        return beta

    monitor.route("SMO in working sets")
    solution = smo.solve(target, rescue)
    if dual.is_hard and smo.value >= smo.ceiling:
        raise NotSeparableError(
            f"The classes are not separable under the {kernel.name} kernel, or only by a margin "
            "too thin for float64. Use a finite C."
        )
    beta, (intercept, low, high) = solution.beta, (float(b[0]) for b in solution.intercepts)
    is_flat = 1e-9 < high - low < np.inf and not dual.is_hard
    primal = solution.dual + solution.gap
    fit = PlaneFit(
        np.asarray(dense(X.T @ beta)) if kernel.name == "linear" else None,
        intercept,
        (low, high) if is_flat else (intercept, intercept),
        solution.square,
        lambda: beta,
        primal,
        solution.dual,
        not solution.padded_gap <= monitor.tol * primal,
        monitor.iterations,
    )

    def refined() -> PlaneFit:
        start = np.clip(y * beta, 0, upper) if solution.gap < 1e-2 * primal else np.zeros(n)
        theta, alpha = refinement.refine(kernel, dense(X), y, upper, start, monitor)
        w, b = theta[:-1], theta[-1]
        # Only the checker can measure this primal.
        better = replace(fit, square=float(w @ w), multipliers=lambda: y * alpha, primal=np.inf)
        is_pinned = ((alpha > 0) & (alpha < upper)).any()
        return replace(better, intercept=b, interval=(b, b)) if is_pinned else better

    may_refine = (
        fit.doubtful
        and not monitor.limit
        and routes.can_refine_kernel(kernel, X.shape, float(smo.diagonal.max()))
    )
    return replace(fit, retry=refined) if may_refine else fit
