"""minimise slopes·(x − x₀) + (x − x₀)ᵀH(x − x₀)/2 + g(x), the model in a proximal Newton step.

Sweeps of coordinate descent (Friedman, Hastie and Tibshirani, 2010) find which coefficients are in
use. Projected Newton steps on that face then finish, since sweeps crawl where columns are correlated.
"""

from libc.math cimport INFINITY

from separatrix.native.columns cimport ColumnGram
from separatrix.native.face cimport (
    factorize, find_face, is_on_face, multiply, precondition, residual_size, solve_for_lengths,
)
from separatrix.native.penalty cimport Term, penalty_change, proximal_step
from separatrix.native.vectors cimport add_scaled, clear, copy, dot
from separatrix.native.working_hessian cimport implicit_hessian

cdef enum:
    MOST_FORMED_CYCLES = 60
    ROWS_AN_ENTRY = 64  # In a column that is long for a sparse one.
    MOST_IMPLICIT_CYCLES = 4  # Each costs passes over the rows, and a new model would serve better.
    FEW_PRODUCTS = 6  # A factor on part of the face seldom brings a solve under this.
    MOST_BACKTRACKS = 12
    ALWAYS_FORMED = 200  # Coefficients.
    ROWS_TO_SAMPLE = 100  # For each coefficient. With so many, a sample gives a Hessian for early steps.

cdef double ROUGH_THINNING = 16  # That sample's: see ImplicitHessian.
cdef double FORCING_ACROSS_GROUPS = 0.3  # An error in a group's direction enters the gap only squared.


cdef double sweep(Quadratic model, intp longest) noexcept nogil:
    """Returns about twice what the model fell by. It skips a longer column that lies on the face."""
    cdef double* z = model.packed
    cdef double fall = 0, curvature, change
    cdef intp a = 0, b, size
    while a < model.size:
        size = model.terms[a].size
        if size == 1 and model.hessian.columns[a].length > longest and is_on_face(model, a, model.x[a]):
            a += 1
            continue
        curvature = model.hessian.group_curvature(a, size)
        for b in range(size):
            z[b] = curvature * model.x[a + b] - model.hessian.slope(a + b)
        curvature += model.terms[a].ridge
        proximal_step(z, model.terms + a, curvature)
        for b in range(size):
            change = z[b] - model.x[a + b]
            if change != 0:
                fall += curvature * change * change
                model.x[a + b] = z[b]
                model.hessian.move(a + b, change)
        a += size
    return fall


cdef bint factor_is_due(Quadratic model, intp products) noexcept nogil:
    """Once the products that it would have saved have cost about as much as it will."""
    if model.is_formed:
        return not model.n_factored or model.extra_products > model.n_live // 50 + 2
    if model.factors_lengths:
        return products == 0 and not model.n_factored
    return products == 0 and model.extra_products > (60 if model.n_factored else 20)


cdef double follow_direction(Quadratic model, double slope) noexcept nogil:
    """The step goes on to the minimum along `direction`. Returns twice the fall, or zero if it stayed."""
    cdef intp place
    multiply(model, model.direction, model.image)
    cdef double t = slope / dot(model.direction, model.image, model.size)
    if not 0 < t < INFINITY:
        return 0
    add_scaled(model.step, t, model.direction, model.size)
    for place in range(model.n_live):
        model.residual[model.live[place]] -= t * model.image[model.live[place]]
    return t * slope


cdef double find_newton_step(Quadratic model, double tolerance, intp most_products) except? -1 nogil:
    """By conjugate gradients. Returns twice the fall that it promises."""
    cdef double before = 1, now, gain, fall = 0
    cdef double* hardness
    cdef intp products, place, a
    cdef bint restarts = True
    clear(model.step, model.size)
    for products in range(most_products):
        if factor_is_due(model, products):
            factorize(model)
            restarts = True
        model.extra_products += not restarts if model.is_formed else products >= FEW_PRODUCTS
        now = precondition(model)
        for a in range(model.size):
            model.direction[a] = model.preconditioned[a] + (0 if restarts else now / before * model.direction[a])
        gain = follow_direction(model, now)
        if gain == 0:
            break
        before, restarts = now, False
        fall += gain
        model.has_converged = residual_size(model) <= tolerance
        if model.has_converged:
            break
    if model.factors_lengths:  # An error in a length enters the gap in full, so those are solved for last.
        model.lengths_fell_short |= products + 1 == most_products
        clear(model.preconditioned, model.size)
        now = solve_for_lengths(model)
        copy(model.direction, model.preconditioned, model.size)
        fall += follow_direction(model, now)
    if not model.is_formed:  # Long moves for little fall mark the flat directions.
        for place in range(model.n_live):
            a = model.live[place]
            hardness = model.hardness + model.members[model.heads[a]]
            if model.heads[a] == a:
                hardness[0] *= 0.7
            hardness[0] += model.step[a] ** 2 * model.hessian.diagonal[a] / (fall + 1e-300)
    return fall


