"""A dense or CSR matrix whose indices are known to be in range, and the passes that prepare one."""

import numpy as np

from libc.math cimport INFINITY, fabs
from libc.stdint cimport uint8_t, uint32_t
from libc.stdlib cimport qsort
from libc.string cimport memcpy

from separatrix.native.scratch cimport require, within
from separatrix.native.team cimport PerPart, Task, share_of
from separatrix.native.vectors cimport SINGLE_LINE, bits_of, double_of

cdef enum:
    COST_OF_A_ROW = 6  # In entries: its loop ends in a branch that cannot be predicted.
    COST_OF_A_COPY = 16  # For an entry, in multiplications.
    MOST_TO_RANK = 128  # Entries of a row. Up to here, counting the smaller ones beats sorting.


cdef class Rows:
    """With `transposed`, X is CSC and its columns are the rows."""

    def __init__(self, X, bint transposed=False):
        cdef const int64_t[::1] indptr
        cdef const int32_t[::1] indices
        is_dense = isinstance(X, np.ndarray)
        values = np.ascontiguousarray(X if is_dense else X.data).reshape(-1)
        require(not transposed if is_dense else X.format == ("csc" if transposed else "csr"))
        cdef const uint8_t[::1] raw = values.view(np.uint8)
        n, d = X.shape[::-1] if transposed else X.shape
        self.X = Matrix(&raw[0], NULL, NULL, n, d, d)
        self.itemsize = values.itemsize if values.dtype.char in "fd" else 0
        self.entries, self.held = len(values), values
        if is_dense:
            return
        given = X.indices
        fits = given.dtype == np.int32 or not len(given) or (given.min() >= 0 and given.max() < 2**31)
        indptr, indices = np.ascontiguousarray(X.indptr, np.int64), np.ascontiguousarray(given, np.int32)
        self.held, self.X.indices, self.X.indptr = (values, indptr, indices), &indices[0], &indptr[0]
        if not (fits and indptr.shape[0] == n + 1 and is_sound(&self.X, min(self.entries, indices.shape[0]))):
            raise ValueError("The sparse matrix is damaged: its indices lie outside its shape.")
        self.entries = self.X.indptr[self.X.n]

    @property
    def is_canonical(self):
        """Whether each row's indices rise."""
        return self.X.indptr == NULL or is_increasing(&self.X)

    cdef bint is_sparse_of(self, intp itemsize) noexcept:
        return self.X.indptr != NULL and self.itemsize == itemsize


cdef bint is_sound(const Matrix* X, intp most_entries) noexcept:
    cdef bint is_bad = X.indptr[0] != 0 or X.indptr[X.n] > most_entries
    cdef uint32_t largest = 0
    cdef intp i
    for i in range(X.n):
        is_bad |= X.indptr[i] > X.indptr[i + 1]
    if is_bad or X.indptr[X.n] == 0:
        return not is_bad
    for i in range(X.indptr[X.n]):
        largest = max(largest, <uint32_t>X.indices[i])
    return largest < min(X.d, 2147483648LL)


cdef bint is_increasing(const Matrix* X) noexcept:
    """Whether indices fail to rise only where a row starts."""
    cdef intp falls = 0, i, e
    for e in range(1, X.indptr[X.n]):
        falls += X.indices[e] <= X.indices[e - 1]
    for i in range(X.n):
        e = X.indptr[i]
        if 0 < e < X.indptr[i + 1]:
            falls -= X.indices[e] <= X.indices[e - 1]
    return falls == 0


cdef intp first_row_of(const Matrix* X, intp index, intp parts) noexcept nogil:
    cdef intp low = 0, high = X.n, middle, wanted = (X.indptr[X.n] + COST_OF_A_ROW * X.n) * index // parts
    while low < high:
        middle = (low + high) // 2
        if X.indptr[middle] + COST_OF_A_ROW * middle < wanted:
            low = middle + 1
        else:
            high = middle
    return low


cdef Span rows_of(const Matrix* X, Part part) noexcept nogil:
    """A part's rows, cut so that all parts have about as many entries."""
    if X.indptr == NULL:
        return share_of(part, X.n, SINGLE_LINE)
    return Span(first_row_of(X, part.index, part.total), first_row_of(X, part.index + 1, part.total))


cdef struct Entries:
    int32_t* indices
    double* values


cdef int compare_keys(const void* a, const void* b) noexcept nogil:
    return ((<const int64_t*>a)[0] > (<const int64_t*>b)[0]) - ((<const int64_t*>a)[0] < (<const int64_t*>b)[0])


