from libc.stdint cimport int64_t

from separatrix.native.columns cimport Column, ColumnGram
from separatrix.native.penalty cimport Term
from separatrix.native.scratch cimport Scratch
from separatrix.native.vectors cimport intp
from separatrix.native.watch cimport Watch
from separatrix.native.working_hessian cimport FormedHessian, WorkingHessian


cdef class Quadratic(Scratch):
    cdef ColumnGram gram
    cdef WorkingHessian hessian, implicit
    cdef FormedHessian formed
    cdef intp size, most, most_formed
    cdef bint is_formed, is_very_sparse, has_groups
    cdef int64_t* members
    cdef Column* columns
    cdef Term* terms
    cdef int64_t* heads
    cdef double* x
    cdef double damping

    # The face: the coefficients that can move both ways.
    cdef intp n_live
    cdef int64_t* live
    cdef double* face_slopes
    cdef double* group_curvatures
    cdef double* inverse_diagonal

    # Conjugate gradients on it.
    cdef bint has_converged, is_full_step
    cdef double* residual
    cdef double* preconditioned
    cdef double* direction
    cdef double* image
    cdef double* step
    cdef double* trial

    # Their preconditioner: a Cholesky factor on the face, or on its hardest part.
    cdef intp n_factored, extra_products
    cdef int64_t* factored
    cdef int64_t* factor_places
    cdef double* U
    cdef double* packed
    cdef double* hardness

    cdef double update_hessian(self, double thinning, bint will_last) except -1 nogil
    cdef int minimize(self, double forcing, Watch watch) except -1 nogil
