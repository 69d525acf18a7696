"""minimise slopes·(x − x₀) + (x − x₀)ᵀH(x − x₀)/2 + g(x), the model in a proximal Newton step.

Sweeps of coordinate descent (Friedman, Hastie and Tibshirani, 2010) find which coefficients are in
use. Projected Newton steps on that face then finish, since sweeps crawl where columns are correlated.
"""

from libc.math cimport INFINITY, sqrt

from separatrix.native.linalg cimport cholesky, drop_variable, solve_factored
from separatrix.native.penalty cimport length_of, penalty_change, proximal_step
from separatrix.native.vectors cimport add_scaled, clear, dot, padded
from separatrix.native.working_hessian cimport implicit_hessian

cdef enum:
    MOST_FORMED_CYCLES = 60
    ROWS_AN_ENTRY = 64  # In a column that is long for a sparse one.
    MOST_IMPLICIT_CYCLES = 3  # Each costs passes over the rows, and a new model would serve better.
    MOST_HARD = 1000  # Coefficients that a factor covers where the Hessian is not formed.
    FEW_PRODUCTS = 6  # A factor on part of the face seldom brings a solve under this.
    MOST_BACKTRACKS = 12
    ALWAYS_FORMED = 200  # Coefficients.


cdef inline bint is_on_face(Quadratic model, intp a, double group_length) noexcept nogil:
    cdef const Term* term = model.terms + a
    return (group_length != 0 or term.lasso == 0) and term.low < model.x[a] < term.high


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


cdef double find_face(Quadratic model) noexcept nogil:
    """Lists the face, and finds the residual there. Returns its size."""
    cdef double length = 0, total = 0, shrinkage
    cdef const Term* term
    cdef intp place, a
    model.n_live = 0
    for a in range(model.size):
        term = model.terms + a
        model.residual[a] = model.preconditioned[a] = model.inverse_diagonal[a] = 0
        if model.heads[a] == a:
            length = length_of(model.x + a, term.size)
        if is_on_face(model, a, length):
            model.live[model.n_live] = a
            model.n_live += 1
            shrinkage = term.lasso / length if term.lasso else 0
            model.group_curvatures[a] = shrinkage if model.terms[model.heads[a]].size > 1 else 0
            model.residual[a] = -(term.ridge + shrinkage) * model.x[a]
            model.inverse_diagonal[a] = 1 / (model.hessian.diagonal[a] + term.ridge + model.group_curvatures[a])
        elif model.n_factored and model.factor_places[a] >= 0:
            drop_variable(model.U, padded(model.n_factored), model.n_factored, model.factor_places[a])
            model.factor_places[a] = -1
    model.hessian.find_slopes(model.live, model.n_live, model.face_slopes)
    for place in range(model.n_live):
        a = model.live[place]
        model.residual[a] -= model.face_slopes[a]
        total += model.residual[a] ** 2 * model.inverse_diagonal[a]
    return total


cdef void multiply(Quadratic model) noexcept nogil:
    """image = (H + the penalty's Hessian)·direction. In a group, that has curvature·(I − xxᵀ/‖x‖²)."""
    cdef const double* v = model.direction
    cdef intp last = -1, place, a, head, size
    cdef double along = 0
    model.hessian.times(v, model.live, model.n_live, model.image)
    for place in range(model.n_live):
        a = model.live[place]
        model.image[a] += (model.terms[a].ridge + model.damping * model.hessian.diagonal[a]) * v[a]
        if model.group_curvatures[a] > 0:
            head = model.heads[a]
            if head != last:
                last, size = head, model.terms[head].size
                along = dot(v + head, model.x + head, size) / dot(model.x + head, model.x + head, size)
            model.image[a] += model.group_curvatures[a] * (v[a] - along * model.x[a])


cdef intp list_hardest(Quadratic model) noexcept nogil:
    """Those that moved most, as many as a few passes would pay to factor. Bisects for the level."""
    cdef double low, high = 0, level, entries, pass_entries = 0
    cdef intp count = 0, attempt, place, a
    for place in range(model.n_live):
        a = model.live[place]
        high = max(high, model.hardness[model.members[a]])
        pass_entries += model.hessian.columns[a].length
    low = 1e-12 * high
    for attempt in range(12):
        level = sqrt(low * high) if attempt < 11 else high
        count, entries = 0, 0
        for place in range(model.n_live):
            a = model.live[place]
            if model.hardness[model.members[a]] > level:
                model.factored[count] = a
                count += 1
                entries += model.hessian.columns[a].length
        if count > min(model.most_formed, <intp>MOST_HARD) or entries * entries > 20 * pass_entries * model.gram.loss.n:
            low = level
        else:
            high = level
    return count


cdef int factorize(Quadratic model) except -1 nogil:
    cdef intp size = model.n_live if model.is_formed else list_hardest(model), ld = padded(size), i, j, a, b, head
    cdef double* row
    cdef double curvature
    if model.is_formed:
        for i in range(size):
            model.factored[i] = model.live[i]
    for a in range(model.size):
        model.factor_places[a] = -1
    model.hessian.submatrix(model.factored, size, model.U)
    for i in range(size):
        a, row = model.factored[i], model.U + i * ld
        model.factor_places[a], head = i, model.heads[a]
        row[i] += model.terms[a].ridge + model.group_curvatures[a] + model.damping * model.hessian.diagonal[a]
        if model.group_curvatures[a] > 0:
            curvature = model.group_curvatures[a] / dot(model.x + head, model.x + head, model.terms[head].size)
            for j in range(i, min(i + model.terms[head].size, size)):
                b = model.factored[j]
                if model.heads[b] == head:
                    row[j] -= curvature * model.x[a] * model.x[b]
    cholesky(model.gram.team, model.U, ld, size, 1e-13)
    model.n_factored, model.extra_products = size, 0
    return 0


