"""Approximate inverses of Hessian + ridge: its diagonal, one block a class, or all of it.

The last two sample the rows by curvature times leverage, as in Xu et al. (NeurIPS 2016).
"""

from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from separatrix.native.gram cimport RowGram
from separatrix.native.linalg cimport cholesky, mirror, solve_factored
from separatrix.native.losses cimport TILE
from separatrix.native.rows cimport rows_of
from separatrix.native.team cimport Part, PerPart, Span, Task
from separatrix.native.vectors cimport add_scaled, clear, copy, dot, padded, total_of

cdef enum:
    MOST_FACTOR_ENTRIES = 1 << 23  # 64 MB.
    COST_OF_A_DRAW = 30  # In multiplications.
    NARROW = 64  # Up to this width, one class's Gram matrix is too little work to share.

cdef double NUDGE = 1e-13  # Of a diagonal: more than a factor's rounding.
cdef double GOLDEN = 0.6180339887498949  # Its multiples spread the classes' phases evenly.


cdef double price_of(Level level, Design design, intp k, double sample_rows, double product_cost) noexcept nogil:
    """The multiplications in building one. Infinite if it is too large, or no different from the last."""
    cdef double D = design.d + 1, size = max(k - 1, 1) * D
    cdef double sampling = min(sample_rows, design.n * k) * design.gram_cost + <double>COST_OF_A_DRAW * design.n * k
    if level == DIAGONAL:  # With more columns than rows it changes little, so it is kept for longer.
        return product_cost * (10 if design.d > design.n and design.X.indptr == NULL else 1)
    if level == CLASS_BLOCKS and k * D * D <= MOST_FACTOR_ENTRIES:
        return sampling + k * D * D * (D / 4 + 30)
    if level == FULL and k > 1 and size * size <= MOST_FACTOR_ENTRIES:
        return sampling + size * size * (size / 5 + 40)
    return INFINITY


cdef Preconditioner preconditioner_at(Level level, Design design, Loss loss, Team team):
    if level == DIAGONAL:
        return Diagonal(design, loss, team)
    return ClassBlocks(design, loss, team) if level == CLASS_BLOCKS else Full(design, loss, team)


cdef class Preconditioner(Scratch):
    def __init__(self, Design design not None, Loss loss not None, Team team not None):
        self.design, self.loss, self.team = design, loss, team
        self.k, self.width = loss.k, design.width

    cdef int build(self, const double* ridge, double sample_rows) except -1 nogil:
        """From the loss's present Hessian."""

    cdef void apply(self, const double* residual, double* out) noexcept nogil:
        pass


cdef class Diagonal(Preconditioner):
    cdef double* inverse
    cdef PerPart sums
    cdef intp parts

    def __init__(self, Design design, Loss loss, Team team):
        super().__init__(design, loss, team)
        self.inverse = self.unset(self.k * self.width)
        self.parts = team.parts_for(self.k * (design.pass_cost - 8 * self.width))
        self.sums = PerPart(self.parts, self.k * self.width + design.room)

    cdef void _add_squares(self, void* _, Part part) noexcept nogil:
        cdef Span rows = rows_of(&self.design.X, part), tile
        cdef double* sums = self.sums.cleared(part.index, self.k * self.width)
        cdef double[TILE] curvatures
        cdef intp first, c, i
        for first from rows.first <= first < rows.stop by TILE:
            tile = Span(first, min(first + TILE, rows.stop))
            for c in range(self.k):
                self.loss.hessian_diagonal(tile, c, curvatures)
                for i in range(tile.stop - first):  # Rows with next to no curvature are not worth reading.
                    curvatures[i] *= curvatures[i] > 1e-6 * self.loss.weights[first + i]
                self.design.add_squares(curvatures, tile, sums + c * self.width, sums + self.k * self.width)

    cdef int build(self, const double* ridge, double sample_rows) except -1 nogil:
        """With more columns than rows most directions feel only the ridge, so it leads (Hsia et al., 2018)."""
        cdef double share = 0.01 if self.design.d > self.design.n else 1, entry
        cdef intp c, j
        self.team.run(<Task>Diagonal._add_squares, <void*>self, NULL, self.parts)
        clear(self.inverse, self.k * self.width)
        self.sums.add_to(self.inverse, self.k * self.width, self.parts, self.team)
        for c in range(self.k):
            for j in range(self.design.d + 1):
                entry = share * self.inverse[c * self.width + j] + ridge[j]
                self.inverse[c * self.width + j] = 1 / entry if entry > 0 else self.design.one
        return 0

    cdef void apply(self, const double* residual, double* out) noexcept nogil:
        cdef intp j
        for j in range(self.k * self.width):
            out[j] = residual[j] * self.inverse[j]


