"""Long dense rows with one score, where a pass takes as long as reading them does.

So the rows stay where they are, and most passes read a copy in 16-bit integers, a quarter of the size.
"""

from libc.math cimport fabs, sqrt
from libc.stdint cimport int32_t, uint32_t

from separatrix.native.design cimport Design
from separatrix.native.rows cimport Rows, rows_of
from separatrix.native.scratch cimport require
from separatrix.native.team cimport Part, PerPart, Span, Task, Team
from separatrix.native.vectors cimport (
    SINGLE_LINE,
    Terms,
    add_dots,
    add_scaled,
    add_term,
    bits_of,
    clear,
    dot,
    double_of,
    intp,
    round_up,
    settle,
    single_bits_of,
    single_of,
    terms_of,
    total_of,
)

cdef extern from "halves.h" nogil:
    enum: FOUR
    uint32_t word_of(float first, float second)
    void dot_halves(const uint32_t** rows, const float* v, intp h, float* out)
    void add_halves(const uint32_t** rows, const float* factors, intp h, float* sums)

cdef enum:
    TILE_ROWS = 1024

cdef double LARGEST_ENTRY = 32000
cdef double NEGLIGIBLE = 1e-25  # Beside the largest factor. Subnormal numbers are slow.

cdef struct Four:
    intp[4] rows
    intp count
    intp stop  # Where to look for the next.


cdef inline Four next_four(const double* factors, Span rows, intp start) noexcept nogil:
    """Rows whose factors are not zero. If there are too few, the span's first row fills the places."""
    cdef Four four
    cdef intp r
    four.count, four.stop = 0, start
    while four.count < FOUR and four.stop < rows.stop:
        four.rows[four.count] = four.stop
        four.count += factors == NULL or factors[four.stop - rows.first] != 0
        four.stop += 1
    for r in range(four.count, FOUR):
        four.rows[r] = rows.first
    return four


cdef inline double largest(const double* values, const double* units, intp size) noexcept nogil:
    """Of |value|·unit, and not zero. Magnitudes sort as their bits do, and that maximum vectorises."""
    cdef long long top = bits_of(1e-300)
    cdef intp i
    for i in range(size):
        top = max(top, bits_of(fabs(values[i] if units == NULL else values[i] * units[i])))
    return double_of(top)


cdef inline float flushed(double factor) noexcept nogil:
    return factor if fabs(factor) > NEGLIGIBLE else 0


