from libc.stdint cimport int64_t, uint8_t

from separatrix.native.gram cimport RowGram
from separatrix.native.rows cimport Matrix
from separatrix.native.scratch cimport Scratch
from separatrix.native.team cimport Team
from separatrix.native.vectors cimport intp


cdef class FreeHessian(Scratch):
    cdef Team team
    cdef RowGram gram
    cdef Matrix X, single
    cdef const double* weights
    cdef intp size, ld
    cdef double sigma, row_square
    cdef bint is_costly, is_single, trusts_single
    cdef uint8_t* is_free
    cdef uint8_t* is_summed
    cdef uint8_t* differs
    cdef uint8_t* lots
    cdef int64_t* changed
    cdef double* changed_weights
    cdef void* sum
    cdef void* factor
    cdef void* right_side
    cdef double rows_a_column, age
    cdef intp n_factored, stale_uses
    cdef bint has_last
    cdef double* last_gradient
    cdef double* last_plain_step
    cdef double* last_step

    cdef bint suits_single(self, double sigma, intp n_free) noexcept nogil
    cdef void start_round(self, double sigma) noexcept nogil
    cdef void note_steps(self, intp steps) noexcept nogil
    cdef int find_step(self, const double* gradient, intp n_free, double* step) except -1 nogil
