from libc.stdint cimport int64_t

from separatrix.native.columns cimport Column, ColumnGram
from separatrix.native.losses cimport Loss
from separatrix.native.scratch cimport Scratch
from separatrix.native.team cimport Team
from separatrix.native.vectors cimport intp


cdef class WorkingHessian(Scratch):
    cdef Loss loss
    cdef Team team
    cdef ColumnGram gram
    cdef const Column* columns
    cdef intp size
    cdef double* diagonal
    cdef double* slopes
    cdef double* H

    cdef int update(self, const Column* columns, intp size, double thinning) except -1 nogil
    cdef void restart(self) noexcept nogil
    cdef double slope(self, intp a) noexcept nogil
    cdef void move(self, intp a, double change) noexcept nogil
    cdef void find_slopes(self, const int64_t* listed, intp count, double* out) noexcept nogil
    cdef void move_all(self, const double* change) noexcept nogil
    cdef void times(self, const double* v, const int64_t* listed, intp count, double* out) noexcept nogil
    cdef double group_curvature(self, intp first, intp size) noexcept nogil
    cdef int submatrix(self, const int64_t* listed, intp count, double* out) except -1 nogil


cdef class FormedHessian(WorkingHessian):
    cdef int copy_from(self, WorkingHessian other) except -1 nogil
    cdef void learn(self, const double* step, const double* change, double* room) noexcept nogil


cdef WorkingHessian implicit_hessian(ColumnGram gram, intp most, intp most_formed)
