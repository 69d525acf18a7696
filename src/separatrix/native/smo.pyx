"""An SVM's dual, by sequential minimal optimisation with Newton steps on the free multipliers.

    maximise  linear·β − βᵀKβ/2   subject to   low ≤ β ≤ high,   with each group keeping its Σβ

This is LIBSVM's general form (Chang and Lin, 2011), with β = yα. Pairs are chosen by their
second-order gain (Fan, Chen and Lin, JMLR 2005). With g = linear − Kβ and an intercept b for each
group, the duality gap is Σ (bound − β)(g − b), taking the bound towards which g − b points.
"""

from collections import namedtuple

import numpy as np

from libc.math cimport INFINITY, fabs, sqrt

from separatrix.native.scratch cimport require
from separatrix.native.team cimport Part, Span, Task, share_of
from separatrix.native.vectors cimport LINE, add_scaled, bits_of, copy, dot, double_of, padded, real

cdef enum:
    COST_OF_A_VISIT = 25  # To one point in one pair's step, in multiplications.
    POINTS_FOR_A_THREAD = 2500  # A pass over fewer takes under 2 µs.
    FIRST_CREDIT = 20_000  # Multiplications. A tiny problem tries a Newton step at once.
    LEAST_TO_SHRINK = 400  # Points. With fewer, a step's fixed cost is most of it.
    STEPS_FOR_A_ROW = 6  # Shrinking fetches rows that may never move, so it waits until they are a small cost.
    CRAWL = 5  # Steps for each point. Past them, Newton steps are tried even far from the optimum.

# Of the largest multiplier. Keeping Σβ leaves one up to this far from a bound that it is on.
cdef double ON_BOUND = 1e-11

Intercepts = namedtuple("Intercepts", ["value", "least", "greatest"])

cdef struct Finding:
    int64_t key  # The bits of a score, with a point's place in the last of them.
    double violation

cdef struct Step:
    double length
    const void* row
    const void* other
    bint is_single
    double[MOST_GROUPS] levels


cdef class KernelRows(Scratch):
    """Point i's row is the `slots[i]`th in `values`, or absent if that is −1."""

    cdef void fetch(self, const Dual* dual, intp i) noexcept nogil:
        """Make the row present. That may evict others, but not those fetched last."""


cdef class KernelMatrix(KernelRows):
    """All the rows, in float32 or float64."""

    cdef object matrix

    def __init__(self, K):
        cdef const float[:, ::1] single
        cdef const double[:, ::1] full
        cdef intp size = len(K), i
        require(K.shape == (size, size))
        self.matrix, self.is_single, self.amplification = K, K.dtype == np.float32, 1
        self.slots, self.diagonal = self.integers(size), self.unset(size)
        if self.is_single:
            single = K
            self.values = <void*>&single[0, 0]
        else:
            full = K
            self.values = <void*>&full[0, 0]
        for i in range(size):
            self.slots[i] = i
            self.diagonal[i] = single[i, i] if self.is_single else full[i, i]


cdef intp find_intercepts(const Dual* dual, Intercept* out, int64_t* free) noexcept nogil:
    """Also lists the free points, and returns their number."""
    cdef double rounding = 0, tolerance, total, least, greatest
    cdef intp n_free = 0, before, group, i
    cdef bint can_rise, can_fall
    for i in range(dual.size):
        rounding = max(rounding, ON_BOUND * fabs(dual.beta[i]))
    for group in range(dual.n_groups):
        total, least, greatest, before = 0, -INFINITY, INFINITY, n_free
        for i in range(dual.starts[group], dual.starts[group + 1]):
            tolerance = min(rounding, (dual.high[i] - dual.low[i]) / 4)  # A tiny box must not fail both tests.
            can_rise = dual.high[i] - dual.beta[i] > tolerance
            can_fall = dual.beta[i] - dual.low[i] > tolerance
            least = max(least, dual.g[i] if can_rise else -INFINITY)
            greatest = min(greatest, dual.g[i] if can_fall else INFINITY)
            if can_rise & can_fall:
                free[n_free] = i
                n_free += 1
                total += dual.g[i]
        if n_free > before:
            total /= n_free - before
        elif least > -INFINITY and greatest < INFINITY:
            total = (least + greatest) / 2
        else:
            total = least if least > -INFINITY else greatest if greatest < INFINITY else 0
        out[group] = Intercept(total, least, greatest)
    return n_free


