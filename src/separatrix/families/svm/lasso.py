"""Planes that minimise ‖w‖₁ + C Σ hinge², by the lasso's solver on rows in memory."""

from dataclasses import replace
from functools import partial

import numpy as np

from separatrix.certificate import Array, relative_gap
from separatrix.data.arrays import dense
from separatrix.data.block import Block
from separatrix.data.dataset import Dataset
from separatrix.families.svm import routes
from separatrix.families.svm.linear_plane import PlaneFit
from separatrix.models.rules import Sides
from separatrix.problems.penalties import Penalty
from separatrix.problems.softmax import SoftmaxLoss
from separatrix.solvers.lasso.columns import Columns
from separatrix.solvers.lasso.path import LassoPath, target_for
from separatrix.solvers.margin import active_set
from separatrix.solvers.monitor import Monitor


class LassoPlanes:
    """The objective is taken over C, so that the loss has its plain weights."""

    def __init__(self, given: Dataset, data: Dataset, C: float, is_free: bool) -> None:
        """`data` is `given`, perhaps centred."""
        data.require_memory("penalty='l1'")
        self.data, self.C, self.source = data, C, Columns(SoftmaxLoss(data, 1), is_free)
        self.given = given
        self.penalty = Penalty(data.width, 0.0, 1 / C, "free" if is_free else "none")

    def __call__(self, sides: Sides, monitor: Monitor) -> PlaneFit:
        data, source, C = self.data, self.source, self.C
        monitor.route("proximal Newton steps on all columns")
        target = target_for(monitor, data.n_used * data.width <= routes.MOST_ENTRIES_TO_POLISH)
        path = LassoPath(source, self.penalty, True, sides[0])
        with np.errstate(all="ignore"):
            (point,) = path.run(np.ones(1), np.zeros((1, data.width)), target, monitor)
        monitor.iterations += point.steps
        (theta,), y, w = point.rows, np.where(source.labels == sides[0], 1.0, -1.0), source.weights
        over = np.maximum(1 - y * data.blocks.gather(data.blocks.map(_scores, theta)), 0)
        beta, user = 2 * C * w * y * over, data.to_user(theta[:, None])[0]
        pulls = source.transposed_times(beta[None])[0]  # The multipliers are the dual point.
        dual = C * (w * over) @ (2 - over) / max(abs(pulls[:-1]).max(), 1)
        noise = 2.0**-51 * (1 + abs(user) @ data.given_reach)  # In a score.
        drift = (
            2.0**-50 * abs(beta).sum() + abs(pulls[-1]) * source.is_free
        ) * data.given_reach.max()
        blur = drift + noise * abs(beta).sum() / (primal := C * point.primal)
        bounds = primal, dual, not relative_gap(primal, dual) + blur <= monitor.tol, point.steps
        fit = PlaneFit(user[:-1], user[-1], (user[-1],) * 2, 0.0, lambda: beta, *bounds)
        if fit.doubtful and routes.can_refine_all(data, 1, monitor.max_iter):
            return replace(fit, retry=partial(self._refined, sides, user, monitor))
        return fit

    def _refined(self, sides: Sides, start: Array, monitor: Monitor) -> PlaneFit:
        """The same plane again, in high precision. The checker gives its bounds."""
        X, labels, weights = self.given.used_rows()
        y, costs = np.where(labels == sides[0], 1.0, -1.0), self.C * weights
        theta, alpha = active_set.refine_l1(dense(X), y, costs, self.source.is_free, start, monitor)
        ends, multipliers = (theta[-1],) * 2, (y * alpha).copy
        return PlaneFit(theta[:-1], theta[-1], ends, 0.0, multipliers, np.inf, 0, True, 1)


def _scores(block: Block, theta: Array) -> Array:
    return block.matmul(theta)
