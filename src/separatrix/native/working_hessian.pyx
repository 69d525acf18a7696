"""The loss's Hessian H on a working set of coefficients: as a matrix, or through their columns.

Either follows the gradient of a quadratic model as its coefficients move. The owner sets `slopes`
to the gradient at the start, and calls `restart`.
"""

import numpy as np

from libc.stdint cimport int32_t

from separatrix.native.columns cimport AHEAD, add_columns, column_dot, cost_of, piece_of, prefetch_column
from separatrix.native.losses cimport hessian_times
from separatrix.native.team cimport Part, PerPart, Span, Task, share_of
from separatrix.native.vectors cimport LINE, Terms, add_scaled, add_term, clear, dot, padded, settle, terms_of

cdef enum:
    RUNS_A_THREAD = 4  # Of columns. Their lengths vary, so threads take several runs each.

cdef double MOST_PROBABILITY_TO_DROP = 0.02


cdef class WorkingHessian(Scratch):
    def __init__(self, ColumnGram gram not None, intp most):
        self.gram, self.loss, self.team = gram, gram.loss, gram.team
        self.diagonal = self.unset(most)
        self.slopes = self.unset(most)

    cdef int update(self, const Column* columns, intp size, double thinning) except -1 nogil:
        """Take in the loss's present Hessian."""

    cdef void restart(self) noexcept nogil:
        pass

    cdef double slope(self, intp a) noexcept nogil:
        pass

    cdef void move(self, intp a, double change) noexcept nogil:
        pass

    cdef void find_slopes(self, const int64_t* listed, intp count, double* out) noexcept nogil:
        """out[a] = slope(a), for those listed."""

    cdef void move_all(self, const double* change) noexcept nogil:
        pass

    cdef void times(self, const double* v, const int64_t* listed, intp count, double* out) noexcept nogil:
        """out = H·v where listed. Elsewhere it is that too, or zero."""

    cdef double group_curvature(self, intp first, intp size) noexcept nogil:
        """A bound on the eigenvalues of a group's own block: its trace."""
        cdef double trace = 0
        cdef intp a
        for a in range(first, first + size):
            trace += self.diagonal[a]
        return trace

    cdef int submatrix(self, const int64_t* listed, intp count, double* out) except -1 nogil:
        """Its upper triangle, in padded rows."""


cdef class FormedHessian(WorkingHessian):
    def __init__(self, ColumnGram gram, intp most):
        super().__init__(gram, most)
        self.H = self.unset(most * padded(most))

    cdef int update(self, const Column* columns, intp size, double thinning) except -1 nogil:
        cdef intp a
        self.columns, self.size = columns, size
        self.gram.form(columns, size, self.H)
        for a in range(size):
            self.diagonal[a] = self.H[a * padded(size) + a]
        return 0

    cdef int copy_from(self, WorkingHessian other) except -1 nogil:
        """Become the matrix of another, which may have sampled its rows."""
        cdef intp a
        self.update(other.columns, other.size, 0)
        for a in range(self.size):
            self.diagonal[a] = self.H[a * padded(self.size) + a] = max(self.diagonal[a], other.diagonal[a])
        return 0

    cdef double slope(self, intp a) noexcept nogil:
        return self.slopes[a]

    cdef void move(self, intp a, double change) noexcept nogil:
        add_scaled(self.slopes, change, self.H + a * padded(self.size), self.size)

    cdef void find_slopes(self, const int64_t* listed, intp count, double* out) noexcept nogil:
        cdef intp place
        for place in range(count):
            out[listed[place]] = self.slopes[listed[place]]

    cdef void move_all(self, const double* change) noexcept nogil:
        add_formed_product(self, change, self.slopes)

    cdef void times(self, const double* v, const int64_t* listed, intp count, double* out) noexcept nogil:
        clear(out, self.size)
        add_formed_product(self, v, out)

    cdef double group_curvature(self, intp first, intp size) noexcept nogil:
        """Gershgorin's bound, if that is less."""
        cdef double widest = 0, total
        cdef intp a, b
        if size == 1:
            return self.diagonal[first]
        for a in range(first, first + size):
            total = 0
            for b in range(first, first + size):
                total += abs(self.H[a * padded(self.size) + b])
            widest = max(widest, total)
        return min(WorkingHessian.group_curvature(self, first, size), widest)

    cdef int submatrix(self, const int64_t* listed, intp count, double* out) except -1 nogil:
        cdef intp ld = padded(count), i, j
        cdef const double* row
        for i in range(count):
            row = self.H + listed[i] * padded(self.size)
            clear(out + i * ld + i - i % LINE, ld - (i - i % LINE))
            for j in range(i, count):
                out[i * ld + j] = row[listed[j]]
        return 0

    cdef void learn(self, const double* step, const double* change, double* room) noexcept nogil:
        """A BFGS update, unless the gradient's change is far from what H predicted."""
        cdef intp ld = padded(self.size), a
        cdef double met = dot(step, change, self.size), expected
        self.times(step, NULL, 0, room)
        expected = dot(step, room, self.size)
        if not 0.3 * expected < met < 3 * expected:
            return
        for a in range(self.size):
            add_scaled(self.H + a * ld, change[a] / met, change, self.size)
            add_scaled(self.H + a * ld, -room[a] / expected, room, self.size)
            self.diagonal[a] = max(self.H[a * ld + a], 1e-100)


