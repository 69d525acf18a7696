"""Matrices with one block for each term of an additive model.

θ has one row a score and the intercept last. A table has one row an entry, with the intercept
last, and one column a score.
"""

import numpy as np

from separatrix.native.linalg cimport cholesky, solve_factored
from separatrix.native.scratch cimport Scratch, require
from separatrix.native.team cimport Team
from separatrix.native.vectors cimport add_scaled, clear, dot, intp, padded

cdef double NUDGE = 1e-13  # Of the diagonal, against rounding in a block with a faint ridge.


cdef struct Block:
    const double* design  # One row an entry, or only the diagonal.
    intp entry, size, feature, width
    intp factor  # Where its Cholesky factor starts.
    bint is_diagonal


cdef class Designs:
    """The linear map from θ to the table."""

    cdef Block* blocks
    cdef intp count, largest
    cdef readonly intp size, width, factor_size
    cdef Scratch scratch
    cdef list held

    def __init__(self, designs):
        cdef const double[::1] values
        cdef intp t, size, width
        self.held = [np.ascontiguousarray(design, float) for design in designs]
        self.scratch, self.count = Scratch(), len(self.held)
        self.size = self.width = self.factor_size = self.largest = 0
        self.blocks = <Block*>self.scratch.memory(self.count + 1, sizeof(Block))
        for t, design in enumerate(self.held):
            require(design.ndim in (1, 2) and design.size > 0)
            values, size, width = design.reshape(-1), design.shape[0], design.shape[design.ndim - 1]
            self.blocks[t] = Block(&values[0], self.size, size, self.width, width, self.factor_size,
                                   design.ndim == 1)
            self.size += size
            self.width += width
            self.factor_size += padded(width) * (1 if design.ndim == 1 else padded(width))
            self.largest = max(self.largest, design.size)

    def table(self, const double[:, ::1] theta not None):
        cdef intp t, e, c, k = theta.shape[0]
        cdef Block b
        result = np.empty((self.size + 1, k))
        cdef double[:, ::1] out = result
        require(theta.shape[1] == self.width + 1)
        with nogil:
            for t in range(self.count):
                b = self.blocks[t]
                for e in range(b.size):
                    for c in range(k):
                        if b.is_diagonal:
                            out[b.entry + e, c] = b.design[e] * theta[c, b.feature + e]
                        else:
                            out[b.entry + e, c] = dot(b.design + e * b.width, &theta[c, b.feature], b.width)
            for c in range(k):
                out[self.size, c] = theta[c, self.width]
        return result

    def transposed(self, const double[:, ::1] table not None):
        """From a gradient in the table to one in θ."""
        cdef intp t, e, c, k = table.shape[1]
        cdef Block b
        result = np.zeros((k, self.width + 1))
        cdef double[:, ::1] out = result
        require(table.shape[0] == self.size + 1)
        with nogil:
            for t in range(self.count):
                b = self.blocks[t]
                for e in range(b.size):
                    for c in range(k):
                        if b.is_diagonal:
                            out[c, b.feature + e] = b.design[e] * table[b.entry + e, c]
                        else:
                            add_scaled(&out[c, b.feature], table[b.entry + e, c], b.design + e * b.width, b.width)
            for c in range(k):
                out[c, self.width] = table[self.size, c]
        return result


