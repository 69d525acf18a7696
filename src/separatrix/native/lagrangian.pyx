"""The linear SVM's augmented Lagrangian, a round at a time, for rows in memory.

After Yan and Li (Optimization Methods and Software, 2020). With the multipliers a fixed, and the
slacks s = 1 − y(w·x + b), a round takes semismooth Newton steps until

    w − Σ weight·y·x·clip(a + σs, 0, C)

is near zero, and then takes that clip as the new multipliers. solvers/margin/semismooth.py does the
same on blocks, and gives the reasons. Here a step is two passes, over the rows near the margin.
"""

from collections import namedtuple

import numpy as np

from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memmove

from separatrix.native.free_hessian cimport FreeHessian
from separatrix.native.rows cimport Matrix, Rows, add_row, row_dot, rows_of
from separatrix.native.scratch cimport Scratch, require
from separatrix.native.team cimport Part, PerPart, Span, Task, Team, share_of
from separatrix.native.vectors cimport SINGLE_LINE, add_scaled, clear, copy, dot, intp, round_up
from separatrix.native.watch cimport Watch

cdef enum:
    LEAST_ROWS_TO_SCREEN = 3000
    COST_OF_A_ROW = 100  # In multiplications, like the next two.
    COST_OF_A_DENSE_ENTRY = 4
    COST_OF_A_SPARSE_ENTRY = 16
    MOST_PROBES = 100

# What a part counts in a pass, beside its sums of rows.
cdef enum:
    N_NEAR = 0
    N_FREE = 0
    MOVED = 1  # Σ weight·(clip − a)²
    N_KINKS = 0
    SLOPE = 1
    CURVATURE = 2
    LOSS = 0
    SLACK_MOVES = 1
    SAVING = 2  # Positive if the change in the class sums is cheaper than the sums, and cancels no digits.
    SQUARES = 3  # Σ weight·a², for each class.
    WORST_SLACK = 5
    COUNTS = 6

RoundEnd = namedtuple("RoundEnd", "theta multipliers loss worst_slack class_sums class_squares has_settled")

cdef struct Kink:  # A row whose multiplier changes within a full step.
    double raw, clipped, rate, weight

cdef struct Clipping:
    double t  # Of the step to take first.
    bint is_first, holds_set