cdef class Sampler(Scratch):
    """One thread's means of summing weight·xxᵀ over a systematic sample, which needs no seed."""

    cdef RowGram gram
    cdef const double* leverages
    cdef int64_t* candidates
    cdef int64_t* chosen
    cdef double* weights
    cdef double* block

    def __init__(self, Design design, Team team):
        self.gram, self.leverages = RowGram(team), design.leverages
        self.gram.view(&design.X, design.one, False)
        self.gram.offset = design.offset
        self.candidates = <int64_t*>self.memory(design.n, sizeof(int64_t))
        self.chosen = <int64_t*>self.memory(design.n, sizeof(int64_t))
        self.weights = self.unset(design.n)
        self.block = self.unset(design.width * design.width)

    cdef intp draw(self, const int64_t* rows, intp size, double rate, double* phase) noexcept nogil:
        """Keep each row with the chance weight·leverage·rate, at its weight over that chance.

        `weights` has one entry for each of `rows`, which NULL takes to be all. Returns how many are kept.
        """
        cdef double chance, credit = phase[0]
        cdef intp drawn = 0, place, i
        for place in range(size):
            i = place if rows == NULL else rows[place]
            chance = min(self.weights[place] * self.leverages[i] * rate, 1.0)
            credit += chance
            if credit >= 1:
                credit -= 1
                self.chosen[drawn] = i
                self.weights[drawn] = self.weights[place] / chance
                drawn += 1
        phase[0] = credit
        return drawn


cdef struct Recipe:
    const double* ridge
    double rate


cdef class Sampled(Preconditioner):
    """The team takes the classes side by side if they are many or narrow, and otherwise works within each."""

    cdef Team across, within
    cdef list samplers
    cdef void** seats
    cdef PerPart sums
    cdef double* totals  # Each score's curvature, and then the sum of curvature times leverage.
    cdef intp parts

    def __init__(self, Design design, Loss loss, Team team):
        super().__init__(design, loss, team)
        self.parts = team.parts_for(<double>COST_OF_A_DRAW * design.n * self.k)
        if self.parts > 1 and (self.k > 2 * team.size or (self.k > 2 and self.width <= NARROW)):
            self.across, self.within = team, Team()
        else:
            self.across, self.within = Team(), team
        self.samplers = [Sampler(design, self.within) for _ in range(min(self.across.size, self.k))]
        self.seats = <void**>self.memory(len(self.samplers), sizeof(void*))
        for seat, sampler in enumerate(self.samplers):
            self.seats[seat] = <void*>sampler
        self.sums = PerPart(self.parts, self.k + 1)
        self.totals = self.unset(self.k + 1)

    cdef void _add_totals(self, void* _, Part part) noexcept nogil:
        cdef Span rows = rows_of(&self.design.X, part), tile
        cdef double* sums = self.sums.cleared(part.index, self.k + 1)
        cdef double[TILE] curvatures
        cdef intp first, c
        for first from rows.first <= first < rows.stop by TILE:
            tile = Span(first, min(first + TILE, rows.stop))
            for c in range(self.k):
                self.loss.hessian_diagonal(tile, c, curvatures)
                sums[c] += total_of(curvatures, tile.stop - first)
                sums[self.k] += dot(curvatures, self.design.leverages + first, tile.stop - first)

    cdef double rate_for(self, double sample_rows) noexcept nogil:
        """The rate that draws about so many rows over all the scores."""
        cdef bint takes_all = sample_rows >= self.design.n * self.k
        self.team.run(<Task>Sampled._add_totals, <void*>self, NULL, self.parts)
        clear(self.totals, self.k + 1)
        self.sums.add_to(self.totals, self.k + 1, self.parts, self.team)
        return 1 / (self.totals[self.k] / sample_rows * (1e-9 if takes_all else 1) + 1e-300)


