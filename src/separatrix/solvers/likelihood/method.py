"""BFGS steps within a subspace. The information matrix restarts them while they are long."""

from functools import partial

import numpy as np

from separatrix.certificate import Array
from separatrix.problems.dense import DenseLoss
from separatrix.problems.likelihood import Value
from separatrix.problems.objective import Probe
from separatrix.solvers.line_search import backtrack
from separatrix.solvers.linear import Inverse
from separatrix.solvers.monitor import Monitor

# Firth's Hessian is not the information, so a restart loses more of what the updates learned.
MOST_UPDATES, MOST_FIRTH_UPDATES = 6, 30
FAR, FIRTH_FAR = 10.0, 1.0  # A decrement above this means that the curvature changes on the way.
SHORT_STEP = 0.3  # A shorter step shows that the updates have gone astray.
MOST_SCORE_CHANGE = 4  # Root mean square, in a step from γ = 0. Probabilities saturate beyond it.
VALUE_ROUNDING = 1e-14  # Relative, in a sum over the rows.
MOST_STALLS = 8  # Steps in a row that lower neither the value nor the decrement clearly.


def complement(directions: Array) -> Array:
    """Orthonormal columns that span what is orthogonal to these independent ones."""
    return np.linalg.qr(directions, "complete")[0][:, directions.shape[1] :]


def inverse_within(information: Array, basis: Array) -> Array:
    if not basis.size:
        return np.zeros((len(basis),) * 2)
    factor = Inverse.of(basis.T @ information @ basis).factor @ basis.T
    return factor.T @ factor


def _restarted(information: Array, basis: Array, gradient: Array, radius: float) -> Array:
    """The inverse information, damped if its step would leave the trust radius."""
    inverse = inverse_within(information, basis)
    if np.linalg.norm(inverse @ gradient) < radius:
        return inverse
    damping = np.linalg.norm(gradient) / radius * np.eye(len(gradient))
    return inverse_within(information + damping, basis)


def _bfgs_update(inverse: Array, step: Array, gradient_change: Array) -> Array:
    curvature = step @ gradient_change
    if not curvature > 0:  # The update would not be positive definite.
        return inverse
    image = inverse @ gradient_change
    half = np.outer(step, (1 + gradient_change @ image / curvature) / 2 * step - image) / curvature
    return inverse + half + half.T


def _probe(likelihood: DenseLoss, gamma: Array, step: Array, t: float) -> Probe:
    point = likelihood.at(gamma + t * step)
    return Probe(point.value, float(point.gradient @ step), point)


def minimize(
    likelihood: DenseLoss,
    point: Value,
    basis: Array,
    target: float,
    monitor: Monitor,
    inverse: Array | None = None,
    may_diverge: bool = False,
) -> Value:
    """Moves along `basis` until the squared Newton decrement is at `target`.

    `inverse` is a guess at the inverse Hessian within it. Where the least value may lie at
    infinity, only exact Newton steps reach it.
    """
    if likelihood.is_firth:
        most_updates, far, short_step = MOST_FIRTH_UPDATES, FIRTH_FAR, 0.0
    else:
        most_updates, far, short_step = 0 if may_diverge else MOST_UPDATES, FAR, SHORT_STEP
    updates, least_decrement, stalls = 0, np.inf, 0
    while not monitor.limit and stalls < MOST_STALLS:
        # A direction with no curvature left magnifies rounding, which would move what is held.
        gradient = basis @ (point.gradient @ basis)
        radius = MOST_SCORE_CHANGE * np.sqrt(likelihood.weights.sum()) + np.linalg.norm(point.gamma)
        if inverse is None or updates > most_updates:
            inverse = _restarted(likelihood.information(point), basis, gradient, radius)
            updates = 0
        step = -basis @ (inverse @ gradient @ basis)
        decrement = -float(step @ gradient)
        monitor.report(np.sqrt(abs(decrement)))
        if decrement <= target:
            break

        # Firth's objective is not convex, so its slopes cannot steer the search.
        probe = partial(_probe, likelihood, point.gamma, step)
        longest = min(radius / float(np.linalg.norm(step)), 1.0)
        noise = VALUE_ROUNDING * (abs(point.value) + 1)
        accepted = backtrack(probe, point.value, -decrement, longest, noise)
        if accepted is None:
            break
        t, new = accepted

        has_fallen = decrement < least_decrement / 2 or new.value < point.value - 100 * noise
        stalls = 0 if has_fallen else stalls + 1
        least_decrement = min(least_decrement, decrement)
        if decrement > far or t < short_step:
            inverse = None
        else:
            inverse = _bfgs_update(inverse, t * step, new.gradient - point.gradient)
        point = new
        updates += 1
        monitor.iterations += 1
    return point
