from libc.stdint cimport int64_t

from separatrix.native.scratch cimport Scratch
from separatrix.native.team cimport Span
from separatrix.native.vectors cimport clear, intp, real

cdef enum:
    TILE = 256  # Rows whose tables stay in the first-level cache.

cdef struct AlongLine:
    double value, slope
    double curvature  # Only from a loss that is piecewise quadratic.


cdef class Loss(Scratch):
    cdef readonly intp n, k
    cdef bint is_piecewise_quadratic
    cdef const int64_t[::1] labels
    cdef const double[::1] weights
    cdef double* scores
    cdef double* moves
    cdef double* residuals
    cdef double* A
    cdef double* inverse_totals

    cdef AlongLine evaluate(self, Span rows, double t, double* room) noexcept nogil
    cdef void update_hessian(self, Span rows) noexcept nogil
    cdef void hessian_diagonal(self, Span rows, intp c, double* out) noexcept nogil
    cdef double chi_square(self, Span rows) noexcept nogil
    cdef void advance(self, Span rows, double t) noexcept nogil
    cdef void invert_totals(self, Span rows) noexcept nogil


cdef void hessian_times(Loss loss, Span rows, real* U, intp ld) noexcept nogil


cdef inline intp project(double* u, intp k, intp own, double bound) noexcept nogil:
    """Move u to the nearest point that sums to zero, with u[own] ≥ −bound and the rest ≥ 0.

    Returns how many entries lie above their limits.
    """
    cdef double given = u[own], level = given, top = given, total
    cdef intp c, free, before = k + 1
    cdef bint is_held = False
    for c in range(k):
        top = max(top, u[c])
    if not top > given:
        clear(u, k)
        return 0
    u[own] = -1e308
    while True:  # The level only rises, so entries only leave (Michelot, 1986).
        total = -bound if is_held else given
        free = not is_held
        for c in range(k):
            total += u[c] if u[c] > level else 0
            free += u[c] > level
        if free >= before or free == 0:
            break
        level, before = max(total / free, level), free
        if given - level <= -bound and not is_held:
            is_held, before = True, k + 1
    total = 0
    for c in range(k):
        u[c] = max(u[c] - level, 0.0)
        total += u[c]
    u[own] = -bound if is_held else -total
    return free
