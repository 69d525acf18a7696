"""The dual of softmax regression with a ridge, by coordinate ascent in float32.

After Shalev-Shwartz and Zhang (JMLR 2013). A visit solves for one row's residuals R = P − Y, and
keeps W = −C·(X − centre)ᵀ·diag(weight)·R. The intercepts b are the multipliers of Σ weight·R = 0,
in an augmented Lagrangian with the weights ρ.
"""

from collections import namedtuple

import numpy as np

from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t, uint64_t

from separatrix.native.exponential cimport exp_double, exp_single, logarithm1p
from separatrix.native.rows cimport Matrix, Rows, rows_of
from separatrix.native.scratch cimport Scratch, require, within
from separatrix.native.team cimport Part, PerPart, Span, Task, Team, share_of
from separatrix.native.vectors cimport (
    LINE,
    SINGLE_LINE,
    add_dots,
    add_product,
    add_scaled,
    clear,
    dot,
    intp,
    padded,
    prefetch,
    round_up,
    shuffle,
    single_bits_of,
    single_of,
)
from separatrix.native.watch cimport Watch

cdef enum:
    MOST_VISITS = 30  # To one row in a sweep.
    MOST_ROW_STEPS = 100
    MOST_DENSE_BATCH = 10  # Rows that share one pass over W.
    MOST_BATCH = 64
    MOST_STRIPES = 8  # With more, adding their scores costs more than they save.
    VISITS_BETWEEN_POLLS = 320
    ROOM = 6  # Vectors that one row's Newton steps need.

cdef double CLOSE = 0.3  # In a score. After a step this short, the linearised probabilities will do.

Sweep = namedtuple("Sweep", ["gap", "wrong", "imbalance"])

cdef struct RowFacts:
    float weight
    float square  # ‖x − centre‖²
    float along  # x·centre, for a sparse row.
    float stiffness  # How far a change in its probabilities moves its own score, times its curvature.
    float wrong  # At the last visit: the other classes' probability,
    float miss  # and ‖R − (P − Y)‖².
    int32_t label


cdef inline float highest(const float* values, float base, intp size) noexcept nogil:
    """max(values − base, 0). Positive floats sort as their bits do, and that maximum vectorises."""
    cdef int32_t top = 0
    cdef intp c
    for c in range(size):
        top = max(top, single_bits_of(values[c] - base))
    return single_of(top)


cdef inline void solve_one_score(RowFacts* row, double score, double feedback, float* r) noexcept nogil:
    """r ← the residual at the score that this change itself leads to, which is score − feedback·change."""
    cdef double sign = -1.0 if row.label else 1.0, old = sign * r[0], against = sign * score
    cdef double small, wrong, curvature, step
    cdef intp steps
    for steps in range(MOST_ROW_STEPS):
        small = exp_double(-fabs(against))
        wrong = (1.0 if against > 0 else small) / (1 + small)
        curvature = small / (1 + small) ** 2
        if steps == 0:
            row.miss = (wrong - old) ** 2
        step = (sign * score - against + feedback * (old - wrong)) / (1 + feedback * curvature)
        if fabs(step) < CLOSE:
            break
        against += step * logarithm1p(fabs(step)) / fabs(step)
    r[0] = sign * max(wrong + curvature * step, 0.0)
    row.wrong, row.stiffness = wrong, feedback * curvature


