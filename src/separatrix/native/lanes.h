/* Explicit vector code. setup.py builds it once for each instruction set.
   The second half of this file is read twice, for double and for float. */
#ifndef REAL
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#define BYTES 64
#elif defined(__AVX2__)
#define BYTES 32
#else
#define BYTES 16
#endif
/* A block of DOWN by ACROSS vectors fills the registers: 32 of them, or 16. */
#define DOWN 6
#if defined(__AVX512F__) || defined(__aarch64__)
#define ACROSS 4
#else
#define ACROSS 2
#endif

#if (defined(__GNUC__) || defined(__clang__)) && !defined(SEPARATRIX_SCALAR)
#define VECTOR(bytes) __attribute__((vector_size(bytes), aligned(4), may_alias))
#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__ /* Given a count, it unrolls before the bounds are known, and the sums stay in memory. */
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 8")
#endif
/* Without the empty statement, GCC drops calls to a function that only prefetches. */
#define prefetch(address) ({ __builtin_prefetch(address); __asm__ volatile(""); })
#else /* Any C11 compiler: a vector has one lane. */
#define VECTOR(bytes)
#define INLINE static inline
#define UNROLLED
#define prefetch(address) (void)0
#endif

/* The one thread that claims a flag writes what it guards, and then publishes that. */
static inline int claim(uint8_t *flag) {
    unsigned char unclaimed = 0;
    return atomic_compare_exchange_strong((atomic_uchar *)flag, &unclaimed, 1);
}
#define publish(flag) atomic_store((atomic_uchar *)(flag), 2)
#define is_published(flag) (atomic_load((atomic_uchar *)(flag)) == 2)

#define CAST(name, From, To) \
    INLINE To name(From x) { To y; memcpy(&y, &x, sizeof y); return y; }
CAST(bits_of, double, int64_t)
CAST(double_of, uint64_t, double)
CAST(single_bits_of, float, int32_t)
CAST(single_of, uint32_t, float)

#define REAL double
#define NAME(name) name##_double
#include "lanes.h"
#undef REAL
#undef NAME
#define REAL float
#define NAME(name) name##_float
#include "lanes.h"

#define TYPED(name, x) _Generic(*(x), double: name##_double, float: name##_float)
#define dot(x, ...) TYPED(dot, x)(x, __VA_ARGS__)
#define add_scaled(y, ...) TYPED(add_scaled, y)(y, __VA_ARGS__)
#define sum_strips(out, ...) TYPED(sum_strips, out)(out, __VA_ARGS__)
#define add_dots(C, ...) TYPED(add_dots, C)(C, __VA_ARGS__)
#define add_product(C, ...) TYPED(add_product, C)(C, __VA_ARGS__)

#else
typedef REAL NAME(vector) VECTOR(BYTES);
typedef REAL NAME(half) VECTOR(BYTES / 2);
typedef REAL NAME(least) VECTOR(16);
#define Vector NAME(vector)
#define LANES ((ptrdiff_t)(sizeof(Vector) / sizeof(REAL)))
#define LINE ((ptrdiff_t)(64 / sizeof(REAL)))
#define AT(address) (*(Vector *)(address))

INLINE REAL NAME(total)(Vector x) {
    union { Vector whole; NAME(least) parts[sizeof(Vector) / sizeof(NAME(least))]; } split = {x};
    union { NAME(least) whole; REAL lanes[sizeof(NAME(least)) / sizeof(REAL)]; } sum = {split.parts[0]};
    UNROLLED for (size_t i = 1; i < sizeof split / sizeof sum; i++) sum.whole += split.parts[i];
    REAL result = sum.lanes[0];
    UNROLLED for (size_t i = 1; i < sizeof sum / sizeof(REAL); i++) result += sum.lanes[i];
    return result;
}

INLINE REAL NAME(dot)(const REAL *x, const REAL *y, ptrdiff_t n) {
    Vector a = {0}, b = {0};
    ptrdiff_t i = 0;
    if (n >= 8 * LANES) {  /* Each sum waits for its last term, so a long product needs more of them. */
        Vector c = {0}, d = {0};
        for (; i + 4 * LANES <= n; i += 4 * LANES) {
            a += AT(x + i) * AT(y + i);
            b += AT(x + i + LANES) * AT(y + i + LANES);
            c += AT(x + i + 2 * LANES) * AT(y + i + 2 * LANES);
            d += AT(x + i + 3 * LANES) * AT(y + i + 3 * LANES);
        }
        a += c, b += d;
    }
    for (; i + 2 * LANES <= n; i += 2 * LANES) {
        a += AT(x + i) * AT(y + i);
        b += AT(x + i + LANES) * AT(y + i + LANES);
    }
    if (i + LANES <= n) a += AT(x + i) * AT(y + i), i += LANES;
    REAL result = NAME(total)(a + b);
    for (; i < n; i++) result += x[i] * y[i];
    return result;
}

/* y += a·x */
INLINE void NAME(add_scaled)(REAL *y, REAL a, const REAL *x, ptrdiff_t n) {
    const ptrdiff_t half = sizeof(NAME(half)) / sizeof(REAL);
    ptrdiff_t i = 0;
    for (; i + LANES <= n; i += LANES) AT(y + i) += a * AT(x + i);
    if (i + half <= n) *(NAME(half) *)(y + i) += a * *(NAME(half) *)(x + i), i += half;
    for (; i < n; i++) y[i] += a * x[i];
}

