from libc.stdint cimport int32_t, int64_t

from separatrix.native.gram cimport Gram
from separatrix.native.losses cimport Loss
from separatrix.native.team cimport PerPart, Span
from separatrix.native.vectors cimport dot, intp, prefetch

cdef enum:
    AHEAD = 4  # Columns, for `prefetch_column`.

cdef struct Column:  # One coefficient's column of X.
    const double* values
    const int32_t* rows  # Rising, or NULL if no row is left out.
    intp length
    intp home  # Where its score starts in a table.


cdef inline double column_dot(const Column* x, const double* table) noexcept nogil:
    cdef const double* values = x.values
    cdef const double* own = table + x.home
    cdef const int32_t* rows = x.rows
    cdef double a = 0, b = 0, c = 0, d = 0
    cdef intp e, fours = x.length - x.length % 4
    if rows == NULL:
        return dot(values, own, x.length)
    for e in range(0, fours, 4):
        a += values[e] * own[rows[e]]
        b += values[e + 1] * own[rows[e + 1]]
        c += values[e + 2] * own[rows[e + 2]]
        d += values[e + 3] * own[rows[e + 3]]
    for e in range(fours, x.length):
        a += values[e] * own[rows[e]]
    return (a + b) + (c + d)


cdef inline void prefetch_column(const Column* x) noexcept nogil:
    """A working set's columns lie apart, and most end before the processor has noticed them."""
    cdef intp e
    if x.rows != NULL:
        for e in range(0, 32, 8):
            prefetch(x.values + e)
        prefetch(x.rows)
        prefetch(x.rows + 16)


cdef inline intp entries_before(const Column* x, intp row) noexcept nogil:
    cdef intp first = 0, size = x.length, half
    if x.rows == NULL:
        return row
    if row == 0 or size == 0 or x.rows[size - 1] < row:
        return size if row else 0
    while size > 1:
        half = size // 2
        first += half * (x.rows[first + half - 1] < row)
        size -= half
    return first


cdef inline Column piece_of(const Column* x, Span rows) noexcept nogil:
    """It reads and writes the same tables as the whole column."""
    cdef intp first = entries_before(x, rows.first), length = entries_before(x, rows.stop) - first
    if x.rows == NULL:
        return Column(x.values + first, NULL, length, x.home + first)
    return Column(x.values + first, x.rows + first, length, x.home)


cdef inline double cost_of(const Column* x) noexcept nogil:
    """Of reading it, in multiplications."""
    return 100 + x.length * (4 if x.rows == NULL else 16)


cdef void add_columns(const Column* columns, intp size, const double* factors, Span rows, bint are_pieces,
                      double* table) noexcept nogil


cdef class ColumnGram(Gram):
    cdef Loss loss
    cdef intp chunk
    cdef bint may_round
    cdef PerPart single_sum
    cdef double* scales
    cdef const Column* columns
    cdef double* roots
    cdef double* block
    cdef Column* own
    cdef int64_t* members
    cdef PerPart indexes

    cdef int form(self, const Column* columns, intp size, double* H) except -1 nogil
