"""Crammer and Singer's SVM, with free intercepts, on rows in memory.

    minimise ‖W‖²/2 + C Σ weight · max_j (1[j ≠ y] + s_j − s_y)

The multipliers R have a row for each row of X, which sums to zero, and W = −XᵀR at the optimum.
Coordinate descent on R starts. Whatever that leaves goes to the proximal method of multipliers
(Rockafellar, 1976), whose subproblems suit Newton's method.
"""

from dataclasses import dataclass

import numpy as np

from separatrix.certificate import Array, Matrix, relative_gap
from separatrix.native import dense_products, joint_dual
from separatrix.native.losses import SmoothedJointHinge
from separatrix.native.rows import Rows
from separatrix.solvers.compiled_newton import MOST_ROWS_TO_SPAN, CompiledNewton, Prepared
from separatrix.solvers.monitor import Monitor

# Passes of coordinate descent. A Newton step costs more with every coefficient, so they are a
# warm start for a narrow model and most of the work for a wide one.
SWEEPS_PER_COEFFICIENT, MOST_SWEEPS = 0.05, 300
MOST_ROUNDS = 60
MOST_NEWTON_STEPS = 40  # In a round.


@dataclass(frozen=True)
class Bounded:
    theta: Array  # One column a class, with the intercepts last.
    R: Array
    primal: float
    dual: float

    @property
    def gap(self) -> float:
        return relative_gap(self.primal, self.dual)


