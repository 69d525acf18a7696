# Coordinate descent: on the SVM's dual, and on a quadratic model with an L1 penalty.

def dual_sweeps(Rows X not None, const double[:, ::1] facts, int64_t[::1] order, double[::1] alpha,
                double[::1] theta, double rho, double target, double budget, uint64_t seed):
    """Sweep the SVM dual over the rows in `order`, dropping those that look settled.

    A row of `facts` holds y, ‖x‖², the squared hinge's softness and the upper bound on α.
    The intercept is the multiplier of Σαy = 0, which is also penalised with weight `rho`.
    Ends once the rows' share of the gap is at `target`, or `budget` entries have been read.
    Returns how many rows remain, at the front of `order`, and that share.
    """
    cdef count active = order.shape[0], place, other, kept, i, far, near
    cdef double slack_allowed = INFINITY, gap = INFINITY, imbalance = 0, b, worst
    cdef double y, softness, upper, slack, new, change
    cdef uint64_t state = seed * 2654435761ULL + 1
    require(X.is_sparse_of(8) and facts.shape[0] == alpha.shape[0] == X.n and facts.shape[1] >= 4)
    require(theta.shape[0] == X.d + 1 and within(order, X.n))
    with nogil:
        b = theta[X.d]
        for i in range(X.n):
            imbalance += alpha[i] * facts[i, 0]
        while budget > 0 and gap > target:
            for place in range(active - 1, 0, -1):
                state = state * 6364136223846793005ULL + 1442695040888963407ULL
                other = ((state >> 32) * <uint64_t>(place + 1)) >> 32
                order[place], order[other] = order[other], order[place]
            gap = worst = kept = 0
            for place in range(active):
                # Rows come in a random order, so ask for their memory a few turns early.
                far, near = order[min(place + 16, active - 1)], order[min(place + 8, active - 1)]
                prefetch(X.indptr + far)
                prefetch(&facts[far, 0])
                prefetch(&alpha[far])
                for other in range(0, 24, 8):
                    prefetch(<const double*>X.data + X.indptr[near] + other)
                    prefetch(X.indices + X.indptr[near] + other)
                i = order[place]
                y, softness, upper = facts[i, 0], facts[i, 2], facts[i, 3]
                budget -= X.indptr[i + 1] - X.indptr[i] + 8
                slack = 1 - y * (row_times(X, i, &theta[0]) + b) - softness * alpha[i]
                if alpha[i] == 0 and slack < -slack_allowed:
                    continue
                if alpha[i] == upper and slack > slack_allowed:
                    continue
                order[kept] = i
                kept += 1
                new = alpha[i] + slack / (facts[i, 1] + rho + softness + 1e-300)
                new = min(max(new, 0.0), upper)
                if new != alpha[i]:
                    worst = max(worst, fabs(slack))
                    if softness > 0:
                        gap += slack * slack / (2 * softness)
                    else:
                        gap += slack * (upper - alpha[i]) if slack > 0 else -slack * alpha[i]
                    change, alpha[i] = (new - alpha[i]) * y, new
                    add_row(X, i, change, &theta[0])
                    b += rho * change
                    imbalance += change
            active, slack_allowed = kept, worst
            b += rho * imbalance
            gap += fabs(imbalance)
            budget -= 1
        theta[X.d] = b
    return active, gap


# A sweep visits the `chosen` coordinates, and returns the worst violation that it met.
# `terms` has a row each for the coordinates' gradient, curvature, ridge and lasso.
DEF GRADIENT = 0
DEF CURVATURE = 1
DEF RIDGE = 2
DEF LASSO = 3


cdef inline double move_to_least(double* x, double slope, double curvature, double lasso) noexcept nogil:
    """Minimise along one coordinate, and return how far it moved."""
    cdef double old = x[0], pulled = curvature * old - slope
    x[0] = (pulled - min(max(pulled, -lasso), lasso)) / curvature
    return x[0] - old


cdef inline double formed_step(const double* H, count ld, count size, const double* terms, count q,
                               double* x, double* image) noexcept nogil:
    cdef double ridge = terms[RIDGE * size + q], curvature = terms[CURVATURE * size + q] + ridge
    cdef double slope = terms[GRADIENT * size + q] + ridge * x[q] + image[q]
    cdef double change = move_to_least(x + q, slope, curvature, terms[LASSO * size + q])
    if change != 0:
        add_scaled(image, change, H + q * ld, size)
    return fabs(change) * curvature


def formed_sweep(const double[:, ::1] H, const double[:, ::1] terms, const int64_t[::1] chosen,
                 double[::1] x, double[::1] image):
    """Needs no X: `image` is H times the step so far."""
    cdef count place, size = x.shape[0]
    cdef double worst = 0, moved
    require(H.shape[0] == H.shape[1] == terms.shape[1] == image.shape[0] == size)
    require(terms.shape[0] == 4 and within(chosen, size))
    with nogil:
        for place in range(chosen.shape[0]):
            moved = formed_step(&H[0, 0], size, size, &terms[0, 0], chosen[place], &x[0], &image[0])
            worst = max(worst, moved)
    return worst


