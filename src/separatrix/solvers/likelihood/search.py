"""A search among the local optima of Firth's objective.

Its penalty is least where rows of high leverage have even odds, so the optima differ in which of
those rows they hold near the boundary. Each move lets one go or takes one on, and descends again.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from separatrix.certificate import Array
from separatrix.problems.likelihood import Likelihood, Value
from separatrix.solvers.likelihood.method import inverse_within, minimize
from separatrix.solvers.monitor import Monitor

# A row's hat value at even odds. Where all are lower, no second optimum has been seen.
LEAST_LEVERAGE = 0.5
MOST_ROWS = 8  # To try, of each kind.
ROUGH, MOST_STEPS = 1e-6, 60  # For each descent: the squared decrement, and the steps.
DISTINCT = 1e-4  # In the objective: well above what a rough descent leaves.
LOW_CURVATURE = 0.15  # Of p(1 − p), whose most is 1/4. Such a row is far from the boundary.
# All descents together get this many multiplications for one information matrix each.
WORK, LEAST_STARTS, MOST_STARTS = 2e8, 2, 120


@dataclass(frozen=True)
class LocalOptima:
    best: Value
    has_rivals: bool  # Whether there is another local optimum.


def _leverages(likelihood: Likelihood, inverse: Array) -> Array:
    """The variance of each row's scores, summed over the classes but the first."""
    columns, free = likelihood.columns, likelihood.n_classes - 1
    own = np.einsum("asat->st", inverse.reshape((free, len(columns)) * 2))
    return np.einsum("si,si->i", own @ columns, columns)


def _taking_on(likelihood: Likelihood, point: Value, inverse: Array, row: int) -> Iterator[Array]:
    """The shortest moves that tie the row's own class with each other one."""
    k, x = likelihood.n_classes, likelihood.columns[:, row]
    scores = np.append(0, point.gamma.reshape(k - 1, -1) @ x)
    scores[-len(likelihood.offset) :] += likelihood.offset[:, row]
    own = likelihood.labels[row]
    for other in [c for c in np.argsort(-scores) if c != own][:2]:
        normal = np.kron((np.eye(k)[own] - np.eye(k)[other])[1:], x)
        if (variance := normal @ inverse @ normal) > 0:
            yield point.gamma - (scores[own] - scores[other]) / variance * (inverse @ normal)


def _starts(
    likelihood: Likelihood, point: Value, basis: Array, monitor: Monitor
) -> Iterator[Array]:
    inverse = inverse_within(likelihood.information(point), basis)
    leverages, weights = _leverages(likelihood, inverse), likelihood.weights
    if (weights * leverages).max() / 4 < LEAST_LEVERAGE * (likelihood.n_classes - 1):
        return
    plain = replace(likelihood, is_firth=False)
    yield minimize(plain, plain.at(point.gamma), basis, 0.1, monitor.inner(1, 12)).gamma
    P = likelihood.probabilities(point.residuals)
    curvatures = (P * (1 - P)).max(axis=0)
    held = np.argsort(-weights * leverages * curvatures)[:MOST_ROWS]
    far = np.argsort(-weights * leverages * (curvatures < LOW_CURVATURE))[:MOST_ROWS]
    for leaving, joining in zip(held, far, strict=True):
        without = replace(likelihood, weights=weights * (np.arange(len(weights)) != leaving))
        if np.isfinite((start := without.at(point.gamma)).value):
            yield minimize(without, start, basis, 1e-2, monitor.inner(1, 15)).gamma
        yield from _taking_on(likelihood, point, inverse, joining)
    free = basis @ (basis.T @ point.gamma)
    yield from (point.gamma + change * free for change in (2.0, -1.0))


def search(likelihood: Likelihood, point: Value, basis: Array, monitor: Monitor) -> LocalOptima:
    """From one local optimum within `basis`, to the best that these moves reach. It is rough."""
    cost = len(likelihood.weights) * likelihood.size**2 * (likelihood.n_classes - 1)
    left, has_rivals = int(np.clip(WORK / max(cost, 1), LEAST_STARTS, MOST_STARTS)), False
    centre = None
    while point is not centre and basis.size:
        centre = point
        for gamma in islice(_starts(likelihood, centre, basis, monitor), left):
            left -= 1
            if monitor.out_of_time or not np.isfinite((start := likelihood.at(gamma)).value):
                continue
            steps = monitor.inner(1, MOST_STEPS)
            found = minimize(likelihood, start, basis, ROUGH, steps)
            has_rivals |= not steps.limit and abs(found.value - centre.value) > DISTINCT
            if found.value < point.value - DISTINCT:
                point = found
    return LocalOptima(point, has_rivals)
