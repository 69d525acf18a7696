"""The inner loops of SMO. β = yα lies in [low, high], and g = y − Kβ."""

import numpy as np

from separatrix.certificate import Array
from separatrix.loops.jit import inline_jit, jit, vector_jit
from separatrix.loops.lanes import prefetch


@inline_jit
def _place_of_largest(ranks: Array) -> int:
    """Non-negative floats sort as their bits do, and an integer maximum vectorises."""
    best = 0
    for t in range(ranks.size):
        best = max(best, (ranks[t] & ~4095) | t)
    return best & 4095


@jit
def solve_pairs(
    K: Array, beta: Array, g: Array, low: Array, high: Array, tolerance: float, max_steps: int
) -> int:
    """Optimise pairs, chosen by their second-order gain, until none violates by `tolerance`."""
    size = beta.size
    diagonal = np.empty(size)
    can_rise, can_fall = np.empty(size), np.empty(size)  # Offsets that mask without branches.
    for i in range(size):
        diagonal[i] = K[i, i]
        can_rise[i] = 0.0 if beta[i] < high[i] else -np.inf
        can_fall[i] = 0.0 if beta[i] > low[i] else -np.inf
    floor = max(1e-13 * np.abs(diagonal).max(), 1e-300)
    scores = np.empty(size)
    ranks = scores.view(np.int64)
    j = 0  # Always a point that can rise, if any can.
    for t in range(size):
        j = t if beta[t] < high[t] else j
    for step in range(max_steps):
        level = g[j]
        for t in range(size):
            scores[t] = max(g[t] + can_rise[t] - level, 0.0)
        i = _place_of_largest(ranks)
        i = i if scores[i] > 0 else j
        top = g[i] + can_rise[i]
        row, own = K[i], diagonal[i]
        violations = 0
        for t in range(size):
            difference = max(top - g[t] + can_fall[t], 0.0)
            violations += difference > tolerance
            scores[t] = difference * difference / max(own + diagonal[t] - 2 * row[t], floor)
        if violations == 0 or top == -np.inf:
            return step
        j = _place_of_largest(ranks)
        length = (top - g[j]) / max(own + diagonal[j] - 2 * row[j], floor)
        room_i, room_j = high[i] - beta[i], beta[j] - low[j]
        length = min(length, room_i, room_j)
        beta[i] = high[i] if length >= room_i * (1 - 1e-14) else beta[i] + length
        beta[j] = low[j] if length >= room_j * (1 - 1e-14) else beta[j] - length
        for t in (i, j):
            can_rise[t] = 0.0 if beta[t] < high[t] else -np.inf
            can_fall[t] = 0.0 if beta[t] > low[t] else -np.inf
        other = K[j]
        for t in range(size):
            g[t] -= length * (np.float64(row[t]) - other[t])
    return max_steps


@vector_jit
def subtract_rows(rows: Array, slots: Array, weights: Array, start: int, g: Array) -> None:
    """g −= Σ weight·row, over the columns from `start` that g covers."""
    last, columns = slots.size - 1, slice(start, start + g.size)
    for h in range(0, slots.size, 4):  # Four rows share each visit to g.
        i, j, k = min(h + 1, last), min(h + 2, last), min(h + 3, last)
        a, b = weights[h], weights[i] * (i > h)
        c, d = weights[j] * (j > i), weights[k] * (k > j)
        A, B = rows[slots[h]][columns], rows[slots[i]][columns]
        C, D = rows[slots[j]][columns], rows[slots[k]][columns]
        for t in range(g.size):
            g[t] -= a * A[t] + b * B[t] + c * C[t] + d * D[t]


@jit
def gather(
    rows: Array, slots: Array, columns: Array, places: Array, mirrored: Array, out: Array
) -> None:
    """out[places] = rows[slots][:, columns], and the `mirrored` rows of out by symmetry."""
    for a in range(slots.size):
        row, target = rows[slots[a]], out[places[a]]
        ahead = slots[min(a + 1, slots.size - 1)] * rows.shape[1]
        for b in range(columns.size):
            prefetch(rows, ahead + columns[b])
            target[b] = row[np.uint64(columns[b])]
    for start in range(0, places.size, 16):
        for b in mirrored:
            for a in places[start : start + 16]:
                out[b, a] = out[a, b]


@jit
def place(values: Array, rows: Array, columns: Array, out: Array) -> None:
    for a in range(rows.size):
        for b in range(columns.size):
            out[rows[a], np.uint64(columns[b])] = values[a, b]


@jit
def compress(flat: Array, width: int, slots: Array, columns: Array) -> None:
    """Keep some rows and columns of a matrix, in place. Both lists must be increasing."""
    for a in range(slots.size):
        source, target = flat[slots[a] * width :], flat[a * columns.size :]
        for b in range(columns.size):
            target[b] = source[np.uint64(columns[b])]
