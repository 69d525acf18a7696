"""Loops around an exp and a log that the compiler can vectorise, unlike the C library's.

exp(x) = 2ᵏ·exp(r) with |r| ≤ log(2)/2, by the Taylor series to degree 13: within 2 ulp.
"""

import numpy as np

from separatrix.certificate import Array
from separatrix.loops.jit import fused_jit, vector_jit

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
def log1p_in_place(values: Array) -> None:
    """For contiguous float64 values from 0 up, as k·log 2 + 2·atanh(s) with |s| < 0.172."""
    for i in range(values.size):
        x = values[i]
        k = (np.float64((1 + x) * 1.4142135623730951).view(np.int64) >> 52) - 1023
        power = np.int64((k + 1023) << 52).view(np.float64)
        s = (x + (1 - power)) / (x + (1 + power))
        q = s * s
        series = 1 / 13 + q * (1 / 15 + q * (1 / 17 + q * (1 / 19 + q * (1 / 21))))
        series = 1 / 3 + q * (1 / 5 + q * (1 / 7 + q * (1 / 9 + q * (1 / 11 + q * series))))
        values[i] = np.int32(k) * 0.6931471805599453 + 2 * (s + s * q * series)


@vector_jit
def softmax_residuals(
    scores: Array,
    moves: Array,
    t: float,
    labels: Array,
    weights: Array,
    residuals: Array,
    sums: Array,
) -> tuple[float, float]:
    """residuals = softmax(scores + t·moves) − Y, all (k, n). Returns the loss and its slope in t.

    `sums` gains each class's weighted residual in row 0 and curvature in row 1.
    """
    (k, n), real = scores.shape, scores.dtype.type
    flat = np.zeros(k * TILE, real)
    tile = flat.reshape(k, TILE)
    top, own, others = np.empty(TILE, real), np.empty(TILE, real), np.empty(TILE, real)
    logs, loss, slope = np.zeros(TILE), 0.0, 0.0
    for start in range(0, n, TILE):
        size, first, step = np.uint64(min(TILE, n - start)), np.uint64(start), real(t)
        for i in range(size):
            top[i], others[i] = -np.inf, 0
        for c in range(k):
            for i in range(size):
                tile[c, i] = z = scores[c, first + i] + step * moves[c, first + i]
                top[i] = max(z, top[i])
        for c in range(k):
            for i in range(size):
                tile[c, i] -= top[i]
        for i in range(size):
            top[i] = -tile[np.uint64(labels[first + i]), i]
        if flat.itemsize == 8:
            exp_in_place(flat.view(np.float64))
        else:
            exp_in_place_single(flat.view(np.float32))
        for i in range(size):
            label = np.uint64(labels[first + i])
            own[i], tile[label, i] = tile[label, i], 0
        for c in range(k):
            for i in range(size):
                others[i] += tile[c, i]
        for i in range(size):
            tile[np.uint64(labels[first + i]), i] = -others[i]
        for i in range(size):
            logs[i] = others[i] if top[i] == 0 else others[i] + own[i] - real(1)
            own[i] = real(1) / (own[i] + others[i])
        log1p_in_place(logs)
        for i in range(size):
            loss += weights[first + i] * (top[i] + logs[i])
        for c in range(k):
            surplus = curvature = rise = real(0)
            for i in range(size):
                residuals[c, first + i] = r = tile[c, i] * own[i]
                weighted = weights[first + i] * r
                surplus += weighted
                curvature += abs(weighted) * (real(1) - abs(r))
                rise += weighted * moves[c, first + i]
            sums[0, c] += surplus
            sums[1, c] += curvature
            slope += rise
    return loss, slope


@vector_jit
def binary_residuals(
    scores: Array,
    moves: Array,
    t: float,
    labels: Array,
    weights: Array,
    residuals: Array,
    sums: Array,
) -> tuple[float, float]:
    """The same for one score, against a first class whose score is zero."""
    small, logs = np.zeros(TILE), np.zeros(TILE)
    against, signs = np.empty(TILE), np.empty(TILE)
    loss = slope = surplus = curvature = 0.0
    for start in range(0, labels.size, TILE):
        size, first = np.uint64(min(TILE, labels.size - start)), np.uint64(start)
        for i in range(size):
            signs[i] = -1.0 if labels[first + i] else 1.0
            against[i] = signs[i] * (scores[0, first + i] + t * moves[0, first + i])
            small[i] = -abs(against[i])
        exp_in_place(small)
        for i in range(size):
            logs[i] = small[i]
        log1p_in_place(logs)
        for i in range(size):
            wrong = (1.0 if against[i] > 0 else small[i]) / (1 + small[i])
            residuals[0, first + i] = r = signs[i] * wrong
            weight = weights[first + i]
            loss += weight * (max(against[i], 0.0) + logs[i])
            slope += weight * r * moves[0, first + i]
            surplus += weight * r
            curvature += weight * wrong * (1 - wrong)
    sums[0, 0] += surplus
    sums[1, 0] += curvature
    return loss, slope
