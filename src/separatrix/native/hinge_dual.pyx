"""x"""

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int64_t, uint64_t

from separatrix.native.rows cimport Matrix, Rows, add_sparse_row, sparse_dot
from separatrix.native.scratch cimport require, within
from separatrix.native.vectors cimport intp, prefetch, shuffle


def dual_sweeps(Rows rows not None, const double[:, ::1] facts, int64_t[::1] order, double[::1] alpha,
                double[::1] theta, double rho, double target, double budget, uint64_t seed):
    """Sweep the SVM dual over the rows in `order`, dropping those that look settled.

    A row of `facts` holds y, ‖x‖², the squared hinge's softness and the upper bound on α.
    The intercept is the multiplier of Σαy = 0, which is also penalised with weight `rho`.
    Ends once the rows' share of the gap is at `target`, or `budget` entries have been read.
    Returns how many rows remain, at the front of `order`, and that share.
    """
    cdef const Matrix* X = &rows.X
    cdef intp active = order.shape[0], place, other, kept, i, far, near
    cdef double slack_allowed = INFINITY, gap = INFINITY, imbalance = 0, b, worst
    cdef double y, softness, upper, slack, new, change
    cdef uint64_t state = seed * 2654435761ULL + 1
    require(rows.is_sparse_of(8) and facts.shape[0] == alpha.shape[0] == X.n and facts.shape[1] >= 4)
    require(theta.shape[0] == X.d + 1 and within(order, X.n))
    with nogil:
        b = theta[X.d]
        for i in range(X.n):
            imbalance += alpha[i] * facts[i, 0]
        while budget > 0 and gap > target:
            state = shuffle(&order[0], active, state)
            gap = worst = kept = 0
            for place in range(active):
                # Rows come in a random order, so ask for their memory a few turns early.
                far, near = order[min(place + 16, active - 1)], order[min(place + 8, active - 1)]
                prefetch(X.indptr + far)
                prefetch(&facts[far, 0])
                prefetch(&alpha[far])
                for other in range(0, 24, 8):
                    prefetch(<const double*>X.values + X.indptr[near] + other)
                    prefetch(X.indices + X.indptr[near] + other)
                i = order[place]
                y, softness, upper = facts[i, 0], facts[i, 2], facts[i, 3]
                budget -= X.indptr[i + 1] - X.indptr[i] + 8
                slack = 1 - y * (sparse_dot(X, i, &theta[0]) + b) - softness * alpha[i]
                if alpha[i] == 0 and slack < -slack_allowed:
                    continue
                if alpha[i] == upper and slack > slack_allowed:
                    continue
                order[kept] = i
                kept += 1
                new = alpha[i] + slack / (facts[i, 1] + rho + softness + 1e-300)
                new = min(max(new, 0.0), upper)
                if new != alpha[i]:
                    worst = max(worst, fabs(slack))
                    if softness > 0:
                        gap += slack * slack / (2 * softness)
                    else:
                        gap += slack * (upper - alpha[i]) if slack > 0 else -slack * alpha[i]
                    change, alpha[i] = (new - alpha[i]) * y, new
                    add_sparse_row(X, i, change, &theta[0])
                    b += rho * change
                    imbalance += change
            active, slack_allowed = kept, worst
            b += rho * imbalance
            if rho > 0:  # With no intercept, Σαy is free.
                gap += fabs(imbalance)
            budget -= 1
        theta[X.d] = b
    return active, gap