cdef inline void solve_scores(RowFacts* row, const float* scores, const float* feedback, intp size, float* r,
                              float* room) noexcept nogil:
    """The same for several scores, by Newton steps whose Hessian is a diagonal less rank one."""
    cdef float* z = room
    cdef float* p = room + size
    cdef float* spare = room + 2 * size
    cdef float* step = room + 3 * size
    cdef float* ones = room + 4 * size
    cdef float top, others, share, mean, rise, one = 1
    cdef intp steps, c, own = row.label
    for c in range(size):
        z[c], ones[c] = scores[c], 1
    for steps in range(MOST_ROW_STEPS):
        top = z[own] + highest(z, z[own], size)
        for c in range(size):
            p[c] = exp_single(z[c] - top)
            spare[c] = 0 if <int32_t>c == row.label else p[c]
        others = dot(spare, ones, size)  # 1 − p would lose its digits.
        share = one / (others + p[own])
        for c in range(size):
            p[c] *= share
            step[c] = r[c] - (-others * share if <int32_t>c == row.label else p[c])
        if steps == 0:
            row.miss = dot(step, step, size)
        for c in range(size):
            step[c] = scores[c] - z[c] + feedback[c] * step[c]
            spare[c] = p[c] / (one + feedback[c] * p[c])
        mean = <float>dot(spare, step, size) / <float>dot(spare, ones, size)
        for c in range(size):
            step[c] = (step[c] - mean) * (one - feedback[c] * spare[c])
            spare[c] = max(step[c], -step[c] * min(one, 10 * feedback[c] * p[c]))
        if highest(spare, 0, size) < CLOSE:
            break
        rise = highest(step, 0, size)
        share = logarithm1p(rise) / rise if rise > 1 else 1  # This always descends.
        for c in range(size):
            z[c] += share * (step[c] + mean)
    for c in range(size):
        r[c] = 0 if <int32_t>c == row.label else max(p[c] + p[c] * step[c], <float>0)
    row.wrong = dot(r, ones, size)
    row.stiffness = feedback[own] * row.wrong * fabs(1 - row.wrong)
    r[own] = -row.wrong


cdef class Sweeps(Scratch):
    """The order of the visits, and each row's own problem. A subclass holds X and W."""

    cdef Rows rows
    cdef Matrix X
    cdef RowFacts* facts
    cdef intp k, size, stride, batch
    cdef uint64_t state
    cdef double C, centre_square
    cdef float* R
    cdef float* excess  # Of the one-hot labels over soft ones, or NULL.
    cdef float* centre
    cdef double[::1] b, rho, imbalance
    cdef int64_t* order
    cdef int64_t* batch_of

    def __init__(self, Rows rows not None, const int64_t[::1] labels, const double[::1] weights, double C,
                 const double[::1] centre, intp k):
        cdef intp n = rows.X.n, i
        require(labels.shape[0] == weights.shape[0] == n and centre.shape[0] == rows.X.d)
        require(k > 0 and within(labels, max(k, 2)))
        self.rows, self.X, self.C, self.k, self.state = rows, rows.X, C, k, 1
        self.size = round_up(k, SINGLE_LINE)
        self.stride = self.size if k > 1 else 1
        self.facts = <RowFacts*>self.memory(n, sizeof(RowFacts))
        self.order = self.integers(2 * n + 3 * MOST_BATCH)
        self.batch_of = self.integers(n)
        self.R = self.singles(n * self.stride)
        self.centre = self.singles(rows.X.d)
        self.b, self.imbalance = np.zeros(k), np.zeros(k)
        for i in range(rows.X.d):
            self.centre[i] = centre[i]
        for i in range(n):
            self.facts[i] = RowFacts(weights[i], 0, 0, 0, 1, 0, labels[i])

    def soften(self, const double[:, :] excess not None):
        """Before the first sweep: take as Y the one-hot labels less this, which has one row a score."""
        cdef intp i, c
        require(excess.shape[0] == self.k and excess.shape[1] == self.X.n)
        self.excess = self.singles(self.X.n * self.stride)
        for i in range(self.X.n):
            for c in range(self.k):
                self.excess[i * self.stride + c] = excess[c, i] if fabs(excess[c, i]) > 1e-20 else 0

    cdef void visit(self, const int64_t* rows, intp size) noexcept nogil:
        """Some different rows. More row numbers follow them, for fetching early."""

    cdef void finish(self) noexcept nogil:
        """Bring W up to date."""

    cdef inline void prefetch_row(self, intp i) noexcept nogil:
        cdef intp c
        prefetch(self.facts + i)
        for c from 0 <= c < self.stride by SINGLE_LINE:
            prefetch(self.R + i * self.stride + c)
            if self.excess != NULL:
                prefetch(self.excess + i * self.stride + c)

    cdef inline void solve_row(self, intp i, float* scores, float* change, float* room) noexcept nogil:
        """`scores` lacks the intercepts. `change` gets the fall in the row's weighted residuals."""
        cdef RowFacts* row = self.facts + i
        cdef float* r = self.R + i * self.stride
        cdef float* feedback = room + 5 * self.size
        cdef const double* b = &self.b[0]
        cdef const double* rho = &self.rho[0]
        cdef const double* imbalance = &self.imbalance[0]
        cdef double lean = self.C * row.along
        cdef float own = self.C * row.weight * row.square, weight = row.weight
        cdef intp k = self.k, c
        for c in range(k):
            scores[c] += b[c] + lean * imbalance[c]
            change[c] = r[c]
            feedback[c] = own + weight * rho[c]
        for c in range(k, self.stride):
            scores[c], feedback[c] = -1e4, 0
        if self.excess != NULL:  # A row is solved in terms of P less its one-hot label.
            add_scaled(r, -1, self.excess + i * self.stride, self.stride)
        if k == 1:
            solve_one_score(row, scores[0], feedback[0], r)
        else:
            solve_scores(row, scores, feedback, self.size, r, room)
        if self.excess != NULL:
            add_scaled(r, 1, self.excess + i * self.stride, self.stride)
        for c in range(k):
            change[c] = weight * (change[c] - r[c]) if fabs(change[c] - r[c]) > 1e-14 else 0  # Subnormals are slow.

    cdef inline void move_intercepts(self, const float* change, double along) noexcept nogil:
        cdef double* b = &self.b[0]
        cdef double* imbalance = &self.imbalance[0]
        cdef const double* rho = &self.rho[0]
        cdef double lean = self.C * (along - self.centre_square)
        cdef intp c
        for c in range(self.k):
            imbalance[c] -= change[c]
            b[c] += change[c] * (rho[c] - lean)

    cdef intp _draw(self) noexcept nogil:
        """Stiff rows settle slowly, so they are visited more often (Zhao and Zhang, ICML 2015)."""
        cdef double mean = 0, credit = <double>(self.state >> 40) / (1 << 24)
        cdef intp n = self.X.n, drawn = 0, i
        for i in range(n):
            mean += 1.0 + self.facts[i].stiffness
            self.batch_of[i] = -1
        for i in range(n):
            credit += min((1.0 + self.facts[i].stiffness) * (n / mean), MOST_VISITS) + 1e-9
            while credit >= 1 and drawn < 2 * n:
                self.order[drawn] = i
                drawn += 1
                credit -= 1
        self.state = shuffle(self.order, drawn, self.state)
        return drawn

    def sweep(self, double[::1] b, double[::1] rho, monitor):
        """Updates b. The gap and Σ weight·(1 − p) that it returns are rough, from each row's last visit."""
        cdef Watch watch = Watch(monitor)
        cdef double gap = 0, wrong = 0
        cdef intp first = 0, next_poll = 0, drawn, stop, i
        require(b.shape[0] == rho.shape[0] == self.k)
        self.b, self.rho = b, rho
        with nogil:
            drawn = self._draw()
            while first < drawn:
                if first >= next_poll:
                    next_poll += VISITS_BETWEEN_POLLS
                    if watch.is_over():
                        break
                stop = first
                while stop < min(first + self.batch, drawn) and self.batch_of[self.order[stop]] != first:
                    self.batch_of[self.order[stop]] = first
                    stop += 1
                self.visit(self.order + first, stop - first)
                first = stop
            self.finish()
            for i in range(self.X.n):
                gap += self.C * self.facts[i].weight ** 2 * self.facts[i].square * self.facts[i].miss / 2
                wrong += self.facts[i].weight * self.facts[i].wrong
        return Sweep(gap, wrong, self.imbalance.base)


