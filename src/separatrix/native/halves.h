/* Products with rows of 16-bit integers, four rows at a time. A row of 2h entries is h words.
   Entry j is word j as a whole, whose low half is its rounding error, and entry h + j is that half. */
#pragma once
#ifndef BYTES
#include "lanes.h"
#endif

#define FOUR 4
#define HALF_LANES ((ptrdiff_t)(sizeof(vector_float) / sizeof(float)))
#define FLOATS(address) (*(vector_float *)(address))
typedef int32_t signed_words VECTOR(BYTES);
typedef uint32_t words VECTOR(BYTES);

#if (defined(__GNUC__) || defined(__clang__)) && !defined(SEPARATRIX_SCALAR)
#define WIDENED(w) __builtin_convertvector((signed_words)(w), vector_float)
#else
#define WIDENED(w) ((float)(int32_t)(w))
#endif

/* From two numbers of at most 32,000 in size. The entries come out 65,536 times as large. */
INLINE uint32_t word_of(float first, float second) {
    uint32_t low = (uint32_t)((int32_t)(second + 32768.5f) - 32768) & 0xffff;
    int32_t high = (int32_t)(first - (float)(int32_t)low / 65536 + 32768.5f) - 32768;
    return (uint32_t)high << 16 | low;
}

/* out[r] = rows[r]·v, where h fills whole cache lines. */
INLINE void dot_halves(const uint32_t *const *rows, const float *v, ptrdiff_t h, float *out) {
    vector_float first[FOUR] = {0}, second[FOUR] = {0};
    for (ptrdiff_t j = 0; j < h; j += HALF_LANES)
        UNROLLED for (int r = 0; r < FOUR; r++) {
            words w = *(const words *)(rows[r] + j);
            first[r] += WIDENED(w) * FLOATS(v + j);
            second[r] += WIDENED(w << 16) * FLOATS(v + h + j);
        }
    UNROLLED for (int r = 0; r < FOUR; r++) out[r] = total_float(first[r] + second[r]);
}

/* sums += Σ factors[r]·rows[r] */
INLINE void add_halves(const uint32_t *const *rows, const float *factors, ptrdiff_t h, float *sums) {
    const uint32_t *x[FOUR];  /* Copies, which the stores below cannot be taken to change. */
    float u[FOUR];
    UNROLLED for (int r = 0; r < FOUR; r++) x[r] = rows[r], u[r] = factors[r];
    for (ptrdiff_t j = 0; j < h; j += HALF_LANES) {
        vector_float first = FLOATS(sums + j), second = FLOATS(sums + h + j);
        UNROLLED for (int r = 0; r < FOUR; r++) {
            words w = *(const words *)(x[r] + j);
            first += u[r] * WIDENED(w);
            second += u[r] * WIDENED(w << 16);
        }
        FLOATS(sums + j) = first;
        FLOATS(sums + h + j) = second;
    }
}
