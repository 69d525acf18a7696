"""Quasi-Newton steps within a subspace. The information matrix restarts them while
they are long.
"""

import numpy as np

from separatrix.certificate import Array
from separatrix.problems.likelihood import Likelihood, Value
from separatrix.solvers.linear import Inverse
from separatrix.solvers.monitor import Monitor

FAR = 1.0  # A decrement above this means that the curvature will change on the way.
PATIENCE, FIRTH_PATIENCE = (
    6,
    30,
)  # Updates before a restart. Firth's Hessian is not the information.


def complement(directions: Array) -> Array:
    """Orthonormal columns that span what is orthogonal to these independent ones."""
    return np.linalg.qr(directions, "complete")[0][:, directions.shape[1] :]


def inverse_within(information: Array, basis: Array) -> Array:
    if not basis.size:
        return np.zeros((len(basis),) * 2)
    factor = Inverse.of(basis.T @ information @ basis).factor @ basis.T
    return factor.T @ factor


def minimize(
    likelihood: Likelihood,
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
    patience = FIRTH_PATIENCE if likelihood.is_firth else PATIENCE * (not may_diverge)
    age, least, stalls = 0, np.inf, 0
    while not monitor.limit and stalls < 8:
        # A direction with no curvature left magnifies rounding, which would move what is held.
        gradient = basis @ (point.gradient @ basis)
        reach = 4 * np.sqrt(likelihood.weights.sum()) + np.linalg.norm(point.gamma)
        if inverse is None or age > patience:
            information = likelihood.information(point)
            inverse, age = inverse_within(information, basis), 0
            if not np.linalg.norm(inverse @ gradient) < reach:  # It would take the whole step.
                damping = np.linalg.norm(gradient) / reach * np.eye(len(gradient))
                inverse = inverse_within(information + damping, basis)
        step = -basis @ (inverse @ gradient @ basis)
        decrement = -float(step @ gradient)
        monitor.report(np.sqrt(abs(decrement)))
        if decrement <= target:
            break
        t, noise = min(reach / float(np.linalg.norm(step)), 1.0), 1e-14 * (abs(point.value) + 1)
        while (
            not (trial := likelihood.at(point.gamma + t * step)).value
            <= point.value - 0.01 * t * decrement + noise
        ):
            if (t := t / 3) < 1e-20:
                return point
        moved, change = t * step, trial.gradient - point.gradient
        stalls = (
            0 if decrement < least / 2 or trial.value < point.value - 100 * noise else stalls + 1
        )
        point, least, age, monitor.iterations = (
            trial,
            min(least, decrement),
            age + 1,
            monitor.iterations + 1,
        )
        if decrement > FAR * (1 if likelihood.is_firth else 10) or (
            t < 0.3 and not likelihood.is_firth
        ):
            inverse = None
        elif (met := moved @ change) > 0:  # Broyden, Fletcher, Goldfarb and Shanno's update.
            image = inverse @ change
            half = np.outer(moved, (1 + change @ image / met) / 2 * moved - image) / met
            inverse = inverse + half + half.T
    return point
