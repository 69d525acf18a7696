from libc.stdint cimport int64_t

from separatrix.native.boxed_newton cimport MOST_GROUPS, BoxedNewton
from separatrix.native.scratch cimport Scratch
from separatrix.native.team cimport PerPart, Team
from separatrix.native.vectors cimport intp
from separatrix.native.watch cimport Watch

cdef enum:
    PLACES = 0xFFFF  # The most points. Non-negative floats sort as their bits do; the last 16 carry a place.

cdef struct Dual:
    intp size, n_groups
    const int64_t* starts  # Each group is a run of the points. The last entry is `size`.
    const double* linear
    const double* low
    const double* high
    double* beta  # Feasible from the start.
    double* g

cdef struct Intercept:
    double value
    double least, greatest  # At the optimum, the ends of the optimal intercepts. Until then they cross.

cdef struct Measures:
    double dual, gap, square  # The last is βᵀKβ = ‖w‖².
    double violation  # Of the KKT conditions: the most that two ends cross.
    double margin  # The unit of g: 1 for a C-SVM, and ρ for a ν-SVM.
    double noise  # A generous guess at the error in g.
    double free_width  # Σ (high − low) over the free points: what an error in g costs.


cdef class KernelRows(Scratch):
    cdef void* values
    cdef int64_t* slots
    cdef double* diagonal
    cdef bint is_single
    cdef double amplification

    cdef void fetch(self, const Dual* dual, intp i) noexcept nogil


cdef struct Goal:
    double gap  # Relative to the dual's value.
    double most_steps


cdef class Smo(Scratch):
    cdef Smo inner  # For the points near the margin.
    cdef int64_t* members  # Which those are.
    cdef const Measures* outer  # The whole problem's, if this is an inner one.
    cdef Dual dual
    cdef KernelRows K
    cdef BoxedNewton newton
    cdef Team team
    cdef PerPart findings
    cdef intp most, parts, steps, n_free
    cdef double credit  # Multiplications that pairs have cost, towards a Newton step.
    cdef double least_curvature
    cdef double* rise_masks
    cdef double* fall_masks
    cdef int64_t* free
    cdef intp[MOST_GROUPS] risers
    cdef Intercept[MOST_GROUPS] intercepts

    cdef int reserve(self, intp most_free, intp most_near) except -1
    cdef void find_gradient(self) noexcept nogil
    cdef int solve(self, Measures* found, Goal goal, Watch watch, bint reports) except -1 nogil
