from separatrix.native.rows cimport Matrix, Rows
from separatrix.native.scratch cimport Scratch
from separatrix.native.team cimport Span
from separatrix.native.vectors cimport intp


cdef class Design(Scratch):
    cdef Rows rows
    cdef Matrix X
    cdef intp n, d, width, tile
    cdef double one
    cdef double pass_cost, gram_cost
    cdef double mean_square
    cdef double* centre
    cdef double* leverages
    cdef float* single
    cdef intp single_width
    cdef Design rough
    cdef const double* offset
    cdef intp room, most_scores

    cdef void times(self, const double* V, intp k, Span rows, double* out, intp ld, double* room) noexcept nogil
    cdef void add_transposed(self, const double* U, intp ld, intp k, Span rows, double* out,
                             double* room) noexcept nogil
    cdef void add_squares(self, const double* weights, Span rows, double* out, double* room) noexcept nogil
    cdef void add_sandwich(self, const double* weights, const double* v, Span rows, double* out,
                           double* room) noexcept nogil
