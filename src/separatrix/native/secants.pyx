"""The memory of limited-memory BFGS (Nocedal, Math. Comp. 1980), for many problems at once."""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from separatrix.native.scratch cimport require, within
from separatrix.native.vectors cimport add_scaled, dot, intp, real


def two_loops(const real[:, :, ::1] steps, const real[:, :, ::1] changes, const double[:, ::1] inverses,
              const int64_t[::1] problems, const int64_t[::1] slots, const real[:, ::1] diagonals,
              real[:, ::1] vectors):
    """Multiplies each row of `vectors` by the inverse Hessian that its problem's memory gives.

    The memory has a row for each problem, and `slots` are its pairs from the oldest to the newest. An inverse is
    1/(step·change), or zero for a pair to ignore. The newest pair sets the size of the diagonal.
    """
    cdef intp m = vectors.shape[0], size = vectors.shape[1], count = slots.shape[0], j, p, a, i
    cdef double[::1] factors = np.empty(count + 1)
    cdef real[::1] spare = np.empty_like(vectors[0]) if m else None
    cdef const real* diagonal
    cdef const real* change
    cdef real* vector
    cdef real scale
    cdef double length
    require(steps.shape[0] == changes.shape[0] == inverses.shape[0] and within(problems, steps.shape[0]))
    require(steps.shape[1] == changes.shape[1] == inverses.shape[1] and within(slots, steps.shape[1]))
    require(steps.shape[2] == changes.shape[2] == diagonals.shape[1] == size > 0)
    require(problems.shape[0] == diagonals.shape[0] == m)
    with nogil:
        for j in range(m):
            p, vector, diagonal, scale = problems[j], &vectors[j, 0], &diagonals[j, 0], 1
            for a in range(count - 1, -1, -1):
                factors[a] = inverses[p, slots[a]] * dot(&steps[p, slots[a], 0], vector, size)
                add_scaled(vector, -factors[a], &changes[p, slots[a], 0], size)
            if count:
                change = &changes[p, slots[count - 1], 0]
                for i in range(size):
                    spare[i] = change[i] / diagonal[i]
                length = inverses[p, slots[count - 1]] * dot(&spare[0], change, size)
                scale = <real>(1 / length if 0 < length < INFINITY else 1)
            for i in range(size):
                vector[i] *= scale / diagonal[i]
            for a in range(count):
                length = inverses[p, slots[a]] * dot(&changes[p, slots[a], 0], vector, size)
                add_scaled(vector, factors[a] - length, &steps[p, slots[a], 0], size)
