"""A Newton step on an SVM's free multipliers, which ends in one solve what pairs do slowly."""

import numpy as np

from separatrix.certificate import Array
from separatrix.solvers.linear import solve_once

MAX_SOLVES = 6


def step(K: Array, g: Array, least: Array, most: Array) -> Array | None:
    """Δ within [least, most], summing to zero, that raises g·Δ − ΔᵀKΔ/2; None if none is found.

    Whatever crosses a bound is fixed there, and the rest is solved for again.
    """
    diagonal = K.diagonal() + 20 * np.finfo(K.dtype).eps * K.diagonal().max()
    K, g = K.astype(float, copy=False), g - g.mean()
    change, live = np.zeros(len(g)), np.arange(len(g))
    for _ in range(MAX_SOLVES):
        change[live] = 0
        sides = np.column_stack([(g - K @ change)[live], np.ones(len(live))])
        wanted, per_unit = solve_once(K[live][:, live], sides, diagonal[live]).T
        change[live] = wanted - per_unit * (wanted.sum() + change.sum()) / per_unit.sum()
        change[live] -= change.sum() / len(live)  # Cancellation leaves a little over.
        is_inside = ((change >= least) & (change <= most))[live]
        if is_inside.all():
            return change if change @ (g - K @ change / 2) > 0 else None
        change, live = np.clip(change, least, most), live[is_inside]
        if not len(live):
            break
    return None
