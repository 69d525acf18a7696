# Crammer and Singer's dual, a row at a time (Keerthi et al., KDD 2008).

cdef inline void row_scores(Rows X, count i, const double* W, count width, double* out) noexcept nogil:
    cdef const double* x = <const double*>X.data
    cdef count e, first, c
    cdef double[LINE] sums
    for first in range(0, width, LINE):
        copy(&sums[0], W + X.d * width + first, LINE)
        for e in range(X.indptr[i], X.indptr[i + 1]):
            for c in range(LINE):
                sums[c] += x[e] * W[X.indices[e] * width + first + c]
        copy(out + first, &sums[0], LINE)


def joint_sweep(Rows X not None, const int64_t[::1] order, const int64_t[::1] labels,
                const double[::1] bounds, const double[::1] squares, double pull,
                double[:, ::1] R, double[:, ::1] W, double[::1] slacks):
    """Lowers the dual in each row's multipliers R, and keeps W = −XᵀR. Returns a rough gap.

    W has the intercepts last, and whole cache lines as rows. They move by `pull` times R's sum.
    `squares` is ‖x‖² + pull, and `slacks` gets how far each row is from having to move.
    """
    cdef count k = R.shape[1], width = W.shape[1], place, i, c, e, own
    cdef const double* x = <const double*>X.data
    cdef double *s, *u, *r
    cdef double gap = 0, top, low, change
    cdef Scratch scratch = Scratch()
    require(X.is_sparse_of(8) and within(order, X.n) and within(labels, k))
    require(R.shape[0] == labels.shape[0] == bounds.shape[0] == squares.shape[0] == slacks.shape[0] == X.n)
    require(W.shape[0] == X.d + 1 and width == whole_lines(k))
    s = scratch.doubles(2 * width)
    u = s + width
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
                    W[X.d, c] += pull * change
                    for e in range(X.indptr[i], X.indptr[i + 1]):
                        W[X.indices[e], c] += change * x[e]
    return gap
