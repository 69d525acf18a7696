"""A class for each loss Σ weight·ℓ(scores, label). A loss knows nothing of X, or of threads.

Its tables have a row of n entries for each of the k scores. `moves` is the change in the scores
along a line, and `residuals` is ℓ's gradient in them. The weighted Hessian in one row's scores is
A for one score, and diag(A) − AAᵀ/ΣA for several. Every method works on a span of the rows.
"""

import numpy as np

from libc.math cimport INFINITY, fabs

from separatrix.native.exponential cimport exp_double, exponential, logarithm1p
from separatrix.native.scratch cimport require, within
from separatrix.native.vectors cimport add_scaled, copy, dot

cdef double NEGLIGIBLE = 1e-60  # A smaller probability counts as zero, since subnormal products are slow.
cdef double NEGLIGIBLE_IN_SINGLE = 1e-25


cdef class Loss(Scratch):
    """It reads `weights` in place, so their owner may change them between fits."""

    def __init__(self, labels, weights, intp k=1):
        self.labels, self.weights = np.array(labels, np.int64), np.ascontiguousarray(weights)
        self.n, self.k = len(labels), k
        require(k > 0 and len(weights) == self.n > 0 and within(self.labels, max(k, 2)))
        self.scores = self.unset(k * self.n)
        self.moves = self.unset(k * self.n)
        self.residuals = self.unset(k * self.n)
        self.A = self.unset(k * self.n)
        self.inverse_totals = self.unset(self.n)

    def residual_table(self):
        cdef double[:, ::1] out = np.empty((self.k, self.n))
        copy(&out[0, 0], self.residuals, self.k * self.n)
        return out.base

    cdef AlongLine evaluate(self, Span rows, double t, double* room) noexcept nogil:
        """At scores + t·moves, where it also sets the residuals. `room` holds 2k numbers."""

    cdef void update_hessian(self, Span rows) noexcept nogil:
        """Set A from the residuals."""

    cdef void hessian_diagonal(self, Span rows, intp c, double* out) noexcept nogil:
        cdef const double* A = self.A + c * self.n + rows.first
        cdef const double* inverse_totals = self.inverse_totals + rows.first
        cdef intp i
        if self.k == 1:
            copy(out, A, rows.stop - rows.first)
        else:
            for i in range(rows.stop - rows.first):
                out[i] = A[i] * max(1 - A[i] * inverse_totals[i], 0.0)

    cdef double chi_square(self, Span rows) noexcept nogil:
        """The χ² between labels and probabilities, which bounds the cost of shrinking a dual point."""
        return INFINITY

    cdef void advance(self, Span rows, double t) noexcept nogil:
        cdef intp c, first
        for c in range(self.k):
            first = c * self.n + rows.first
            add_scaled(self.scores + first, t, self.moves + first, rows.stop - rows.first)

    cdef void invert_totals(self, Span rows) noexcept nogil:
        """Find 1/ΣA, after A has changed."""
        cdef double* totals = self.inverse_totals + rows.first
        cdef intp size = rows.stop - rows.first, c, i
        if self.k == 1:
            return
        clear(totals, size)
        for c in range(self.k):
            add_scaled(totals, 1, self.A + c * self.n + rows.first, size)
        for i in range(size):
            totals[i] = 1 / totals[i] if totals[i] > 1e-300 else 0


cdef void hessian_times(Loss loss, Span rows, real* U, intp ld) noexcept nogil:
    """U ← the rows' Hessians times U, which starts at the first of them and has its scores `ld` apart."""
    cdef double[TILE] means
    cdef double value, least = NEGLIGIBLE_IN_SINGLE if real is float else 0
    cdef const double* A
    cdef real* u
    cdef intp first, size, c, i
    for first from rows.first <= first < rows.stop by TILE:
        size = min(<intp>TILE, rows.stop - first)
        clear(&means[0], size)
        if loss.k > 1:
            for c in range(loss.k):
                A, u = loss.A + c * loss.n + first, U + c * ld + first - rows.first
                for i in range(size):
                    means[i] += A[i] * u[i]
            for i in range(size):
                means[i] *= loss.inverse_totals[first + i]
        for c in range(loss.k):
            A, u = loss.A + c * loss.n + first, U + c * ld + first - rows.first
            for i in range(size):
                value = A[i] * (u[i] - means[i])
                u[i] = value if fabs(value) > least else 0


cdef inline void logistic_tile(const real* Z, const real* moves, double t, const int64_t* labels,
                               intp size, real* R, double* losses) noexcept nogil:
    cdef double sign, against, small
    cdef intp i
    for i in range(size):
        sign = -1.0 if labels[i] else 1.0
        against = sign * (Z[i] + t * moves[i])
        small = exp_double(-fabs(against))
        R[i] = sign * (1.0 if against > 0 else small) / (1 + small)
        losses[i] = max(against, 0.0) + logarithm1p(small)


