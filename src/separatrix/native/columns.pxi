# Single coefficients of θ, each with its column of X. A table has one row of n entries a score.

DEF STRIP = 1024  # Rows of a table that stay in the cache while full columns pass by.


cdef struct Column:
    const double* values
    const int32_t* rows  # NULL if no row is left out.
    count length, home  # `home` is where its score starts in a table.


cdef inline double column_dot(const Column* x, const double* table) noexcept nogil:
    cdef const double *values = x.values, *own = table + x.home
    cdef const int32_t* rows = x.rows
    cdef double a = 0, b = 0, c = 0, d = 0
    cdef count e, whole = x.length - x.length % 4
    if rows == NULL:
        return dot(values, own, x.length)
    for e in range(0, whole, 4):
        a, b = a + values[e] * own[rows[e]], b + values[e + 1] * own[rows[e + 1]]
        c, d = c + values[e + 2] * own[rows[e + 2]], d + values[e + 3] * own[rows[e + 3]]
    for e in range(whole, x.length):
        a += values[e] * own[rows[e]]
    return (a + b) + (c + d)


cdef void add_columns(const Column* columns, count size, const double* factors, count n,
                      double* table) noexcept nogil:
    cdef const Column* x
    cdef const double* values
    cdef const int32_t* rows
    cdef double* own
    cdef double factor
    cdef count a, e, first
    cdef bint has_full = False
    for a in range(size):
        x, factor = columns + a, factors[a]
        if factor != 0 and x.rows != NULL:
            own, values, rows = table + x.home, x.values, x.rows
            for e in range(x.length):
                own[rows[e]] += factor * values[e]
        has_full |= factor != 0 and x.rows == NULL
    for first in range(0, n if has_full else 0, STRIP):
        for a in range(size):
            x = columns + a
            if factors[a] != 0 and x.rows == NULL:
                add_scaled(table + x.home + first, factors[a], x.values + first, min(STRIP, n - first))


