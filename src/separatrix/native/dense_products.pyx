"""Products with a block's dense rows that BLAS does badly."""

import numpy as np

from libc.stdint cimport int32_t, int64_t

from separatrix.native.scratch cimport Scratch, require, within
from separatrix.native.vectors cimport add_dots, add_product, add_scaled, intp, real

cdef extern from "classes.h" nogil:
    void score_classes(const float* x, const float* ahead, intp d, float* table, intp ld, const int32_t* classes,
                       float* scores, intp count)
    void add_to_classes(const float* x, const float* ahead, intp d, float* table, intp ld, const int32_t* classes,
                        float* factors, intp count)

cdef enum:
    ROWS_AHEAD = 2  # Of those with any class, for prefetching.
    BATCH = 16  # Rows that share one visit to the sums.
    RUN = 256  # Rows whose sum float32 may hold.

cdef double ALWAYS_KEPT = 0.1  # A probability. Dropping larger ones would make the Hessian too noisy.


def few_scores(const float[:, ::1] X, const float[:, ::1] Vt, float[:, ::1] out):
    """out += Vt·Xᵀ. BLAS would first repack X, which for a few classes costs more than this."""
    cdef intp n = X.shape[0], d = X.shape[1], k = Vt.shape[0]
    require(Vt.shape[1] >= d and out.shape[0] == k and out.shape[1] == n)
    with nogil:
        add_dots(&out[0, 0], n, &Vt[0, 0], Vt.shape[1], &X[0, 0], d, k, n, d)


def few_sums(const float[:, ::1] X, const float[:, ::1] Ut, double[:, ::1] out):
    """out += Ut·X, in out's first columns."""
    cdef intp n = X.shape[0], d = X.shape[1], k = Ut.shape[0], width = d - d % 16
    cdef intp first, size, c, i, j
    cdef Scratch scratch = Scratch()
    cdef float* partial = <float*>scratch.doubles(k * width)
    require(Ut.shape[1] == n and out.shape[0] == k and out.shape[1] >= d)
    with nogil:
        for first from 0 <= first < n by BATCH:
            size = min(<intp>BATCH, n - first)
            add_product(partial, width, 1, &Ut[0, first], n, 1, &X[first, 0], d, 16, k, width, size)
            for c in range(k):
                for j in range(width, d):
                    for i in range(first, first + size):
                        out[c, j] += Ut[c, i] * X[i, j]
                if (first + BATCH) % RUN == 0 or first + size == n:
                    for j in range(width):
                        out[c, j], partial[c * width + j] = out[c, j] + partial[c * width + j], 0


