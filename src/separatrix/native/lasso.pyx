"""minimise L(θ) + strength·g(θ), for a penalty with kinks or bounds, at one strength after another.

Proximal Newton steps on a working set, after Yuan, Ho and Lin (JMLR 2012), which keep their Hessian
for as long as it serves. The dual point is the residuals, shrunk towards the labels until it is
feasible. A group's KKT ratio is the length of its gradient over its lasso: past 1, it must move.
"""

from collections import namedtuple

import numpy as np

from libc.math cimport INFINITY, fabs, log, sqrt
from libc.stdint cimport int64_t

from separatrix.native.column_risk cimport ColumnRisk
from separatrix.native.columns cimport Column, ColumnGram, column_dot, cost_of
from separatrix.native.exponential cimport logarithm1p
from separatrix.native.linalg cimport cholesky, solve_factored
from separatrix.native.losses cimport Loss
from separatrix.native.penalty cimport Term, clipped, length_of, penalty_change
from separatrix.native.quadratic cimport Quadratic
from separatrix.native.rows cimport Rows
from separatrix.native.scratch cimport Scratch, require, within
from separatrix.native.team cimport Part, Task, Team
from separatrix.native.vectors cimport add_scaled, clear, copy, dot, intp, padded
from separatrix.native.watch cimport Watch

cdef enum:
    MEMORY = 3  # Solutions that predict the next.
    MOST_PROBES = 30
    MOST_ROUNDED_STEPS = 10  # A longer fit may be suffering from float32's Hessians.
    MOST_FREE_STEPS = 8
    RUNS_A_THREAD = 4  # Of coefficients. A working set may be spread unevenly over them.

cdef double CAUTION = 0.05  # Times the relative gap: see ColumnRisk.update_hessian.
cdef double RATIO_TO_JOIN = 0.97  # A group this close to moving may join the working set,
cdef double RATIO_TO_JOIN_EARLY = 0.6  # or on a path, this close.
cdef double FAINT_RATIO = 1000  # A start whose KKT ratios pass this is approached from a greater strength:
cdef double MOST_APPROACH = 75  # at most this multiple,
cdef double APPROACH_DECAY = 0.75  # which shrinks by this factor at each step.
cdef double ARMIJO = 0.1  # The share of the predicted fall that a step must achieve.

Solutions = namedtuple("Solutions", ["thetas", "facts"])

cdef struct GapTerms:
    double penalty
    double linear  # gradient·θ
    double support  # What the bounds add to the penalty's conjugate.
    double conjugate  # What the ridge adds.
    double shrink  # The factor that makes the dual point feasible.
    double unsettled  # A guess at what the free coefficients' gradient hides.

cdef struct Scope:
    bint is_all  # Or only the working set.
    bint is_balanced  # Whether the free coefficients' gradient is gone.


