from separatrix.native.vectors cimport intp

cdef struct Part:
    intp index, total
    intp seat  # Which of the team's threads has it. That varies, so use it only to pick spare memory.

cdef struct Span:
    intp first, stop

# A method `(self, Arguments* arguments, Part part)` serves as a task.
ctypedef void (*Task)(void* owner, void* arguments, Part part) noexcept nogil


cdef inline Span share_of(Part part, intp size, intp multiple) noexcept nogil:
    """A part's even share of range(size), cut at multiples."""
    cdef intp units = (size + multiple - 1) // multiple
    return Span(units * part.index // part.total * multiple,
                min(units * (part.index + 1) // part.total * multiple, size))


cdef class Team:
    cdef readonly intp size

    cdef intp parts_for(self, double work) noexcept nogil
    cdef void run(self, Task task, void* owner, void* arguments, intp parts) noexcept nogil


cdef class PerPart:
    cdef object memory
    cdef double* start
    cdef intp stride, parts

    cdef int reserve(self, intp parts, intp size) except -1 nogil
    cdef double* of(self, intp index) noexcept nogil
    cdef double* cleared(self, intp index, intp size) noexcept nogil
    cdef void add_to(self, double* out, intp size, intp parts, Team team) noexcept nogil
