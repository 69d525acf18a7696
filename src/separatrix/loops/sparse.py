"""Products with rows in CSR form. Parameters have the intercept in their last row.

A matrix of parameters is padded with zero columns to whole vectors.
Indices are cast to unsigned, which spares Numba its test for negative ones.
"""

import numpy as np

from separatrix.certificate import Array
from separatrix.loops.jit import inline_jit, jit, vector_jit
from separatrix.loops.lanes import BYTES, fma, load, prefetch, spread, store, total

AHEAD = np.uint64(8)  # Entries. Their parameters are fetched early.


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
    mass = 0.0
    for i in range(u.size):
        weight = u[i]
        if weight != 0:
            mass += weight
            for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                out[np.uint64(indices[e])] += weight * data[e]
    out[-1] += mass


@inline_jit
def _gather(data: Array, indices: Array, start: int, stop: int, V: Array, out: Array) -> None:
    """out = Vᵀ(x, 1) for one row."""
    width, step = V.shape[1], BYTES // V.itemsize
    for c in range(0, width, step):
        store(out, c, load(V, V.size - width + c))
    for e in range(np.uint64(start), np.uint64(stop)):
        x, row = spread(data[e]), indices[e] * np.int64(width)
        ahead = indices[min(e + AHEAD, np.uint64(indices.size - 1))] * np.int64(width)
        for c in range(0, width, step):
            prefetch(V, ahead + c)
            store(out, c, fma(x, load(V, row + c), load(out, c)))


@inline_jit
def _scatter(data: Array, indices: Array, start: int, stop: int, u: Array, out: Array) -> None:
    """out += (x, 1)·uᵀ for one row."""
    width, step, one = out.shape[1], BYTES // out.itemsize, spread(out.dtype.type(1))
    for c in range(0, width, step):
        store(out, out.size - width + c, fma(one, load(u, c), load(out, out.size - width + c)))
    for e in range(np.uint64(start), np.uint64(stop)):
        x, row = spread(data[e]), indices[e] * np.int64(width)
        ahead = indices[min(e + AHEAD, np.uint64(indices.size - 1))] * np.int64(width)
        for c in range(0, width, step):
            prefetch(out, ahead + c)
            store(out, row + c, fma(x, load(u, c), load(out, row + c)))


@vector_jit
def times_matrix(data: Array, indices: Array, indptr: Array, V: Array, out: Array) -> None:
    """out = (X·V)ᵀ."""
    scores = np.empty(V.shape[1], V.dtype)
    for i in range(out.shape[1]):
        _gather(data, indices, indptr[i], indptr[i + 1], V, scores)
        for c in range(len(out)):
            out[c, i] = scores[c]


@vector_jit
def transposed_times_matrix(
    data: Array, indices: Array, indptr: Array, Ut: Array, out: Array
) -> None:
    u = np.zeros(out.shape[1], out.dtype)
    for i in range(Ut.shape[1]):
        for c in range(len(Ut)):
            u[c] = Ut[c, i]
        _scatter(data, indices, indptr[i], indptr[i + 1], u, out)


@vector_jit
def softmax_hessian_product(
    data: Array, indices: Array, indptr: Array, P: Array, weights: Array, V: Array, out: Array
) -> None:
    """out += Σ w x ⊗ (diag(p) − ppᵀ)(Vᵀx), reading each row once. P is padded like V."""
    width, step = V.shape[1], BYTES // V.itemsize
    move, zero = np.empty(width, V.dtype), spread(V.dtype.type(0))
    for i in range(len(P)):
        _gather(data, indices, indptr[i], indptr[i + 1], V, move)
        mean = zero
        for c in range(0, width, step):
            mean = fma(load(P, i * width + c), load(move, c), mean)
        weight, offset = spread(weights[i]), spread(-weights[i] * total(mean))
        for c in range(0, width, step):
            store(move, c, fma(load(P, i * width + c), fma(load(move, c), weight, offset), zero))
        _scatter(data, indices, indptr[i], indptr[i + 1], move, out)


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
