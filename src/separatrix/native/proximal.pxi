# A loss with an elastic net, by proximal Newton steps on a working set, in one call.

DEF MOST_PROXIMAL_STEPS = 60
DEF SAMPLE_ROWS = 20  # For each coordinate.


cdef class Proximal(Loss):
    """Coordinate q of the working set is the entry `places[q]` of θ, in rising order."""

    cdef double *lasso, *H, *terms, *x, *image, *room, *violations
    cdef int64_t *places, *slots, *live
    cdef count most, used
    cdef BoxedNewton boxed

    def __init__(self, Design design not None, labels, weights, count k, count most, bint is_hinge=False):
        super().__init__(design, labels, weights, k, is_hinge)
        require(most > 0 and (k == 1 or (design.X != NULL and not is_hinge)))
        self.most = most = min(most, self.size)
        self.lasso, self.violations = self.doubles(self.size), self.unset(self.size)
        self.H, self.room = self.unset(most * whole_lines(most)), self.unset(GRAM_ROWS * whole_lines(most))
        self.terms, self.x, self.image = self.unset(4 * most), self.unset(most + 1), self.unset(most)
        self.places, self.live = self.integers(most), self.integers(most + 1)
        self.slots, self.boxed = self.integers(self.size), BoxedNewton(most)

    cdef double _gap(self) noexcept nogil:
        """The relative gap, if the intercepts are in balance."""
        cdef double primal = self.value, share = 1, conjugate = 0, excess, entropy
        cdef count j
        self.differentiate()
        entropy = self.value - dot(self.gradient, self.theta, self.size)
        for j in range(self.size):
            excess = self.violations[j] = fabs(self.gradient[j]) - self.lasso[j]
            if self.theta[j] != 0:
                primal += fabs(self.theta[j]) * (self.lasso[j] + self.ridge[j] * fabs(self.theta[j]) / 2)
            if excess > 0 and self.ridge[j] > 0:
                conjugate += excess * excess / (2 * self.ridge[j])
            elif excess > 0 and self.lasso[j] > 0:
                share = min(share, self.lasso[j] / fabs(self.gradient[j]))
        return fabs(1 - max(share * entropy - conjugate, 0.0) / primal)

    cdef double _choose(self) noexcept nogil:
        """The coefficients in use and the worst violators. Returns the worst violation, or −1."""
        cdef double low = 0, high = 0, worst = 0, level, pull
        cdef count j, c, found, held = 0, wanted, repeat
        for c in range(self.k if self.is_free else 0):
            self.violations[c * self.width + self.design.d] = INFINITY
        for j in range(self.size):
            if self.theta[j] != 0 or self.violations[j] == INFINITY:
                pull = self.lasso[j] if self.theta[j] > 0 else -self.lasso[j]
                worst = max(worst, fabs(self.gradient[j] + self.ridge[j] * self.theta[j] + pull))
                self.violations[j], held = INFINITY, held + 1
            else:
                high = max(high, self.violations[j])
        if held + 10 > self.most < self.size:
            return -1
        worst, wanted, level = max(worst, high), min(max(2 * held, 32 * self.k, self.n // 100), self.most), 0
        for repeat in range(30):
            found = 0
            for j in range(self.size):
                found += self.violations[j] > level
            low, high = (level, high) if found > wanted else (low, level)
            if found <= wanted and (level == 0 or 10 * found > 9 * wanted):
                break
            level = (low + high) / 2
        high, self.used = high if found <= wanted else low, 0
        wanted -= held  # Tied violators must not crowd out those in use.
        for j in range(self.size):
            self.slots[j] = -1
            if self.violations[j] == INFINITY or (self.violations[j] > high and wanted > 0):
                wanted -= self.violations[j] < INFINITY
                self.places[self.used], self.slots[j], self.used = j, self.used, self.used + 1
        return worst

    cdef void _form_sparse(self, count ld) noexcept nogil:
        cdef const double* data = <const double*>self.design.rows.data
        cdef const int32_t* indices = self.design.rows.indices
        cdef const int64_t* indptr = self.design.rows.indptr
        cdef const int64_t* slots = self.slots
        cdef int64_t* live = self.live
        cdef double *x = self.x, *row
        cdef double weighted
        cdef count i, e, f, size, last = slots[self.design.d], used = self.used
        for i in range(self.n):
            size = 0
            for e in range(indptr[i], indptr[i + 1] if self.h[i] > 1e-12 else 0):
                live[size], x[size] = slots[indices[e]], data[e]
                size = min(size + (live[size] >= 0), used)
            live[size], x[size] = last, 1
            size += last >= 0
            for e in range(size):
                row, weighted = self.H + live[e] * ld, self.h[i] * x[e]
                for f in range(e, size):
                    row[live[f]] += weighted * x[f]

    cdef void _add_part(self, count start, count stop, count ld, bint is_cross) noexcept nogil:
        """Among these coordinates: −Σ w (p∘x)(p∘x)ᵀ, or Σ w p xxᵀ if they are of one class."""
        cdef count corner = start // LINE * LINE, i, q, c, rows = 0, size = stop - corner
        cdef count width = whole_lines(size), own = self.places[start] // self.width
        cdef double root
        cdef double* row
        cdef const double* x
        for q in range(start, stop):
            self.live[q] = self.places[q] // self.width
        for i in range(self.n):
            root = self.h[i] if self.k == 1 else self.weights[i] * (1 if is_cross else self.h[own * self.n + i])
            if root > 1e-30:
                row, x, root = self.room + rows * width - corner, self.design.X + i * self.width, sqrt(root)
                clear(row + corner, width)
                for q in range(start, stop):
                    c = self.live[q]
                    row[q] = root * x[self.places[q] - c * self.width] * (self.h[c * self.n + i] if is_cross else 1)
                rows += 1
            if rows == GRAM_ROWS or i == self.n - 1:
                add_gram(self.H + corner * ld + corner, ld, -1 if is_cross else 1, self.room, width, rows, size)
                rows = 0

    cdef void _form(self, bint may_thin) noexcept nogil:
        cdef count used = self.used, ld = whole_lines(used), q, start = 0, j
        self.curve()
        if may_thin and self.k == 1 and self.n > 2 * SAMPLE_ROWS * used:
            self._thin()
        clear(self.H, used * ld)
        if self.design.X == NULL:
            self._form_sparse(ld)
        for q in range(1, used + 1 if self.design.X else 0):
            if q == used or self.places[q] // self.width != self.places[start] // self.width:
                self._add_part(start, q, ld, False)
                start = q
        if self.k > 1:
            self._add_part(0, used, ld, True)
        mirror(self.H, ld, used)
        for q in range(used):
            self.H[q * ld + q] = max(self.H[q * ld + q], 0.0) * (1 + 1e-11) + 1e-100
            j = self.places[q]
            self.terms[GRADIENT * used + q], self.terms[CURVATURE * used + q] = self.gradient[j], self.H[q * ld + q]
            self.terms[RIDGE * used + q], self.terms[LASSO * used + q] = self.ridge[j], self.lasso[j]
            self.x[q], self.image[q] = self.theta[j], 0

    cdef void _thin(self) noexcept nogil:
        """Keep one score's curvature on a sample of the rows, which is right on average."""
        cdef const double* leverages = self.design.leverages
        cdef double threshold = dot(self.h, leverages, self.n) / (SAMPLE_ROWS * self.used), owed = 0.5, chance
        cdef count i
        for i in range(self.n):
            chance = min(self.h[i] * leverages[i] / threshold, 1.0)
            owed += chance
            self.h[i], owed = (self.h[i] / chance, owed - 1) if owed >= 1 else (0.0, owed)

    cdef double _solve_with_signs(self) noexcept nogil:
        """Newton steps on the non-zero coordinates, which end what sweeps do slowly."""
        cdef count used = self.used, ld = whole_lines(used), size = 0, a, b, q, j
        cdef double work, pull
        cdef double* row
        for q in range(used):
            self.live[size] = q
            size += self.x[q] != 0 or self.lasso[self.places[q]] == 0
        for a in range(size):
            q = self.live[a]
            j, row = self.places[q], self.boxed.H + a * whole_lines(size)
            for b in range(size):
                row[b] = self.H[q * ld + self.live[b]]
            row[a] += self.ridge[j]
            pull = self.lasso[j] if self.x[q] > 0 else -self.lasso[j]
            self.boxed.x[a] = self.x[q]
            self.boxed.gradient[a] = self.gradient[j] + self.image[q] + self.ridge[j] * self.x[q] + pull
            self.boxed.low[a], self.boxed.high[a] = 0 if pull > 0 else -INFINITY, 0 if pull < 0 else INFINITY
        work = self.boxed.minimize(size, False, 30) if size else 0
        for a in range(size):
            q = self.live[a]
            add_scaled(self.image, self.boxed.x[a] - self.x[q], self.H + q * ld, used)
            self.x[q] = self.boxed.x[a]
        return work

    cdef int _solve_model(self, double tolerance, Watch watch) except -1 nogil:
        cdef count used = self.used, ld = whole_lines(used), sweep, q
        cdef double worst, moved, credit = -used * used * (used / 12.0)
        for sweep in range(200):
            worst = 0
            for q in range(used):
                moved = formed_step(self.H, ld, used, self.terms, q, self.x, self.image)
                worst, credit = max(worst, moved), credit + 200 + (6 * used if moved > 0 else 0)
            if not worst > tolerance or watch.is_over():
                break
            if credit > 0 and sweep % 3 == 2:
                credit = -self._solve_with_signs()
        return 0

    cdef double _penalty_change(self, double t) noexcept nogil:
        cdef double total = 0, start, step
        cdef count q, j
        for q in range(self.used):
            j = self.places[q]
            start, step = self.theta[j], t * self.step[j]
            total += self.ridge[j] * step * (start + step / 2) + self.lasso[j] * (fabs(start + step) - fabs(start))
        return total

    cdef double _descend(self) noexcept nogil:
        """Backtrack from the full step, which is the one with exact zeros. Returns its share."""
        cdef double before = self.value, t = 1, expected
        cdef count q, attempt
        clear(self.step, self.size)
        for q in range(self.used):
            self.step[self.places[q]] = self.x[q] - self.theta[self.places[q]]
        expected = dot(self.gradient, self.step, self.size) + self._penalty_change(1)
        self.aim()
        for attempt in range(MOST_PROBES):
            self.evaluate(t)
            if self.value - before + self._penalty_change(t) <= 0.1 * t * expected + 1e-14 * before:
                self.advance(t)
                return t
            t /= 2
        clear(self.moves, self.k * self.n)
        self.evaluate(0)
        return 0

    def solve(self, theta, ridge, const double[::1] lasso, bint is_free, double target, monitor):
        """θ, the loss's gradient and the loss, at a relative gap of `target` unless progress ends."""
        cdef Watch watch = Watch(monitor)
        cdef count steps = 0, stalls = 0, c
        cdef double gap, best = INFINITY, worst, length
        cdef bint is_done = False, may_thin = True
        require(lasso.shape[0] == self.design.d + 1)
        self._start(theta, ridge, is_free)
        with nogil:
            for c in range(self.k):
                copy(self.lasso + c * self.width, &lasso[0], lasso.shape[0])
            while True:
                gap = self._gap()
                watch.report(gap)
                stalls, best = 0 if gap < 0.7 * best or gap > 1e-3 else stalls + 1, min(best, gap)
                is_done |= steps >= min(watch.most_steps, MOST_PROXIMAL_STEPS) or watch.is_over()
                if is_done or stalls > 2 or gap <= target:
                    self.balance()
                    if self._gap() <= target or is_done or stalls > 2:
                        break
                worst = self._choose()
                is_done = not (worst > 0 and self.used)
                if not is_done:
                    may_thin &= gap > 0.01
                    self._form(may_thin)
                    self._solve_model(worst * min(max(gap, 1e-4), 0.03), watch)
                    length, steps = self._descend(), steps + 1
                    is_done, may_thin = length == 0 and not may_thin, may_thin and length > 0.3
        watch.deliver(steps)
        return self._end()