cdef double project_step(Quadratic model, double t) noexcept nogil:
    """trial = x + t·step, stopped at the face's edges, and direction = trial − x. Returns the first edge's t."""
    cdef double first = INFINITY, to_zero = INFINITY, to_bound, along, bound
    cdef const Term* term
    cdef intp a
    for a in range(model.size):
        term = model.terms + a
        if model.heads[a] == a:  # A group that shrinks past zero stops there.
            along = dot(model.x + a, model.step + a, term.size) if term.lasso else 0
            to_zero = -dot(model.x + a, model.x + a, term.size) / along if along < 0 else INFINITY
        bound = term.high if model.step[a] > 0 else term.low
        to_bound = (bound - model.x[a]) / model.step[a] if model.step[a] != 0 else INFINITY
        first = min(first, to_zero, to_bound)
        if min(to_zero, to_bound) <= t:
            model.trial[a] = 0 if to_zero <= t else bound
            model.direction[a] = model.trial[a] - model.x[a]
        else:
            model.direction[a] = t * model.step[a]
            model.trial[a] = model.x[a] + model.direction[a]
    return first


cdef bint step_on_face(Quadratic model, double tolerance, intp most_products) except -1 nogil:
    """Returns whether an edge kept it from the face's minimum. The move is left in `direction`."""
    cdef double t = 1, fall, first_edge, change, unobstructed
    cdef intp attempt, place, a
    fall = find_newton_step(model, tolerance, most_products)
    for attempt in range(MOST_BACKTRACKS):
        first_edge = project_step(model, t)
        if first_edge >= t and not model.has_groups:
            break
        model.hessian.times(model.direction, model.live, model.n_live, model.image)
        change = penalty_change(model.terms, model.size, model.x, model.direction, 1)
        for place in range(model.n_live):
            a = model.live[place]
            change += model.direction[a] * (model.face_slopes[a] + model.image[a] / 2)
        unobstructed = min(first_edge, t)  # It must do as well as stopping at the first edge.
        if change <= -fall * unobstructed * (0.01 if model.has_groups else 1 - unobstructed / 2):
            break
        t = first_edge if first_edge < t and (attempt >= 2 or 3 * first_edge > t) else t / 3
    else:
        t = 0
    model.is_full_step = t == 1
    if not model.is_formed:  # As in Levenberg and Marquardt's method.
        model.damping = min(max(model.damping * (0.25 if t == 1 else 2 if t > 0.2 else 8), 1e-12), 0.1)
    clear(model.direction, model.size)
    if t == 0:
        return False
    for place in range(model.n_live):
        a = model.live[place]
        model.direction[a] = model.trial[a] - model.x[a]
        model.x[a] = model.trial[a]
    return first_edge <= 1 or t < 1


cdef int minimize_formed(Quadratic model, double forcing, Watch watch) except -1 nogil:
    """Sweeps are cheap here, so they go on for as long as they are brisk."""
    cdef double fall = sweep(model, model.gram.loss.n), tolerance = forcing * forcing * fall, before = INFINITY
    cdef intp cycle, _
    cdef bint is_blocked
    for cycle in range(MOST_FORMED_CYCLES):
        if not fall > tolerance or watch.is_over():
            break
        if fall > 0.2 * before or (cycle > 0 and model.n_factored):
            for _ in range(20 + 10 * cycle):  # Each may only shed one that a sweep let in.
                if not find_face(model) > tolerance / 4:
                    break
                is_blocked = step_on_face(model, tolerance / 4, 10 << min(cycle, 3))
                model.hessian.move_all(model.direction)
                if not is_blocked:
                    break
        before = fall
        fall = sweep(model, model.gram.loss.n)
    return 0