def weighted_gram(const real[:, ::1] X, const int64_t[::1] rows, const real[::1] weights,
                  const real[::1] shift, real[:, ::1] out):
    """out's upper triangle += Σ weight·zzᵀ over X[rows], where z = (x − shift, 1)."""
    cdef intp d = X.shape[1], n = rows.shape[0], ld = out.shape[1], line = 64 // sizeof(real)
    cdef intp first, size, i, j
    cdef Scratch scratch = Scratch()
    cdef real* plain = <real*>scratch.doubles(4 * BATCH * ld)
    cdef real* weighted = <real*>scratch.doubles(4 * BATCH * ld)
    cdef const real* x
    require(weights.shape[0] == n and shift.shape[0] == d and within(rows, X.shape[0]))
    require(out.shape[0] == d + 1 <= ld and ld % line == 0)
    with nogil:
        for first from 0 <= first < n by 4 * BATCH:
            size = min(4 * BATCH, n - first)
            for i in range(size):
                x = &X[rows[first + i], 0]
                for j in range(d):
                    plain[i * ld + j] = x[j] - shift[j]
                plain[i * ld + d] = 1
                for j in range(ld):
                    weighted[i * ld + j] = weights[first + i] * plain[i * ld + j]
            for j in range(0, d + 1, 24):
                i = j - j % line
                add_product(&out[j, i], ld, 1, weighted + j, 1, ld, plain + i, ld, line,
                            min(24, d + 1 - j), (d + line) // line * line - i, size)


def thin(const float[:, ::1] Rt, const int64_t[::1] labels, const float[::1] weights,
         const double[::1] floors, double phase):
    """A few probabilities of each row, as CSR arrays. `floors` are for weight·p, by class.

    A row's Hessian is Σ p_a p_b (e_a − e_b)(e_a − e_b)ᵀ over pairs of classes. Keeping a small p
    with the chance p/floor, at the value floor, leaves each pair's term right on average.
    """
    cdef intp k = Rt.shape[0], n = Rt.shape[1], kept = 0, i, c, top
    cdef int64_t[::1] indptr = np.zeros(n + 1, np.int64)
    cdef int32_t[::1] classes = np.empty(n * k + 1, np.int32)
    cdef float[::1] values = np.empty(n * k + 1, np.float32)
    cdef double[::1] p = np.empty(k), value = np.empty(k)
    cdef double[::1] credits = (phase + 0.618034 * np.arange(k)) % 1
    cdef double share, ceiling
    cdef bint is_kept
    require(labels.shape[0] == weights.shape[0] == n and floors.shape[0] == k and within(labels, k))
    with nogil:
        for i in range(n):
            for c in range(k):
                p[c] = Rt[c, i]
            p[labels[i]] += 1
            top = 0
            for c in range(k):
                top = c if p[c] > p[top] else top
            share, ceiling = 1 / weights[i], floors[top]
            for c in range(k):
                value[c] = max(p[c], min(min(floors[c], ceiling) * share, ALWAYS_KEPT))
                credits[c] += p[c] / value[c]  # Systematic sampling, which needs no seed.
            for c in range(k):
                is_kept = credits[c] >= 1
                classes[kept], values[kept] = c, value[c]
                credits[c] -= is_kept
                kept += is_kept
            kept = indptr[i] if kept - indptr[i] < 2 else kept
            indptr[i + 1] = kept
    return indptr.base, classes.base[:kept].copy(), values.base[:kept].copy()


def thinned_product(const float[:, ::1] X, const int64_t[::1] rows, const float[::1] weights,
                    const int64_t[::1] indptr, const int32_t[::1] classes, const float[::1] values,
                    const float[:, ::1] Vt, float[:, ::1] out):
    """out += H·V over X[rows]. Vt and out have one row a class, with the intercept at d."""
    cdef intp n = rows.shape[0], d = X.shape[1], k = Vt.shape[0], later = 0, waiting = 0, place, first, count, e
    cdef float[::1] moves = np.empty(k, np.float32)
    cdef float mass, mean
    cdef const float* x
    cdef const float* ahead
    require(weights.shape[0] == n == indptr.shape[0] - 1 and within(rows, X.shape[0]))
    require(Vt.shape[1] == out.shape[1] > d and out.shape[0] == k and indptr[0] == 0)
    require(indptr[n] == classes.shape[0] == values.shape[0])
    for place in range(n):
        require(0 <= indptr[place + 1] - indptr[place] <= k)
    for e in range(classes.shape[0]):
        require(0 <= classes[e] < k)
    with nogil:
        for place in range(n):
            first, count = indptr[place], indptr[place + 1] - indptr[place]
            if count == 0:
                continue
            while later < n - 1 and waiting < ROWS_AHEAD:
                later += 1
                waiting += indptr[later + 1] > indptr[later]
            x, ahead, waiting = &X[rows[place], 0], &X[rows[later], 0], waiting - 1
            score_classes(x, ahead, d, <float*>&Vt[0, 0], Vt.shape[1], &classes[first], &moves[0], count)
            mass = mean = 0
            for e in range(count):
                mass, mean = mass + values[first + e], mean + values[first + e] * moves[e]
            for e in range(count):
                moves[e] = weights[place] * values[first + e] * (mass * moves[e] - mean)
            add_to_classes(x, ahead + d // 2, d, &out[0, 0], out.shape[1], &classes[first], &moves[0], count)


def add_by_class(const double[:, ::1] X, const int64_t[::1] labels, const double[::1] weights,
                 double[:, ::1] out):
    cdef intp i
    require(labels.shape[0] == weights.shape[0] == X.shape[0] and out.shape[1] == X.shape[1])
    require(within(labels, out.shape[0]))
    with nogil:
        for i in range(X.shape[0]):
            add_scaled(&out[labels[i], 0], weights[i], &X[i, 0], X.shape[1])
