"""A smooth convex loss with a ridge or no penalty, by Newton's method with a line search.

    minimise f(θ) = L(θ) + g(θ)

After Lin, Weng and Keerthi (JMLR 2008). The first steps may use float32 and rough Hessians,
whose fidelity rises whenever progress stalls. The gap that ends a fit is always a float64 sum
over all rows.

Two gaps can end a fit. With the intercepts' gradient at zero, strong convexity gives
‖∇f‖²/(2·ridge). Along a short and exact Newton step, the gap is at most the decrement ∇fᵀH⁻¹∇f;
this one needs no penalty and ignores column scales. For softmax both are duality gaps: of the
probabilities, and of their linearisation along the step.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from separatrix.certificate import Array
from separatrix.problems.objective import Evaluation, Line, Objective, Probe
from separatrix.problems.penalties import Ridge
from separatrix.solvers.line_search import line_search
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.newton.hessians import Fidelity, Hessians, NewtonStep

AIM = 0.9  # Of tol. The rest is left for the checker's rounding.

# Forcing terms: how far conjugate gradients shrink the residual. The gap falls with their square.
LOOSE_FORCING, USUAL_FORCING, TIGHT_FORCING = 0.5, 0.25, 0.1
LANDING_GAPS, LANDING_MARGIN = 400, 0.6  # Within this many targets, aim just inside the target.

# Decrements, as shares of the objective.
FAR = 0.05  # The quadratic model is still poor, and does not repay an accurate solve.
NEAR = 1e-2  # Newton's method should now converge fast, so a slow step counts as a stall.
NEAR_WHEN_FULL = 1e-11  # With no better Hessian to turn to, only rounding counts as a stall.
FLOAT32_FLOOR = 1e-10  # Float32 gradients resolve no less.
FLOAT64_FLOOR = 1e-15  # Nor do float64 values.
POLISHED, POLISHED_IF_SLOW = 1e-26, 1e-12  # The first leaves θ some thirteen digits.
ONE_STEP_FROM_POLISHED = 1e-13  # A Newton step squares it.

FLOAT32_LEAST_GAP = 1e-9  # About what float32 allows.
FLOAT32_MARGIN = 0.8  # Of the target, so that float64 is likely to agree.
MOST_STALLS = 3  # In a row, before the fidelity rises.
SLOW_STEP_SIZE = 0.3  # A shorter step shows a poor Hessian.
# Condition numbers of the Hessian, up to which its step, and its decrement, have digits to spare.
MOST_CONDITION_TO_STEP_UNCHECKED, MOST_CONDITION_TO_CERTIFY = 1e6, 1e9
DECREMENT_MARGIN = 1.01  # For rounding in the decrement itself.


@dataclass(frozen=True)
class Solution:
    theta: Array
    loss: float
    primal: float
    dual: float
    doubtful: bool  # Rounding may matter, so the checker should have the last word.


class GradientBound(NamedTuple):
    point: Evaluation  # With its intercepts solved for.
    gradient: Array
    solution: Solution


class _Move(NamedTuple):
    step_size: float
    point: Evaluation


def _value(ridge: Ridge, point: Evaluation) -> float:
    return point.loss + ridge.value(point.theta)


def _gradient(loss: Objective[Any], ridge: Ridge, point: Evaluation) -> Array:
    gradient = loss.gradient(point)
    gradient += ridge.gradient(point.theta)
    gradient[~ridge.kept] = 0
    return gradient


def _solution(ridge: Ridge, point: Evaluation, gap: float, noise: float, tol: float) -> Solution:
    primal = _value(ridge, point)
    dual = max(primal - gap, 0.0) if gap < np.inf else 0.0
    return Solution(point.theta, point.loss, primal, dual, not gap + noise <= tol * primal)


def certified(
    loss: Objective[Any], ridge: Ridge, point: Evaluation, gradient: Array, tol: float
) -> Solution:
    """From the objective's gradient, at a point whose intercepts have been solved for."""
    gap, noise = ridge.gap(gradient), loss.noise(point, ridge.free_intercept)
    gap_noise = ridge.gap(noise.gradient) * (gradient.size // len(gradient))
    gap_noise += 2 * np.sqrt(gap_noise * gap) + noise.value
    return _solution(ridge, point, gap, gap_noise, tol)


def by_gradient(loss: Objective[Any], ridge: Ridge, point: Evaluation, tol: float) -> GradientBound:
    """What the gradient proves. This uses up the point."""
    if ridge.free_intercept:
        point = loss.solve_intercepts(point, uses_up=True)
    gradient = _gradient(loss, ridge, point)
    return GradientBound(point, gradient, certified(loss, ridge, point, gradient, tol))


def _by_decrement(
    loss: Objective[Any], ridge: Ridge, point: Evaluation, step: NewtonStep, tol: float
) -> Solution:
    """What a short step from the full Hessian proves."""
    gap = max(step.decrement, 0.0)
    noise = (DECREMENT_MARGIN - 1) * gap + loss.noise(point, False).value
    if step.condition > MOST_CONDITION_TO_CERTIFY:
        noise = np.inf
    return _solution(ridge, point, gap, noise, tol)


def _by_either(
    loss: Objective[Any], ridge: Ridge, point: Evaluation, step: NewtonStep, tol: float
) -> Solution:
    """Prefer the gradient's gap, which the checker confirms without forming a Hessian."""
    if ridge.is_strongly_convex:
        solution = by_gradient(loss, ridge, loss.at(point.theta), tol).solution
        if not solution.doubtful:
            return solution
    return _by_decrement(loss, ridge, point, step, tol)


def _forcing(value: float, last_decrement: float, gap: float, target: float) -> float:
    if gap <= LANDING_GAPS * target:
        needed = LANDING_MARGIN * np.sqrt(target / max(gap, 1e-300))
        return float(np.clip(needed, TIGHT_FORCING, LOOSE_FORCING))
    return LOOSE_FORCING if last_decrement > FAR * value else USUAL_FORCING


def _descend(
    line: Line[Evaluation], ridge: Ridge, point: Evaluation, step: NewtonStep, hessians: Hessians
) -> _Move | None:
    """The line search, with the ridge added. None if rounding hides all descent."""
    penalty, image = ridge.value(point.theta), ridge.gradient(step.direction)
    slope, curvature = float(np.vdot(image, point.theta)), float(np.vdot(image, step.direction))

    def probe(t: float) -> Probe:
        loss = line.probe(t)
        value = loss.value + penalty + t * (slope + t * curvature / 2)
        return Probe(value, loss.slope + slope + t * curvature, loss.state)

    accepted = line_search(probe, point.loss + penalty, -step.decrement)
    if accepted is None:
        return None
    hessians.note_move(accepted.step_size, step.decrement, point.loss + penalty, ridge)
    return _Move(accepted.step_size, line.accept(*accepted))


def _approach(
    ridge: Ridge, theta: Array, monitor: Monitor, hessians: Hessians
) -> tuple[Array, float]:
    """Newton steps in float32, for as long as they pay. Returns θ and the last decrement."""
    loss = hessians.float32_loss()
    point = loss.at(theta)
    last_decrement, least_decrement, stalls = np.inf, np.inf, 0
    while hessians.fidelity == Fidelity.FLOAT32 and hessians.suits_float32(point):
        value, gradient = _value(ridge, point), _gradient(loss, ridge, point)
        gap, target = ridge.gap(gradient), max(AIM * monitor.tol, FLOAT32_LEAST_GAP) * value
        has_arrived = gap <= FLOAT32_MARGIN * target or last_decrement < FLOAT32_FLOOR * value
        if has_arrived or monitor.limit:
            break
        monitor.report(min(gap, last_decrement) / value)

        forcing = _forcing(value, last_decrement, gap, target)
        step = hessians.step(point, gradient, ridge, forcing, monitor)
        move = _descend(loss.line(point, step.direction), ridge, point, step, hessians)
        monitor.iterations += 1
        if move is not None:
            point = move.point

        stalls = stalls + 1 if least_decrement / 2 < step.decrement < NEAR * value else 0
        last_decrement, least_decrement = step.decrement, min(least_decrement, step.decrement)
        if move is None or stalls >= MOST_STALLS:
            hessians.climb(ridge)
    return point.theta, last_decrement


def minimize(
    loss: Objective[Any],
    ridge: Ridge,
    theta: Array,
    monitor: Monitor,
    hessians: Hessians,
    on_divergence: Callable[[], None] = lambda: None,
    separating_loss: float = 0.0,
) -> Solution:
    """`on_divergence` is called, once, if an unpenalised fit seems to have no finite optimum.

    The signs are a long step that gains almost nothing, and a loss below `separating_loss`.
    """
    on_divergence, tol = cache(on_divergence), monitor.tol
    last_decrement, least_decrement, stalls = np.inf, np.inf, 0
    if hessians.fidelity == Fidelity.FLOAT32:
        theta, last_decrement = _approach(ridge, theta, monitor, hessians)
    point = loss.at(theta)
    if ridge.is_strongly_convex and last_decrement < NEAR * point.loss:
        # Most often, the approach has arrived.
        point, gradient, solution = by_gradient(loss, ridge, point, tol)
        if not solution.doubtful:
            monitor.report(1 - solution.dual / solution.primal)
            return solution
    else:
        gradient = _gradient(loss, ridge, point)

    while True:
        # Stop if the gradient proves enough.
        value, gap = _value(ridge, point), ridge.gap(gradient)
        target = AIM * tol * value
        if gap <= target and not hessians.polishes:
            point, gradient, solution = by_gradient(loss, ridge, point, tol)
            may_improve = solution.doubtful and stalls == 0
            if solution.primal - solution.dual <= target and not may_improve:
                return solution
            if solution.doubtful:
                stalls += 1
        monitor.report(min(gap, last_decrement) / value)
        if monitor.limit:
            return by_gradient(loss, ridge, point, tol).solution

        forcing = _forcing(value, last_decrement, gap, target)
        step = hessians.step(point, gradient, ridge, forcing, monitor)
        line = loss.line(point, step.direction, uses_up=True)
        decrement = step.decrement
        is_full = hessians.fidelity == Fidelity.FULL and not hessians.cushion

        # Stop if the decrement does. Only the full Hessian's is a proof.
        if decrement <= target and is_full:
            if not line.is_short():
                on_divergence()
            elif _is_last_step(ridge, step, value):
                solution = _by_decrement(loss, ridge, point, step, tol)
                return replace(solution, theta=point.theta + step.direction)
            else:
                is_converging = decrement < last_decrement / 4
                is_polished = decrement <= (POLISHED if is_converging else POLISHED_IF_SLOW) * value
                goes_on = hessians.polishes or ridge.is_strongly_convex
                if is_polished or not goes_on or stalls > 1:
                    return _by_either(loss, ridge, point, step, tol)
        elif decrement <= target and not ridge.is_strongly_convex:
            hessians.fidelity = Fidelity.FULL
        if point.loss < separating_loss:
            on_divergence()

        move = _descend(line, ridge, point, step, hessians)
        monitor.iterations += 1
        point = loss.at(point.theta) if move is None else move.point
        gradient = _gradient(loss, ridge, point)

        # Slow progress near the optimum calls for a better Hessian.
        is_halved = decrement < least_decrement / 2
        is_slow = move is None or move.step_size < SLOW_STEP_SIZE or not is_halved
        is_near = move is None or decrement < (NEAR_WHEN_FULL if is_full else NEAR) * value
        stalls = stalls + 1 if is_slow and is_near else 0
        least_decrement = min(least_decrement, decrement) if is_near else np.inf
        last_decrement = decrement
        if move is None or stalls >= MOST_STALLS:
            if hessians.climb(ridge):
                least_decrement, stalls = np.inf, 0
            elif move is None or decrement < FLOAT64_FLOOR * value:
                return by_gradient(loss, ridge, point, tol).solution


def _is_last_step(ridge: Ridge, step: NewtonStep, value: float) -> bool:
    """Whether an unpenalised fit may take this step and stop, without another Hessian."""
    return (
        not ridge.is_strongly_convex
        and step.decrement <= ONE_STEP_FROM_POLISHED * value
        and step.condition < MOST_CONDITION_TO_STEP_UNCHECKED
    )
