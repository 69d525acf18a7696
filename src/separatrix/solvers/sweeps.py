"""The softmax loss with a ridge, by coordinate descent on its dual: one row at a time.

After Shalev-Shwartz and Zhang (JMLR 2013), with rows drawn by stiffness as in Zhao and Zhang
(ICML 2015). Each row's own problem is solved, so a long row shortens no other's step. The rate
depends on C·‖x‖², and not on the number of rows. A multiplier keeps each intercept free.
"""

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import is_sparse
from separatrix.data.soft import excess_of, top_classes
from separatrix.data.threads import team_for
from separatrix.native.rows import Rows
from separatrix.native.softmax_dual import DenseSweeps, SparseSweeps
from separatrix.problems.penalties import Ridge
from separatrix.problems.softmax import SoftmaxLoss
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.newton import method as newton

INTERCEPT_STEPS = 50  # Times an intercept's Newton step. More would tie the rows together.
SWEEPS_A_STEP = 10
SAMPLED_ROWS = 64
PATIENCE = 20  # Sweeps in which the gap should halve.
LEAST_GAP = 1e-9  # About what float32 allows.


def _batch_size(X: Matrix, centre: Array) -> int:
    """How many rows can move at once without overshooting (Takáč et al., ICML 2013).

    That is about the inverse of the largest eigenvalue of their mean uuᵀ, for centred unit rows u.
    The root mean square of their cosines bounds that eigenvalue.
    """
    sample = X[:: X.shape[0] // SAMPLED_ROWS + 1]
    along = sample @ centre
    gram = (sample @ sample.T).toarray() - along - along[:, None] + centre @ centre
    lengths = np.sqrt(np.maximum(gram.diagonal(), 1e-300))
    cosines = (gram / lengths / lengths[:, None])[np.triu_indices(len(gram), 1)]
    return int(np.clip(1 / np.sqrt(np.mean(np.minimum(cosines**2, 1)) + 1e-12), 1, len(gram)))


def minimize(loss: SoftmaxLoss, penalty: Ridge, monitor: Monitor) -> newton.Solution:
    """Every column has the same ridge. The solution is doubtful if it falls short."""
    data, k, is_free = loss.data, loss.n_scores, penalty.free_intercept
    X, labels, weights = data.used_rows(keeps_single=True)
    centre = is_free * (weights.astype(X.dtype) @ X).astype(float) / data.total_weight
    top = top_classes(labels)
    problem = Rows(X), top, weights, 1 / penalty.curvature[0], centre, k
    sweeps: DenseSweeps | SparseSweeps
    if not is_sparse(X):
        sweeps = DenseSweeps(*problem)
    else:
        team = team_for(X.nnz * k)
        sweeps = SparseSweeps(*problem, _batch_size(X, centre) if team.size > 1 else 1, team)
    if data.is_soft:
        sweeps.soften(excess_of(labels, top, k))
    b, totals = loss.start(is_free)[-1], data.totals if k > 1 else data.totals.min(keepdims=True)
    rho = np.full(k, 0.0 if is_free else penalty.kept[-1] / penalty.curvature.max())
    target = max(newton.AIM * monitor.tol, LEAST_GAP)
    caution = 4.0 if is_sparse(X) else 20.0  # A sweep cannot see what the rows have in common.
    wrong, best, waited, count = data.total_weight / 2, np.inf, 0, 0
    while True:
        if is_free:
            rho = INTERCEPT_STEPS / (
                totals * min(wrong / data.total_weight, 0.5) + data.least_weight
            )
        gap, wrong, imbalance = sweeps.sweep(b, rho, monitor)
        b -= is_free * rho * imbalance
        count += 1
        monitor.iterations += count % SWEEPS_A_STEP == 0
        gap /= wrong + 1e-300
        best, waited = (gap, 0) if gap < best / 2 else (best, waited + 1)
        monitor.report(caution * gap)
        is_over = bool(monitor.limit) or waited >= PATIENCE or not np.isfinite(gap)
        if is_over or caution * gap <= target:
            found = _checked(loss, penalty, sweeps.theta(), monitor.tol)
            left = 1 - found.dual / found.primal
            if is_over or left <= target or caution > 1e5:
                return found
            caution *= max(2 * left / (caution * gap + 1e-300), 4)


def _checked(loss: SoftmaxLoss, penalty: Ridge, theta: Array, tol: float) -> newton.Solution:
    k = len(theta.T)
    means = theta @ np.full((k, 1), 1 / k)
    if not np.isfinite(means).all():  # float32 has overflowed.
        theta = loss.start(penalty.free_intercept)
    elif k > 1:  # Rounding leaves a common shift.
        theta -= means
    return newton.by_gradient(loss, penalty, loss.at(theta), tol)[2]
