"""minimise a convex quadratic within a box, keeping the sum of each group of variables.

An active-set method (Nocedal and Wright, 2006, chapter 16) that never releases a bound: each Newton
step stops at the first bound that it meets, and that variable leaves the factor.
"""

from libc.math cimport INFINITY, fabs

from separatrix.native.linalg cimport cholesky, drop_variable, solve_factored
from separatrix.native.vectors cimport add_dots, add_scaled, clear, copy, dot, padded

cdef double NUDGE = 1e-12  # Of the diagonal, since H may be singular.


cdef inline bint is_live(BoxedNewton newton, intp i, intp size) noexcept nogil:
    return newton.U[i * padded(size) + i] < INFINITY


cdef intp level_gradient(BoxedNewton newton, intp size) noexcept nogil:
    """Take out each group's common part, which would swamp the rest. Returns the degrees of freedom."""
    cdef double[MOST_GROUPS] levels
    cdef intp[MOST_GROUPS] counts
    cdef intp freedom = 0, group, i
    for group in range(newton.n_groups):
        levels[group], counts[group] = 0, 0
    for i in range(size):
        if is_live(newton, i, size):
            levels[newton.groups[i]] = newton.gradient[i]
            freedom += counts[newton.groups[i]] > 0
            counts[newton.groups[i]] += 1
    for i in range(size):
        newton.gradient[i] -= levels[newton.groups[i]]
    return freedom


cdef void keep_sums(BoxedNewton newton, intp size) noexcept nogil:
    """Project the step onto the equalities, in H's metric."""
    cdef double[MOST_GROUPS * MOST_GROUPS] schur
    cdef double[MOST_GROUPS] excess
    cdef intp[MOST_GROUPS] longest
    cdef double* normal
    cdef intp group, i, _
    clear(&schur[0], MOST_GROUPS * MOST_GROUPS)
    for group in range(newton.n_groups):
        normal = newton.normals + group * size
        for i in range(size):
            normal[i] = newton.groups[i] == group
        solve_factored(newton.U, padded(size), size, normal)
        for i in range(size):
            schur[group * MOST_GROUPS + newton.groups[i]] += normal[i]
    cholesky(newton.team, &schur[0], MOST_GROUPS, newton.n_groups, 0)
    for _ in range(2):  # The first pass may cancel many digits.
        clear(&excess[0], MOST_GROUPS)
        for i in range(size):
            excess[newton.groups[i]] += newton.step[i]
        solve_factored(&schur[0], MOST_GROUPS, newton.n_groups, &excess[0])
        for group in range(newton.n_groups):
            add_scaled(newton.step, -excess[group], newton.normals + group * size, size)
    # Where H's diagonal spans many powers of ten, the longest entry may be all rounding. The others fix it.
    for group in range(newton.n_groups):
        excess[group], longest[group] = 0, -1
    for i in range(size):
        group = newton.groups[i]
        if longest[group] < 0 or fabs(newton.step[i]) > fabs(newton.step[longest[group]]):
            longest[group] = i
    for i in range(size):
        if i != longest[newton.groups[i]]:
            excess[newton.groups[i]] += newton.step[i]
    for group in range(newton.n_groups):
        if longest[group] >= 0:
            newton.step[longest[group]] = -excess[group]


cdef class BoxedNewton(Scratch):
    """The caller fills H in padded rows, x, the bounds, the groups and the gradient at x."""

    def __init__(self, intp most, intp n_groups, Team team not None):
        self.most, self.n_groups, self.team = most, n_groups, team
        self.H = self.unset(most * padded(most))
        self.U = self.unset(most * padded(most))
        self.x = self.unset(most)
        self.low = self.unset(most)
        self.high = self.unset(most)
        self.gradient = self.unset(most)
        self.groups = self.integers(most)
        self.step = self.unset(most)
        self.image = self.unset(most)
        self.normals = self.unset(n_groups * most)

    cdef double minimize(self, intp size, intp most_steps) noexcept nogil:
        """Returns the multiplications that its steps took."""
        cdef intp ld = padded(size), steps = 0, blocker, i
        cdef double t, room, slope, curvature
        for i in range(size):
            clear(self.H + i * ld + size, ld - size)
        copy(self.U, self.H, size * ld)
        cholesky(self.team, self.U, ld, size, NUDGE)
        while steps < most_steps and level_gradient(self, size) > 0:
            steps += 1
            for i in range(size):
                self.step[i] = -self.gradient[i]
            solve_factored(self.U, ld, size, self.step)
            keep_sums(self, size)
            clear(self.image, size)
            add_dots(self.image, 0, self.step, 0, self.H, ld, 1, size, size)
            slope, curvature = dot(self.gradient, self.step, size), dot(self.image, self.step, size)
            if not slope < 0:
                break
            t = min(-slope / curvature, 1.0) if curvature > 0 else 1.0
            blocker = -1
            for i in range(size):
                room = (self.high[i] if self.step[i] > 0 else self.low[i]) - self.x[i]
                if self.step[i] != 0 and room / self.step[i] < t:
                    t, blocker = room / self.step[i], i
            for i in range(size):
                self.x[i] = min(max(self.x[i] + t * self.step[i], self.low[i]), self.high[i])
            if blocker < 0:
                break
            add_scaled(self.gradient, t, self.image, size)
            self.x[blocker] = self.high[blocker] if self.step[blocker] > 0 else self.low[blocker]
            drop_variable(self.U, ld, size, blocker)
        return 15.0 * size * size * max(steps, 1)
