/* One float32 row against the rows of a few classes, which share each load of it. Meanwhile each
   loop asks for half as many entries from `ahead`, a little at a time, so that requests do not queue. */
#pragma once
#ifndef BYTES
#include "lanes.h"
#endif

#define ROW_LANES ((ptrdiff_t)(sizeof(vector_float) / sizeof(float)))
#define ROW_AT(address) (*(vector_float *)(address))

INLINE void dots_by_class(const float *x, const float *ahead, ptrdiff_t d, float *table, ptrdiff_t ld,
                          const int32_t *classes, float *out, const int count) {
    vector_float even[4] = {0}, odd[4] = {0};
    const float *v[4];
    ptrdiff_t j = 0;
    UNROLLED for (int c = 0; c < count; c++) v[c] = table + classes[c] * ld;
    for (; j + 2 * ROW_LANES <= d; j += 2 * ROW_LANES) {
        prefetch(ahead + j / 2);
        UNROLLED for (int c = 0; c < count; c++) {
            even[c] += ROW_AT(x + j) * ROW_AT(v[c] + j);
            odd[c] += ROW_AT(x + j + ROW_LANES) * ROW_AT(v[c] + j + ROW_LANES);
        }
    }
    UNROLLED for (int c = 0; c < count; c++)
        out[c] = total_float(even[c] + odd[c]) + dot_float(x + j, v[c] + j, d - j) + v[c][d];
}

INLINE void adds_by_class(const float *x, const float *ahead, ptrdiff_t d, float *table, ptrdiff_t ld,
                          const int32_t *classes, float *factors, const int count) {
    float *sums[4], u[4];
    ptrdiff_t j = 0;
    UNROLLED for (int c = 0; c < count; c++) sums[c] = table + classes[c] * ld, u[c] = factors[c];
    for (; j + 2 * ROW_LANES <= d; j += 2 * ROW_LANES) {
        vector_float even = ROW_AT(x + j), odd = ROW_AT(x + j + ROW_LANES);
        prefetch(ahead + j / 2);
        UNROLLED for (int c = 0; c < count; c++) {
            ROW_AT(sums[c] + j) += u[c] * even;
            ROW_AT(sums[c] + j + ROW_LANES) += u[c] * odd;
        }
    }
    UNROLLED for (int c = 0; c < count; c++) {
        add_scaled_float(sums[c] + j, u[c], x + j, d - j);
        sums[c][d] += u[c];
    }
}

/* Each takes any number of classes, in fours. The row is (x, 1). */
#define IN_FOURS(name, kernel) \
    INLINE void name(const float *x, const float *ahead, ptrdiff_t d, float *table, ptrdiff_t ld, \
                     const int32_t *classes, float *values, ptrdiff_t count) { \
        for (; count >= 4; count -= 4, classes += 4, values += 4) kernel(x, ahead, d, table, ld, classes, values, 4); \
        if (count == 3) kernel(x, ahead, d, table, ld, classes, values, 3); \
        if (count == 2) kernel(x, ahead, d, table, ld, classes, values, 2); \
        if (count == 1) kernel(x, ahead, d, table, ld, classes, values, 1); \
    }
IN_FOURS(score_classes, dots_by_class)
IN_FOURS(add_to_classes, adds_by_class)
