"""The few flat steps that lie closest to a curve, by dynamic programming (Fisher, JASA 1958)."""

import numpy as np

from separatrix.certificate import Array

MOST_STEPS = 8
LEAST_SHARE = 0.005  # Of the rows, in one step.
STEP_COST = 2.0  # Rows times squared score. It is worth about a quarter of a unit of log-loss.


def step_starts(scores: Array, counts: Array) -> Array:
    """The knots at which steps begin. `scores` has a row for each knot."""
    m = len(counts)
    mass = np.append(0, np.cumsum(counts))
    sums = np.vstack([np.zeros(scores.shape[1]), np.cumsum(counts[:, None] * scores, axis=0)])
    inside = mass[None, :] - mass[:, None]
    # Of the step from knot i up to knot j: how much it takes off the sum of squares.
    gains = ((sums[None, :] - sums[:, None]) ** 2).sum(axis=2) / np.maximum(inside, 1e-300)
    gains = np.where(inside >= LEAST_SHARE * mass[-1], gains - STEP_COST, -np.inf)
    best, origins = [gains[0]], []
    for _ in range(MOST_STEPS - 1):
        totals = best[-1][:, None] + gains
        origins.append(totals.argmax(axis=0))
        best.append(totals.max(axis=0))
    starts = [m]
    for origin in reversed(origins[: int(np.argmax([each[m] for each in best]))]):
        starts.append(int(origin[starts[-1]]))
    return np.array([0, *reversed(starts[1:])])
