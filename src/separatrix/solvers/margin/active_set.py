"""A small linear SVM in 384-bit arithmetic, for when float64 cannot resolve it.

The dual is a quadratic over a box once a huge constant feature stands in for the free
intercept. Each step solves it on the free multipliers, and stops at the first bound met.
"""

from typing import Any

import numpy as np

from separatrix.certificate import Array
from separatrix.precision import high_precision
from separatrix.solvers.monitor import Monitor

MOST_FREE_AT_START = 140  # More mean that the start is too rough to help.


def refine(
    X: Array,
    y: Array,
    upper: Array,
    softness: Array,
    free_intercept: bool,
    alpha: Array,
    monitor: Monitor,
) -> tuple[Array, Array]:
    """θ and α at the optimum, from any start α within the box."""
    from flint import arb, arb_mat

    def column(values: Any) -> Any:
        return arb_mat(len(values), 1, list(values))

    def entries(matrix: Any) -> Array:
        return np.array(matrix.mid().entries(), dtype=object)

    size = float((X * X).sum(axis=1).max() + 1 / upper.min() + softness.max()) or 1.0
    constant = 2.0 ** np.ceil(np.log2(1e20 * size) / 2) * free_intercept
    rows = y[:, None] * np.column_stack([X, np.full(len(X), constant)])
    free = (alpha > 0) & (alpha < upper)
    if free.sum() > MOST_FREE_AT_START and not softness.any():
        alpha, free = np.where(alpha > upper / 2, upper, 0.0), np.zeros_like(free)
    with high_precision():
        A = arb_mat(rows.tolist())
        transposed = A.transpose()
        exact = np.array([arb(value) for value in alpha.tolist()], dtype=object)
        is_settled = not free.any()
        for _ in range(200 + 20 * len(y)):
            theta = (transposed * column(exact)).mid()
            slack = 1 - entries(A * theta) - softness * exact
            if monitor.out_of_time:
                break
            if is_settled:
                at_zero = exact.astype(float) == 0
                violation = np.where(at_zero, 1, -1) * slack.astype(float) * ~free
                if violation.max() < 1e-18:
                    break
                free[violation.argmax()] = True
            chosen = np.flatnonzero(free)
            B = arb_mat(rows[chosen].tolist())
            gram = B * B.transpose()
            for place, i in enumerate(chosen):  # A singular direction runs to a bound.
                gram[place, place] += arb(softness[i]) + arb(1e-70 * size)
            step = entries(gram.solve(column(slack[chosen]), algorithm="approx"))
            bound = np.where(step.astype(float) > 0, upper[chosen], 0.0)
            room = [
                ((b - a) / p).mid() if np.isfinite(b) and p != 0 else arb(2)
                for a, b, p in zip(exact[chosen], bound.tolist(), step, strict=True)
            ]
            first = min(range(len(room)), key=room.__getitem__)
            is_settled = bool(room[first] >= 1)
            exact[chosen] = entries(column(exact[chosen] + step * min(room[first], arb(1))))
            if not is_settled:
                exact[chosen[first]], free[chosen[first]] = arb(bound[first]), False
                is_settled = not free.any()
        result = entries(theta).astype(float)
    result[-1] *= constant
    return result, np.clip(exact.astype(float), 0, upper)