cdef Measures measure(Smo smo) noexcept nogil:
    cdef const Dual* dual = &smo.dual
    cdef Measures found = Measures(0, 0, 0, -INFINITY, 0, 0, 0)
    cdef double largest = 0, squares = 0, mass = 0, linear = 0, r, gain
    cdef intp group, place, i
    smo.n_free = find_intercepts(dual, smo.intercepts, smo.free)
    for place in range(smo.n_free):
        found.free_width += dual.high[smo.free[place]] - dual.low[smo.free[place]]
    for group in range(dual.n_groups):
        found.violation = max(found.violation, smo.intercepts[group].least - smo.intercepts[group].greatest)
        for i in range(dual.starts[group], dual.starts[group + 1]):
            r = dual.g[i] - smo.intercepts[group].value
            found.gap += r * ((dual.high[i] if r > 0 else dual.low[i]) - dual.beta[i])
            largest = max(largest, fabs(smo.K.diagonal[i]))
            squares += fabs(smo.K.diagonal[i]) * dual.beta[i] * dual.beta[i]
            found.margin += dual.beta[i] * (dual.linear[i] - smo.intercepts[group].value)
            mass += fabs(dual.beta[i])
            linear = max(linear, fabs(dual.linear[i]))
    if smo.outer != NULL:
        found.dual, found.margin, found.noise = smo.outer.dual, smo.outer.margin, smo.outer.noise
        return found
    found.margin = found.margin / mass if mass > 0 else linear
    gain = dot(dual.beta, dual.linear, dual.size)
    found.square = gain - dot(dual.beta, dual.g, dual.size)
    found.dual = gain - found.square / 2
    found.noise = 2.3e-16 * smo.K.amplification * (linear + fabs(found.margin) + sqrt(largest * squares))
    return found


cdef inline void note_bounds(Smo smo, intp group, intp i) noexcept nogil:
    """The masks are 0 or −∞, which leave points out of a maximum without a branch."""
    cdef bint can_rise = smo.dual.beta[i] < smo.dual.high[i]
    smo.rise_masks[i] = 0.0 if can_rise else -INFINITY
    smo.fall_masks[i] = 0.0 if smo.dual.beta[i] > smo.dual.low[i] else -INFINITY
    if can_rise:
        smo.risers[group] = i


cdef void note_all_bounds(Smo smo) noexcept nogil:
    cdef intp group, i
    smo.least_curvature = 1e-300
    for group in range(smo.dual.n_groups):
        smo.risers[group] = min(smo.dual.starts[group], smo.dual.size - 1)
        for i in range(smo.dual.starts[group], smo.dual.starts[group + 1]):
            note_bounds(smo, group, i)
            smo.least_curvature = max(smo.least_curvature, 1e-13 * fabs(smo.K.diagonal[i]))


cdef inline Span points_of(Smo smo, intp group, Part part) noexcept nogil:
    cdef Span share = share_of(part, smo.dual.size, LINE) if part.total > 1 else Span(0, smo.dual.size)
    return Span(max(share.first, smo.dual.starts[group]), min(share.stop, smo.dual.starts[group + 1]))


cdef inline Finding* findings_of(Smo smo, intp index) noexcept nogil:
    return <Finding*>(smo.findings.start + index * smo.findings.stride)


cdef inline Finding best_finding(Smo smo, intp group) noexcept nogil:
    cdef Finding best = Finding(0, 0)
    cdef intp index
    for index in range(smo.parts):
        best.key = max(best.key, findings_of(smo, index)[group].key)
        best.violation = max(best.violation, findings_of(smo, index)[group].violation)
    return best


