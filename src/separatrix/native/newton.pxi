# A loss with a ridge, by Newton's method with conjugate gradients, in one call.
#
# The preconditioner is a diagonal, one block a class, or the whole Hessian, from rows sampled by
# curvature. It climbs to the next, or is made anew, once the products spent would have paid for that.

DEF DIAGONAL = 0
DEF BLOCKS = 1
DEF WHOLE = 2
DEF MOST_FACTOR_ENTRIES = 1 << 23
DEF MOST_NEWTON_STEPS = 60
DEF MOST_PRODUCTS = 250
DEF MOST_PROBES = 30


cdef inline void respond(Loss loss, real* U, count first, count size) noexcept nogil:
    """From moves in some rows' scores to the moves in their weighted residuals."""
    cdef count k = loss.k, n = loss.n, tile = loss.design.tile, c, i
    cdef const double* h = loss.h + first
    cdef const double* w = loss.stiffness + first
    cdef double* mean = loss.work + k * tile
    cdef double value, least = 1e-25 if real is float else 0  # Subnormal products are slow.
    clear(mean, size)
    for c in range(k if k > 1 else 0):
        for i in range(size):
            mean[i] += h[c * n + i] * U[c * tile + i]
    for c in range(k):
        for i in range(size):
            value = (w[i] if k > 1 else 1.0) * h[c * n + i] * (U[c * tile + i] - mean[i])
            U[c * tile + i] = value if fabs(value) > least else 0