cdef void sort_share(const Matrix* X, Entries* out, Part part) noexcept nogil:
    cdef Span rows = rows_of(X, part)
    cdef const double* values = <const double*>X.values
    cdef const int32_t* indices = X.indices
    cdef int64_t* keys = <int64_t*>out.values  # An index and its place, until the value takes their room.
    cdef int64_t key
    cdef intp i, e, f, first, stop, ranks
    cdef int32_t rank
    for i in range(rows.first, rows.stop):
        first, stop = X.indptr[i], X.indptr[i + 1]
        if stop - first <= MOST_TO_RANK:
            ranks = 0
            for e in range(first, stop):
                rank = 0
                for f in range(first, stop):
                    rank += indices[f] < indices[e]
                out.indices[first + rank], out.values[first + rank] = indices[e], values[e]
                ranks += rank
            if 2 * ranks == (stop - first) * (stop - first - 1):  # No two are equal.
                continue
        for e in range(first, stop):
            key = <int64_t>indices[e] << 32 | (e - first)
            memcpy(keys + e, &key, 8)
        qsort(keys + first, stop - first, 8, compare_keys)
        for e in range(first, stop):
            memcpy(&key, keys + e, 8)
            out.indices[e], out.values[e] = key >> 32, values[first + <uint32_t>key]


def sorted_entries(Rows rows not None, Team team not None):
    """New values and indices, with each row's in the order of their columns."""
    cdef double[::1] values = np.empty(rows.entries)
    cdef int32_t[::1] indices = np.empty(rows.entries, np.int32)
    cdef Entries out = Entries(&indices[0], &values[0])
    require(rows.is_sparse_of(8))
    with nogil:
        team.run(<Task>sort_share, &rows.X, &out, team.parts_for(4.0 * COST_OF_A_COPY * rows.entries))
    return values.base, indices.base


cdef struct Taking:
    const int64_t* chosen
    intp size
    double* out


cdef void take_share(const Matrix* X, Taking* taking, Part part) noexcept nogil:
    cdef Span places = share_of(part, taking.size, 1)
    cdef intp place
    for place in range(places.first, places.stop):
        memcpy(taking.out + place * X.d, <const double*>X.values + taking.chosen[place] * X.d, 8 * X.d)


def take(Rows rows not None, const int64_t[::1] chosen, Team team not None):
    """A copy of some dense rows."""
    cdef double[:, ::1] out = np.empty((chosen.shape[0], rows.X.d))
    cdef Taking taking = Taking(&chosen[0], chosen.shape[0], &out[0, 0])
    require(rows.X.indptr == NULL and rows.itemsize == 8 and within(chosen, rows.X.n))
    with nogil:
        team.run(<Task>take_share, &rows.X, &taking, team.parts_for(<double>COST_OF_A_COPY * taking.size * rows.X.d))
    return out.base


def squared_lengths(Rows rows not None):
    cdef double[::1] out = np.empty(rows.X.n)
    cdef const double* x
    cdef intp i
    require(rows.is_sparse_of(8))
    with nogil:
        for i in range(rows.X.n):
            x = <const double*>rows.X.values + rows.X.indptr[i]
            out[i] = dot(x, x, rows.X.indptr[i + 1] - rows.X.indptr[i])
    return out.base


def largest_magnitude(const real[::1] values):
    """NaN if any value is NaN. Magnitudes sort as their bits do, and that maximum vectorises."""
    cdef int64_t top = 0
    cdef intp i
    with nogil:
        for i in range(values.shape[0]):
            top = max(top, bits_of(fabs(values[i])))
    return double_of(top)


cdef void find_ranges(const Matrix* X, void* tables, Part part) noexcept nogil:
    """A part's least values, its greatest, and its counts. Adding 0·x carries a NaN along, which max would drop."""
    cdef Span rows = rows_of(X, part)
    cdef const double* x = <const double*>X.values
    cdef intp d = X.d, i, j
    cdef double* low = (<PerPart>tables).of(part.index)
    cdef double* high = low + d
    cdef double* counts = high + d
    for j in range(d):
        low[j], high[j], counts[j] = INFINITY, -INFINITY, 0
    if X.indptr == NULL:
        for i in range(rows.first, rows.stop):
            for j in range(d):
                low[j] = min(low[j], x[i * d + j])
                high[j] = max(high[j], x[i * d + j])
                counts[j] += 1 + 0 * x[i * d + j]
        return
    for i in range(X.indptr[rows.first], X.indptr[rows.stop]):
        j = X.indices[i]
        low[j] = min(low[j], x[i])
        high[j] = max(high[j], x[i])
        counts[j] += 1 + 0 * x[i]


def column_ranges(Rows rows not None, Team team not None):
    """The least and the greatest value of each column. A NaN shows in the greatest."""
    cdef intp d = rows.X.d, index, j
    cdef intp parts = min(team.parts_for(<double>COST_OF_A_COPY * rows.entries), 1 + rows.entries // (16 * d + 1))
    cdef PerPart tables = PerPart(parts, 3 * d)
    cdef double[::1] low = np.empty(d), high = np.empty(d)
    cdef const double* table
    cdef double count
    require(rows.itemsize == 8)
    with nogil:
        team.run(<Task>find_ranges, &rows.X, <void*>tables, parts)
        for j in range(d):
            low[j], high[j], count = INFINITY, -INFINITY, 0
            for index in range(parts):
                table = tables.start + index * tables.stride
                low[j], high[j] = min(low[j], table[j]), max(high[j], table[d + j])
                count += table[2 * d + j]
            if count < rows.X.n:
                low[j], high[j] = min(low[j], 0.0), max(high[j], 0.0)
            high[j] += 0 * count
    return low.base, high.base