/* out = Σ values[e]·(row slots[indices[e]] of a table), whose rows are four cache lines long. */
INLINE void NAME(sum_strips)(REAL *out, const REAL *table, const int32_t *slots, const int32_t *indices,
                             const double *values, ptrdiff_t n) {
    const int count = LINE == LANES ? 4 : 8;
    for (ptrdiff_t first = 0; first < 4 * LINE; first += count * LANES) {
        Vector sums[8] = {0};
        for (ptrdiff_t e = 0; e < n; e++)
            UNROLLED for (int j = 0; j < count; j++)
                sums[j] += (REAL)values[e] * AT(table + slots[indices[e]] * 4 * LINE + first + j * LANES);
        UNROLLED for (int j = 0; j < count; j++) AT(out + first + j * LANES) = sums[j];
    }
}

INLINE void NAME(dots_block)(REAL *C, ptrdiff_t ldc, const REAL *A, ptrdiff_t lda, const REAL *B,
                             ptrdiff_t ldb, ptrdiff_t k, const int m, const int n) {
    Vector sums[DOWN][4] = {0};
    ptrdiff_t p = 0;
    for (; p + LANES <= k; p += LANES)
        UNROLLED for (int j = 0; j < n; j++) {
            prefetch(B + (j + 2 * n) * ldb + p);
            UNROLLED for (int i = 0; i < m; i++) sums[i][j] += AT(A + i * lda + p) * AT(B + j * ldb + p);
        }
    UNROLLED for (int i = 0; i < m; i++)
        UNROLLED for (int j = 0; j < n; j++) C[i * ldc + j] += NAME(total)(sums[i][j]);
    for (; p < k; p++)
        for (int i = 0; i < m; i++)
            for (int j = 0; j < n; j++) C[i * ldc + j] += A[i * lda + p] * B[j * ldb + p];
}

/* C += A·Bᵀ, for A of m by k and B of n by k. B is read once, so it should be the long one. */
static void NAME(add_dots)(REAL *C, ptrdiff_t ldc, const REAL *A, ptrdiff_t lda, const REAL *B,
                           ptrdiff_t ldb, ptrdiff_t m, ptrdiff_t n, ptrdiff_t k) {
#define BLOCK(down, across) \
    NAME(dots_block)(C + i * ldc + j, ldc, A + i * lda, lda, B + j * ldb, ldb, k, down, across)
    ptrdiff_t i, j = 0;
    if (m == 1)
        for (i = 0; j + 4 <= n; j += 4) BLOCK(1, 4);
    for (; j + ACROSS <= n; j += ACROSS) {
        for (i = 0; i + 5 <= m; i += 5) BLOCK(5, ACROSS);
        for (; i + 2 <= m; i += 2) BLOCK(2, ACROSS);
        if (i < m) BLOCK(1, ACROSS);
    }
    for (; j < n; j++)
        for (i = 0; i < m; i++) C[i * ldc + j] += NAME(dot)(A + i * lda, B + j * ldb, k);
#undef BLOCK
}

INLINE void NAME(product_block)(REAL *C, ptrdiff_t ldc, REAL factor, const REAL *A, ptrdiff_t lda,
                                ptrdiff_t step, const REAL *B, ptrdiff_t ldb, ptrdiff_t panel,
                                ptrdiff_t first, ptrdiff_t k, const int m, const int n) {
    Vector sums[DOWN][4] = {0};
    const REAL *columns[4];
    UNROLLED for (int j = 0; j < n; j++)
        columns[j] = B + (first + j * LANES) / LINE * panel + (first + j * LANES) % LINE;
    for (ptrdiff_t p = 0; p < k; p++)
        UNROLLED for (int i = 0; i < m; i++)
            UNROLLED for (int j = 0; j < n; j++)
                sums[i][j] += A[i * lda + p * step] * AT(columns[j] + p * ldb);
    UNROLLED for (int i = 0; i < m; i++)
        UNROLLED for (int j = 0; j < n; j++) AT(C + i * ldc + first + j * LANES) += factor * sums[i][j];
}

/* C += factor·A·B, where A[i, p] is A[i·lda + p·step] and n fills whole cache lines.
   B comes in panels one cache line wide and `panel` apart; for a plain matrix, that is one line.
   Each entry is summed in the same order whatever m is. */
static void NAME(add_product)(REAL *C, ptrdiff_t ldc, REAL factor, const REAL *A, ptrdiff_t lda,
                              ptrdiff_t step, const REAL *B, ptrdiff_t ldb, ptrdiff_t panel,
                              ptrdiff_t m, ptrdiff_t n, ptrdiff_t k) {
#define BLOCK(down, across) NAME(product_block)( \
    C + i * ldc, ldc, factor, A + i * lda, lda, step, B, ldb, panel, j, k, down, across)
#define STRIPS(across) \
    for (; j + across * LANES <= n; j += across * LANES) { \
        for (i = 0; i + DOWN <= m; i += DOWN) BLOCK(DOWN, across); \
        for (; i + 4 <= m; i += 4) BLOCK(4, across); \
        for (; i + 2 <= m; i += 2) BLOCK(2, across); \
        if (i < m) BLOCK(1, across); \
    }
    ptrdiff_t i, j = 0;
    STRIPS(ACROSS)
    if (ACROSS > 2) STRIPS(2)
    STRIPS(1)
#undef STRIPS
#undef BLOCK
}
#endif
