"""Predictions, where NumPy would spend its time on calls or on short rows."""

import numpy as np

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int64_t

from separatrix.native.exponential cimport exp_double
from separatrix.native.kernels cimport RBF, Kernel, apply_kernel, kernel_of
from separatrix.native.rows cimport Matrix, Rows
from separatrix.native.scratch cimport Scratch, require
from separatrix.native.vectors cimport add_scaled, dot, intp, prefetch, real

cdef enum:
    TILE = 256  # Rows that stay in the first-level cache.
    AHEAD = 8  # Entries of a sparse row. Their coefficients are fetched early.
    GROUP = 4  # Classes that share a pass over sparse rows. Their common columns stay in the cache.


cdef inline double sparse_measure(const Matrix* X, intp i, const Matrix* S, intp j,
                                  bint is_distance) noexcept nogil:
    """x·s or ‖x − s‖², for rows with sorted indices."""
    cdef intp e = X.indptr[i], f = S.indptr[j]
    cdef int64_t left, right
    cdef double total = 0, x, s
    while e < X.indptr[i + 1] or f < S.indptr[j + 1]:
        left = X.indices[e] if e < X.indptr[i + 1] else X.d
        right = S.indices[f] if f < S.indptr[j + 1] else X.d
        x = (<const double*>X.values)[e] if left <= right else 0
        s = (<const double*>S.values)[f] if right <= left else 0
        total += (x - s) * (x - s) if is_distance else x * s
        e, f = e + (left <= right), f + (right <= left)
    return total


