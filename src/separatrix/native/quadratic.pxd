from separatrix.native.face cimport Face
from separatrix.native.vectors cimport intp
from separatrix.native.watch cimport Watch
from separatrix.native.working_hessian cimport FormedHessian, WorkingHessian


cdef class Quadratic(Face):
    cdef WorkingHessian implicit
    cdef FormedHessian formed
    cdef intp most
    cdef bint is_very_sparse, lengths_fell_short

    # Conjugate gradients on the face.
    cdef bint has_converged, is_full_step
    cdef double* direction
    cdef double* image
    cdef double* step
    cdef double* trial

    cdef double update_hessian(self, double thinning, bint will_last) except -1 nogil
    cdef int minimize(self, double forcing, Watch watch) except -1 nogil
