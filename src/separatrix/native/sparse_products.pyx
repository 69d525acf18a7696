"""Products with a block's CSR rows. Parameters have the intercept in their last row."""

from libc.stdint cimport int32_t

from separatrix.native.rows cimport Matrix, Rows, add_outer_product, add_sparse_row, sparse_dot
from separatrix.native.scratch cimport Scratch, require
from separatrix.native.vectors cimport add_scaled, clear, dot, intp, prefetch, real

cdef enum:
    AHEAD = 8  # Entries. Their parameters are fetched early.


cdef inline void pass_row(const Matrix* X, intp i, real* table, intp width, real* u,
                          bint scatters) noexcept nogil:
    """table += (x, 1)·uᵀ, or u += tableᵀ·(x, 1)."""
    cdef const real* data = <const real*>X.values
    cdef const int32_t* indices = X.indices
    cdef intp e, c, last = X.indptr[X.n] - 1
    cdef real* row = table + X.d * width
    add_scaled(row if scatters else u, 1, u if scatters else row, width)
    for e in range(X.indptr[i], X.indptr[i + 1]):
        row = table + indices[min(e + AHEAD, last)] * width
        for c from 0 <= c < width by <intp>(64 // sizeof(real)):
            prefetch(row + c)
        row = table + indices[e] * width
        add_scaled(row if scatters else u, data[e], u if scatters else row, width)


def times_vector(Rows rows not None, const real[::1] v, real[::1] out):
    cdef const Matrix* X = &rows.X
    cdef intp i
    require(rows.is_sparse_of(sizeof(real)) and v.shape[0] == X.d + 1 and out.shape[0] == X.n)
    with nogil:
        for i in range(X.n):
            out[i] = sparse_dot(X, i, &v[0]) + v[X.d]


def transposed_times_vector(Rows rows not None, const real[::1] u, real[::1] out):
    cdef const Matrix* X = &rows.X
    cdef intp i
    cdef double mass = 0
    require(rows.is_sparse_of(sizeof(real)) and u.shape[0] == X.n and out.shape[0] == X.d + 1)
    with nogil:
        for i in range(X.n):
            if u[i] != 0:
                mass += u[i]
                add_sparse_row(X, i, u[i], &out[0])
        out[X.d] += mass


def times_matrix(Rows rows not None, real[:, ::1] V, real[:, ::1] out):
    """out = (X·V)ᵀ. V may have spare columns."""
    cdef const Matrix* X = &rows.X
    cdef intp i, c, width = V.shape[1]
    cdef Scratch scratch = Scratch()
    cdef real* u = <real*>scratch.doubles(width)
    require(rows.is_sparse_of(sizeof(real)) and V.shape[0] == X.d + 1)
    require(out.shape[0] <= width and out.shape[1] == X.n)
    with nogil:
        for i in range(X.n):
            clear(u, width)
            pass_row(X, i, &V[0, 0], width, u, False)
            for c in range(out.shape[0]):
                out[c, i] = u[c]


def transposed_times_matrix(Rows rows not None, const real[:, ::1] Ut, real[:, ::1] out):
    cdef const Matrix* X = &rows.X
    cdef intp i, c, width = out.shape[1]
    cdef Scratch scratch = Scratch()
    cdef real* u = <real*>scratch.doubles(width)
    require(rows.is_sparse_of(sizeof(real)) and out.shape[0] == X.d + 1)
    require(Ut.shape[0] <= width and Ut.shape[1] == X.n)
    with nogil:
        for i in range(X.n):
            for c in range(Ut.shape[0]):
                u[c] = Ut[c, i]
            pass_row(X, i, &out[0, 0], width, u, True)


def softmax_hessian_product(Rows rows not None, const real[:, ::1] P, const real[::1] weights,
                            real[:, ::1] V, real[:, ::1] out):
    """out += Σ w x ⊗ (diag(p) − ppᵀ)(Vᵀx), reading each row once."""
    cdef const Matrix* X = &rows.X
    cdef intp i, c, width = V.shape[1]
    cdef Scratch scratch = Scratch()
    cdef real* u = <real*>scratch.doubles(width)
    cdef const real* p
    cdef real mean, weight
    require(rows.is_sparse_of(sizeof(real)) and V.shape[0] == out.shape[0] == X.d + 1)
    require(P.shape[0] == weights.shape[0] == X.n and P.shape[1] == out.shape[1] == width)
    with nogil:
        for i in range(X.n):
            clear(u, width)
            pass_row(X, i, &V[0, 0], width, u, False)
            p, weight = &P[i, 0], weights[i]
            mean = dot(u, p, width)
            for c in range(width):
                u[c] = weight * p[c] * (u[c] - mean)
            pass_row(X, i, &out[0, 0], width, u, True)


def upper_gram(Rows rows not None, const real[::1] weights, double[:, ::1] out):
    cdef const Matrix* X = &rows.X
    cdef intp i
    require(rows.is_sparse_of(sizeof(real)) and weights.shape[0] == X.n)
    require(out.shape[0] == out.shape[1] == X.d + 1)
    with nogil:
        for i in range(X.n):
            if weights[i] != 0:
                add_outer_product(X, i, <const real*>X.values, weights[i], 1, &out[0, 0], X.d + 1)
