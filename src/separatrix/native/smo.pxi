# The inner loops of SMO. β = yα lies in [low, high], and g = y − Kβ.

DEF PLACES = 0xFFFF  # Non-negative floats sort as their bits do; the last few carry the place.


cdef struct Dual:
    count size, steps
    count riser  # A point that can rise, if any can.
    double floor  # The least curvature that a pair is granted.
    double *beta, *g, *low, *high, *diagonal
    double *can_rise, *can_fall  # 0 or −∞, which mask without branches.
    int64_t* slots  # Where each point's kernel row is, or −1.


cdef inline void note_bounds(Dual* dual, count i) noexcept nogil:
    dual.can_rise[i] = 0.0 if dual.beta[i] < dual.high[i] else -INFINITY
    dual.can_fall[i] = 0.0 if dual.beta[i] > dual.low[i] else -INFINITY
    dual.riser = i if dual.beta[i] < dual.high[i] else dual.riser


cdef void begin(Dual* dual) noexcept nogil:
    cdef count i
    dual.floor, dual.riser = 1e-300, 0
    for i in range(dual.size):
        note_bounds(dual, i)
        dual.floor = max(dual.floor, 1e-13 * fabs(dual.diagonal[i]))


cdef count step_pairs(Dual* dual, const real* K, double tolerance, count last_step) noexcept nogil:
    """Optimise pairs, chosen by their second-order gain, until none violates by `tolerance`.

    Returns a point whose kernel row is needed to go on, or −1 at the end.
    """
    cdef double *g = dual.g, *beta = dual.beta
    cdef const double* can_rise = dual.can_rise
    cdef const double* can_fall = dual.can_fall
    cdef const double* diagonal = dual.diagonal
    cdef const real* row
    cdef const real* other
    cdef count size = dual.size, i, j, t
    cdef int64_t best = 0, widest
    cdef double level = g[dual.riser], floor = dual.floor, top, own, difference, length, rise, fall
    for t in range(size):
        best = max(best, bits_of(max(g[t] + can_rise[t] - level, 0.0)) & ~PLACES | t)
    while dual.steps < last_step:
        i = best & PLACES if best > PLACES else dual.riser
        if dual.slots[i] < 0:
            return i
        top, own, row = g[i] + can_rise[i], diagonal[i], K + dual.slots[i] * size
        best = widest = 0
        for t in range(size):
            difference = max(top - g[t] + can_fall[t], 0.0)
            widest = max(widest, bits_of(difference))
            difference *= difference / max(own + diagonal[t] - 2 * row[t], floor)
            best = max(best, bits_of(difference) & ~PLACES | t)
        j = best & PLACES
        if not double_of(widest) > tolerance or best <= PLACES:
            break
        if dual.slots[j] < 0:
            return j
        rise, fall = dual.high[i] - beta[i], beta[j] - dual.low[j]
        length = min((top - g[j]) / max(own + diagonal[j] - 2 * row[j], floor), rise, fall)
        beta[i] = dual.high[i] if length >= rise * (1 - 1e-14) else beta[i] + length
        beta[j] = dual.low[j] if length >= fall * (1 - 1e-14) else beta[j] - length
        note_bounds(dual, i)
        note_bounds(dual, j)
        other, best = K + dual.slots[j] * size, 0
        level = g[dual.riser] - length * (<double>row[dual.riser] - other[dual.riser])
        for t in range(size):
            g[t] -= length * (<double>row[t] - other[t])
            best = max(best, bits_of(max(g[t] + can_rise[t] - level, 0.0)) & ~PLACES | t)
        dual.steps += 1
    return -1


def solve_pairs(const real[:, ::1] K, double[::1] beta, double[::1] g, double[::1] low,
                double[::1] high, double tolerance, count most_steps):
    """SMO within one working set, in place. Returns the number of steps."""
    cdef count i, size = beta.shape[0]
    cdef Scratch scratch = Scratch()
    require(K.shape[0] == K.shape[1] == g.shape[0] == low.shape[0] == high.shape[0] == size)
    require(0 < size <= PLACES)
    cdef Dual dual = Dual(size, 0, 0, 0, &beta[0], &g[0], &low[0], &high[0], scratch.doubles(size),
                          scratch.doubles(size), scratch.doubles(size), scratch.integers(size))
    with nogil:
        for i in range(size):
            dual.diagonal[i], dual.slots[i] = K[i, i], i
        begin(&dual)
        step_pairs(&dual, &K[0, 0], tolerance, most_steps)
    return dual.steps


def subtract_rows(const real[:, ::1] rows, const int64_t[::1] slots, const double[::1] weights,
                  count start, double[::1] g):
    """g −= Σ weight·row, over the columns from `start` that g covers."""
    cdef count last = slots.shape[0] - 1, h, i, t
    cdef double[4] w
    cdef const real* r[4]
    require(weights.shape[0] == slots.shape[0] and within(slots, rows.shape[0]))
    require(0 <= start <= rows.shape[1] - g.shape[0])
    with nogil:
        for h in range(0, slots.shape[0], 4):  # Four rows share each visit to g.
            for i in range(4):
                w[i], r[i] = weights[h + i] if h + i <= last else 0, &rows[slots[min(h + i, last)], start]
            for t in range(g.shape[0]):
                g[t] -= w[0] * r[0][t] + w[1] * r[1][t] + w[2] * r[2][t] + w[3] * r[3][t]


def gather(const real[:, ::1] rows, const int64_t[::1] slots, const int64_t[::1] columns,
           const int64_t[::1] places, const int64_t[::1] mirrored, real[:, ::1] out):
    """out[places] = rows[slots][:, columns], and the `mirrored` rows of out by symmetry."""
    cdef count a, b, first, n = slots.shape[0], size = columns.shape[0]
    cdef const real* row
    cdef const real* ahead
    cdef real* target
    require(places.shape[0] == n and out.shape[0] == out.shape[1] == size)
    require(within(slots, rows.shape[0]) and within(columns, rows.shape[1]))
    require(within(places, size) and within(mirrored, size))
    with nogil:
        for a in range(n):
            row, ahead = &rows[slots[a], 0], &rows[slots[min(a + 1, n - 1)], 0]
            target = &out[places[a], 0]
            for b in range(size):
                prefetch(ahead + columns[b])
                target[b] = row[columns[b]]
        for first in range(0, n, 16):
            for b in range(mirrored.shape[0]):
                for a in range(first, min(first + 16, n)):
                    out[mirrored[b], places[a]] = out[places[a], mirrored[b]]


def place(const real[:, ::1] values, const int64_t[::1] rows, const int64_t[::1] columns,
          real[:, ::1] out):
    cdef count a, b
    require(values.shape[0] == rows.shape[0] and values.shape[1] == columns.shape[0])
    require(within(rows, out.shape[0]) and within(columns, out.shape[1]))
    with nogil:
        for a in range(rows.shape[0]):
            for b in range(columns.shape[0]):
                out[rows[a], columns[b]] = values[a, b]


def compress(real[:, ::1] rows, const int64_t[::1] slots, const int64_t[::1] columns):
    """Pack some rows and columns at the front of their memory. Both lists must be increasing."""
    cdef count a, b, size = columns.shape[0]
    cdef real* flat = &rows[0, 0]
    require(within(slots, rows.shape[0]) and within(columns, rows.shape[1]))
    require(slots.shape[0] <= rows.shape[0] and size <= rows.shape[1])
    with nogil:
        for a in range(slots.shape[0]):
            for b in range(size):
                flat[a * size + b] = rows[slots[a], columns[b]]
