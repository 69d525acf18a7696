"""The empirical risk L(θ) = loss(X·θ): a design and a loss, with each pass shared among a team.

A part has the same rows in every pass, so its tables stay in one core's cache.
"""

from libc.math cimport INFINITY, sqrt
from libc.stdint cimport int32_t, uint32_t

from separatrix.native.linalg cimport cholesky, solve_factored
from separatrix.native.losses cimport hessian_times
from separatrix.native.rows cimport rows_of
from separatrix.native.scratch cimport require
from separatrix.native.team cimport Part, Span, Task
from separatrix.native.vectors cimport SINGLE_LINE, add_dots, add_product, add_scaled, clear, dot, padded, total_of

cdef enum:
    COST_OF_A_SCORE = 30  # In multiplications, for the passes that do not read X.
    MOST_INTERCEPT_STEPS = 8

cdef double LONGEST_INTERCEPT_STEP = 0.5  # The Hessian changes little over this, so no line search is needed.


cdef inline Span rows_in(EmpiricalRisk risk, Part part) noexcept nogil:
    return rows_of(&risk.design.X, part)


cdef inline void run(EmpiricalRisk risk, Task task, const void* arguments) noexcept nogil:
    risk.team.run(task, <void*>risk, <void*>arguments, risk.parts)


cdef inline void* source_of(EmpiricalRisk risk) noexcept nogil:
    """The design that the scores and the gradient come from."""
    return <void*>risk.rough if risk.is_rough else <void*>risk.design


cdef void find_scores(EmpiricalRisk risk, void* _, Part part) noexcept nogil:
    cdef Span rows = rows_in(risk, part)
    cdef intp c
    (<Design>source_of(risk)).times(risk.theta, risk.k, rows, risk.loss.scores + rows.first, risk.loss.n,
                                    risk.rooms.of(part.index))
    for c in range(risk.k):
        clear(risk.loss.moves + c * risk.loss.n + rows.first, rows.stop - rows.first)


cdef void find_moves(EmpiricalRisk risk, const double* step, Part part) noexcept nogil:
    cdef Span rows = rows_in(risk, part)
    (<Design>source_of(risk)).times(step, risk.k, rows, risk.loss.moves + rows.first, risk.loss.n,
                                    risk.rooms.of(part.index))


cdef void evaluate(EmpiricalRisk risk, const double* t, Part part) noexcept nogil:
    cdef AlongLine along = risk.loss.evaluate(rows_in(risk, part), t[0], risk.tiles.of(part.index))
    cdef double* sums = risk.sums.of(part.index)
    sums[0], sums[1], sums[2] = along.value, along.slope, along.curvature


cdef void advance_scores(EmpiricalRisk risk, const double* t, Part part) noexcept nogil:
    risk.loss.advance(rows_in(risk, part), t[0])


cdef void update_rows_hessians(EmpiricalRisk risk, void* _, Part part) noexcept nogil:
    risk.loss.update_hessian(rows_in(risk, part))


cdef void sum_curvatures(EmpiricalRisk risk, void* _, Part part) noexcept nogil:
    cdef Span rows = rows_in(risk, part)
    risk.sums.of(part.index)[0] = total_of(risk.loss.A + rows.first, rows.stop - rows.first)


cdef void count_curved(EmpiricalRisk risk, void* _, Part part) noexcept nogil:
    cdef Span rows = rows_in(risk, part)
    cdef intp count = 0, i
    for i in range(rows.first, rows.stop):
        count += risk.loss.A[i] != 0
    risk.sums.of(part.index)[0] = count


cdef void thin_rows(EmpiricalRisk risk, const double* rate, Part part) noexcept nogil:
    """A row's place in the golden ratio's sequence stands for a random number, whatever the threads."""
    cdef Span rows = rows_in(risk, part)
    cdef double* A = risk.loss.A
    cdef double chance, draw
    cdef intp i
    for i in range(rows.first, rows.stop):
        chance = min(A[i] * risk.design.leverages[i] * rate[0], 1.0)
        draw = <int32_t>((<uint32_t>i * 2654435769U) >> 1) / 2147483648.0
        A[i] = A[i] / chance if draw < chance else 0


cdef void sum_gradient(EmpiricalRisk risk, void* _, Part part) noexcept nogil:
    cdef Span rows = rows_in(risk, part)
    cdef double* sums = risk.sums.cleared(part.index, risk.size)
    cdef double* U = risk.tiles.of(part.index)
    cdef const double* w = &risk.loss.weights[0]
    cdef const double* R
    cdef intp tile = risk.design.tile, first, stop, c, i
    for first from rows.first <= first < rows.stop by tile:
        stop = min(first + tile, rows.stop)
        for c in range(risk.k):
            R = risk.loss.residuals + c * risk.loss.n
            for i in range(first, stop):
                U[c * tile + i - first] = w[i] * R[i]
        (<Design>source_of(risk)).add_transposed(U, tile, risk.k, Span(first, stop), sums, risk.rooms.of(part.index))


