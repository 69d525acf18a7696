"""X by columns, for the solvers that move one coefficient at a time. Tables are laid out as a loss's."""

import numpy as np

from libc.math cimport fabs, sqrt
from libc.string cimport memset

from separatrix.native.gram cimport STRIP_ROWS
from separatrix.native.linalg cimport mirror
from separatrix.native.losses cimport TILE
from separatrix.native.rows cimport Matrix, Rows, rows_of
from separatrix.native.scratch cimport require, within
from separatrix.native.team cimport Part, Task, Team, share_of
from separatrix.native.vectors cimport (LINE, SINGLE_LINE, Terms, add_term, clear, padded, real, round_up, settle,
                                        terms_of)

cdef enum:
    RUN = 1024  # Rows of a table that stay in the cache while full columns pass by.
    MOST_CHUNK_ROWS = 4096
    DENSE_FROM = 6  # With one entry in so many, a matrix product beats adding entry by entry.
    LEAST_SINGLE_SIZE = 200  # From here the products are most of a fit.

cdef double SINGLE_NUDGE = 2e-6


cdef void add_columns(const Column* columns, intp size, const double* factors, Span rows, bint are_pieces,
                      double* table) noexcept nogil:
    """table += Σ factor·column, in these rows. The columns may have been cut to them already."""
    cdef Column x
    cdef double* own
    cdef double factor
    cdef intp n = rows.stop - rows.first, skip = 0 if are_pieces else rows.first, first, a, e
    cdef bint has_full = False
    cdef Terms terms
    for a in range(size):
        prefetch_column(columns + min(a + AHEAD, size - 1))
        factor = factors[a]
        if factor == 0:
            continue
        if columns[a].rows == NULL:
            has_full = True
            continue
        x = columns[a] if are_pieces else piece_of(columns + a, rows)
        own = table + x.home
        for e in range(x.length):
            own[x.rows[e]] += factor * x.values[e]
    if has_full:
        for first from skip <= first < skip + n by RUN:
            terms = terms_of(table, min(<intp>RUN, skip + n - first))
            for a in range(size):
                if factors[a] != 0 and columns[a].rows == NULL:
                    if terms.out != table + columns[a].home + first:  # Another score's.
                        settle(&terms)
                        terms.out = table + columns[a].home + first
                    add_term(&terms, factors[a], columns[a].values + first)
            settle(&terms)


cdef void find_cross_roots(ColumnGram gram, void* _, Part part) noexcept nogil:
    """√A for one score, and A/√ΣA for several."""
    cdef Span rows = share_of(part, gram.loss.n, LINE)
    cdef const double* A = gram.loss.A
    cdef intp n = gram.loss.n, c, i
    if gram.loss.k == 1:
        for i in range(rows.first, rows.stop):
            gram.roots[i] = sqrt(A[i])
        return
    for c in range(gram.loss.k):
        for i in range(rows.first, rows.stop):
            gram.roots[c * n + i] = A[c * n + i] * sqrt(gram.loss.inverse_totals[i])


cdef void find_own_roots(ColumnGram gram, void* _, Part part) noexcept nogil:
    """√(A·(1 − p)), where p = A/ΣA. Near p = 1 that would lose its digits, so the other classes are summed."""
    cdef Span rows = share_of(part, gram.loss.n, LINE)
    cdef double[TILE] others
    cdef const double* A
    cdef const double* inverses
    cdef double p
    cdef intp n = gram.loss.n, first, size, c, i
    for first from rows.first <= first < rows.stop by TILE:
        size, inverses = min(<intp>TILE, rows.stop - first), gram.loss.inverse_totals + first
        clear(&others[0], size)
        for c in range(gram.loss.k):
            A = gram.loss.A + c * n + first
            for i in range(size):
                others[i] += A[i] * (A[i] * inverses[i] < 0.9)
        for c in range(gram.loss.k):
            A = gram.loss.A + c * n + first
            for i in range(size):
                p = A[i] * inverses[i]
                gram.roots[c * n + first + i] = sqrt(A[i] * (1 - p) if p < 0.9 else p * others[i])