cdef class Curvature(Scratch):
    """The loss's Hessian in each row's scores: A for one score, else diag(A) − AAᵀ/ΣA."""

    cdef count n, k
    cdef double *A, *softness  # The second is 1/ΣA.
    cdef double *roots, *lesser, *strip, *part
    cdef int64_t *cursors, *filled, *places, *members
    cdef Column* own

    def __init__(self, count n, count k, count most):
        self.n, self.k = n, k
        self.A, self.softness, self.roots = self.doubles(k * n), self.doubles(n), self.unset(k * n)
        self.strip = self.unset(GRAM_ROWS * (most + 2 * LINE))
        self.lesser = self.unset(n)
        self.places = <int64_t*>self.unset(GRAM_ROWS * most)
        self.part = self.unset(most * whole_lines(most) if k > 1 else 1)
        self.cursors, self.members = self.integers(most), self.integers(most)
        self.filled, self.own = self.integers(GRAM_ROWS), <Column*>self.unset(4 * most)

    cdef void weigh(self, double* moves, double* means) noexcept nogil:
        """moves ← the Hessian times them."""
        cdef count n = self.n, c, i
        cdef double *A, *row
        if self.k > 1:
            clear(means, n)
            for c in range(self.k):
                A, row = self.A + c * n, moves + c * n
                for i in range(n):
                    means[i] += A[i] * row[i]
            for i in range(n):
                means[i] *= self.softness[i]
        for c in range(self.k):
            A, row = self.A + c * n, moves + c * n
            for i in range(n):
                row[i] = A[i] * (row[i] - (means[i] if self.k > 1 else 0))

    cdef double thin(self, const double* leverages, double level) noexcept nogil:
        """Keep each small entry of A by chance, at a value that is right on average.

        Returns the share that stays: all, unless half would go. `level` is relative to the mean, weighed by leverage.
        """
        cdef count n = self.n, c, i, kept = 0
        cdef double total = 0, owed = 0.5, chance
        cdef double *A = self.A, *top = self.roots, *others = self.lesser
        for c in range(self.k):
            for i in range(n):
                chance = A[c * n + i] * (1 - A[c * n + i] * self.softness[i] if self.k > 1 else 1)
                total += chance * min(leverages[i], 1.0)
        level, total = level * total / (self.k * n), 0
        for c in range(self.k):
            for i in range(n):
                total += min(A[c * n + i] * max(leverages[i], 1.0) / level, 1.0)
        if not total < 0.5 * self.k * n:
            return 1
        for i in range(n if self.k > 1 else 0):
            top[i] = others[i] = 0
        for c in range(self.k):
            for i in range(n):
                chance = A[c * n + i] * max(leverages[i], 1.0) / level
                if chance < 1 and (self.k == 1 or A[c * n + i] * self.softness[i] < 0.02):
                    owed += chance
                    A[c * n + i], owed = (A[c * n + i] / chance, owed - 1) if owed >= 1 else (0.0, owed)
                if self.k > 1:
                    top[i], others[i] = top[i] + A[c * n + i], others[i] + (A[c * n + i] > 0)
        for c in range(self.k):
            for i in range(n):
                if self.k > 1:  # One class alone has no curvature.
                    A[c * n + i] = A[c * n + i] if others[i] > 1 else 0
                    self.softness[i] = 1 / top[i] if others[i] > 1 else 0
                kept += A[c * n + i] > 0
        return kept / <double>(self.k * n)

    cdef double diagonal(self, const Column* x) noexcept nogil:
        cdef const double* A = self.A + x.home
        cdef double total = 0, lost = 0, term
        cdef count e, i
        for e in range(x.length):
            i = e if x.rows == NULL else x.rows[e]
            term = A[i] * x.values[e] * x.values[e]
            total += term
            if self.k > 1:
                lost += term * A[i] * self.softness[i]
        return max(total - lost, 1e-14 * total)

    cdef void _add_full(self, const Column* columns, count size, double* out, count ld) noexcept nogil:
        cdef count first, length, a, e, i, width = whole_lines(size) | LINE  # Spares the cache's sets.
        cdef const Column* x
        cdef const double* roots
        for first in range(0, self.n, GRAM_ROWS):
            length = min(GRAM_ROWS, self.n - first)
            clear(self.strip, length * width)
            for a in range(size):
                x, e = columns + a, self.cursors[a]
                roots = self.roots + x.home
                for i in range(first, first + length if x.rows == NULL else 0):
                    self.strip[(i - first) * width + a] = roots[i] * x.values[i]
                while x.rows != NULL and e < x.length and (i := x.rows[e]) < first + length:
                    self.strip[(i - first) * width + a], e = roots[i] * x.values[e], e + 1
                self.cursors[a] = e
            add_gram(out, ld, 1, self.strip, width, length, size)

    cdef void _add_sparse(self, const Column* columns, count size, double* out, count ld) noexcept nogil:
        cdef count first, last, a, e, f, i
        cdef const Column* x
        cdef const int64_t* places
        cdef const double* values
        cdef double *row, value
        for first in range(0, self.n, GRAM_ROWS):
            last = min(first + GRAM_ROWS, self.n)
            memset(self.filled, 0, GRAM_ROWS * sizeof(int64_t))
            for a in range(size):
                x, e = columns + a, self.cursors[a]
                while e < x.length and (i := e if x.rows == NULL else x.rows[e]) < last:
                    f = (i - first) * size + self.filled[i - first]
                    self.strip[f], self.places[f] = self.roots[x.home + i] * x.values[e], a
                    self.filled[i - first] += 1
                    e += 1
                self.cursors[a] = e
            for i in range(last - first):
                values, places = self.strip + i * size, self.places + i * size
                for e in range(self.filled[i]):
                    row, value = out + places[e] * ld, values[e]
                    for f in range(e, self.filled[i]):
                        row[places[f]] += value * values[f]

    cdef void _gram(self, const Column* columns, count size, double* out, count ld) noexcept nogil:
        cdef count a, entries = 0
        for a in range(size):
            self.cursors[a], entries = 0, entries + columns[a].length
        clear(out, size * ld)
        if 6 * entries > size * self.n:
            self._add_full(columns, size, out, ld)
        else:
            self._add_sparse(columns, size, out, ld)

    cdef void form(self, const Column* columns, count size, double* H) noexcept nogil:
        """The Hessian among at most `most` coefficients, in rows of whole cache lines."""
        cdef count n = self.n, ld = whole_lines(size), c, i, a, b, own
        cdef double total
        for c in range(self.k):
            for i in range(n):
                total = self.A[c * n + i]
                self.roots[c * n + i] = total * sqrt(self.softness[i]) if self.k > 1 else sqrt(total)
        self._gram(columns, size, H, ld)
        if self.k > 1:
            for i in range(size * ld):
                H[i] = -H[i]
            clear(self.lesser, n)
            for c in range(self.k):
                for i in range(n):
                    self.lesser[i] += self.A[c * n + i] if self.A[c * n + i] * self.softness[i] < 0.9 else 0
            for c in range(self.k):  # Within a score, p − p² would lose its digits.
                for i in range(n):
                    total = self.A[c * n + i] * self.softness[i]
                    total = self.A[c * n + i] * (1 - total) if total < 0.9 else total * self.lesser[i]
                    self.roots[c * n + i] = sqrt(total)
                own = 0
                for a in range(size):
                    if columns[a].home == c * n:
                        self.own[own], self.members[own], own = columns[a], a, own + 1
                self._gram(self.own, own, self.part, ld)
                for a in range(own):
                    for b in range(a, own):
                        H[self.members[a] * ld + self.members[b]] = self.part[a * ld + b]
        mirror(H, ld, size)
        for a in range(size):
            H[a * ld + a] = H[a * ld + a] * (1 + 1e-11) + 1e-100


def take_columns(const double[:, ::1] X, const int64_t[::1] columns, const double[::1] shares,
                 const double[::1] scale, double[:, ::1] out, double[::1] centre):
    """Row a of `out` becomes the column `columns[a]`, less its mean by `shares`, over its scale."""
    cdef count n = X.shape[0], size = columns.shape[0], first, a, i
    cdef double mean, factor
    require(within(columns, X.shape[1]) and shares.shape[0] == out.shape[1] == n)
    require(scale.shape[0] == centre.shape[0] == size <= out.shape[0])
    with nogil:
        for first in range(0, n, 2 * LINE):
            for a in range(size):
                for i in range(first, min(first + 2 * LINE, n)):
                    out[a, i] = X[i, columns[a]]
        for a in range(size):
            centre[a] = mean = dot(&out[a, 0], &shares[0], n)
            factor = 1 / scale[a]
            for i in range(n):
                out[a, i] = (out[a, i] - mean) * factor


def weigh_gradients(const double[:, :, :] gradients, const double[:, ::1] weights, double[:, ::1] out):
    """out[t, c·width + j] = gradients[t, c, j] times weights[0, j], or if negative, −weights[1, j]."""
    cdef count t, c, j, k = gradients.shape[1], width = gradients.shape[2], first
    cdef double g
    require(out.shape[0] == gradients.shape[0] and out.shape[1] == k * width)
    require(weights.shape[0] == 2 and weights.shape[1] == width)
    with nogil:
        for first in range(0, width, 64):
            for t in range(out.shape[0]):
                for c in range(k):
                    for j in range(first, min(first + 64, width)):
                        g = gradients[t, c, j]
                        out[t, c * width + j] = max(g * weights[0, j], -g * weights[1, j])