cdef class ClassBlocks(Sampled):
    cdef double* factors

    def __init__(self, Design design, Loss loss, Team team):
        super().__init__(design, loss, team)
        self.factors = self.unset(self.k * self.width * self.width)

    cdef void _build_block(self, Sampler sampler, Recipe* recipe, intp c) noexcept nogil:
        cdef intp width = self.width, d = self.design.d, drawn, j
        cdef double* block = self.factors + c * width * width
        cdef double phase = (0.5 + c * GOLDEN) % 1
        self.loss.hessian_diagonal(Span(0, self.design.n), c, sampler.weights)
        drawn = sampler.draw(NULL, self.design.n, recipe.rate, &phase)
        clear(block, width * width)
        sampler.gram.add(sampler.chosen, sampler.weights, drawn, 1, block, width)
        for j in range(d + 1):
            block[j * width + j] += recipe.ridge[j]
        if block[d * width + d] == 0:
            block[d * width + d] = self.design.one
        cholesky(self.within, block, width, d + 1, NUDGE)

    cdef void _build_part(self, Recipe* recipe, Part part) noexcept nogil:
        self._build_block(<Sampler>self.seats[part.seat], recipe, part.index)

    cdef int build(self, const double* ridge, double sample_rows) except -1 nogil:
        cdef Recipe recipe = Recipe(ridge, self.rate_for(sample_rows))
        self.across.run(<Task>ClassBlocks._build_part, <void*>self, &recipe, self.k)
        return 0

    cdef void _solve_part(self, double* out, Part part) noexcept nogil:
        cdef intp width = self.width, c
        for c in range(self.k * part.index // part.total, self.k * (part.index + 1) // part.total):
            solve_factored(self.factors + c * width * width, width, self.design.d + 1, out + c * width)

    cdef void apply(self, const double* residual, double* out) noexcept nogil:
        copy(out, residual, self.k * self.width)
        self.team.run(<Task>ClassBlocks._solve_part, <void*>self, out,
                      min(self.team.parts_for(4.0 * self.k * self.width * self.width), self.k))


cdef class Full(Sampled):
    """H = Σ (A_a·A_b/ΣA)·(e_a − e_b)(e_a − e_b)ᵀ ⊗ xxᵀ over pairs of classes, with the last class held at zero."""

    cdef intp D, size, ld
    cdef double* H
    cdef double* packed

    def __init__(self, Design design, Loss loss, Team team):
        super().__init__(design, loss, team)
        self.D = design.d + 1
        self.size = (self.k - 1) * self.D
        self.ld = padded(self.size)
        self.H = self.unset(self.size * self.ld)
        self.packed = self.unset(self.ld)

    cdef inline double* _block(self, intp a, intp b) noexcept nogil:
        return self.H + a * self.D * self.ld + b * self.D

    cdef void _add_pairs(self, Sampler sampler, Recipe* recipe, intp a) noexcept nogil:
        """Each pair (a, b > a) fills its own block. That with the last class goes on the diagonal."""
        cdef intp n = self.design.n, size = 0, b, i, place, drawn
        cdef const double* A = self.loss.A
        cdef double phase = (0.5 + a * GOLDEN) % 1
        cdef bint is_last
        clear(self._block(a, 0), self.D * self.ld)
        self.loss.hessian_diagonal(Span(0, n), a, sampler.weights)
        for i in range(n):  # Only rows with a fair chance in some pair.
            sampler.candidates[size] = i
            size += sampler.weights[i] * sampler.leverages[i] * recipe.rate > 0.01
        for b in range(a + 1, self.k):
            for place in range(size):
                i = sampler.candidates[place]
                sampler.weights[place] = A[a * n + i] * self.loss.inverse_totals[i] * A[b * n + i]
            drawn = sampler.draw(sampler.candidates, size, recipe.rate, &phase)
            if drawn == 0:
                continue
            clear(sampler.block, self.width * self.width)
            sampler.gram.add(sampler.chosen, sampler.weights, drawn, 1, sampler.block, self.width)
            mirror(sampler.block, self.width, self.D)
            is_last = b == self.k - 1
            for i in range(self.D):
                add_scaled(self._block(a, a if is_last else b) + i * self.ld, 1 if is_last else -1,
                           sampler.block + i * self.width, self.D)

    cdef void _add_pairs_part(self, Recipe* recipe, Part part) noexcept nogil:
        self._add_pairs(<Sampler>self.seats[part.seat], recipe, part.index)

    cdef int build(self, const double* ridge, double sample_rows) except -1 nogil:
        cdef Recipe recipe = Recipe(ridge, 2 * self.rate_for(sample_rows))  # A pair counts in two scores.
        cdef intp k = self.k, ld = self.ld, a, b, j
        cdef double strength
        self.across.run(<Task>Full._add_pairs_part, <void*>self, &recipe, k - 1)
        for a in range(k - 1):
            for b in range(a + 1, k - 1):
                for j in range(self.D):
                    add_scaled(self._block(a, a) + j * ld, -1, self._block(a, b) + j * ld, self.D)
                    add_scaled(self._block(b, b) + j * ld, -1, self._block(a, b) + j * ld, self.D)
        for a in range(k - 1):  # The ridge is on θ less its mean over the classes.
            for b in range(a, k - 1):
                for j in range(self.D):
                    strength = ridge[j] if ridge[j] > 0 else 1e-6 * self.design.one * self.totals[a]
                    self._block(a, b)[j * ld + j] += strength * ((a == b) - 1.0 / k)
        cholesky(self.team, self.H, ld, self.size, NUDGE)
        return 0

    cdef void apply(self, const double* residual, double* out) noexcept nogil:
        cdef intp c
        for c in range(self.k - 1):
            copy(self.packed + c * self.D, residual + c * self.width, self.D)
        solve_factored(self.H, self.ld, self.size, self.packed)
        clear(out, self.k * self.width)
        for c in range(self.k - 1):
            copy(out + c * self.width, self.packed + c * self.D, self.D)