cdef class DenseSweeps(Sweeps):
    """W has a row for each score. A batch's Gram matrix tells each row what those before it have changed."""

    cdef intp width
    cdef float* W
    cdef float* centred
    cdef float* scores
    cdef float* changes
    cdef float* room

    def __init__(self, Rows rows not None, labels, weights, double C, centre, intp k):
        super().__init__(rows, labels, weights, C, centre, k)
        require(rows.X.indptr == NULL and rows.itemsize > 0)
        self.width = round_up(rows.X.d, SINGLE_LINE)
        self.batch = 1 if k == 1 else MOST_DENSE_BATCH // 2 if k < 20 else MOST_DENSE_BATCH
        self.W = self.singles(k * self.width)
        self.centred = self.singles(self.batch * self.width)
        self.scores = self.singles(self.batch * self.size)
        self.changes = self.singles(self.batch * self.size)
        self.room = self.singles(ROOM * self.size)

    def theta(self):
        cdef intp d = self.X.d
        theta = np.empty((d + 1, self.k))
        theta[:d] = np.asarray(<float[:self.k, :self.width]>self.W)[:, :d].T
        theta[d] = self.b.base - np.asarray(<float[:d]>self.centre) @ theta[:d]
        return theta

    cdef void visit(self, const int64_t* rows, intp size) noexcept nogil:
        cdef float[MOST_DENSE_BATCH * MOST_DENSE_BATCH] gram
        cdef intp d = self.X.d, width = self.width, length = d * self.rows.itemsize, a, j
        cdef const char* values = <const char*>self.X.values
        cdef const float* centre = self.centre
        cdef const char* given
        cdef float* x
        for a in range(size):
            x, given = self.centred + a * width, values + rows[a] * length
            if self.rows.itemsize == 4:
                for j in range(d):
                    x[j] = (<const float*>given)[j] - centre[j]
            else:
                for j in range(d):
                    x[j] = <float>(<const double*>given)[j] - centre[j]
        clear(self.scores, size * self.size)
        clear(&gram[0], size * size)
        add_dots(self.scores, self.size, self.centred, width, self.W, width, size, self.k, width)
        add_dots(&gram[0], size, self.centred, width, self.centred, width, size, size, width)
        for a in range(size):
            self.prefetch_row(rows[a + size])  # The order is random, so ask early.
            for j in range(0, length, 64):
                prefetch(values + rows[a + size] * length + j)
            for j in range(a):
                add_scaled(self.scores + a * self.size, self.C * gram[a * size + j], self.changes + j * self.size,
                           self.size)
            self.facts[rows[a]].square = gram[a * size + a]
            self.solve_row(rows[a], self.scores + a * self.size, self.changes + a * self.size, self.room)
            self.move_intercepts(self.changes + a * self.size, 0)
        add_product(self.W, width, self.C, self.changes, 1, self.size, self.centred, width, SINGLE_LINE, self.k, width,
                    size)


