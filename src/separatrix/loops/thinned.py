"""Hessian products on dense float32 rows that keep only a few probabilities each.

A row's Hessian is a sum over pairs of classes, Σ p_a p_b (e_a − e_b)(e_a − e_b)ᵀ. Keeping a
small p with the chance p/floor, at the value floor, leaves each pair's term right on average.
"""

import numpy as np

from separatrix.certificate import Array
from separatrix.loops.jit import jit, vector_jit
from separatrix.loops.lanes import fma, load, prefetch, spread, store, total

ALWAYS_KEPT = 0.1


@jit
def thin(
    Rt: Array, labels: Array, weights: Array, floors: Array, phase: float
) -> tuple[Array, Array, Array]:
    """The kept probabilities in CSR form. `floors` are for weight × probability, by class."""
    k, n = Rt.shape
    indptr = np.zeros(n + 1, np.int64)
    classes, values = np.empty(n * k + 1, np.int32), np.empty(n * k + 1, np.float32)
    p, owed, count = np.empty(k), (phase + 0.618034 * np.arange(k)) % 1, 0
    for i in range(n):
        for c in range(k):
            p[c] = Rt[c, i]
        p[labels[i]] += 1
        top, share = p.argmax(), 1 / weights[i]
        for c in range(k):
            value = max(p[c], min(min(floors[c], floors[top]) * share, ALWAYS_KEPT))
            owed[c] += p[c] / value  # Systematic sampling, which needs no seed.
            is_kept = owed[c] >= 1
            classes[count], values[count] = c, value
            owed[c] -= is_kept
            count += is_kept
        count = indptr[i] if count - indptr[i] < 2 else count
        indptr[i + 1] = count
    return indptr, classes[:count].copy(), values[:count].copy()


@vector_jit
def hessian_product(
    X: Array,
    rows: Array,
    weights: Array,
    indptr: Array,
    classes: Array,
    values: Array,
    Vt: Array,
    out: Array,
) -> None:
    """out += H·V over X[rows]. Vt and out are (k, width ≥ d + 1), with the intercept at d."""
    d, width = X.shape[1], Vt.shape[1]
    whole, zero = d - d % 16, spread(np.float32(0))
    moves = np.empty(len(Vt) + 1, np.float32)
    for place in range(len(rows)):
        first, last, i = indptr[place], indptr[place + 1] - 1, rows[place]
        ahead = rows[min(place + 2, len(rows) - 1)] * d
        further = rows[min(place + 3, len(rows) - 1)] * d
        for e in range(first, last + 1, 2):  # Two classes share each load of the row.
            c, other = classes[e], classes[min(e + 1, last)]
            a0 = a1 = b0 = b1 = zero
            for j in range(0, whole, 16):
                prefetch(X, further + j)
                x, y = load(X, i * d + j), load(X, i * d + j + 8)
                a0, a1 = (
                    fma(x, load(Vt, c * width + j), a0),
                    fma(y, load(Vt, c * width + j + 8), a1),
                )
                b0 = fma(x, load(Vt, other * width + j), b0)
                b1 = fma(y, load(Vt, other * width + j + 8), b1)
            one = spread(np.float32(1))
            a, b = total(fma(a0, one, a1)) + Vt[c, d], total(fma(b0, one, b1)) + Vt[other, d]
            for j in range(whole, d):
                a, b = a + X[i, j] * Vt[c, j], b + X[i, j] * Vt[other, j]
            moves[e - first], moves[e - first + 1] = a, b
        mass = mean = np.float32(0)
        for e in range(first, last + 1):
            mass += values[e]
            mean += values[e] * moves[e - first]
        for e in range(first, last + 1):
            c, u = classes[e], weights[place] * values[e] * (mass * moves[e - first] - mean)
            pull = spread(u)
            for j in range(0, whole, 16):
                prefetch(X, ahead + j)
                p = c * width + j
                store(out, p, fma(load(X, i * d + j), pull, load(out, p)))
                store(out, p + 8, fma(load(X, i * d + j + 8), pull, load(out, p + 8)))
            for j in range(whole, d):
                out[c, j] += u * X[i, j]
            out[c, d] += u
