from separatrix.native.design cimport Design
from separatrix.native.losses cimport Loss
from separatrix.native.scratch cimport Scratch
from separatrix.native.team cimport Team
from separatrix.native.vectors cimport intp


cdef class Preconditioner(Scratch):
    cdef Design design
    cdef Loss loss
    cdef Team team
    cdef intp k, width

    cdef int build(self, const double* ridge, double sample_rows) except -1 nogil
    cdef void apply(self, const double* residual, double* out) noexcept nogil


cdef enum Level:
    DIAGONAL, CLASS_BLOCKS, FULL

cdef double price_of(Level level, Design design, intp k, double sample_rows, double product_cost) noexcept nogil
cdef Preconditioner preconditioner_at(Level level, Design design, Loss loss, Team team)
