"""Step sizes: by slopes on a convex function, and by backtracking on any other."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from separatrix.problems.objective import Probe

MOST_PROBES = 40
PATIENT_PROBES = 5  # After these, any step that still descends will do.
VALUE_ROUNDING = 1e-13  # A relative rise this small may be rounding in a long sum.
# Past the secant's root, so that the next probe is likely to bracket the minimum.
OVERSHOOT, LEAST_GROWTH, MOST_GROWTH = 1.15, 1.3, 4
LEAST_SHARE, MOST_SHARE = 0.1, 0.9  # Of a bracket, so that each probe shrinks it.
SUFFICIENT_DECREASE = 0.01  # Armijo's constant: the share of the predicted fall that is required.
BACKTRACKING_DIVISOR, LEAST_STEP_SIZE = 3, 1e-20


class Accepted(NamedTuple):
    step_size: float
    state: Any  # That of the probe there.


def line_search(
    probe: Callable[[float], Probe], value: float, slope: float, flatness: float = 0.2
) -> Accepted | None:
    """A step, longer or shorter than 1, where the slope has shrunk to `flatness` of its start.

    This is the strong Wolfe curvature condition, sought by safeguarded secant steps on a convex
    function. Near the optimum, differences of values drown in rounding long before slopes do.
    """
    if not slope < 0:
        return None
    low, low_slope = 0.0, slope
    high, high_slope = np.inf, np.inf
    t = 1.0
    for attempt in range(MOST_PROBES):
        new_value, new_slope, state = probe(t)
        descends = new_slope <= 0 or new_value <= value + VALUE_ROUNDING * abs(value)
        is_flat = abs(new_slope) <= -flatness * slope
        if descends and (is_flat or (attempt >= PATIENT_PROBES and new_slope < 0)):
            return Accepted(t, state)
        del state  # Room for the next probe's.
        if new_slope < 0:
            low, low_slope = t, new_slope
        else:
            high, high_slope = t, new_slope
        if np.isinf(high):
            root = t * slope / (slope - new_slope) if new_slope > slope else np.inf
            t = float(np.clip(OVERSHOOT * root, LEAST_GROWTH * t, MOST_GROWTH * t))
        else:
            share = low_slope / (low_slope - high_slope) if np.isfinite(high_slope) else 0.0
            # Until some step descends, cut ever harder: the first may be far too long.
            least = LEAST_SHARE / (1 + attempt**2) if low == 0 else LEAST_SHARE
            t = low + (high - low) * float(np.clip(share, least, MOST_SHARE))
    return Accepted(low, probe(low).state) if low > 0 else None


def backtrack(
    probe: Callable[[float], Probe], value: float, slope: float, t: float, noise: float
) -> Accepted | None:
    """Armijo's rule from the step size t, up to `noise` in the values. It needs no convexity."""
    while True:
        trial = probe(t)
        if trial.value <= value + SUFFICIENT_DECREASE * t * slope + noise:
            return Accepted(t, trial.state)
        t /= BACKTRACKING_DIVISOR
        if t < LEAST_STEP_SIZE:
            return None
