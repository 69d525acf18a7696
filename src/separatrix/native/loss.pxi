# A loss on rows in memory, for the solvers that take a problem whole.
# θ has one row a score, of `width` entries: the columns, the intercept, then zeros.

DEF GRAM_ROWS = 128
DEF LEAST_SINGLE_ENTRIES = 50_000


cdef class Design(Scratch):
    """The rows as (x − centre, one). Dense rows are copied, and centred if the intercept is free."""

    cdef Rows rows
    cdef count n, d, width, tile
    cdef double one, cost  # The multiplications in one pass, at the speed of a matrix product.
    cdef double mean_square
    cdef double *X, *centre
    cdef double* leverages  # ‖x‖² in columns of equal size, so that a rare feature counts.
    cdef float* single  # A second copy for Hessian products, or NULL.
    cdef count single_width

    def __init__(self, Rows rows not None, bint has_intercept, bint is_free, bint in_single):
        cdef const double* data = <const double*>rows.data
        cdef count n = rows.n, d = rows.d, width = whole_lines(d + 1), i, j
        cdef double* x
        cdef double *columns = self.doubles(2 * width), *room = columns + width
        require(rows.itemsize == 8 and n > 0)
        self.rows, self.n, self.d, self.width, self.one = rows, n, d, width, has_intercept
        self.centre, self.leverages = self.doubles(width), self.unset(n)
        if rows.indptr != NULL:
            self.tile, self.cost = 1024, 25.0 * (rows.entries + 4 * n + d)
        else:
            self.X, self.cost = self.unset(n * width), 2.0 * n * (width + 16)
            self.tile = max(4096 // width // 16 * 16, 32)
        with nogil:
            for i in range(n if is_free and self.X else 0):
                add_scaled(self.centre, 1.0 / n, data + i * d, d)
            for i in range(n):
                if self.X != NULL:
                    x = self.X + i * width
                    clear(x + width - LINE, LINE)
                    for j in range(d):
                        x[j] = data[i * d + j] - self.centre[j]
                    x[d] = self.one
                self.add_squares(i, 1.0 / n, columns)
            for j in range(d + 1):
                self.mean_square += columns[j]
                columns[j] = 1 / (columns[j] + 1e-300)
            for i in range(n):
                self.leverages[i] = self._leverage(i, columns, room)
        if in_single and self.X and n * width >= LEAST_SINGLE_ENTRIES and d >= 16 and self.mean_square < 1e10:
            self.single_width = (width + 15) // 16 * 16
            self.single = <float*>self.doubles(n * self.single_width // 2)
            with nogil:
                for i in range(n):
                    for j in range(width):
                        self.single[i * self.single_width + j] = self.X[i * width + j]

    cdef double _leverage(self, count i, const double* inverses, double* room) noexcept nogil:
        cdef const double* x = <const double*>self.rows.data if self.X == NULL else self.X + i * self.width
        cdef double total = 1
        cdef count j
        if self.X != NULL:
            for j in range(self.width):
                room[j] = x[j] * x[j]
            return dot(room, inverses, self.width)
        for j in range(self.rows.indptr[i], self.rows.indptr[i + 1]):
            total += x[j] * x[j] * inverses[self.rows.indices[j]]
        return total

    cdef void times(self, const double* V, count k, count first, count size, double* out,
                    count ld) noexcept nogil:
        """out = V·Xᵀ, over `size` rows from the `first`."""
        cdef count c, i
        for c in range(k):
            clear(out + c * ld, size)
            for i in range(size if self.X == NULL else 0):
                out[c * ld + i] = row_times(self.rows, first + i, V + c * self.width)
                out[c * ld + i] += self.one * V[c * self.width + self.d]
        if self.X != NULL:
            add_dots(out, ld, V, self.width, self.X + first * self.width, self.width, k, size, self.width)

    cdef void add_sums(self, const double* U, count ld, count k, count first, count size,
                       double* out) noexcept nogil:
        """out += U·X, over the same rows."""
        cdef count c, i, width = self.width
        if self.X != NULL:
            add_product(out, width, 1, U, ld, 1, self.X + first * width, width, LINE, k, width, size)
            return
        for c in range(k):
            for i in range(size):
                if U[c * ld + i] != 0:
                    add_row(self.rows, first + i, U[c * ld + i], out + c * width)
                    out[c * width + self.d] += self.one * U[c * ld + i]

    cdef void add_squares(self, count i, double weight, double* out) noexcept nogil:
        cdef const double* x = <const double*>self.rows.data if self.X == NULL else self.X + i * self.width
        cdef count j
        if self.X != NULL:
            for j in range(self.width):
                out[j] += weight * x[j] * x[j]
            return
        for j in range(self.rows.indptr[i], self.rows.indptr[i + 1]):
            out[self.rows.indices[j]] += weight * x[j] * x[j]
        out[self.d] += weight * self.one

    cdef void add_gram(self, const int64_t* chosen, const double* weights, count size, double* out,
                       double* room) noexcept nogil:
        """out += Σ weight·xxᵀ over some rows. `room` holds GRAM_ROWS rows."""
        cdef count first, i, j, width = self.width
        cdef const double* x = <const double*>self.rows.data
        cdef double root
        for i in range(size if self.X == NULL else 0):
            add_row_square(self.rows, chosen[i], x, weights[i], self.one, out, width)
        for first in range(0, 0 if self.X == NULL else size, GRAM_ROWS):
            for i in range(min(GRAM_ROWS, size - first)):
                x, root = self.X + chosen[first + i] * width, sqrt(weights[first + i])
                for j in range(width):
                    room[i * width + j] = root * x[j]
            add_gram(out, width, 1, room, width, min(GRAM_ROWS, size - first), self.d + 1)


cdef inline count project(double* u, count k, count own, double bound) noexcept nogil:
    """Move u to the nearest point that sums to zero, with u[own] ≥ −bound and the rest ≥ 0.

    Returns how many entries lie above their limits.
    """
    cdef double level = u[own], total, top = u[own], given = u[own]
    cdef count c, free, before = k + 1
    cdef bint is_held = False
    for c in range(k):
        top = max(top, u[c])
    if not top > given:
        clear(u, k)
        return 0
    while True:  # The level only rises, so entries only leave (Michelot, 1986).
        u[own], total, free = -INFINITY, -bound if is_held else given, not is_held
        for c in range(k):
            total, free = total + (u[c] if u[c] > level else 0), free + (u[c] > level)
        if free >= before or free == 0:
            break
        level, before = max(total / free, level), free
        if given - level <= -bound and not is_held:
            is_held, before = True, k + 1
    total = 0
    for c in range(k):
        u[c] = max(u[c] - level, 0.0)
        total += u[c]
    u[own] = -bound if is_held else -total
    return free


cdef class Loss(Scratch):
    """The softmax loss of k scores, or the squared hinge of one, along lines through θ.

    The hinge of several scores is Crammer and Singer's, smoothed: see `smooth`.
    """

    cdef Design design
    cdef count n, k, width, size
    cdef bint is_hinge, is_free
    cdef const int64_t[::1] labels
    cdef const double[::1] weights
    cdef double value, slope, bend  # Along the step. Only the hinge has its bend found.
    cdef double *theta, *gradient, *step, *ridge  # The gradient is of the loss alone.
    cdef double *Z, *moves, *R, *sums  # Scores, their change along the step, and the loss's slope in them.
    cdef double* h  # Each row's weighted curvature for one score, and its probabilities for several.
    cdef double *work, *small
    cdef const double* stiffness  # With several scores, a row's Hessian is this times diag(h) − hhᵀ.
    cdef const double[:, ::1] offsets
    cdef double bound

    def __init__(self, Design design not None, labels, weights, count k, bint is_hinge=False):
        cdef count n = design.n, size = k * design.width
        self.labels, self.weights = np.array(labels, np.int64), np.ascontiguousarray(weights)
        require(len(labels) == len(weights) == n and within(self.labels, max(k, 2)))
        require(k > 0)
        self.design, self.is_hinge = design, is_hinge
        self.n, self.k, self.width, self.size = n, k, design.width, size
        self.theta = self.doubles(4 * size)
        self.gradient, self.step, self.ridge = self.theta + size, self.theta + 2 * size, self.theta + 3 * size
        self.Z, self.moves, self.R = self.unset(k * n), self.doubles(k * n), self.unset(k * n)
        self.h, self.work = self.unset(k * n), self.unset((k + 1) * design.tile)
        self.sums, self.small = self.doubles(2 * k), self.unset((k + 1) * whole_lines(k))
        self.stiffness = &self.weights[0]
        if is_hinge and k > 1:
            self.stiffness, self.offsets = self.doubles(n), np.zeros((k, n))

    def smooth(self, const double[:, ::1] offsets, double bound):
        """A row's loss becomes the largest r·u − r·r/2 over the r of `project`: u = scores + offsets."""
        require(offsets.shape[0] == self.k and offsets.shape[1] == self.n)
        self.offsets, self.bound = offsets, bound

    cdef void _evaluate_joint(self, double t) noexcept nogil:
        cdef count n = self.n, k = self.k, i, c, free, own
        cdef double *u = self.small, *r = self.small + k
        cdef double w, move, total
        self.value = self.slope = self.bend = 0
        for i in range(n):
            for c in range(k):
                r[c] = u[c] = self.Z[c * n + i] + t * self.moves[c * n + i] + self.offsets[c, i]
            own, w, total = self.labels[i], self.weights[i], 0
            free = project(r, k, own, self.bound)
            for c in range(k):
                self.R[c * n + i] = r[c]
            for c in range(k if free else 0):
                move = self.moves[c * n + i]
                self.value += w * r[c] * (u[c] - u[own] - r[c] / 2)
                self.slope += w * r[c] * move
                if r[c] > (-self.bound if c == own else 0):
                    total, self.bend = total + move, self.bend + w * move * move
            self.bend -= w * total * total / max(free, 1)

    cdef void _curve_joint(self) noexcept nogil:
        cdef double* counts = <double*>self.stiffness
        cdef count n = self.n, i, c
        clear(counts, n)
        for c in range(self.k):
            for i in range(n):
                self.h[c * n + i] = self.R[c * n + i] > (-self.bound if c == self.labels[i] else 0)
                counts[i] += self.h[c * n + i]
        for c in range(self.k):
            for i in range(n):
                self.h[c * n + i] /= max(counts[i], 1.0)
        for i in range(n):
            counts[i] *= self.weights[i]

    cdef int _start(self, const double[:, :] theta, const double[::1] ridge, bint is_free) except -1:
        """Takes θ with one column a score, for the rows as they were given."""
        cdef count d = self.design.d, c, j
        cdef double* row
        require(theta.shape[0] == ridge.shape[0] == d + 1 and theta.shape[1] == self.k)
        self.is_free = is_free
        with nogil:
            for c in range(self.k):
                row = self.theta + c * self.width
                for j in range(d + 1):
                    row[j], self.ridge[c * self.width + j] = theta[j, c], ridge[j]
                row[d] += dot(row, self.design.centre, d)
            self.design.times(self.theta, self.k, 0, self.n, self.Z, self.n)
            clear(self.moves, self.k * self.n)
            self.evaluate(0)
        return 0

    cdef tuple _end(self):
        """θ and the loss's gradient, for the rows as they were given; and the loss."""
        cdef count d = self.design.d, c, j
        cdef double[:, ::1] theta = np.empty((d + 1, self.k)), gradient = np.empty((d + 1, self.k))
        cdef const double* centre = self.design.centre
        for c in range(self.k):
            for j in range(d + 1):
                theta[j, c] = self.theta[c * self.width + j]
                gradient[j, c] = self.gradient[c * self.width + j] + centre[j] * self.sums[c]
            theta[d, c] -= dot(self.theta + c * self.width, centre, d)
        return theta.base, gradient.base, self.value

    def residuals(self):
        cdef double[::1] out = np.empty(self.k * self.n)
        copy(&out[0], self.R, self.k * self.n)
        return out.base

    cdef void evaluate(self, double t) noexcept nogil:
        """The value, the slope and R at θ + t·step."""
        cdef const double* w = &self.weights[0]
        cdef const int64_t* labels = &self.labels[0]
        cdef double *R = self.R, *h = self.h
        cdef double sign
        cdef count i, n = self.n
        if not self.is_hinge:
            self.value, self.slope = softmax_loss(self.Z, self.moves, t, labels, w, self.k, n, R, self.sums)
            return
        if self.k > 1:
            self._evaluate_joint(t)
            return
        for i in range(n):
            sign = 1.0 if labels[i] else -1.0
            R[i] = -2 * sign * max(1 - sign * (self.Z[i] + t * self.moves[i]), 0.0)
            h[i] = w[i] * R[i]
        self.value, self.slope, self.sums[0] = dot(h, R, n) / 4, dot(h, self.moves, n), dot(w, R, n)
        for i in range(n):
            h[i] = 2 * w[i] * self.moves[i] if R[i] != 0 else 0
        self.bend = dot(h, self.moves, n)

    cdef void aim(self) noexcept nogil:
        self.design.times(self.step, self.k, 0, self.n, self.moves, self.n)

    cdef void advance(self, double t) noexcept nogil:
        add_scaled(self.theta, t, self.step, self.size)
        add_scaled(self.Z, t, self.moves, self.k * self.n)

    cdef void differentiate(self) noexcept nogil:
        cdef count first = 0, size, c, i, tile = self.design.tile
        cdef const double* w = &self.weights[0]
        clear(self.gradient, self.size)
        while first < self.n:
            size = min(tile, self.n - first)
            for c in range(self.k):
                for i in range(size):
                    self.work[c * tile + i] = w[first + i] * self.R[c * self.n + first + i]
            self.design.add_sums(self.work, tile, self.k, first, size, self.gradient)
            first += size

    cdef void curve(self) noexcept nogil:
        """Set h. Probabilities too small to count become zero, since subnormal products are slow."""
        cdef const double* w = &self.weights[0]
        cdef const double* R = self.R
        cdef double* h = self.h
        cdef count i, n = self.n
        if self.is_hinge and self.k > 1:
            self._curve_joint()
        elif self.is_hinge:
            for i in range(n):
                h[i] = 2 * w[i] if R[i] != 0 else 0
        elif self.k == 1:
            for i in range(n):
                h[i] = w[i] * fabs(R[i]) * (1 - fabs(R[i])) if fabs(R[i]) > 1e-60 else 0
        else:
            for i in range(self.k * n):
                h[i] = R[i] if fabs(R[i]) > 1e-60 else 0
            for i in range(n):
                h[self.labels[i] * n + i] += 1

    cdef void balance(self) noexcept nogil:
        """Newton steps on the intercepts alone, which make the residuals a feasible dual point."""
        cdef count k = self.k, n = self.n, ld = whole_lines(k), free = max(k - 1, 1), repeat, c, i
        cdef double *H = self.small, *shift = self.small + k * ld
        cdef const double* w = &self.weights[0]
        cdef double size, previous = INFINITY, mean
        for repeat in range(8 if self.is_free else 0):
            size = sqrt(dot(self.sums, self.sums, k))
            if not 1e-15 * self.value < size < previous / 2:
                break
            if repeat == 0 or k == 1:
                self.curve()
                clear(H, k * ld)
                for c in range(k):
                    for i in range(n):
                        self.moves[c * n + i] = -w[i] * self.h[c * n + i] if k > 1 else 1
                add_dots(H, ld, self.moves, n, self.h, n, free, free, n)
                for c in range(k if k > 1 else 0):
                    H[c * ld + c] = self.sums[k + c]
                factorize(H, ld, free, 1e-14)
            previous, mean = size, 0
            for c in range(k):
                shift[c] = -self.sums[c] if c < free else 0
            solve_factored(H, ld, free, shift)
            for c in range(k if k > 1 else 0):
                mean += shift[c] / k
            for c in range(k):
                shift[c] = min(max(shift[c] - mean, -0.5), 0.5)
                self.theta[c * self.width + self.design.d] += shift[c]
                for i in range(n):
                    self.Z[c * n + i] += shift[c]
            self.evaluate(0)
