from libc.stdint cimport int32_t, int64_t

from separatrix.native.team cimport Part, Span, Team
from separatrix.native.vectors cimport add_scaled, dot, intp, real

cdef struct Matrix:
    const void* values
    const int32_t* indices
    const int64_t* indptr  # NULL for dense rows.
    intp n, d
    intp stride  # From one dense row to the next.


cdef class Rows:
    cdef Matrix X
    cdef readonly intp entries
    cdef intp itemsize
    cdef object held

    cdef bint is_sparse_of(self, intp itemsize) noexcept


cdef Span rows_of(const Matrix* X, Part part) noexcept nogil


cdef inline real sparse_dot(const Matrix* X, intp i, const real* v) noexcept nogil:
    cdef const real* values = <const real*>X.values
    cdef const int32_t* indices = X.indices
    cdef intp e = X.indptr[i], stop = X.indptr[i + 1]
    cdef real even = 0, odd = 0
    while e + 1 < stop:
        even += values[e] * v[indices[e]]
        odd += values[e + 1] * v[indices[e + 1]]
        e += 2
    return even + odd + (values[e] * v[indices[e]] if e < stop else 0)


cdef inline void add_sparse_row(const Matrix* X, intp i, real factor, real* out) noexcept nogil:
    cdef const real* values = <const real*>X.values
    cdef const int32_t* indices = X.indices
    cdef intp e
    for e in range(X.indptr[i], X.indptr[i + 1]):
        out[indices[e]] += factor * values[e]


cdef inline double row_dot(const Matrix* X, intp i, const real* v) noexcept nogil:
    """x_i·v, where X has v's precision."""
    if X.indptr != NULL:
        return sparse_dot(X, i, v)
    return dot(<const real*>X.values + i * X.stride, v, X.d)


cdef inline void add_row(const Matrix* X, intp i, real factor, real* out) noexcept nogil:
    if X.indptr != NULL:
        add_sparse_row(X, i, factor, out)
    else:
        add_scaled(out, factor, <const real*>X.values + i * X.stride, X.d)


cdef inline void add_outer_product(const Matrix* X, intp i, const real* values, double weight, double one,
                                   double* out, intp ld) noexcept nogil:
    """out's upper triangle += weight·(x, one)(x, one)ᵀ, for a sparse row with sorted indices."""
    cdef const int32_t* indices = X.indices
    cdef intp e, f, stop = X.indptr[i + 1]
    cdef double x
    cdef double* row
    for e in range(X.indptr[i], stop):
        x = weight * values[e]
        row = out + indices[e] * ld
        row[X.d] += x * one
        for f in range(e, stop):
            row[indices[f]] += x * values[f]
    out[X.d * ld + X.d] += weight * one
