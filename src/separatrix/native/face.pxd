from libc.stdint cimport int64_t

from separatrix.native.columns cimport Column, ColumnGram
from separatrix.native.penalty cimport Term
from separatrix.native.scratch cimport Scratch
from separatrix.native.team cimport PerPart
from separatrix.native.vectors cimport intp
from separatrix.native.working_hessian cimport WorkingHessian


cdef class Face(Scratch):
    # The working set, and the model on it.
    cdef ColumnGram gram
    cdef WorkingHessian hessian
    cdef intp size, most_formed
    cdef bint is_formed, has_groups
    cdef int64_t* members
    cdef Column* columns
    cdef Term* terms
    cdef int64_t* heads
    cdef double* x
    cdef double damping

    # The coefficients that can move both ways.
    cdef intp n_live
    cdef int64_t* live
    cdef double* face_slopes
    cdef double* residual
    cdef double* group_curvatures
    cdef double* dampers

    # The preconditioner: each group's own block,
    cdef double* preconditioned
    cdef double* inverse_diagonal
    cdef double* radial

    # and a Cholesky factor on the face, on its hardest part, or on the groups' lengths.
    cdef intp n_factored, extra_products
    cdef int64_t* factored
    cdef int64_t* factor_places
    cdef double* U
    cdef double* packed
    cdef double* hardness
    cdef bint factors_lengths
    cdef double* axes
    cdef PerPart combined
    cdef Column* combined_columns


cdef inline bint is_on_face(Face model, intp a, double group_length) noexcept nogil:
    cdef const Term* term = model.terms + a
    return (group_length != 0 or term.lasso == 0) and term.low < model.x[a] < term.high


cdef double find_face(Face model) noexcept nogil
cdef double residual_size(Face model) noexcept nogil
cdef void multiply(Face model, const double* v, double* image) noexcept nogil
cdef int factorize(Face model) except -1 nogil
cdef double precondition(Face model) noexcept nogil
cdef double solve_for_lengths(Face model) noexcept nogil
