"""Softmax regression with an L1 or elastic-net penalty, by proximal Newton steps.

    minimise L(θ) + ridge·‖W‖²/2 + lasso·‖W‖₁

After Yuan, Ho and Lin (JMLR 2012), with the Hessian's coupling between classes kept. Each
step solves a quadratic model on a working set: the non-zero coefficients and the worst
violators. Coordinate descent does that, helped by Anderson extrapolation and, where it
crawls, by a direct solve on the non-zero coefficients.
"""

from typing import Any

import numpy as np
from scipy import sparse

from separatrix.certificate import Array, Matrix
from separatrix.data.blocks import LocalBlocks
from separatrix.data.threads import slices
from separatrix.loops.coordinate import lasso_sweep
from separatrix.problems.softmax import Line, Point, SoftmaxLoss
from separatrix.solvers.linear import Inverse
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.newton import AIM, Solution

FIRST_WORKING_SET = 100
ANDERSON_DEPTH = 5
MAX_SWEEPS = 300
MAX_DIRECT_SIZE = 3_000
SMALL_ENTRIES = 500_000


class _Model:
    """The quadratic model of the loss, plus the penalty, on some coordinates."""

    def __init__(
        self,
        X: Matrix,
        P: Array,
        weighted: Array,
        place: tuple[Array, Array],
        start: Array,
        gradient: Array,
        ridge: Array,
        lasso: Array,
    ) -> None:
        self.X, self.P, self.weighted = X, P, weighted
        self.columns, self.classes = place
        self.start, self.gradient, self.ridge, self.lasso = start, gradient, ridge, lasso
        self.x = start.copy()
        self.moves, self.means = np.zeros_like(weighted), np.zeros(X.shape[0])
        squares = type(X)((X.data**2, X.indices, X.indptr), X.shape)
        curvature = weighted * (1 - P) if P.size else weighted
        self.diagonal = (squares.T @ curvature.T)[place] * (1 + 1e-12) + 1e-100
        self.lengths = np.diff(X.indptr)[self.columns]

    def sweep(self, chosen: Array) -> float:
        X = self.X
        return lasso_sweep(
            X.data, X.indices, X.indptr, self.columns, self.classes, self.weighted, self.P,
            self.gradient, self.diagonal, self.ridge, self.lasso, chosen,
            self.x, self.moves, self.means,
        )  # fmt: skip

    def _moves(self, x: Array) -> tuple[Array, Array]:
        change = sparse.csc_array(
            (x - self.start, (self.columns, self.classes)), (self.X.shape[1], len(self.moves))
        )
        moves = np.ascontiguousarray(
            (self.X @ change.toarray() if len(self.moves) < 8 else (self.X @ change).toarray()).T
        )
        return moves, np.einsum("ci,ci->i", moves, self.P) if self.P.size else self.means

    def _value(self, x: Array, moves: Array, means: Array) -> float:
        centred = moves - means
        bend = float(np.vdot(self.weighted * centred, centred))
        penalty = self.ridge @ ((x - self.start) * (x + self.start)) / 2 + self.lasso @ (
            abs(x) - abs(self.start)
        )
        return float(self.gradient @ (x - self.start) + bend / 2 + penalty)

    def try_point(self, x: Array) -> None:
        moves, means = self._moves(x)
        if self._value(x, moves, means) < self._value(self.x, self.moves, self.means):
            self.x, self.moves, self.means = x, moves, means

    def extrapolate(self, history: list[Array]) -> None:
        points = np.array(history)
        steps = np.diff(points, axis=0)
        gram = steps @ steps.T
        weights = Inverse.of(gram, 1e-12)(np.ones(len(gram)))
        x = weights / weights.sum() @ points[1:]
        self.try_point(np.where((x * self.x > 0) | (self.lasso == 0), x, 0.0))

    def _hessian(self, chosen: Array) -> tuple[Array, Array]:
        """The model's Hessian among some coordinates, and its smooth part's slope there."""
        classes, rows = self.classes[chosen], self.X[:, self.columns[chosen]].tocsr()
        hessian = np.diag(self.ridge[chosen])
        slope = self.gradient[chosen] + self.ridge[chosen] * self.x[chosen]
        for part in slices(rows.shape[0], 2048):
            A = rows[part].toarray()
            B = A * self.weighted[:, part][classes].T
            slope += np.einsum("ij,ji->j", B, (self.moves[:, part] - self.means[part])[classes])
            hessian += (A.T @ B) * (classes == classes[:, None])
            if self.P.size:
                hessian -= (A * self.P[:, part][classes].T).T @ B
        return hessian, slope

    def solve_directly(self, chosen: Array) -> None:
        """Newton steps with the signs held, dropping each coordinate that reaches zero."""
        hessian, slope = self._hessian(chosen)
        x, lasso = self.x[chosen], self.lasso[chosen]
        slope += lasso * np.sign(x)
        live = np.ones(len(x), dtype=bool)
        for _ in range(10 + int(2e9 / len(x) ** 3)):
            step = np.zeros_like(x)
            step[live] = Inverse.of(hessian[live][:, live], 1e-13)(-slope[live])
            room = np.where((x * step < 0) & (lasso > 0), -x / step, np.inf)
            t = min(room.min(), 1.0)
            x, slope = np.where(room <= t, 0.0, x + t * step), slope + t * (hessian @ step)
            live &= room > t
            if t == 1 or not live.any():
                break
        candidate = self.x.copy()
        candidate[chosen] = x
        self.try_point(candidate)

    def minimize(self, tolerance: float, monitor: Monitor) -> Array:
        everything, work = np.arange(len(self.x)), 0.0
        for _ in range(MAX_SWEEPS // (ANDERSON_DEPTH + 1)):
            if self.sweep(everything) <= tolerance or monitor.out_of_time:
                break
            chosen = np.flatnonzero((self.x != 0) | (self.lasso == 0))
            history = [self.x.copy()]
            while len(history) <= ANDERSON_DEPTH and self.sweep(chosen) > tolerance:
                history.append(self.x.copy())
            if len(history) <= ANDERSON_DEPTH:
                continue
            work += 150.0 * self.lengths[chosen].sum() + 3e6
            if (
                len(chosen) <= MAX_DIRECT_SIZE
                and work > (self.X.shape[0] + 5 * len(chosen)) * len(chosen) ** 2
            ):
                self.solve_directly(chosen)
                work = 0.0
            else:
                self.extrapolate(history)
        return self.x


class _Run:
    def __init__(self, loss: SoftmaxLoss, ridge: float, lasso: float, intercept: str) -> None:
        self.loss, self.free_intercept = loss, intercept == "free"
        data = loss.data
        assert isinstance(data.blocks, LocalBlocks)
        X = data.blocks.matrix()
        self.X = X.tocsc() if data.is_sparse else X
        self.weights = data.weights[data.weights > 0]
        self.labels = data.labels[data.weights > 0]
        self.penalized = np.append(np.ones(data.n_features, dtype=bool), intercept == "penalized")
        self.ridge, self.lasso, self.has_intercept = ridge, lasso, intercept != "none"

    def penalty(self, theta: Array) -> float:
        W = theta[self.penalized]
        return self.ridge * float(np.vdot(W, W)) / 2 + self.lasso * float(abs(W).sum())

    def dual(self, point: Point, gradient: Array, noise: Any = 0.0) -> float:
        entropy = point.loss - float(np.vdot(gradient, point.theta))
        excess = np.maximum((abs(gradient) + noise)[self.penalized] - self.lasso, 0)
        if self.ridge:
            return max(entropy - float(np.vdot(excess, excess)) / (2 * self.ridge), 0.0)
        return max(entropy * self.lasso / (self.lasso + excess.max()), 0.0)

    def solution(self, point: Point, tol: float) -> Solution:
        point = self.loss.balance(point) if self.free_intercept else point
        if self.free_intercept and self.loss.n_scores > 1:  # Their common shift is arbitrary.
            point.theta[-1] -= point.theta[-1].mean()
            point = self.loss.at(point.theta)
        gradient, primal = self.loss.gradient(point), point.loss + self.penalty(point.theta)
        value_noise, column_noise = self.loss.noise(point, self.free_intercept)
        padded = self.dual(point, gradient, column_noise[:, None]) - value_noise
        dual = self.dual(point, gradient)
        return Solution(
            point.theta, gradient, point.loss, primal, dual, not primal - padded <= tol * primal
        )

    def model(self, point: Point, gradient: Array) -> tuple[_Model, tuple[Array, Array], float]:
        theta, strength = point.theta, self.lasso * self.penalized[:, None]
        violation = abs(gradient) - strength
        violation[-1] *= self.has_intercept
        flat = violation.ravel()
        support = np.flatnonzero((theta != 0) | (~self.penalized[:, None] & self.has_intercept))
        rows = support // theta.shape[1]
        smooth = gradient.flat[support] + self.ridge * self.penalized[rows] * theta.flat[support]
        worst = abs(smooth + strength[rows, 0] * np.sign(theta.flat[support])).max(initial=0)
        flat[support] = 0
        outside = np.flatnonzero(flat > 0)
        room = max(len(support), FIRST_WORKING_SET * theta.shape[1])
        if len(outside) > room:
            outside = outside[np.argpartition(-flat[outside], room)[:room]]
        place = np.divmod(np.union1d(support, outside), theta.shape[1])
        used, local = np.unique(place[0], return_inverse=True)
        X = sparse.csc_array(self.X[:, used[used < self.X.shape[1]]])
        X = sparse.hstack([X, sparse.csc_array(np.ones((X.shape[0], 1)))], format="csc")
        R = np.ascontiguousarray(self.loss.data.blocks.gather(point.residuals).T)
        if len(R) == 1:
            P, weighted = np.zeros((0, 0)), self.weights * abs(R) * (1 - abs(R))
        else:
            P = R + (self.labels == np.arange(len(R))[:, None])
            weighted = self.weights * P
        inside = self.penalized[place[0]]
        model = _Model(
            X, P, weighted, (local, place[1]), theta[place], gradient[place],
            self.ridge * inside, self.lasso * inside,
        )  # fmt: skip
        return model, place, max(worst, flat.max())

    def descend(self, line: Line, point: Point, model: _Model) -> Point | None:
        """Backtrack from the full step, which is the one with exact zeros."""
        start, step = model.start, model.x - model.start

        def penalty_change(t: float) -> float:
            x = start + t * step
            return float(
                model.ridge @ (t * step * (x + start)) / 2 + model.lasso @ (abs(x) - abs(start))
            )

        expected = float(model.gradient @ step) + penalty_change(1.0)
        for t in 0.5 ** np.arange(40):
            loss, _, probed = line.probe(t)
            if loss - point.loss + penalty_change(t) <= 0.01 * t * expected + 1e-14 * point.loss:
                return line.accept(t, probed)
        return None


def minimize(
    loss: SoftmaxLoss, ridge: float, lasso: float, intercept: str, theta: Array, monitor: Monitor
) -> Solution:
    run = _Run(loss, ridge, lasso, intercept)
    is_small = loss.data.n_entries * loss.n_scores <= SMALL_ENTRIES // 10
    target = min(AIM * monitor.tol, 1e-11) if is_small else AIM * monitor.tol
    point, best, stalls = loss.at(theta), np.inf, 0
    while True:
        gradient, primal = loss.gradient(point), point.loss + run.penalty(point.theta)
        gap = abs(primal - run.dual(point, gradient)) / primal
        monitor.report(gap)
        stalls = 0 if gap < 0.7 * best or gap > 1e-3 else stalls + 1
        best = min(best, gap)
        is_over = bool(monitor.limit) or stalls > (2 if best < 1e-9 else 10)
        if gap <= target or is_over:
            solution = run.solution(point, monitor.tol)
            if solution.primal - solution.dual <= target * primal or is_over:
                return solution
        model, place, violation = run.model(point, gradient)
        step = np.zeros_like(theta)
        step[place] = (
            model.minimize(max(0.05 * violation, 0.1 * target * lasso), monitor) - model.start
        )
        moved = run.descend(loss.line(point, step), point, model)
        monitor.iterations += 1
        if moved is None:
            return run.solution(point, monitor.tol)
        point = moved
