"""Σ zzᵀ over some rows z, shared among a team.

A small matrix is summed by rows, in a copy for each part. A large one is too costly to copy, so
the team packs one strip of rows at a time, and then shares out the bands of the matrix.
"""

from libc.math cimport sqrt

from separatrix.native.linalg cimport add_gram
from separatrix.native.rows cimport add_outer_product
from separatrix.native.team cimport Part, Task, share_of
from separatrix.native.vectors cimport LINE, SINGLE_LINE, real, round_up

cdef enum:
    WIDEST_TO_COPY = 160  # The matrix then takes 200 kB, and stays in the second-level cache.
    COST_OF_PACKING = 16  # For an entry, in multiplications.
    COST_OF_A_SCATTER = 16
    WORK_FOR_A_COPY = 32  # For each of its entries: clearing and adding it must be a small share.


cdef struct Request:
    Span rows
    double sign
    void* out
    intp ld


cdef inline intp strip_width(Gram gram) noexcept nogil:
    """An odd number of cache lines, so that the rows fall in different sets of the cache."""
    cdef intp line = SINGLE_LINE if gram.is_single else LINE
    return round_up(gram.size, line) | line


cdef void pack_share(Gram gram, Request* request, Part part) noexcept nogil:
    cdef Span share = share_of(part, request.rows.stop - request.rows.first, 1)
    cdef intp ld = strip_width(gram)
    cdef char* strip = <char*>gram.strips.of(0) + share.first * ld * (4 if gram.is_single else 8)
    gram.pack(Span(request.rows.first + share.first, request.rows.first + share.stop), strip, ld)


cdef void add_strip(Gram gram, Team team, const void* strip, intp rows, Request* request) noexcept nogil:
    if gram.is_single:
        add_gram(team, <float*>request.out, request.ld, request.sign, <const float*>strip, strip_width(gram),
                 rows, gram.size)
    else:
        add_gram(team, <double*>request.out, request.ld, request.sign, <const double*>strip, strip_width(gram),
                 rows, gram.size)


cdef void add_share(Gram gram, Request* given, Part part) noexcept nogil:
    """The first part adds to the matrix itself."""
    cdef Request own = Request(share_of(part, given.rows.stop, 1), given.sign, given.out, given.ld)
    cdef intp first, stop
    if part.index:
        own.out = gram.sums.cleared(part.index - 1, gram.size * own.ld)
    if gram.is_sparse:
        gram.add_sparse(own.rows, own.sign, <double*>own.out, own.ld, part.seat)
        return
    for first from own.rows.first <= first < own.rows.stop by STRIP_ROWS:
        stop = min(first + STRIP_ROWS, own.rows.stop)
        gram.pack(Span(first, stop), gram.strips.of(part.seat), strip_width(gram))
        add_strip(gram, gram.alone, gram.strips.of(part.seat), stop - first, &own)


cdef class Gram(Scratch):
    """A subclass supplies the rows. It sets `size` and the two flags, and then reserves the strips."""

    def __init__(self, Team team not None):
        self.team, self.alone = team, Team()
        self.strips, self.sums = PerPart(), PerPart()

    cdef int reserve_strips(self) except -1 nogil:
        cdef bint is_by_rows = self.is_sparse or self.size <= WIDEST_TO_COPY
        return self.strips.reserve(self.team.size if is_by_rows else 1, STRIP_ROWS * strip_width(self))

    cdef void pack(self, Span rows, void* strip, intp ld) noexcept nogil:
        """Write these z densely, `ld` apart, with zeros past their ends."""

    cdef void add_sparse(self, Span rows, double sign, double* out, intp ld, intp seat) noexcept nogil:
        """out += sign·Σ zzᵀ, entry by entry."""

    cdef int accumulate(self, intp n_rows, double entries_a_row, double sign, void* out, intp ld) except -1 nogil:
        """out += sign·Σ zzᵀ. With a team of one this allocates nothing, so a task may call it."""
        cdef Request request = Request(Span(0, n_rows), sign, out, ld)
        cdef double work = n_rows * entries_a_row * (entries_a_row / 2 + COST_OF_PACKING)
        cdef intp parts, first, rows
        if self.is_sparse or (self.size <= WIDEST_TO_COPY and not self.is_single):
            work *= COST_OF_A_SCATTER if self.is_sparse else 1
            parts = <intp>min(self.team.parts_for(work), 1 + work / (<double>WORK_FOR_A_COPY * self.size * ld + 1))
            if parts > 1:
                self.sums.reserve(parts - 1, self.size * ld)
            self.team.run(<Task>add_share, <void*>self, &request, parts)
            if parts > 1:
                self.sums.add_to(<double*>out, self.size * ld, parts - 1, self.team)
            return 0
        for first from 0 <= first < n_rows by STRIP_ROWS:
            request.rows = Span(first, min(first + STRIP_ROWS, n_rows))
            rows = request.rows.stop - first
            self.team.run(<Task>pack_share, <void*>self, &request,
                          self.team.parts_for(<double>COST_OF_PACKING * rows * self.size))
            add_strip(self, self.team, self.strips.of(0), rows, &request)
        return 0


cdef void pack_rows(RowGram gram, Span rows, real* strip, intp ld) noexcept nogil:
    cdef const real* x
    cdef real root
    cdef intp d = gram.X.d, place, j
    for place in range(rows.first, rows.stop):
        x = <const real*>gram.X.values + gram.chosen[place] * gram.X.stride
        root = sqrt(gram.weights[place])
        for j in range(d):
            strip[j] = root * (x[j] if gram.offset == NULL else x[j] - gram.offset[j])
        strip[d] = root * gram.one
        for j in range(d + 1, round_up(d + 1, 64 // sizeof(real))):
            strip[j] = 0
        strip += ld


cdef class RowGram(Gram):
    """z = √weight·(x, one), for chosen rows x of a matrix. Dense ones may be taken less an `offset`."""

    cdef int view(self, const Matrix* X, double one, bint is_single) except -1 nogil:
        """The sum has X's precision. Sparse rows are in float64."""
        self.X, self.one, self.is_single = X[0], one, is_single
        self.size, self.is_sparse = X.d + 1, X.indptr != NULL
        return 0 if self.is_sparse else self.reserve_strips()

    cdef void pack(self, Span rows, void* strip, intp ld) noexcept nogil:
        if self.is_single:
            pack_rows(self, rows, <float*>strip, ld)
        else:
            pack_rows(self, rows, <double*>strip, ld)

    cdef void add_sparse(self, Span rows, double sign, double* out, intp ld, intp seat) noexcept nogil:
        cdef intp place
        for place in range(rows.first, rows.stop):
            add_outer_product(&self.X, self.chosen[place], <const double*>self.X.values,
                              sign * self.weights[place], self.one, out, ld)

    cdef int add(self, const int64_t* chosen, const double* weights, intp n_rows, double sign,
                 void* out, intp ld) except -1 nogil:
        self.chosen, self.weights = chosen, weights
        return self.accumulate(n_rows, self.X.indptr[self.X.n] / <double>self.X.n if self.is_sparse else self.size,
                               sign, out, ld)
