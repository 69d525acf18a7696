from libc.stdint cimport int64_t

from separatrix.native.rows cimport Matrix
from separatrix.native.scratch cimport Scratch
from separatrix.native.team cimport PerPart, Span, Team
from separatrix.native.vectors cimport intp

cdef enum:
    STRIP_ROWS = 128  # Rows that are multiplied together, while they stay in the cache.


cdef class Gram(Scratch):
    cdef Team team, alone
    cdef PerPart strips, sums
    cdef bint is_single, is_sparse
    cdef intp size

    cdef int reserve_strips(self) except -1 nogil
    cdef void pack(self, Span rows, void* strip, intp ld) noexcept nogil
    cdef void add_sparse(self, Span rows, double sign, double* out, intp ld, intp seat) noexcept nogil
    cdef int accumulate(self, intp n_rows, double entries_a_row, double sign, void* out, intp ld) except -1 nogil


cdef class RowGram(Gram):
    cdef Matrix X
    cdef double one
    cdef const double* offset
    cdef const int64_t* chosen
    cdef const double* weights

    cdef int view(self, const Matrix* X, double one, bint is_single) except -1 nogil
    cdef int add(self, const int64_t* chosen, const double* weights, intp n_rows, double sign,
                 void* out, intp ld) except -1 nogil
