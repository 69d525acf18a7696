"""Softmax regression with an L1 or elastic-net penalty, by proximal Newton steps.

    minimise L(θ) + g(θ)

After Yuan, Ho and Lin (JMLR 2012), with the Hessian's coupling between classes kept. Each
step solves a quadratic model on a working set: the non-zero coefficients and the worst
violators.
"""

from functools import cached_property

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.block import FILLED
from separatrix.data.blocks import LocalBlocks
from separatrix.problems.objective import Line, Objective, Point
from separatrix.problems.penalties import Penalty
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.newton.method import AIM, Solution
from separatrix.solvers.proximal.hessians import ColumnHessian, FormedHessian, Hessian
from separatrix.solvers.proximal.model import LassoModel

FIRST_WORKING_SET = 100
POLISHED = 1e-11
LEAST_DAMPING = 1e-14  # Of the mean curvature.
FORMED_FROM_ENTRIES, FORMED_SIZE = 100_000, 2_000

Place = tuple[Array, Array]  # The working set, as indices into θ.


def with_ones(X: Matrix) -> Matrix:
    from scipy import sparse

    return sparse.hstack(
        [sparse.csc_array(X), sparse.csc_array(np.ones((X.shape[0], 1)))], format="csc"
    )


def _entropy(point: Point, gradient: Array) -> float:
    return point.loss - float(np.vdot(gradient, point.theta))


def certified(
    loss: Objective, penalty: Penalty, point: Point, gradient: Array, tol: float
) -> Solution:
    """From the loss's gradient, at a point whose intercept is in balance."""
    entropy, primal = _entropy(point, gradient), point.loss + penalty.value(point.theta)
    value_noise, column_noise = loss.noise(point, penalty.free_intercept)
    padded = penalty.dual(entropy, abs(gradient) + column_noise[:, None]) - value_noise
    dual = penalty.dual(entropy, gradient)
    return Solution(point.theta, point.loss, primal, dual, not primal - padded <= tol * primal)


def target_for(monitor: Monitor, polishes: bool) -> float:
    return min(AIM * monitor.tol, POLISHED) if polishes else AIM * monitor.tol


