"""The design matrix, with rows (x − centre, one), behind the few products that Newton's method needs.

θ has a row of `width` entries for each score: the columns, the intercept, then zeros. Tables of the
rows' values start at the span's first row, and have their scores `ld` apart. Threads may share a design.
"""

from cpython.pyport cimport PY_SSIZE_T_MAX

from separatrix.native.rows cimport add_sparse_row, rows_of, sparse_dot
from separatrix.native.scratch cimport require
from separatrix.native.team cimport Part, PerPart, Task, Team
from separatrix.native.vectors cimport (
    LINE,
    SINGLE_LINE,
    add_dots,
    add_product,
    add_scaled,
    clear,
    dot,
    padded,
    round_up,
)

cdef enum:
    TILE_ENTRIES = 4096  # A dense tile is read twice, the second time from the first-level cache.
    SPARSE_TILE = 1024
    LEAST_ENTRIES_IN_SINGLE = 50_000  # Below this, making a float32 copy costs more than it saves.
    COST_OF_A_SPARSE_ENTRY = 25  # In multiplications, at the speed of a matrix product.

cdef double MOST_SQUARE_IN_SINGLE = 1e10  # Of a row's length. Hessian products must stay in float32's range.


cdef struct Survey:
    void* sums  # A PerPart.
    double* inverse_squares


cdef class Design(Scratch):
    """`pass_cost` counts the multiplications in one product, and `gram_cost` those in one row's square.

    `leverages` holds each ‖x‖² in columns of equal size, so that a rare feature counts.
    `single` is a float32 copy for Hessian products, or NULL; `rough` is a quicker, less exact design, or None.
    `offset` has yet to be taken from the rows of `X`, unless it is NULL. A product may overwrite `room` doubles.
    """

    def __init__(self, Rows rows not None, bint has_intercept):
        require(rows.itemsize == 8 and rows.X.n > 0)
        self.rows, self.X, self.one = rows, rows.X, has_intercept
        self.n, self.d, self.width = rows.X.n, rows.X.d, padded(rows.X.d + 1)
        self.centre = self.doubles(self.width)
        self.leverages = self.unset(self.n)
        self.most_scores = PY_SSIZE_T_MAX

    cdef void times(self, const double* V, intp k, Span rows, double* out, intp ld, double* room) noexcept nogil:
        """out = V·Xᵀ."""

    cdef void add_transposed(self, const double* U, intp ld, intp k, Span rows, double* out,
                             double* room) noexcept nogil:
        """out += U·X."""

    cdef void add_squares(self, const double* weights, Span rows, double* out, double* room) noexcept nogil:
        """out += Σ weight·x∘x."""

    cdef void add_sandwich(self, const double* weights, const double* v, Span rows, double* out,
                           double* room) noexcept nogil:
        """out += Σ weight·xxᵀv. Rows of weight zero are not read."""


cdef int survey_columns(Design design, Team team, Task find_squares, Task find_leverages) except -1:
    cdef intp parts = team.parts_for(4 * design.pass_cost), j
    cdef PerPart sums = PerPart(parts, design.width)
    cdef double* squares = design.doubles(design.width)
    cdef Survey survey = Survey(<void*>sums, squares)
    with nogil:
        team.run(find_squares, <void*>design, &survey, parts)
        sums.add_to(squares, design.width, parts, team)
        for j in range(design.d + 1):
            design.mean_square += squares[j] / design.n
            squares[j] = 1 / (squares[j] / design.n + 1e-300)
        team.run(find_leverages, <void*>design, &survey, parts)
    return 0