def pair_scores(Rows rows not None, Rows vectors not None, given, const double[:, ::1] dual_coef,
                const int64_t[::1] counts):
    """Each one-against-one plane's score less its intercept, with no work done in advance."""
    cdef Kernel kernel = kernel_of(given)
    cdef const Matrix* X = &rows.X
    cdef const Matrix* S = &vectors.X
    cdef intp k = counts.shape[0], d = X.d, i, j, t, a, b, plane
    cdef double[:, ::1] out = np.empty((X.n, k * (k - 1) // 2))
    cdef Scratch scratch = Scratch()
    cdef double* values = scratch.doubles(S.n + d)
    cdef double* apart = values + S.n
    cdef int64_t* starts = scratch.integers(k + 1)
    cdef const double* x
    cdef const double* s
    for a in range(k):
        require(0 <= counts[a] <= S.n)
        starts[a + 1] = starts[a] + counts[a]
    require(rows.itemsize == vectors.itemsize == 8 and S.d == d and (X.indptr == NULL) == (S.indptr == NULL))
    require(dual_coef.shape[0] == k - 1 and dual_coef.shape[1] == starts[k] == S.n)
    with nogil:
        for i in range(X.n):
            for j in range(S.n):
                if X.indptr != NULL:
                    values[j] = sparse_measure(X, i, S, j, kernel.kind == RBF)
                else:
                    x, s = <const double*>X.values + i * d, <const double*>S.values + j * d
                    if kernel.kind == RBF:
                        for t in range(d):
                            apart[t] = x[t] - s[t]
                        values[j] = dot(apart, apart, d)
                    else:
                        values[j] = dot(x, s, d)
                values[j] *= -kernel.gamma if kernel.kind == RBF else 1
            apply_kernel(kernel, values, S.n)
            plane = 0
            for a in range(k):
                for b in range(a + 1, k):
                    out[i, plane] = dot(values + starts[a], &dual_coef[b - 1, starts[a]], counts[a])
                    out[i, plane] += dot(values + starts[b], &dual_coef[a, starts[b]], counts[b])
                    plane += 1
    return out.base


def column_scores(Rows rows not None, const double[:, ::1] table):
    """X·table for sparse X, where each column of X has its coefficients side by side."""
    cdef const Matrix* X = &rows.X
    cdef const double* values = <const double*>X.values
    cdef intp k = table.shape[1], last = rows.entries - 1, i, c, e
    cdef double[:, ::1] out = np.zeros((X.n, k))
    require(rows.is_sparse_of(8) and table.shape[0] == X.d)
    with nogil:
        for i in range(X.n):
            for e in range(X.indptr[i], X.indptr[i + 1]):
                for c from 0 <= c < k by 8:
                    prefetch(&table[X.indices[min(e + AHEAD, last)], c])
                add_scaled(&out[i, 0], values[e], &table[X.indices[e], 0], k)
    return out.base


def sparse_scores(Rows rows not None, const real[:, :] coef):
    """X·coefᵀ for sparse X. It reads only the coefficients that X names, in any layout."""
    cdef const Matrix* X = &rows.X
    cdef const double* values = <const double*>X.values
    cdef intp k = coef.shape[0], in_groups = k - k % GROUP, i, c, e, g
    cdef double[:, ::1] out = np.empty((X.n, k))
    cdef double[GROUP] totals
    cdef double total
    require(rows.is_sparse_of(8) and coef.shape[1] == X.d)
    with nogil:
        for c from 0 <= c < in_groups by GROUP:
            for i in range(X.n):
                for g in range(GROUP):
                    totals[g] = 0
                for e in range(X.indptr[i], X.indptr[i + 1]):
                    for g in range(GROUP):
                        totals[g] += values[e] * coef[c + g, X.indices[e]]
                for g in range(GROUP):
                    out[i, c + g] = totals[g]
        for c in range(in_groups, k):
            for i in range(X.n):
                total = 0
                for e in range(X.indptr[i], X.indptr[i + 1]):
                    total += values[e] * coef[c, X.indices[e]]
                out[i, c] = total
    return out.base


cdef inline intp first_at_least(const Matrix* W, intp low, intp high, intp column) noexcept nogil:
    cdef intp middle
    while low < high:
        middle = (low + high) // 2
        if W.indices[middle] < column:
            low = middle + 1
        else:
            high = middle
    return low


def searched_scores(Rows rows not None, Rows coef not None):
    """X·Wᵀ where both are sparse, with sorted indices. Each entry of X is looked up in W's rows."""
    cdef const Matrix* X = &rows.X
    cdef const Matrix* W = &coef.X
    cdef double[:, ::1] out = np.zeros((X.n, W.n))
    cdef intp i, c, e, place, stop
    require(rows.is_sparse_of(8) and coef.is_sparse_of(8) and W.d == X.d)
    with nogil:
        for c in range(W.n):
            for i in range(X.n):
                place, stop = W.indptr[c], W.indptr[c + 1]
                for e in range(X.indptr[i], X.indptr[i + 1]):
                    place = first_at_least(W, place, stop, X.indices[e])
                    if place < stop and W.indices[place] == X.indices[e]:
                        out[i, c] += (<const double*>X.values)[e] * (<const double*>W.values)[place]
    return out.base


def votes(const double[:, ::1] scores, const int64_t[::1] order):
    """Each class's wins among the pairs, and the sum of the scores in its favour.

    A score of zero goes to the class that is later in `order`.
    """
    cdef intp n = scores.shape[0], k = order.shape[0], i, a, b, plane, first, second
    cdef double[:, ::1] wins = np.zeros((n, k)), favour = np.zeros((n, k))
    cdef double score
    cdef bint won
    require(scores.shape[1] == k * (k - 1) // 2)
    with nogil:
        for i in range(n):
            plane = 0
            for a in range(k):
                for b in range(a + 1, k):
                    first, second, score = a if k > 2 else b, b if k > 2 else a, scores[i, plane]
                    won = (score > 0) | ((score == 0) & (order[first] > order[second]))
                    wins[i, first] += won
                    wins[i, second] += not won
                    favour[i, first] += score
                    favour[i, second] -= score
                    plane += 1
    return wins.base, favour.base


def softmax(const double[:, ::1] scores):
    """One column a class. A single score stands against a first class whose score is zero."""
    cdef intp n = scores.shape[0], k = max(scores.shape[1], 2), i, c, first, size
    cdef double[:, ::1] out = np.empty((n, k))
    cdef double* flat = &out[0, 0]
    cdef const double* given = &scores[0, 0]
    cdef double top, total, small
    require(scores.shape[1] > 0)
    if scores.shape[1] == 1:
        with nogil:
            for i in range(n):
                small = exp_double(-fabs(given[i]))
                flat[2 * i] = (small if given[i] > 0 else 1.0) / (1 + small)
                flat[2 * i + 1] = (1.0 if given[i] > 0 else small) / (1 + small)
        return out.base
    with nogil:
        for first from 0 <= first < n by TILE:
            size = min(<intp>TILE, n - first)
            for i in range(first, first + size):
                top = -INFINITY
                for c in range(k):
                    top = max(top, given[i * k + c])
                for c in range(k):
                    flat[i * k + c] = given[i * k + c] - top
            for i in range(first * k, (first + size) * k):
                flat[i] = exp_double(flat[i])
            for i in range(first, first + size):
                total = 0
                for c in range(k):
                    total += flat[i * k + c]
                for c in range(k):
                    flat[i * k + c] /= total
    return out.base
