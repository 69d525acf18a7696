from libc.stdint cimport int64_t

from separatrix.native.scratch cimport Scratch
from separatrix.native.team cimport Team
from separatrix.native.vectors cimport intp

cdef enum:
    MOST_GROUPS = 8


cdef class BoxedNewton(Scratch):
    cdef Team team
    cdef intp most, n_groups
    cdef double* H
    cdef double* U
    cdef double* x
    cdef double* low
    cdef double* high
    cdef double* gradient
    cdef int64_t* groups
    cdef double* step
    cdef double* image
    cdef double* normals

    cdef double minimize(self, intp size, intp most_steps) noexcept nogil
