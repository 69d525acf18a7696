"""Symmetric systems. A matrix is its upper triangle, in rows that fill their last cache line with zeros.

No result here depends on the number of threads: each entry is summed by one of them, in one order.
"""

from libc.math cimport INFINITY, fabs, hypot, sqrt

from separatrix.native.scratch cimport Scratch, require
from separatrix.native.team cimport Part, Span, Task, share_of
from separatrix.native.vectors cimport add_product, add_scaled, clear, copy, dot, round_up

cdef enum:
    GROUP = 6  # Rows that add_product keeps in registers.
    BAND = 24  # Rows of a Gram matrix in one part.
    BLOCK = 96  # Rows of a factor that are found together. A multiple of any cache line.
    DEPTH = 128  # Terms of a product whose operands stay in the first-level cache.


cdef struct Operands:
    void* out
    const void* A
    intp ld, lda, rows, size
    double factor


cdef void add_band(real* out, Operands* given, Part part) noexcept nogil:
    cdef const real* A = <const real*>given.A
    cdef intp line = 64 // sizeof(real), first = part.index * BAND, column = first - first % line
    add_product(out + first * given.ld + column, given.ld, given.factor, A + first, 1, given.lda, A + column,
                given.lda, line, min(<intp>BAND, given.size - first), round_up(given.size, line) - column, given.rows)


cdef void add_gram(Team team, real* out, intp ld, double factor, const real* A, intp lda,
                   intp rows, intp size) noexcept nogil:
    """out += factor·AᵀA, for A of `rows` by `size`."""
    cdef Operands given = Operands(out, A, ld, lda, rows, size, factor)
    cdef intp bands = (size + BAND - 1) // BAND, index
    if team.parts_for(0.5 * size * size * rows) > 1:
        team.run(<Task>add_band[real], out, &given, bands)
    else:
        for index in range(bands):
            add_band(out, &given, Part(index, bands, 0))


cdef void mirror(double* A, intp ld, intp size) noexcept nogil:
    cdef intp first, i, j
    for first from 0 <= first < size by BAND:  # A band's columns stay in the cache.
        for i in range(first, size):
            for j in range(first, min(first + BAND, i)):
                A[i * ld + j] = A[j * ld + i]


cdef struct BlockRow:
    intp ld, first, last  # Its rows.
    intp left, right  # The columns to work on.


cdef inline Span columns_of(const BlockRow* block, Part part, intp line) noexcept nogil:
    cdef Span share = share_of(part, block.right - block.left, line)
    return Span(block.left + share.first, block.left + share.stop)


cdef void subtract_earlier_rows(real* A, BlockRow* block, Part part) noexcept nogil:
    cdef intp line = 64 // sizeof(real), ld = block.ld, row
    cdef Span columns = columns_of(block, part, line)
    for row from 0 <= row < block.first by DEPTH:
        add_product(A + block.first * ld + columns.first, ld, -1, A + row * ld + block.first, 1, ld,
                    A + row * ld + columns.first, ld, line, block.last - block.first,
                    columns.stop - columns.first, min(<intp>DEPTH, block.first - row))