cdef class TermFactors:
    """A preconditioner: the Hessian within each term and score, once its features are centred.

    `sums` and `couplings` are those of `Lookup.curvature`, or one column that all scores share.
    A coefficient whose ridge is infinite is held where it is.
    """

    cdef Designs designs
    cdef double[:, ::1] factors, means
    cdef const double[::1] ridge, totals

    def __init__(self, Designs designs not None, const double[:, ::1] sums not None,
                 const double[:, ::1] couplings not None, const double[::1] ridge not None, Team team not None):
        cdef intp t, c, j, k = sums.shape[1]
        cdef Scratch scratch = Scratch()
        cdef double* image = scratch.doubles(designs.largest + 1)
        cdef Block b
        require(sums.shape[0] == couplings.shape[0] == designs.size + 1 and couplings.shape[1] == k > 0)
        require(ridge.shape[0] == designs.width)
        self.designs, self.ridge = designs, np.array(ridge)
        self.totals = np.maximum(sums[designs.size], 1e-300)
        self.factors, self.means = np.zeros((k, designs.factor_size + 1)), np.zeros((k, designs.width + 1))
        with nogil:
            for c in range(k):
                for t in range(designs.count):
                    b = designs.blocks[t]
                    if b.is_diagonal:
                        for j in range(b.width):
                            self.factors[c, b.factor + j] = (
                                b.design[j] * b.design[j] * sums[b.entry + j, c] + ridge[b.feature + j])
                    else:
                        self.factorize(b, c, &sums[b.entry, c], &couplings[b.entry, c], k, image, team)

    cdef inline bint is_held(self, intp feature) noexcept nogil:
        return self.ridge[feature] > 1e300

    cdef void factorize(self, Block b, intp c, const double* sums, const double* couplings, intp stride,
                        double* image, Team team) noexcept nogil:
        cdef double* G = &self.factors[c, b.factor]
        cdef double* means = &self.means[c, b.feature]
        cdef const double* row
        cdef double above, below
        cdef intp e, i, j, m = b.width, ld = padded(b.width)
        clear(image, b.size * m)
        for e in range(b.size):
            add_scaled(means, sums[e * stride] / self.totals[c], b.design + e * m, m)
        for e in range(b.size):  # The tridiagonal Hessian times the centred design.
            row = b.design + e * m
            above = couplings[e * stride] if e + 1 < b.size else 0
            below = couplings[(e - 1) * stride] if e else 0
            add_scaled(image + e * m, sums[e * stride] - above - below, row, m)
            add_scaled(image + e * m, -sums[e * stride], means, m)
            if above != 0:
                add_scaled(image + e * m, above, row + m, m)
            if below != 0:
                add_scaled(image + e * m, below, row - m, m)
        for i in range(m):
            for e in range(b.size):
                add_scaled(G + i * ld + i, b.design[e * m + i], image + e * m + i, m - i)
        for i in range(m):
            if self.is_held(b.feature + i):
                for j in range(m):
                    G[i * ld + j] = G[j * ld + i] = 0
                G[i * ld + i], means[i] = 1, 0
            else:
                G[i * ld + i] = max(G[i * ld + i], 0) + self.ridge[b.feature + i] + NUDGE * self.totals[c]
        cholesky(team, G, ld, m, NUDGE)

    cdef void solve_block(self, Block b, intp own, double* values) noexcept nogil:
        cdef intp j
        if b.is_diagonal:
            for j in range(b.width):
                values[j] /= self.factors[own, b.factor + j]
            return
        for j in range(b.width):
            if self.is_held(b.feature + j):
                values[j] = 0
        solve_factored(&self.factors[own, b.factor], padded(b.width), b.width, values)

    def solve(self, const double[:, ::1] residual not None):
        cdef intp t, c, own, p = self.designs.width
        result = np.array(residual)
        cdef double[:, ::1] out = result
        require(residual.shape[1] == p + 1 and self.factors.shape[0] in (1, residual.shape[0]))
        with nogil:
            for c in range(out.shape[0]):
                own = c % self.factors.shape[0]
                add_scaled(&out[c, 0], -residual[c, p], &self.means[own, 0], p)
                for t in range(self.designs.count):
                    self.solve_block(self.designs.blocks[t], own, &out[c, self.designs.blocks[t].feature])
                out[c, p] = residual[c, p] / self.totals[own] - dot(&out[c, 0], &self.means[own, 0], p)
        return result

    def degrees_of_freedom(self):
        """Of each coefficient, from 0 if the ridge sets it to 1 if the rows do. The mean over scores."""
        cdef intp t, c, j, k = self.factors.shape[0]
        cdef Scratch scratch = Scratch()
        cdef double* unit = scratch.doubles(self.designs.width + 1)
        cdef double variance
        cdef Block b
        result = np.zeros(self.designs.width)
        cdef double[::1] out = result
        with nogil:
            for c in range(k):
                for t in range(self.designs.count):
                    b = self.designs.blocks[t]
                    for j in range(b.width):
                        if self.is_held(b.feature + j):
                            continue
                        if b.is_diagonal:
                            variance = 1 / self.factors[c, b.factor + j]
                        else:
                            clear(unit, b.width)
                            unit[j] = 1
                            solve_factored(&self.factors[c, b.factor + j * padded(b.width) + j], padded(b.width),
                                           b.width - j, unit + j)
                            variance = unit[j]
                        out[b.feature + j] += (1 - self.ridge[b.feature + j] * variance) / k
        return result