cdef class RoundedDesign(Design):
    """Entry (i, j) is an integer times row_units[i]·units[j]. The units keep a wild entry from blurring the rest."""

    cdef uint32_t* words
    cdef double* row_units
    cdef double* units
    cdef double* inverse_units
    cdef intp h

    def __init__(self, WideDesign exact not None, Team team not None):
        super().__init__(exact.rows, exact.one)
        self.h = round_up((self.d + 1) // 2, SINGLE_LINE)
        self.room, self.tile, self.most_scores = 2 * self.h, TILE_ROWS, 1
        self.pass_cost, self.gram_cost, self.mean_square = exact.pass_cost, exact.gram_cost, exact.mean_square
        self.offset = self.centre
        self.words = <uint32_t*>self.memory(self.n * self.h, sizeof(uint32_t))
        self.row_units = self.unset(self.n)
        self.units = self.unset(self.d)
        self.inverse_units = self.unset(self.d)
        cdef intp parts = team.parts_for(4 * exact.pass_cost), j
        cdef PerPart rooms = PerPart(parts, self.h)
        for j in range(self.d):
            self.centre[j], self.units[j] = exact.centre[j], sqrt(exact.squares[j])
            self.inverse_units[j] = 1 / self.units[j] if self.units[j] > 0 else 0
        with nogil:
            team.run(<Task>RoundedDesign._round, <void*>self, <void*>rooms, parts)

    cdef void _round(self, void* rooms, Part part) noexcept nogil:
        cdef Span rows = rows_of(&self.X, part)
        cdef float* z = <float*>(<PerPart>rooms).cleared(part.index, self.h)
        cdef const double* x
        cdef uint32_t* words
        cdef int32_t top
        cdef float stretch
        cdef intp d = self.d, h = self.h, i, j
        for i in range(rows.first, rows.stop):
            x, words, top = <const double*>self.X.values + i * d, self.words + i * h, single_bits_of(1e-10)
            for j in range(d):
                z[j] = (x[j] - self.centre[j]) * self.inverse_units[j]
            for j in range(d):
                top = max(top, single_bits_of(z[j]) & 0x7fffffff)
            stretch = LARGEST_ENTRY / single_of(top)
            for j in range(h):
                words[j] = word_of(stretch * z[j], stretch * z[h + j])
            self.row_units[i], self.leverages[i] = 1 / (65536.0 * stretch), dot(z, z, 2 * h) + self.one

    cdef double _load(self, const double* v, float* single) noexcept nogil:
        """single ← v in the columns' units, over the size that is returned."""
        cdef double size = max(largest(v, self.units, self.d), fabs(v[self.d])), inverse = 1 / size
        cdef intp j
        for j in range(self.d):
            single[j] = v[j] * self.units[j] * inverse
        clear(single + self.d, 2 * self.h - self.d)
        return size

    cdef void _unload(self, const float* sums, double size, double* out) noexcept nogil:
        cdef intp j
        for j in range(self.d):
            out[j] += size * self.units[j] * sums[j]

    cdef inline void _locate(self, const Four* four, const uint32_t** out) noexcept nogil:
        cdef intp r
        for r in range(FOUR):
            out[r] = self.words + four.rows[r] * self.h

    cdef void times(self, const double* V, intp k, Span rows, double* out, intp ld, double* room) noexcept nogil:
        cdef double size = self._load(V, <float*>room)
        cdef Four four = next_four(NULL, rows, rows.first)
        cdef const uint32_t* x[4]
        cdef float[4] dots
        cdef intp r, i
        while four.count:
            self._locate(&four, x)
            dot_halves(x, <float*>room, self.h, dots)
            for r in range(four.count):
                i = four.rows[r]
                out[i - rows.first] = size * self.row_units[i] * dots[r] + self.one * V[self.d]
            four = next_four(NULL, rows, four.stop)

    cdef void add_transposed(self, const double* U, intp ld, intp k, Span rows, double* out,
                             double* room) noexcept nogil:
        cdef double size = largest(U, NULL, rows.stop - rows.first), total = 0
        cdef Four four = next_four(U, rows, rows.first)
        cdef const uint32_t* x[4]
        cdef float[4] factors
        cdef intp r, i
        clear(room, self.h)
        while four.count:
            self._locate(&four, x)
            clear(&factors[0], FOUR)
            for r in range(four.count):
                i = four.rows[r]
                factors[r] = flushed(U[i - rows.first] / size * self.row_units[i])
                total += U[i - rows.first]
            add_halves(x, factors, self.h, <float*>room)
            four = next_four(U, rows, four.stop)
        self._unload(<float*>room, size, out)
        out[self.d] += self.one * total

    cdef void add_squares(self, const double* weights, Span rows, double* out, double* room) noexcept nogil:
        cdef double size = largest(weights, NULL, rows.stop - rows.first)
        cdef float* sums = <float*>room
        cdef const uint32_t* x
        cdef float factor, first, second
        cdef intp h = self.h, i, j
        clear(sums, 2 * h)
        for i in range(rows.first, rows.stop):
            x, factor = self.words + i * h, flushed(weights[i - rows.first] / size * self.row_units[i] ** 2)
            out[self.d] += self.one * weights[i - rows.first]
            if factor != 0:
                for j in range(h):
                    first, second = <int32_t>x[j], <int32_t>(x[j] << 16)
                    sums[j] += factor * first * first
                    sums[h + j] += factor * second * second
        for j in range(self.d):
            out[j] += size * self.units[j] * self.units[j] * sums[j]

    cdef void add_sandwich(self, const double* weights, const double* v, Span rows, double* out,
                           double* room) noexcept nogil:
        cdef double size = self._load(v, <float*>room), heaviest = largest(weights, NULL, rows.stop - rows.first)
        cdef double intercept = self.one * v[self.d] / size, total = 0, u
        cdef float* sums = <float*>(room + self.h)
        cdef Four four = next_four(weights, rows, rows.first)
        cdef const uint32_t* x[4]
        cdef float[4] dots, factors
        cdef intp r, i
        clear(sums, 2 * self.h)
        while four.count:
            self._locate(&four, x)
            dot_halves(x, <float*>room, self.h, dots)
            clear(&factors[0], FOUR)
            for r in range(four.count):
                i = four.rows[r]
                u = weights[i - rows.first] * (self.row_units[i] * dots[r] + intercept)
                factors[r] = flushed(u / heaviest * self.row_units[i])
                total += u
            add_halves(x, factors, self.h, sums)
            four = next_four(weights, rows, four.stop)
        self._unload(sums, size * heaviest, out)
        out[self.d] += self.one * size * total


cdef class WideDesign(Design):
    """The rows as they were given. Each product takes the centre out of its result."""

    cdef double* squares  # Each centred column's mean square.

    def __init__(self, Rows rows not None, bint has_intercept, bint centres, Team team not None):
        super().__init__(rows, has_intercept)
        require(rows.X.indptr == NULL)
        self.pass_cost = <double>self.n * (self.width + 16)
        self.gram_cost = (self.d + 25) * (self.d + 1) / 2.0 + 200
        self.tile, self.most_scores, self.mean_square = TILE_ROWS, 1, self.one
        self.offset = self.centre
        self.squares = self.doubles(2 * self.d)
        cdef intp parts = team.parts_for(4 * self.pass_cost), j
        cdef PerPart sums = PerPart(parts, 2 * self.d)
        cdef double mean, lead
        with nogil:
            team.run(<Task>WideDesign._add_moments, <void*>self, <void*>sums, parts)
            sums.add_to(self.squares, 2 * self.d, parts, team)
        for j in range(self.d):
            lead = self.squares[self.d + j] / self.n
            mean = self.row(0)[j] + lead
            self.squares[j] = max(self.squares[j] / self.n - lead * lead, 0.0) + (0 if centres else mean * mean)
            self.centre[j] = mean if centres else 0
            self.mean_square += self.squares[j]
        self.rough = RoundedDesign(self, team)
        self.leverages, self.room = self.rough.leverages, self.rough.room

    cdef inline const double* row(self, intp i) noexcept nogil:
        return <const double*>self.X.values + i * self.d

    cdef void _add_moments(self, void* sums, Part part) noexcept nogil:
        """About the first row, so that the variances keep their digits."""
        cdef Span rows = rows_of(&self.X, part)
        cdef double* squares = (<PerPart>sums).cleared(part.index, 2 * self.d)
        cdef const double* pivot = self.row(0)
        cdef const double* x
        cdef const double* y
        cdef double a, b
        cdef intp d = self.d, i, j
        for i in range(rows.first, rows.stop, 2):
            x, y = self.row(i), self.row(i + 1) if i + 1 < rows.stop else pivot
            for j in range(d):
                a, b = x[j] - pivot[j], y[j] - pivot[j]
                squares[j] += a * a + b * b
                squares[d + j] += a + b

    cdef void _finish(self, double total, double* out) noexcept nogil:
        """After rows have been added to `out`, with factors of this total."""
        add_scaled(out, -total, self.centre, self.d)
        out[self.d] += self.one * total

    cdef void times(self, const double* V, intp k, Span rows, double* out, intp ld, double* room) noexcept nogil:
        cdef double intercept = self.one * V[self.d] - dot(V, self.centre, self.d)
        cdef intp i
        for i in range(rows.stop - rows.first):
            out[i] = intercept
        add_dots(out, ld, V, self.width, self.row(rows.first), self.d, 1, rows.stop - rows.first, self.d)

    cdef void add_transposed(self, const double* U, intp ld, intp k, Span rows, double* out,
                             double* room) noexcept nogil:
        cdef Terms terms = terms_of(out, self.d)
        cdef intp i
        for i in range(rows.first, rows.stop):
            add_term(&terms, U[i - rows.first], self.row(i))
        settle(&terms)
        self._finish(total_of(U, rows.stop - rows.first), out)

    cdef void add_squares(self, const double* weights, Span rows, double* out, double* room) noexcept nogil:
        self.rough.add_squares(weights, rows, out, room)

    cdef void add_sandwich(self, const double* weights, const double* v, Span rows, double* out,
                           double* room) noexcept nogil:
        cdef double intercept = self.one * v[self.d] - dot(v, self.centre, self.d), total = 0, u
        cdef Terms terms = terms_of(out, self.d)
        cdef intp i
        for i in range(rows.first, rows.stop):
            if weights[i - rows.first] != 0:
                u = weights[i - rows.first] * (dot(self.row(i), v, self.d) + intercept)
                add_term(&terms, u, self.row(i))
                total += u
        settle(&terms)
        self._finish(total, out)