cdef inline void eliminate(real* A, intp ld, intp first, intp row, intp last, Span columns) noexcept nogil:
    """Take the factor's rows from `first` to `row` out of those from `row` to `last`."""
    add_product(A + row * ld + columns.first, ld, -1, A + first * ld + row, 1, ld, A + first * ld + columns.first,
                ld, 64 // sizeof(real), last - row, columns.stop - columns.first, row - first)


cdef intp factor_diagonal_block(real* A, BlockRow* block, const double* floors) noexcept nogil:
    cdef intp line = 64 // sizeof(real), ld = block.ld, lost = 0, group, i, j
    cdef Span columns
    cdef real* row
    cdef real scale
    for group from block.first <= group < block.last by GROUP:
        columns = Span(group - group % line, round_up(block.last, line))
        if group > block.first:
            eliminate(A, ld, block.first, group, min(group + GROUP, block.last), columns)
        for i in range(group, min(group + GROUP, block.last)):
            row = A + i * ld
            for j in range(group, i):
                add_scaled(row + columns.first, -A[j * ld + i], A + j * ld + columns.first,
                           columns.stop - columns.first)
            scale = 1 / sqrt(row[i]) if row[i] > floors[i - block.first] else 0
            for j in range(columns.first, columns.stop):
                row[j] = row[j] * scale if j >= i else 0
            if scale == 0:
                row[i] = INFINITY
                lost += 1
    return lost


cdef void solve_block_row(real* A, BlockRow* block, Part part) noexcept nogil:
    cdef Span columns = columns_of(block, part, 64 // sizeof(real))
    cdef intp ld = block.ld, group, i, j
    cdef real* row
    cdef real scale
    for group from block.first <= group < block.last by GROUP:
        eliminate(A, ld, block.first, group, group + GROUP, columns)
        for i in range(group, group + GROUP):
            row = A + i * ld
            for j in range(group, i):
                add_scaled(row + columns.first, -A[j * ld + i], A + j * ld + columns.first,
                           columns.stop - columns.first)
            scale = 1 / row[i]
            for j in range(columns.first, columns.stop):
                row[j] *= scale


cdef intp cholesky(Team team, real* A, intp ld, intp size, double nudge) noexcept nogil:
    """A ← U, with UᵀU = A once its diagonal has grown by the share `nudge`. Left-looking, in blocks.

    A pivot that is lost in rounding becomes infinite, so that solving leaves its variable at zero.
    Returns how many were lost.
    """
    cdef intp width = round_up(size, 64 // sizeof(real)), lost = 0, first, i
    cdef double[BLOCK] floors
    cdef BlockRow block
    for first from 0 <= first < size by BLOCK:
        block = BlockRow(ld, first, min(first + BLOCK, size), first, width)
        for i in range(first, block.last):
            floors[i - first] = 0.1 * nudge * fabs(A[i * ld + i])
            A[i * ld + i] *= 1 + nudge
        if first > 0:
            team.run(<Task>subtract_earlier_rows[real], A, &block,
                     team.parts_for(<double>(block.last - first) * first * (width - first)))
        lost += factor_diagonal_block(A, &block, floors)
        if block.last < size:
            block.left = block.last
            team.run(<Task>solve_block_row[real], A, &block, team.parts_for(<double>BLOCK * BLOCK * (width - first)))
    return lost


cdef void solve_factored(const real* U, intp ld, intp size, real* b) noexcept nogil:
    """b ← (UᵀU)⁻¹·b."""
    cdef intp i
    for i in range(size):
        b[i] /= U[i * ld + i]
        add_scaled(b + i + 1, -b[i], U + i * ld + i + 1, size - i - 1)
    for i in range(size - 1, -1, -1):
        b[i] = (b[i] - dot(U + i * ld + i + 1, b + i + 1, size - i - 1)) / U[i * ld + i]


cdef void drop_variable(double* U, intp ld, intp size, intp dropped) noexcept nogil:
    """Take one variable out of a factor: Givens rotations fold its row into those below."""
    cdef double* spare = U + dropped * ld
    cdef double* row
    cdef double length, cosine, sine
    cdef intp i, j
    for i in range(dropped + 1, size):
        row = U + i * ld
        if spare[i] != 0 and row[i] < INFINITY:
            length = hypot(row[i], spare[i])
            cosine, sine = row[i] / length, spare[i] / length
            row[i] = length
            for j in range(i + 1, size):
                row[j], spare[j] = cosine * row[j] + sine * spare[j], cosine * spare[j] - sine * row[j]
        spare[i] = 0
    spare[dropped] = INFINITY


def factorize(real[:, ::1] A, double nudge, Team team not None):
    """`cholesky`, for a square matrix in padded rows."""
    cdef intp lost
    require(A.shape[1] >= round_up(A.shape[0], 64 // sizeof(real)))
    with nogil:
        lost = cholesky(team, &A[0, 0], A.shape[1], A.shape[0], nudge)
    return lost


cdef void solve_share(real* B, Operands* given, Part part) noexcept nogil:
    """Each of a part's rows b becomes U⁻ᵀ·b. A block of U serves all of them while it is in the cache."""
    cdef const real* U = <const real*>given.A
    cdef Span rows = share_of(part, given.rows, 1)
    cdef intp line = 64 // sizeof(real), width = round_up(given.size, line), first, last, i, j
    cdef real* b
    for first from 0 <= first < given.size by BLOCK:
        last = min(first + BLOCK, given.size)
        for i in range(rows.first, rows.stop):
            b = B + i * given.ld
            for j in range(first, last):
                b[j] /= U[j * given.lda + j]
                add_scaled(b + j + 1, -b[j], U + j * given.lda + j + 1, last - j - 1)
        if last < given.size:
            b = B + rows.first * given.ld
            add_product(b + last, given.ld, -1, b + first, given.ld, 1, U + first * given.lda + last, given.lda,
                        line, rows.stop - rows.first, width - last, BLOCK)


def solve_forward(const real[:, ::1] U, real[:, ::1] B, Team team not None):
    """B ← B·U⁻¹, for padded rows."""
    cdef Operands given = Operands(NULL, &U[0, 0], B.shape[1], U.shape[1], B.shape[0], U.shape[0], 1)
    require(min(U.shape[1], B.shape[1]) >= round_up(U.shape[0], 64 // sizeof(real)))
    with nogil:
        team.run(<Task>solve_share[real], &B[0, 0], &given,
                 min(team.parts_for(0.5 * given.rows * given.size * given.size), given.rows))


def solve_backward(const real[:, ::1] U, real[::1] b):
    """b ← U⁻¹·b."""
    cdef intp size = U.shape[0], i
    require(b.shape[0] == size <= U.shape[1])
    with nogil:
        for i in range(size - 1, -1, -1):
            b[i] = (b[i] - dot(&U[i, 0] + i + 1, &b[0] + i + 1, size - i - 1)) / U[i, i]


def factorize_packed(const real[:, ::1] A, double nudge, real[::1] out):
    """`cholesky`, with the rows of U's triangle end to end in `out`."""
    cdef intp size = A.shape[0], ld = round_up(size, 64 // sizeof(real)) | 64 // sizeof(real), lost, i
    cdef Scratch scratch = Scratch()
    cdef Team alone = Team()
    cdef real* U = <real*>scratch.memory(size * ld, sizeof(real))
    require(A.shape[1] == size and out.shape[0] == size * (size + 1) // 2)
    with nogil:
        for i in range(size):
            copy(U + i * ld, &A[i, 0], size)
            clear(U + i * ld + size, ld - size)
        lost = cholesky(alone, U, ld, size, nudge)
        for i in range(size):
            copy(&out[i * size - i * (i - 1) // 2], U + i * ld + i, size - i)
    return lost


def solve_packed(const real[:, :] factors, real[:, ::1] B):
    """B[c] ← (UᵀU)⁻¹·B[c], where factors[c] is a packed U. They may all be views of one."""
    cdef intp c, i, size = B.shape[1]
    cdef const real* row
    cdef real* b
    require(factors.shape[0] == B.shape[0] and factors.shape[1] == size * (size + 1) // 2)
    require(factors.strides[1] == sizeof(real) or size == 1)
    with nogil:
        for c in range(B.shape[0]):
            b, row = &B[c, 0], &factors[c, 0]
            for i in range(size):
                b[i] /= row[0]
                add_scaled(b + i + 1, -b[i], row + 1, size - i - 1)
                row += size - i
            for i in range(size - 1, -1, -1):
                row -= size - i
                b[i] = (b[i] - dot(row + 1, b + i + 1, size - i - 1)) / row[0]
