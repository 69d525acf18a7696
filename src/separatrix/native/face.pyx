"""The Newton system of a working set's model on its face: the coefficients that can move both ways.

This gives its residual, its products and its preconditioner. `quadratic` runs conjugate gradients with them.
"""

from libc.math cimport sqrt

from separatrix.native.columns cimport add_columns
from separatrix.native.linalg cimport cholesky, drop_variable, solve_factored
from separatrix.native.penalty cimport length_of
from separatrix.native.team cimport Span
from separatrix.native.vectors cimport add_scaled, clear, copy, dot, padded

cdef enum:
    MOST_HARD = 1000  # Coefficients that a factor covers where the Hessian is not formed.

# A step is cut short by the coefficients that it carries past zero. So each is damped by lasso/|x|, as
# in reweighted least squares, and a large one stays free to travel along a flat valley.
cdef double KINK_DAMPING = 10
cdef double MOST_DAMPING = 1000  # Times the diagonal.


cdef void find_radial(Face model) noexcept nogil:
    """A group's penalty is curved across x, and flat along it, which no diagonal can express.

    With H cut to its diagonal, a group's inverse Hessian is inverse_diagonal + radial·radialᵀ (Sherman and Morrison).
    """
    cdef double curvature, rest, share
    cdef intp a = 0, b, stop
    while a < model.size:
        stop, curvature, rest = a + model.terms[a].size, 0, 1e-300
        for b in range(a, stop):
            share = 1
            if model.inverse_diagonal[b] > 0:
                curvature = model.group_curvatures[b]
                share = model.hessian.diagonal[b] + model.terms[b].ridge + model.dampers[b]
                share *= model.inverse_diagonal[b]
            rest += share * model.x[b] ** 2
        share = sqrt(curvature) / sqrt(rest)
        for b in range(a, stop):
            model.radial[b] = share * model.inverse_diagonal[b] * model.x[b]
        a = stop


cdef void divide_by_blocks(Face model, double* v) noexcept nogil:
    """v ← the inverse of each group's own Hessian, times v."""
    cdef double along
    cdef intp a = 0, b, size
    if not model.has_groups:
        for a in range(model.size):
            v[a] *= model.inverse_diagonal[a]
        return
    while a < model.size:
        size = model.terms[a].size
        along = dot(model.radial + a, v + a, size)
        for b in range(a, a + size):
            v[b] = v[b] * model.inverse_diagonal[b] + along * model.radial[b]
        a += size


cdef double residual_size(Face model) noexcept nogil:
    """About twice what a sweep of the face would gain."""
    copy(model.preconditioned, model.residual, model.size)
    divide_by_blocks(model, model.preconditioned)
    return dot(model.preconditioned, model.residual, model.size)


cdef double find_face(Face model) noexcept nogil:
    """Lists the face, and finds the residual there. Returns its size."""
    cdef double length = 0, shrinkage, diagonal
    cdef bint is_grouped
    cdef const Term* term
    cdef intp place, a
    model.n_live = 0
    for a in range(model.size):
        term = model.terms + a
        model.residual[a] = model.inverse_diagonal[a] = model.axes[a] = 0
        if model.heads[a] == a:
            length = length_of(model.x + a, term.size)
        if is_on_face(model, a, length):
            model.live[model.n_live] = a
            model.n_live += 1
            shrinkage = term.lasso / length if term.lasso else 0
            diagonal = model.hessian.diagonal[a]
            is_grouped = model.terms[model.heads[a]].size > 1
            model.axes[a] = model.x[a] / length if is_grouped and length else 1
            model.group_curvatures[a] = shrinkage if is_grouped else 0
            model.dampers[a] = model.damping * (min(KINK_DAMPING * shrinkage, MOST_DAMPING * diagonal) or diagonal)
            model.residual[a] = -(term.ridge + shrinkage) * model.x[a]
            model.inverse_diagonal[a] = 1 / (diagonal + term.ridge + model.dampers[a] + model.group_curvatures[a])
        elif model.n_factored and model.factor_places[a] >= 0:
            drop_variable(model.U, padded(model.n_factored), model.n_factored, model.factor_places[a])
            model.factor_places[a] = -1
    model.hessian.find_slopes(model.live, model.n_live, model.face_slopes)
    for place in range(model.n_live):
        a = model.live[place]
        model.residual[a] -= model.face_slopes[a]
    if model.has_groups:
        find_radial(model)
    return residual_size(model)


