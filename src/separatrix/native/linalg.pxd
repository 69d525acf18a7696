from separatrix.native.team cimport Team
from separatrix.native.vectors cimport intp, real

cdef void add_gram(Team team, real* out, intp ld, double factor, const real* A, intp lda,
                   intp rows, intp size) noexcept nogil
cdef void mirror(double* A, intp ld, intp size) noexcept nogil
cdef intp cholesky(Team team, real* A, intp ld, intp size, double nudge) noexcept nogil
cdef void solve_factored(const real* U, intp ld, intp size, real* b) noexcept nogil
cdef void drop_variable(double* U, intp ld, intp size, intp dropped) noexcept nogil
