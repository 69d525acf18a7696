"""Inner products between two sets of sparse rows, as a dense table.

A strip of the right rows is spread into a small dense table, with a row for each column that they use.
Each entry of a left row then takes one vector multiplication for the whole strip.
"""

from libc.stdint cimport int32_t, int64_t

from separatrix.native.exponential cimport exponential
from separatrix.native.rows cimport Matrix, Rows
from separatrix.native.scratch cimport Scratch, require, within
from separatrix.native.vectors cimport clear, copy, intp, real, sum_strips

cdef enum:
    STRIP_BYTES = 256


cdef void spread(const Matrix* X, const int64_t* rows, intp count, real* table, int32_t* slots) noexcept nogil:
    """Slot 0 stays zero, for the columns that these rows lack."""
    cdef intp strip = STRIP_BYTES // sizeof(real), used = 0, place, e
    for place in range(count):
        for e in range(X.indptr[rows[place]], X.indptr[rows[place] + 1]):
            if slots[X.indices[e]] == 0:
                used += 1
                slots[X.indices[e]] = used
                clear(table + used * strip, strip)
            table[slots[X.indices[e]] * strip + place] += (<const double*>X.values)[e]


cdef void forget(const Matrix* X, const int64_t* rows, intp count, int32_t* slots) noexcept nogil:
    cdef intp place, e
    for place in range(count):
        for e in range(X.indptr[rows[place]], X.indptr[rows[place] + 1]):
            slots[X.indices[e]] = 0


cdef intp most_slots(const Matrix* X, const int64_t[::1] rows, intp strip) noexcept:
    cdef intp most = 0, entries = 0, place
    for place in range(rows.shape[0]):
        entries = (entries if place % strip else 0) + X.indptr[rows[place] + 1] - X.indptr[rows[place]]
        most = max(most, entries)
    return 1 + min(most, X.d)


def inner_products(Rows left not None, const int64_t[::1] left_rows, Rows right not None,
                   const int64_t[::1] right_rows, real[:, ::1] out):
    cdef intp strip = STRIP_BYTES // sizeof(real), n = right_rows.shape[0], first, count, start, i
    cdef const Matrix* X = &left.X
    cdef Scratch scratch = Scratch()
    cdef real[STRIP_BYTES] last
    require(left.is_sparse_of(8) and right.is_sparse_of(8) and left.X.d == right.X.d)
    require(within(left_rows, left.X.n) and within(right_rows, right.X.n))
    require(out.shape[0] == left_rows.shape[0] and out.shape[1] == n)
    cdef real* table = <real*>scratch.memory(most_slots(&right.X, right_rows, strip), STRIP_BYTES)
    cdef int32_t* slots = <int32_t*>scratch.integers(X.d // 2 + 1)
    with nogil:
        clear(table, strip)
        for first from 0 <= first < n by strip:
            count = min(strip, n - first)
            spread(&right.X, &right_rows[first], count, table, slots)
            for i in range(left_rows.shape[0]):
                start = X.indptr[left_rows[i]]
                sum_strips(&out[i, first] if count == strip else &last[0], table, slots, X.indices + start,
                           <const double*>X.values + start, X.indptr[left_rows[i] + 1] - start)
                if count < strip:
                    copy(&out[i, first], &last[0], count)
            forget(&right.X, &right_rows[first], count, slots)


def to_gaussian(real[:, ::1] products, const real[::1] left_squares, const real[::1] right_squares, real gamma):
    """x·z ← exp(−γ‖x − z‖²)."""
    cdef real own, zero = 0
    cdef real* row
    cdef intp i, j
    require(products.shape[0] == left_squares.shape[0] and products.shape[1] == right_squares.shape[0])
    with nogil:
        for i in range(products.shape[0]):
            row, own = &products[i, 0], left_squares[i]
            for j in range(products.shape[1]):
                row[j] = exponential(min(gamma * (row[j] + row[j] - own - right_squares[j]), zero))
