"""The linear SVM's dual on sparse rows, by coordinate ascent with shrinking.

    maximise  Σ (α − softness·α²/2) − ‖Σ α·y·x‖²/2   subject to   0 ≤ α ≤ upper

After Hsieh et al. (ICML 2008). The squared hinge has softness and no upper bound. The intercept is
the multiplier of Σ α·y = 0, in an augmented Lagrangian with the weight ρ. Between sweeps it takes
Nesterov's momentum, which restarts as in O'Donoghue and Candès (2015).
"""

from collections import namedtuple

import numpy as np

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int64_t, uint64_t

from separatrix.native.rows cimport Matrix, Rows, add_sparse_row, sparse_dot
from separatrix.native.scratch cimport Scratch, require, within
from separatrix.native.vectors cimport dot, intp, prefetch, shuffle

cdef enum:
    COST_OF_A_ROW = 8  # In entries.
    PLAIN_SWEEPS = 30  # Momentum takes a second pass, which brisk progress would not repay.

cdef double MOST_MOMENTUM = 0.85  # More would amplify the noise of the random order.

Ascent = namedtuple("Ascent", ["active", "gap"])

cdef struct RowFacts:
    double y, square, softness, upper
    double earlier  # α at the end of the sweep before.

cdef struct Sweep:
    intp kept, entries
    double gap, worst_slack
    double agreement  # Negative if it undid the momentum.


cdef class HingeDual(Scratch):
    cdef Rows rows
    cdef RowFacts* facts
    cdef double[::1] alpha_view, theta_view
    cdef readonly object alpha, theta
    cdef double rho, imbalance
    cdef uint64_t state
    cdef intp sweeps

    def __init__(self, Rows rows not None, const double[::1] y, const double[::1] softness, const double[::1] upper,
                 double rho_share):
        """ρ is this share of the mean ‖x‖². Zero leaves out the intercept."""
        cdef intp n = rows.X.n, i
        cdef const double* x
        require(rows.is_sparse_of(8) and y.shape[0] == softness.shape[0] == upper.shape[0] == n)
        self.rows, self.state = rows, 1
        self.facts = <RowFacts*>self.memory(n, sizeof(RowFacts))
        self.alpha_view = self.alpha = np.zeros(n)
        self.theta_view = self.theta = np.zeros(rows.X.d + 1)
        for i in range(n):
            x = <const double*>rows.X.values + rows.X.indptr[i]
            self.facts[i] = RowFacts(y[i], dot(x, x, rows.X.indptr[i + 1] - rows.X.indptr[i]), softness[i], upper[i], 0)
            self.rho += rho_share * self.facts[i].square / n

    cdef Sweep _sweep(self, int64_t* order, intp size, double most_slack) noexcept nogil:
        """Rows on a bound that lie further than `most_slack` from moving are dropped from the order."""
        cdef const Matrix* X = &self.rows.X
        cdef double* alpha = &self.alpha_view[0]
        cdef double* w = &self.theta_view[0]
        cdef Sweep done = Sweep(0, 0, 0, 0, 0)
        cdef double b = w[X.d], slack, new, change
        cdef const RowFacts* row
        cdef intp place, far, near, e, i
        for place in range(size):
            # Rows come in a random order, so ask for their memory a few turns early.
            far, near = order[min(place + 16, size - 1)], order[min(place + 8, size - 1)]
            prefetch(X.indptr + far)
            prefetch(self.facts + far)
            prefetch(alpha + far)
            for e in range(0, 24, 8):
                prefetch(<const double*>X.values + X.indptr[near] + e)
                prefetch(X.indices + X.indptr[near] + e)
            i = order[place]
            row = self.facts + i
            done.entries += X.indptr[i + 1] - X.indptr[i] + COST_OF_A_ROW
            slack = 1 - row.y * (sparse_dot(X, i, w) + b) - row.softness * alpha[i]
            if (alpha[i] == 0 and slack < -most_slack) or (alpha[i] == row.upper and slack > most_slack):
                continue
            order[done.kept] = i
            done.kept += 1
            new = alpha[i] + slack / (row.square + self.rho + row.softness + 1e-300)
            new = min(max(new, 0.0), row.upper)
            if new == alpha[i]:
                continue
            done.worst_slack = max(done.worst_slack, fabs(slack))
            if row.softness > 0:
                done.gap += slack * slack / (2 * row.softness)
            else:
                done.gap += slack * (row.upper - alpha[i]) if slack > 0 else -slack * alpha[i]
            change = (new - alpha[i]) * row.y
            done.agreement += (new - alpha[i]) * (new - row.earlier) * row.square
            alpha[i] = new
            add_sparse_row(X, i, change, w)
            b += self.rho * change
            self.imbalance += change
        w[X.d] = b + self.rho * self.imbalance
        if self.rho > 0:
            done.gap += fabs(self.imbalance)
        return done

    cdef void _coast(self, const int64_t* order, intp size, double momentum) noexcept nogil:
        """Go on by this share of the move since the last call."""
        cdef double* alpha = &self.alpha_view[0]
        cdef double* w = &self.theta_view[0]
        cdef double new, change, total = 0
        cdef RowFacts* row
        cdef intp place, i
        for place in range(size):
            i, row = order[place], self.facts + order[place]
            new = min(max(alpha[i] + momentum * (alpha[i] - row.earlier), 0.0), row.upper)
            change, row.earlier, alpha[i] = (new - alpha[i]) * row.y, alpha[i], new
            if change != 0:
                add_sparse_row(&self.rows.X, i, change, w)
                total += change
        self.imbalance += total
        w[self.rows.X.d] += self.rho * total

    def ascend(self, int64_t[::1] order, double target, double most_entries):
        """Sweep these rows until their share of the gap is at `target`, or so many entries have been read.

        Those that remain active are left at the front of `order`.
        """
        cdef Sweep done = Sweep(order.shape[0], 0, INFINITY, INFINITY, 0)
        cdef intp run = 0  # Sweeps since the last restart.
        require(within(order, self.rows.X.n))
        with nogil:
            while most_entries > 0 and done.gap > target:
                if self.sweeps >= PLAIN_SWEEPS:
                    run = run + 1 if done.agreement > 0 and self.sweeps > PLAIN_SWEEPS else 0
                    self._coast(&order[0], done.kept, min(max((run - 1.0) / (run + 2), 0.0), MOST_MOMENTUM))
                self.sweeps += 1
                self.state = shuffle(&order[0], done.kept, self.state)
                done = self._sweep(&order[0], done.kept, done.worst_slack)
                most_entries -= done.entries + 1
        return Ascent(done.kept, done.gap)
