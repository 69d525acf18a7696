# g(x) = Σ over groups of ridge·‖x‖²/2 + lasso·‖x‖, with each coefficient within its bounds.

from libc.math cimport fabs, sqrt

from separatrix.native.vectors cimport dot, intp

cdef struct Term:
    double ridge, lasso, low, high
    intp size  # Of the group that starts here.


cdef inline double clipped(double x, const Term* term) noexcept nogil:
    return min(max(x, term.low), term.high)


cdef inline double length_of(const double* x, intp size) noexcept nogil:
    return fabs(x[0]) if size == 1 else sqrt(dot(x, x, size))


cdef inline void proximal_step(double* z, const Term* terms, double curvature) noexcept nogil:
    """z ← the x that minimises curvature·‖x‖²/2 − z·x + lasso·‖x‖ in one group, within the bounds."""
    cdef intp size = terms.size, a, _
    cdef double low = 0, high, share, total
    cdef bint is_cut = False
    for a in range(size):
        if (terms[a].high if z[a] > 0 else terms[a].low) == 0:
            z[a] = 0
    total = length_of(z, size)
    share = high = (1 - terms.lasso / total) / curvature if total > terms.lasso else 0
    if size > 1:
        for a in range(size):
            is_cut |= clipped(share * z[a], terms + a) != share * z[a]
    if is_cut:  # Bisect for the share at which the clipped point meets the KKT condition.
        for _ in range(60):
            share, total = (low + high) / 2, 0
            for a in range(size):
                total += clipped(share * z[a], terms + a) ** 2
            if sqrt(total) * (1 / share - curvature) > terms.lasso:
                low = share
            else:
                high = share
    for a in range(size):
        z[a] = clipped(share * z[a], terms + a)


cdef inline double penalty_change(const Term* terms, intp size, const double* x, const double* step,
                                  double t) noexcept nogil:
    """g(x + t·step) − g(x), without cancellation."""
    cdef double total = 0, square, growth, lengths
    cdef intp a = 0, b
    while a < size:
        square = growth = 0
        for b in range(a, a + terms[a].size):
            square += x[b] * x[b]
            growth += t * step[b] * (2 * x[b] + t * step[b])
        if growth != 0:
            lengths = sqrt(square) + sqrt(max(square + growth, 0.0))
            total += growth * (terms[a].ridge / 2 + terms[a].lasso / lengths)
        a += terms[a].size
    return total
