# A quadratic model of the loss, with the penalty, on a working set of coefficients.
# Sweeps find which of them are in use, and Newton steps on that face finish.

DEF MOST_CYCLES = 60
DEF MOST_HARD = 1000  # Coefficients that a factor covers where the Hessian is not formed.


cdef struct Term:
    double ridge, lasso, low, high
    count size  # Of the group that starts here. The lasso weighs the group's length.


cdef inline double clipped(double x, const Term* term) noexcept nogil:
    return min(max(x, term.low), term.high)


cdef inline double length_of(const double* x, count size) noexcept nogil:
    return fabs(x[0]) if size == 1 else sqrt(dot(x, x, size))


cdef void least_in_group(double* pulls, const Term* terms, double curvature) noexcept nogil:
    """pulls ← the x that minimises curvature·‖x‖²/2 − pulls·x + lasso·‖x‖ within the bounds."""
    cdef count a, repeat, size = terms.size
    cdef double low = 0, share, high, total
    cdef bint is_cut = False
    for a in range(size):
        pulls[a] = 0 if (terms[a].high if pulls[a] > 0 else terms[a].low) == 0 else pulls[a]
    total = length_of(pulls, size)
    share = high = (1 - terms.lasso / total) / curvature if total > terms.lasso else 0
    for a in range(size if size > 1 else 0):
        is_cut |= clipped(share * pulls[a], terms + a) != share * pulls[a]
    for repeat in range(60 if is_cut else 0):
        share, total = (low + high) / 2, 0
        for a in range(size):
            total += clipped(share * pulls[a], terms + a) ** 2
        low, high = (share, high) if sqrt(total) * (1 / share - curvature) > terms.lasso else (low, share)
    for a in range(size):
        pulls[a] = clipped(share * pulls[a], terms + a)


cdef double penalty_change(const Term* terms, count size, const double* x, const double* step,
                           double t) noexcept nogil:
    """g(x + t·step) − g(x), without cancellation."""
    cdef double total = 0, before, growth
    cdef count a = 0, b
    while a < size:
        before = growth = 0
        for b in range(a, a + terms[a].size):
            before, growth = before + x[b] * x[b], growth + t * step[b] * (2 * x[b] + t * step[b])
        if growth != 0:
            total += growth * (terms[a].ridge / 2 + terms[a].lasso / (sqrt(before) + sqrt(max(before + growth, 0.0))))
        a += terms[a].size
    return total


