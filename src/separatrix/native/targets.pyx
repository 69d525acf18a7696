"""The two-class logistic loss of many targets at once. Each table has one row a target."""

from libc.math cimport fabs
from libc.stdint cimport int64_t, uint8_t

from separatrix.native.exponential cimport exp_double, exp_single, logarithm1p
from separatrix.native.scratch cimport require, within
from separatrix.native.vectors cimport dot, intp, real

ctypedef fused label:
    uint8_t
    double

cdef enum:
    TILE = 256


cdef inline float single_log1p(float x) noexcept nogil:
    """From 0 to 1, as 2·atanh(s) with s ≤ 1/3."""
    cdef float s = x / (<float>2 + x), q = s * s
    cdef float series = <float>(2.0 / 9) + q * (<float>(2.0 / 11) + q * <float>(2.0 / 13))
    series = <float>(2.0 / 3) + q * (<float>(2.0 / 5) + q * (<float>(2.0 / 7) + q * series))
    return s * (<float>2 + q * series)


cdef inline void evaluate_tile(real* z, const label* labels, const real* weights, intp size, real* curvatures,
                               real* losses) noexcept nogil:
    """Everything is measured from the side that the score favours, where 1 − p keeps its digits."""
    cdef real[TILE] shares
    cdef real one = 1, score, margin, small, likely, unlikely, against
    cdef intp i
    for i in range(size):
        shares[i] = <real>labels[i]
    for i in range(size):
        score = z[i]
        margin = <real>fabs(score)
        if real is float:
            small = exp_single(-margin)
            losses[i] = single_log1p(small)
        else:
            small = exp_double(-margin)
            losses[i] = logarithm1p(small)
        likely = one / (one + small)
        unlikely = small * likely
        against = one - shares[i] if score > 0 else shares[i]
        losses[i] += against * margin
        curvatures[i] = weights[i] * likely * unlikely
        z[i] = weights[i] * (against - unlikely if score > 0 else unlikely - against)


def evaluate_targets(real[:, ::1] Z, const label[:, ::1] Y, const int64_t[::1] targets, intp first,
                     const real[::1] weights, real[:, ::1] curvatures, double[:, ::1] sums):
    """Turns the scores Z into the weighted residuals w·(p − y), for Y[targets] from the column `first` on.

    Unless it is None, `curvatures` gets w·p(1 − p). The rows of `sums` gain the loss and the total of that.
    """
    cdef intp m = Z.shape[0], n = Z.shape[1], j, start, size, i
    cdef bint keeps_curvatures = curvatures is not None
    cdef real[TILE] losses, spare, ones
    cdef real* curvature
    require(targets.shape[0] == sums.shape[1] == m and sums.shape[0] == 2 and within(targets, Y.shape[0]))
    require(weights.shape[0] == n and 0 <= first <= Y.shape[1] - n)
    require(not keeps_curvatures or (curvatures.shape[0] == m and curvatures.shape[1] == n))
    with nogil:
        for i in range(TILE):
            ones[i] = 1
        for j in range(m):
            for start from 0 <= start < n by TILE:
                size = min(<intp>TILE, n - start)
                curvature = &curvatures[j, start] if keeps_curvatures else &spare[0]
                evaluate_tile(&Z[j, start], &Y[targets[j], first + start], &weights[start], size, curvature,
                              &losses[0])
                sums[0, j] += dot(losses, &weights[start], size)
                sums[1, j] += dot(curvature, ones, size)