cdef inline void softmax_tile(const real* Z, const real* moves, real t, const int64_t* labels,
                              intp k, intp n, intp size, real* R, double* losses) noexcept nogil:
    """The own class's residual is minus the others' probabilities, since p − 1 would lose its digits."""
    cdef real[TILE] top, own, others
    cdef intp c, i
    for i in range(size):
        top[i], others[i] = -INFINITY, 0
    for c in range(k):
        for i in range(size):
            R[c * n + i] = Z[c * n + i] + t * moves[c * n + i]
            top[i] = max(R[c * n + i], top[i])
    for i in range(size):
        losses[i] = top[i] - R[labels[i] * n + i]
        R[labels[i] * n + i] = -INFINITY
    for c in range(k):
        for i in range(size):
            R[c * n + i] = exponential(R[c * n + i] - top[i])
            others[i] += R[c * n + i]
    for i in range(size):
        R[labels[i] * n + i] = -others[i]
    for i in range(size):
        own[i] = exponential(<real>-losses[i])
        losses[i] += logarithm1p(others[i] if losses[i] == 0 else others[i] + own[i] - 1.0)
        own[i] = <real>1 / (own[i] + others[i])
    for c in range(k):
        for i in range(size):
            R[c * n + i] *= own[i]


cdef AlongLine cross_entropy(const real* Z, const real* moves, double t, const int64_t* labels, const real* weights,
                             intp k, intp n, Span rows, real* R, double* sums) noexcept nogil:
    """R = softmax(Z + t·moves) − Y. Unless NULL, `sums` gains each score's Σ w·R, and then its Σ w·p(1 − p)."""
    cdef double[TILE] losses, wide_weights
    cdef real[TILE] weighted, ones, rest
    cdef AlongLine along = AlongLine(0, 0, 0)
    cdef intp first, size, c, i
    cdef const real* r
    for i in range(TILE):
        ones[i] = 1
    for first from rows.first <= first < rows.stop by TILE:
        size = min(<intp>TILE, rows.stop - first)
        if k == 1:
            logistic_tile(Z + first, moves + first, t, labels + first, size, R + first, losses)
        else:
            softmax_tile(Z + first, moves + first, <real>t, labels + first, k, n, size, R + first, losses)
        for i in range(size):
            wide_weights[i] = weights[first + i]
        along.value += dot(wide_weights, losses, size)
        for c in range(k):
            r = R + c * n + first
            for i in range(size):
                weighted[i] = weights[first + i] * r[i]
            along.slope += dot(weighted, moves + c * n + first, size)
            if sums != NULL:
                for i in range(size):
                    rest[i] = (<real>1 if r[i] > 0 else <real>-1) - r[i]
                sums[c] += dot(weighted, ones, size)
                sums[k + c] += dot(weighted, rest, size)
    return along


cdef AlongLine softened(AlongLine along, const real* Z, const real* moves, double t, const real* excess,
                        const real* weights, intp k, intp n, Span rows, double* sums) noexcept nogil:
    """From the loss of the top classes to that of soft labels, which is greater by excess·scores."""
    cdef real[TILE] weighted
    cdef double slope
    cdef intp first, size, c, i
    for first from rows.first <= first < rows.stop by TILE:
        size = min(<intp>TILE, rows.stop - first)
        for c in range(k):
            for i in range(size):
                weighted[i] = weights[first + i] * excess[c * n + first + i]
            slope = dot(weighted, moves + c * n + first, size)
            along.value += dot(weighted, Z + c * n + first, size) + t * slope
            along.slope += slope
            if sums != NULL:
                sums[c] += dot(weights + first, excess + c * n + first, size)
    return along


def softmax_residuals(const real[:, ::1] Z, const real[:, ::1] moves, double t, const int64_t[::1] labels,
                      const real[::1] weights, real[:, ::1] R, double[:, ::1] sums, const real[:, ::1] excess=None):
    """`cross_entropy` on a block's own tables. Returns the loss and its slope.

    With `excess`, those and the first sums are for soft labels, and R is still for their top classes.
    """
    cdef intp k = Z.shape[0], n = Z.shape[1]
    cdef AlongLine along
    require(moves.shape[0] == R.shape[0] == sums.shape[1] == k > 0 and sums.shape[0] == 2)
    require(moves.shape[1] == R.shape[1] == labels.shape[0] == weights.shape[0] == n)
    require(within(labels, max(k, 2)))
    require(excess is None or (excess.shape[0] == k and excess.shape[1] == n))
    with nogil:
        clear(&sums[0, 0], 2 * k)
        along = cross_entropy(&Z[0, 0], &moves[0, 0], t, &labels[0], &weights[0], k, n, Span(0, n), &R[0, 0],
                              &sums[0, 0])
        if excess is not None:
            along = softened(along, &Z[0, 0], &moves[0, 0], t, &excess[0, 0], &weights[0], k, n, Span(0, n),
                             &sums[0, 0])
    return along.value, along.slope