cdef int minimize_implicit(Quadratic model, double forcing, Watch watch) except -1 nogil:
    """A sweep runs on one thread. Among sparse columns it leaves the few long ones to conjugate gradients."""
    cdef intp longest = model.gram.loss.n // (ROWS_AN_ENTRY if model.is_very_sparse else 1)
    cdef double tolerance = 0, fall = 0, residual
    cdef intp cycle
    cdef bint is_blocked = False
    if model.factors_lengths:
        forcing = FORCING_ACROSS_GROUPS
    for cycle in range(MOST_IMPLICIT_CYCLES):
        if cycle > 0:
            model.hessian.move_all(model.direction)
        if not is_blocked:  # It would let back in those that have just been shed.
            fall = sweep(model, longest)
        residual = find_face(model)
        if cycle == 0:
            tolerance = forcing * forcing * max(fall, residual)
        if not residual > tolerance or watch.is_over():
            break
        is_blocked = step_on_face(model, tolerance, 20 << min(cycle, 2))
        if model.has_converged and (not is_blocked or model.is_full_step):
            break
    return 0


cdef class Quadratic(Face):
    """The owner lists a working set in `size`, `members`, `columns` and `terms`, and updates the Hessian.

    For each model with that Hessian, it sets `x` and the Hessian's `slopes`, and minimises.
    """

    def __init__(self, ColumnGram gram not None, intp most, intp most_formed):
        super().__init__(gram, most, most_formed)
        self.most = most
        self.formed = FormedHessian(gram, most_formed)
        self.direction = self.unset(most)
        self.image = self.unset(most)
        self.step = self.unset(most)
        self.trial = self.unset(most)

    cdef double update_hessian(self, double thinning, bint will_last) except -1 nogil:
        """Returns about how many steps that cost. For very sparse columns, a matrix pays only if it lasts."""
        cdef intp size = self.size, n = self.gram.loss.n, n_groups = 0, a = 0, b
        cdef double entries = 1
        cdef bint was_formed = self.is_formed, is_sampled
        self.n_factored = 0
        while a < size:
            for b in range(a, a + self.terms[a].size):
                self.heads[b] = a
                entries += self.columns[b].length * (1 if self.columns[b].rows == NULL else 4)
            a += self.terms[a].size
            n_groups += 1
        self.has_groups = n_groups < size
        self.is_very_sparse = entries <= 0.1 * size * n
        # Past the number of rows, it is the penalty that holds a group's direction, and a matrix adds little.
        self.factors_lengths = self.has_groups and size > max(n, <intp>ALWAYS_FORMED) and self.gram.loss.k == 1
        self.factors_lengths &= n_groups <= min(self.most_formed, entries / n) and not self.lengths_fell_short
        self.is_formed = size <= self.most_formed and (size <= ALWAYS_FORMED or size * size <= 8 * entries)
        self.is_formed &= (will_last or size <= ALWAYS_FORMED or not self.is_very_sparse) and not self.factors_lengths
        is_sampled = self.is_formed and not will_last and self.gram.loss.k == 1
        is_sampled &= n >= ROWS_TO_SAMPLE * size and 20.0 * n < entries < 0.75 * size * n  # Long, sparse rows.
        if self.implicit is None and (is_sampled or not self.is_formed):
            with gil:
                self.implicit = implicit_hessian(self.gram, self.most, self.most_formed)
        if self.hessian is None or self.is_formed != was_formed:
            self.damping = 0 if self.is_formed else 1e-3
            with gil:
                self.hessian = self.formed if self.is_formed else self.implicit
        if is_sampled:
            self.implicit.update(self.columns, size, ROUGH_THINNING * thinning)
            self.formed.copy_from(self.implicit)
        else:
            self.hessian.update(self.columns, size, thinning)
        return 2 + min(size / 12.0, entries / n / 5) if self.is_formed else 1

    cdef int minimize(self, double forcing, Watch watch) except -1 nogil:
        """Shrink the first sweep's residual by about this factor."""
        self.hessian.restart()
        if self.is_formed:
            return minimize_formed(self, forcing, watch)
        return minimize_implicit(self, forcing, watch)