cdef inline void move_and_find_risers(Smo smo, const Step* step, const real* row, const real* other,
                                      Part part) noexcept nogil:
    """g −= length·(row − other). Each group's key marks the greatest g among the points that can rise."""
    cdef double* g = smo.dual.g
    cdef const double* masks = smo.rise_masks
    cdef double length = step.length, level
    cdef Span points
    cdef int64_t key
    cdef intp group, t
    for group in range(smo.dual.n_groups):
        points, level, key = points_of(smo, group, part), step.levels[group], 0
        for t in range(points.first, points.stop):
            g[t] -= length * (<double>row[t] - other[t])
            key = max(key, bits_of(max(g[t] + masks[t] - level, 0.0)) & ~PLACES | t)
        findings_of(smo, part.index)[group].key = key


cdef void move_share(Smo smo, const Step* step, Part part) noexcept nogil:
    if step.is_single:
        move_and_find_risers(smo, step, <const float*>step.row, <const float*>step.other, part)
    else:
        move_and_find_risers(smo, step, <const double*>step.row, <const double*>step.other, part)


cdef inline void move(Smo smo, double length, const real* row, const real* other, intp* risers) noexcept nogil:
    cdef Step step
    cdef intp group, known
    cdef int64_t key
    step.length, step.row, step.other, step.is_single = length, row, other, real is float
    for group in range(smo.dual.n_groups):  # Measured from a known riser, g has its digits where they count.
        known = smo.risers[group]
        step.levels[group] = smo.dual.g[known] - length * (<double>row[known] - other[known])
    if smo.parts == 1:  # A small problem's step takes about as long as the calls.
        move_and_find_risers(smo, &step, row, other, Part(0, 1, 0))
    else:
        smo.team.run(<Task>move_share, <void*>smo, &step, smo.parts)
    for group in range(smo.dual.n_groups):
        key = best_finding(smo, group).key
        risers[group] = key & PLACES if key > PLACES else smo.risers[group]


cdef inline Finding find_partner(Smo smo, Span points, intp i, const real* row) noexcept nogil:
    """Its key is that of the second-order gain."""
    cdef const double* g = smo.dual.g
    cdef const double* masks = smo.fall_masks
    cdef const double* diagonal = smo.K.diagonal
    cdef double top = g[i] + smo.rise_masks[i], own = diagonal[i], least = smo.least_curvature, violation
    cdef int64_t key = 0, widest = 0
    cdef intp t
    for t in range(points.first, points.stop):
        violation = max(top - g[t] + masks[t], 0.0)
        widest = max(widest, bits_of(violation))
        violation *= violation / max(own + diagonal[t] - 2 * row[t], least)
        key = max(key, bits_of(violation) & ~PLACES | t)
    return Finding(key, double_of(widest))


cdef inline void find_partners(Smo smo, const intp* risers, Part part) noexcept nogil:
    cdef Finding* findings = findings_of(smo, part.index)
    cdef intp group, i, first
    for group in range(smo.dual.n_groups):
        i = risers[group]
        first = smo.K.slots[i] * smo.dual.size
        if smo.K.is_single:
            findings[group] = find_partner(smo, points_of(smo, group, part), i, <const float*>smo.K.values + first)
        else:
            findings[group] = find_partner(smo, points_of(smo, group, part), i, <const double*>smo.K.values + first)


