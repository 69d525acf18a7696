# One-against-one SVMs, each solved whole: SMO, with Newton steps on the free multipliers.
#
# The points are grouped by class, and each class is padded to whole cache lines with points that
# cannot move. Kernel rows are made as they are needed. A point's values against its own class
# serve all of that class's pairs.

# Of the largest multiplier. Keeping Σβ = 0 leaves one up to this far from a bound that it is on.
cdef double ON_BOUND = 1e-11

DEF MOST_FREE = 1500
DEF MOST_BATCH = 12


cdef class Pairs(Scratch):
    """What all pairs share, on any thread.

    The kernel is applied to left·rightᵀ. Without `right`, `left` is the kernel matrix itself.
    """

    cdef Kernel kernel
    cdef const double[:, ::1] left
    cdef const double[::1] upper
    cdef count k, D, batch, longest
    cdef int64_t *starts, *lines, *tiles  # For each class: its first point, padded point and entry.
    cdef double *panels, *diagonal, *own
    cdef uint8_t* has_own
    cdef double amplified

    def __init__(self, left, right, kernel, const int64_t[::1] counts, upper, double amplified,
                 double spare_bytes):
        cdef const double[:, ::1] other = left if right is None else right
        cdef count k = counts.shape[0], n = other.shape[0], D = other.shape[1], c, i, j, place
        self.kernel, self.left, self.upper, self.amplified = kernel_of(kernel), left, upper, amplified
        self.kernel.kind = TABLE if right is None else self.kernel.kind
        self.k, self.D, self.batch = k, D, 1 if D < 24 or right is None else 6 if D < 200 else MOST_BATCH
        self.starts, self.lines, self.tiles = self.integers(k + 1), self.integers(k + 1), self.integers(k + 1)
        for c in range(k):
            require(0 < counts[c] <= min(n, PLACES // 2 - LINE))
            self.starts[c + 1] = self.starts[c] + counts[c]
            self.lines[c + 1] = self.lines[c] + whole_lines(counts[c])
            self.tiles[c + 1] = self.tiles[c] + counts[c] * whole_lines(counts[c])
            self.longest = max(self.longest, 2 * whole_lines(counts[c]))
        require(self.left.shape[0] == self.upper.shape[0] == self.starts[k] == n)
        require(self.left.shape[1] == D and (right is not None or D == n))
        self.diagonal = self.unset(n)
        if right is None:
            for i in range(n):
                self.diagonal[i] = other[i, i]
            return
        self.panels = self.doubles(self.lines[k] * D)
        if k > 2 and self.batch > 1 and 8 * self.tiles[k] <= spare_bytes:  # Else a copy costs as much.
            self.own, self.has_own = self.unset(self.tiles[k]), <uint8_t*>self.doubles(n // 8 + 1)
        with nogil:
            for c in range(k):
                for i in range(self.starts[c], self.starts[c + 1]):
                    place = self.lines[c] + i - self.starts[c]
                    for j in range(D):
                        self.panels[place // LINE * LINE * D + j * LINE + place % LINE] = other[i, j]
                    self.diagonal[i] = 0 if self.kernel.kind == RBF else dot(&other[i, 0], &other[i, 0], D)
            apply_kernel(self.kernel, self.diagonal, n)

    cdef void fill(self, const int64_t* points, double** rows, count size, count c,
                   double* room) noexcept nogil:
        """The values of some points against the class c."""
        cdef count width = self.lines[c + 1] - self.lines[c], D = self.D, i
        cdef double* values = room + MOST_BATCH * D
        if self.kernel.kind == TABLE:
            clear(rows[0] + width - LINE, LINE)
            copy(rows[0], &self.left[points[0], self.starts[c]], self.starts[c + 1] - self.starts[c])
            return
        values = values if size > 1 else rows[0]
        for i in range(size):
            copy(room + i * D, &self.left[points[i], 0], D)
        clear(values, size * width)
        add_product(values, width, 1, room, D, 1, self.panels + self.lines[c] * D, LINE, LINE * D,
                    size, width, D)
        apply_kernel(self.kernel, values, size * width)
        for i in range(size if size > 1 else 0):
            copy(rows[i], values + i * width, width)

    cdef void fill_own(self, const int64_t* points, double** rows, count size, count c,
                       double* room) noexcept nogil:
        """The same for points of the class c. Two threads may both write a row, but alike."""
        cdef count width = self.lines[c + 1] - self.lines[c], new = 0, i
        cdef int64_t[MOST_BATCH] fresh
        cdef double* targets[MOST_BATCH]
        cdef count origin = self.tiles[c] - self.starts[c] * width
        for i in range(size):
            if self.own != NULL and is_published(self.has_own + points[i]):
                copy(rows[i], self.own + origin + points[i] * width, width)
            else:
                fresh[new], targets[new], new = points[i], rows[i], new + 1
        if new:
            self.fill(fresh, targets, new, c, room)
        for i in range(0 if self.own == NULL else new):
            copy(self.own + origin + fresh[i] * width, targets[i], width)
            publish(self.has_own + fresh[i])


cdef struct Plane:
    double intercept, low, high  # The last two are the ends of the optimal intercepts.
    double square, dual, gap, noise, steps  # ‖w‖²; and a generous guess at the error in g.
    double free_width  # Σ C·weight over the free rows: what an error in g costs.


cdef class PairSolver(Scratch):
    """One thread's memory for solving pairs."""

    cdef Pairs pairs
    cdef Dual dual
    cdef count[2] sides
    cdef count split, cells, capacity, next_slot
    cdef double *K, *y, *room
    cdef int64_t *owners, *free
    cdef BoxedNewton boxed

    def __init__(self, Pairs pairs not None, double cache_bytes):
        cdef count most = pairs.longest
        cdef double* memory = self.doubles(8 * most)
        self.pairs, self.y = pairs, memory + 7 * most
        self.dual = Dual(0, 0, 0, 0, memory, memory + most, memory + 2 * most, memory + 3 * most,
                         memory + 4 * most, memory + 5 * most, memory + 6 * most, self.integers(most))
        self.cells = <count>min(max(cache_bytes / 8, 4.0 * MOST_BATCH * most), <double>most * most)
        self.K, self.room = self.unset(self.cells), self.unset(MOST_BATCH * (pairs.D + most))
        self.owners, self.free = self.integers(most), self.integers(most)
        self.boxed = BoxedNewton(min(most, MOST_FREE))

    cdef inline count _point(self, count i) noexcept nogil:
        cdef bint is_second = i >= self.split
        return self.pairs.starts[self.sides[is_second]] + i - self.split * is_second

    cdef void _begin(self, count first, count second) noexcept nogil:
        cdef Dual* dual = &self.dual
        cdef int64_t* lines = self.pairs.lines
        cdef count i, point
        cdef bint is_real
        self.sides[0], self.sides[1], self.split = first, second, lines[first + 1] - lines[first]
        dual.size, dual.steps = self.split + lines[second + 1] - lines[second], 0
        self.capacity, self.next_slot = min(self.cells // dual.size, dual.size), 0
        for i in range(dual.size):
            point = self._point(i)
            is_real = point < self.pairs.starts[self.sides[i >= self.split] + 1]
            self.y[i] = dual.g[i] = (1 if i < self.split else -1) * is_real
            dual.high[i] = self.pairs.upper[point] if self.y[i] > 0 else 0
            dual.low[i] = -self.pairs.upper[point] if self.y[i] < 0 else 0
            dual.diagonal[i] = self.pairs.diagonal[point] if is_real else 0
            dual.beta[i], dual.slots[i], self.owners[i] = 0, -1, -1
        begin(dual)

    cdef const double* _row(self, count wanted) noexcept nogil:
        """A point's kernel row. Making it, we also make those of the worst violators in its class."""
        cdef Dual* dual = &self.dual
        cdef bint side = wanted >= self.split
        cdef count size = 1, i, place, slot
        cdef int64_t[MOST_BATCH] batch, points
        cdef double* rows[MOST_BATCH]
        if dual.slots[wanted] >= 0:
            return self.K + dual.slots[wanted] * dual.size
        batch[0] = wanted
        for i in range(self.split * side, (dual.size if side else self.split) * (self.pairs.batch > 1)):
            if dual.slots[i] < 0 and self.y[i] != 0 and i != wanted:
                place, size = size, min(size + 1, self.pairs.batch)
                while place > 1 and self.y[i] * (dual.g[i] - dual.g[batch[place - 1]]) > 0:
                    if place < size:
                        batch[place] = batch[place - 1]
                    place -= 1
                if place < size:
                    batch[place] = i
        for i in range(size):
            slot, self.next_slot = self.next_slot, (self.next_slot + 1) % self.capacity
            if self.owners[slot] >= 0:
                dual.slots[self.owners[slot]] = -1
            self.owners[slot], dual.slots[batch[i]] = batch[i], slot
            points[i], rows[i] = self._point(batch[i]), self.K + slot * dual.size + self.split * side
        self.pairs.fill_own(points, rows, size, self.sides[side], self.room)
        for i in range(size):
            rows[i] += -self.split if side else self.split
        self.pairs.fill(points, rows, size, self.sides[not side], self.room)
        return self.K + dual.slots[wanted] * dual.size

    cdef count _measure(self, Plane* plane) noexcept nogil:
        """The gap is Σ (bound − β)(g − b), taking the bound towards which g − b points.

        Returns how many multipliers are free.
        """
        cdef Dual* dual = &self.dual
        cdef count size = 0, i
        cdef double total = 0, r, largest = 0, squares = 0, rounding = 0
        cdef bint can_rise, can_fall
        for i in range(dual.size):
            rounding = max(rounding, ON_BOUND * fabs(dual.beta[i]))
        plane.low, plane.high, plane.gap, plane.free_width = -INFINITY, INFINITY, 0, 0
        for i in range(dual.size):
            # The two tests of a row with a tiny box must not both fail.
            can_rise = dual.high[i] - dual.beta[i] > min(rounding, (dual.high[i] - dual.low[i]) / 4)
            can_fall = dual.beta[i] - dual.low[i] > min(rounding, (dual.high[i] - dual.low[i]) / 4)
            plane.low = max(plane.low, dual.g[i] if can_rise else -INFINITY)
            plane.high = min(plane.high, dual.g[i] if can_fall else INFINITY)
            largest = max(largest, fabs(dual.diagonal[i]))
            squares += fabs(dual.diagonal[i]) * dual.beta[i] * dual.beta[i]
            if can_rise and can_fall:
                self.free[size], size, total = i, size + 1, total + dual.g[i]
                plane.free_width += dual.high[i] - dual.low[i]
        plane.intercept = total / size if size else (plane.low + plane.high) / 2
        for i in range(dual.size):
            r = dual.g[i] - plane.intercept
            plane.gap += r * ((dual.high[i] if r > 0 else dual.low[i]) - dual.beta[i])
        total = dot(dual.beta, self.y, dual.size)
        plane.square, plane.steps = total - dot(dual.beta, dual.g, dual.size), dual.steps
        plane.dual = total - plane.square / 2
        plane.noise = 2.3e-16 * self.pairs.amplified * (1 + sqrt(largest * squares))
        return size

    cdef double _solve_free(self, count size) noexcept nogil:
        cdef Dual* dual = &self.dual
        cdef const double* row
        cdef count a, b, i
        cdef double work
        for a in range(size):
            i = self.free[a]
            row = self._row(i)
            for b in range(size):
                self.boxed.H[a * whole_lines(size) + b] = row[self.free[b]]
            self.boxed.x[a], self.boxed.gradient[a] = dual.beta[i], -dual.g[i]
            self.boxed.low[a], self.boxed.high[a] = dual.low[i], dual.high[i]
        work = self.boxed.minimize(size, True, 20 + size // 4)
        for a in range(size):
            i = self.free[a]
            add_scaled(dual.g, dual.beta[i] - self.boxed.x[a], self._row(i), dual.size)
            dual.beta[i] = self.boxed.x[a]
        begin(dual)
        return work

    cdef int _solve(self, Plane* plane, double target, double patience, Watch watch) except -1 nogil:
        cdef Dual* dual = &self.dual
        cdef count size = dual.size, free, wanted, last, stalls = 0, i
        cdef double most = min(watch.most_steps, patience / (size + 100)), credit = 2e4, spread, best = INFINITY
        while True:
            free = self._measure(plane)
            spread = plane.low - plane.high
            if self.pairs.k == 2:
                watch.report(plane.gap / (fabs(plane.dual) + plane.gap))
            stalls, best = stalls + (not plane.gap < best and spread < 1e3 * plane.noise), min(best, plane.gap)
            if plane.gap <= target * fabs(plane.dual) or not spread > plane.noise or stalls > 2:
                break
            if dual.steps >= most or watch.is_over():
                return 0
            if 1 < free <= self.boxed.most and spread < 0.5 and credit > free * (free * (free / 6.0 + 40) + 4 * size):
                credit = min(free * free * free / 6.0 - self._solve_free(free), 0.0)
                continue
            last, credit = <count>min(dual.steps + 50 + size // 4, most), credit - dual.steps * 25.0 * (size + 50)
            while (
                (wanted := step_pairs(dual, self.K, (0.2 if size > 64 else 0.02) * spread, last)) >= 0
                and not watch.is_over()
            ):
                self._row(wanted)
            credit += dual.steps * 25.0 * (size + 50)
            stalls += dual.steps == plane.steps
        if dual.steps > 4 * size:  # Rounding has built up in g.
            copy(dual.g, self.y, size)
            for i in range(size):
                if dual.beta[i] != 0:
                    add_scaled(dual.g, -dual.beta[i], self._row(i), size)
            self._measure(plane)
        return 0

    def solve(self, const int64_t[:, ::1] sides, const double[::1] targets, double patience,
              double[:, ::1] dual_coef, double[:, ::1] planes, monitor):
        """Fills a row of `planes` for each pair, and `dual_coef` in LIBSVM's layout.

        A pair is given up once its steps times its rows pass `patience`.
        """
        cdef Watch watch = Watch(monitor)
        cdef count k = self.pairs.k, p, i, own, other
        cdef Plane* plane
        require(sides.shape[1] == 2 and planes.shape[0] == targets.shape[0] == sides.shape[0])
        require(planes.shape[1] * 8 == sizeof(Plane))
        require(dual_coef.shape[0] == k - 1 and dual_coef.shape[1] == self.pairs.starts[k])
        for p in range(sides.shape[0]):
            require(within(sides[p], k) and sides[p, 0] != sides[p, 1])
        with nogil:
            for p in range(sides.shape[0]):
                self._begin(sides[p, 0], sides[p, 1])
                plane = <Plane*>&planes[p, 0]
                self._solve(plane, targets[p], patience, watch)
                watch.report(plane.gap / (fabs(plane.dual) + plane.gap))
                for i in range(self.dual.size):
                    own, other = self.sides[i >= self.split], self.sides[i < self.split]
                    if self.y[i] != 0:
                        dual_coef[other - (other > own), self._point(i)] = self.dual.beta[i]
        watch.deliver(0)
