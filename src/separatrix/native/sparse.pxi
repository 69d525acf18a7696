# Products with rows in CSR form. Parameters have the intercept in their last row.

DEF AHEAD = 8  # Entries. Their parameters are fetched early.


cdef inline double row_times(Rows X, count i, const real* v) noexcept nogil:
    cdef const real* data = <const real*>X.data
    cdef count e = X.indptr[i], stop = X.indptr[i + 1]
    cdef real even = 0, odd = 0
    while e + 1 < stop:
        even, odd = even + data[e] * v[X.indices[e]], odd + data[e + 1] * v[X.indices[e + 1]]
        e += 2
    return even + odd + (data[e] * v[X.indices[e]] if e < stop else 0)


cdef inline void add_row(Rows X, count i, real factor, real* out) noexcept nogil:
    cdef const real* data = <const real*>X.data
    cdef const int32_t* indices = X.indices
    cdef count e
    for e in range(X.indptr[i], X.indptr[i + 1]):
        out[indices[e]] += factor * data[e]


cdef inline void add_row_square(Rows X, count i, const real* data, double weight, double one,
                                double* out, count ld) noexcept nogil:
    """The upper triangle of weight·(x, one)(x, one)ᵀ, for a row with sorted indices."""
    cdef const int32_t* indices = X.indices
    cdef count e, f, stop = X.indptr[i + 1]
    cdef double x
    cdef double* row
    for e in range(X.indptr[i], stop):
        x, row = weight * data[e], out + indices[e] * ld
        row[X.d] += x * one
        for f in range(e, stop):
            row[indices[f]] += x * data[f]
    out[X.d * ld + X.d] += weight * one


cdef inline void pass_row(Rows X, count i, real* table, count width, real* u,
                          bint scatters) noexcept nogil:
    """table += (x, 1)·uᵀ, or u += tableᵀ·(x, 1)."""
    cdef const real* data = <const real*>X.data
    cdef const int32_t* indices = X.indices
    cdef count e, c, last = X.entries - 1
    cdef real* row = table + X.d * width
    add_scaled(row if scatters else u, 1, u if scatters else row, width)
    for e in range(X.indptr[i], X.indptr[i + 1]):
        row, c = table + indices[min(e + AHEAD, last)] * width, 0
        while c < width:
            prefetch(row + c)
            c += 64 // sizeof(real)
        row = table + indices[e] * width
        add_scaled(row if scatters else u, data[e], u if scatters else row, width)


def times_vector(Rows X not None, const real[::1] v, real[::1] out):
    cdef count i
    require(X.is_sparse_of(sizeof(real)) and v.shape[0] == X.d + 1 and out.shape[0] == X.n)
    with nogil:
        for i in range(X.n):
            out[i] = row_times(X, i, &v[0]) + v[X.d]


def transposed_times_vector(Rows X not None, const real[::1] u, real[::1] out):
    cdef count i
    cdef double mass = 0
    require(X.is_sparse_of(sizeof(real)) and u.shape[0] == X.n and out.shape[0] == X.d + 1)
    with nogil:
        for i in range(X.n):
            if u[i] != 0:
                mass += u[i]
                add_row(X, i, u[i], &out[0])
        out[X.d] += mass


def times_matrix(Rows X not None, real[:, ::1] V, real[:, ::1] out):
    """out = (X·V)ᵀ. V may have spare columns."""
    cdef count i, c, width = V.shape[1]
    cdef Scratch scratch = Scratch()
    cdef real* u = <real*>scratch.doubles(width)
    require(X.is_sparse_of(sizeof(real)) and V.shape[0] == X.d + 1)
    require(out.shape[0] <= width and out.shape[1] == X.n)
    with nogil:
        for i in range(X.n):
            clear(u, width)
            pass_row(X, i, &V[0, 0], width, u, False)
            for c in range(out.shape[0]):
                out[c, i] = u[c]


def transposed_times_matrix(Rows X not None, const real[:, ::1] Ut, real[:, ::1] out):
    cdef count i, c, width = out.shape[1]
    cdef Scratch scratch = Scratch()
    cdef real* u = <real*>scratch.doubles(width)
    require(X.is_sparse_of(sizeof(real)) and out.shape[0] == X.d + 1)
    require(Ut.shape[0] <= width and Ut.shape[1] == X.n)
    with nogil:
        for i in range(X.n):
            for c in range(Ut.shape[0]):
                u[c] = Ut[c, i]
            pass_row(X, i, &out[0, 0], width, u, True)


def softmax_hessian_product(Rows X not None, const real[:, ::1] P, const real[::1] weights,
                            real[:, ::1] V, real[:, ::1] out):
    """out += Σ w x ⊗ (diag(p) − ppᵀ)(Vᵀx), reading each row once."""
    cdef count i, c, width = V.shape[1]
    cdef Scratch scratch = Scratch()
    cdef real* u = <real*>scratch.doubles(width)
    cdef const real* p
    cdef real mean, weight
    require(X.is_sparse_of(sizeof(real)) and V.shape[0] == out.shape[0] == X.d + 1)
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


def upper_gram(Rows X not None, const real[::1] weights, double[:, ::1] out):
    cdef count i
    require(X.is_sparse_of(sizeof(real)) and weights.shape[0] == X.n)
    require(out.shape[0] == out.shape[1] == X.d + 1)
    with nogil:
        for i in range(X.n):
            if weights[i] != 0:
                add_row_square(X, i, <const real*>X.data, weights[i], 1, &out[0, 0], X.d + 1)


def column_ranges(Rows X not None):
    """The least and the greatest value of each column. A NaN shows in the greatest."""
    cdef const double* x = <const double*>X.data
    cdef const int32_t* indices = X.indices
    cdef double[:, ::1] ranges = np.empty((3, X.d))
    cdef double *low = &ranges[0, 0], *high = &ranges[1, 0], *counts = &ranges[2, 0]
    cdef count d = X.d, i, j
    require(X.itemsize == 8)
    with nogil:
        for j in range(d):
            low[j], high[j], counts[j] = INFINITY, -INFINITY, 0
        for i in range(X.n if X.indptr == NULL else 0):
            for j in range(d):
                low[j], high[j] = min(low[j], x[i * d + j]), max(high[j], x[i * d + j])
                counts[j] += 1 + 0 * x[i * d + j]
        for i in range(0 if X.indptr == NULL else X.entries):
            j = indices[i]
            low[j], high[j], counts[j] = min(low[j], x[i]), max(high[j], x[i]), counts[j] + 1 + 0 * x[i]
        for j in range(d):
            if counts[j] < X.n:
                low[j], high[j] = min(low[j], 0.0), max(high[j], 0.0)
            high[j] += 0 * counts[j]
    return ranges.base[0], ranges.base[1]