cdef double precondition(Quadratic model) noexcept nogil:
    """By the factor where it reaches, and elsewhere by the diagonal. Returns residual·preconditioned."""
    cdef intp size = model.n_factored, i, a
    for a in range(model.size):
        model.preconditioned[a] = model.residual[a] * model.inverse_diagonal[a]
    for i in range(size):
        model.packed[i] = model.residual[model.factored[i]]
    solve_factored(model.U, padded(size), size, model.packed)
    for i in range(size):
        if model.factor_places[model.factored[i]] >= 0:
            model.preconditioned[model.factored[i]] = model.packed[i]
    return dot(model.preconditioned, model.residual, model.size)


cdef bint factor_is_due(Quadratic model, intp products) noexcept nogil:
    """Once the products that it would have saved have cost about as much as it will."""
    if model.is_formed:
        return not model.n_factored or model.extra_products > model.n_live // 50 + 2
    return products == 0 and model.extra_products > (60 if model.n_factored else 20)


cdef double find_newton_step(Quadratic model, double tolerance, intp most_products) except? -1 nogil:
    """By conjugate gradients. Returns twice the fall that it promises."""
    cdef double before = 1, now, t, left, fall = 0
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
        multiply(model)
        t = now / dot(model.direction, model.image, model.size)
        if not 0 < t < INFINITY:
            break
        add_scaled(model.step, t, model.direction, model.size)
        before, restarts, left = now, False, 0
        fall += t * now
        for place in range(model.n_live):
            a = model.live[place]
            model.residual[a] -= t * model.image[a]
            left += model.residual[a] ** 2 * model.inverse_diagonal[a]
        model.has_converged = left <= tolerance
        if model.has_converged:
            break
    if not model.is_formed:  # Long moves for little fall mark the flat directions.
        for place in range(model.n_live):
            a = model.live[place]
            hardness = model.hardness + model.members[a]
            hardness[0] = 0.7 * hardness[0] + model.step[a] ** 2 * model.hessian.diagonal[a] / (fall + 1e-300)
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
    cdef double tolerance = 0, fall, residual
    cdef intp cycle
    cdef bint is_blocked
    for cycle in range(MOST_IMPLICIT_CYCLES):
        if cycle > 0:
            model.hessian.move_all(model.direction)
        fall = sweep(model, longest)
        residual = find_face(model)
        if cycle == 0:
            tolerance = forcing * forcing * max(fall, residual)
        if not residual > tolerance or watch.is_over():
            break
        is_blocked = step_on_face(model, tolerance, 20 << cycle)
        if model.has_converged and (not is_blocked or model.is_full_step):
            break
    return 0


cdef class Quadratic(Scratch):
    """The owner lists a working set in `size`, `members`, `columns` and `terms`, and updates the Hessian.

    For each model with that Hessian, it sets `x` and the Hessian's `slopes`, and minimises.
    `damping` is a share of the diagonal that keeps conjugate gradients out of singular directions.
    """

    def __init__(self, ColumnGram gram not None, intp most, intp most_formed):
        self.gram, self.most, self.most_formed = gram, most, most_formed
        self.formed = FormedHessian(gram, most_formed)
        self.members = self.integers(most)
        self.columns = <Column*>self.memory(most, sizeof(Column))
        self.terms = <Term*>self.memory(most, sizeof(Term))
        self.heads = self.integers(most)
        self.x = self.unset(most)
        self.live = self.integers(most)
        self.face_slopes = self.unset(most)
        self.group_curvatures = self.unset(most)
        self.inverse_diagonal = self.unset(most)
        self.residual = self.unset(most)
        self.preconditioned = self.unset(most)
        self.direction = self.unset(most)
        self.image = self.unset(most)
        self.step = self.unset(most)
        self.trial = self.unset(most)
        self.factored = self.integers(most)
        self.factor_places = self.integers(most)
        self.U = self.unset(most_formed * padded(most_formed))
        self.packed = self.unset(most)
        self.hardness = self.doubles(most)

    cdef double update_hessian(self, double thinning, bint will_last) except -1 nogil:
        """Returns about how many steps that cost. For very sparse columns, a matrix pays only if it lasts."""
        cdef intp size = self.size, a = 0, b
        cdef double entries = 1
        cdef bint was_formed = self.is_formed
        self.has_groups, self.n_factored = False, 0
        while a < size:
            for b in range(a, a + self.terms[a].size):
                self.heads[b] = a
                entries += self.columns[b].length * (1 if self.columns[b].rows == NULL else 4)
            self.has_groups |= self.terms[a].size > 1
            a += self.terms[a].size
        self.is_formed = size <= self.most_formed and (size <= ALWAYS_FORMED or size * size <= 8 * entries)
        self.is_very_sparse = entries <= 0.1 * size * self.gram.loss.n
        self.is_formed &= will_last or size <= ALWAYS_FORMED or not self.is_very_sparse
        if self.hessian is None or self.is_formed != was_formed:
            self.damping = 0 if self.is_formed else 1e-3
            with gil:
                if self.implicit is None and not self.is_formed:
                    self.implicit = implicit_hessian(self.gram, self.most, self.most_formed)
                self.hessian = self.formed if self.is_formed else self.implicit
        self.hessian.update(self.columns, size, thinning)
        return 2 + min(size / 12.0, entries / self.gram.loss.n / 5) if self.is_formed else 1

    cdef int minimize(self, double forcing, Watch watch) except -1 nogil:
        """Shrink the first sweep's residual by about this factor."""
        self.hessian.restart()
        if self.is_formed:
            return minimize_formed(self, forcing, watch)
        return minimize_implicit(self, forcing, watch)
