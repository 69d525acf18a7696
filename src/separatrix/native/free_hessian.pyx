"""Newton steps for the linear SVM, whose Hessian is ridge + σ·Σ weight·xxᵀ over the free rows.

The sum follows the rows that enter and leave. With many dense columns it is most of the work, so
it is then kept in float32 while that resolves it, and from a sample while free rows abound. Any
large set of them has about the same Hessian, so a factor may serve again, with conjugate directions.
"""

from libc.math cimport INFINITY, ceil, fabs, fmod, round
from libc.stdint cimport uint16_t, uint64_t
from libc.string cimport memcpy, memset

from separatrix.native.linalg cimport cholesky, solve_factored
from separatrix.native.rows cimport Rows
from separatrix.native.team cimport Part, Task
from separatrix.native.vectors cimport SINGLE_LINE, clear, copy, dot, real, round_up

cdef enum:
    COSTLY_WIDTH = 150  # From here, a row's square costs far more than reading it.
    ROWS_A_COLUMN = 4  # In a sample.
    STALE_ROWS_A_COLUMN = 2  # With more free rows than this, an old factor is still a fair guess.
    MOST_STALE_USES = 2
    LOTS = 256  # Each row has a lot. A sample takes those below some level, so samples nest.
    STEPS_TO_DOUBT_THE_SAMPLE = 12
    STEPS_TO_DOUBT_SINGLE = 30
    MOST_NUDGES = 12

cdef double MOST_TRACE_IN_SINGLE = 3e7  # Up to this, the ridge outweighs float32's rounding.
cdef double GOLDEN = 0.6180339887498949


cdef struct Marks:
    intp wanted, changes

cdef struct Assembly:
    double scale, intercept_ridge


cdef inline Marks mark_changes(FreeHessian hessian, int level) noexcept nogil:
    """Sets `differs`, where the sum should hold just the free rows whose lots lie below the level."""
    cdef const uint8_t* is_free = hessian.is_free
    cdef const uint8_t* is_summed = hessian.is_summed
    cdef const uint8_t* lots = hessian.lots
    cdef uint8_t* differs = hessian.differs
    cdef uint8_t is_wanted, last = level - 1
    cdef uint16_t wanted, changes  # Narrow sums fill a vector with more rows.
    cdef Marks marks = Marks(0, 0)
    cdef intp first, i
    for first from 0 <= first < hessian.X.n by 1 << 15:
        wanted = changes = 0
        for i in range(first, min(first + (1 << 15), hessian.X.n)):
            is_wanted = is_free[i] & (lots[i] <= last)
            differs[i] = is_wanted ^ is_summed[i]
            wanted += is_wanted
            changes += differs[i]
        marks = Marks(marks.wanted + wanted, marks.changes + changes)
    return marks


cdef int apply_changes(FreeHessian hessian) except -1 nogil:
    """Rows that enter fill the list from its front, and those that leave from its back."""
    cdef const uint8_t* differs = hessian.differs
    cdef uint8_t* is_summed = hessian.is_summed
    cdef int64_t* changed = hessian.changed
    cdef intp n = hessian.X.n + 2, entering = 0, leaving = n, first, place, i
    cdef uint64_t eight
    for first in range(0, hessian.X.n, 8):
        memcpy(&eight, differs + first, 8)
        if eight == 0:
            continue
        for i in range(first, first + 8):  # Without a branch, so the list needs two spare places.
            changed[entering] = changed[leaving - 1] = i
            entering += differs[i] & ~is_summed[i]
            leaving -= differs[i] & is_summed[i]
            is_summed[i] ^= differs[i]
    for place in range(entering):
        hessian.changed_weights[place] = hessian.weights[changed[place]]
    for place in range(leaving, n):
        hessian.changed_weights[place] = hessian.weights[changed[place]]
    hessian.gram.add(hessian.changed, hessian.changed_weights, entering, 1, hessian.sum, hessian.ld)
    hessian.gram.add(hessian.changed + leaving, hessian.changed_weights + leaving, n - leaving, -1,
                     hessian.sum, hessian.ld)
    hessian.age += entering + n - leaving
    return 0


