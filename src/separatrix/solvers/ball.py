"""The least softmax loss within a ball of any norm, by an augmented Lagrangian.

Each round minimises L(θ) + (σ/2)·dist²(θ + M/σ, ball) by semismooth Newton steps, then
updates the multiplier M. Only the projection is needed: its Jacobian comes from differences.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from separatrix.certificate import Array, Norm
from separatrix.problems.curvature import Curvature
from separatrix.problems.softmax import Line, Point, SoftmaxLoss
from separatrix.solvers.line_search import search
from separatrix.solvers.linear import Inverse, Operator, conjugate_gradients
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.preconditioners import Ridge, block_diagonal

EXPLICIT_SIZE = 1_000
MAX_ROUNDS = 25
MAX_STEPS = 40
MAX_STALLS = 3
MAX_IDLE_STEPS = 5
MAX_STIFFNESS = 3e3  # σ over its natural scale. Beyond it the differences lose accuracy.


@dataclass
class BallSolver:
    """Keeps its point and multiplier, which start the next radius."""

    loss: SoftmaxLoss
    norm: Norm
    normed: slice  # The rows of θ that the norm sees.
    point: Point
    multiplier: Array

    def _excess(self, u: Array, radius: float) -> Array:
        """u less its projection."""
        excess = np.zeros_like(u)
        inside = np.asarray(self.norm.project(u[self.normed].T.copy(), radius))
        excess[self.normed] = u[self.normed] - inside.T
        return excess

    def _system(self, u: Array, excess: Array, radius: float, sigma: float) -> Operator:
        """A solver for the Newton equations."""
        width, k = u.shape
        curvature = Curvature.exact(self.loss.data.blocks, self.point)
        h = 3e-9 * float(abs(u[self.normed]).max()) or 1e-9 * radius
        damping = 1e-7 * sigma

        def stiffness(V: Array) -> Array:
            t = h / max(float(abs(V).max()), 1e-300)
            return sigma / t * (self._excess(u + t * V, radius) - excess) + damping * V

        if u.size > EXPLICIT_SIZE:
            ridge = Ridge(np.full(width, sigma / 4), np.ones(width, dtype=bool))
            precondition = block_diagonal(self.loss.data, curvature, ridge)[0]
            return lambda b: conjugate_gradients(
                lambda V: curvature.product(V) + stiffness(V),
                precondition,
                b,
                0.03,
                200,
                lambda: False,
            )[0]
        units = np.eye(u.size).reshape(-1, k, width)
        stiff = np.array([stiffness(unit.T).T.ravel() for unit in units])
        hessian = curvature.matrix(np.arange(k)).reshape(u.size, u.size) + (stiff + stiff.T) / 2
        inverse = Inverse.of(hessian)
        return lambda b: inverse(b.T.ravel()).reshape(k, width).T

    def _minimize(self, radius: float, sigma: float, accuracy: float, monitor: Monitor) -> Array:
        """Newton steps on one round's objective. Returns the loss's gradient."""
        offset, lowest, idle = self.multiplier / sigma, np.inf, 0
        for count in range(MAX_STEPS + 1):
            u = self.point.theta + offset
            excess, loss_gradient = self._excess(u, radius), self.loss.gradient(self.point)
            gradient = loss_gradient + sigma * excess
            # What the leftover gradient can cost the dual bound, and how far M is moving.
            cost = radius * self.norm.dual(gradient[self.normed].T.copy()) + abs(gradient[-1]).sum()
            motion = sigma * float(((excess - offset) ** 2).sum())
            value = self.point.loss + sigma * float(np.vdot(excess, excess)) / 2
            lowest, idle = (value, 0) if value < lowest - accuracy else (lowest, idle + 1)
            is_done = count and cost <= max(accuracy / 4, 0.03 * motion)
            if is_done or idle > MAX_IDLE_STEPS or count == MAX_STEPS or monitor.out_of_time:
                break
            step = self._system(u, excess, radius, sigma)(-gradient)
            line = self.loss.line(self.point, step)

            def probe(
                t: float, u: Array = u, line: Line = line
            ) -> tuple[float, float, tuple[Any, ...]]:
                value, slope, probed = line.probe(t)
                outside = self._excess(u + t * line.step, radius)
                value += sigma * float(np.vdot(outside, outside)) / 2
                return value, slope + sigma * float(np.vdot(outside, line.step)), probed

            found = search(probe, value, float(np.vdot(gradient, step)), flatness=0.1)
            if found is None:
                break
            self.point = line.accept(*found)
        self.multiplier = sigma * excess
        return loss_gradient

    def solve(self, radius: float, accuracy: float, monitor: Monitor) -> tuple[Array, Point]:
        """A θ in the ball, and a point whose probabilities bound its loss to about `accuracy`."""
        theta = self.point.theta.copy()
        size = self.norm.value(theta[self.normed].T.copy())
        if size > 0:
            theta[self.normed] *= min(radius / size, 1.5)
            self.point = self.loss.at(theta)
        pull = self.multiplier if self.multiplier.any() else self.loss.gradient(self.point)
        reach = float(np.linalg.norm(theta[self.normed])) or radius
        natural = max(float(np.linalg.norm(pull)) / reach, 1e-9 * self.point.loss / reach**2)
        sigma, best, stalls = 10 * natural, np.inf, 0
        for _ in range(MAX_ROUNDS):
            offset = self.multiplier / sigma
            gradient = self._minimize(radius, sigma, accuracy, monitor)
            inside = self.point.theta + offset
            inside[self.normed] = np.asarray(
                self.norm.project(inside[self.normed].T.copy(), radius)
            ).T
            entropy = self.point.loss - float(np.vdot(gradient, self.point.theta))
            bound = entropy - radius * self.norm.dual(gradient[self.normed].T.copy())
            gap = self.loss.at(inside).loss - bound
            best, stalls = (gap, 0) if gap < 0.8 * best else (best, stalls + 1)
            if gap <= accuracy or stalls >= MAX_STALLS or monitor.out_of_time:
                break
            sigma = min(6 * sigma, MAX_STIFFNESS * natural)
        return inside, self.point
