from separatrix.native.columns cimport Column
from separatrix.native.losses cimport Loss
from separatrix.native.scratch cimport Scratch
from separatrix.native.team cimport PerPart, Team
from separatrix.native.vectors cimport intp


cdef class ColumnRisk(Scratch):
    cdef Loss loss
    cdef Team team
    cdef intp parts
    cdef PerPart sums
    cdef double value, known_chi_square
    cdef double* weighted
    cdef double* last_residuals
    cdef double* floors
    cdef bint has_floors

    cdef void start(self, const double* offset, const Column* columns, intp size, const double* theta) noexcept nogil
    cdef void aim(self, const Column* columns, intp size, const double* step) noexcept nogil
    cdef void probe(self, double t) noexcept nogil
    cdef void advance(self, double t) noexcept nogil
    cdef double chi_square(self) noexcept nogil
    cdef void update_hessian(self, bint with_floors, double caution) noexcept nogil
    cdef void raise_floors(self) noexcept nogil
    cdef void lower_floors(self) noexcept nogil
