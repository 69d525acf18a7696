"""Products of dense float32 rows with a table of a few classes.

BLAS first repacks the rows, which for so thin a table costs more than the product. These loops
read each row once, five classes at a time. Tables are `padded`, to whole groups of classes.
"""

import numpy as np

from separatrix.certificate import Array
from separatrix.loops.jit import vector_jit
from separatrix.loops.lanes import fma, load, padded, prefetch, spread, store, total

GROUP = 5
BATCH = 8  # Rows that share one visit to the sums.
RUN = 256  # Rows whose sum float32 may hold.


def _table(classes: int, columns: int) -> Array:
    return padded(-(-classes // GROUP) * GROUP, columns, np.float32)


def scores(X: Array, V: Array) -> Array:
    """(X, 1)·V, laid out class by class."""
    k, d = V.shape[1], X.shape[1]
    Vt, out = _table(k, d + 1), np.empty((k, len(X)), np.float32)
    Vt[:k, : d + 1] = V.T
    _scores(X, Vt, out)
    return out.T


def sums(X: Array, U: Array) -> Array:
    """(X, 1)ᵀ·U."""
    k, d = U.shape[1], X.shape[1]
    Ut, out = np.ascontiguousarray(U.T, np.float32), np.zeros((k, d + 1))
    _sums(X, Ut, _table(k, d + 1), out)
    return out.T


@vector_jit
def _scores(X: Array, Vt: Array, out: Array) -> None:
    (n, d), k, width = X.shape, len(out), Vt.shape[1]
    whole, dots = d - d % 8, np.empty((2, GROUP), np.float32)
    for i in range(0, n, 2):
        other = min(i + 1, n - 1)
        for c in range(0, k, GROUP):
            a0 = a1 = a2 = a3 = a4 = b0 = b1 = b2 = b3 = b4 = spread(np.float32(0))
            for j in range(0, whole, 8):
                prefetch(X, (i + 4) * d + 2 * j)
                x, y, p = load(X, i * d + j), load(X, other * d + j), c * width + j
                v0, v1, v2 = load(Vt, p), load(Vt, p + width), load(Vt, p + 2 * width)
                a0, a1, a2 = fma(x, v0, a0), fma(x, v1, a1), fma(x, v2, a2)
                b0, b1, b2 = fma(y, v0, b0), fma(y, v1, b1), fma(y, v2, b2)
                v3, v4 = load(Vt, p + 3 * width), load(Vt, p + 4 * width)
                a3, a4, b3, b4 = fma(x, v3, a3), fma(x, v4, a4), fma(y, v3, b3), fma(y, v4, b4)
            for slot, (a, b) in enumerate(((a0, b0), (a1, b1), (a2, b2), (a3, b3), (a4, b4))):
                dots[0, slot], dots[1, slot] = total(a), total(b)
            for e in range(c, min(c + GROUP, k)):
                first, second = dots[0, e - c] + Vt[e, d], dots[1, e - c] + Vt[e, d]
                for j in range(whole, d):
                    first, second = first + X[i, j] * Vt[e, j], second + X[other, j] * Vt[e, j]
                out[e, i], out[e, other] = first, second


@vector_jit
def _sums(X: Array, Ut: Array, held: Array, out: Array) -> None:
    (n, d), k, width = X.shape, len(out), held.shape[1]
    whole, u = d - d % 16, np.zeros((BATCH, len(held)), np.float32)
    for start in range(0, n, BATCH):
        size = min(BATCH, n - start)
        for r in range(size):
            for c in range(k):
                u[r, c] = Ut[c, start + r]
                held[c, d] += u[r, c]
                for j in range(whole, d):
                    held[c, j] += u[r, c] * X[start + r, j]
        for j in range(0, whole, 16):
            for c in range(0, k, GROUP):
                p0 = c * width + j
                p1, p2, p3, p4 = p0 + width, p0 + 2 * width, p0 + 3 * width, p0 + 4 * width
                a0, b0, a1, b1 = (
                    load(held, p0),
                    load(held, p0 + 8),
                    load(held, p1),
                    load(held, p1 + 8),
                )
                a2, b2, a3, b3 = (
                    load(held, p2),
                    load(held, p2 + 8),
                    load(held, p3),
                    load(held, p3 + 8),
                )
                a4, b4 = load(held, p4), load(held, p4 + 8)
                for r in range(size):
                    place = (start + r) * d + j
                    prefetch(X, (start + BATCH) * d + j * BATCH + 16 * r)
                    x, y = load(X, place), load(X, place + 8)
                    w = u[r]
                    u0, u1, u2 = spread(w[c]), spread(w[c + 1]), spread(w[c + 2])
                    a0, a1, a2 = fma(x, u0, a0), fma(x, u1, a1), fma(x, u2, a2)
                    b0, b1, b2 = fma(y, u0, b0), fma(y, u1, b1), fma(y, u2, b2)
                    u3, u4 = spread(w[c + 3]), spread(w[c + 4])
                    a3, a4, b3, b4 = fma(x, u3, a3), fma(x, u4, a4), fma(y, u3, b3), fma(y, u4, b4)
                for p, a, b in (
                    (p0, a0, b0),
                    (p1, a1, b1),
                    (p2, a2, b2),
                    (p3, a3, b3),
                    (p4, a4, b4),
                ):
                    store(held, p, a)
                    store(held, p + 8, b)
        if (start + BATCH) % RUN == 0 or start + size == n:
            for c in range(k):
                for j in range(d + 1):
                    out[c, j] += held[c, j]
                    held[c, j] = 0