cdef class Rounds(Scratch):
    cdef Rows rows
    cdef Matrix X
    cdef Team team
    cdef FreeHessian hessian
    cdef intp width, n_near, all_parts, near_parts
    cdef double upper, sigma, row_cost
    cdef double window  # How far the slacks moved in the last round. Rows further from the margin sit out.
    cdef bint squared, free_intercept, in_single
    cdef const double[::1] signs, weights
    cdef double* slacks  # At θ.
    cdef double* anchors  # a
    cdef double* near_slacks  # At θ + shift.
    cdef double* clipped
    cdef double* moves
    cdef int64_t* near
    cdef Kink* kinks
    cdef double* theta
    cdef double* shift  # Kept apart from θ, whose rounding would swamp it.
    cdef double* step
    cdef float* single_step
    cdef double* gradient
    cdef double* class_sums  # Σ weight·a·(x, 1) for y = 1, and then for y = −1.
    cdef double* change  # Σ weight·y·(clip − a)·(x, 1)
    cdef PerPart sums, single_sums, counts
    cdef double[COUNTS] totals

    def __init__(self, Rows rows not None, signs, weights, const double[::1] theta, const double[::1] anchors,
                 double upper, bint squared, bint free_intercept, double row_square, Team team not None):
        """The squared hinge keeps its anchors, at zero."""
        cdef intp n = rows.X.n, width = rows.X.d + 1
        cdef bint is_fresh = True
        self.signs, self.weights = np.ascontiguousarray(signs), np.ascontiguousarray(weights)
        require(rows.itemsize == 8 and len(signs) == len(weights) == anchors.shape[0] == n > 0)
        require(theta.shape[0] == width)
        self.rows, self.X, self.team, self.width = rows, rows.X, team, width
        self.upper, self.squared, self.free_intercept, self.window = upper, squared, free_intercept, INFINITY
        self.hessian = FreeHessian(rows, free_intercept, row_square, team)
        self.hessian.weights = &self.weights[0]
        self.row_cost = COST_OF_A_ROW + rows.entries / <double>n * (
            COST_OF_A_DENSE_ENTRY if rows.X.indptr == NULL else COST_OF_A_SPARSE_ENTRY)
        self.all_parts = team.parts_for(n * self.row_cost)
        self.slacks = self.unset(n)
        self.anchors = self.unset(n)
        self.near_slacks = self.unset(n)
        self.clipped = self.unset(n)
        self.moves = self.unset(n)
        self.near = <int64_t*>self.memory(n, sizeof(int64_t))
        self.kinks = <Kink*>self.memory(n, sizeof(Kink))
        self.theta = self.unset(width)
        self.shift = self.unset(width)
        self.step = self.unset(width)
        self.single_step = self.singles(width)
        self.gradient = self.unset(width)
        self.class_sums = self.doubles(2 * width)
        self.change = self.unset(width)
        self.sums = PerPart(self.all_parts, 2 * width)
        self.single_sums = PerPart(self.all_parts, width)
        self.counts = PerPart(self.all_parts, COUNTS)
        with nogil:
            copy(self.theta, &theta[0], width)
            copy(self.anchors, &anchors[0], n)
            copy(self.clipped, &anchors[0], n)
            team.run(<Task>Rounds._find_slacks, <void*>self, NULL, self.all_parts)
            team.run(<Task>Rounds._sum_classes, <void*>self, &is_fresh, self.all_parts)
            self.sums.add_to(self.class_sums, 2 * width, self.all_parts, team)

    cdef inline double _clip(self, double raw) noexcept nogil:
        return min(max(raw, 0.0), self.upper)

    cdef inline bint _is_near(self, intp i) noexcept nogil:
        cdef double a = self.anchors[i], s = self.slacks[i]
        return ((a > 0) | (s > -self.window)) & ((a < self.upper) | (s < self.window))

    cdef inline double _margin_move(self, intp i, const double* step) noexcept nogil:
        return self.signs[i] * (row_dot(&self.X, i, step) + step[self.X.d])

    cdef void _add_counts(self, intp parts) noexcept nogil:
        clear(&self.totals[0], COUNTS)
        self.counts.add_to(self.totals, COUNTS, parts, self.team)

    cdef void _find_slacks(self, void* _, Part part) noexcept nogil:
        cdef Span rows = rows_of(&self.X, part)
        cdef bint is_flat = dot(self.theta, self.theta, self.X.d) == 0
        cdef intp i
        for i in range(rows.first, rows.stop):
            self.slacks[i] = 1 - (self.signs[i] * self.theta[self.X.d] if is_flat else self._margin_move(i, self.theta))

    cdef void _copy_in_single(self, void* _, Part part) noexcept nogil:
        cdef Span rows = rows_of(&self.X, part)
        cdef const double* x
        cdef float* single
        cdef intp d = self.X.d, i, j
        for i in range(rows.first, rows.stop):
            x = <const double*>self.X.values + i * d
            single = <float*>self.hessian.single.values + i * self.hessian.single.stride
            for j in range(d):
                single[j] = x[j]

    cdef int _choose_precision(self) except -1:
        """A round's rounding is in proportion to its own change, unless its anchors stay at zero."""
        cdef Matrix* single = &self.hessian.single
        cdef bint suits = self.hessian.suits_single(self.sigma, 3 * self.width)
        self.in_single = suits and not self.squared
        if suits and single.values == NULL:
            single[0] = self.X
            single.stride = round_up(self.X.d, SINGLE_LINE)
            single.values = self.memory(self.X.n * single.stride, sizeof(float))
            with nogil:
                self.team.run(<Task>Rounds._copy_in_single, <void*>self, NULL, self.all_parts)
        return 0

    cdef void _screen_rows(self, void* _, Part part) noexcept nogil:
        cdef Span rows = rows_of(&self.X, part)
        cdef intp count = 0, i
        for i in range(rows.first, rows.stop):
            self.near[rows.first + count] = i
            count += self._is_near(i)
            self.near_slacks[i], self.moves[i], self.hessian.is_free[i] = self.slacks[i], 0, False
        self.counts.of(part.index)[N_NEAR] = count

    cdef void _screen(self) noexcept nogil:
        cdef intp count, first, index
        self.team.run(<Task>Rounds._screen_rows, <void*>self, NULL, self.all_parts)
        self.n_near = 0
        for index in range(self.all_parts):
            first, count = rows_of(&self.X, Part(index, self.all_parts, 0)).first, <intp>self.counts.of(index)[N_NEAR]
            memmove(self.near + self.n_near, self.near + first, count * sizeof(int64_t))
            self.n_near += count
        self.near_parts = min(self.team.parts_for(self.n_near * self.row_cost), self.all_parts)

    cdef void _clip_rows(self, const Clipping* given, Part part) noexcept nogil:
        cdef Span places = share_of(part, self.n_near, 1)
        cdef double* sums = self.sums.cleared(part.index, self.width)
        cdef float* single_sums = <float*>self.single_sums.cleared(part.index, self.width // 2 + 1)
        cdef double* counts = self.counts.cleared(part.index, COUNTS)
        cdef double a, s, raw, clipped, change, moved = 0, total = 0
        cdef intp n_free = 0, place, i, j
        cdef bint is_free
        for place in range(places.first, places.stop):
            i = self.near[place]
            a = self.anchors[i]
            s = self.near_slacks[i] - given.t * self.moves[i]
            raw = a + self.sigma * s
            if given.holds_set:
                is_free = (a > 0) & (a < self.upper)
                clipped = raw if is_free else a
            else:
                is_free = (raw > 0) & (raw < self.upper)
                clipped = self._clip(raw)
            change = self.weights[i] * self.signs[i] * (clipped - (a if given.is_first else self.clipped[i]))
            self.near_slacks[i], self.clipped[i], self.hessian.is_free[i] = s, clipped, is_free
            n_free += is_free
            moved += self.weights[i] * (clipped - a) * (clipped - a)
            total += change
            if change != 0 and self.in_single:
                add_row(&self.hessian.single, i, <float>change, single_sums)
            elif change != 0:
                add_row(&self.X, i, change, sums)
        for j in range(self.X.d):
            sums[j] += single_sums[j]
        sums[self.X.d], counts[N_FREE], counts[MOVED] = total, n_free, moved

    cdef void _clip_all(self, Clipping clipping) noexcept nogil:
        """Move the slacks, and find the clip and the gradient there. With `holds_set`, the free rows are a's."""
        cdef intp width = self.width, j
        self.team.run(<Task>Rounds._clip_rows, <void*>self, &clipping, self.near_parts)
        if clipping.is_first:
            clear(self.change, width)
        self.sums.add_to(self.change, width, self.near_parts, self.team)
        self._add_counts(self.near_parts)
        for j in range(width - 1):
            self.gradient[j] = self.theta[j] - (self.class_sums[j] - self.class_sums[width + j])
            self.gradient[j] = self.gradient[j] + self.shift[j] - self.change[j]
        j = width - 1
        self.gradient[j] = -(self.class_sums[j] - self.class_sums[width + j] + self.change[j]) * self.free_intercept

    cdef void _aim_rows(self, void* _, Part part) noexcept nogil:
        cdef Span places = share_of(part, self.n_near, 1)
        cdef Kink* kinks = self.kinks + places.first
        cdef double move, raw
        cdef intp count = 0, place, i
        for place in range(places.first, places.stop):
            i = self.near[place]
            if self.in_single:
                move = self.signs[i] * (row_dot(&self.hessian.single, i, self.single_step) + self.step[self.X.d])
            else:
                move = self._margin_move(i, self.step)
            self.moves[i] = move
            raw = self.anchors[i] + self.sigma * self.near_slacks[i]
            kinks[count] = Kink(raw, self.clipped[i], self.sigma * move, self.weights[i] * move)
            count += self._clip(raw - self.sigma * move) != self.clipped[i]
        self.counts.of(part.index)[N_KINKS] = count

    cdef void _aim(self) noexcept nogil:
        cdef intp j
        for j in range(self.width):
            self.single_step[j] = self.step[j]
        self.team.run(<Task>Rounds._aim_rows, <void*>self, NULL, self.near_parts)

    cdef void _probe_kinks(self, const double* t, Part part) noexcept nogil:
        cdef const Kink* kinks = self.kinks + share_of(part, self.n_near, 1).first
        cdef double* counts = self.counts.of(part.index)
        cdef double raw, slope = 0, curvature = 0
        cdef intp place
        for place in range(<intp>counts[N_KINKS]):
            raw = kinks[place].raw - t[0] * kinks[place].rate
            slope += kinks[place].weight * (kinks[place].clipped - self._clip(raw))
            curvature += ((raw > 0) & (raw < self.upper)) * kinks[place].weight * kinks[place].rate
        counts[SLOPE], counts[CURVATURE] = slope, curvature

    cdef double _step_size(self, double first_slope) noexcept nogil:
        """An exact line search: the slope is piecewise linear, and rises."""
        cdef double square = dot(self.step, self.step, self.X.d), low = 0, high = 1, t = 1, slope
        cdef intp attempt
        for attempt in range(MOST_PROBES):
            self.team.run(<Task>Rounds._probe_kinks, <void*>self, &t, self.near_parts)
            self._add_counts(self.near_parts)
            slope = first_slope + t * square + self.totals[SLOPE]
            if fabs(slope) <= -0.01 * first_slope or (t == 1 and slope < 0):
                break
            if slope < 0:
                low = t
            else:
                high = t
            t -= slope / max(square + self.totals[CURVATURE], 1e-300)
            if not low < t < high or attempt % 4 == 3:  # The root may be many powers of ten away.
                t = sqrt(low * high) if low > 0 else high / (8 + attempt * attempt * attempt)
        return t

    cdef intp _predict(self) except -1 nogil:
        """Start as if the same rows stayed free. A larger σ would first push many of them out."""
        self._clip_all(Clipping(0, True, True))
        if self.totals[N_FREE] == 0:
            return 0
        self.hessian.find_step(self.gradient, <intp>self.totals[N_FREE], self.step)
        add_scaled(self.shift, 1, self.step, self.width)
        self._aim()
        return 1

    cdef bint _minimize(self, double accuracy, intp* steps, Watch watch) except -1 nogil:
        """False if the steps wander on, as they do once rounding swamps the Hessian."""
        cdef double decrement, t, size
        cdef intp count, j
        self._clip_all(Clipping(1, True, False))
        for count in range(100 + 2 * self.width):
            if steps[0] >= watch.most_steps or watch.is_over():
                return True
            self.hessian.find_step(self.gradient, <intp>self.totals[N_FREE], self.step)
            decrement = -dot(self.gradient, self.step, self.width)
            if not 0 < decrement < INFINITY:
                return True
            self._aim()
            t = self._step_size(-decrement)
            add_scaled(self.shift, t, self.step, self.width)
            self._clip_all(Clipping(t, False, False))
            self.hessian.note_steps(count)
            steps[0] += 1
            size = self.totals[MOVED] / self.sigma
            if t > 0.5 and decrement <= accuracy * size:
                return True
            for j in range(self.X.d):
                size += (self.theta[j] + self.shift[j]) ** 2
            if decrement <= 1e-28 * size:
                return True
        return False

    cdef void _update_rows(self, void* _, Part part) noexcept nogil:
        """Every row's slack in float64, and in `clipped` its new multiplier."""
        cdef Span rows = rows_of(&self.X, part)
        cdef double* counts = self.counts.cleared(part.index, COUNTS)
        cdef double s, a, w, over, worst = -INFINITY, loss = 0, moves = 0, saving = 0, squares = 0, negative_squares = 0
        cdef bint is_near
        cdef intp i
        for i in range(rows.first, rows.stop):
            is_near, w = self._is_near(i), self.weights[i]
            if is_near and not self.in_single:
                s = self.near_slacks[i]
            else:
                s = self.slacks[i] - self._margin_move(i, self.shift)
            a = self._clip(self.anchors[i] + self.sigma * s) if is_near else self.anchors[i]
            over = max(s, 0.0)
            loss += w * (over * over if self.squared else over)
            moves += (s - self.slacks[i]) ** 2
            saving += w * (a - 4 * fabs(a - self.anchors[i]))
            squares += w * a * a * (self.signs[i] > 0)
            negative_squares += w * a * a * (self.signs[i] < 0)
            worst = max(worst, s)
            self.slacks[i], self.clipped[i] = s, a
        counts[LOSS], counts[SLACK_MOVES], counts[SAVING], counts[WORST_SLACK] = loss, moves, saving, worst
        counts[SQUARES], counts[SQUARES + 1] = squares, negative_squares

    cdef void _sum_classes(self, const bint* is_fresh, Part part) noexcept nogil:
        """The class sums of `clipped`, or their change from the anchors'."""
        cdef Span rows = rows_of(&self.X, part)
        cdef double* sums = self.sums.cleared(part.index, 2 * self.width)
        cdef double* own
        cdef double alpha
        cdef intp i
        for i in range(rows.first, rows.stop):
            alpha = self.weights[i] * (self.clipped[i] - (0 if is_fresh[0] else self.anchors[i]))
            if alpha != 0:
                own = sums + (self.signs[i] < 0) * self.width
                add_row(&self.X, i, alpha, own)
                own[self.X.d] += alpha

    def present_slacks(self):
        return np.array(<double[:self.X.n]>self.slacks)

    def run(self, double sigma, double accuracy, bint predicts, monitor):
        """A round ends once its Newton decrement is `accuracy` times the multipliers' move."""
        cdef Watch watch = Watch(monitor)
        cdef intp n = self.X.n, width = self.width, steps = 0, index
        cdef double[::1] theta = np.empty(width), multipliers = np.empty(n)
        cdef double[:, ::1] sums = np.zeros((2, width))
        cdef double worst = -INFINITY
        cdef bint has_settled, is_fresh
        self.sigma = sigma
        self._choose_precision()
        with nogil:
            self.hessian.start_round(sigma)
            self._screen()
            clear(self.shift, width)
            if predicts:
                steps += self._predict()
            has_settled = self._minimize(accuracy, &steps, watch)
            add_scaled(self.theta, 1, self.shift, width)

            self.team.run(<Task>Rounds._update_rows, <void*>self, NULL, self.all_parts)
            self._add_counts(self.all_parts)
            for index in range(self.all_parts):
                worst = max(worst, self.counts.of(index)[WORST_SLACK])
            if n >= LEAST_ROWS_TO_SCREEN:
                self.window = sqrt(self.totals[SLACK_MOVES] / n)
            is_fresh = not self.totals[SAVING] > 0
            self.team.run(<Task>Rounds._sum_classes, <void*>self, &is_fresh, self.all_parts)
            if not is_fresh:
                copy(&sums[0, 0], self.class_sums, 2 * width)
            self.sums.add_to(&sums[0, 0], 2 * width, self.all_parts, self.team)
            if not self.squared:
                copy(self.class_sums, &sums[0, 0], 2 * width)
                copy(self.anchors, self.clipped, n)
            copy(&theta[0], self.theta, width)
            copy(&multipliers[0], self.clipped, n)
        watch.deliver(steps)
        squares = np.array([self.totals[SQUARES], self.totals[SQUARES + 1]])
        return RoundEnd(theta.base, multipliers.base, self.totals[LOSS], worst, sums.base, squares, has_settled)