cdef intp step_pairs(Smo smo, const real* K, double tolerance, intp last_step) noexcept nogil:
    """Until no pair violates by `tolerance`. Returns a point whose row is needed to go on, or −1 at the end."""
    cdef const Dual* dual = &smo.dual
    cdef const int64_t* slots = smo.K.slots
    cdef const real* row
    cdef intp[MOST_GROUPS] risers
    cdef intp size = dual.size, chosen = 0, group, i, j
    cdef int64_t best
    cdef Finding found
    cdef double rise, fall, curvature, length
    smo.parts = min(smo.team.size, 1 + size // POINTS_FOR_A_THREAD)
    move(smo, 0, smo.K.diagonal, smo.K.diagonal, risers)
    while smo.steps < last_step:
        for group in range(dual.n_groups):
            if slots[risers[group]] < 0:
                return risers[group]
        if smo.parts == 1:
            find_partners(smo, risers, Part(0, 1, 0))
        else:
            smo.team.run(<Task>find_partners, <void*>smo, &risers[0], smo.parts)
        best = 0
        for group in range(dual.n_groups):
            found = best_finding(smo, group)
            if found.violation > tolerance and found.key > best:
                best, chosen = found.key, group
        if best <= PLACES:
            break
        i, j = risers[chosen], best & PLACES
        if slots[j] < 0:
            return j
        row = K + slots[i] * size
        rise, fall = dual.high[i] - dual.beta[i], dual.beta[j] - dual.low[j]
        curvature = max(smo.K.diagonal[i] + smo.K.diagonal[j] - 2 * row[j], smo.least_curvature)
        length = min((dual.g[i] - dual.g[j]) / curvature, rise, fall)
        dual.beta[i] = dual.high[i] if length >= rise * (1 - 1e-14) else dual.beta[i] + length
        dual.beta[j] = dual.low[j] if length >= fall * (1 - 1e-14) else dual.beta[j] - length
        note_bounds(smo, chosen, i)
        note_bounds(smo, chosen, j)
        move(smo, length, row, K + slots[j] * size, risers)
        smo.steps += 1
    return -1


cdef inline const double* row_of(Smo smo, intp i) noexcept nogil:
    if smo.K.slots[i] < 0:
        smo.K.fetch(&smo.dual, i)
    return <const double*>smo.K.values + smo.K.slots[i] * smo.dual.size


cdef double solve_free(Smo smo) noexcept nogil:
    """Newton steps on the free multipliers. Returns the multiplications that they took, the factor's aside."""
    cdef const Dual* dual = &smo.dual
    cdef const double* row
    cdef intp size = smo.n_free, group = 0, a, b, i
    cdef double work
    for a in range(size):
        i = smo.free[a]
        row = row_of(smo, i)
        for b in range(size):
            smo.newton.H[a * padded(size) + b] = row[smo.free[b]]
        while i >= dual.starts[group + 1]:
            group += 1
        smo.newton.x[a], smo.newton.gradient[a], smo.newton.groups[a] = dual.beta[i], -dual.g[i], group
        smo.newton.low[a], smo.newton.high[a] = dual.low[i], dual.high[i]
    work = smo.newton.minimize(size, 20 + size // 4)
    for a in range(size):
        i = smo.free[a]
        add_scaled(dual.g, dual.beta[i] - smo.newton.x[a], row_of(smo, i), dual.size)
        dual.beta[i] = smo.newton.x[a]
    note_all_bounds(smo)
    return work


cdef inline bint is_near(Smo smo, intp group, intp i, double window) noexcept nogil:
    """Whether the point would move if its intercept shifted by so much."""
    cdef double r = smo.dual.g[i] - smo.intercepts[group].value
    return (r + smo.rise_masks[i] >= -window) | (r - smo.fall_masks[i] <= window)


cdef intp list_near(Smo smo, double window, intp most) noexcept nogil:
    """Fills `members` and the inner problem's groups. Returns the count, or 0 if it is past `most`."""
    cdef int64_t* starts = <int64_t*>smo.inner.dual.starts
    cdef intp count = 0, group, i
    for group in range(smo.dual.n_groups):
        for i in range(smo.dual.starts[group], smo.dual.starts[group + 1]):
            smo.members[count] = i
            count += is_near(smo, group, i, window)
        starts[group + 1] = count
    return count if count <= most else 0


cdef intp choose_near(Smo smo, double violation) noexcept nogil:
    """The widest window that leaves few enough points, as `list_near` has it."""
    cdef intp most = min(smo.inner.most, smo.dual.size // 3, 3 * smo.n_free + 150), count = 0, _
    for _ in range(4):
        if smo.n_free < most and (count := list_near(smo, violation, most)) > 0:
            break
        violation /= 4
    return count


cdef intp count_absent(Smo smo, intp size) noexcept nogil:
    """Of the `members`, those without a row."""
    cdef intp count = 0, a
    for a in range(size):
        count += smo.K.slots[smo.members[a]] < 0
    return count


cdef int solve_near(Smo smo, intp size, const Measures* found, Goal goal, Watch watch) except -1 nogil:
    """Shrinking: solve for the `members` alone, on a copy of their kernel, and then update every g."""
    cdef const Dual* dual = &smo.dual
    cdef Dual* near = &smo.inner.dual
    cdef const double* row
    cdef double* values = <double*>smo.inner.K.values
    cdef Measures result
    cdef intp a, b, i
    near.size, smo.inner.outer = size, found
    for a in range(size):
        i = smo.members[a]
        row = row_of(smo, i)
        for b in range(size):
            values[a * size + b] = row[smo.members[b]]
        smo.inner.K.diagonal[a], near.beta[a], near.g[a] = smo.K.diagonal[i], dual.beta[i], dual.g[i]
        (<double*>near.low)[a], (<double*>near.high)[a] = dual.low[i], dual.high[i]
    # Points that were left out may turn out to matter, so the last digits wait for the next round.
    goal = Goal(max(goal.gap / 2, 1e-4 * found.gap / fabs(found.dual)), goal.most_steps - smo.steps)
    smo.inner.solve(&result, goal, watch, False)
    smo.steps += smo.inner.steps
    for a in range(size):
        i = smo.members[a]
        if near.beta[a] != dual.beta[i]:
            add_scaled(dual.g, dual.beta[i] - near.beta[a], row_of(smo, i), dual.size)
            dual.beta[i] = near.beta[a]
    note_all_bounds(smo)
    return 0


cdef class Smo(Scratch):
    """Memory for problems of up to `most` points. Its owner sets `dual`, and calls `reserve` before `solve`."""

    def __init__(self, KernelRows K not None, intp most, intp n_groups, Team team not None):
        require(0 < most <= PLACES and 0 < n_groups <= MOST_GROUPS)
        self.K, self.team, self.most, self.dual.n_groups = K, team, most, n_groups
        self.findings = PerPart(min(team.size, 1 + most // POINTS_FOR_A_THREAD), 2 * n_groups)
        self.rise_masks = self.unset(most)
        self.fall_masks = self.unset(most)
        self.free = self.integers(most)

    cdef int reserve(self, intp most_free, intp most_near) except -1:
        """For Newton steps, and for shrinking. Each takes memory for the square of its points."""
        cdef intp n_groups = self.dual.n_groups, i
        cdef KernelRows K = KernelRows()
        self.newton = BoxedNewton(min(self.most, most_free), n_groups, self.team)
        if self.most < LEAST_TO_SHRINK:
            return 0
        most_near = min(self.most // 3, most_near)
        K.values, K.diagonal, K.slots = K.unset(most_near * most_near), K.unset(most_near), K.integers(most_near)
        for i in range(most_near):
            K.slots[i] = i
        self.members = self.integers(self.most + 1)
        self.inner = Smo(K, most_near, n_groups, self.team)
        self.inner.newton = self.newton
        self.inner.dual = Dual(0, n_groups, K.integers(n_groups + 1), K.doubles(most_near), K.unset(most_near),
                               K.unset(most_near), K.unset(most_near), K.unset(most_near))
        return 0

    cdef void find_gradient(self) noexcept nogil:
        cdef Dual wanted = self.dual
        cdef intp i
        wanted.g = wanted.beta  # So rows are fetched together with others that have a multiplier.
        copy(self.dual.g, self.dual.linear, self.dual.size)
        for i in range(self.dual.size):
            if self.dual.beta[i] != 0:
                if self.K.slots[i] < 0:
                    self.K.fetch(&wanted, i)
                add_scaled(self.dual.g, -self.dual.beta[i], row_of(self, i), self.dual.size)

    cdef int solve(self, Measures* found, Goal goal, Watch watch, bint reports) except -1 nogil:
        """From the dual's β and g, on float64 rows. A Newton step is taken once pairs have cost as much as it will."""
        cdef intp size = self.dual.size, stalls = 0, before, last, wanted, n_near
        cdef double best = INFINITY, free, tolerance
        cdef bint is_close
        self.steps, self.credit = 0, FIRST_CREDIT
        note_all_bounds(self)
        while True:
            found[0] = measure(self)
            if reports:
                watch.report(found.gap / (fabs(found.dual) + found.gap))
            stalls += not found.gap < best and found.violation < 1e3 * found.noise
            best = min(best, found.gap)
            if found.gap <= goal.gap * fabs(found.dual) or not found.violation > found.noise or stalls > 2:
                break
            if self.steps >= goal.most_steps or watch.is_over():
                return 0
            before, free = self.steps, self.n_free
            if self.inner is not None and size >= LEAST_TO_SHRINK and found.dual != 0:
                n_near = choose_near(self, found.violation)
                if n_near > 0 and STEPS_FOR_A_ROW * count_absent(self, n_near) <= self.steps:
                    solve_near(self, n_near, found, goal, watch)
                    stalls += self.steps == before
                    continue
            is_close = found.violation < 0.5 * found.margin or self.steps > CRAWL * size
            if 1 < free <= self.newton.most and is_close and self.credit > free * (free * (free / 6 + 40) + 4 * size):
                self.credit = -solve_free(self)
                continue
            last = <intp>min(before + 50 + size // 4, goal.most_steps)
            tolerance = (0.2 if size > 64 else 0.02) * found.violation
            while (wanted := step_pairs(self, <const double*>self.K.values, tolerance, last)) >= 0:
                if watch.is_over():
                    break
                self.K.fetch(&self.dual, wanted)
            self.credit += (self.steps - before) * <double>COST_OF_A_VISIT * (size + 50)
            stalls += self.steps == before
        if self.steps > 4 * size and self.outer == NULL:  # Rounding has built up in g.
            self.find_gradient()
            found[0] = measure(self)
        return 0


cdef Dual view(record, double[::1] beta, double[::1] g) except *:
    """Of a problems.dual.Dual, which must outlive the view."""
    cdef const int64_t[::1] starts = record.group_starts
    cdef const double[::1] linear = record.linear, low = record.low, high = record.high
    cdef intp size = beta.shape[0], n_groups = starts.shape[0] - 1, group
    require(g.shape[0] == linear.shape[0] == low.shape[0] == high.shape[0] == size)
    require(0 < n_groups <= MOST_GROUPS and starts[0] == 0 and starts[n_groups] == size)
    for group in range(n_groups):
        require(starts[group] <= starts[group + 1])
    return Dual(size, n_groups, &starts[0], &linear[0], &low[0], &high[0], &beta[0], &g[0])


def intercepts(record, beta, g):
    """Each group's intercept, and the ends of its interval."""
    cdef Dual dual = view(record, beta, g)
    cdef double[:, ::1] out = np.empty((dual.n_groups, 3))
    cdef int64_t[::1] free = np.empty(dual.size + 1, np.int64)
    with nogil:
        find_intercepts(&dual, <Intercept*>&out[0, 0], &free[0])
    return Intercepts(*out.base.T)


def improve(K, record, beta, g, double tolerance, intp most_steps):
    """Step pairs from β, where the gradient is g, and update both. Returns the number of steps."""
    cdef Dual dual = view(record, beta, g)
    cdef Smo smo = Smo(KernelMatrix(K), dual.size, dual.n_groups, Team())
    require(len(K) == dual.size)
    smo.dual = dual
    with nogil:
        note_all_bounds(smo)
        if smo.K.is_single:
            step_pairs(smo, <const float*>smo.K.values, tolerance, most_steps)
        else:
            step_pairs(smo, <const double*>smo.K.values, tolerance, most_steps)
    return smo.steps