cdef void sum_hessian_product(EmpiricalRisk risk, const double* V, Part part) noexcept nogil:
    cdef Span rows = rows_in(risk, part), span
    cdef double* sums = risk.sums.cleared(part.index, risk.size)
    cdef double* U = risk.tiles.of(part.index)
    cdef double* room = risk.rooms.of(part.index)
    cdef intp tile = risk.design.tile, first
    if risk.k == 1:
        risk.design.add_sandwich(risk.loss.A + rows.first, V, rows, sums, room)
        return
    for first from rows.first <= first < rows.stop by tile:
        span = Span(first, min(first + tile, rows.stop))
        risk.design.times(V, risk.k, span, U, tile, room)
        hessian_times(risk.loss, span, U, tile)
        risk.design.add_transposed(U, tile, risk.k, span, sums, room)


cdef void sum_rough_product(EmpiricalRisk risk, const double* v, Part part) noexcept nogil:
    cdef Span rows = rows_in(risk, part)
    risk.rough.add_sandwich(risk.loss.A + rows.first, v, rows, risk.sums.cleared(part.index, risk.size),
                            risk.rooms.of(part.index))


cdef void sum_product_in_single(EmpiricalRisk risk, const double* scale, Part part) noexcept nogil:
    cdef Span rows = rows_in(risk, part)
    cdef intp k = risk.k, tile = risk.design.tile, width = risk.design.single_width, first, size, c, j
    cdef float* U = <float*>risk.tiles.of(part.index)
    cdef float* single_sums = <float*>risk.single_sums.cleared(part.index, k * width // 2)
    cdef double* sums = risk.sums.of(part.index)
    cdef const float* X
    for first from rows.first <= first < rows.stop by tile:
        size, X = min(tile, rows.stop - first), risk.design.single + first * width
        clear(U, k * tile)
        add_dots(U, tile, risk.single_direction, width, X, width, k, size, width)
        hessian_times(risk.loss, Span(first, first + size), U, tile)
        add_product(single_sums, width, 1, U, tile, 1, X, width, SINGLE_LINE, k, width, size)
    for c in range(k):
        for j in range(risk.width):
            sums[c * risk.width + j] = scale[0] * single_sums[c * width + j]


cdef void sum_intercept_gradient(EmpiricalRisk risk, void* _, Part part) noexcept nogil:
    cdef Span rows = rows_in(risk, part)
    cdef double* sums = risk.sums.of(part.index)
    cdef intp c
    for c in range(risk.k):
        sums[c] = dot(&risk.loss.weights[0] + rows.first, risk.loss.residuals + c * risk.loss.n + rows.first,
                      rows.stop - rows.first)


cdef void sum_intercept_hessian(EmpiricalRisk risk, void* _, Part part) noexcept nogil:
    """Its off-diagonal entries in k padded rows, and then its diagonal."""
    cdef Span rows = rows_in(risk, part), span
    cdef intp k = risk.k, n = risk.loss.n, ld = padded(k), tile = risk.design.tile, first, size, c, i
    cdef double* sums = risk.sums.cleared(part.index, (k + 1) * ld)
    cdef double* U = risk.tiles.of(part.index)
    risk.loss.update_hessian(rows)
    for first from rows.first <= first < rows.stop by tile:
        span = Span(first, min(first + tile, rows.stop))
        size = span.stop - first
        for c in range(k):
            risk.loss.hessian_diagonal(span, c, U)
            sums[k * ld + c] += total_of(U, size)
        for c in range(k - 1):
            for i in range(size):
                U[c * tile + i] = -risk.loss.A[c * n + first + i] * risk.loss.inverse_totals[first + i]
        add_dots(sums, ld, U, tile, risk.loss.A + first, n, k - 1, k - 1, size)


cdef void shift_scores(EmpiricalRisk risk, const double* shift, Part part) noexcept nogil:
    cdef Span rows = rows_in(risk, part)
    cdef double* scores
    cdef intp c, i
    for c in range(risk.k):
        scores = risk.loss.scores + c * risk.loss.n
        for i in range(rows.first, rows.stop):
            scores[i] += shift[c]


cdef class EmpiricalRisk(Scratch):
    """It stands at `theta`, where the loss has its scores and residuals, and `value`."""

    def __init__(self, Design design not None, Loss loss not None, Team team not None):
        require(design.n == loss.n and loss.k <= design.most_scores)
        cdef intp k = loss.k, intercept_size = (k + 1) * padded(k)
        self.design, self.loss, self.team = design, loss, team
        self.rough = design.rough
        self.k, self.width, self.size = k, design.width, k * design.width
        self.parts = team.parts_for(k * (design.pass_cost + <double>COST_OF_A_SCORE * design.n))
        # Each part has its own copy of a gradient, which must stay a small share of its work.
        self.parts = <intp>min(self.parts, 1 + design.pass_cost / (32.0 * design.width))
        self.sums = PerPart(self.parts, max(self.size, intercept_size))
        self.tiles = PerPart(self.parts, k * design.tile)
        self.rooms = PerPart(self.parts, design.room)
        self.single_sums = PerPart(self.parts, k * design.single_width // 2)
        self.theta = self.doubles(self.size)
        self.single_direction = self.singles(k * design.single_width)
        self.intercept_system = self.unset(intercept_size + padded(k))

    cdef void move_to(self, bint roughly) noexcept nogil:
        """Catch up with a new `theta`, and go on with the rough design or the exact one."""
        self.is_rough = roughly and self.rough is not None
        run(self, <Task>find_scores, NULL)
        self.probe(0)

    cdef void aim(self, const double* step) noexcept nogil:
        """Choose the line that `probe` and `advance` follow."""
        run(self, <Task>find_moves, step)

    cdef AlongLine probe(self, double t) noexcept nogil:
        """At θ + t·step. It costs no pass over X."""
        cdef double[3] sums = [0, 0, 0]
        run(self, <Task>evaluate, &t)
        self.sums.add_to(sums, 3, self.parts, self.team)
        self.value = sums[0]
        return AlongLine(sums[0], sums[1], sums[2])

    cdef void advance(self, const double* step, double t) noexcept nogil:
        """Move to the point that was probed last."""
        add_scaled(self.theta, t, step, self.size)
        run(self, <Task>advance_scores, &t)

    cdef void gradient(self, double* out) noexcept nogil:
        run(self, <Task>sum_gradient, NULL)
        clear(out, self.size)
        self.sums.add_to(out, self.size, self.parts, self.team)

    cdef void update_hessian(self) noexcept nogil:
        run(self, <Task>update_rows_hessians, NULL)

    cdef double curved_rows(self) noexcept nogil:
        """For one score: how many rows a Hessian product reads."""
        cdef double total = 0
        run(self, <Task>count_curved, NULL)
        self.sums.add_to(&total, 1, self.parts, self.team)
        return total

    cdef void thin_hessian(self, double rows_a_column) noexcept nogil:
        """For one score: keep each row with a chance in proportion to its leverage, and weigh it up by that."""
        cdef double total = 0
        run(self, <Task>sum_curvatures, NULL)
        self.sums.add_to(&total, 1, self.parts, self.team)
        total = rows_a_column / (total + 1e-300)
        run(self, <Task>thin_rows, &total)

    cdef void add_hessian_product(self, const double* V, double* out, bint roughly) noexcept nogil:
        cdef double scale
        cdef intp c, j
        if roughly and self.rough is not None:
            run(self, <Task>sum_rough_product, V)
        elif roughly and self.design.single != NULL:
            scale = sqrt(dot(V, V, self.size)) + 1e-300
            for c in range(self.k):
                for j in range(self.width):
                    self.single_direction[c * self.design.single_width + j] = V[c * self.width + j] / scale
            run(self, <Task>sum_product_in_single, &scale)
        else:
            run(self, <Task>sum_hessian_product, V)
        self.sums.add_to(out, self.size, self.parts, self.team)

    cdef void solve_intercepts(self) noexcept nogil:
        """Newton steps on the intercepts alone, which make the residuals a feasible dual point."""
        cdef intp k = self.k, ld = padded(k), free = max(k - 1, 1), steps, c
        cdef double* H = self.intercept_system
        cdef double* shift = H + (k + 1) * ld
        cdef double length, previous = INFINITY, mean
        for steps in range(MOST_INTERCEPT_STEPS):
            run(self, <Task>sum_intercept_gradient, NULL)
            clear(shift, k)
            self.sums.add_to(shift, k, self.parts, self.team)
            length = sqrt(dot(shift, shift, k))
            if not 1e-15 * self.value < length < previous / 2:
                break
            previous = length
            if steps == 0 or k == 1:  # With several scores, the first Hessian serves for all steps.
                run(self, <Task>sum_intercept_hessian, NULL)
                clear(H, (k + 1) * ld)
                self.sums.add_to(H, (k + 1) * ld, self.parts, self.team)
                for c in range(k):
                    H[c * ld + c] = H[k * ld + c]
                cholesky(self.team, H, ld, free, 1e-14)
            for c in range(k):
                shift[c] = -shift[c] if c < free else 0
            solve_factored(H, ld, free, shift)
            mean = total_of(shift, k) / k if k > 1 else 0
            for c in range(k):
                shift[c] = min(max(shift[c] - mean, -LONGEST_INTERCEPT_STEP), LONGEST_INTERCEPT_STEP)
                self.theta[c * self.width + self.design.d] += shift[c]
            run(self, <Task>shift_scores, shift)
            self.probe(0)
