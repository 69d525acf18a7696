"""Passes of softmax regression over binned rows, whose scores are sums of looked-up entries.

A table has one row an entry and one column a score. Its last row is the intercept. With one
score, that is the second class's log-odds.
"""

from libc.math cimport exp, fabs, log, log1p
from libc.stdint cimport int32_t, int64_t, uint16_t

from separatrix.native.exponential cimport exp_double
from separatrix.native.scratch cimport Scratch, require, within
from separatrix.native.vectors cimport clear, intp

cdef double UNIT = 2.0 ** -31  # Of a fraction.
FRACTION_UNIT = UNIT


cdef struct Bins:
    const uint16_t* entries
    const int32_t* fractions
    const int64_t* starts
    intp n, terms, curves, size


cdef inline double single_score(const Bins* X, intp i, const double* table) noexcept nogil:
    cdef const uint16_t* entries = X.entries + i * X.terms
    cdef const int32_t* fractions = X.fractions + i * X.curves
    cdef const double* at
    cdef double levels = table[X.size], rises = 0
    cdef intp t
    for t in range(X.curves):
        at = table + X.starts[t] + entries[t]
        levels += at[0]
        rises += fractions[t] * (at[1] - at[0])
    for t in range(X.curves, X.terms):
        levels += table[X.starts[t] + entries[t]]
    return levels + UNIT * rises


cdef inline void add_single(const Bins* X, intp i, double value, double* table) noexcept nogil:
    cdef const uint16_t* entries = X.entries + i * X.terms
    cdef const int32_t* fractions = X.fractions + i * X.curves
    cdef double* at
    cdef double upper, scaled = UNIT * value
    cdef intp t
    for t in range(X.curves):
        at = table + X.starts[t] + entries[t]
        upper = fractions[t] * scaled
        at[0] += value - upper
        at[1] += upper
    for t in range(X.curves, X.terms):
        table[X.starts[t] + entries[t]] += value
    table[X.size] += value


cdef inline void row_scores(const Bins* X, intp i, const double* table, intp k, double* out) noexcept nogil:
    cdef const double* at
    cdef double fraction
    cdef intp t, c
    for c in range(k):
        out[c] = table[X.size * k + c]
    for t in range(X.terms):
        at = table + (X.starts[t] + X.entries[i * X.terms + t]) * k
        fraction = UNIT * X.fractions[i * X.curves + t] if t < X.curves else 0
        if fraction == 0:
            for c in range(k):
                out[c] += at[c]
        else:
            for c in range(k):
                out[c] += at[c] + fraction * (at[k + c] - at[c])


cdef inline void add_row(const Bins* X, intp i, const double* values, intp k, double* table) noexcept nogil:
    cdef double* at
    cdef double fraction
    cdef intp t, c
    for t in range(X.terms):
        at = table + (X.starts[t] + X.entries[i * X.terms + t]) * k
        fraction = UNIT * X.fractions[i * X.curves + t] if t < X.curves else 0
        for c in range(k):
            at[c] += (1 - fraction) * values[c]
        if fraction != 0:
            for c in range(k):
                at[k + c] += fraction * values[c]
    for c in range(k):
        table[X.size * k + c] += values[c]


cdef inline double softmax(double* scores, intp k, intp label) noexcept nogil:
    """Turns the scores into probabilities, and returns the row's loss."""
    cdef double top = scores[0], total = 0, own = scores[label]
    cdef intp c
    for c in range(1, k):
        top = max(top, scores[c])
    for c in range(k):
        scores[c] = exp_double(scores[c] - top)
    for c in range(k):
        total += scores[c]
    for c in range(k):
        scores[c] /= total
    return log(total) + (top - own)


