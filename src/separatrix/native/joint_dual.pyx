"""Crammer and Singer's dual, by coordinate descent on one row's multipliers at a time.

After Keerthi et al. (KDD 2008). An augmented Lagrangian with weight ρ keeps the intercepts free.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from separatrix.native.losses cimport project
from separatrix.native.rows cimport Matrix, Rows
from separatrix.native.scratch cimport Scratch, require, within
from separatrix.native.vectors cimport LINE, copy, intp, padded, prefetch


cdef inline void row_scores(const Matrix* X, intp i, const double* W, intp width, double* out) noexcept nogil:
    cdef const double* x = <const double*>X.values
    cdef intp e, first, c
    cdef double[LINE] sums
    for first from 0 <= first < width by LINE:
        copy(&sums[0], W + X.d * width + first, LINE)
        for e in range(X.indptr[i], X.indptr[i + 1]):
            for c in range(LINE):
                sums[c] += x[e] * W[X.indices[e] * width + first + c]
        copy(out + first, &sums[0], LINE)


def sweep(Rows rows not None, const int64_t[::1] order, const int64_t[::1] labels,
          const double[::1] bounds, const double[::1] squares, double rho,
          double[:, ::1] R, double[:, ::1] W, double[::1] slacks):
    """Lowers the dual in each row's multipliers R, and keeps W = −XᵀR. Returns a rough gap.

    W has the intercepts last, and padded rows. They move by `rho` times R's sum.
    `squares` is ‖x‖² + rho, and `slacks` gets how far each row is from having to move.
    """
    cdef intp k = R.shape[1], width = W.shape[1], place, i, c, e, own
    cdef const Matrix* X = &rows.X
    cdef const double* x = <const double*>X.values
    cdef double* r
    cdef double gap = 0, top, low, change
    cdef Scratch scratch = Scratch()
    require(rows.is_sparse_of(8) and within(order, X.n) and within(labels, k))
    require(R.shape[0] == labels.shape[0] == bounds.shape[0] == squares.shape[0] == slacks.shape[0] == X.n)
    require(W.shape[0] == X.d + 1 and width == padded(k))
    cdef double* s = scratch.doubles(width)
    cdef double* u = scratch.doubles(width)
    with nogil:
        for place in range(order.shape[0]):
            i = order[place]
            prefetch(x + X.indptr[order[min(place + 2, order.shape[0] - 1)]])
            prefetch(X.indices + X.indptr[order[min(place + 2, order.shape[0] - 1)]])
            row_scores(X, i, &W[0, 0], width, s)
            own, r, top, low = labels[i], &R[i, 0], -INFINITY, INFINITY
            s[own] -= 1
            for c in range(k):  # Weight should pass from the lowest score that has any to the highest.
                if r[c] > (-bounds[i] if c == own else 0):
                    low = min(low, s[c])
            for c in range(k):
                top = max(top, s[c] if s[c] != low else -INFINITY)
            slacks[i] = low - top
            if top <= low:
                continue
            for c in range(k):
                u[c] = r[c] + (s[c] - s[own]) / squares[i]
                gap -= r[c] * (s[c] - s[own])
            gap += bounds[i] * (top - s[own])
            project(u, k, own, bounds[i])
            for c in range(k):
                change, r[c] = r[c] - u[c], u[c]
                if change != 0:
                    W[X.d, c] += rho * change
                    for e in range(X.indptr[i], X.indptr[i + 1]):
                        W[X.indices[e], c] += change * x[e]
    return gap
