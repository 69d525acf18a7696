from separatrix.native.vectors cimport intp

cdef enum Kind:
    LINEAR, RBF, POLY, SIGMOID
    TABLE  # Only Python can evaluate it.

cdef struct Kernel:
    Kind kind
    int degree
    double gamma, coef0

cdef Kernel kernel_of(kernel) except *
cdef void apply_kernel(Kernel kernel, double* values, intp size) noexcept nogil
