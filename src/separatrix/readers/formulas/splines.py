"""R's natural cubic spline, whose basis differs from that of formulaic's `cr`."""

from typing import Any

import numpy as np
from formulaic.materializers.types import FactorValues

from separatrix.certificate import Array


def natural_spline(
    x: Array,
    df: int | None = None,
    knots: Any = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    *,
    _state: dict[str, Any],
) -> Any:
    """Cubic B-splines without the first, in the combinations that are straight at both ends."""
    from scipy.interpolate import BSpline

    if not _state:
        if df is not None and (knots is not None or df < 1):
            raise ValueError("ns takes either knots, or a df of at least 1")
        low = float(x.min() if lower_bound is None else lower_bound)
        high = float(x.max() if upper_bound is None else upper_bound)
        if knots is None:
            knots = np.quantile(x[(x >= low) & (x <= high)], np.arange(1, df or 1) / (df or 1))
        inner = np.sort(np.ravel(knots)).astype(float).tolist()
        if not all(low < knot < high for knot in inner) or low >= high:
            raise ValueError("each knot must lie inside the range; use fewer degrees of freedom")
        _state.update(lower_bound=low, upper_bound=high, knots=inner)
    low, high = _state["lower_bound"], _state["upper_bound"]
    knots = [*[low] * 4, *_state["knots"], *[high] * 4]
    splines = BSpline(knots, np.eye(len(knots) - 4)[:, 1:], 3)
    straight = np.linalg.qr(splines([low, high], 2).T, "complete")[0][:, 2:]
    inside = np.clip(x, low, high)
    basis = (splines(inside) + (x - inside)[:, None] * splines(inside, 1)) @ straight
    return FactorValues(dict(enumerate(basis.T, 1)), kind="numerical", format="{name}[{field}]")
