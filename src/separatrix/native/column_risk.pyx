"""The empirical risk L(θ) for X by columns, with each pass over the rows shared among a team.

Far from the optimum, a row's curvature says little about what a long step will meet. So after an
overshoot, each row keeps for a while, as a floor, the mean curvature that it met.
"""

from libc.math cimport NAN, fabs, isnan

from separatrix.native.columns cimport add_columns, cost_of
from separatrix.native.losses cimport TILE
from separatrix.native.team cimport Part, Span, Task, share_of
from separatrix.native.vectors cimport LINE, clear, copy

cdef enum:
    COST_OF_A_SCORE = 60  # In multiplications.

cdef double FLOOR_DECAY = 0.3  # At each step.


cdef struct Combination:
    const Column* columns
    intp size
    const double* factors
    const double* base  # A table to start from, or NULL for zeros.
    double* out


cdef inline Span rows_in(ColumnRisk risk, Part part) noexcept nogil:
    return share_of(part, risk.loss.n, LINE)


cdef double summed(ColumnRisk risk, Task task, double argument) noexcept nogil:
    cdef double total = 0
    risk.team.run(task, <void*>risk, &argument, risk.parts)
    risk.sums.add_to(&total, 1, risk.parts, risk.team)
    return total


cdef void combine_rows(ColumnRisk risk, const Combination* given, Part part) noexcept nogil:
    cdef Span rows = rows_in(risk, part)
    cdef intp first, c
    for c in range(risk.loss.k):
        first = c * risk.loss.n + rows.first
        if given.base == NULL:
            clear(given.out + first, rows.stop - rows.first)
        else:
            copy(given.out + first, given.base + first, rows.stop - rows.first)
    add_columns(given.columns, given.size, given.factors, rows, False, given.out)


cdef void combine(ColumnRisk risk, Combination given) noexcept nogil:
    cdef double work = 0
    cdef intp a
    for a in range(given.size):
        if given.factors[a] != 0:
            work += cost_of(given.columns + a)
    risk.team.run(<Task>combine_rows, <void*>risk, &given, max(risk.team.parts_for(work), risk.parts))


cdef void evaluate(ColumnRisk risk, const double* t, Part part) noexcept nogil:
    cdef Span rows = rows_in(risk, part)
    cdef double* sums = risk.sums.of(part.index)
    cdef const double* w = &risk.loss.weights[0]
    cdef intp n = risk.loss.n, c, i
    sums[0] = risk.loss.evaluate(rows, t[0], sums + 1).value
    for c in range(risk.loss.k):
        for i in range(rows.first, rows.stop):
            risk.weighted[c * n + i] = w[i] * risk.loss.residuals[c * n + i]


cdef void advance_scores(ColumnRisk risk, const double* t, Part part) noexcept nogil:
    risk.loss.advance(rows_in(risk, part), t[0])


cdef void sum_chi_square(ColumnRisk risk, const double* _, Part part) noexcept nogil:
    risk.sums.of(part.index)[0] = risk.loss.chi_square(rows_in(risk, part))


cdef void update_rows_hessians(ColumnRisk risk, const double* caution, Part part) noexcept nogil:
    cdef Span rows = rows_in(risk, part)
    cdef double* A = risk.loss.A
    cdef intp n = risk.loss.n, k = risk.loss.k, c, i, own
    risk.loss.update_hessian(rows)
    if caution == NULL:
        return
    for c in range(k):
        for i in range(c * n + rows.first, c * n + rows.stop):
            A[i] = max(A[i], risk.floors[i])
    if not risk.loss.is_piecewise_quadratic:  # A row far on the wrong side has a slope, and no curvature.
        for i in range(rows.first, rows.stop):
            own = i + (risk.loss.labels[i] * n if k > 1 else 0)
            A[own] = max(A[own], caution[0] * fabs(risk.weighted[own]))
    risk.loss.invert_totals(rows)


cdef void raise_rows_floors(ColumnRisk risk, void* _, Part part) noexcept nogil:
    cdef Span rows = rows_in(risk, part)
    cdef double[TILE] means
    cdef double move, met
    cdef intp n = risk.loss.n, k = risk.loss.k, first, size, c, i, cell
    for first from rows.first <= first < rows.stop by TILE:
        size = min(<intp>TILE, rows.stop - first)
        clear(&means[0], size)
        if k > 1:
            for c in range(k):
                for i in range(size):
                    cell = c * n + first + i
                    means[i] += (risk.last_residuals[cell] + (risk.loss.labels[first + i] == c)) * risk.loss.moves[cell]
        for c in range(k):
            for i in range(size):
                cell = c * n + first + i
                move = risk.loss.moves[cell] - means[i]
                if move > 1 or (k == 1 and move < -1):
                    met = (risk.loss.residuals[cell] - risk.last_residuals[cell]) / move
                    risk.floors[cell] = max(risk.floors[cell], risk.loss.weights[first + i] * met)


cdef class ColumnRisk(Scratch):
    """`weighted` is the gradient in the scores, so a coefficient's own is its column times that."""

    def __init__(self, Loss loss not None, Team team not None):
        cdef intp cells = loss.k * loss.n
        self.loss, self.team = loss, team
        self.parts = team.parts_for(<double>COST_OF_A_SCORE * cells)
        self.sums = PerPart(self.parts, 2 * loss.k + 1)
        self.weighted = self.unset(cells)
        self.last_residuals = loss.unset(cells)  # It trades places with the loss's own.
        self.floors = self.doubles(cells)

    cdef void start(self, const double* offset, const Column* columns, intp size, const double* theta) noexcept nogil:
        combine(self, Combination(columns, size, theta, offset, self.loss.scores))
        self.aim(columns, 0, theta)
        self.probe(0)

    cdef void aim(self, const Column* columns, intp size, const double* step) noexcept nogil:
        """Choose the line that `probe` and `advance` follow. The residuals wait for a probe."""
        combine(self, Combination(columns, size, step, NULL, self.loss.moves))
        self.last_residuals, self.loss.residuals = self.loss.residuals, self.last_residuals

    cdef void probe(self, double t) noexcept nogil:
        self.value, self.known_chi_square = summed(self, <Task>evaluate, t), NAN

    cdef void advance(self, double t) noexcept nogil:
        self.team.run(<Task>advance_scores, <void*>self, &t, self.parts)

    cdef double chi_square(self) noexcept nogil:
        if isnan(self.known_chi_square):
            self.known_chi_square = summed(self, <Task>sum_chi_square, 0)
        return self.known_chi_square

    cdef void update_hessian(self, bint with_floors, double caution) noexcept nogil:
        """Once there are floors, no row's curvature is under this share of its slope."""
        self.team.run(<Task>update_rows_hessians, <void*>self, &caution if with_floors and self.has_floors else NULL,
                      self.parts)

    cdef void raise_floors(self) noexcept nogil:
        self.team.run(<Task>raise_rows_floors, <void*>self, NULL, self.parts)
        self.has_floors = True

    cdef void lower_floors(self) noexcept nogil:
        cdef intp cell
        if self.has_floors:
            for cell in range(self.loss.k * self.loss.n):
                self.floors[cell] *= FLOOR_DECAY