cdef void multiply(Face model, const double* v, double* image) noexcept nogil:
    """image = (H + the penalty's Hessian)·v. In a group, that has curvature·(I − xxᵀ/‖x‖²)."""
    cdef intp last = -1, place, a, head, size
    cdef double along = 0
    model.hessian.times(v, model.live, model.n_live, image)
    for place in range(model.n_live):
        a = model.live[place]
        image[a] += (model.terms[a].ridge + model.dampers[a]) * v[a]
        if model.group_curvatures[a] > 0:
            head = model.heads[a]
            if head != last:
                last, size = head, model.terms[head].size
                along = dot(v + head, model.x + head, size) / dot(model.x + head, model.x + head, size)
            image[a] += model.group_curvatures[a] * (v[a] - along * model.x[a])


cdef intp list_hardest(Face model) noexcept nogil:
    """Those that moved most, as many as a few passes would pay to factor. Bisects for the level."""
    cdef double low, high = 0, level, entries, pass_entries = 0
    cdef intp count = 0, attempt, place, a
    for place in range(model.n_live):
        a = model.live[place]
        high = max(high, model.hardness[model.members[model.heads[a]]])
        pass_entries += model.hessian.columns[a].length
    low = 1e-12 * high
    for attempt in range(12):
        level = sqrt(low * high) if attempt < 11 else high
        count, entries = 0, 0
        for place in range(model.n_live):
            a = model.live[place]
            if model.hardness[model.members[model.heads[a]]] > level:
                model.factored[count] = a
                count += 1
                entries += model.hessian.columns[a].length
        if count > min(model.most_formed, <intp>MOST_HARD) or entries * entries > 20 * pass_entries * model.gram.loss.n:
            low = level
        else:
            high = level
    return count


cdef intp factorize_coefficients(Face model) except -1 nogil:
    cdef intp size = model.n_live if model.is_formed else list_hardest(model), ld = padded(size), i, j, a, b, head
    cdef double* row
    cdef double curvature
    if model.is_formed:
        for i in range(size):
            model.factored[i] = model.live[i]
    model.hessian.submatrix(model.factored, size, model.U)
    for i in range(size):
        a, row = model.factored[i], model.U + i * ld
        model.factor_places[a], head = i, model.heads[a]
        row[i] += model.terms[a].ridge + model.group_curvatures[a] + model.dampers[a]
        if model.group_curvatures[a] > 0:
            curvature = model.group_curvatures[a] / dot(model.x + head, model.x + head, model.terms[head].size)
            for j in range(i, min(i + model.terms[head].size, size)):
                b = model.factored[j]
                if model.heads[b] == head:
                    row[j] -= curvature * model.x[a] * model.x[b]
    cholesky(model.gram.team, model.U, ld, size, 1e-13)
    return size


cdef intp factorize_lengths(Face model) except -1 nogil:
    """On the directions in which groups grow. Only the loss curves those, so they are the hard ones."""
    cdef intp n = model.gram.loss.n, count = 0, place, i, a
    cdef double* column
    for place in range(model.n_live):
        a = model.live[place]
        if model.heads[a] == a:
            model.factored[count], model.factor_places[a] = a, count
            count += 1
    model.combined.reserve(1, count * n)
    for i in range(count):
        a, column = model.factored[i], model.combined.of(0) + i * n
        clear(column, n)
        add_columns(model.columns + a, model.terms[a].size, model.axes + a, Span(0, n), True, column)
        model.combined_columns[i] = Column(column, NULL, n, 0)
    model.gram.form(model.combined_columns, count, model.U)
    for i in range(count):
        a = model.factored[i]
        model.U[i * padded(count) + i] += model.terms[a].ridge + model.dampers[a]
    cholesky(model.gram.team, model.U, padded(count), count, 1e-13)
    return count


