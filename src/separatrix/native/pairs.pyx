"""One-against-one SVMs: SMO on each pair of classes, with kernel rows made as they are needed.

The points are grouped by class, and each class is padded to a cache line with points that cannot
move. A point's values against its own class serve all of that class's pairs.
"""

from collections import namedtuple

from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int64_t, uint8_t

from separatrix.native.kernels cimport LINEAR, RBF, TABLE, Kernel, apply_kernel, kernel_of
from separatrix.native.scratch cimport Scratch, require, within
from separatrix.native.smo cimport PLACES, Dual, Goal, Intercept, KernelRows, Measures, Smo
from separatrix.native.team cimport Part, Span, Task, Team, share_of
from separatrix.native.vectors cimport (LINE, add_product, claim, clear, copy, dot, intp, is_published, padded, publish,
                                        total_of)
from separatrix.native.watch cimport Watch

cdef enum:
    MOST_BATCH = 12  # Rows that share one pass over the points.
    MOST_FREE = 1500  # In a Newton step, which takes 36 MB at this size.
    ALWAYS_FREE = 250
    CHUNK = 256  # Columns whose values stay in the cache from the product to the kernel.
    COST_OF_A_VALUE = 40  # In multiplications, beside its inner product.
    HUGE_PAGE = 1 << 18  # Doubles.
    SMALL_PAGE = 512

# Of the held-out score nearest to zero. A KKT violation this small cannot be expected to change its sign.
cdef double SETTLED = 0.01

PairFacts = namedtuple("PairFacts", "intercept least greatest square dual gap noise steps free_width margin")


