"""Threads for compiled passes. team.h has the workers.

A pass is cut into parts by the team's size and the input alone. Each part keeps its own sums, and
those are added in order, so a result does not depend on which thread took which part.
"""

import os

import numpy as np

from libc.stdint cimport uintptr_t

from separatrix.native.vectors cimport LINE, add_scaled, clear, round_up

cdef extern from "processor.h":
    int widest_vectors()

cdef extern from "team.h" nogil:
    enum: MOST_THREADS
    void run_parts(void* task, void* owner, void* arguments, intp parts, intp seats)
    void hire_workers(intp wanted)
    void forget_workers()

cdef enum:
    PAGE = 512  # Doubles. Prefetchers run on to the end of a page, into another thread's sums.
    LEAST_WORK = 100_000  # Multiplications in a part: 5 µs, against 1 µs to hand it over.
    COST_OF_A_SUM = 8  # In multiplications. Its terms come from other cores' caches.


def vector_level():
    """0 for any processor, 1 with AVX2 and 2 with AVX-512."""
    return widest_vectors()


def _after_fork():
    forget_workers()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


cdef class Team:
    """Up to `size` threads of the `threads` that this process may use. Any thread may lead it."""

    def __init__(self, intp size=1, intp threads=1):
        self.size = min(max(size, 1), MOST_THREADS)
        hire_workers(max(size, threads) - 1)

    cdef intp parts_for(self, double work) noexcept nogil:
        """`work` counts multiplications, at the speed of a matrix product."""
        return <intp>min(max(work / <double>LEAST_WORK, 1.0), <double>self.size)

    cdef void run(self, Task task, void* owner, void* arguments, intp parts) noexcept nogil:
        cdef intp index
        if parts > 1 and self.size > 1:
            run_parts(<void*>task, owner, arguments, parts, min(parts, self.size))
        else:
            for index in range(parts):
                task(owner, arguments, Part(index, parts, 0))


cdef struct Sum:
    double* out
    intp size, parts


cdef void add_share(PerPart terms, Sum* sum, Part part) noexcept nogil:
    cdef Span share = share_of(part, sum.size, LINE)
    cdef intp index
    for index in range(sum.parts):
        add_scaled(sum.out + share.first, 1, terms.of(index) + share.first, share.stop - share.first)


cdef class PerPart:
    """An array of doubles for each part, on pages of its own."""

    def __init__(self, intp parts=0, intp size=0):
        self.reserve(parts, size)

    cdef int reserve(self, intp parts, intp size) except -1 nogil:
        """Grows if need be, and then forgets its values."""
        cdef intp unit = PAGE if max(parts, self.parts) > 1 else LINE
        if parts > self.parts or size > self.stride:
            parts, size = max(parts, self.parts), round_up(max(size, self.stride), unit)
            with gil:
                self.memory = np.empty(parts * size + unit)
                self.start = first_boundary(self.memory, unit)
            self.parts, self.stride = parts, size
        return 0

    cdef double* of(self, intp index) noexcept nogil:
        return self.start + index * self.stride

    cdef double* cleared(self, intp index, intp size) noexcept nogil:
        clear(self.of(index), size)
        return self.of(index)

    cdef void add_to(self, double* out, intp size, intp parts, Team team) noexcept nogil:
        """out += the first `size` entries of the first `parts` arrays."""
        cdef Sum sum = Sum(out, size, parts)
        team.run(<Task>add_share, <void*>self, &sum, team.parts_for(<double>COST_OF_A_SUM * size * parts))


cdef double* first_boundary(double[::1] memory, intp doubles) noexcept:
    return <double*>round_up(<uintptr_t>&memory[0], 8 * doubles)
