# Types, and the vector code of lanes.h, which picks float or double by its first argument.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

ctypedef Py_ssize_t intp
ctypedef fused real:
    float
    double

cdef enum:
    LINE = 8  # Doubles in a cache line.
    SINGLE_LINE = 16  # Floats in one.

cdef extern from "lanes.h" nogil:
    void prefetch(const void*)
    bint claim(uint8_t*)
    void publish(uint8_t*)
    bint is_published(const uint8_t*)
    int64_t bits_of(double)
    double double_of(uint64_t)
    int32_t single_bits_of(float)
    float single_of(uint32_t)
    double dot(const void* x, const void* y, intp n)
    void add_scaled(void* y, double a, const void* x, intp n)
    void sum_strips(void* out, const void* table, const int32_t* slots, const int32_t* indices, const double* values,
                    intp n)
    void add_dots(void* C, intp ldc, const void* A, intp lda, const void* B, intp ldb, intp m, intp n, intp k)
    void add_product(void* C, intp ldc, double factor, const void* A, intp lda, intp step,
                     const void* B, intp ldb, intp panel, intp m, intp n, intp k)


cdef inline intp round_up(intp size, intp multiple) noexcept nogil:
    return (size + multiple - 1) // multiple * multiple


cdef inline intp padded(intp size) noexcept nogil:
    """So many doubles fill their last cache line."""
    return round_up(size, LINE)


cdef inline void clear(real* values, intp size) noexcept nogil:
    memset(values, 0, size * sizeof(real))


cdef inline void copy(real* target, const real* source, intp size) noexcept nogil:
    memcpy(target, source, size * sizeof(real))


cdef inline double total_of(const double* values, intp size) noexcept nogil:
    cdef double[LINE] sums
    cdef double total = 0
    cdef intp i, lane, full = size - size % LINE
    clear(&sums[0], LINE)
    for i from 0 <= i < full by LINE:
        for lane in range(LINE):
            sums[lane] += values[i + lane]
    for i in range(full, size):
        total += values[i]
    for lane in range(LINE):
        total += sums[lane]
    return total


cdef struct Terms:  # Of a sum of vectors. Four at a time share each visit to it.
    double* out
    intp size, count
    double[4] factors
    const double* vectors[4]


cdef inline Terms terms_of(double* out, intp size) noexcept nogil:
    cdef Terms terms
    terms.out, terms.size, terms.count = out, size, 0
    return terms


cdef inline void add_term(Terms* terms, double factor, const double* vector) noexcept nogil:
    """out += factor·vector, by the time that `settle` returns."""
    cdef double* out = terms.out
    cdef double[4] u
    cdef const double* x[4]
    cdef intp r, j
    terms.factors[terms.count], terms.vectors[terms.count] = factor, vector
    terms.count += factor != 0
    if terms.count == 4:
        for r in range(4):
            u[r], x[r] = terms.factors[r], terms.vectors[r]
        for j in range(terms.size):
            out[j] += u[0] * x[0][j] + u[1] * x[1][j] + u[2] * x[2][j] + u[3] * x[3][j]
        terms.count = 0


cdef inline void settle(Terms* terms) noexcept nogil:
    cdef intp r
    for r in range(terms.count):
        add_scaled(terms.out, terms.factors[r], terms.vectors[r], terms.size)
    terms.count = 0


cdef inline uint64_t shuffle(int64_t* order, intp size, uint64_t state) noexcept nogil:
    """Fisher and Yates's shuffle, with Knuth's 64-bit generator. Returns its next state."""
    cdef intp place, other
    for place in range(size - 1, 0, -1):
        state = state * 6364136223846793005ULL + 1442695040888963407ULL
        other = ((state >> 32) * <uint64_t>(place + 1)) >> 32
        order[place], order[other] = order[other], order[place]
    return state