cdef class Newton(Loss):
    cdef double *residual, *direction, *image, *smoothed, *slopes, *factors, *room, *gram, *shares
    cdef int64_t *chosen, *members
    cdef float* single_tables
    cdef bint uses_single
    cdef int level
    cdef double[3] prices
    cdef double product_cost, sample_rows, spent, rent

    def __init__(self, Design design not None, labels, weights, count k, bint is_hinge=False):
        super().__init__(design, labels, weights, k, is_hinge)
        cdef double D = design.d + 1, free = max(k - 1, 1)
        cdef double filled = design.rows.entries / <double>design.n
        cdef double per_row = (D + 24) * D / 2 + 200 if design.X else 15 * filled * filled + 200
        self.residual = self.doubles(5 * self.size)
        self.direction, self.image = self.residual + self.size, self.residual + 2 * self.size
        self.smoothed, self.slopes = self.residual + 3 * self.size, self.residual + 4 * self.size
        self.chosen, self.members = self.integers(self.n), self.integers(self.n)
        self.shares, self.single_tables = self.unset(self.n), <float*>self.doubles(k * design.single_width)
        self.product_cost = 2 * design.cost * (k if design.X == NULL else max(k, 3)) + 60 * self.size
        self.sample_rows = max(2 * self.product_cost / per_row, 8 * D * k)
        sampled = min(self.sample_rows, self.n * k) * per_row + 30 * self.n * k
        self.prices[DIAGONAL] = self.product_cost
        self.prices[BLOCKS] = sampled + k * D * D * (D / 4 + 30)
        self.prices[WHOLE] = sampled + (free * D) ** 2 * (free * D / 5 + 40)
        if k * D * D > MOST_FACTOR_ENTRIES:
            self.prices[BLOCKS] = INFINITY
        if (free * D) ** 2 > MOST_FACTOR_ENTRIES or k == 1:
            self.prices[WHOLE] = INFINITY
        self._climb_to(max(i for i in range(3) if self.prices[i] <= 10 * self.product_cost))

    cdef int _climb_to(self, int level) except -1:
        cdef count whole = whole_lines((self.k - 1) * (self.design.d + 1)), block = self.width * self.width
        self.level, self.rent, self.spent = level, 0, 0
        self.factors = self.unset([self.size, self.k * block, whole * (whole + 1)][level])
        if level > DIAGONAL:
            self.gram, self.room = self.unset(block), self.unset(GRAM_ROWS * self.width)
        return 0

    cdef inline double _curvature(self, count c, count i) noexcept nogil:
        cdef double r = fabs((self.h if self.is_hinge else self.R)[c * self.n + i])
        return self.h[i] if self.k == 1 else self.stiffness[i] * r * (1 - r)

    cdef double _threshold(self) noexcept nogil:
        """A row is kept with the chance curvature·leverage over this."""
        cdef double total = 0
        cdef count c, i
        for c in range(self.k):
            for i in range(self.n):
                self.shares[i] = self._curvature(c, i)
            total += dot(self.shares, self.design.leverages, self.n)
        return total / self.sample_rows * (1e-9 if self.sample_rows >= self.n * self.k else 1) + 1e-300

    cdef inline count _draw(self, count drawn, count i, double weight, double threshold,
                            double* owed) noexcept nogil:
        """Systematic sampling, which needs no seed. Returns how many rows are drawn by now."""
        cdef double chance = min(weight * self.design.leverages[i] / threshold, 1.0)
        owed[0] += chance
        if owed[0] < 1:
            return drawn
        owed[0] -= 1
        self.chosen[drawn], self.shares[drawn] = i, weight / chance
        return drawn + 1

    cdef void _make_diagonal(self) noexcept nogil:
        """With more columns than rows most directions feel only the ridge, so it leads."""
        cdef double share = 0.01 if self.design.d > self.n else 1, weight
        cdef double* row
        cdef count c, i, j
        clear(self.factors, self.size)
        for c in range(self.k):
            row = self.factors + c * self.width
            for i in range(self.n):
                weight = self._curvature(c, i)
                if weight > 1e-6 * self.weights[i]:
                    self.design.add_squares(i, weight, row)
            for j in range(self.design.d + 1):
                weight = share * row[j] + self.ridge[j]
                row[j] = 1 / weight if weight > 0 else self.design.one

    cdef void _make_blocks(self) noexcept nogil:
        cdef count width = self.width, d = self.design.d, c, i, drawn
        cdef double threshold = self._threshold(), owed = 0.5
        cdef double* block
        for c in range(self.k):
            block, drawn = self.factors + c * width * width, 0
            for i in range(self.n):
                drawn = self._draw(drawn, i, self._curvature(c, i), threshold, &owed)
            clear(block, width * width)
            self.design.add_gram(self.chosen, self.shares, drawn, block, self.room)
            for i in range(d + 1):
                block[i * width + i] += self.ridge[i]
            block[d * width + d] = block[d * width + d] or self.design.one
            factorize(block, width, d + 1, 1e-13)

    cdef void _add_block(self, count a, count b, double sign) noexcept nogil:
        cdef count D = self.design.d + 1, ld = whole_lines((self.k - 1) * D), i
        for i in range(D if b < self.k - 1 else 0):
            add_scaled(self.factors + (a * D + i) * ld + b * D, sign, self.gram + i * self.width, D)

    cdef void _make_whole(self) noexcept nogil:
        """H = Σ w p_a p_b (e_a − e_b)(e_a − e_b)ᵀ ⊗ xxᵀ over pairs, with the last class held still."""
        cdef count k = self.k, n = self.n, D = self.design.d + 1, ld = whole_lines((k - 1) * D)
        cdef count a, b, i, place, drawn, size
        cdef double threshold = self._threshold() / 2, owed = 0.5, weight
        clear(self.factors, ld * ld)
        for a in range(k - 1):
            size = 0
            for i in range(n):
                self.members[size] = i
                size += self._curvature(a, i) * self.design.leverages[i] > 0.01 * threshold
            for b in range(a + 1, k):
                drawn = 0
                for place in range(size):
                    i = self.members[place]
                    weight = self.stiffness[i] * self.h[a * n + i] * self.h[b * n + i]
                    drawn = self._draw(drawn, i, weight, threshold, &owed)
                if drawn:
                    clear(self.gram, self.width * self.width)
                    self.design.add_gram(self.chosen, self.shares, drawn, self.gram, self.room)
                    mirror(self.gram, self.width, D)
                    self._add_block(a, a, 1)
                    self._add_block(b, b, 1)
                    self._add_block(a, b, -1)
            for b in range(a, k - 1):
                for i in range(D):
                    weight = self.ridge[i] or 1e-6 * self.design.one * self.sums[k + a]
                    self.factors[(a * D + i) * ld + b * D + i] += weight * ((a == b) - 1.0 / k)
        factorize(self.factors, ld, (k - 1) * D, 1e-13)

    cdef void _precondition(self, const double* residual, double* out) noexcept nogil:
        cdef count k = self.k, width = self.width, D = self.design.d + 1, c, j
        cdef count ld = whole_lines((k - 1) * D)
        cdef double* packed = self.factors + ld * ld
        if self.level == DIAGONAL:
            for j in range(self.size):
                out[j] = residual[j] * self.factors[j]
        elif self.level == BLOCKS:
            copy(out, residual, self.size)
            for c in range(k):
                solve_factored(self.factors + c * width * width, width, D, out + c * width)
        else:
            for c in range(k - 1):
                copy(packed + c * D, residual + c * width, D)
            solve_factored(self.factors, ld, (k - 1) * D, packed)
            clear(out, self.size)
            for c in range(k - 1):
                copy(out + c * width, packed + c * D, D)
        if k > 1:  # Adding one vector to every class changes no probability.
            clear(self.image, width)
            for c in range(k):
                add_scaled(self.image, 1.0 / k, out + c * width, width)
            for c in range(k):
                add_scaled(out + c * width, -1, self.image, width)

    cdef void _multiply(self, const double* V, double* out) noexcept nogil:
        cdef count k = self.k, tile = self.design.tile, first = 0, size, i
        for i in range(self.size):
            out[i] = self.ridge[i] * V[i]
        if self.uses_single:
            self._add_in_single(V, out)
        if self.design.X == NULL and k == 1:
            self._add_sparse(V, out)
            return
        while first < self.n and not self.uses_single:
            size = min(tile, self.n - first)
            self.design.times(V, k, first, size, self.work, tile)
            respond(self, self.work, first, size)
            self.design.add_sums(self.work, tile, k, first, size, out)
            first += size

    cdef void _add_sparse(self, const double* v, double* out) noexcept nogil:
        cdef count d = self.design.d, i
        cdef double move, total = 0, one = self.design.one
        for i in range(self.n):
            if self.h[i] != 0:
                move = self.h[i] * (row_times(self.design.rows, i, v) + one * v[d])
                add_row(self.design.rows, i, move, out)
                total += move
        out[d] += one * total

    cdef void _add_in_single(self, const double* V, double* out) noexcept nogil:
        cdef count k = self.k, tile = self.design.tile, width = self.design.single_width
        cdef count first = 0, size, c, j
        cdef float *U = <float*>self.work, *given = self.single_tables, *sums = given + k * width
        cdef const float* X
        cdef double scale = sqrt(dot(V, V, self.size)) + 1e-300
        for c in range(k):
            for j in range(self.width):
                given[c * width + j], sums[c * width + j] = V[c * self.width + j] / scale, 0
        while first < self.n:
            size, X = min(tile, self.n - first), self.design.single + first * width
            clear(U, k * tile)
            add_dots(U, tile, given, width, X, width, k, size, width)
            respond(self, U, first, size)
            add_product(sums, width, 1, U, tile, 1, X, width, 16, k, width, size)
            first += size
        for c in range(k):
            for j in range(self.width):
                out[c * self.width + j] += scale * sums[c * width + j]

    cdef int _refresh(self, count products) except -1 nogil:
        cdef int higher = self.level + 1
        self.spent += max(products - 4, 0) * self.product_cost
        self.rent -= max(products - 1, 0.5) * self.product_cost
        if higher <= WHOLE and self.spent > 3 * self.prices[higher]:
            with gil:
                self._climb_to(higher)
        self.curve()
        if self.rent <= 0:
            self.rent = self.prices[self.level]
            self.sample_rows *= 2 if products > 30 else 1
            if self.level == DIAGONAL:
                self._make_diagonal()
            elif self.level == BLOCKS:
                self._make_blocks()
            else:
                self._make_whole()
        return 0

    cdef count _find_step(self, double forcing, Watch watch) except -1 nogil:
        """Conjugate gradients, until the residual has shrunk by `forcing`. Counts the products."""
        cdef count size = self.size, products = 0, j
        cdef double first, now, previous, bend
        for j in range(size):
            self.step[j], self.residual[j] = 0, -self.slopes[j]
        self._precondition(self.residual, self.direction)
        first = now = dot(self.residual, self.direction, size)
        while now > forcing * forcing * first and products < MOST_PRODUCTS and not watch.is_over():
            self._multiply(self.direction, self.image)
            products, bend = products + 1, dot(self.direction, self.image, size)
            if not bend > 0:
                break
            add_scaled(self.step, now / bend, self.direction, size)
            add_scaled(self.residual, -now / bend, self.image, size)
            self._precondition(self.residual, self.smoothed)
            previous, now = now, dot(self.residual, self.smoothed, size)
            for j in range(size):
                self.direction[j] = self.smoothed[j] + now / previous * self.direction[j]
        return products

    cdef bint _descend(self, double slope) noexcept nogil:
        """A line search steered by the slope, which keeps its digits longer than the value does."""
        cdef double low = 0, high = INFINITY, low_slope = slope, high_slope = 0, t = 1, now
        cdef double before = self.value, rise, bend
        # Stopping short of the hinge's kink would give the same direction again.
        cdef double flatness = 0.01 if self.is_hinge else 0.1
        cdef count attempt, j, patience = 20 if self.is_hinge else 5
        for j in range(self.size):
            self.image[j] = self.ridge[j] * self.step[j]
        rise, bend = dot(self.image, self.theta, self.size), dot(self.image, self.step, self.size)
        self.aim()
        for attempt in range(MOST_PROBES):
            self.evaluate(t)
            now = self.slope + rise + t * bend
            if now <= 0 or self.value + t * (rise + t * bend / 2) <= before * (1 + 1e-13):
                if fabs(now) <= -flatness * slope or (attempt >= patience and now < 0) or -slope < 1e-20 * before:
                    self.advance(t)
                    return True
            if now < 0:
                low, low_slope = t, now
            else:
                high, high_slope = t, now
            if self.is_hinge and low < t - now / (self.bend + bend) < min(high, 4 * t):
                t -= now / (self.bend + bend)
            elif high < INFINITY:
                t = low + (high - low) * min(max(low_slope / (low_slope - high_slope), 0.1), 0.9)
            else:
                t *= min(max(1.3 * slope / (slope - now), 1.3), 4.0) if now > slope else 4.0
        self.evaluate(0)
        return False

    cdef (double, double) _measure(self) noexcept nogil:
        """The objective, and its gap if the intercepts are in balance."""
        cdef count j
        self.differentiate()
        for j in range(self.size):
            self.image[j] = self.ridge[j] * self.theta[j]
            self.slopes[j] = self.gradient[j] + self.image[j]
            self.smoothed[j] = self.slopes[j] / self.ridge[j] if self.ridge[j] > 0 else 0
        return (self.value + dot(self.image, self.theta, self.size) / 2,
                dot(self.smoothed, self.slopes, self.size) / 2)

    cdef double _stiffen(self, double old, double new) noexcept nogil:
        """Make the ridge `new` times the true one. Without that, a nearly hard margin zigzags."""
        cdef count j
        new = new if new > 1.5 else 1
        for j in range(self.size if new != old else 0):
            self.ridge[j] *= new / old
        return new

    def solve(self, theta, ridge, bint is_free, double target, bint polishes, monitor):
        """θ, the loss's gradient and the loss, at a relative gap of `target` unless progress ends."""
        cdef Watch watch = Watch(monitor)
        cdef count steps = 0, products = 0, stalls = 0
        cdef double value, gap, forcing, decrement = INFINITY, previous, left = INFINITY
        cdef double boost = 1
        cdef bint is_done = False
        self._start(theta, ridge, is_free)
        self.uses_single = self.design.single != NULL
        with nogil:
            if self.is_hinge and self.k == 1 and not dot(self.theta, self.theta, self.size):
                boost = self._stiffen(1, self.design.mean_square * self.value / (4 * self.n * self.ridge[0]))
            while True:
                value, gap = self._measure()
                if boost > 1 and (is_done or min(gap, decrement) < 0.02 * value):
                    # Where the ridge is a small part of the objective, it can fall further at once.
                    boost = self._stiffen(boost, boost / max(5.0, 0.3 * value / (value - self.value)))
                    decrement, left, is_done, stalls = INFINITY, INFINITY, False, 0
                    value, gap = self._measure()
                watch.report(min(gap, decrement) / value)
                is_done |= steps >= min(watch.most_steps, MOST_NEWTON_STEPS) or watch.is_over()
                if is_done or (gap <= target * value and (not polishes or left <= 1e-26 * value)):
                    boost = self._stiffen(boost, 1)
                    self.balance()
                    value, gap = self._measure()
                    if is_done or gap <= target * value:
                        break
                forcing = 0.3
                if polishes:
                    forcing = min(max(sqrt(min(gap, left) / value), 1e-5), 0.3)
                elif gap < 1e4 * target * value:  # Aim to land just inside the tolerance.
                    forcing = min(0.3 * sqrt(target * value / gap), 0.3)
                elif decrement < 0.01 * value:
                    forcing = 0.1
                forcing = min(forcing, 0.05) if self.is_hinge else forcing
                self._refresh(products)
                products = self._find_step(forcing, watch)
                previous, decrement = decrement, -dot(self.slopes, self.step, self.size)
                left = decrement * max(forcing * forcing, 10 * decrement / value)
                self.uses_single &= steps < 15 and products < 100 and value > 1e-6 * self.n
                stalls += decrement < 1e-13 * value and not decrement < previous / 4
                is_done = not (decrement > 0 and self._descend(-decrement)) or stalls > 1
                is_done |= products >= MOST_PRODUCTS and self.prices[min(self.level + 1, WHOLE)] == INFINITY
                steps += 1
        watch.deliver(steps)
        return self._end()
