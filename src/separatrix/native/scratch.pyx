"""Checks for arguments, and memory. Each entry point of the core checks before it lets go of the GIL."""

import numpy as np

from cpython.bytearray cimport PyByteArray_AsString, PyByteArray_FromStringAndSize
from libc.stdint cimport uint8_t, uint64_t, uintptr_t
from libc.string cimport memset

from separatrix.native.vectors cimport round_up

cdef enum:
    LARGE = 1 << 20  # Bytes. NumPy asks for huge pages for large arrays, but is slow to make small ones.
    ALIGNMENT = 64


cdef int require(bint holds) except -1:
    if not holds:
        raise ValueError("A compiled loop was given arrays whose shapes or indices do not agree.")
    return 0


cdef bint within(const int64_t[::1] indices, intp size) noexcept:
    cdef intp i
    cdef bint is_outside = False
    for i in range(indices.shape[0]):
        is_outside |= <uint64_t>indices[i] >= <uint64_t>size
    return not is_outside


cdef void* allocate(Scratch owner, intp size, bint zeroed) except NULL:
    cdef uint8_t[::1] view
    cdef void* start
    size += ALIGNMENT
    if size < LARGE:
        block = PyByteArray_FromStringAndSize(NULL, size)
        start = PyByteArray_AsString(block)
        if zeroed:
            memset(start, 0, size)
    else:
        view = block = (np.zeros if zeroed else np.empty)(size, np.uint8)
        start = &view[0]
    if owner.held is None:
        owner.held = []
    owner.held.append(block)
    return <void*>round_up(<uintptr_t>start, ALIGNMENT)


cdef class Scratch:
    """Arrays that last as long as their owner, and start on a cache line.

    `memory` and `unset` cost only the pages that are written. The others hold zeros.
    """

    cdef void* memory(self, intp size, intp itemsize) except NULL:
        return allocate(self, size * itemsize, False)

    cdef double* unset(self, intp size) except NULL:
        return <double*>allocate(self, size * sizeof(double), False)

    cdef double* doubles(self, intp size) except NULL:
        return <double*>allocate(self, size * sizeof(double), True)

    cdef float* singles(self, intp size) except NULL:
        return <float*>allocate(self, size * sizeof(float), True)

    cdef int64_t* integers(self, intp size) except NULL:
        return <int64_t*>allocate(self, size * sizeof(int64_t), True)
