from separatrix.native.design cimport Design
from separatrix.native.losses cimport AlongLine, Loss
from separatrix.native.scratch cimport Scratch
from separatrix.native.team cimport PerPart, Team
from separatrix.native.vectors cimport intp


cdef class EmpiricalRisk(Scratch):
    cdef Design design, rough
    cdef bint is_rough
    cdef Loss loss
    cdef Team team
    cdef intp k, width, size, parts
    cdef PerPart sums, tiles, rooms, single_sums
    cdef double* theta
    cdef double value
    cdef float* single_direction
    cdef double* intercept_system

    cdef void move_to(self, bint roughly) noexcept nogil
    cdef void aim(self, const double* step) noexcept nogil
    cdef AlongLine probe(self, double t) noexcept nogil
    cdef void advance(self, const double* step, double t) noexcept nogil
    cdef void gradient(self, double* out) noexcept nogil
    cdef void update_hessian(self) noexcept nogil
    cdef double curved_rows(self) noexcept nogil
    cdef void thin_hessian(self, double rows_a_column) noexcept nogil
    cdef void add_hessian_product(self, const double* V, double* out, bint roughly) noexcept nogil
    cdef void solve_intercepts(self) noexcept nogil
