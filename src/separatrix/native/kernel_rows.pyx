"""Loops over a cache of kernel rows, for solvers/smo/kernel_cache.py."""

from libc.stdint cimport int64_t

from separatrix.native.scratch cimport require, within
from separatrix.native.vectors cimport intp, prefetch, real


def subtract_rows(const real[:, ::1] rows, const int64_t[::1] slots, const double[::1] weights,
                  intp start, double[::1] g):
    """g −= Σ weight·row, over the columns from `start` that g covers."""
    cdef intp last = slots.shape[0] - 1, h, i, t
    cdef double[4] w
    cdef const real* r[4]
    require(weights.shape[0] == slots.shape[0] and within(slots, rows.shape[0]))
    require(0 <= start <= rows.shape[1] - g.shape[0])
    with nogil:
        for h in range(0, slots.shape[0], 4):  # Four rows share each visit to g.
            for i in range(4):
                w[i], r[i] = weights[h + i] if h + i <= last else 0, &rows[slots[min(h + i, last)], start]
            for t in range(g.shape[0]):
                g[t] -= w[0] * r[0][t] + w[1] * r[1][t] + w[2] * r[2][t] + w[3] * r[3][t]


def gather(const real[:, ::1] rows, const int64_t[::1] slots, const int64_t[::1] columns,
           const int64_t[::1] places, const int64_t[::1] mirrored, real[:, ::1] out):
    """out[places] = rows[slots][:, columns], and the `mirrored` rows of out by symmetry."""
    cdef intp a, b, first, n = slots.shape[0], size = columns.shape[0]
    cdef const real* row
    cdef const real* ahead
    cdef real* target
    require(places.shape[0] == n and out.shape[0] == out.shape[1] == size)
    require(within(slots, rows.shape[0]) and within(columns, rows.shape[1]))
    require(within(places, size) and within(mirrored, size))
    with nogil:
        for a in range(n):
            row, ahead = &rows[slots[a], 0], &rows[slots[min(a + 1, n - 1)], 0]
            target = &out[places[a], 0]
            for b in range(size):
                prefetch(ahead + columns[b])
                target[b] = row[columns[b]]
        for first in range(0, n, 16):
            for b in range(mirrored.shape[0]):
                for a in range(first, min(first + 16, n)):
                    out[mirrored[b], places[a]] = out[places[a], mirrored[b]]


def place(const real[:, ::1] values, const int64_t[::1] rows, const int64_t[::1] columns,
          real[:, ::1] out):
    cdef intp a, b
    require(values.shape[0] == rows.shape[0] and values.shape[1] == columns.shape[0])
    require(within(rows, out.shape[0]) and within(columns, out.shape[1]))
    with nogil:
        for a in range(rows.shape[0]):
            for b in range(columns.shape[0]):
                out[rows[a], columns[b]] = values[a, b]


def compress(real[:, ::1] rows, const int64_t[::1] slots, const int64_t[::1] columns):
    """Pack some rows and columns at the front of their memory. Both lists must be increasing."""
    cdef intp a, b, size = columns.shape[0]
    cdef real* flat = &rows[0, 0]
    require(within(slots, rows.shape[0]) and within(columns, rows.shape[1]))
    require(slots.shape[0] <= rows.shape[0] and size <= rows.shape[1])
    with nogil:
        for a in range(slots.shape[0]):
            for b in range(size):
                flat[a * size + b] = rows[slots[a], columns[b]]