cdef int start_afresh(FreeHessian hessian, bint is_single) except -1 nogil:
    hessian.gram.view(&hessian.single if is_single else &hessian.X, 1, is_single)
    hessian.is_single, hessian.age = is_single, 0
    memset(hessian.is_summed, 0, hessian.X.n)
    memset(hessian.sum, 0, (hessian.X.d + 1) * hessian.ld * (4 if is_single else 8))
    return 0


cdef inline void assemble_rows(FreeHessian hessian, real* out, const Assembly* assembly, Part part) noexcept nogil:
    cdef const real* sum = <const real*>hessian.sum
    cdef real scale = assembly.scale
    cdef intp size = hessian.size, ld = hessian.ld, i, j
    for i from part.index <= i < size by part.total:
        for j in range(i - i % SINGLE_LINE, size):
            out[i * ld + j] = scale * sum[i * ld + j]
        clear(out + i * ld + size, ld - size)
        out[i * ld + i] = max(out[i * ld + i], 0) + (1 / hessian.sigma if i < hessian.X.d else assembly.intercept_ridge)


cdef void assemble(FreeHessian hessian, const Assembly* assembly, Part part) noexcept nogil:
    """The factor's memory ← H/σ."""
    if hessian.is_single:
        assemble_rows(hessian, <float*>hessian.factor, assembly, part)
    else:
        assemble_rows(hessian, <double*>hessian.factor, assembly, part)


cdef void factorize(FreeHessian hessian, Assembly assembly) noexcept nogil:
    """If rounding has left the matrix indefinite, its diagonal is nudged until it factors."""
    cdef double nudge = 0
    cdef intp size = hessian.size, lost, _
    for _ in range(MOST_NUDGES):
        hessian.team.run(<Task>assemble, <void*>hessian, &assembly, hessian.team.parts_for(4.0 * size * size))
        if hessian.is_single:
            lost = cholesky(hessian.team, <float*>hessian.factor, hessian.ld, size, nudge)
        else:
            lost = cholesky(hessian.team, <double*>hessian.factor, hessian.ld, size, nudge)
        if lost == 0:
            return
        nudge = max(30 * nudge, 2e-6 if hessian.is_single else 4e-15)


cdef void solve(FreeHessian hessian, real* b, const double* gradient, double factor, double* step) noexcept nogil:
    cdef double scale = 1e-300
    cdef intp j
    for j in range(hessian.size):
        scale = max(scale, fabs(gradient[j]))
    for j in range(hessian.size):
        b[j] = gradient[j] / -scale
    solve_factored(<const real*>hessian.factor, hessian.ld, hessian.size, b)
    step[hessian.X.d] = 0
    for j in range(hessian.size):
        step[j] = b[j] * (factor * scale / hessian.sigma)


cdef void conjugate(FreeHessian hessian, const double* gradient, double* step, bint is_stale) noexcept nogil:
    """After a stale factor, take Polak and Ribière's direction unless it descends much less."""
    cdef intp width = hessian.X.d + 1, j
    cdef double slope = dot(step, gradient, width), beta = 0
    if is_stale and hessian.has_last:
        beta = slope - dot(step, hessian.last_gradient, width)
        beta /= dot(hessian.last_plain_step, hessian.last_gradient, width)
        if not (beta > 0 and beta * dot(hessian.last_step, gradient, width) < -slope / 2):
            beta = 0
    copy(hessian.last_gradient, gradient, width)
    copy(hessian.last_plain_step, step, width)
    if beta > 0:
        for j in range(width):
            step[j] += beta * hessian.last_step[j]
    copy(hessian.last_step, step, width)
    hessian.has_last = True