cdef class DenseDesign(Design):
    """A padded copy. Centred columns give a better-conditioned Hessian, if the intercept is free."""

    def __init__(self, Rows rows not None, bint has_intercept, bint centres, bint in_single, Team team not None):
        super().__init__(rows, has_intercept)
        require(rows.X.indptr == NULL)
        self.pass_cost = 2.0 * self.n * (self.width + 16)
        self.gram_cost = (self.d + 25) * (self.d + 1) / 2.0 + 200
        self.tile = max(TILE_ENTRIES // self.width // SINGLE_LINE * SINGLE_LINE, 32)
        cdef intp parts = team.parts_for(4 * self.pass_cost)
        cdef PerPart sums = PerPart(parts, self.width)
        if centres:
            with nogil:
                team.run(<Task>DenseDesign._add_means, <void*>self, <void*>sums, parts)
                sums.add_to(self.centre, self.d, parts, team)
        self.X.values, self.X.stride = self.unset(self.n * self.width), self.width
        if in_single and self.n * self.width >= LEAST_ENTRIES_IN_SINGLE and self.d >= SINGLE_LINE:
            self.single_width = round_up(self.width, SINGLE_LINE)
            self.single = <float*>self.memory(self.n * self.single_width, sizeof(float))
        survey_columns(self, team, <Task>DenseDesign._copy, <Task>DenseDesign._find_leverages)
        if not self.mean_square < MOST_SQUARE_IN_SINGLE:
            self.single = NULL

    cdef inline double* row(self, intp i) noexcept nogil:
        return <double*>self.X.values + i * self.width

    cdef void _add_means(self, void* sums, Part part) noexcept nogil:
        cdef Span rows = rows_of(&self.X, part)
        cdef double* means = (<PerPart>sums).cleared(part.index, self.d)
        cdef intp i
        for i in range(rows.first, rows.stop):
            add_scaled(means, 1.0 / self.n, <const double*>self.rows.X.values + i * self.d, self.d)

    cdef void _copy(self, Survey* survey, Part part) noexcept nogil:
        cdef Span rows = rows_of(&self.X, part)
        cdef double* squares = (<PerPart>survey.sums).cleared(part.index, self.width)
        cdef const double* given
        cdef double* x
        cdef float* single
        cdef intp i, j
        for i in range(rows.first, rows.stop):
            given, x = <const double*>self.rows.X.values + i * self.d, self.row(i)
            clear(x + self.width - LINE, LINE)
            for j in range(self.d):
                x[j] = given[j] - self.centre[j]
            x[self.d] = self.one
            for j in range(self.width):
                squares[j] += x[j] * x[j]
            if self.single != NULL:
                single = self.single + i * self.single_width
                clear(single + self.single_width - LINE, LINE)
                for j in range(self.width):
                    single[j] = x[j]

    cdef void _find_leverages(self, Survey* survey, Part part) noexcept nogil:
        cdef Span rows = rows_of(&self.X, part)
        cdef double* squares = (<PerPart>survey.sums).of(part.index)
        cdef const double* x
        cdef intp i, j
        for i in range(rows.first, rows.stop):
            x = self.row(i)
            for j in range(self.width):
                squares[j] = x[j] * x[j]
            self.leverages[i] = dot(squares, survey.inverse_squares, self.width)

    cdef void times(self, const double* V, intp k, Span rows, double* out, intp ld, double* room) noexcept nogil:
        cdef intp c
        for c in range(k):
            clear(out + c * ld, rows.stop - rows.first)
        add_dots(out, ld, V, self.width, self.row(rows.first), self.width, k, rows.stop - rows.first, self.width)

    cdef void add_transposed(self, const double* U, intp ld, intp k, Span rows, double* out,
                             double* room) noexcept nogil:
        cdef intp i
        if k > 1 or self.width <= 4 * LINE:
            add_product(out, self.width, 1, U, ld, 1, self.row(rows.first), self.width, LINE, k, self.width,
                        rows.stop - rows.first)
            return
        for i in range(rows.first, rows.stop):
            if U[i - rows.first] != 0:
                add_scaled(out, U[i - rows.first], self.row(i), self.width)

    cdef void add_squares(self, const double* weights, Span rows, double* out, double* room) noexcept nogil:
        cdef const double* x
        cdef double weight
        cdef intp i, j
        for i in range(rows.first, rows.stop):
            x, weight = self.row(i), weights[i - rows.first]
            if weight != 0:
                for j in range(self.width):
                    out[j] += weight * x[j] * x[j]

    cdef void add_sandwich(self, const double* weights, const double* v, Span rows, double* out,
                           double* room) noexcept nogil:
        cdef intp i
        for i in range(rows.first, rows.stop):
            if weights[i - rows.first] != 0:
                add_scaled(out, weights[i - rows.first] * dot(self.row(i), v, self.width), self.row(i), self.width)


cdef class SparseDesign(Design):
    """The rows as they were given, with no centre."""

    def __init__(self, Rows rows not None, bint has_intercept, Team team not None):
        super().__init__(rows, has_intercept)
        require(rows.X.indptr != NULL)
        self.pass_cost = <double>COST_OF_A_SPARSE_ENTRY * (rows.entries + 4 * self.n + self.d)
        self.gram_cost = 15 * (rows.entries / <double>self.n) ** 2 + 200
        self.tile = SPARSE_TILE
        survey_columns(self, team, <Task>SparseDesign._find_squares, <Task>SparseDesign._find_leverages)

    cdef void _find_squares(self, Survey* survey, Part part) noexcept nogil:
        cdef Span rows = rows_of(&self.X, part)
        cdef double* squares = (<PerPart>survey.sums).cleared(part.index, self.width)
        cdef const double* x = <const double*>self.X.values
        cdef intp e
        for e in range(self.X.indptr[rows.first], self.X.indptr[rows.stop]):
            squares[self.X.indices[e]] += x[e] * x[e]
        squares[self.d] = self.one * (rows.stop - rows.first)

    cdef void _find_leverages(self, Survey* survey, Part part) noexcept nogil:
        cdef Span rows = rows_of(&self.X, part)
        cdef const double* x = <const double*>self.X.values
        cdef double total
        cdef intp i, e
        for i in range(rows.first, rows.stop):
            total = 1
            for e in range(self.X.indptr[i], self.X.indptr[i + 1]):
                total += x[e] * x[e] * survey.inverse_squares[self.X.indices[e]]
            self.leverages[i] = total

    cdef void times(self, const double* V, intp k, Span rows, double* out, intp ld, double* room) noexcept nogil:
        cdef const double* v
        cdef intp c, i
        for c in range(k):
            v = V + c * self.width
            for i in range(rows.first, rows.stop):
                out[c * ld + i - rows.first] = sparse_dot(&self.X, i, v) + self.one * v[self.d]

    cdef void add_transposed(self, const double* U, intp ld, intp k, Span rows, double* out,
                             double* room) noexcept nogil:
        cdef double u, total
        cdef intp c, i
        for c in range(k):
            total = 0
            for i in range(rows.first, rows.stop):
                u = U[c * ld + i - rows.first]
                if u != 0:
                    add_sparse_row(&self.X, i, u, out + c * self.width)
                    total += u
            out[c * self.width + self.d] += self.one * total

    cdef void add_squares(self, const double* weights, Span rows, double* out, double* room) noexcept nogil:
        cdef const double* x = <const double*>self.X.values
        cdef double weight, total = 0
        cdef intp i, e
        for i in range(rows.first, rows.stop):
            weight = weights[i - rows.first]
            if weight != 0:
                for e in range(self.X.indptr[i], self.X.indptr[i + 1]):
                    out[self.X.indices[e]] += weight * x[e] * x[e]
                total += weight
        out[self.d] += self.one * total

    cdef void add_sandwich(self, const double* weights, const double* v, Span rows, double* out,
                           double* room) noexcept nogil:
        cdef double u, total = 0, intercept = self.one * v[self.d]
        cdef intp i
        for i in range(rows.first, rows.stop):
            if weights[i - rows.first] != 0:
                u = weights[i - rows.first] * (sparse_dot(&self.X, i, v) + intercept)
                add_sparse_row(&self.X, i, u, out)
                total += u
        out[self.d] += self.one * total
