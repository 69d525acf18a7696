# An exp and a log that the compiler can vectorise, unlike the C library's, and the loops around them.

DEF TILE = 256


cdef inline double exp_double(double value) noexcept nogil:
    """2ᵏ·exp(r) with |r| ≤ log(2)/2, to degree 13: within 2 ulp up to 709, and zero under −708."""
    cdef double x = max(value, -708.0)
    cdef double rounded = x * 1.4426950408889634 + 6755399441055744.0  # Leaves k in the low bits.
    cdef double k = rounded - 6755399441055744.0
    cdef double r = (x - k * 0.6931471803691238) - k * 1.9082149292705877e-10
    cdef double series = 1.0 / 479001600 + r * (1.0 / 6227020800.0)
    series = 1.0 / 362880 + r * (1.0 / 3628800 + r * (1.0 / 39916800 + r * series))
    series = 1.0 / 720 + r * (1.0 / 5040 + r * (1.0 / 40320 + r * series))
    series = 1.0 / 6 + r * (1.0 / 24 + r * (1.0 / 120 + r * series))
    series = 1 + r * (1 + r * (0.5 + r * series))
    return 0.0 if x <= -708.0 else series * double_of(<uint64_t>(bits_of(rounded) + 1023) << 52)


cdef inline float exp_single(float value) noexcept nogil:
    """The same to degree 6. Results under 1e-26 become zero, never subnormal."""
    cdef float one = 1, least = -60, shift = 12582912, x = max(value, least)
    cdef float rounded = x * <float>1.442695 + shift
    cdef float k = rounded - shift
    cdef float r = (x - k * <float>0.693359375) + k * <float>2.1219444e-4
    cdef float series = <float>(1.0 / 24) + r * (<float>(1.0 / 120) + r * <float>(1.0 / 720))
    series = one + r * (one + r * (<float>0.5 + r * (<float>(1.0 / 6) + r * series)))
    series *= single_of(<uint32_t>(single_bits_of(rounded) + 127) << 23)
    return series if x > least else <float>0


cdef inline real exponential(real x) noexcept nogil:
    if real is float:
        return exp_single(x)
    else:
        return exp_double(x)


cdef inline double logarithm1p(double x) noexcept nogil:
    """From 0 up, as k·log 2 + 2·atanh(s) with |s| < 0.172."""
    cdef uint64_t biased = <uint64_t>bits_of((1 + x) * 1.4142135623730951) >> 52
    cdef double power = double_of(biased << 52)
    cdef double k = double_of(biased | <uint64_t>bits_of(4503599627370496.0)) - 4503599627371519.0
    cdef double s = (x + (1 - power)) / (x + (1 + power)), q = s * s
    cdef double series = 1.0 / 15 + q * (1.0 / 17 + q * (1.0 / 19 + q * (1.0 / 21)))
    series = 1.0 / 9 + q * (1.0 / 11 + q * (1.0 / 13 + q * series))
    series = 1.0 / 3 + q * (1.0 / 5 + q * (1.0 / 7 + q * series))
    return k * 0.6931471805599453 + 2 * (s + s * q * series)


def exp_in_place(real[::1] values):
    cdef count i
    with nogil:
        for i in range(values.shape[0]):
            values[i] = exponential(values[i])


def log1p_in_place(double[::1] values):
    cdef count i
    for i in range(values.shape[0]):
        values[i] = logarithm1p(values[i])


cdef inline void softmax_tile(const real* Z, const real* moves, real t, const int64_t* labels,
                              count k, count n, count size, real* R, double* losses) noexcept nogil:
    cdef real[TILE] top, own, others
    cdef count c, i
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


cdef inline void binary_tile(const real* Z, const real* moves, double t, const int64_t* labels,
                             count size, real* R, double* losses) noexcept nogil:
    cdef double sign, against, small
    cdef count i
    for i in range(size):
        sign = -1.0 if labels[i] else 1.0
        against = sign * (Z[i] + t * moves[i])
        small = exp_double(-fabs(against))
        R[i] = sign * (1.0 if against > 0 else small) / (1 + small)
        losses[i] = max(against, 0.0) + logarithm1p(small)


cdef (double, double) softmax_loss(const real* Z, const real* moves, double t, const int64_t* labels,
                                   const real* weights, count k, count n, real* R,
                                   double* sums) noexcept nogil:
    """R = softmax(Z + t·moves) − Y, each k by n. Returns the loss and its slope in t.

    One score stands against a first class whose score is zero. `sums` gets each score's
    weighted residual, then each one's curvature.
    """
    cdef double[TILE] losses, wide
    cdef real[TILE] weighted, ones, rest
    cdef double loss = 0, slope = 0
    cdef count first, size, c, i
    cdef const real* r
    clear(sums, 2 * k)
    for i in range(TILE):
        ones[i] = 1
    for first in range(0, n, TILE):
        size = min(TILE, n - first)
        if k == 1:
            binary_tile(Z + first, moves + first, t, labels + first, size, R + first, losses)
        else:
            softmax_tile(Z + first, moves + first, <real>t, labels + first, k, n, size, R + first, losses)
        for i in range(size):
            wide[i] = weights[first + i]
        loss += dot(wide, losses, size)
        for c in range(k):
            r = R + c * n + first
            for i in range(size):
                weighted[i] = weights[first + i] * r[i]
                rest[i] = (<real>1 if r[i] > 0 else <real>-1) - r[i]
            sums[c] += dot(weighted, ones, size)
            sums[k + c] += dot(weighted, rest, size)
            slope += dot(weighted, moves + c * n + first, size)
    return loss, slope


def residuals(const real[:, ::1] Z, const real[:, ::1] moves, double t, const int64_t[::1] labels,
              const real[::1] weights, real[:, ::1] R, double[:, ::1] sums):
    cdef count k = Z.shape[0], n = Z.shape[1]
    cdef (double, double) found
    require(moves.shape[0] == R.shape[0] == sums.shape[1] == k > 0 and sums.shape[0] == 2)
    require(moves.shape[1] == R.shape[1] == labels.shape[0] == weights.shape[0] == n)
    require(within(labels, max(k, 2)))
    with nogil:
        found = softmax_loss(&Z[0, 0], &moves[0, 0], t, &labels[0], &weights[0], k, n, &R[0, 0],
                             &sums[0, 0])
    return found