cdef void find_scales(ColumnGram gram, void* _, Part part) noexcept nogil:
    cdef Span share = share_of(part, gram.size, 1)
    cdef const Column* x
    cdef intp a
    for a in range(share.first, share.stop):
        x = gram.columns + a
        gram.scales[a] = 1 / (sqrt(dot(x.values, x.values, x.length)) + 1e-150)


cdef int sum_in_single(ColumnGram gram, double sign, double* out) except -1 nogil:
    """Columns of unit length, with roots up to 1, keep it in float32's range. Its diagonal outweighs its rounding."""
    cdef intp size = gram.size, ld = round_up(size, SINGLE_LINE), a, b
    cdef double top = 1e-150
    cdef const float* single
    for a in range(gram.loss.k * gram.loss.n):
        top = max(top, gram.roots[a])
    gram.team.run(<Task>find_scales, <void*>gram, NULL, gram.team.size)
    for a in range(size):
        gram.scales[a] /= top
    gram.single_sum.reserve(1, size * ld // 2)
    single = <float*>gram.single_sum.cleared(0, size * ld // 2)
    gram.accumulate(gram.loss.n, size, sign, <void*>single, ld)
    for a in range(size):
        for b in range(a, size):
            out[a * padded(size) + b] = single[a * ld + b] / gram.scales[a] / gram.scales[b]
        out[a * padded(size) + a] *= 1 + SINGLE_NUDGE
        clear(out + a * padded(size) + size, padded(size) - size)
    return 0


cdef inline void pack_columns(ColumnGram gram, Span rows, real* out, intp ld) noexcept nogil:
    cdef const double* roots
    cdef double scale, value
    cdef Column x
    cdef real[STRIP_ROWS] column
    cdef intp a, e
    clear(out, (rows.stop - rows.first) * ld)
    for a in range(gram.size):
        x = piece_of(gram.columns + a, rows)
        roots, scale = gram.roots + x.home, gram.scales[a] if real is float else 1
        if x.rows != NULL:
            for e in range(x.length):
                out[(x.rows[e] - rows.first) * ld + a] = scale * roots[x.rows[e]] * x.values[e]
            continue
        for e in range(x.length):
            value = scale * roots[e] * x.values[e]
            column[e] = value if real is double or fabs(value) > 1e-18 else 0  # Subnormal products are slow.
        for e in range(x.length):
            out[e * ld + a] = column[e]


cdef int sum_squares(ColumnGram gram, const Column* columns, intp size, double sign, double* out) except -1 nogil:
    cdef intp n = gram.loss.n, entries = 1, a
    for a in range(size):
        entries += columns[a].length
    gram.columns, gram.size, gram.is_sparse = columns, size, DENSE_FROM * entries <= size * n
    # A visit to a column should find a few entries.
    gram.chunk = min(max(8 * size * n // entries, <intp>STRIP_ROWS), <intp>MOST_CHUNK_ROWS)
    gram.is_single = gram.may_round and not gram.is_sparse and size > LEAST_SINGLE_SIZE and n > size
    gram.reserve_strips()
    if gram.is_single:
        return sum_in_single(gram, sign, out)
    if gram.is_sparse:
        gram.indexes.reserve(gram.team.size, (STRIP_ROWS + 1) * size + MOST_CHUNK_ROWS + 2)
    clear(out, size * padded(size))
    return gram.accumulate(n, entries / <double>n if gram.is_sparse else size, sign, out, padded(size))


cdef class ColumnGram(Gram):
    """The loss's Hessian among up to `most` coefficients. While `may_round`, a large one is summed in float32."""

    def __init__(self, Loss loss not None, intp most, Team team not None):
        super().__init__(team)
        self.loss, self.indexes = loss, PerPart()
        self.single_sum = PerPart()
        self.roots = self.unset(loss.k * loss.n)
        self.scales = self.unset(most)
        if loss.k > 1:
            self.block = self.unset(most * padded(most))
            self.own = <Column*>self.memory(most, sizeof(Column))
            self.members = self.integers(most)

    cdef void pack(self, Span rows, void* strip, intp ld) noexcept nogil:
        if self.is_single:
            pack_columns(self, rows, <float*>strip, ld)
        else:
            pack_columns(self, rows, <double*>strip, ld)

    cdef void add_sparse(self, Span rows, double sign, double* out, intp ld, intp seat) noexcept nogil:
        """A chunk of rows at a time is sorted by rows, by counting."""
        cdef intp size = self.size, first = rows.first, chunk = self.chunk, stop, a, e, f, i
        cdef double* values = self.strips.of(seat)
        cdef int64_t* places = <int64_t*>self.indexes.of(seat)
        cdef int64_t* cursors = places + STRIP_ROWS * size
        cdef int64_t* starts = cursors + size
        cdef const Column* x
        cdef double* row
        cdef double value
        for a in range(size):
            cursors[a] = entries_before(self.columns + a, first)
        while first < rows.stop:
            stop = min(first + chunk, rows.stop)
            memset(starts, 0, (stop - first + 2) * sizeof(int64_t))
            for a in range(size):
                x, e = self.columns + a, cursors[a]
                while e < x.length and (i := e if x.rows == NULL else x.rows[e]) < stop:
                    starts[i - first + 2] += 1
                    e += 1
            for i in range(stop - first):
                starts[i + 2] += starts[i + 1]
            if starts[stop - first + 1] > STRIP_ROWS * size:
                chunk = max(chunk // 2, <intp>STRIP_ROWS)
                continue
            for a in range(size):
                x, e = self.columns + a, cursors[a]
                while e < x.length and (i := e if x.rows == NULL else x.rows[e]) < stop:
                    f = starts[i - first + 1]
                    starts[i - first + 1] = f + 1
                    values[f], places[f] = self.roots[x.home + i] * x.values[e], a
                    e += 1
                cursors[a] = e
            for i in range(stop - first):
                for e in range(starts[i], starts[i + 1]):
                    row, value = out + places[e] * ld, sign * values[e]
                    for f in range(e, starts[i + 1]):
                        row[places[f]] += value * values[f]
            first = stop

    cdef int form(self, const Column* columns, intp size, double* H) except -1 nogil:
        """Both triangles, in padded rows, with a diagonal that outweighs its rounding."""
        cdef intp n = self.loss.n, k = self.loss.k, ld = padded(size), count, c, a, b
        cdef intp parts = self.team.parts_for(30.0 * k * n)
        self.team.run(<Task>find_cross_roots, <void*>self, NULL, parts)
        sum_squares(self, columns, size, 1 if k == 1 else -1, H)
        if k > 1:
            self.team.run(<Task>find_own_roots, <void*>self, NULL, parts)
            for c in range(k):
                count = 0
                for a in range(size):
                    if columns[a].home == c * n:
                        self.own[count], self.members[count] = columns[a], a
                        count += 1
                sum_squares(self, self.own, count, 1, self.block)
                for a in range(count):
                    for b in range(a, count):
                        H[self.members[a] * ld + self.members[b]] = self.block[a * padded(count) + b]
        mirror(H, ld, size)
        for a in range(size):
            H[a * ld + a] = H[a * ld + a] * (1 + 1e-11) + 1e-100
        return 0


cdef struct Taking:
    const double* X
    const int64_t* columns
    const double* shares
    const double* scale
    double* out
    double* centre
    intp n, d, size


cdef void take_share(Taking* given, void* _, Part part) noexcept nogil:
    cdef Span places = share_of(part, given.size, LINE)
    cdef intp n = given.n, first, a, i
    cdef double mean, factor
    for first from 0 <= first < n by 2 * LINE:
        for a in range(places.first, places.stop):
            for i in range(first, min(first + 2 * LINE, n)):
                given.out[a * n + i] = given.X[i * given.d + given.columns[a]]
    for a in range(places.first, places.stop):
        given.centre[a] = mean = dot(given.out + a * n, given.shares, n)
        factor = 1 / given.scale[a]
        for i in range(n):
            given.out[a * n + i] = (given.out[a * n + i] - mean) * factor


def take_columns(const double[:, ::1] X, const int64_t[::1] columns, const double[::1] shares,
                 const double[::1] scale, double[:, ::1] out, double[::1] centre, Team team not None):
    """Row a of `out` becomes the column `columns[a]`, less its mean by `shares`, over its scale."""
    cdef intp n = X.shape[0], size = columns.shape[0]
    cdef Taking given = Taking(&X[0, 0], &columns[0], &shares[0], &scale[0], &out[0, 0], &centre[0],
                               n, X.shape[1], size)
    require(within(columns, X.shape[1]) and shares.shape[0] == out.shape[1] == n)
    require(scale.shape[0] == centre.shape[0] == size <= out.shape[0])
    with nogil:
        team.run(<Task>take_share, &given, NULL, team.parts_for(30.0 * n * size))


cdef struct Transposing:
    const Matrix* X
    void* cursors  # A PerPart, with an integer for each column.
    double* values
    int32_t* rows


cdef void count_share(Transposing* given, void* _, Part part) noexcept nogil:
    cdef Span rows = rows_of(given.X, part)
    cdef int64_t* counts = <int64_t*>(<PerPart>given.cursors).cleared(part.index, given.X.d)
    cdef intp e
    for e in range(given.X.indptr[rows.first], given.X.indptr[rows.stop]):
        counts[given.X.indices[e]] += 1


cdef void scatter_share(Transposing* given, void* _, Part part) noexcept nogil:
    cdef Span rows = rows_of(given.X, part)
    cdef int64_t* cursors = <int64_t*>(<PerPart>given.cursors).of(part.index)
    cdef const double* x = <const double*>given.X.values
    cdef intp last = given.X.indptr[given.X.n], i, e, j
    for i in range(rows.first, rows.stop):
        given.values[last + i], given.rows[last + i] = 1, i
        for e in range(given.X.indptr[i], given.X.indptr[i + 1]):
            j = given.X.indices[e]
            given.values[cursors[j]], given.rows[cursors[j]] = x[e], i
            cursors[j] += 1


def by_columns(Rows rows not None, Team team not None):
    """The CSC arrays of [X 1], for CSR rows."""
    require(rows.is_sparse_of(8) and rows.X.n < 2**31)
    cdef intp d = rows.X.d, size = rows.entries + rows.X.n, done = 0, count, index, j
    cdef intp parts = min(team.parts_for(50.0 * size), 1 + size // (4 * d + 1))
    cdef double[::1] values = np.empty(size)
    cdef int32_t[::1] indices = np.empty(size, np.int32)
    cdef int64_t[::1] indptr = np.empty(d + 2, np.int64)
    cdef PerPart cursors = PerPart(parts, d)
    cdef Transposing given = Transposing(&rows.X, <void*>cursors, &values[0], &indices[0])
    cdef int64_t* cursor
    with nogil:
        team.run(<Task>count_share, &given, NULL, parts)
        for j in range(d):
            indptr[j] = done
            for index in range(parts):
                cursor = <int64_t*>cursors.of(index) + j
                count, cursor[0] = cursor[0], done
                done += count
        indptr[d], indptr[d + 1] = done, size
        team.run(<Task>scatter_share, &given, NULL, parts)
    return values.base, indices.base, indptr.base.astype(np.int32 if size < 2**31 else np.int64)


def weigh_gradients(const double[:, :, :] gradients, const double[:, ::1] weights, double[:, ::1] out):
    """out[t, c·width + j] = gradients[t, c, j] times weights[0, j], or if negative, −weights[1, j]."""
    cdef intp t, c, j, k = gradients.shape[1], width = gradients.shape[2], first
    cdef double g
    require(out.shape[0] == gradients.shape[0] and out.shape[1] == k * width)
    require(weights.shape[0] == 2 and weights.shape[1] == width)
    with nogil:
        for first in range(0, width, 64):
            for t in range(out.shape[0]):
                for c in range(k):
                    for j in range(first, min(first + 64, width)):
                        g = gradients[t, c, j]
                        out[t, c * width + j] = max(g * weights[0, j], -g * weights[1, j])
