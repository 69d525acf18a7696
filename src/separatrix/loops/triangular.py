"""Solving with many Cholesky factors, which LAPACK's wrappers would do one call at a time."""

import numpy as np

from separatrix.certificate import Array
from separatrix.loops.jit import vector_jit


@vector_jit
def solve_in_place(factors: Array, B: Array) -> None:
    """B[c] = (L·Lᵀ)⁻¹·B[c], where factors[c] holds the rows of L's triangle end to end."""
    count, size = B.shape
    for c in range(count):
        for i in range(size):
            start, known = np.uint64(i * (i + 1) // 2), B.dtype.type(0)
            for j in range(np.uint64(i)):
                known += factors[c, start + j] * B[c, j]
            B[c, i] = (B[c, i] - known) / factors[c, start + np.uint64(i)]
        x = B[c].copy()
        for i in range(size - 1, -1, -1):
            start = np.uint64(i * (i + 1) // 2)
            B[c, i] = value = x[i] / factors[c, start + np.uint64(i)]
            for j in range(np.uint64(i)):
                x[j] -= value * factors[c, start + j]