cdef class Lasso(Scratch):
    """Coefficient q is that of the row `columns[q]` of Xᵀ, in the score `classes[q]`.

    `terms` has a row each for the ridge and the lasso at strength 1, and the two bounds.
    `sizes[q]` is that of the group that starts at q.
    """

    cdef Rows Xt
    cdef ColumnRisk risk
    cdef ColumnGram gram
    cdef Quadratic model
    cdef const double[:, ::1] offset
    cdef intp size, n_runs
    cdef Column* columns
    cdef Term* terms
    cdef int64_t* runs  # Where each run of groups starts.
    cdef GapTerms* run_terms
    cdef double strength, primal, dual
    cdef double* theta
    cdef double* gradient
    cdef double* kkt_ratios
    cdef int64_t* places  # In the working set, or −1.
    cdef double* start  # These three have an entry for each member of the working set.
    cdef double* step
    cdef double* change
    cdef bint is_stale  # The model's Hessian.
    cdef double hessian_cost, thinning
    cdef intp slow_steps

    # The unpenalised coefficients that can move both ways.
    cdef int64_t* free
    cdef Column* free_columns
    cdef double* free_hessian

    # Earlier solutions, each θ and then its gradient; and the same for the guess that they give.
    cdef intp n_known
    cdef double[MEMORY] known_logs
    cdef double* known
    cdef double* guess

    def __init__(self, Rows Xt not None, const int64_t[::1] columns, const int64_t[::1] classes,
                 const int64_t[::1] sizes, const double[:, ::1] terms, Loss loss not None,
                 const double[:, ::1] offset not None, intp most_formed, Team team not None):
        cdef intp n = Xt.X.d, size = columns.shape[0], n_free = 0, q = 0, first
        require(Xt.itemsize == 8 and Xt.is_canonical and loss.n == offset.shape[1] == n and loss.k == offset.shape[0])
        require(classes.shape[0] == sizes.shape[0] == terms.shape[1] == size and terms.shape[0] == 4)
        require(within(columns, Xt.X.n) and within(classes, loss.k))
        while q < size:
            require(0 < sizes[q] <= size - q)
            q += sizes[q]
        self.Xt, self.offset, self.size = Xt, offset, size
        self.columns = <Column*>self.memory(size, sizeof(Column))
        self.terms = <Term*>self.memory(size, sizeof(Term))
        for q in range(size):
            first = columns[q] * n if Xt.X.indptr == NULL else Xt.X.indptr[columns[q]]
            self.columns[q] = Column(<const double*>Xt.X.values + first, NULL, n, classes[q] * n)
            if Xt.X.indptr != NULL and Xt.X.indptr[columns[q] + 1] - first != n:
                self.columns[q].rows = Xt.X.indices + first
                self.columns[q].length = Xt.X.indptr[columns[q] + 1] - first
            self.terms[q] = Term(terms[0, q], terms[1, q], terms[2, q], terms[3, q], sizes[q])
            n_free += terms[0, q] == terms[1, q] == 0
        most_formed = min(most_formed, size)
        self.risk = ColumnRisk(loss, team)
        self.gram = ColumnGram(loss, max(most_formed, n_free), team)
        self.model = Quadratic(self.gram, size, most_formed)
        self.theta = self.doubles(size)
        self.gradient = self.doubles(size)
        self.kkt_ratios = self.doubles(size)
        self.places = self.integers(size)
        self.start = self.unset(size)
        self.step = self.unset(size)
        self.change = self.unset(size)
        self.free = self.integers(n_free)
        self.free_columns = <Column*>self.memory(n_free, sizeof(Column))
        self.free_hessian = self.unset(n_free * padded(n_free))
        self.known = self.unset(2 * MEMORY * size)
        self.guess = self.unset(2 * size)
        self._cut_runs(team)

    cdef int _cut_runs(self, Team team) except -1:
        cdef double work = 0, done = 0
        cdef intp run, q = 0, r
        for r in range(self.size):
            work += cost_of(self.columns + r)
        self.n_runs = 1 if team.parts_for(work) == 1 else RUNS_A_THREAD * team.parts_for(work)
        self.runs = self.integers(self.n_runs + 1)
        self.run_terms = <GapTerms*>self.memory(self.n_runs, sizeof(GapTerms))
        for run in range(1, self.n_runs):
            while q < self.size and done < work * run / self.n_runs:
                for r in range(q, q + self.terms[q].size):
                    done += cost_of(self.columns + r)
                q += self.terms[q].size
            self.runs[run] = q
        self.runs[self.n_runs] = self.size
        return 0

    cdef inline bint _is_free(self, intp q) noexcept nogil:
        """Whether a dual point needs a gradient of zero here."""
        cdef const Term* term = self.terms + q
        cdef bint is_open = term.high - term.low == INFINITY and term.low < self.theta[q] < term.high
        return term.lasso == term.ridge == 0 and is_open

    cdef double _safe_step_size(self) noexcept nogil:
        """The loss is self-concordant enough that this always descends (Bach, 2010)."""
        cdef double spread = 0
        cdef intp cell
        for cell in range(self.risk.loss.k * self.risk.loss.n):
            spread = max(spread, fabs(self.risk.loss.moves[cell]))
        return logarithm1p(2 * spread) / (2 * spread) if spread > 0.1 else 1

    cdef bint _solve_free(self) except -1 nogil:
        """Newton steps on the free coefficients alone. Returns whether their gradient is gone."""
        cdef intp size = 0, q, a, _
        cdef double decrement, t
        for q in range(self.size):
            if self.terms[q].lasso == 0 and self._is_free(q):
                self.free[size], self.free_columns[size] = q, self.columns[q]
                size += 1
        if size == 0:
            return True
        self.is_stale |= not self.model.is_formed  # It reads the rows' Hessians, which change here.
        for _ in range(MOST_FREE_STEPS):
            for a in range(size):
                self.change[a] = self.step[a] = -column_dot(self.free_columns + a, self.risk.weighted)
            self.risk.update_hessian(False, 0)
            self.gram.form(self.free_columns, size, self.free_hessian)
            cholesky(self.gram.team, self.free_hessian, padded(size), size, 1e-13)
            solve_factored(self.free_hessian, padded(size), size, self.step)
            decrement = dot(self.change, self.step, size)
            if decrement <= 1e-27 * self.risk.value:
                return True
            self.risk.aim(self.free_columns, size, self.step)
            t = self._safe_step_size() if decrement > 1e-12 * self.risk.value else 1
            for a in range(size):
                q = self.free[a]
                if not self.terms[q].low < self.theta[q] + t * self.step[a] < self.terms[q].high:
                    self.risk.probe(0)
                    return False
            for a in range(size):
                self.theta[self.free[a]] += t * self.step[a]
            self.risk.probe(t)
            self.risk.advance(t)
            if decrement <= 1e-12 * self.risk.value:
                return True
        return False

    cdef inline double _gradient_length(self, const double* gradient, intp q, double* support) noexcept nogil:
        """In the group at q, less what bounds hold back. That adds to `support`."""
        cdef const Term* term = self.terms + q
        cdef const double* theta = self.theta
        cdef double total = 0, descent, length, excess
        cdef intp r
        for r in range(q, q + term.size):
            descent = -gradient[r]
            if theta[r] == self.terms[r].low or theta[r] == self.terms[r].high:
                length = length_of(theta + q, term.size)
                excess = descent - self.strength * theta[r] * (term.ridge + (term.lasso / length if length else 0))
                if theta[r] == (self.terms[r].high if excess > 0 else self.terms[r].low):
                    support[0] += excess * theta[r]
                    descent -= excess
            total += descent * descent
        return sqrt(total)

    cdef void _measure_run(self, const Scope* scope, Part part) noexcept nogil:
        cdef GapTerms found = GapTerms(0, 0, 0, 0, 1, 0)
        cdef double ridge, lasso, length, size
        cdef const Term* term
        cdef intp q = self.runs[part.index], r
        while q < self.runs[part.index + 1]:
            term = self.terms + q
            if scope.is_all or self.places[q] >= 0:
                for r in range(q, q + term.size):
                    self.gradient[r] = column_dot(self.columns + r, self.risk.weighted)
                    found.linear += self.gradient[r] * self.theta[r]
                ridge, lasso = self.strength * term.ridge, self.strength * term.lasso
                length = length_of(self.theta + q, term.size)
                size = self._gradient_length(self.gradient, q, &found.support)
                found.penalty += length * (lasso + ridge * length / 2)
                self.kkt_ratios[q] = INFINITY if length > 0 or lasso == 0 else size / lasso
                if size <= lasso:
                    pass
                elif ridge > 0:
                    found.conjugate += (size - lasso) ** 2 / (2 * ridge)
                elif lasso > 0:
                    found.shrink = min(found.shrink, lasso / size)
                elif not self._is_free(q):
                    found.support -= self.gradient[q] * (term.high if self.gradient[q] < 0 else term.low)
                elif not scope.is_balanced and self.places[q] < 0:
                    found.unsettled = INFINITY
                elif not scope.is_balanced:
                    found.unsettled += size * size / self.model.hessian.diagonal[self.places[q]]
            q += term.size
        self.run_terms[part.index] = found

    cdef double _measure(self, Scope scope) noexcept nogil:
        """The gradient, the bounds and the relative gap. They hold for all coefficients, in balance."""
        cdef GapTerms total = GapTerms(0, 0, 0, 0, 1, 0)
        cdef double loss = self.risk.value
        cdef intp run
        self.gram.team.run(<Task>Lasso._measure_run, <void*>self, &scope, self.n_runs)
        for run in range(self.n_runs):
            total.penalty += self.run_terms[run].penalty
            total.linear += self.run_terms[run].linear
            total.support += self.run_terms[run].support
            total.conjugate += self.run_terms[run].conjugate
            total.unsettled += self.run_terms[run].unsettled
            total.shrink = min(total.shrink, self.run_terms[run].shrink)
        self.primal = loss + total.penalty
        self.dual = total.shrink * (loss - total.linear - total.support) - total.conjugate
        if total.shrink < 1:  # Moving towards the labels costs only a χ².
            self.dual += (1 - total.shrink) * max(loss - (1 - total.shrink) * self.risk.chi_square(), 0.0)
        if not self.dual > 0:
            self.dual = 0
        return (fabs(self.primal - self.dual) + min(total.unsettled, self.primal)) / self.primal

    cdef bint _has_outside_violator(self) noexcept nogil:
        cdef intp q = 0
        while q < self.size and not (self.places[q] < 0 and self.kkt_ratios[q] > 1):
            q += self.terms[q].size
        return q < self.size

    cdef inline intp _count_above(self, double level) noexcept nogil:
        cdef intp count = 0, q
        for q in range(self.size):
            count += self.kkt_ratios[q] > level
        return count

    cdef double _level_for(self, intp wanted, double low, double high) noexcept nogil:
        """A KKT ratio, from `low` up, that about so many exceed."""
        cdef double level = low
        cdef intp attempt, found
        for attempt in range(30):
            found = self._count_above(level)
            if found <= wanted and (attempt == 0 or 10 * found > 9 * wanted):
                return level
            if found > wanted:
                low = level
            else:
                high = level
            level = (low + high) / 2
        return level if found <= wanted else low

    cdef void _choose_working_set(self, bint looks_ahead) noexcept nogil:
        """The groups in use, and those nearest to moving. It at most doubles, as in Johnson and Guestrin (2015)."""
        cdef intp k = self.risk.loss.k, q = 0, r, in_use = 0, size = 0, wanted
        cdef double least = RATIO_TO_JOIN_EARLY if looks_ahead else RATIO_TO_JOIN, greatest = least, level
        cdef bint is_chosen
        while q < self.size:
            for r in range(q, q + self.terms[q].size):
                self.kkt_ratios[r] = self.kkt_ratios[q]
            if self.kkt_ratios[q] == INFINITY:
                in_use += self.terms[q].size
            else:
                greatest = max(greatest, self.kkt_ratios[q])
            q += self.terms[q].size
        wanted = max(2 * in_use, in_use + 24 * k, self.risk.loss.n // 100)
        if looks_ahead:
            wanted = min(wanted, 7 * self._count_above(1) // 5 + 8 * k)
        level = self._level_for(wanted, least, greatest)
        wanted -= in_use  # Tied outsiders must not crowd out those in use.
        q = 0
        while q < self.size:
            is_chosen = self.kkt_ratios[q] == INFINITY or (self.kkt_ratios[q] > level and wanted > 0)
            for r in range(q, q + self.terms[q].size):
                self.places[r] = size if is_chosen else -1
                if is_chosen:
                    self.model.members[size], self.model.columns[size] = r, self.columns[r]
                    size += 1
                    wanted -= self.kkt_ratios[q] < INFINITY
            q += self.terms[q].size
        self.model.size, self.is_stale = size, True

    cdef int _solve_model(self, bint from_guess, intp steps, double gap, double forcing, Watch watch) except -1 nogil:
        cdef const int64_t* members = self.model.members
        cdef const double* theta = self.guess if from_guess else self.theta
        cdef const double* gradient = self.guess + self.size if from_guess else self.gradient
        cdef intp a
        for a in range(self.model.size):
            self.model.terms[a] = self.terms[members[a]]
            self.model.terms[a].ridge = self.strength * self.terms[members[a]].ridge
            self.model.terms[a].lasso = self.strength * self.terms[members[a]].lasso
        if self.is_stale:
            self.risk.update_hessian(True, CAUTION * min(gap, 1.0))
            self.gram.may_round = steps < MOST_ROUNDED_STEPS and self.risk.loss.k == 1
            self.hessian_cost = self.model.update_hessian(self.thinning, self.n_known > 0 or gap < 0.5)
            self.gram.may_round, self.is_stale, self.slow_steps = False, False, 0
        for a in range(self.model.size):
            self.model.x[a] = theta[members[a]]
            self.model.hessian.slopes[a] = gradient[members[a]]
        return self.model.minimize(forcing, watch)

    cdef bint _search_line(self) noexcept nogil:
        """Backtrack from the model's minimum. Returns whether θ moved."""
        cdef const int64_t* members = self.model.members
        cdef intp size = self.model.size, a, attempt
        cdef double before = self.risk.value, rounding = 1e-14 * before, t = 1, predicted = 0, change
        for a in range(size):
            self.start[a] = self.theta[members[a]]
            self.step[a] = self.model.x[a] - self.start[a]
            predicted += self.gradient[members[a]] * self.step[a]
        predicted += penalty_change(self.model.terms, size, self.start, self.step, 1)
        if not predicted < rounding:
            return False
        self.risk.aim(self.model.columns, size, self.step)
        self.risk.lower_floors()
        for attempt in range(MOST_PROBES):
            self.risk.probe(t)
            change = self.risk.value - before + penalty_change(self.model.terms, size, self.start, self.step, t)
            if change <= ARMIJO * t * predicted + rounding:
                for a in range(size):  # A full step keeps its exact zeros and bounds.
                    self.theta[members[a]] = self.model.x[a] if t == 1 else self.start[a] + t * self.step[a]
                self.risk.advance(t)
                return True
            if attempt == 0 or attempt % 4 == 2:
                self.risk.raise_floors()
                self.is_stale = True
                self.thinning *= 0.8  # The rows that were left out may be the ones that it met.
            t /= 2 if attempt < 3 else 8
        self.risk.aim(self.model.columns, 0, self.step)
        self.risk.probe(0)
        return False

    cdef bint _extrapolate(self) noexcept nogil:
        """θ and the gradient together, by a polynomial in log strength, so that the first model needs no pass."""
        cdef double at = log(self.strength), weight, support = 0
        cdef const double* logs = self.known_logs
        cdef intp known = self.n_known, a, b, q = 0
        for a in range(1, known):  # Only those that lead here, in steps about as long.
            if not 0 < (at - logs[0]) / (logs[a - 1] - logs[a]) < 1.6:
                known = min(known, a)
        if known < 2 or fabs(at - logs[0]) > 0.5:
            return False
        clear(self.guess, 2 * self.size)
        for a in range(known):
            weight = 1
            for b in range(known):
                if b != a:
                    weight *= (at - logs[b]) / (logs[a] - logs[b])
            add_scaled(self.guess, weight, self.known + 2 * a * self.size, 2 * self.size)
        while q < self.size:
            if self.terms[q].lasso == 0 or length_of(self.theta + q, self.terms[q].size) > 0:
                self.kkt_ratios[q] = INFINITY
            else:
                self.kkt_ratios[q] = self._gradient_length(self.guess + self.size, q, &support)
                self.kkt_ratios[q] /= self.strength * self.terms[q].lasso
            q += self.terms[q].size
        return True

    cdef void _remember(self, double strength, const double* theta, const double* gradient) noexcept nogil:
        cdef intp a
        self.n_known = min(self.n_known + 1, <intp>MEMORY)
        for a in range(self.n_known - 1, 0, -1):
            self.known_logs[a] = self.known_logs[a - 1]
            copy(self.known + 2 * a * self.size, self.known + 2 * (a - 1) * self.size, 2 * self.size)
        self.known_logs[0] = log(strength)
        copy(self.known, theta, self.size)
        copy(self.known + self.size, gradient, self.size)

    def remember(self, double strength, const double[::1] theta, const double[::1] gradient):
        """A solution at an earlier strength, with the loss's gradient there."""
        require(theta.shape[0] == gradient.shape[0] == self.size)
        self._remember(strength, &theta[0], &gradient[0])

    def begin(self, const double[::1] theta):
        cdef intp q
        require(theta.shape[0] == self.size)
        with nogil:
            for q in range(self.size):
                self.theta[q], self.places[q] = clipped(theta[q], self.terms + q), -1
            self.risk.start(&self.offset[0, 0], self.columns, self.size, self.theta)
            self.model.size, self.strength = 0, 1
            self._measure(Scope(True, False))

    cdef void _learn_from_step(self) noexcept nogil:
        """`change` holds minus the gradient before the step."""
        cdef intp a
        for a in range(self.model.size):
            self.change[a] += self.gradient[self.model.members[a]]
            self.step[a] = self.theta[self.model.members[a]] - self.start[a]
        self.model.formed.learn(self.step, self.change, self.model.image)

    cdef intp _approach(self, Watch watch) except -1 nogil:
        """Takes one step at each of some greater strengths, and returns how many.

        Among many columns, a faint lasso would let in thousands that separate the rows, and be slow to shed them.
        """
        cdef double strength = self.strength, worst = 0, multiple
        cdef intp steps = 0, q = 0
        while q < self.size:
            if self.kkt_ratios[q] < INFINITY and self.terms[q].ridge == 0:
                worst = max(worst, self.kkt_ratios[q])
            q += self.terms[q].size
        multiple = min(worst / FAINT_RATIO, MOST_APPROACH)
        while multiple > 1 and 4 * steps + 4 <= watch.most_steps and not watch.is_over():
            self.strength = strength * multiple
            self._measure(Scope(True, False))
            self._choose_working_set(False)
            self._solve_model(False, steps, 1, 0.2, watch)
            self._search_line()
            watch.report(1)
            multiple *= APPROACH_DECAY
            steps += 1
        self.strength = strength
        self.is_stale |= steps > 0
        return steps

    cdef intp _solve(self, double target, Watch watch) except -1 nogil:
        """Returns the number of steps. Whatever ends it, the bounds hold."""
        cdef bint from_guess = self._extrapolate(), has_moved, is_last
        cdef Scope scope = Scope(True, False)
        cdef double gap = 1 if from_guess else self._measure(scope)
        cdef double best = INFINITY, rigour = 1, forcing, last_gap, last_primal
        cdef intp steps = 0, stalls = 0, a
        self.thinning = 1
        if not from_guess and self.size > max(self.risk.loss.n, self.model.most_formed):
            steps = self._approach(watch)
            gap = self._measure(scope) if steps else gap
        while True:
            is_last = steps >= watch.most_steps or stalls > (3 if best < 1e-9 else 12) or watch.is_over()
            if is_last or gap <= target:
                if not (scope.is_all and scope.is_balanced):
                    scope = Scope(True, self._solve_free())
                    gap = self._measure(scope)
                if is_last or (gap <= target and scope.is_balanced):
                    break
            if scope.is_all and (self.is_stale or self._has_outside_violator()):
                self._choose_working_set(self.n_known and self.model.is_formed)

            # Aim to land just inside the tolerance. Far from it, passes over the rows are not worth an exact step.
            forcing = min(max(0.3 * target / gap, 0.02, 0 if self.model.is_formed else 0.2 * gap), 0.3)
            self._solve_model(from_guess, steps, gap, 0.03 if from_guess else forcing * rigour, watch)
            has_moved = self._search_line()
            steps += 1

            for a in range(self.model.size):
                self.change[a] = -self.gradient[self.model.members[a]]
            last_gap, last_primal = gap, self.primal
            scope = Scope((gap > 1e-2 and not from_guess) or self.model.size == self.size or not has_moved, False)
            gap = self._measure(scope)
            watch.report(gap)
            if has_moved and self.model.is_formed and not (self.is_stale or from_guess):
                self._learn_from_step()

            self.slow_steps += steps > 2
            self.is_stale |= not from_guess and (gap > 0.4 * last_gap or self.slow_steps > self.hessian_cost)
            stalls = 0 if gap < 0.7 * best or self.primal < last_primal * (1 - 1e-7) else stalls + 1
            if stalls or not has_moved:
                self.thinning /= 2
            if steps > 8 and gap > 0.7 * last_gap and self.model.is_formed:
                rigour = max(0.1 * rigour, 1e-7)  # Sweeps hardly see the floor of a narrow valley.
            best, from_guess = min(best, gap), False
        if not scope.is_balanced:
            self.dual = 0
        watch.report(gap)
        return steps

    def solve(self, const double[:] strengths, double target, monitor, double[:, ::1] residuals=None):
        """Goes on from where it stands. Each strength gets a row of θ; a row of facts, which are the loss,
        the two bounds and the steps taken; and in `residuals`, the loss's gradient in the scores.
        """
        cdef Watch watch = Watch(monitor)
        cdef intp points = strengths.shape[0], cells = self.risk.loss.k * self.risk.loss.n, i, steps
        cdef double[:, ::1] thetas = np.empty((points, self.size)), facts = np.empty((points, 4))
        require(residuals is None or (residuals.shape[0] == points and residuals.shape[1] == cells))
        with nogil:
            for i in range(points):
                self.strength = strengths[i]
                steps = self._solve(target, watch)
                facts[i, 0], facts[i, 1], facts[i, 2], facts[i, 3] = self.risk.value, self.primal, self.dual, steps
                copy(&thetas[i, 0], self.theta, self.size)
                self._remember(self.strength, self.theta, self.gradient)
                if residuals is not None:
                    copy(&residuals[i, 0], self.risk.weighted, cells)
        watch.deliver(0)
        return Solutions(thetas.base, facts.base)
