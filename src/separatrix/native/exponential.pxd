# An exp and a log that the compiler can vectorise, unlike the C library's.

from libc.stdint cimport uint32_t, uint64_t

from separatrix.native.vectors cimport bits_of, double_of, real, single_bits_of, single_of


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