cdef struct Entry:
    int32_t column  # Within its stripe.
    float value

cdef struct Stripe:
    Entry* entries
    int64_t* indptr
    float* W

cdef struct Rowset:
    const int64_t* rows
    intp size


cdef class SparseSweeps(Sweeps):
    """The rows of a batch are solved side by side, from the same W, so they should be nearly orthogonal.

    Each thread has a stripe of the columns, and their rows of W, which stay in its own cache.
    W leaves out the centre's part, which the imbalance gives; b then goes with the rows as they are.
    """

    cdef Team team
    cdef intp width, n_stripes, shift
    cdef Stripe[MOST_STRIPES] stripes
    cdef PerPart partial_scores, rooms
    cdef float* changes
    cdef float[MOST_BATCH] alongs
    cdef Rowset pending  # The last batch, whose changes W has yet to get.

    def __init__(self, Rows rows not None, labels, weights, double C, centre, intp k, intp batch, Team team not None):
        super().__init__(rows, labels, weights, C, centre, k)
        require(rows.is_sparse_of(8) and batch > 0)
        cdef intp n = rows.X.n, e, index
        cdef intp[MOST_STRIPES] counts
        self.team, self.width = team, padded(k) if k > 1 else 1
        batch = min(batch, MOST_BATCH)
        while 2 << self.shift <= min(team.parts_for(batch * (rows.entries / n + 50.0) * (4 * k + 40)), MOST_STRIPES):
            self.shift += 1
        self.n_stripes = 1 << self.shift
        self.batch = batch if self.n_stripes > 1 else 1
        for index in range(self.n_stripes):
            counts[index] = 0
        for e in range(rows.entries):
            counts[rows.X.indices[e] & (self.n_stripes - 1)] += 1
        for index in range(self.n_stripes):
            self.stripes[index] = Stripe(<Entry*>self.memory(counts[index] + 1, sizeof(Entry)), self.integers(n + 1),
                                         self.singles(((rows.X.d >> self.shift) + 1) * self.width))
        self.partial_scores = PerPart(self.n_stripes, self.batch * self.size)
        self.rooms = PerPart(self.n_stripes, (ROOM + 1) * self.size)
        self.changes = self.singles(self.batch * self.size)
        self.centre_square = dot(self.centre, self.centre, rows.X.d)
        with nogil:
            team.run(<Task>SparseSweeps._fill_stripe, <void*>self, NULL, self.n_stripes)

    cdef void _fill_stripe(self, void* _, Part part) noexcept nogil:
        cdef Stripe stripe = self.stripes[part.index]
        cdef const double* x = <const double*>self.X.values
        cdef const int32_t* indices = self.X.indices
        cdef Span rows = rows_of(&self.X, part)
        cdef double square, along
        cdef intp count = 0, i, e
        for i in range(self.X.n):
            for e in range(self.X.indptr[i], self.X.indptr[i + 1]):
                stripe.entries[count] = Entry(indices[e] >> self.shift, x[e])
                count += indices[e] & (self.n_stripes - 1) == part.index
            stripe.indptr[i + 1] = count
        for i in range(rows.first, rows.stop):
            square = along = 0
            for e in range(self.X.indptr[i], self.X.indptr[i + 1]):
                square += x[e] * x[e]
                along += x[e] * self.centre[indices[e]]
            self.facts[i].along = along
            self.facts[i].square = max(square - 2 * along + self.centre_square, 0.0)

    cdef void _write_theta(self, double* theta, Part part) noexcept nogil:
        cdef Span columns = share_of(part, self.X.d, LINE)
        cdef const float* row
        cdef intp j, c
        for j in range(columns.first, columns.stop):
            row = self.stripes[j & (self.n_stripes - 1)].W + (j >> self.shift) * self.width
            for c in range(self.k):
                theta[j * self.k + c] = row[c] + self.centre[j] * self.C * self.imbalance[c]

    def theta(self):
        cdef double[:, ::1] theta = np.empty((self.X.d + 1, self.k))
        theta[self.X.d, :] = self.b
        with nogil:
            self.team.run(<Task>SparseSweeps._write_theta, <void*>self, &theta[0, 0], self.n_stripes)
        return theta.base

    cdef void _update_and_score(self, const Rowset* coming, Part part) noexcept nogil:
        cdef Stripe stripe = self.stripes[part.index]
        cdef const Entry* entries = stripe.entries
        cdef const int64_t* rows = coming.rows
        cdef float* scores
        cdef float C = self.C
        cdef intp width = self.width, a, e, c
        cdef Span own = share_of(part, coming.size, 1)
        for a in range(self.pending.size):
            for e in range(stripe.indptr[self.pending.rows[a]], stripe.indptr[self.pending.rows[a] + 1]):
                add_scaled(stripe.W + entries[e].column * width, C * entries[e].value, self.changes + a * self.size,
                           width)
        for a in range(coming.size):  # The order is random, so each step of the way to W is asked for early.
            prefetch(stripe.indptr + rows[a + 8])
            for e from stripe.indptr[rows[a + 4]] <= e < stripe.indptr[rows[a + 4] + 1] + LINE - 1 by LINE:
                prefetch(entries + e)
            if own.first <= a < own.stop:
                self.prefetch_row(rows[a + (self.batch == 1) * 4])
            scores = <float*>self.partial_scores.of(part.index) + a * self.size
            clear(scores, width)
            for e in range(stripe.indptr[rows[a]], stripe.indptr[rows[a] + 1]):
                add_scaled(scores, entries[e].value, stripe.W + entries[e].column * width, width)
            if width > 1:
                for e in range(stripe.indptr[rows[a + 1]], stripe.indptr[rows[a + 1] + 1]):
                    for c from 0 <= c < width by SINGLE_LINE:
                        prefetch(stripe.W + entries[e].column * width + c)

    cdef void _solve_rows(self, const Rowset* batch, Part part) noexcept nogil:
        cdef Span own = share_of(part, batch.size, 1)
        cdef float* scores = <float*>self.rooms.of(part.index)
        cdef intp a, index
        for a in range(own.first, own.stop):
            clear(scores, self.width)
            for index in range(self.n_stripes):
                add_scaled(scores, 1, <float*>self.partial_scores.of(index) + a * self.size, self.width)
            self.solve_row(batch.rows[a], scores, self.changes + a * self.size, scores + self.size)
            self.alongs[a] = self.facts[batch.rows[a]].along

    cdef void visit(self, const int64_t* rows, intp size) noexcept nogil:
        cdef Rowset batch = Rowset(rows, size)
        cdef intp a
        self.team.run(<Task>SparseSweeps._update_and_score, <void*>self, &batch, self.n_stripes)
        self.team.run(<Task>SparseSweeps._solve_rows, <void*>self, &batch, self.n_stripes)
        for a in range(size):
            self.move_intercepts(self.changes + a * self.size, self.alongs[a])
        self.pending = batch

    cdef void finish(self) noexcept nogil:
        self.visit(self.order, 0)
