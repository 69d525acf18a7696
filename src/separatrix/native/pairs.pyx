"""One-against-one SVMs: SMO on each pair of classes, with kernel rows made as they are needed.

The points are grouped by class, and each class is padded to a cache line with points that cannot
move. A point's values against its own class serve all of that class's pairs.
"""

from collections import namedtuple

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int64_t, uint8_t

from separatrix.native.boxed_newton cimport BoxedNewton
from separatrix.native.kernels cimport RBF, TABLE, Kernel, apply_kernel, kernel_of
from separatrix.native.scratch cimport Scratch, require, within
from separatrix.native.smo cimport PLACES, Dual, KernelRows, Measures, Smo
from separatrix.native.team cimport Part, Span, Task, Team, share_of
from separatrix.native.vectors cimport LINE, add_product, claim, clear, copy, dot, intp, is_published, padded, publish
from separatrix.native.watch cimport Watch

cdef enum:
    MOST_BATCH = 12  # Rows that share one pass over the points.
    MOST_FREE = 1500  # In a Newton step, which takes 36 MB at this size.
    CHUNK = 256  # Columns whose values stay in the cache from the product to the kernel.
    COST_OF_A_VALUE = 40  # In multiplications, beside its inner product.
    HUGE_PAGE = 1 << 18  # Doubles.
    SMALL_PAGE = 512

PairFacts = namedtuple("PairFacts", "intercept least greatest square dual gap noise steps free_width")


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
        cdef intp k = counts.shape[0], n = other.shape[0], D = other.shape[1], c, i, j, place
        self.kernel, self.left, self.amplification = kernel_of(kernel), left, amplification
        self.k, self.D = k, D
        # A batch saves reading the points again, and wastes the rows that turn out not to move.
        self.batch = 1 if D < 24 or right is None else MOST_BATCH // 2 if D < 200 else MOST_BATCH
        self.starts = self.integers(k + 1)
        self.padded_starts = self.integers(k + 1)
        self.own_starts = self.integers(k + 1)
        for c in range(k):
            require(0 < counts[c] <= min(n, PLACES // 2 - LINE))
            self.starts[c + 1] = self.starts[c] + counts[c]
            self.padded_starts[c + 1] = self.padded_starts[c] + padded(counts[c])
            self.own_starts[c + 1] = self.own_starts[c] + counts[c] * padded(counts[c])
            self.longest = max(self.longest, 2 * padded(counts[c]))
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
        cdef intp side, c
        for side in range(2):
            c = self.classes[side]
            clear(row + self.offsets[side] + self.points.width(c) - LINE, LINE)
            copy(row + self.offsets[side], &self.points.left[self.point(i), starts[c]], starts[c + 1] - starts[c])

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
    """One team's memory for solving pairs. `upper` is each point's bound on α."""

    cdef PairRows rows
    cdef Smo smo
    cdef const double[::1] upper
    cdef double* low
    cdef double* high
    cdef int64_t[2] starts

    def __init__(self, Points points not None, upper, double cache_bytes, Team team not None):
        cdef intp most = points.longest
        self.upper = upper
        require(self.upper.shape[0] == points.starts[points.k])
        self.rows = PairRows(points, cache_bytes, team)
        self.smo = Smo(self.rows, most, 1, team)
        self.smo.newton = BoxedNewton(min(most, MOST_FREE), 1, team)
        self.low, self.high = self.unset(most), self.unset(most)
        self.smo.dual = Dual(0, 1, &self.starts[0], self.rows.signs, self.low, self.high, self.unset(most),
                             self.unset(most))

    cdef void _pose(self, intp first, intp second) noexcept nogil:
        """The C-SVM's dual: the linear term is y, there is one group, and β starts at zero."""
        cdef intp i
        self.rows.choose(first, second)
        self.smo.dual.size = self.starts[1] = self.rows.size
        for i in range(self.rows.size):
            self.high[i] = self.upper[self.rows.point(i)] if self.rows.signs[i] > 0 else 0
            self.low[i] = -self.upper[self.rows.point(i)] if self.rows.signs[i] < 0 else 0
            self.smo.dual.beta[i] = 0

    def solve(self, const int64_t[:, ::1] sides, const double[::1] targets, double patience,
              double[:, ::1] dual_coef, double[:, ::1] facts, monitor):
        """Fills `dual_coef` in LIBSVM's layout, and for each pair a row of `facts` in PairFacts' order.

        A pair is given up once its steps times its rows pass `patience`.
        """
        cdef Watch watch = Watch(monitor)
        cdef intp k = self.rows.points.k, p, i, own, other
        cdef Measures found
        cdef double* row
        require(sides.shape[1] == 2 and facts.shape[0] == targets.shape[0] == sides.shape[0])
        require(facts.shape[1] == len(PairFacts._fields))
        require(dual_coef.shape[0] == k - 1 and dual_coef.shape[1] == self.upper.shape[0])
        for p in range(sides.shape[0]):
            require(within(sides[p], k) and sides[p, 0] != sides[p, 1])
        with nogil:
            for p in range(sides.shape[0]):
                self._pose(sides[p, 0], sides[p, 1])
                self.smo.solve(&found, targets[p], min(watch.most_steps, patience / (self.rows.size + 100)), watch,
                               k == 2)
                watch.report(found.gap / (fabs(found.dual) + found.gap))
                row = &facts[p, 0]
                row[0], row[1], row[2] = (self.smo.intercepts[0].value, self.smo.intercepts[0].least,
                                          self.smo.intercepts[0].greatest)
                row[3], row[4], row[5] = found.square, found.dual, found.gap
                row[6], row[7], row[8] = found.noise, self.smo.steps, found.free_width
                for i in range(self.rows.size):
                    own, other = sides[p, self.rows.signs[i] < 0], sides[p, self.rows.signs[i] > 0]
                    if self.rows.signs[i] != 0:
                        dual_coef[other - (other > own), self.rows.point(i)] = self.smo.dual.beta[i]
        watch.deliver(0)
