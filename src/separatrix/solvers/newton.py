"""Ridge or unpenalised softmax regression, by Newton's method with conjugate gradients.

    minimise f(θ) = L(θ) + ridge·‖W‖²/2

After Lin, Weng and Keerthi (JMLR 2008), with Hessians sampled by curvature as in Xu et al.
(NeurIPS 2016). Values and gradients are always float64 sums over all rows. Only the Hessian
is approximate, and it climbs a ladder of fidelity whenever progress stalls.

Two duality gaps can end a fit. With the intercept's gradient at zero, the probabilities are
a dual point whose gap is ‖∇f‖²/(2·ridge). Linearised along an exact Newton step they are
another, whose gap is at most ∇fᵀH⁻¹∇f; this one needs no penalty and ignores column scales.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from separatrix.certificate import Array
from separatrix.problems.curvature import Curvature, sampled
from separatrix.problems.softmax import Line, Point, SoftmaxLoss
from separatrix.solvers import preconditioners
from separatrix.solvers.line_search import search
from separatrix.solvers.linear import Operator, conjugate_gradients
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.preconditioners import Ridge, WholeHessian

SMALL_WORK = 4e8  # Multiplications in one whole Hessian. Below it, we polish.
WHOLE_SAMPLED_SIZE = 700
WHOLE_EXACT_SIZE = 3_000
MAX_CG_STEPS = 400
AIM = 0.9  # Of tol. The rest is left for the checker's rounding.


class Fidelity(IntEnum):
    SAMPLED = 0  # Products from a float32 sample of the rows.
    PRODUCTS = 1  # Exact products, approximate preconditioner.
    WHOLE = 2  # The whole Hessian, factored.


@dataclass(frozen=True)
class Solution:
    theta: Array
    gradient: Array  # Of the loss alone.
    loss: float
    primal: float
    dual: float
    doubtful: bool  # Rounding may matter, so the checker should have the last word.


class Hessians:
    """Supplies Newton steps. It outlives one fit, so a path can reuse its preconditioner."""

    def __init__(self, loss: SoftmaxLoss) -> None:
        data = self._data = loss.data
        self._scores = loss.n_scores
        free = max(loss.n_scores - 1, 1)
        self.size = free * data.width
        density = (
            min(8 * (data.n_entries / data.n_used / data.width) ** 2, 1) if data.is_sparse else 1
        )
        self.is_small = data.n_used * self.size**2 * density + self.size**3 / 2 <= SMALL_WORK
        reach = data.reach[data.reach > 0]
        self._suits_single = reach.max() < 1e6 and reach.min() > 1e-9 and data.least_weight > 1e-9
        self.fidelity = Fidelity.WHOLE if self.is_small else Fidelity.SAMPLED
        self._preconditioner: Operator | None = None
        self._built_at = self._ridge_then = self._rent = 0.0
        self.condition = np.inf

    def climb(self, ridge: Ridge) -> bool:
        affordable = self.size <= WHOLE_EXACT_SIZE or not ridge.strength.any()
        if self.fidelity >= (Fidelity.WHOLE if affordable else Fidelity.PRODUCTS):
            return False
        self.fidelity, self._preconditioner = Fidelity(self.fidelity + 1), None
        return True

    def _curvature(self, point: Point) -> Curvature:
        data = self._data
        if self.fidelity > Fidelity.SAMPLED:
            return Curvature.exact(data.blocks, point)
        rows = max(8 * self.size, data.n_used / 8)
        rows = min(rows, 12 * point.curvature.sum() * data.n_used / data.total_weight + rows / 8)
        if not data.blocks.can_copy:
            rows = min(rows, data.n_used / 16)
        # Near zero loss, 1 − p is too small for float32.
        single = self._suits_single and 1e-4 < point.loss / data.total_weight < 1e4
        return sampled(data.blocks, point.residuals, point.curvature, max(rows, 1), single)

    def _build(self, curvature: Curvature, ridge: Ridge) -> tuple[Operator, float]:
        """A preconditioner, and its price in Hessian products."""
        boost = 1 + 3 * self.fidelity
        if self._scores > 1 and self.size <= WHOLE_SAMPLED_SIZE:
            sample = curvature.sample(boost * 8 * self.size, curvature.dtype == np.float32)
            return WholeHessian(sample, ridge), 6
        apply, price = preconditioners.block_diagonal(self._data, curvature, ridge, boost)
        return lambda residual: preconditioners.centred(apply(residual)), price

    def step(
        self, point: Point, gradient: Array, ridge: Ridge, forcing: float, monitor: Monitor
    ) -> Array:
        curvature = self._curvature(point)
        if self.fidelity == Fidelity.WHOLE:
            self._preconditioner = whole = WholeHessian(curvature, ridge)
            self.condition = whole.inverse.condition
            if self.condition < 1e11:
                return whole(-gradient)
            forcing = min(forcing, 1e-3)
        elif (
            self._preconditioner is None
            or self._rent <= 0
            or not 0.75 < point.loss / self._built_at < 1.5
            or not 0.2 * self._ridge_then <= ridge.strength[0] <= 5 * self._ridge_then
        ):
            self._preconditioner = None  # Free the old one first.
            self._preconditioner, self._rent = self._build(curvature, ridge)
            self._built_at, self._ridge_then = max(point.loss, 1e-300), ridge.strength[0]

        def product(V: Array) -> Array:
            image = curvature.product(V)
            image += ridge.gradient(V)
            return image

        scale = max(float(abs(gradient).max()), 1e-300)
        step, count = conjugate_gradients(
            product,
            self._preconditioner,
            (gradient / -scale).astype(curvature.dtype, copy=False),
            forcing,
            30 if self.fidelity == Fidelity.WHOLE else MAX_CG_STEPS,
            lambda: monitor.out_of_time,
        )
        self._rent -= count - 2 if self._rent else 0
        if count == MAX_CG_STEPS:
            self.climb(ridge)
        return np.multiply(step, scale, dtype=float)


def descend(line: Line, point: Point, ridge: Ridge, slope: float) -> tuple[float, Point] | None:
    """The step length along a line, and the point there; None if rounding hides all descent."""
    start, pull = ridge.value(point.theta), ridge.gradient(line.step)
    rise, bend = float(np.vdot(pull, point.theta)), float(np.vdot(pull, line.step))

    def probe(t: float) -> tuple[float, float, tuple[object, ...]]:
        loss, loss_slope, probed = line.probe(t)
        return loss + start + t * (rise + t * bend / 2), loss_slope + rise + t * bend, probed

    found = search(probe, point.loss + start, slope)
    return None if found is None else (found[0], line.accept(*found))


class _Run:
    def __init__(
        self, loss: SoftmaxLoss, ridge: Ridge, monitor: Monitor, hessians: Hessians
    ) -> None:
        self.loss, self.ridge, self.monitor, self.hessians = loss, ridge, monitor, hessians
        self.strength = float(ridge.strength[0])
        self.free_intercept = bool(ridge.kept[-1]) and ridge.strength[-1] == 0
        self.penalized = ridge.kept & (ridge.strength > 0)

    def gradient(self, point: Point) -> Array:
        gradient = self.loss.gradient(point)
        gradient += self.ridge.gradient(point.theta)
        gradient[~self.ridge.kept] = 0
        return gradient

    def gradient_gap(self, gradient: Array) -> float:
        if not self.strength:
            return np.inf
        return float(self.penalized @ np.einsum("ij,ij->i", gradient, gradient)) / (
            2 * self.strength
        )

    def solution(self, point: Point, gradient: Array, gap: float, doubtful: bool) -> Solution:
        primal = point.loss + self.ridge.value(point.theta)
        loss_gradient = gradient - self.ridge.gradient(point.theta)
        dual = max(primal - gap, 0.0) if np.isfinite(gap) else 0.0
        return Solution(point.theta, loss_gradient, point.loss, primal, dual, doubtful)

    def by_gradient(self, point: Point) -> tuple[Point, Array, Solution]:
        point = self.loss.balance(point) if self.free_intercept else point
        gradient = self.gradient(point)
        gap = self.gradient_gap(gradient)
        value_noise, column_noise = self.loss.noise(point, self.free_intercept)
        noise = self.gradient_gap(column_noise[:, None]) * self.loss.n_scores
        noise += 2 * np.sqrt(noise * gap) + value_noise
        allowed = self.monitor.tol * (point.loss + self.ridge.value(point.theta))
        return point, gradient, self.solution(point, gradient, gap, not gap + noise <= allowed)

    def by_newton_step(self, point: Point, gradient: Array, decrement: float) -> Solution:
        noise = self.loss.noise(point, False)[0]
        allowed = self.monitor.tol * (point.loss + self.ridge.value(point.theta))
        doubtful = self.hessians.condition > 1e9 or not 1.01 * decrement + noise <= allowed
        return self.solution(point, gradient, decrement, doubtful)


def minimize(
    loss: SoftmaxLoss,
    ridge: Ridge,
    theta: Array,
    monitor: Monitor,
    hessians: Hessians | None = None,
    on_divergence: Callable[[], None] | None = None,
) -> Solution:
    """`on_divergence` is called, once, if an unpenalised fit seems to have no finite optimum."""
    hessians = hessians or Hessians(loss)
    run = _Run(loss, ridge, monitor, hessians)
    polish = hessians.is_small
    point = loss.at(theta)
    gradient = run.gradient(point)
    best, stalls, previous = np.inf, 0, np.inf
    while True:
        value = point.loss + ridge.value(point.theta)
        wanted = AIM * monitor.tol * value
        gap = run.gradient_gap(gradient)
        if gap <= wanted and not polish:
            point, gradient, solution = run.by_gradient(point)
            if solution.primal - solution.dual <= wanted and not (solution.doubtful and stalls < 1):
                return solution
            stalls += solution.doubtful
        monitor.report(min(gap, previous) / value)
        if monitor.limit:
            return run.by_gradient(point)[2]

        forcing = 0.5 if previous > 0.05 * value else 0.25
        if gap <= 400 * wanted:  # Aim to land just inside the tolerance.
            forcing = float(np.clip(0.6 * np.sqrt(wanted / max(gap, 1e-300)), 0.1, 0.5))
        step = hessians.step(point, gradient, ridge, forcing, monitor)
        decrement = -float(np.vdot(gradient, step))
        line = loss.line(point, step)
        converging = decrement < previous / 4
        is_whole = hessians.fidelity == Fidelity.WHOLE
        if is_whole and decrement <= wanted:
            is_near = line.spread() < 0.5
            is_polished = decrement <= 1e-26 * value or (
                decrement <= 1e-12 * value and not converging
            )
            if is_near and (is_polished or (not polish and not run.strength) or stalls > 1):
                return _better(run, point, gradient, decrement)
            if not is_near and on_divergence is not None:
                on_divergence()
                on_divergence = None
        elif not run.strength and decrement <= wanted:
            hessians.fidelity = Fidelity.WHOLE  # Only the whole Hessian can certify.
        if on_divergence is not None and point.loss < np.log(2) * loss.data.least_weight:
            on_divergence()
            on_divergence = None

        found = descend(line, point, ridge, -decrement)
        del line
        monitor.iterations += 1
        if found is not None:
            point = found[1]
            gradient = run.gradient(point)
        is_slow = found is None or found[0] < 0.3 or not decrement < best / 2
        is_late = found is None or decrement < (1e-11 if is_whole else 1e-2) * value
        stalls = stalls + 1 if is_slow and is_late else 0
        best, previous = min(best, decrement) if is_late else np.inf, decrement
        if found is None or stalls >= 3:
            if hessians.climb(ridge):
                best, stalls = np.inf, 0
            elif found is None or decrement < 1e-15 * value:
                return run.by_gradient(point)[2]


def _better(run: _Run, point: Point, gradient: Array, decrement: float) -> Solution:
    """Prefer the gradient's gap, which the checker confirms without forming a Hessian."""
    if run.strength:
        solution = run.by_gradient(point)[2]
        if not solution.doubtful:
            return solution
    return run.by_newton_step(point, gradient, max(decrement, 0.0))
