"""Products with rows in CSR form. Parameters have the intercept in their last row.

Indices are cast to unsigned, which spares Numba its test for negative ones.
"""

import numpy as np

from separatrix.certificate import Array
from separatrix.loops.jit import jit, vector_jit


@vector_jit
def times_vector(data: Array, indices: Array, indptr: Array, v: Array, out: Array) -> None:
    for i in range(out.size):
        score = v[-1]
        for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            score += data[e] * v[np.uint64(indices[e])]
        out[i] = score


@jit
def transposed_times_vector(
    data: Array, indices: Array, indptr: Array, u: Array, out: Array
) -> None:
    total = 0.0
    for i in range(u.size):
        weight = u[i]
        if weight != 0:
            total += weight
            for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                out[np.uint64(indices[e])] += weight * data[e]
    out[-1] += total


@vector_jit
def times_matrix(data: Array, indices: Array, indptr: Array, V: Array, out: Array) -> None:
    last = len(V) - 1
    for i in range(len(out)):
        for c in range(V.shape[1]):
            out[i, c] = V[last, c]
        for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            x, j = data[e], np.uint64(indices[e])
            for c in range(V.shape[1]):
                out[i, c] += x * V[j, c]


@vector_jit
def transposed_times_matrix(
    data: Array, indices: Array, indptr: Array, U: Array, out: Array
) -> None:
    last = len(out) - 1
    for i in range(len(U)):
        for c in range(U.shape[1]):
            out[last, c] += U[i, c]
        for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            x, j = data[e], np.uint64(indices[e])
            for c in range(U.shape[1]):
                out[j, c] += x * U[i, c]


@vector_jit
def softmax_hessian_product(
    data: Array, indices: Array, indptr: Array, P: Array, weights: Array, V: Array, out: Array
) -> None:
    """out += Σ w x ⊗ (diag(p) − ppᵀ)(Vᵀx), reading each row once."""
    k, last = V.shape[1], len(V) - 1
    move = np.empty(k, V.dtype)
    for i in range(len(P)):
        start, stop = np.uint64(indptr[i]), np.uint64(indptr[i + 1])
        for c in range(k):
            move[c] = V[last, c]
        for e in range(start, stop):
            x, j = data[e], np.uint64(indices[e])
            for c in range(k):
                move[c] += x * V[j, c]
        mean = V.dtype.type(0)
        for c in range(k):
            mean += P[i, c] * move[c]
        weight = weights[i]
        for c in range(k):
            move[c] = weight * P[i, c] * (move[c] - mean)
            out[last, c] += move[c]
        for e in range(start, stop):
            x, j = data[e], np.uint64(indices[e])
            for c in range(k):
                out[j, c] += x * move[c]


@jit
def upper_gram(data: Array, indices: Array, indptr: Array, weights: Array, out: Array) -> None:
    """The upper triangle of Σ w (x, 1)(x, 1)ᵀ, for rows with sorted indices."""
    last = len(out) - 1
    for i in range(weights.size):
        if weights[i] != 0:
            stop = np.uint64(indptr[i + 1])
            for e in range(np.uint64(indptr[i]), stop):
                x, j = weights[i] * data[e], np.uint64(indices[e])
                out[j, last] += x
                for f in range(e, stop):
                    out[j, np.uint64(indices[f])] += x * data[f]
            out[last, last] += weights[i]


@jit
def column_ranges(data: Array, indices: Array, low: Array, high: Array, counts: Array) -> None:
    for e in range(data.size):
        j = np.uint64(indices[e])
        low[j], high[j] = min(low[j], data[e]), max(high[j], data[e])
        counts[j] += 1
