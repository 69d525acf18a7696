"""Planes that minimise ‖w‖₁ + C Σ hinge², by proximal Newton steps on rows in memory."""

from functools import cached_property

import numpy as np

from separatrix.certificate import Array, Matrix, relative_gap
from separatrix.data.dataset import Dataset
from separatrix.fit.svm import routes
from separatrix.fit.svm.linear_plane import PlaneFit
from separatrix.models.predictor import Sides
from separatrix.native import core
from separatrix.problems.penalties import Penalty
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.proximal.hessians import ColumnHessian
from separatrix.solvers.proximal.method import FIRST_WORKING_SET, target_for, with_ones
from separatrix.solvers.proximal.model import LassoModel
from separatrix.solvers.whole import MOST_COORDINATES, Prepared


class LassoPlanes:
    """The objective is taken over C, so that the loss has its plain weights."""

    def __init__(self, data: Dataset, C: float, is_free: bool) -> None:
        data.require_memory("penalty='l1'")
        self.data, self.C, self.is_free = data, C, is_free
        self.X, self.labels, self.weights = data.used_rows()
        self.penalty = Penalty.elastic_net(data.width, 0.0, 1 / C, "free" if is_free else "none")
        self.lasso = self.penalty.lasso
        is_formed = min(self.X.shape) < MOST_COORDINATES
        self._design = Prepared(self.X, is_free, is_free, 0).design if is_formed else None

    @cached_property
    def _columns(self) -> Matrix:
        return with_ones(self.X)

    def _at(self, theta: Array, y: Array) -> tuple[Array, Array, float, float]:
        """The slacks, the loss's gradient and the bounds. A free intercept is first solved for."""
        slacks, w = 1 - y * (self.X @ theta[:-1] + theta[-1]), self.weights
        for _ in range(20 * self.is_free):
            active = w * (slacks > 0)
            shift = (active * y) @ slacks / (active.sum() or 1)
            theta[-1], slacks = theta[-1] + shift, slacks - y * shift
            if abs(shift) < 1e-13:
                break
        over = np.maximum(slacks, 0)
        gradient = np.append(self.X.T @ (pulls := -2 * w * y * over), pulls.sum() * self.is_free)
        share, loss = 1 / max(self.C * abs(gradient[:-1]).max(), 1), (w * over) @ over
        return (
            slacks,
            gradient,
            loss + self.lasso @ abs(theta),
            share * (2 * w @ over - loss),
        )

    def _step(
        self, theta: Array, gradient: Array, slacks: Array, damping: float, monitor: Monitor
    ) -> Array:
        violation = abs(gradient) - self.lasso
        violation[-1] = np.inf if self.is_free else 0
        held = theta != 0
        worst = abs(gradient + self.lasso * np.sign(theta))[held].max(initial=violation[:-1].max())
        chosen = np.flatnonzero(held | (violation > 0))
        room = max(2 * held.sum(), FIRST_WORKING_SET, len(slacks) // 20)
        if len(chosen) > room:
            chosen = np.sort(
                chosen[np.argpartition(-np.where(held, np.inf, violation)[chosen], room)[:room]]
            )
        hessian = ColumnHessian(
            self._columns, (chosen, 0 * chosen), (2 * self.weights * (slacks > 0))[None]
        )
        net = self.penalty.on(chosen)
        springs = damping * self.weights.mean() * hessian.squares
        model, step = LassoModel(hessian, theta[chosen], gradient[chosen], net, springs), 0 * theta
        step[chosen] = (
            model.minimize(0.1 * worst, min(1 + monitor.iterations // 2, 50), monitor) - model.start
        )
        return step

    def __call__(self, sides: Sides, monitor: Monitor) -> PlaneFit:
        data, w, is_positive = self.data, self.weights, self.labels == sides[0]
        theta, y = np.zeros(data.width), np.where(is_positive, 1.0, -1.0)
        target = target_for(monitor, data.n_used * data.width <= routes.MOST_ENTRIES_TO_POLISH)
        if self._design is not None:
            monitor.route("proximal Newton steps in one compiled call")
            solver = core.Proximal(self._design, is_positive, w, 1, MOST_COORDINATES, True)
            theta = solver.solve(
                theta[:, None], 0 * theta, self.lasso, self.is_free, target, monitor
            )[0][:, 0]
        best, stalls, damping, target = np.inf, 0, 1e-3, target_for(monitor, False)
        while True:
            slacks, gradient, primal, dual = self._at(theta, y)
            monitor.report(gap := relative_gap(primal, dual))
            stalls, best = 0 if gap < 0.9 * best else stalls + 1, min(best, gap)
            if gap <= target or monitor.limit or stalls > 20:
                break
            step = self._step(theta, gradient, slacks, damping, monitor)
            moves = y * (self.X @ step[:-1] + step[-1])
            for t in 0.5 ** np.arange(30):
                over = np.maximum(slacks - t * moves, 0)
                if (w * over) @ over + self.lasso @ abs(theta + t * step) <= primal * (1 + 1e-14):
                    break
            theta, damping = theta + t * step, max(damping * (0.2 if t == 1 else 2 / t), 1e-14)
            monitor.iterations += 1
        beta, user = 2 * self.C * w * y * np.maximum(slacks, 0), data.to_user(theta[:, None])[0]
        noise = 2.0**-51 * (1 + abs(user) @ data.given_reach)  # In a score.
        drift = (2.0**-50 * abs(beta).sum() + self.C * abs(gradient[-1])) * data.given_reach.max()
        doubtful = not gap + drift + noise * abs(beta).sum() / (self.C * primal) <= monitor.tol
        bounds = self.C * primal, self.C * dual, doubtful, monitor.iterations
        return PlaneFit(user[:-1], user[-1], (user[-1],) * 2, 0.0, lambda: beta, *bounds)