cdef class CrossEntropy(Loss):
    """ℓ = logsumexp(scores) − the label's score. One score stands against a first class whose score is zero."""

    cdef AlongLine evaluate(self, Span rows, double t, double* room) noexcept nogil:
        return cross_entropy(self.scores, self.moves, t, &self.labels[0], &self.weights[0], self.k, self.n, rows,
                             self.residuals, NULL)

    cdef const double* hard_residuals(self) noexcept nogil:
        """The probabilities less the one-hot labels."""
        return self.residuals

    cdef void update_hessian(self, Span rows) noexcept nogil:
        cdef const double* w = &self.weights[0]
        cdef const double* R = self.hard_residuals()
        cdef double* A = self.A
        cdef intp n = self.n, c, i
        if self.k == 1:
            for i in range(rows.first, rows.stop):
                A[i] = w[i] * fabs(R[i]) * (1 - fabs(R[i])) if fabs(R[i]) > NEGLIGIBLE else 0
            return
        for c in range(self.k):
            for i in range(rows.first, rows.stop):
                A[c * n + i] = w[i] * R[c * n + i] if R[c * n + i] > NEGLIGIBLE else 0
        for i in range(rows.first, rows.stop):
            A[self.labels[i] * n + i] = w[i] * max(1 + R[self.labels[i] * n + i], 0.0)
        self.invert_totals(rows)

    cdef void hessian_diagonal(self, Span rows, intp c, double* out) noexcept nogil:
        """From the residuals, which keep their digits where a probability is near 1."""
        cdef const double* w = &self.weights[rows.first]
        cdef const double* R = self.hard_residuals() + c * self.n + rows.first
        cdef intp i
        for i in range(rows.stop - rows.first):
            out[i] = w[i] * fabs(R[i]) * (1 - fabs(R[i])) if fabs(R[i]) > NEGLIGIBLE else 0

    cdef double chi_square(self, Span rows) noexcept nogil:
        """Σ w·(1/p − 1), for the rows' own classes."""
        cdef double[TILE] odds
        cdef double total = 0
        cdef intp stride = self.n if self.k > 1 else 0, first, size, i
        for first from rows.first <= first < rows.stop by TILE:
            size = min(<intp>TILE, rows.stop - first)
            for i in range(size):
                odds[i] = fabs(self.residuals[self.labels[first + i] * stride + first + i])
            for i in range(size):
                odds[i] /= max(1 - odds[i] - 1e-15, 1e-300)
            total += dot(odds, &self.weights[first], size)
        return total


cdef class SoftCrossEntropy(CrossEntropy):
    """ℓ = logsumexp(scores) − y·scores, where y is the one-hot label less `excess`.

    That is the hard label's loss and a linear term, so the Hessian is the same.
    """

    cdef const double[:, ::1] excess
    cdef double* hard

    def __init__(self, labels, weights, const double[:, ::1] excess not None):
        super().__init__(labels, weights, excess.shape[0])
        require(excess.shape[1] == self.n)
        self.excess = excess
        self.hard = self.unset(self.k * self.n)

    cdef AlongLine evaluate(self, Span rows, double t, double* room) noexcept nogil:
        cdef const double* w = &self.weights[0]
        cdef const double* excess = &self.excess[0, 0]
        cdef const double* hard = self.hard
        cdef double* R = self.residuals
        cdef AlongLine along = AlongLine(0, 0, 0), own
        cdef intp n = self.n, k = self.k, first, c, i
        cdef Span tile
        for first from rows.first <= first < rows.stop by TILE:
            tile = Span(first, min(first + TILE, rows.stop))
            own = cross_entropy(self.scores, self.moves, t, &self.labels[0], w, k, n, tile, self.hard, NULL)
            own = softened(own, self.scores, self.moves, t, excess, w, k, n, tile, NULL)
            along.value += own.value
            along.slope += own.slope
            for c in range(k):
                for i in range(c * n + tile.first, c * n + tile.stop):
                    R[i] = hard[i] + excess[i]
        return along

    cdef const double* hard_residuals(self) noexcept nogil:
        return self.hard

    cdef double chi_square(self, Span rows) noexcept nogil:
        """Σ w·(p − y)²/p, over all classes."""
        cdef double[TILE] terms
        cdef const int64_t* labels
        cdef const double* hard
        cdef const double* R
        cdef double total = 0, p
        cdef intp first, size, c, i
        for first from rows.first <= first < rows.stop by TILE:
            size, labels = min(<intp>TILE, rows.stop - first), &self.labels[first]
            for c in range(self.k):
                hard, R = self.hard + c * self.n + first, self.residuals + c * self.n + first
                if self.k == 1:
                    for i in range(size):
                        terms[i] = R[i] * R[i] / max(fabs(hard[i]) * (1 - fabs(hard[i]) - 1e-15), 1e-300)
                else:
                    for i in range(size):
                        p = hard[i] + (1 - 1e-15 if labels[i] == c else 0.0)
                        terms[i] = R[i] * R[i] / max(p, 1e-300)
                total += dot(terms, &self.weights[first], size)
        return total


