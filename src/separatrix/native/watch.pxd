from separatrix.native.vectors cimport intp

cdef enum:
    MOST_REPORTS = 200  # Between two polls. Further ones replace the last.


cdef class Watch:
    cdef object monitor
    cdef double origin, deadline, next_poll, most_steps
    cdef double[MOST_REPORTS] times, gaps
    cdef intp n_reports

    cdef double now(self) noexcept nogil
    cdef bint is_over(self) except -1 nogil
    cdef void report(self, double gap) noexcept nogil
    cdef int deliver(self, intp steps) except -1