cdef class Lookup:
    """Each row's entry in each term; and for the first terms, its fraction towards the next entry."""

    cdef Bins X
    cdef const int64_t[::1] labels
    cdef const double[::1] weights
    cdef object held

    def __init__(self, const uint16_t[:, ::1] entries not None, const int32_t[:, ::1] fractions not None,
                 const int64_t[::1] starts not None, const int64_t[::1] labels not None,
                 const double[::1] weights not None):
        cdef intp i, t, n = entries.shape[0], terms = entries.shape[1]
        cdef bint is_outside = False
        require(fractions.shape[0] == labels.shape[0] == weights.shape[0] == n)
        require(fractions.shape[1] <= terms and starts.shape[0] == terms + 1 and starts[0] == 0)
        with nogil:
            for i in range(n):
                for t in range(terms):
                    is_outside |= starts[t] + entries[i, t] >= starts[t + 1]
        require(not is_outside)
        self.held, self.labels, self.weights = (entries, fractions, starts), labels, weights
        self.X = Bins(&entries[0, 0], &fractions[0, 0], &starts[0], n, terms, fractions.shape[1], starts[terms])

    cdef int require_shapes(self, const double[:, ::1] table, const double[:, ::1] P) except -1:
        return require(table.shape[0] == self.X.size + 1 and P.shape[0] == self.X.n
                       and P.shape[1] == table.shape[1] > 0)

    def evaluate(self, const double[:, ::1] table not None, double[:, ::1] P not None,
                 double[:, ::1] gradient not None):
        """Returns the loss. P gets the probabilities, and `gradient` gains that of the table."""
        cdef intp i, c, k = table.shape[1]
        cdef Scratch scratch = Scratch()
        cdef double* residuals = scratch.doubles(k)
        cdef double loss = 0, weight, sign, margin, odds, wrong
        self.require_shapes(table, P)
        self.require_shapes(gradient, P)
        require(within(self.labels, max(k, 2)))
        with nogil:
            for i in range(self.X.n):
                weight = self.weights[i]
                if k == 1:
                    sign = 2 * self.labels[i] - 1
                    margin = sign * single_score(&self.X, i, &table[0, 0])
                    odds = exp(-fabs(margin))
                    loss += weight * (log1p(odds) + max(-margin, 0))
                    wrong = (odds if margin > 0 else 1) / (1 + odds)
                    P[i, 0] = wrong if sign < 0 else 1 - wrong
                    add_single(&self.X, i, -sign * weight * wrong, &gradient[0, 0])
                else:
                    row_scores(&self.X, i, &table[0, 0], k, &P[i, 0])
                    loss += weight * softmax(&P[i, 0], k, self.labels[i])
                    for c in range(k):
                        residuals[c] = weight * P[i, c]
                    residuals[self.labels[i]] -= weight
                    add_row(&self.X, i, residuals, k, &gradient[0, 0])
        return loss

    def hessian_product(self, const double[:, ::1] table not None, const double[:, ::1] P not None,
                        double[:, ::1] out not None):
        """`out` gains the product of the loss's Hessian at P with a table."""
        cdef intp i, c, k = table.shape[1]
        cdef Scratch scratch = Scratch()
        cdef double* moves = scratch.doubles(k)
        cdef double mean, curvature
        self.require_shapes(table, P)
        self.require_shapes(out, P)
        with nogil:
            for i in range(self.X.n):
                if k == 1:
                    curvature = self.weights[i] * P[i, 0] * (1 - P[i, 0])
                    add_single(&self.X, i, curvature * single_score(&self.X, i, &table[0, 0]), &out[0, 0])
                else:
                    row_scores(&self.X, i, &table[0, 0], k, moves)
                    mean = 0
                    for c in range(k):
                        mean += P[i, c] * moves[c]
                    for c in range(k):
                        moves[c] = self.weights[i] * P[i, c] * (moves[c] - mean)
                    add_row(&self.X, i, moves, k, &out[0, 0])

    def curvature(self, const double[:, ::1] P not None, double[:, ::1] sums not None,
                  double[:, ::1] couplings not None):
        """Within a term and a score the Hessian is tridiagonal: its rows' sums, and its upper diagonal."""
        cdef intp i, t, c, k = P.shape[1]
        cdef Scratch scratch = Scratch()
        cdef double* curvatures = scratch.doubles(k)
        cdef double* at
        cdef double fraction
        self.require_shapes(sums, P)
        self.require_shapes(couplings, P)
        with nogil:
            clear(&sums[0, 0], sums.shape[0] * k)
            clear(&couplings[0, 0], sums.shape[0] * k)
            for i in range(self.X.n):
                for c in range(k):
                    curvatures[c] = self.weights[i] * P[i, c] * (1 - P[i, c])
                if k == 1:
                    add_single(&self.X, i, curvatures[0], &sums[0, 0])
                else:
                    add_row(&self.X, i, curvatures, k, &sums[0, 0])
                for t in range(self.X.curves):
                    fraction = UNIT * self.X.fractions[i * self.X.curves + t]
                    at = &couplings[self.X.starts[t] + self.X.entries[i * self.X.terms + t], 0]
                    for c in range(k):
                        at[c] += fraction * (1 - fraction) * curvatures[c]
