# Symmetric systems. A matrix is its upper triangle, in rows of whole cache lines.

cdef void add_gram(double* out, count ld, double factor, const double* A, count lda,
                   count rows, count size) noexcept nogil:
    """out += factor·AᵀA. Each row of A has zeros up to a whole cache line."""
    cdef count first, width = whole_lines(size)
    for first in range(0, size, 3 * LINE):
        add_product(out + first * ld + first, ld, factor, A + first, 1, lda, A + first, lda, LINE,
                    min(3 * LINE, size - first), width - first, rows)


cdef void mirror(double* A, count ld, count size) noexcept nogil:
    cdef count i, j
    for i in range(size):
        for j in range(i):
            A[i * ld + j] = A[j * ld + i]


cdef void factorize(double* A, count ld, count size, double nudge) noexcept nogil:
    """Cholesky's U, with UᵀU = A once its diagonal has grown by the share `nudge`.

    A direction whose pivot is lost in rounding is held still.
    """
    cdef count first, last, i, j
    cdef double[LINE] floors
    cdef double scale
    cdef double* row
    for first in range(0, size, LINE):
        last = min(first + LINE, size)
        for i in range(first, last):
            floors[i - first] = 0.1 * nudge * fabs(A[i * ld + i])
            A[i * ld + i] *= 1 + nudge
        add_product(A + first * ld + first, ld, -1, A + first, 1, ld, A + first, ld, LINE,
                    last - first, whole_lines(size) - first, first)
        for i in range(first, last):
            row = A + i * ld
            for j in range(first, i):
                add_scaled(row + first, -A[j * ld + i], A + j * ld + first, whole_lines(size) - first)
            scale = 1 / sqrt(row[i]) if row[i] > floors[i - first] else 0
            for j in range(first, whole_lines(size)):
                row[j] = row[j] * scale if j >= i else 0
            if scale == 0:
                row[i] = INFINITY


cdef void solve_factored(const double* U, count ld, count size, double* b) noexcept nogil:
    cdef count i
    for i in range(size):
        b[i] /= U[i * ld + i]
        add_scaled(b + i + 1, -b[i], U + i * ld + i + 1, size - i - 1)
    for i in range(size - 1, -1, -1):
        b[i] = (b[i] - dot(U + i * ld + i + 1, b + i + 1, size - i - 1)) / U[i * ld + i]


cdef void hold_still(double* U, count ld, count size, count held) noexcept nogil:
    """Take one variable out of a factor: rotations fold its row into those below."""
    cdef double* spare = U + held * ld
    cdef double* row
    cdef double length, cosine, sine
    cdef count i, j
    for i in range(held + 1, size):
        row = U + i * ld
        if spare[i] != 0 and row[i] < INFINITY:
            length = hypot(row[i], spare[i])
            cosine, sine, row[i] = row[i] / length, spare[i] / length, length
            for j in range(i + 1, size):
                row[j], spare[j] = cosine * row[j] + sine * spare[j], cosine * spare[j] - sine * row[j]
        spare[i] = 0
    spare[held] = INFINITY


cdef class BoxedNewton(Scratch):
    """Lowers xᵀHx/2 within a box by Newton steps, holding each variable that reaches a bound.

    The caller fills H, x, the bounds and the gradient at x. H may be singular.
    """

    cdef double *H, *U, *x, *low, *high, *gradient, *step, *image
    cdef count most

    def __init__(self, count most):
        self.most = most
        self.H, self.U = self.unset(most * whole_lines(most)), self.unset(most * whole_lines(most))
        self.x = self.unset(6 * most)
        self.low, self.high, self.gradient = self.x + most, self.x + 2 * most, self.x + 3 * most
        self.step, self.image = self.x + 4 * most, self.x + 5 * most

    cdef void _keep_sum(self, count size, count ld) noexcept nogil:
        cdef double total = 0, unit = 0
        cdef count i, repeat
        for i in range(size):
            self.image[i] = 1
        solve_factored(self.U, ld, size, self.image)
        for repeat in range(2):  # The first pass may cancel many digits.
            total = unit = 0
            for i in range(size):
                total, unit = total + self.step[i], unit + self.image[i]
            add_scaled(self.step, -total / unit if unit > 0 else 0, self.image, size)

    cdef double minimize(self, count size, bint keeps_sum, count most_steps) noexcept nogil:
        """Returns the multiplications that it took."""
        cdef count i, steps, blocker, ld = whole_lines(size), live = size
        cdef double t, room, slope, bend, level
        for i in range(size):
            clear(self.H + i * ld + size, ld - size)
        copy(self.U, self.H, size * ld)
        factorize(self.U, ld, size, 1e-12)
        for steps in range(most_steps):
            level = 0
            for i in range(size if keeps_sum else 0):  # A common part would swamp the rest.
                level = self.gradient[i] if self.U[i * ld + i] < INFINITY else level
            for i in range(size):
                self.gradient[i] -= level
                self.step[i] = -self.gradient[i]
            solve_factored(self.U, ld, size, self.step)
            if keeps_sum:
                self._keep_sum(size, ld)
            clear(self.image, size)
            add_dots(self.image, 0, self.step, 0, self.H, ld, 1, size, size)
            slope, bend = dot(self.gradient, self.step, size), dot(self.image, self.step, size)
            if not slope < 0 or live <= keeps_sum:
                break
            t, blocker = min(-slope / bend, 1.0) if bend > 0 else 1.0, -1
            for i in range(size):
                room = (self.high[i] if self.step[i] > 0 else self.low[i]) - self.x[i]
                if self.step[i] != 0 and room / self.step[i] < t:
                    t, blocker = room / self.step[i], i
            for i in range(size):
                self.x[i] = min(max(self.x[i] + t * self.step[i], self.low[i]), self.high[i])
            if blocker < 0:
                break
            add_scaled(self.gradient, t, self.image, size)
            self.x[blocker] = self.high[blocker] if self.step[blocker] > 0 else self.low[blocker]
            hold_still(self.U, ld, size, blocker)
            live -= 1
        return size * size * (size / 6.0 + 15.0 * (steps + 1))


def solve_packed(const real[:, ::1] factors, real[:, ::1] B):
    """B[c] = (L·Lᵀ)⁻¹·B[c], where factors[c] holds the rows of L's triangle end to end."""
    cdef count c, i, size = B.shape[1]
    cdef const real* row
    cdef real* b
    require(factors.shape[0] == B.shape[0] and factors.shape[1] == size * (size + 1) // 2)
    with nogil:
        for c in range(B.shape[0]):
            b = &B[c, 0]
            for i in range(size):
                row = &factors[c, i * (i + 1) // 2]
                b[i] = (b[i] - dot(b, row, i)) / row[i]
            for i in range(size - 1, -1, -1):
                row = &factors[c, i * (i + 1) // 2]
                b[i] /= row[i]
                add_scaled(b, -b[i], row, i)
