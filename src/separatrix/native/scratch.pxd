from libc.stdint cimport int64_t

from separatrix.native.vectors cimport intp

cdef int require(bint holds) except -1
cdef bint within(const int64_t[::1] indices, intp size) noexcept


cdef class Scratch:
    cdef list held

    cdef void* memory(self, intp size, intp itemsize) except NULL
    cdef double* unset(self, intp size) except NULL
    cdef double* doubles(self, intp size) except NULL
    cdef float* singles(self, intp size) except NULL
    cdef int64_t* integers(self, intp size) except NULL
