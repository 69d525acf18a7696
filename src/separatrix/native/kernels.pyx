"""From inner products to kernel values."""

from libc.math cimport tanh

from separatrix.native.exponential cimport exp_double, exponential, logarithm1p
from separatrix.native.vectors cimport real

cdef enum:
    TILE = 256

KINDS = {"linear": LINEAR, "rbf": RBF, "poly": POLY, "sigmoid": SIGMOID}


cdef Kernel kernel_of(kernel) except *:
    return Kernel(KINDS.get(kernel.name, TABLE), kernel.degree, kernel.gamma, kernel.coef0)


cdef void apply_kernel(Kernel kernel, double* values, intp size) noexcept nogil:
    """From inner products, or from the RBF's exponents, to kernel values."""
    cdef double[TILE] base
    cdef intp i, first, _, part
    if kernel.kind == RBF:
        for i in range(size):
            values[i] = exp_double(values[i])
    elif kernel.kind == SIGMOID:
        for i in range(size):
            values[i] = tanh(kernel.gamma * values[i] + kernel.coef0)
    elif kernel.kind == POLY:
        for first from 0 <= first < size by TILE:
            part = min(<intp>TILE, size - first)
            for i in range(part):
                base[i], values[first + i] = kernel.gamma * values[first + i] + kernel.coef0, 1
            for _ in range(kernel.degree):
                for i in range(part):
                    values[first + i] *= base[i]


def exp_in_place(real[::1] values):
    cdef intp i
    with nogil:
        for i in range(values.shape[0]):
            values[i] = exponential(values[i])


def log1p_in_place(double[::1] values):
    cdef intp i
    for i in range(values.shape[0]):
        values[i] = logarithm1p(values[i])