cdef class SquaredHinge(Loss):
    """ℓ = max(1 − y·score, 0)², where the labels 0 and 1 stand for y = ∓1."""

    def __init__(self, labels, weights):
        super().__init__(labels, weights, 1)
        self.is_piecewise_quadratic = True

    cdef AlongLine evaluate(self, Span rows, double t, double* room) noexcept nogil:
        cdef double[TILE] weighted, curved
        cdef AlongLine along = AlongLine(0, 0, 0)
        cdef const int64_t* labels
        cdef const double* w
        cdef const double* Z
        cdef const double* moves
        cdef double* R
        cdef double y
        cdef intp first, size, i
        for first from rows.first <= first < rows.stop by TILE:
            size = min(<intp>TILE, rows.stop - first)
            labels, w = &self.labels[first], &self.weights[first]
            Z, moves, R = self.scores + first, self.moves + first, self.residuals + first
            for i in range(size):
                y = 1.0 if labels[i] else -1.0
                R[i] = -2 * y * max(1 - y * (Z[i] + t * moves[i]), 0.0)
            for i in range(size):
                weighted[i] = w[i] * R[i]
                curved[i] = w[i] * moves[i] * (2.0 if R[i] != 0 else 0.0)
            along.value += dot(weighted, R, size) / 4
            along.slope += dot(weighted, moves, size)
            along.curvature += dot(curved, moves, size)
        return along

    cdef void update_hessian(self, Span rows) noexcept nogil:
        cdef const double* w = &self.weights[0]
        cdef intp i
        for i in range(rows.first, rows.stop):
            self.A[i] = w[i] * (2.0 if self.residuals[i] != 0 else 0.0)


cdef class SmoothedJointHinge(Loss):
    """Crammer and Singer's hinge in its Moreau envelope, as the method of multipliers needs it.

    ℓ = max r·u − r·r/2 over the r that `project` allows, where u = scores + offsets.
    """

    cdef const double[:, ::1] offsets
    cdef double bound

    def __init__(self, labels, weights, intp k):
        require(k > 1)
        super().__init__(labels, weights, k)
        self.is_piecewise_quadratic = True
        self.offsets = np.zeros((k, self.n))

    def recentre(self, const double[:, ::1] offsets not None, double bound):
        require(offsets.shape[0] == self.k and offsets.shape[1] == self.n)
        self.offsets, self.bound = offsets, bound

    cdef AlongLine evaluate(self, Span rows, double t, double* room) noexcept nogil:
        cdef AlongLine along = AlongLine(0, 0, 0)
        cdef intp n = self.n, k = self.k, i, c, free, own
        cdef double* u = room
        cdef double* r = room + k
        cdef double w, move, total, is_free
        for i in range(rows.first, rows.stop):
            for c in range(k):
                r[c] = u[c] = self.scores[c * n + i] + t * self.moves[c * n + i] + self.offsets[c, i]
            own, w = self.labels[i], self.weights[i]
            free = project(r, k, own, self.bound)
            for c in range(k):
                self.residuals[c * n + i] = r[c]
            if free == 0:
                continue
            total = 0
            for c in range(k):
                move = self.moves[c * n + i]
                is_free = r[c] > (-self.bound if c == own else 0)
                along.value += w * r[c] * (u[c] - u[own] - r[c] / 2)
                along.slope += w * r[c] * move
                along.curvature += is_free * w * move * move
                total += is_free * move
            along.curvature -= w * total * total / free
        return along

    cdef void update_hessian(self, Span rows) noexcept nogil:
        cdef const double* w = &self.weights[0]
        cdef intp n = self.n, c, i
        for c in range(self.k):
            for i in range(rows.first, rows.stop):
                self.A[c * n + i] = w[i] * (self.residuals[c * n + i] > (-self.bound if c == self.labels[i] else 0))
        self.invert_totals(rows)