cdef int factorize(Face model) except -1 nogil:
    cdef intp a
    for a in range(model.size):
        model.factor_places[a] = -1
    model.n_factored = factorize_lengths(model) if model.factors_lengths else factorize_coefficients(model)
    model.extra_products = 0
    return 0


cdef void set_lengths(Face model, const double* wanted) noexcept nogil:
    """Give `preconditioned` these components along the factored groups' axes, or none."""
    cdef double change
    cdef intp i, a, size
    for i in range(model.n_factored):
        a = model.factored[i]
        if model.factor_places[a] >= 0:
            size = model.terms[a].size
            change = (wanted[i] if wanted else 0) - dot(model.axes + a, model.preconditioned + a, size)
            add_scaled(model.preconditioned + a, change, model.axes + a, size)


cdef double solve_for_lengths(Face model) noexcept nogil:
    """Along each axis, `preconditioned` becomes the Newton step in the lengths. Returns residual·preconditioned."""
    cdef intp i, a
    for i in range(model.n_factored):
        a = model.factored[i]
        model.packed[i] = dot(model.axes + a, model.residual + a, model.terms[a].size)
    solve_factored(model.U, padded(model.n_factored), model.n_factored, model.packed)
    set_lengths(model, model.packed)
    return dot(model.preconditioned, model.residual, model.size)


cdef double precondition(Face model) noexcept nogil:
    """By the factor where it reaches, and elsewhere group by group. Returns residual·preconditioned."""
    cdef intp size = model.n_factored, i
    copy(model.preconditioned, model.residual, model.size)
    if model.factors_lengths:
        set_lengths(model, NULL)
        divide_by_blocks(model, model.preconditioned)
        return solve_for_lengths(model)
    for i in range(size):
        model.packed[i] = model.residual[model.factored[i]]
        if model.factor_places[model.factored[i]] >= 0:
            model.preconditioned[model.factored[i]] = 0
    divide_by_blocks(model, model.preconditioned)
    solve_factored(model.U, padded(size), size, model.packed)
    for i in range(size):
        if model.factor_places[model.factored[i]] >= 0:
            model.preconditioned[model.factored[i]] = model.packed[i]
    return dot(model.preconditioned, model.residual, model.size)


cdef class Face(Scratch):
    """`damping` scales the `dampers`, which keep conjugate gradients out of singular directions."""

    def __init__(self, ColumnGram gram not None, intp most, intp most_formed):
        self.gram, self.most_formed = gram, most_formed
        self.members = self.integers(most)
        self.columns = <Column*>self.memory(most, sizeof(Column))
        self.terms = <Term*>self.memory(most, sizeof(Term))
        self.heads = self.integers(most)
        self.x = self.unset(most)
        self.live = self.integers(most)
        self.face_slopes = self.unset(most)
        self.residual = self.unset(most)
        self.group_curvatures = self.unset(most)
        self.dampers = self.unset(most)
        self.preconditioned = self.unset(most)
        self.inverse_diagonal = self.unset(most)
        self.radial = self.unset(most)
        self.factored = self.integers(most)
        self.factor_places = self.integers(most)
        self.U = self.unset(most_formed * padded(most_formed))
        self.packed = self.unset(most)
        self.hardness = self.doubles(most)
        self.axes = self.unset(most)
        self.combined = PerPart()
        self.combined_columns = <Column*>self.memory(most_formed, sizeof(Column))
