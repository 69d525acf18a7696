"""Line search on a convex function, steered by its slope.

Near the optimum, differences of values drown in rounding long before slopes do.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

T = TypeVar("T")
MAX_PROBES = 40


def search(
    probe: Callable[[float], tuple[float, float, T]],
    value: float,
    slope: float,
    flatness: float = 0.2,
) -> tuple[float, T] | None:
    """A step t, longer or shorter than 1, where the slope has shrunk to `flatness` of its start.

    `probe(t)` gives the value, the slope and whatever the caller wants back.
    """
    if not slope < 0:
        return None
    low, low_slope, high, high_slope = 0.0, slope, np.inf, np.inf
    t = 1.0
    for attempt in range(MAX_PROBES):
        new_value, new_slope, result = probe(t)
        descends = new_slope <= 0 or new_value <= value + 1e-13 * abs(value)
        if descends and (abs(new_slope) <= -flatness * slope or (attempt >= 5 and new_slope < 0)):
            return t, result
        del result
        if new_slope < 0:
            low, low_slope = t, new_slope
        else:
            high, high_slope = t, new_slope
        if np.isinf(high):
            guess = t * slope / (slope - new_slope) if new_slope > slope else np.inf
            t = float(np.clip(1.15 * guess, 1.3 * t, 4 * t))
        else:
            share = low_slope / (low_slope - high_slope) if np.isfinite(high_slope) else 0.0
            t = low + (high - low) * float(np.clip(share, 0.1 / (1 + attempt**2 * (low == 0)), 0.9))
    return (low, probe(low)[2]) if low > 0 else None