cdef class Coordinates:
    """Coordinate q is the coefficient, in the score `classes[q]`, of the row `columns[q]` of Xᵀ.

    `moves[c, i]` is the change in a score since the model's start.
    """

    cdef Rows Xt
    cdef const int64_t[::1] columns, classes
    cdef const double* data
    cdef count size, k

    def __init__(self, Rows Xt not None, columns, classes, count k):
        self.Xt, self.data, self.size, self.k = Xt, <const double*>Xt.data, len(columns), k
        self.columns, self.classes = np.array(columns, np.int64), np.array(classes, np.int64)
        require(Xt.is_sparse_of(8) and len(classes) == self.size)
        require(within(self.columns, Xt.n) and within(self.classes, k))

    cdef int _require(self, const double[:, ::1] table) except -1:
        return require(table.shape[0] == self.k and table.shape[1] == self.Xt.d)

    cdef int _require_sweep(self, const double[:, ::1] terms, const int64_t[::1] chosen,
                            count size) except -1:
        require(terms.shape[0] == 4 and terms.shape[1] == size == self.size)
        return require(within(chosen, size))

    def softmax_sweep(self, const double[:, ::1] terms, const double[:, ::1] weighted,
                      const double[:, ::1] P, const int64_t[::1] chosen, double[::1] x,
                      double[:, ::1] moves, double[::1] means):
        """`weighted` is w·p, and `means[i]` is Σ p·moves."""
        cdef const int64_t* indptr = self.Xt.indptr
        cdef const int32_t* indices = self.Xt.indices
        cdef const double* data = self.data
        cdef count place, q, c, e, i
        cdef double worst = 0, slope, curvature, change
        self._require_sweep(terms, chosen, x.shape[0])
        self._require(weighted), self._require(P), self._require(moves)
        require(means.shape[0] == self.Xt.d)
        with nogil:
            for place in range(chosen.shape[0]):
                q = chosen[place]
                c, slope = self.classes[q], terms[GRADIENT, q] + terms[RIDGE, q] * x[q]
                for e in range(indptr[self.columns[q]], indptr[self.columns[q] + 1]):
                    i = indices[e]
                    slope += data[e] * weighted[c, i] * (moves[c, i] - means[i])
                curvature = terms[CURVATURE, q] + terms[RIDGE, q]
                change = move_to_least(&x[q], slope, curvature, terms[LASSO, q])
                if change != 0:
                    worst = max(worst, fabs(change) * curvature)
                    for e in range(indptr[self.columns[q]], indptr[self.columns[q] + 1]):
                        i = indices[e]
                        moves[c, i] += change * data[e]
                        means[i] += change * data[e] * P[c, i]
        return worst

    def binary_sweep(self, const double[:, ::1] terms, const double[:, ::1] h,
                     const double[::1] firsts, const int64_t[::1] chosen, double[::1] x,
                     double[:, ::1] moves):
        """For one score with the curvatures h, where `firsts` is Σ h·x.

        If the last coordinate is a free intercept, it follows every step, which centres the
        columns without filling them.
        """
        cdef const int64_t* indptr = self.Xt.indptr
        cdef const int32_t* indices = self.Xt.indices
        cdef const double* data = self.data
        cdef count place, q, e, last = self.size - 1
        cdef double worst, slope, curvature, change, yielding, follow
        self._require_sweep(terms, chosen, x.shape[0])
        self._require(h), self._require(moves), require(firsts.shape[0] == self.size > 0)
        cdef const double* gradient = &terms[GRADIENT, 0]
        cdef const double* diagonal = &terms[CURVATURE, 0]
        cdef const double* ridge = &terms[RIDGE, 0]
        cdef const double* lasso = &terms[LASSO, 0]
        with nogil:
            yielding = 1 / (diagonal[last] + ridge[last]) if lasso[last] == 0 else 0.0
            follow = gradient[last] + ridge[last] * x[last] + dot(&h[0, 0], &moves[0, 0], self.Xt.d)
            follow *= -yielding
            worst = fabs(follow) * diagonal[last]
            for place in range(chosen.shape[0] - (lasso[last] == 0)):
                q = chosen[place]
                slope = gradient[q] + ridge[q] * x[q] + firsts[q] * follow
                for e in range(indptr[self.columns[q]], indptr[self.columns[q] + 1]):
                    slope += data[e] * h[0, indices[e]] * moves[0, indices[e]]
                curvature = diagonal[q] - firsts[q] * firsts[q] * yielding + ridge[q]
                change = move_to_least(&x[q], slope, curvature, lasso[q])
                if change != 0:
                    worst = max(worst, fabs(change) * curvature)
                    follow -= change * firsts[q] * yielding
                    add_row(self.Xt, self.columns[q], change, &moves[0, 0])
            x[last] += follow
            for e in range(self.Xt.d):
                moves[0, e] += follow
        return worst

    def moments(self, const double[:, ::1] curvature):
        """For each coordinate: Σ curvature·x, Σ curvature·x² and Σ x²."""
        cdef double[:, ::1] out = np.empty((3, self.size))
        cdef double first, second, square, x, term
        cdef count q, e
        self._require(curvature)
        with nogil:
            for q in range(self.size):
                first = second = square = 0
                for e in range(self.Xt.indptr[self.columns[q]], self.Xt.indptr[self.columns[q] + 1]):
                    x = self.data[e]
                    term = x * curvature[self.classes[q], self.Xt.indices[e]]
                    first, second, square = first + term, second + term * x, square + x * x
                out[0, q], out[1, q], out[2, q] = first, second, square
        return out.base

    def moves(self, const double[::1] step):
        cdef double[:, ::1] out = np.zeros((self.k, self.Xt.d))
        cdef count q
        require(step.shape[0] == self.size)
        with nogil:
            for q in range(self.size):
                if step[q] != 0:
                    add_row(self.Xt, self.columns[q], step[q], &out[self.classes[q], 0])
        return out.base