cdef class FreeHessian(Scratch):
    """Its owner sets `weights`, keeps `is_free` current, and sets `single` before a round that suits it."""

    def __init__(self, Rows rows not None, bint free_intercept, double row_square, Team team not None):
        """`row_square` is a typical weight·‖(x, 1)‖²."""
        cdef intp n = rows.X.n, width = rows.X.d + 1, i
        self.team, self.gram, self.X, self.row_square = team, RowGram(team), rows.X, row_square
        self.size, self.ld = rows.X.d + free_intercept, round_up(width, SINGLE_LINE) | SINGLE_LINE
        self.is_costly = rows.X.indptr == NULL and width >= COSTLY_WIDTH
        self.is_free = <uint8_t*>self.integers(n // 8 + 1)
        self.is_summed = <uint8_t*>self.integers(n // 8 + 1)
        self.differs = <uint8_t*>self.integers(n // 8 + 1)
        self.lots = <uint8_t*>self.integers(n // 8 + 1)
        if self.is_costly:
            for i in range(n):
                self.lots[i] = <uint8_t>(LOTS * fmod(i * GOLDEN, 1))
        self.changed = <int64_t*>self.memory(n + 2, sizeof(int64_t))
        self.changed_weights = self.unset(n + 2)
        self.sum = self.unset(width * self.ld)
        self.factor = self.unset(width * self.ld)
        self.right_side = self.unset(width)
        self.last_gradient = self.unset(width)
        self.last_plain_step = self.unset(width)
        self.last_step = self.unset(width)
        self.age = INFINITY

    cdef bint suits_single(self, double sigma, intp n_free) noexcept nogil:
        """Whether float32 pays, and resolves the Hessian of that many free rows."""
        return self.is_costly and 1e-3 < sigma * n_free * self.row_square < MOST_TRACE_IN_SINGLE

    cdef void start_round(self, double sigma) noexcept nogil:
        self.sigma, self.n_factored, self.has_last = sigma, 0, False
        self.rows_a_column, self.trusts_single = ROWS_A_COLUMN, True
        if not self.is_costly:  # Updates leave rounding behind, which a larger σ would bring out.
            self.age = INFINITY

    cdef void note_steps(self, intp steps) noexcept nogil:
        """A round with many steps may be the fault of the sample, or of float32."""
        if steps > STEPS_TO_DOUBT_THE_SAMPLE:
            self.rows_a_column = min(2 * self.rows_a_column, 1e9)
        if steps == STEPS_TO_DOUBT_SINGLE and self.is_costly:
            self.age, self.n_factored, self.trusts_single = INFINITY, 0, False

    cdef int find_step(self, const double* gradient, intp n_free, double* step) except -1 nogil:
        cdef double stride = max(round(n_free / (self.rows_a_column * self.size)), 1.0) if self.is_costly else 1
        cdef int level = <int>ceil(<double>LOTS / stride)
        cdef Marks marks = mark_changes(self, level)
        cdef intp wanted = marks.wanted, changes = marks.changes
        cdef double ratio = self.n_factored / <double>max(n_free, 1)
        cdef bint is_single = self.single.values != NULL and self.trusts_single
        cdef bint is_stale = (self.is_costly and 4 * changes > self.size and self.stale_uses < MOST_STALE_USES
                              and n_free > STALE_ROWS_A_COLUMN * self.size and 0.5 < ratio < 2)
        is_single &= self.suits_single(self.sigma, max(n_free, 1))
        if is_stale:
            self.stale_uses += 1
        elif changes or not self.n_factored:
            # Start afresh once that costs little extra, to be rid of the updates' rounding.
            if changes > wanted or self.age >= 3 * wanted or is_single != self.is_single:
                start_afresh(self, is_single)
                mark_changes(self, level)
            apply_changes(self)
            # With no free row the intercept has no curvature, and needs some.
            factorize(self, Assembly(n_free / <double>max(wanted, 1), 0 if wanted else 1e-3))
            self.n_factored, self.stale_uses = n_free, 0
        if self.is_single:
            solve(self, <float*>self.right_side, gradient, ratio if is_stale else 1, step)
        else:
            solve(self, <double*>self.right_side, gradient, ratio if is_stale else 1, step)
        conjugate(self, gradient, step, is_stale)
        return 0