class Joint:
    def __init__(self, X: Matrix, labels: Array, weights: Array, C: float, is_free: bool) -> None:
        self.X, self.labels, self.weights, self.C, self.is_free = X, labels, weights, C, is_free
        self.own, self.k = (np.arange(len(labels)), labels), int(labels.max()) + 1
        self.squares = np.asarray((X * X).sum(axis=1))
        self.size = float(self.squares.mean()) or 1.0

    def _balancing(self, R: Array) -> Array:
        """A factor for each pair of classes, under which every column of R sums to zero."""
        flows = np.zeros((self.k, self.k))
        dense_products.add_by_class(R, self.labels.astype(np.int64), np.ones(len(R)), flows)
        links = np.maximum(flows, 0) + np.maximum(flows, 0).T
        level = np.linalg.lstsq(np.diag(links.sum(axis=0)) - links, flows.sum(axis=0))[0]
        return (1 + level[:, None] - level) * (np.ptp(level) <= 1)

    def _feasible(self, R: Array) -> Array:
        R = np.maximum(R, 0) * (self._balancing(R).take(self.labels, axis=0) if self.is_free else 1)
        R[self.own] = -(totals := R @ np.ones(self.k))
        return R / max((totals / self.weights).max() / self.C, 1)

    def bounded(self, theta: Array, R: Array) -> Bounded:
        # NumPy reduces across long rows much faster than along short ones.
        scores, own = np.add(theta[:-1].T @ self.X.T, theta[-1:].T, order="C"), self.own[::-1]
        scores[own] -= 1
        R = self._feasible(R)
        slack, W = scores.max(axis=0) - scores[own], self.X.T @ R
        loss = self.C * (self.weights @ slack) if np.isfinite(self.C) else np.inf
        if np.isinf(self.C) and slack.max() < 1:
            theta, loss = theta / (1 - slack.max()), 0.0
        primal = np.vdot(theta[:-1], theta[:-1]) / 2 + loss
        return Bounded(theta, R, primal, max(-R[self.own].sum() - np.vdot(W, W) / 2, 0.0))

    def by_sweeps(self, target: float, monitor: Monitor) -> Bounded:
        from scipy.sparse import csr_array

        monitor.route("coordinate descent on the multipliers")
        (n, d), k, rng = self.X.shape, self.k, np.random.default_rng(0)
        R, W, slacks = np.zeros((n, k)), np.zeros((d + 1, -(-k // 8) * 8)), np.zeros(n)
        rho, labels = 0.003 * self.size * self.is_free, self.labels.astype(np.int64)
        terms = labels, self.C * self.weights, self.squares + rho + 1e-12 * self.size, rho
        rows, work, goal = Rows(csr_array(self.X)), 0.0, target
        most = min(SWEEPS_PER_COEFFICIENT * d * k, MOST_SWEEPS)
        while work < most and not monitor.limit:
            chosen, scale = np.arange(n), -R[self.own].sum() / 2 + 1e-300
            for sweep in range(10 if monitor.iterations else 2):
                gap = joint_dual.sweep(rows, rng.permutation(chosen), *terms, R, W, slacks) / scale
                W[-1, :k] -= rho * (np.ones(n) @ R)
                if sweep == 0:
                    monitor.report(first := gap)
                work += len(chosen) / n
                chosen = chosen[slacks[chosen] < -slacks[chosen].min()]
                if gap < max(0.01 * first, 0.3 * goal) or not len(chosen) or monitor.out_of_time:
                    break
            monitor.iterations += 1
            if first < goal:
                found, goal = self.bounded(W[:, :k].copy(), R), first / 3
                if found.gap <= target:
                    return found
        return self.bounded(W[:, :k].copy(), R)

    def by_multipliers(self, best: Bounded, target: float, monitor: Monitor) -> Bounded:
        monitor.route("the method of multipliers, with compiled Newton steps")
        (n, d), k, weights = self.X.shape, self.k, self.weights
        rows = Prepared(self.X, k, self.is_free, False, MOST_ROWS_TO_SPAN)
        loss = SmoothedJointHinge(self.labels, weights, k)
        solver, ones = CompiledNewton(rows, loss), np.ones((k, n))
        ones[self.own[::-1]] = 0
        theta, R, stalls = best.theta, best.R.T / weights, 0
        sigma = min(3 / self.size / weights.mean(), self.C) / min(max(best.gap, 0.01), 1)
        for _ in range(MOST_ROUNDS):
            if best.gap <= target or monitor.limit or stalls > (2 if best.gap < 1e-9 else 8):
                break
            # The intercepts are tied to their last values by a weak spring.
            spring = 1e-3 * min(1 / self.size, self.C * weights.mean())
            ridge = np.append(np.ones(d), spring) / sigma
            offsets = ones + R / sigma + theta[-1][:, None]
            loss.recentre(np.ascontiguousarray(offsets), self.C / sigma)
            inner = monitor.inner(max(0.01 * min(best.gap, 1) ** 1.5, 1e-20), MOST_NEWTON_STEPS)
            step = solver.solve(np.vstack([theta[:-1], np.zeros(k)]), ridge, False, inner).theta
            step[-1] += theta[-1]
            theta, R = step, sigma * loss.residual_table()
            found = self.bounded(theta, np.ascontiguousarray((R * weights).T))
            stalls = 0 if found.gap < 0.7 * best.gap or best.gap > 0.1 else stalls + 1
            lower, upper = (
                max(found, best, key=lambda b: b.dual),
                min(found, best, key=lambda b: b.primal),
            )
            best = Bounded(upper.theta, lower.R, upper.primal, lower.dual)
            sigma *= 0.7 if inner.limit else 2 if inner.iterations > 20 else 3.5
            monitor.iterations += 1
            monitor.report(best.gap)
        return best

    def solve(self, aim: float, polished: float, monitor: Monitor) -> Bounded:
        (n, d), k = self.X.shape, self.k
        best = Bounded(np.zeros((d + 1, k)), np.zeros((n, k)), self.C * self.weights.sum(), 0.0)
        if np.isfinite(self.C) and SWEEPS_PER_COEFFICIENT * d * k >= 2:
            best = self.by_sweeps(aim, monitor)
        return best if best.gap <= aim else self.by_multipliers(best, polished, monitor)