class _Run:
    def __init__(self, loss: Objective, penalty: Penalty) -> None:
        self.loss, self.penalty, self.free_intercept = loss, penalty, penalty.free_intercept
        data = loss.data
        self.damping, self.reach = 1e-6, 100.0  # A step may move a typical score by `reach`.
        self.weights = data.weights[data.weights > 0]
        self.labels = data.labels[data.weights > 0]

    @cached_property
    def X(self) -> Matrix:
        data = self.loss.data
        assert isinstance(data.blocks, LocalBlocks)
        return with_ones(data.blocks.matrix()) if data.is_sparse else data.blocks.matrix()

    def solution(self, point: Point, tol: float) -> Solution:
        point = self.loss.balance(point) if self.free_intercept else point
        if self.free_intercept and self.loss.n_scores > 1:  # Their common shift is arbitrary.
            point.theta[-1] -= point.theta[-1].mean()
            point = self.loss.at(point.theta)
        return certified(self.loss, self.penalty, point, self.loss.gradient(point), tol)

    def hessian(self, point: Point, place: Place) -> Hessian:
        data, size = self.loss.data, len(place[0])
        is_filled = data.n_entries > FILLED * data.n_used * data.n_features
        if is_filled and FORMED_FROM_ENTRIES / data.n_used < size <= min(FORMED_SIZE, data.n_used):
            return FormedHessian(data.blocks, place, point.residuals, data.n_used)
        X, columns = self.X, place[0]
        if not data.is_sparse:
            used, columns = np.unique(columns, return_inverse=True)
            X = with_ones(X[:, used[used < X.shape[1]]])
        R = np.ascontiguousarray(data.blocks.gather(point.residuals).T)
        if len(R) == 1:
            return ColumnHessian(X, (columns, place[1]), self.weights * abs(R) * (1 - abs(R)))
        P = R.copy()
        P[self.labels, np.arange(len(self.labels))] += 1
        return ColumnHessian(X, (columns, place[1]), self.weights * P, P)

    def model(self, point: Point, gradient: Array) -> tuple[LassoModel, Place, float]:
        theta, penalty = point.theta, self.penalty
        violation = np.ascontiguousarray(abs(gradient) - penalty.lasso[:, None])
        violation[~penalty.kept] = 0
        flat = violation.ravel()
        support = np.flatnonzero((theta != 0) | (penalty.kept & (penalty.lasso == 0))[:, None])
        held, x = penalty.on(support // theta.shape[1]), theta.flat[support]
        inner = abs(gradient.flat[support] + held.ridge * x + held.lasso * np.sign(x))
        flat[support] = 0
        outside = np.flatnonzero(flat > 0)
        room = max(2 * len(support), FIRST_WORKING_SET * theta.shape[1], len(self.weights) // 50)
        if len(outside) > room:
            outside = outside[np.argpartition(-flat[outside], room)[:room]]
        place = np.divmod(np.union1d(support, outside), theta.shape[1])
        flat[support] = inner
        hessian = self.hessian(point, place)
        # Damping keeps the model convex despite rounding; caution limits how far a score moves.
        damping = self.damping * float(point.curvature.mean()) / len(self.weights)
        typical = np.sqrt(hessian.squares / np.maximum(hessian.lengths, 1))
        stiffness = damping * hessian.squares + violation[place] / self.reach * typical
        model = LassoModel(
            hessian, theta[place], gradient[place], self.penalty.on(place[0]), stiffness
        )
        return model, place, flat.max()

    def descend(self, line: Line, point: Point, gradient: Array, place: Place) -> Point | None:
        """Backtrack from the full step, which is the one with exact zeros."""
        start, step, net = point.theta[place], line.step[place], self.penalty.on(place[0])
        expected = float(gradient[place] @ step) + net.change(start, step)
        for t in 0.5 ** np.arange(20):
            loss, _, probed = line.probe(t)
            change = loss - point.loss + net.change(start, t * step)
            if change <= 0.1 * t * expected + 1e-14 * point.loss:
                self.damping = max(self.damping * (0.25 if t == 1 else 1), LEAST_DAMPING)
                self.reach = float(np.clip(self.reach * (2 if t == 1 else max(t, 0.25)), 1, 1e12))
                return line.accept(t, probed)
        self.damping, self.reach = 1e3 * self.damping, self.reach / 10
        return None


def minimize(
    loss: Objective, penalty: Penalty, theta: Array, monitor: Monitor, polishes: bool
) -> Solution:
    run = _Run(loss, penalty)
    target = target_for(monitor, polishes)
    point, best, stalls = loss.at(theta), np.inf, 0
    while True:
        gradient, primal = loss.gradient(point), point.loss + penalty.value(point.theta)
        gap = abs(primal - penalty.dual(_entropy(point, gradient), gradient)) / primal
        monitor.report(gap)
        stalls = 0 if gap < 0.7 * best or gap > 1e-3 else stalls + 1
        best = min(best, gap)
        is_over = bool(monitor.limit) or stalls > (2 if best < 1e-9 else 10)
        if gap <= target or is_over:
            solution = run.solution(point, monitor.tol)
            if solution.primal - solution.dual <= target * primal or is_over:
                return solution
        model, place, violation = run.model(point, gradient)
        if not len(model.x):  # Zero is optimal, and there is no intercept to move.
            return run.solution(point, monitor.tol)
        step = np.zeros_like(theta)
        tolerance = max(
            (0.1 if gap > 1e-2 else 0.03) * violation, 0.1 * target * penalty.lasso.max()
        )
        cycles = min(2 + monitor.iterations, 50)  # Early models are not worth solving well.
        step[place] = model.minimize(tolerance, cycles, monitor) - model.start
        point = run.descend(loss.line(point, step), point, gradient, place) or point
        monitor.iterations += 1
        if run.damping > 1e6:
            return run.solution(point, monitor.tol)
