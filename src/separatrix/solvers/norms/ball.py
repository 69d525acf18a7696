"""The least softmax loss within a ball of any norm, by an augmented Lagrangian.

Each round minimises L(θ) + (σ/2)·dist²(θ + M/σ, ball) by semismooth Newton steps, then
updates the multiplier M. It needs the projection onto the ball, and that one's derivative.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from separatrix.certificate import Array, Norm
from separatrix.problems.norms import projection_derivative
from separatrix.problems.objective import Probe
from separatrix.problems.penalties import Ridge
from separatrix.problems.softmax import SoftmaxLine, SoftmaxLoss
from separatrix.solvers.line_search import line_search
from separatrix.solvers.linear import Operator, PartialInverse, conjugate_gradients
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.newton.softmax_preconditioners import block_diagonal
from separatrix.solvers.norms.radius_search import OracleAnswer, entropy

MOST_PARAMETERS_TO_FACTOR = 1_000  # Forming the system takes a derivative of the projection each.
CG_FORCING, MOST_CG_STEPS = 0.03, 200
# One radius need not be solved to the end: the search asks again where its bound is weak.
MOST_ROUNDS, MOST_STEPS_A_ROUND, MOST_STEPS, MOST_IDLE_STEPS = 25, 40, 120, 5
MOST_STALLS, PROGRESS = 3, 0.8  # A round stalls unless it cuts the gap to this share.
# σ over its natural scale, and its growth each round. Beyond the most, Newton's steps grow short.
FIRST_SIGMA, SIGMA_GROWTH, MOST_SIGMA = 10, 6, 3e3
INNER_ACCURACY = 0.03  # Of the multiplier's change. A round need not be more exact than that.
# Levenberg and Marquardt's damping, as a share of σ. Long steps lower it, and short ones raise it.
LEAST_DAMPING, LONG_STEP, SHORT_STEP = 1e-7, 0.7, 0.15
MOST_RESCALING = 1.5  # Of an earlier answer. Further out, its direction is no guide.


class _Solved(NamedTuple):
    radius: float
    theta: Array
    multiplier: Array


class BallSolver:
    """Keeps each answer with its multiplier, to start other radii. `normed` picks θ's rows."""

    def __init__(self, loss: SoftmaxLoss, norm: Norm, normed: slice, start: Array) -> None:
        self.loss, self.norm, self.normed = loss, norm, normed
        self.point, self.multiplier = loss.at(start), np.zeros_like(start)
        self._damping = LEAST_DAMPING
        self._known: list[_Solved] = []

    def _norm_of(self, theta: Array) -> float:
        return self.norm.value(theta[self.normed].T.copy())

    def _dual_norm_of(self, gradient: Array) -> float:
        return self.norm.dual(gradient[self.normed].T.copy())

    def _start(self, radius: float) -> float:
        """Rescale the better of the nearest answers on either side. Returns σ's natural scale."""
        smaller = [known for known in self._known if known.radius <= radius]
        larger = [known for known in self._known if known.radius > radius]
        below = max(smaller, key=lambda known: known.radius, default=None)
        above = min(larger, key=lambda known: known.radius, default=None)
        starts = [
            (self.loss.at(theta * min(radius / size, MOST_RESCALING)), multiplier)
            for size, theta, multiplier in filter(None, (below, above))
            if size > 0
        ]
        if starts:
            self.point, self.multiplier = min(starts, key=lambda start: start[0].loss)
        # A larger ball's multiplier may be nearly zero, and so give no scale.
        if below and below.multiplier.any():
            gradient = below.multiplier
        else:
            gradient = self.loss.gradient(self.point)
        reach = float(np.linalg.norm(self.point.theta[self.normed])) or radius
        return max(float(np.linalg.norm(gradient)) / reach, 1e-9 * self.point.loss / reach**2)

    def _excess(self, u: Array, radius: float) -> Array:
        """u less its projection."""
        excess = np.zeros_like(u)
        inside = np.asarray(self.norm.project(u[self.normed].T.copy(), radius))
        excess[self.normed] = u[self.normed] - inside.T
        return excess

    def _system(self, u: Array, radius: float, sigma: float) -> Operator:
        """A solver for the Newton equations."""
        width, k = u.shape
        hessian = self.loss.hessian(self.point)
        derivative = projection_derivative(self.norm, u[self.normed].T.copy(), radius)
        # σ says nothing of a free intercept's scale, and would freeze it beside large columns.
        scale = np.full((width, 1), 1e-3 * hessian.totals.mean() + 1e-300)
        scale[self.normed] = sigma
        damping = LEAST_DAMPING * scale
        damping[self.normed] = self._damping * sigma

        def penalty_product(stack: Array) -> Array:
            """By the damping and the generalised Hessian of (σ/2)·dist²."""
            image, part = damping * stack, stack[:, self.normed]
            image[:, self.normed] += sigma * (part - derivative(part.mT).mT)
            return image

        if u.size > MOST_PARAMETERS_TO_FACTOR:
            ridge = Ridge(scale[:, 0] / 4, np.ones(width, dtype=bool))
            precondition = block_diagonal(self.loss.data, hessian, ridge).apply

            def product(V: Array) -> Array:
                return hessian.product(V) + penalty_product(V[None])[0]

            def solve(b: Array) -> Array:
                return conjugate_gradients(
                    product, precondition, b, CG_FORCING, MOST_CG_STEPS, lambda: False
                ).x

            return solve
        units = np.eye(u.size).reshape(-1, k, width).mT
        penalty = penalty_product(units).mT.reshape(u.size, u.size)
        matrix = hessian.full() + (penalty + penalty.T) / 2
        return PartialInverse.of(matrix, np.ones(u.size, dtype=bool))

    def _probe(self, line: SoftmaxLine, u: Array, radius: float, sigma: float, t: float) -> Probe:
        loss, excess = line.probe(t), self._excess(u + t * line.step, radius)
        value = loss.value + sigma * float(np.vdot(excess, excess)) / 2
        return Probe(value, loss.slope + sigma * float(np.vdot(excess, line.step)), loss.state)

    def _adapt_damping(self, step_size: float) -> None:
        """A short step ran into a face of the ball that the Jacobian did not see."""
        if step_size > LONG_STEP:
            self._damping = max(0.1 * self._damping, LEAST_DAMPING)
        elif step_size < SHORT_STEP:
            self._damping = min(min(2 * SHORT_STEP / step_size, 100) * self._damping, 1.0)

    def _minimize(
        self, radius: float, sigma: float, accuracy: float, monitor: Monitor
    ) -> tuple[Array, int]:
        """Newton steps on one round's objective. Returns the loss's gradient, and how many."""
        offset, lowest, idle = self.multiplier / sigma, np.inf, 0
        for count in range(MOST_STEPS_A_ROUND + 1):
            u = self.point.theta + offset
            excess, loss_gradient = self._excess(u, radius), self.loss.gradient(self.point)
            gradient = loss_gradient + sigma * excess
            # What the leftover gradient can cost the dual bound, and how far M is moving.
            cost = radius * self._dual_norm_of(gradient) + abs(gradient[-1]).sum()
            motion = sigma * float(((excess - offset) ** 2).sum())
            value = self.point.loss + sigma * float(np.vdot(excess, excess)) / 2
            lowest, idle = (value, 0) if value < lowest - accuracy else (lowest, idle + 1)
            is_done = count > 0 and cost <= max(accuracy / 4, INNER_ACCURACY * motion)
            is_spent = idle > MOST_IDLE_STEPS or count == MOST_STEPS_A_ROUND
            if is_done or is_spent or monitor.out_of_time:
                break
            step = self._system(u, radius, sigma)(-gradient)
            line = self.loss.line(self.point, step)
            probe = partial(self._probe, line, u, radius, sigma)
            accepted = line_search(probe, value, float(np.vdot(gradient, step)), flatness=0.1)
            if accepted is None:
                break
            self.point = line.accept(*accepted)
            self._adapt_damping(accepted.step_size)
        self.multiplier = sigma * excess
        return loss_gradient, count

    def solve(self, radius: float, accuracy: float, monitor: Monitor) -> OracleAnswer:
        """A θ near the ball, and a point whose probabilities bound its loss to about `accuracy`.

        The projection has exact zeros. But it can ruin the tiny coefficient of a huge column,
        and then the point itself is the better answer.
        """
        natural = self._start(radius)
        sigma, best, stalls, steps = FIRST_SIGMA * natural, np.inf, 0, 0
        for _ in range(MOST_ROUNDS):
            offset = self.multiplier / sigma
            gradient, count = self._minimize(radius, sigma, accuracy, monitor)
            steps += count
            inside = self.point.theta + offset
            inside[self.normed] = np.asarray(
                self.norm.project(inside[self.normed].T.copy(), radius)
            ).T
            height = entropy(self.point, gradient)
            slope = self._dual_norm_of(gradient)
            gap = self.loss.at(inside).loss - (height - radius * slope)
            best, stalls = (gap, 0) if gap < PROGRESS * best else (best, stalls + 1)
            is_spent = stalls >= MOST_STALLS or steps >= MOST_STEPS
            if gap <= accuracy or is_spent or monitor.out_of_time:
                break
            sigma = min(SIGMA_GROWTH * sigma, MOST_SIGMA * natural)
        size = self._norm_of(self.point.theta)
        self._known.append(_Solved(size, self.point.theta, self.multiplier))
        own_gap = self.point.loss - (height - max(size, radius) * slope)
        is_ruined = gap > max(accuracy, 2 * own_gap)
        return OracleAnswer(self.point.theta if is_ruined else inside, self.point)