cdef class Quadratic(Scratch):
    """The owner sets `size`, `given` and `terms`, calls `curve`, and then sets `x` and `slope`.

    A formed Hessian keeps `slope` current. Otherwise the slope is that, plus the columns times
    the table `image` less A·`means`.
    """

    cdef Curvature rows
    cdef Column* chosen
    cdef Column *given, *columns  # The second lack the entries that have no curvature.
    cdef Term* terms
    cdef double[::1] kept_values
    cdef int32_t[::1] kept_rows
    cdef count size, ld, most_formed, n_factored, n_live, debt
    cdef bint is_formed, has_groups, is_settled
    cdef double damping  # Of the diagonal. It keeps conjugate gradients out of singular directions.
    cdef double *x, *slope, *diagonal, *H, *U, *image, *means, *table, *spare
    cdef double *residual, *direction, *search, *product, *smoothed, *bends, *packed, *current, *springs, *hardness
    cdef int64_t *live, *factored, *slots, *heads, *members

    def __init__(self, Curvature rows, count most, count most_formed):
        cdef count n = rows.n, k = rows.k
        self.rows, self.most_formed = rows, most_formed
        self.columns, self.terms = <Column*>self.unset(4 * most), <Term*>self.unset(5 * most)
        self.given, self.kept_values, self.kept_rows = <Column*>self.unset(4 * most), np.empty(1), np.empty(1, np.int32)
        self.H = self.unset(most_formed * whole_lines(most_formed))
        self.U = self.unset(most_formed * whole_lines(most_formed))
        self.image, self.table = self.unset(k * n), self.unset(k * n)
        self.means, self.spare = self.unset(n), self.unset(n)
        self.x = self.unset(12 * most)
        self.springs, self.hardness = self.x + 11 * most, self.doubles(most)
        self.chosen, self.members = <Column*>self.unset(4 * most_formed), self.integers(most)
        self.slope, self.diagonal, self.residual = self.x + most, self.x + 2 * most, self.x + 3 * most
        self.direction, self.search, self.product = self.x + 4 * most, self.x + 5 * most, self.x + 6 * most
        self.smoothed, self.bends, self.packed = self.x + 7 * most, self.x + 8 * most, self.x + 9 * most
        self.current, self.live = self.x + 10 * most, <int64_t*>self.unset(4 * most)
        self.factored, self.slots, self.heads = self.live + most, self.live + 2 * most, self.live + 3 * most

    cdef int _thin(self, double level) except -1 nogil:
        cdef double *leverages = self.spare, total = 0
        cdef const Column* x
        cdef const double* A
        cdef count a, e, i, entries = 1, used = 0, n = self.rows.n
        clear(leverages, n)
        for a in range(self.size):
            x, entries = self.given + a, entries + self.given[a].length
            total = 1 / (dot(x.values, x.values, x.length) + 1e-300)
            for e in range(x.length):
                leverages[e if x.rows == NULL else x.rows[e]] += total * x.values[e] * x.values[e]
        for i in range(n):
            leverages[i] *= n / <double>self.size
        if self.rows.thin(leverages, level) == 1:
            return 0
        if entries > self.kept_values.shape[0]:
            with gil:
                self.kept_values, self.kept_rows = np.empty(2 * entries), np.empty(2 * entries, np.int32)
        for a in range(self.size):
            x, A = self.given + a, self.rows.A + self.given[a].home
            self.columns[a] = Column(&self.kept_values[used], &self.kept_rows[used], used, x.home)
            for e in range(x.length):
                i = e if x.rows == NULL else x.rows[e]
                self.kept_values[used], self.kept_rows[used] = x.values[e], i
                used += A[i] > 0
            self.columns[a].length = used - self.columns[a].length
        return 1

    cdef double curve(self, double level) except -1 nogil:
        """Take in the rows' curvature. Returns how many passes over the columns that cost."""
        cdef count a = 0, b, size = self.size
        cdef double entries = 1
        self.has_groups, self.n_factored, self.ld = False, 0, whole_lines(size)
        while a < size:
            for b in range(a, a + self.terms[a].size):
                self.heads[b], self.columns[b] = a, self.given[b]
                entries += self.columns[b].length * (1 if self.columns[b].rows == NULL else 4)
            self.has_groups |= self.terms[a].size > 1
            a += self.terms[a].size
        self.is_formed = size <= self.most_formed and size * size <= max(8 * entries, 4e4)
        self.damping = 0 if self.is_formed else self.damping or 1e-3
        if self.is_formed:
            self.rows.form(self.columns, size, self.H)
        for a in range(size):
            self.springs[a] = 0
            self.diagonal[a] = (
                self.H[a * self.ld + a] if self.is_formed else self.rows.diagonal(self.given + a) + 1e-100
            )
        if not self.is_formed and level > 0 and self._thin(level):
            for a in range(size):  # A spring makes up for a sample that missed most of a column.
                entries = self.rows.diagonal(self.columns + a)
                self.springs[a] = max(self.diagonal[a] / 2 - entries, 0.0)
                self.diagonal[a] = entries + self.springs[a]
        return 2 + min(size / 12.0, entries / self.rows.n / 5) if self.is_formed else 1

    cdef void learn(self, const double* step, double* change) noexcept nogil:
        """A BFGS update of the formed Hessian, from a step and the change in the gradient."""
        cdef double met = dot(step, change, self.size), expected
        cdef count a
        self._loss_times(step)
        expected = dot(step, self.product, self.size)
        for a in range(self.size if 0.3 * expected < met < 3 * expected else 0):
            add_scaled(self.H + a * self.ld, change[a] / met, change, self.size)
            add_scaled(self.H + a * self.ld, -self.product[a] / expected, self.product, self.size)
            self.diagonal[a] = max(self.H[a * self.ld + a], 1e-100)

    cdef inline double _slope(self, count a) noexcept nogil:
        cdef const Column* x = self.columns + a
        cdef const double *A = self.rows.A + x.home, *image = self.image + x.home
        cdef double total = self.slope[a]
        cdef count e, i
        if self.is_formed:
            return total
        if self.rows.k == 1:
            return total + column_dot(x, self.image)
        for e in range(x.length):
            i = e if x.rows == NULL else x.rows[e]
            total += x.values[e] * (image[i] - A[i] * self.means[i])
        return total

    cdef inline void _move(self, count a, double target) noexcept nogil:
        cdef const Column* x = self.columns + a
        cdef const double *A = self.rows.A + x.home, *softness = self.rows.softness
        cdef double* image = self.image + x.home
        cdef double change = target - self.x[a], term
        cdef count e, i
        self.x[a] = target
        if change != 0 and self.is_formed:
            add_scaled(self.slope, change, self.H + a * self.ld, self.size)
        elif change != 0:
            self.slope[a] += self.springs[a] * change
            for e in range(x.length):
                i = e if x.rows == NULL else x.rows[e]
                term = change * x.values[e] * A[i]
                image[i] += term
                if self.rows.k > 1:
                    self.means[i] += term * softness[i]

    cdef double _sweep(self) noexcept nogil:
        """Returns about twice what the model fell by."""
        cdef double* pulls = self.packed
        cdef double fall = 0, curvature, widest, total
        cdef count a = 0, b, c, size
        while a < self.size:
            size, curvature, widest = self.terms[a].size, 0, 0
            for b in range(a, a + size):
                curvature, total = curvature + self.diagonal[b], 0
                for c in range(a, a + size if self.is_formed and size > 1 else a):
                    total += fabs(self.H[b * self.ld + c])
                widest = max(widest, total)
            curvature = min(curvature, widest) if widest > 0 else curvature  # Above any eigenvalue.
            for b in range(size):
                pulls[b] = curvature * self.x[a + b] - self._slope(a + b)
            curvature += self.terms[a].ridge
            least_in_group(pulls, self.terms + a, curvature)
            for b in range(size):
                fall += curvature * (pulls[b] - self.x[a + b]) ** 2
                self._move(a + b, pulls[b])
            a += size
        return fall

    cdef void _loss_times(self, const double* v) noexcept nogil:
        """product = H·v: everywhere if H is formed, and otherwise on the face."""
        cdef count a, i
        clear(self.product, self.size)
        if self.is_formed:
            for a in range(self.size):
                if v[a] != 0:
                    add_scaled(self.product, v[a], self.H + a * self.ld, self.size)
            return
        clear(self.table, self.rows.k * self.rows.n)
        add_columns(self.columns, self.size, v, self.rows.n, self.table)
        self.rows.weigh(self.table, self.spare)
        for i in range(self.n_live):
            a = self.live[i]
            self.product[a] = column_dot(self.columns + a, self.table) + self.springs[a] * v[a]

    cdef void _times(self, const double* v) noexcept nogil:
        """The same with the penalty's Hessian, which in a group is bend·(I − xxᵀ/‖x‖²)."""
        cdef count place, a, head, last = -1
        cdef double along = 0
        self._loss_times(v)
        for place in range(self.n_live):
            a = self.live[place]
            head = self.heads[a]
            if head != last and self.bends[a] > 0:
                along = dot(v + head, self.x + head, self.terms[head].size)
                along, last = along / dot(self.x + head, self.x + head, self.terms[head].size), head
            self.product[a] += (
                (self.terms[a].ridge + self.damping * self.diagonal[a]) * v[a]
                + self.bends[a] * (v[a] - along * self.x[a])
            )

    cdef count _hardest(self) noexcept nogil:
        """Lists for the factor those that moved most, as many as a few passes would pay for."""
        cdef double low = 0, high = 0, level = 0, entries, budget = 0
        cdef count i, a, size = 0, repeat
        for i in range(self.n_live):
            a = self.live[i]
            high, budget = max(high, self.hardness[self.members[a]]), budget + self.columns[a].length
        low = 1e-12 * high
        for repeat in range(12):
            level, size, entries = sqrt(low * high) if repeat < 11 else high, 0, 0
            for i in range(self.n_live):
                a = self.live[i]
                if self.hardness[self.members[a]] > level:
                    self.factored[size], size, entries = a, size + 1, entries + self.columns[a].length
            if size > min(self.most_formed, MOST_HARD) or entries * entries > 20 * budget * self.rows.n:
                low = level
            else:
                high = level
        for i in range(size):
            self.chosen[i] = self.columns[self.factored[i]]
        self.rows.form(self.chosen, size, self.H)
        return size

    cdef void _factorize(self) noexcept nogil:
        """On the face; or if the Hessian is not formed, on its hardest part."""
        cdef count size = self.n_live if self.is_formed else self._hardest(), i, j, a, b, head
        cdef count ld = whole_lines(size)
        cdef double* row
        cdef double bend
        for a in range(self.size):
            self.slots[a] = -1
        for i in range(size if self.is_formed else 0):
            self.factored[i] = self.live[i]
        for i in range(size):
            a, row = self.factored[i], self.U + i * ld
            self.slots[a], head = i, self.heads[a]
            clear(row + i // LINE * LINE, ld - i // LINE * LINE)
            for j in range(i, size):
                row[j] = self.H[a * self.ld + self.factored[j] if self.is_formed else i * ld + j]
            row[i] += self.terms[a].ridge + self.bends[a] + self.springs[a] + self.damping * self.diagonal[a]
            if self.bends[a] > 0:
                bend = self.bends[a] / dot(self.x + head, self.x + head, self.terms[head].size)
                for j in range(i, min(i + self.terms[head].size, size)):
                    b = self.factored[j]
                    row[j] -= bend * self.x[a] * self.x[b] if self.heads[b] == head else 0
        factorize(self.U, ld, size, 1e-13)
        self.n_factored, self.debt = size, 0

    cdef double _smooth(self) noexcept nogil:
        """Precondition the residual, by the factor where it reaches. Returns their product."""
        cdef count i, a, size = self.n_factored
        for i in range(size):
            self.packed[i] = self.residual[self.factored[i]]
        solve_factored(self.U, whole_lines(size), size, self.packed)
        for i in range(self.n_live):
            a = self.live[i]
            if size and self.slots[a] >= 0:
                self.smoothed[a] = self.packed[self.slots[a]]
            else:
                self.smoothed[a] = self.residual[a] / (self.diagonal[a] + self.terms[a].ridge + self.bends[a])
        return dot(self.smoothed, self.residual, self.size)

    cdef double _find_face(self) noexcept nogil:
        """The coefficients that can move both ways, and their residual. Returns its size."""
        cdef double length = 0, total = 0, pull
        cdef const Term* term
        cdef count a
        self.n_live = 0
        for a in range(self.size):
            term, self.residual[a], self.smoothed[a] = self.terms + a, 0, 0
            length = length_of(self.x + a, term.size) if self.heads[a] == a else length
            if (length > 0 or term.lasso == 0) and term.low < self.x[a] < term.high:
                self.live[self.n_live], self.n_live = a, self.n_live + 1
                pull, self.current[a] = term.lasso / length if term.lasso else 0, self._slope(a)
                self.bends[a] = pull if self.terms[self.heads[a]].size > 1 else 0
                self.residual[a] = -self.current[a] - (term.ridge + pull) * self.x[a]
                total += self.residual[a] ** 2 / (self.diagonal[a] + term.ridge + self.bends[a])
            elif self.n_factored and self.slots[a] >= 0:
                hold_still(self.U, whole_lines(self.n_factored), self.n_factored, self.slots[a])
                self.slots[a] = -1
        return total

    cdef double _newton_direction(self, double tolerance, count most_steps) noexcept nogil:
        """By conjugate gradients. Returns twice the fall that it promises."""
        cdef double before = 1, now, t, left, fall = 0
        cdef count step, i, a
        cdef bint restarts = True, is_due
        clear(self.direction, self.size)
        for step in range(most_steps):
            if self.is_formed:
                is_due = not self.n_factored or self.debt > self.n_live // 50 + 2
            else:
                is_due = step == 0 and self.debt > (60 if self.n_factored else 20)
            if is_due:
                self._factorize()
                restarts = True
            self.debt += not restarts
            now = self._smooth()
            for a in range(self.size):
                self.search[a] = self.smoothed[a] + (0 if restarts else now / before * self.search[a])
            self._times(self.search)
            t, before, left, restarts = now / dot(self.search, self.product, self.size), now, 0, False
            if not 0 < t < INFINITY:
                break
            add_scaled(self.direction, t, self.search, self.size)
            for i in range(self.n_live):
                a = self.live[i]
                self.residual[a] -= t * self.product[a]
                left += self.residual[a] ** 2 / (self.diagonal[a] + self.terms[a].ridge + self.bends[a])
            fall += t * now
            self.is_settled = left <= tolerance
            if self.is_settled:
                break
        if not self.is_formed:  # Long moves for little fall mark the flat directions.
            for i in range(self.n_live):
                a = self.live[i]
                self.hardness[self.members[a]] *= 0.7
                self.hardness[self.members[a]] += self.direction[a] ** 2 * self.diagonal[a] / (fall + 1e-300)
        return fall

    cdef double _reach(self, double t) noexcept nogil:
        """search = t·direction, cut at the face's edges. Returns the t of the first edge."""
        cdef double first = INFINITY, edge = INFINITY, room, along
        cdef const Term* term
        cdef count a
        for a in range(self.size):
            term = self.terms + a
            if self.heads[a] == a:  # A group that shrinks past zero stops there.
                along = dot(self.x + a, self.direction + a, term.size) if term.lasso else 0
                edge = -dot(self.x + a, self.x + a, term.size) / along if along < 0 else INFINITY
            room = (term.high if self.direction[a] > 0 else term.low) - self.x[a]
            room = room / self.direction[a] if self.direction[a] != 0 else INFINITY
            first, self.search[a] = min(first, edge, room), t * self.direction[a]
            self.smoothed[a] = self.x[a] + self.search[a]
            if edge <= t or room <= t:
                self.smoothed[a] = 0 if edge <= t else term.high if self.direction[a] > 0 else term.low
                self.search[a] = self.smoothed[a] - self.x[a]
        return first

    cdef bint _step_on_face(self, double tolerance, count most_steps) noexcept nogil:
        """Returns whether it fell short of the face's least point."""
        cdef double fall, t = 1, first, change, sure
        cdef count attempt, i, a
        self.is_settled = not self._find_face() > tolerance
        if self.is_settled:
            return False
        fall = self._newton_direction(tolerance, most_steps)
        for attempt in range(12):
            first = self._reach(t)
            if first >= t and not self.has_groups:
                break
            self._loss_times(self.search)
            change = penalty_change(self.terms, self.size, self.x, self.search, 1)
            for i in range(self.n_live):
                a = self.live[i]
                change += self.search[a] * (self.current[a] + self.product[a] / 2)
            sure = min(first, t)
            if change <= -fall * sure * (0.01 if self.has_groups else 1 - sure / 2):
                break
            t = first if first < t and (attempt >= 2 or 3 * first > t) else t / 3
        else:
            t = 0
        if not self.is_formed:
            self.damping = min(max(self.damping * (0.25 if t == 1 else 2 if t > 0.2 else 8), 1e-12), 0.1)
        if t == 0:
            return False
        for i in range(self.n_live):
            self._move(self.live[i], self.smoothed[self.live[i]])
        return first <= 1 or t < 1

    cdef int minimize(self, double forcing, Watch watch) except -1 nogil:
        """Shrink the first sweep's residual by about this factor."""
        cdef double tolerance = 0, fall, before = INFINITY
        cdef count cycle, repeat
        if not self.is_formed:
            clear(self.image, self.rows.k * self.rows.n)
            clear(self.means, self.rows.n)
        for cycle in range(MOST_CYCLES if self.is_formed else 4):
            fall = self._sweep()
            tolerance = forcing * forcing * fall if cycle == 0 else tolerance
            if not fall > tolerance or watch.is_over():
                break
            if not self.is_formed:
                if cycle and not self._step_on_face(tolerance, 10 << min(cycle, 3)) and self.is_settled:
                    break
            elif fall > 0.2 * before or (cycle > 0 and self.n_factored):
                for repeat in range(20 + 10 * cycle):  # Each may only shed one that a sweep let in.
                    if not self._step_on_face(tolerance / 4, 10 << min(cycle, 3)):
                        break
            before = fall
        return 0