cdef struct Product:
    const double* v
    const int64_t* listed
    intp count
    double* out


cdef void add_formed_share(FormedHessian hessian, Product* product, Part part) noexcept nogil:
    cdef Span share = share_of(part, hessian.size, 2 * LINE)
    cdef intp ld = padded(hessian.size), a
    cdef Terms terms = terms_of(product.out + share.first, share.stop - share.first)
    for a in range(hessian.size):
        add_term(&terms, product.v[a], hessian.H + a * ld + share.first)
    settle(&terms)


cdef void add_formed_product(FormedHessian hessian, const double* v, double* out) noexcept nogil:
    cdef Product product = Product(v, NULL, 0, out)
    hessian.team.run(<Task>add_formed_share, <void*>hessian, &product,
                     hessian.team.parts_for(<double>hessian.size * hessian.size))


cdef WorkingHessian implicit_hessian(ColumnGram gram, intp most, intp most_formed):
    return ImplicitHessian(gram, most, most_formed)


cdef class ImplicitHessian(WorkingHessian):
    """A slope is its start, plus its column times `image` less A·`means`.

    Small entries of A are dropped by chance, and the others raised so that H is right on average.
    Each thread has a span of the rows, and the piece of every column that lies there.
    """

    cdef intp parts
    cdef const Column* given
    cdef Column* kept  # Without the entries that have no curvature.
    cdef PerPart pieces
    cdef Column* listed_columns
    cdef double[::1] kept_values
    cdef int32_t[::1] kept_rows
    cdef int64_t* kept_starts
    cdef double* inverse_squares
    cdef double* springs  # Added to the diagonal, where a sample has missed most of a column.
    cdef double* image
    cdef double* means
    cdef double* table
    cdef double* leverages
    cdef PerPart sums

    def __init__(self, ColumnGram gram, intp most, intp most_formed):
        super().__init__(gram, most)
        cdef intp n = self.loss.n, k = self.loss.k
        self.kept = <Column*>self.memory(most, sizeof(Column))
        self.listed_columns = <Column*>self.memory(most_formed, sizeof(Column))
        self.kept_values, self.kept_rows = np.empty(1), np.empty(1, np.int32)
        self.kept_starts = self.integers(most)
        self.inverse_squares = self.unset(most)
        self.springs = self.unset(most)
        self.image = self.unset(k * n)
        self.table = self.unset(k * n)
        self.means = self.unset(n)
        self.leverages = self.unset(n)
        self.sums, self.pieces = PerPart(), PerPart()

    cdef inline Span rows_in(self, Part part) noexcept nogil:
        return share_of(part, self.loss.n, LINE)

    cdef inline Column* pieces_in(self, Part part) noexcept nogil:
        return <Column*>self.pieces.of(part.index)

    cdef inline void by_rows(self, Task task, void* arguments) noexcept nogil:
        self.team.run(task, <void*>self, arguments, self.parts)

    cdef inline void by_columns(self, Task task) noexcept nogil:
        self.team.run(task, <void*>self, NULL, 1 if self.parts == 1 else RUNS_A_THREAD * self.parts)

    cdef double _sum_by_rows(self, Task task, double argument) noexcept nogil:
        cdef double total = 0
        self.by_rows(task, &argument)
        self.sums.add_to(&total, 1, self.parts, self.team)
        return total

    cdef double _diagonal_of(self, const Column* x) noexcept nogil:
        cdef const double* A = self.loss.A + x.home
        cdef double total = 0, lost = 0, term
        cdef intp e, i
        for e in range(x.length):
            i = e if x.rows == NULL else x.rows[e]
            term = A[i] * x.values[e] * x.values[e]
            total += term
            if self.loss.k > 1:
                lost += term * A[i] * self.loss.inverse_totals[i]
        return max(total - lost, 1e-14 * total)

    cdef void _find_diagonal(self, void* _, Part part) noexcept nogil:
        cdef Span share = share_of(part, self.size, 1)
        cdef intp a
        for a in range(share.first, share.stop):
            prefetch_column(self.given + min(a + AHEAD, self.size - 1))
            self.diagonal[a], self.springs[a] = self._diagonal_of(self.given + a) + 1e-100, 0

    cdef void _find_squares(self, void* _, Part part) noexcept nogil:
        cdef Span share = share_of(part, self.size, 1)
        cdef const Column* x
        cdef intp a
        for a in range(share.first, share.stop):
            x = self.given + a
            self.inverse_squares[a] = self.loss.n / (self.size * dot(x.values, x.values, x.length) + 1e-300)

    cdef void _find_leverages(self, const bint* are_even, Part part) noexcept nogil:
        """They are 1 on average."""
        cdef Span rows = self.rows_in(part)
        cdef double* leverages = self.leverages
        cdef Column x
        cdef intp a, e, i
        for i in range(rows.first, rows.stop):
            leverages[i] = are_even[0]
        if are_even[0]:
            return
        for a in range(self.size):
            x = piece_of(self.given + a, rows)
            for e in range(x.length):
                i = rows.first + e if x.rows == NULL else x.rows[e]
                leverages[i] += self.inverse_squares[a] * x.values[e] * x.values[e]

    cdef void _sum_curvature(self, double* _, Part part) noexcept nogil:
        """Less that of the rows which the columns hardly touch."""
        cdef Span rows = self.rows_in(part)
        cdef const double* A
        cdef double total = 0, p
        cdef intp c, i
        for c in range(self.loss.k):
            A = self.loss.A + c * self.loss.n
            for i in range(rows.first, rows.stop):
                p = A[i] * self.loss.inverse_totals[i] if self.loss.k > 1 else 0
                total += A[i] * (1 - p) * min(self.leverages[i], 1.0)
        self.sums.of(part.index)[0] = total

    cdef void _count_kept(self, double* rate, Part part) noexcept nogil:
        cdef Span rows = self.rows_in(part)
        cdef double total = 0
        cdef intp c, i
        for c in range(self.loss.k):
            for i in range(rows.first, rows.stop):
                total += min(self.loss.A[c * self.loss.n + i] * max(self.leverages[i], 1.0) * rate[0], 1.0)
        self.sums.of(part.index)[0] = total

    cdef void _draw(self, double* rate, Part part) noexcept nogil:
        """Systematic sampling, which needs no seed."""
        cdef Span rows = self.rows_in(part)
        cdef intp n = self.loss.n, k = self.loss.k, classes, c, i
        cdef double* A = self.loss.A
        cdef double chance, credit = 0.5
        for c in range(k):
            for i in range(rows.first, rows.stop):
                chance = A[c * n + i] * max(self.leverages[i], 1.0) * rate[0]
                if chance < 1 and (k == 1 or A[c * n + i] * self.loss.inverse_totals[i] < MOST_PROBABILITY_TO_DROP):
                    credit += chance
                    A[c * n + i] = A[c * n + i] / chance if credit >= 1 else 0
                    credit -= credit >= 1
        if k == 1:
            return
        for i in range(rows.first, rows.stop):  # One class alone has no curvature.
            classes = 0
            for c in range(k):
                classes += A[c * n + i] > 0
            if classes == 1:
                for c in range(k):
                    A[c * n + i] = 0
        self.loss.invert_totals(rows)

    cdef void _keep_curved(self, void* _, Part part) noexcept nogil:
        cdef Span share = share_of(part, self.size, 1)
        cdef const Column* x
        cdef const double* A
        cdef double* values
        cdef int32_t* rows
        cdef double sampled
        cdef intp length, a, e, i
        for a in range(share.first, share.stop):
            x, length = self.given + a, 0
            A = self.loss.A + x.home
            values, rows = &self.kept_values[self.kept_starts[a]], &self.kept_rows[self.kept_starts[a]]
            for e in range(x.length):
                i = e if x.rows == NULL else x.rows[e]
                values[length], rows[length] = x.values[e], i
                length += A[i] > 0
            self.kept[a] = Column(values, rows, length, x.home)
            sampled = self._diagonal_of(self.kept + a)
            self.springs[a] = max(self.diagonal[a] / 2 - sampled, 0.0)
            self.diagonal[a] = sampled + self.springs[a]

    cdef double _rate(self, double thinning, bint are_even) noexcept nogil:
        """Entries of A under `thinning` times the mean may go. Zero unless half of all would."""
        cdef intp cells = self.loss.k * self.loss.n
        cdef double rate
        self.by_rows(<Task>ImplicitHessian._find_leverages, &are_even)
        rate = cells / (thinning * self._sum_by_rows(<Task>ImplicitHessian._sum_curvature, 0))
        return rate if self._sum_by_rows(<Task>ImplicitHessian._count_kept, rate) < 0.5 * cells else 0

    cdef int _thin(self, double thinning) except -1 nogil:
        cdef intp entries = 0, a
        cdef double rate
        if self._rate(thinning, True) == 0:  # True leverages would only keep more, and they cost a pass.
            return 0
        self.by_columns(<Task>ImplicitHessian._find_squares)
        rate = self._rate(thinning, False)
        if rate == 0:
            return 0
        self.by_rows(<Task>ImplicitHessian._draw, &rate)
        for a in range(self.size):
            self.kept_starts[a] = entries
            entries += self.given[a].length
        if entries >= self.kept_values.shape[0]:
            with gil:
                self.kept_values, self.kept_rows = np.empty(2 * entries + 1), np.empty(2 * entries + 1, np.int32)
        self.by_columns(<Task>ImplicitHessian._keep_curved)
        self.columns = self.kept
        return 0

    cdef void _cut(self, void* _, Part part) noexcept nogil:
        cdef Column* pieces = self.pieces_in(part)
        cdef intp a
        for a in range(self.size):
            pieces[a] = piece_of(self.columns + a, self.rows_in(part))

    cdef int update(self, const Column* columns, intp size, double thinning) except -1 nogil:
        cdef double work = 0
        cdef intp a
        for a in range(size):
            work += cost_of(columns + a)
        # Every part visits every column, so the pieces must not be too short.
        self.parts = <intp>min(self.team.parts_for(work), 1 + work / (200.0 * size))
        self.given, self.columns, self.size = columns, columns, size
        self.sums.reserve(self.parts, size)
        self.pieces.reserve(self.parts, size * sizeof(Column) // 8)
        self.by_columns(<Task>ImplicitHessian._find_diagonal)
        if thinning > 0:
            self._thin(thinning)
        self.by_rows(<Task>ImplicitHessian._cut, NULL)
        return 0

    cdef void restart(self) noexcept nogil:
        clear(self.image, self.loss.k * self.loss.n)
        clear(self.means, self.loss.n)

    cdef double slope(self, intp a) noexcept nogil:
        cdef const Column* x = self.columns + a
        cdef const double* A = self.loss.A + x.home
        cdef const double* image = self.image + x.home
        cdef double total = self.slopes[a]
        cdef intp e, i
        prefetch_column(self.columns + min(a + AHEAD, self.size - 1))
        if self.loss.k == 1:
            return total + column_dot(x, self.image)
        for e in range(x.length):
            i = e if x.rows == NULL else x.rows[e]
            total += x.values[e] * (image[i] - A[i] * self.means[i])
        return total

    cdef void move(self, intp a, double change) noexcept nogil:
        cdef const Column* x = self.columns + a
        cdef const double* A = self.loss.A + x.home
        cdef double* image = self.image + x.home
        cdef double term
        cdef intp e, i
        self.slopes[a] += self.springs[a] * change
        for e in range(x.length):
            i = e if x.rows == NULL else x.rows[e]
            term = change * x.values[e] * A[i]
            image[i] += term
            if self.loss.k > 1:
                self.means[i] += term * self.loss.inverse_totals[i]

    cdef void _find_slopes(self, Product* product, Part part) noexcept nogil:
        cdef Span share = share_of(part, product.count, 1)
        cdef intp place
        for place in range(share.first, share.stop):
            product.out[product.listed[place]] = self.slope(product.listed[place])

    cdef void find_slopes(self, const int64_t* listed, intp count, double* out) noexcept nogil:
        cdef Product product = Product(NULL, listed, count, out)
        self.team.run(<Task>ImplicitHessian._find_slopes, <void*>self, &product,
                      1 if self.parts == 1 else RUNS_A_THREAD * self.parts)

    cdef Span _find_moves(self, const double* v, Part part) noexcept nogil:
        """table ← the part's rows times v, weighed by their Hessians."""
        cdef Span rows = self.rows_in(part)
        cdef intp c
        for c in range(self.loss.k):
            clear(self.table + c * self.loss.n + rows.first, rows.stop - rows.first)
        add_columns(self.pieces_in(part), self.size, v, rows, True, self.table)
        hessian_times(self.loss, rows, self.table + rows.first, self.loss.n)
        return rows

    cdef void _move_rows(self, const double* change, Part part) noexcept nogil:
        cdef Span rows = self._find_moves(change, part)
        cdef intp first, c
        for c in range(self.loss.k):
            first = c * self.loss.n + rows.first
            add_scaled(self.image + first, 1, self.table + first, rows.stop - rows.first)

    cdef void move_all(self, const double* change) noexcept nogil:
        cdef intp a
        self.by_rows(<Task>ImplicitHessian._move_rows, <void*>change)
        for a in range(self.size):
            self.slopes[a] += self.springs[a] * change[a]

    cdef void _multiply(self, Product* product, Part part) noexcept nogil:
        cdef const Column* pieces = self.pieces_in(part)
        cdef double* sums = self.sums.cleared(part.index, self.size)
        cdef intp place
        self._find_moves(product.v, part)
        for place in range(product.count):
            prefetch_column(pieces + product.listed[min(place + AHEAD, product.count - 1)])
            sums[product.listed[place]] = column_dot(pieces + product.listed[place], self.table)

    cdef void times(self, const double* v, const int64_t* listed, intp count, double* out) noexcept nogil:
        cdef Product product = Product(v, listed, count, out)
        cdef intp a
        self.by_rows(<Task>ImplicitHessian._multiply, &product)
        for a in range(self.size):
            out[a] = self.springs[a] * v[a]
        self.sums.add_to(out, self.size, self.parts, self.team)

    cdef int submatrix(self, const int64_t* listed, intp count, double* out) except -1 nogil:
        cdef intp place
        for place in range(count):
            self.listed_columns[place] = self.columns[listed[place]]
        self.gram.form(self.listed_columns, count, out)
        for place in range(count):
            out[place * padded(count) + place] += self.springs[listed[place]]
        return 0