cdef class Points(Scratch):
    """What all pairs share, on any thread.

    The kernel is applied to left·rightᵀ. Without `right`, `left` is the kernel matrix itself.
    """

    cdef Kernel kernel
    cdef const double[:, ::1] left
    cdef intp k, D, batch, longest
    cdef int64_t* starts  # For each class: its first point,
    cdef int64_t* padded_starts  # its first padded point,
    cdef int64_t* own_starts  # and its first entry in `own`.
    cdef double* panels  # The right points, transposed in panels one cache line wide.
    cdef double* diagonal
    cdef double* own
    cdef uint8_t* has_own
    cdef double amplification

    def __init__(self, left, right, kernel, const int64_t[::1] counts, double amplification, double spare_bytes):
        cdef const double[:, ::1] other = left if right is None else right
        cdef intp k = counts.shape[0], n = other.shape[0], D = other.shape[1], widest = 0, c, i, j, place
        self.kernel, self.left, self.amplification = kernel_of(kernel), left, amplification
        self.k, self.D = k, D
        # A batch saves reading the points again, and wastes the rows that turn out not to move.
        self.batch = 1 if D < 24 or right is None else MOST_BATCH // 2 if D < 200 else MOST_BATCH
        self.starts = self.integers(k + 1)
        self.padded_starts = self.integers(k + 1)
        self.own_starts = self.integers(k + 1)
        for c in range(k):
            require(0 <= counts[c] <= min(n, PLACES // 2 - LINE))
            self.starts[c + 1] = self.starts[c] + counts[c]
            self.padded_starts[c + 1] = self.padded_starts[c] + padded(counts[c])
            self.own_starts[c + 1] = self.own_starts[c] + counts[c] * padded(counts[c])
            self.longest = max(self.longest, widest + padded(counts[c]))
            widest = max(widest, padded(counts[c]))
        require(self.left.shape[0] == self.starts[k] == n)
        require(self.left.shape[1] == D and (right is not None or D == n))
        self.diagonal = self.unset(n)
        if right is None:
            self.kernel.kind = TABLE
            for i in range(n):
                self.diagonal[i] = other[i, i]
            return
        self.panels = self.doubles(self.padded_starts[k] * D)
        if k > 2 and self.batch > 1 and 8 * self.own_starts[k] <= spare_bytes:  # Else a copy costs as much.
            self.own = self.unset(self.own_starts[k])
            self.has_own = <uint8_t*>self.integers(n // 8 + 1)
        with nogil:
            for c in range(k):
                for i in range(self.starts[c], self.starts[c + 1]):
                    place = self.padded_starts[c] + i - self.starts[c]
                    for j in range(D):
                        self.panels[place // LINE * LINE * D + j * LINE + place % LINE] = other[i, j]
                    self.diagonal[i] = 0 if self.kernel.kind == RBF else dot(&other[i, 0], &other[i, 0], D)
            apply_kernel(self.kernel, self.diagonal, n)

    cdef inline intp width(self, intp c) noexcept nogil:
        return self.padded_starts[c + 1] - self.padded_starts[c]

    cdef inline double* own_row(self, intp point, intp c) noexcept nogil:
        return self.own + self.own_starts[c] + (point - self.starts[c]) * self.width(c)

    cdef void fill(self, const double* left, intp size, intp c, Span columns, double* out, intp ld) noexcept nogil:
        """Some left points' values against some of the class c."""
        cdef intp D = self.D, first, length, i
        for first from columns.first <= first < columns.stop by CHUNK:
            length = min(<intp>CHUNK, columns.stop - first)
            for i in range(size):
                clear(out + i * ld + first, length)
            add_product(out + first, ld, 1, left, D, 1, self.panels + (self.padded_starts[c] + first) * D,
                        LINE, LINE * D, size, length, D)
            for i in range(size):
                apply_kernel(self.kernel, out + i * ld + first, length)


cdef struct Batch:
    intp size, n_fresh  # The first `n_fresh` lack their values against their own class.
    bint side
    double* out


cdef class PairRows(KernelRows):
    """One pair's kernel rows, in a ring: the oldest are evicted first."""

    cdef Points points
    cdef Team team
    cdef intp[2] classes, offsets
    cdef intp size, batch, cells, capacity, next_slot, touched
    cdef int64_t* owners
    cdef double* signs  # Zero for the padding.
    cdef double* left

    def __init__(self, Points points, double cache_bytes, Team team):
        cdef intp most = points.longest
        self.points, self.team, self.amplification = points, team, points.amplification
        self.batch = min(points.batch * max(team.size // 2, 1), MOST_BATCH)  # Each thread needs some work.
        self.cells = <intp>min(max(cache_bytes / 8, 6.0 * MOST_BATCH * most), <double>most * most)
        self.values = self.unset(self.cells)
        self.slots = self.integers(most)
        self.owners = self.integers(most)
        self.diagonal = self.unset(most)
        self.signs = self.unset(most)
        self.left = self.unset(MOST_BATCH * points.D)

    cdef inline intp point(self, intp i) noexcept nogil:
        cdef bint side = i >= self.offsets[1]
        return self.points.starts[self.classes[side]] + i - self.offsets[side]

    cdef void choose(self, intp first, intp second) noexcept nogil:
        cdef intp i
        cdef bint side, is_real
        self.classes[0], self.classes[1] = first, second
        self.offsets[0], self.offsets[1] = 0, self.points.width(first)
        self.size = self.offsets[1] + self.points.width(second)
        self.capacity, self.next_slot = min(self.cells // self.size, self.size), 0
        for i in range(self.size):
            side = i >= self.offsets[1]
            is_real = self.point(i) < self.points.starts[self.classes[side] + 1]
            self.signs[i] = (-1 if side else 1) * is_real
            self.diagonal[i] = self.points.diagonal[self.point(i)] if is_real else 0
            self.slots[i] = self.owners[i] = -1

    cdef intp _list_batch(self, const double* g, intp wanted, int64_t* batch) noexcept nogil:
        """The wanted point, and then the worst violators in its class that have no row."""
        cdef bint side = wanted >= self.offsets[1]
        cdef double sign = self.signs[wanted], bar = -INFINITY
        cdef intp most = self.batch, size = 1, place, i
        batch[0] = wanted
        if most == 1:
            return 1
        for i in range(self.offsets[side], self.size if side else self.offsets[1]):
            # One rare branch: slots below zero and violations above the bar are each hard to predict.
            if (sign * g[i] > bar) & (self.slots[i] < 0) and self.signs[i] != 0 and i != wanted:
                size = min(size + 1, most)
                place = size - 1
                while place > 1 and sign * (g[i] - g[batch[place - 1]]) > 0:
                    batch[place] = batch[place - 1]
                    place -= 1
                batch[place] = i
                if size == most:
                    bar = sign * g[batch[most - 1]]
        return size

    cdef void _touch_page(self, void* _, Part part) noexcept nogil:
        cdef intp first = self.touched + part.index * HUGE_PAGE, cell
        for cell from first <= cell < min(first + HUGE_PAGE, self.cells) by SMALL_PAGE:
            (<double*>self.values)[cell] = 0

    cdef double* _take_slots(self, const int64_t* batch, intp size) noexcept nogil:
        cdef intp first = self.next_slot if self.next_slot + size <= self.capacity else 0, slot
        self.next_slot = first + size
        for slot in range(first, first + size):
            if self.owners[slot] >= 0:
                self.slots[self.owners[slot]] = -1
            self.owners[slot] = batch[slot - first]
            self.slots[batch[slot - first]] = slot
        # The system clears a fresh page while all who need it wait, so the team takes one each.
        while self.team.size > 1 and self.cells > HUGE_PAGE and self.touched < self.next_slot * self.size:
            self.team.run(<Task>PairRows._touch_page, <void*>self, NULL, self.team.size)
            self.touched += self.team.size * HUGE_PAGE
        return <double*>self.values + first * self.size

    cdef void _fill_part(self, const Batch* batch, Part part) noexcept nogil:
        """Each thread makes about the columns that it will read in SMO's steps."""
        cdef Span share = share_of(part, self.size, LINE), columns
        cdef intp side, c
        for side in range(2):
            c = self.classes[side]
            columns = Span(max(share.first - self.offsets[side], 0),
                           min(share.stop - self.offsets[side], self.points.width(c)))
            self.points.fill(self.left, batch.n_fresh if side == batch.side else batch.size, c, columns,
                             batch.out + self.offsets[side], self.size)

    cdef void _copy_from_table(self, int64_t i) noexcept nogil:
        cdef double* row = self._take_slots(&i, 1)
        cdef const int64_t* starts = self.points.starts
        cdef intp side, c, count
        for side in range(2):
            c = self.classes[side]
            count = starts[c + 1] - starts[c]
            copy(row + self.offsets[side], &self.points.left[self.point(i), starts[c]], count)
            clear(row + self.offsets[side] + count, self.points.width(c) - count)

    cdef void fetch(self, const Dual* dual, intp wanted) noexcept nogil:
        cdef int64_t[MOST_BATCH] members
        cdef Batch batch = Batch(0, 0, wanted >= self.offsets[1], NULL)
        cdef intp c = self.classes[batch.side], D = self.points.D, place, point
        cdef double* own
        if self.points.kernel.kind == TABLE:
            self._copy_from_table(wanted)
            return
        batch.size = self._list_batch(dual.g, wanted, members)
        for place in range(batch.size):
            if self.points.own == NULL or not is_published(self.points.has_own + self.point(members[place])):
                members[batch.n_fresh], members[place] = members[place], members[batch.n_fresh]
                batch.n_fresh += 1
        for place in range(batch.size):
            copy(self.left + place * D, &self.points.left[self.point(members[place]), 0], D)
        batch.out = self._take_slots(members, batch.size)
        self.team.run(<Task>PairRows._fill_part, <void*>self, &batch,
                      self.team.parts_for(<double>self.size * (batch.size * (D + COST_OF_A_VALUE) + 2 * D)))
        if self.points.own == NULL:
            return
        for place in range(batch.size):
            point, own = self.point(members[place]), batch.out + place * self.size + self.offsets[batch.side]
            if place >= batch.n_fresh:
                copy(own, self.points.own_row(point, c), self.points.width(c))
            elif claim(self.points.has_own + point):
                copy(self.points.own_row(point, c), own, self.points.width(c))
                publish(self.points.has_own + point)


cdef class PairSolver(Scratch):
    """One team's memory for solving pairs: C-SVMs, or with `nu` above zero, ν-SVMs.

    A ν-SVM's dual has no linear term, and the α of each class sum to an equal share of ν times the
    pair's bounds. Where the second class has no points, that is the one-class SVM.
    """

    cdef PairRows rows
    cdef Smo smo
    cdef double nu
    cdef double* low
    cdef double* high
    cdef int64_t[3] starts

    def __init__(self, Points points not None, double nu, double cache_bytes, double spare_bytes, Team team not None):
        cdef intp most = points.longest, n_groups = 2 if nu > 0 and points.width(0) > 0 else 1
        cdef intp most_free = <intp>min(max(sqrt(spare_bytes / 24), 100), MOST_FREE)  # Three matrices of this size.
        self.nu, self.rows = nu, PairRows(points, cache_bytes, team)
        self.smo = Smo(self.rows, most, n_groups, team)
        self.low, self.high = self.unset(most), self.unset(most)
        self.smo.dual = Dual(0, n_groups, &self.starts[0], self.rows.signs, self.low, self.high, self.unset(most),
                             self.unset(most))
        if nu > 0:
            self.smo.dual.linear = self.doubles(most)
        # With nearly as many free rows as columns, a Newton step meets bound after bound. Another route is quicker.
        if points.kernel.kind == LINEAR and nu == 0:
            self.smo.reserve(min(most_free, max(5 * points.D // 6, ALWAYS_FREE)), most_free)
        else:
            self.smo.reserve(most_free, most_free)

    cdef void _set_bounds(self, const double* weights, double C) noexcept nogil:
        cdef intp i
        for i in range(self.rows.size):
            self.high[i] = C * weights[self.rows.point(i)] if self.rows.signs[i] > 0 else 0
            self.low[i] = -C * weights[self.rows.point(i)] if self.rows.signs[i] < 0 else 0

    cdef void _start(self) noexcept nogil:
        """From zero. A ν-SVM starts with as few points as can carry its sums."""
        cdef Dual* dual = &self.smo.dual
        cdef double[2] totals
        cdef double share, wanted, alpha
        cdef intp group, i
        dual.size = self.starts[dual.n_groups] = self.rows.size
        clear(dual.beta, dual.size)
        if self.nu > 0:
            self.starts[1] = self.rows.offsets[1]
            totals[0], totals[1] = total_of(self.high, dual.size), -total_of(self.low, dual.size)
            share = min(self.nu * (totals[0] + totals[1]) / dual.n_groups, totals[0], totals[dual.n_groups - 1])
            for group in range(dual.n_groups):
                wanted = share
                for i in range(self.starts[group], self.starts[group + 1]):
                    alpha = min(self.high[i] - self.low[i], wanted)
                    dual.beta[i] = self.rows.signs[i] * alpha
                    wanted -= alpha
        self.smo.find_gradient()

    cdef void _grow(self, const double* weights, double before, double C, const Measures* found) noexcept nogil:
        """Start a larger C from the best multiple of the last β. Without a multiplier at its bound, that is β."""
        cdef Dual* dual = &self.smo.dual
        cdef double gain = found.dual + found.square / 2, factor = C / before
        cdef bint is_capped = gain >= factor * found.square
        cdef intp i
        factor = factor if is_capped else max(gain / found.square, 1.0)
        for i in range(dual.size):
            if is_capped and dual.beta[i] != 0 and (dual.beta[i] == self.high[i] or dual.beta[i] == self.low[i]):
                dual.beta[i] = self.rows.signs[i] * C * weights[self.rows.point(i)]  # Exactly on its new bound.
            else:
                dual.beta[i] *= factor
            dual.g[i] = dual.linear[i] - factor * (dual.linear[i] - dual.g[i])
        self._set_bounds(weights, C)

    cdef double _nearest_held_out(self) noexcept nogil:
        """The least size of a score among the points without weight."""
        cdef double nearest = INFINITY
        cdef intp i
        for i in range(self.rows.size):
            if self.low[i] == self.high[i] and self.rows.signs[i] != 0:
                nearest = min(nearest, fabs(self.rows.signs[i] - self.smo.dual.g[i] + self.smo.intercepts[0].value))
        return nearest

    cdef intp _solve(self, Measures* found, Goal goal, Watch watch, bint reports) except -1 nogil:
        """To the goal, and further while a held-out point's side is in doubt. Returns the steps."""
        cdef intp steps = 0
        while True:
            self.smo.solve(found, Goal(goal.gap, goal.most_steps - steps), watch, reports)
            steps += self.smo.steps
            if found.gap > goal.gap * fabs(found.dual) or goal.gap < 1e-15 or self.nu > 0:
                return steps
            if found.violation <= max(SETTLED * self._nearest_held_out(), found.noise):
                return steps
            goal.gap = 0.01 * found.gap / fabs(found.dual)

    cdef void _record(self, const Measures* found, intp steps, double* row) noexcept nogil:
        """A ν-SVM's two groups have the intercepts b − ρ and b + ρ."""
        cdef const Intercept* ends = self.smo.intercepts
        cdef intp last = self.smo.dual.n_groups - 1
        cdef double shift = (ends[last].value - ends[0].value) / 2
        row[0] = ends[0].value + shift
        row[1] = max(ends[0].least + shift, ends[last].least - shift)
        row[2] = min(ends[0].greatest + shift, ends[last].greatest - shift)
        row[3], row[4], row[5] = found.square, found.dual, found.gap
        row[6], row[7], row[8], row[9] = found.noise, steps, found.free_width, found.margin

    def solve(self, const int64_t[:, ::1] sides, const double[:, ::1] weights, const double[::1] Cs,
              const double[::1] targets, double patience, double[:, :, :, ::1] dual_coef, double[:, :, :, :] facts,
              monitor):
        """Solves each pair under each row of weights, at each of the rising Cs. A point's bound is C times its weight.

        Both results are indexed by those two first. Then `dual_coef` has LIBSVM's layout, and `facts` a
        row for each pair, in PairFacts' order. A fit is given up once its steps times its rows pass `patience`.
        """
        cdef Watch watch = Watch(monitor)
        cdef intp k = self.rows.points.k, n = self.rows.points.starts[k], p, fold, c, i, own, other, steps
        cdef bint is_alone = k == 2 and weights.shape[0] == Cs.shape[0] == 1
        cdef Measures found
        cdef Goal goal
        require(sides.shape[1] == 2 and facts.shape[2] == targets.shape[0] == sides.shape[0])
        require(facts.shape[3] == len(PairFacts._fields) and facts.strides[3] == sizeof(double))
        require(facts.shape[0] == dual_coef.shape[0] == weights.shape[0])
        require(facts.shape[1] == dual_coef.shape[1] == Cs.shape[0] and (self.nu == 0 or Cs.shape[0] == 1))
        require(dual_coef.shape[2] == k - 1 and dual_coef.shape[3] == weights.shape[1] == n)
        for p in range(sides.shape[0]):
            require(within(sides[p], k) and sides[p, 0] != sides[p, 1] and self.rows.points.width(sides[p, 0]) > 0)
        with nogil:
            for p in range(sides.shape[0]):
                self.rows.choose(sides[p, 0], sides[p, 1])
                goal = Goal(targets[p], min(watch.most_steps, patience / (self.rows.size + 100)))
                for fold in range(weights.shape[0]):
                    for c in range(Cs.shape[0]):
                        if c == 0:
                            self._set_bounds(&weights[fold, 0], Cs[0])
                            self._start()
                        else:
                            self._grow(&weights[fold, 0], Cs[c - 1], Cs[c], &found)
                        steps = self._solve(&found, goal, watch, is_alone)
                        watch.report(found.gap / (fabs(found.dual) + found.gap))
                        self._record(&found, steps, &facts[fold, c, p, 0])
                        for i in range(self.rows.size):
                            own, other = sides[p, self.rows.signs[i] < 0], sides[p, self.rows.signs[i] > 0]
                            if self.rows.signs[i] != 0:
                                dual_coef[fold, c, other - (other > own), self.rows.point(i)] = self.smo.dual.beta[i]
        watch.deliver(0)
