"""An additive model's loss with a ridge, where some coefficients may not be negative.

    minimise f(θ) = L(θ) + Σ ridge_j·‖θ_j‖²/2

Newton's method, with conjugate gradients that are preconditioned by each term's own Hessian, and
an active set for the bounds. With the intercepts' gradient at zero, the duality gap is
Σ ‖∇_j f‖²/(2·ridge_j) over the coefficients that no bound holds.
"""

from dataclasses import dataclass

import numpy as np

from separatrix.certificate import Array
from separatrix.problems.additive import AdditiveLoss, Evaluation
from separatrix.solvers.linear import conjugate_gradients
from separatrix.solvers.monitor import Monitor

AIM = 0.5  # Of tol. The rest is left for the checker's rounding.
LOOSE_FORCING, TIGHT_FORCING = 0.3, 0.05
MOST_PRODUCTS, MOST_ACTIVE_SETS, MOST_HALVINGS, MOST_INTERCEPT_STEPS = 500, 12, 40, 5
SUFFICIENT_DECREASE = 1e-4
ROUNDING = 1e-13  # Of the objective: what a sum over the rows cannot resolve.
MOST_STALLS = 4  # Steps in a row that lower neither the objective nor the gap.
BALANCED = 1e-3  # Of tol: the intercepts' gradient, as a share of their curvature.


@dataclass(frozen=True)
class Solution:
    point: Evaluation
    primal: float
    gap: float


class AdditiveNewton:
    def __init__(self, loss: AdditiveLoss, ridge: Array, is_bounded: Array) -> None:
        """Each array has one entry a feature. Bounds need two classes."""
        self.loss, self.ridge = loss, np.append(ridge, 0.0)
        self.is_bounded = np.append(is_bounded, False)

    def _value(self, point: Evaluation) -> float:
        return point.loss + float(np.vdot(point.theta, self.ridge * point.theta)) / 2

    def _gradient(self, point: Evaluation) -> tuple[Array, Array]:
        """The objective's, with zeros where a bound holds the coefficient; and those places."""
        gradient = point.gradient + self.ridge * point.theta
        is_held = self.is_bounded & (point.theta[0] == 0) & (gradient[0] >= 0)
        return gradient * ~is_held, is_held

    def _gap(self, gradient: Array) -> float:
        return float((gradient[:, :-1] ** 2 / self.ridge[:-1]).sum()) / 2

    def _product(self, point: Evaluation, direction: Array) -> Array:
        return self.loss.hessian_product(point, direction) + self.ridge * direction

    def _direction(
        self, point: Evaluation, gradient: Array, is_held: Array, forcing: float, monitor: Monitor
    ) -> Array:
        """Newton's step. Coefficients that it takes past zero stop there, and the rest adapt."""
        curvature, theta = self.loss.curvature(point), point.theta

        def solve(residual: Array, is_fixed: Array) -> Array:
            factors = self.loss.factors(curvature, np.where(is_fixed, np.inf, self.ridge)[:-1])

            def precondition(values: Array) -> Array:
                solved = factors.solve(values)
                # Shifting all classes alike changes no probability, so θ stays centred.
                return solved - solved.sum(axis=0) / len(solved) if len(solved) > 1 else solved

            return conjugate_gradients(
                lambda direction: self._product(point, direction),
                precondition,
                residual,
                forcing,
                MOST_PRODUCTS,
                lambda: monitor.out_of_time,
            ).x

        first = step = solve(-gradient, is_held)
        for _ in range(MOST_ACTIVE_SETS):
            if not (crosses := self.is_bounded & (theta[0] + step[0] < 0)).any():
                break
            is_held, step = is_held | crosses, np.where(crosses, -theta, step)
            step = step + solve(-gradient - self._product(point, step), is_held)
        return step if np.vdot(step, gradient) < 0 else first

    def _search(self, point: Evaluation, gradient: Array, step: Array) -> Evaluation | None:
        """Backtracking along the step, projected on the bounds."""
        value = self._value(point)
        for halvings in range(MOST_HALVINGS):
            theta = point.theta + step / 2**halvings
            theta[:, self.is_bounded] = np.maximum(theta[:, self.is_bounded], 0)
            slope = min(float(np.vdot(gradient, theta - point.theta)), 0.0)
            trial = self.loss.at(theta)
            if self._value(trial) <= value * (1 + ROUNDING) + SUFFICIENT_DECREASE * slope:
                return trial
        return None

    def _with_intercepts(self, point: Evaluation, tol: float) -> tuple[Evaluation, bool]:
        """Newton's method on the intercepts alone, and whether their gradient has vanished."""
        for _ in range(MOST_INTERCEPT_STEPS):
            hessian, gradient = self.loss.intercept_hessian(point), point.gradient[:, -1]
            if (abs(gradient) <= max(BALANCED * tol, ROUNDING) * hessian.diagonal()).all():
                return point, True
            step = np.zeros_like(point.theta)
            step[:, -1] = -np.linalg.lstsq(hessian, gradient, rcond=1e-12)[0]
            point = self._search(point, point.gradient, step) or point
        return point, False

    def approach(self, theta: Array, share: float, monitor: Monitor) -> Evaluation:
        """Steps until one promises less than this share of the objective. It proves nothing."""
        point = self.loss.at(theta)
        while not monitor.limit:
            gradient, is_held = self._gradient(point)
            step = self._direction(point, gradient, is_held, LOOSE_FORCING, monitor)
            monitor.iterations += 1
            moved = self._search(point, gradient, step)
            if moved is None or -float(np.vdot(step, gradient)) <= share * self._value(moved):
                return moved or point
            point = moved
        return point

    def minimize(self, theta: Array, monitor: Monitor) -> tuple[Solution, bool]:
        """The solution, and whether rounding may matter to its gap."""
        point, stalls, least_gap, last_value = self.loss.at(theta), 0, np.inf, np.inf
        while True:
            value, gap = self._value(point), self._gap(self._gradient(point)[0])
            has_progressed = gap < least_gap / 2 or value < last_value * (1 - ROUNDING)
            stalls = 0 if has_progressed else stalls + 1
            least_gap, last_value = min(gap, least_gap), value
            monitor.report(gap / value)
            must_stop = stalls >= MOST_STALLS or monitor.limit is not None
            if must_stop or gap <= AIM * monitor.tol * value:
                point, is_balanced = self._with_intercepts(point, monitor.tol)
                value, gap = self._value(point), self._gap(self._gradient(point)[0])
                if must_stop or gap <= AIM * monitor.tol * value:
                    is_doubtful = not is_balanced or monitor.tol < 1e3 * ROUNDING
                    return Solution(point, value, gap), is_doubtful

            gradient, is_held = self._gradient(point)
            forcing = LOOSE_FORCING if gap > value else TIGHT_FORCING
            step = self._direction(point, gradient, is_held, forcing, monitor)
            monitor.iterations += 1
            point = self._search(point, gradient, step) or point
