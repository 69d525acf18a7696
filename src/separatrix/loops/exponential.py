"""Loops around an exponential that the compiler can vectorise, which the C library's is not.

exp(x) = 2ᵏ·exp(r) with |r| ≤ log(2)/2, by the Taylor series to degree 13: within 2 ulp.
"""

import numpy as np

from separatrix.certificate import Array
from separatrix.loops.jit import fused_jit

TILE = 256


@fused_jit
def exp_in_place(values: Array) -> None:
    """For contiguous float64 values up to 709. Results under 3e-308 become zero."""
    for i in range(values.size):
        x = max(values[i], -708.0)
        rounded = x * 1.4426950408889634 + 6755399441055744.0  # Leaves k in the low bits.
        k = rounded - 6755399441055744.0
        r = (x - k * 0.6931471803691238) - k * 1.9082149292705877e-10
        series = 1 / 479001600 + r * (1 / 6227020800)
        series = 1 / 362880 + r * (1 / 3628800 + r * (1 / 39916800 + r * series))
        series = 1 / 720 + r * (1 / 5040 + r * (1 / 40320 + r * series))
        series = 1 / 6 + r * (1 / 24 + r * (1 / 120 + r * series))
        series = 1 + r * (1 + r * (0.5 + r * series))
        power = np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
        values[i] = series * power if x > -708.0 else 0.0


@fused_jit
def exp_in_place_single(values: Array) -> None:
    """The same for float32, to degree 6. Results under 1e-26 become zero, never subnormal."""
    f = np.float32
    for i in range(values.size):
        x = max(values[i], f(-60.0))
        rounded = x * f(1.442695) + f(12582912.0)
        k = rounded - f(12582912.0)
        r = (x - k * f(0.693359375)) + k * f(2.1219444e-4)
        series = f(1 / 24) + r * (f(1 / 120) + r * f(1 / 720))
        series = f(1) + r * (f(1) + r * (f(0.5) + r * (f(1 / 6) + r * series)))
        power = np.int32((f(rounded).view(np.int32) + 127) << 23).view(np.float32)
        values[i] = series * power if x > f(-60.0) else f(0.0)


@fused_jit
def softmax_residuals(
    scores: Array,
    moves: Array,
    t: float,
    labels: Array,
    weights: Array,
    residuals: Array,
    sums: Array,
) -> tuple[float, float]:
    """residuals = softmax(scores + t·moves) − Y. Returns the loss and its slope in t.

    `sums` gains each class's weighted residual in row 0 and curvature in row 1.
    """
    n, k = scores.shape
    flat = np.zeros(k * TILE)
    tile = flat.reshape(k, TILE)
    top, own, others = np.empty(TILE), np.empty(TILE), np.empty(TILE)
    loss = slope = 0.0
    for start in range(0, n, TILE):
        size = min(TILE, n - start)
        Z, D = scores[start : start + size], moves[start : start + size]
        R, w = residuals[start : start + size], weights[start : start + size]
        top[:] = -np.inf
        for c in range(k):
            for i in range(size):
                tile[c, i] = Z[i, c] + t * D[i, c]
                top[i] = max(top[i], tile[c, i])
        for c in range(k):
            for i in range(size):
                tile[c, i] -= top[i]
        for i in range(size):
            top[i] = -tile[labels[start + i], i]
        exp_in_place(flat)
        for i in range(size):
            own[i] = tile[labels[start + i], i]
            tile[labels[start + i], i] = 0.0
        others[:] = 0.0
        for c in range(k):
            for i in range(size):
                others[i] += tile[c, i]
        for i in range(size):
            loss += w[i] * (top[i] + np.log1p(others[i] + (own[i] - 1)))
            tile[labels[start + i], i] = -others[i]
            own[i] = 1 / (own[i] + others[i])
        others[:] = 0.0
        for c in range(k):
            for i in range(size):
                R[i, c] = r = tile[c, i] * own[i]
                others[i] += r * D[i, c]
                tile[c, i] = r
            total = curvature = 0.0
            for i in range(size):
                total += w[i] * tile[c, i]
                curvature += w[i] * abs(tile[c, i]) * (1 - abs(tile[c, i]))
            sums[0, c] += total
            sums[1, c] += curvature
        for i in range(size):
            slope += w[i] * others[i]
        flat[:] = 0.0
    return loss, slope
