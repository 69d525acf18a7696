"""minimise f(θ) = L(θ) + Σ ridge·θ²/2, by Newton's method with conjugate gradients.

After Lin, Weng and Keerthi (JMLR 2008), with a line search for their trust region. Once the free
intercepts' gradient is zero, the residuals are a dual point whose gap is Σ (∇f)²/(2·ridge).

The preconditioner is rebuilt, or gives way to a stronger one, once the Hessian products spent
would have paid for that.
"""

from collections import namedtuple

import numpy as np

from libc.math cimport INFINITY, fabs, sqrt

from separatrix.native.design cimport Design
from separatrix.native.losses cimport AlongLine, Loss
from separatrix.native.preconditioners cimport (
    CLASS_BLOCKS,
    DIAGONAL,
    FULL,
    Level,
    Preconditioner,
    preconditioner_at,
    price_of,
)
from separatrix.native.risk cimport EmpiricalRisk
from separatrix.native.scratch cimport Scratch, require
from separatrix.native.team cimport Team
from separatrix.native.vectors cimport add_scaled, clear, dot, intp
from separatrix.native.watch cimport Watch

# Past these limits something is amiss, and the block solver goes on with its other remedies.
cdef enum:
    MOST_STEPS = 60
    MOST_PRODUCTS = 250  # In one step.
    MOST_PROBES = 30

cdef enum:
    FEW_PRODUCTS = 4  # A step takes about so many with any preconditioner.
    MANY_PRODUCTS = 30  # A step that takes more asks for a larger sample.
    MOST_STEPS_ROUGHLY = 15  # A longer fit, or a longer step, may be suffering from the rough rows.
    MOST_PRODUCTS_ROUGHLY = 100

cdef double LOOSEST_FORCING = 0.3  # How far conjugate gradients shrink the residual, far from the optimum.
cdef double THINNED_ROWS = 400  # For each column. With a quarter as many, the Hessian's error costs steps.
cdef double ROUGH_DECREMENT = 1e-3  # Of the objective. A step or two are then left, on the exact rows.
cdef double STIFF = 100  # The mean ‖x‖² over the ridge.
cdef double POLISHED = 1e-26  # A relative gap at which θ itself is right to rounding.

Minimum = namedtuple("Minimum", ["theta", "loss_gradient", "loss"])

cdef struct Bounds:
    double value, gap


cdef class Newton(Scratch):
    """It outlives one fit, so that a path keeps its preconditioner."""

    cdef EmpiricalRisk risk
    cdef Design design
    cdef Loss loss
    cdef intp size
    cdef double* ridge
    cdef double* loss_gradient
    cdef double* gradient
    cdef double* step
    cdef double* residual  # These four belong to conjugate gradients.
    cdef double* preconditioned
    cdef double* direction
    cdef double* image
    cdef bint has_rough_products
    cdef Preconditioner preconditioner
    cdef Level level
    cdef double[3] prices
    cdef double product_cost, sample_rows, curved_rows
    cdef double spent  # On products that a stronger preconditioner would have saved.
    cdef double credit  # What products may still cost before this one is rebuilt.

    def __init__(self, Design design not None, Loss loss not None, Team team not None):
        self.risk, self.design, self.loss = EmpiricalRisk(design, loss, team), design, loss
        self.size, self.curved_rows = self.risk.size, design.n
        self.ridge = self.doubles(self.size)
        self.loss_gradient = self.doubles(self.size)
        self.gradient = self.doubles(self.size)
        self.step = self.doubles(self.size)
        self.residual = self.doubles(self.size)
        self.preconditioned = self.doubles(self.size)
        self.direction = self.doubles(self.size)
        self.image = self.doubles(self.size)
        # Reading dense rows costs as much as three scores' arithmetic.
        scores = loss.k if design.X.indptr != NULL else max(loss.k, 3)
        self.product_cost = 2 * design.pass_cost * scores + 60 * self.size
        self.sample_rows = max(self.product_cost / design.gram_cost, 8 * (design.d + 1) * loss.k)
        for level in (DIAGONAL, CLASS_BLOCKS, FULL):
            self.prices[<int>level] = price_of(level, design, loss.k, self.sample_rows, self.product_cost)
        self._climb_to(max(level for level in range(3) if self.prices[level] <= 10 * self.product_cost))

    cdef int _climb_to(self, Level level) except -1:
        self.preconditioner = preconditioner_at(level, self.design, self.loss, self.risk.team)
        self.level, self.credit, self.spent = level, 0, 0
        return 0

    cdef int _update_hessian(self, intp last_products, bint thins) except -1 nogil:
        cdef double cost = self.product_cost * (self.curved_rows / self.design.n if self.level == DIAGONAL else 1)
        self.spent += max(last_products - FEW_PRODUCTS, 0) * cost
        self.credit -= max(last_products - 1, 0.5) * cost
        if self.level < FULL and self.spent > 3 * self.prices[self.level + 1]:
            with gil:
                self._climb_to(<Level>(self.level + 1))
        self.risk.update_hessian()
        if thins:
            self.risk.thin_hessian(THINNED_ROWS)
        if self.loss.k == 1 and self.loss.is_piecewise_quadratic:
            self.curved_rows = self.risk.curved_rows()
        if self.credit <= 0:
            self.credit = self.prices[<int>self.level]
            if last_products > MANY_PRODUCTS:
                self.sample_rows *= 2
            self.preconditioner.build(self.ridge, self.sample_rows)
        return 0

    cdef void _precondition(self, double* out) noexcept nogil:
        cdef intp k = self.loss.k, width = self.design.width, c
        cdef double* mean = self.image
        self.preconditioner.apply(self.residual, out)
        if k > 1:  # Adding one vector to every class changes no probability.
            clear(mean, width)
            for c in range(k):
                add_scaled(mean, 1.0 / k, out + c * width, width)
            for c in range(k):
                add_scaled(out + c * width, -1, mean, width)

    cdef intp _find_step(self, double forcing, Watch watch) except -1 nogil:
        """Conjugate gradients, until the residual has shrunk by `forcing`. Counts the products."""
        cdef intp size = self.size, products = 0, j
        cdef double first, now, previous, curvature
        for j in range(size):
            self.step[j] = 0
            self.residual[j] = -self.gradient[j]
        self._precondition(self.direction)
        first = now = dot(self.residual, self.direction, size)
        while now > forcing * forcing * first and products < MOST_PRODUCTS and not watch.is_over():
            for j in range(size):
                self.image[j] = self.ridge[j] * self.direction[j]
            self.risk.add_hessian_product(self.direction, self.image, self.has_rough_products)
            products += 1
            curvature = dot(self.direction, self.image, size)
            if not curvature > 0:
                break
            add_scaled(self.step, now / curvature, self.direction, size)
            add_scaled(self.residual, -now / curvature, self.image, size)
            self._precondition(self.preconditioned)
            previous = now
            now = dot(self.residual, self.preconditioned, size)
            for j in range(size):
                self.direction[j] = self.preconditioned[j] + now / previous * self.direction[j]
        return products

    cdef bint _search_line(self, double first_slope) noexcept nogil:
        """Steered by the slope, which keeps its digits longer than the value does. Returns whether θ moved."""
        cdef bint has_kinks = self.loss.is_piecewise_quadratic
        # Stopping short of a kink would give the same direction again.
        cdef double flatness = 0.01 if has_kinks else 0.1
        cdef intp patience = 20 if has_kinks else 5, attempt, j
        cdef double low = 0, high = INFINITY, low_slope = first_slope, high_slope = 0
        cdef double t = 1, before = self.risk.value, ridge_slope, ridge_curvature, slope, root
        cdef bint has_fallen, is_flat
        cdef AlongLine along
        for j in range(self.size):
            self.image[j] = self.ridge[j] * self.step[j]
        ridge_slope = dot(self.image, self.risk.theta, self.size)
        ridge_curvature = dot(self.image, self.step, self.size)
        self.risk.aim(self.step)
        for attempt in range(MOST_PROBES):
            along = self.risk.probe(t)
            slope = along.slope + ridge_slope + t * ridge_curvature
            has_fallen = slope <= 0 or along.value + t * (ridge_slope + t * ridge_curvature / 2) <= before * (1 + 1e-13)
            is_flat = fabs(slope) <= -flatness * first_slope or -first_slope < 1e-20 * before
            if has_fallen and (is_flat or (attempt >= patience and slope < 0)):
                self.risk.advance(self.step, t)
                return True
            if slope < 0:
                low, low_slope = t, slope
            else:
                high, high_slope = t, slope
            root = t - slope / (along.curvature + ridge_curvature)
            if has_kinks and low < root < min(high, 4 * t):
                t = root
            elif high < INFINITY:  # The secant, kept away from the bracket's ends.
                t = low + (high - low) * min(max(low_slope / (low_slope - high_slope), 0.1), 0.9)
            elif slope > first_slope:
                t *= min(max(1.3 * first_slope / (first_slope - slope), 1.3), 4.0)
            else:
                t *= 4
        self.risk.probe(0)
        return False

    cdef Bounds _measure(self) noexcept nogil:
        """Also finds the gradient. The gap holds once the intercepts have been solved for."""
        cdef double* ridge_gradient = self.image
        cdef double* scaled = self.preconditioned
        cdef intp j
        self.risk.gradient(self.loss_gradient)
        for j in range(self.size):
            ridge_gradient[j] = self.ridge[j] * self.risk.theta[j]
            self.gradient[j] = self.loss_gradient[j] + ridge_gradient[j]
            scaled[j] = self.gradient[j] / self.ridge[j] if self.ridge[j] > 0 else 0
        return Bounds(self.risk.value + dot(ridge_gradient, self.risk.theta, self.size) / 2,
                      dot(scaled, self.gradient, self.size) / 2)

    cdef double _scale_ridge(self, double old, double new) noexcept nogil:
        """Make the ridge `new` times the true one, or just that if `new` is near 1. Returns the factor."""
        cdef intp j
        new = new if new > 1.5 else 1
        if new != old:
            for j in range(self.size):
                self.ridge[j] *= new / old
        return new

    cdef inline bint _is_brittle(self) noexcept nogil:
        """Whether few rows hold a stiff margin. A rough step throws them off it, and they return one by one."""
        return (self.curved_rows < min(2 * self.design.d, self.design.n)
                and self.design.mean_square > STIFF * self.ridge[0])

    cdef double _forcing(self, Bounds bounds, double target, double decrement, double remaining,
                         bint polishes) noexcept nogil:
        cdef double forcing = LOOSEST_FORCING
        if polishes:  # Superlinear convergence.
            forcing = min(max(sqrt(min(bounds.gap, remaining) / bounds.value), 1e-5), LOOSEST_FORCING)
        elif bounds.gap < 1e4 * target * bounds.value:  # Aim to land just inside the tolerance.
            forcing = LOOSEST_FORCING * min(sqrt(target * bounds.value / bounds.gap), 1.0)
        elif decrement < 0.01 * bounds.value:
            forcing = 0.1
        if not self.loss.is_piecewise_quadratic:
            return forcing
        if self.level != DIAGONAL:  # An exact step may end the fit.
            return min(forcing, 0.05)
        return min(forcing, 0.01) if self._is_brittle() else forcing

    cdef intp _minimize(self, bint is_free, double target, bint polishes, Watch watch) except -1 nogil:
        """Returns the number of steps."""
        cdef intp steps = 0, products = 0, stalls = 0
        cdef intp first_step = 0  # With the present ridge.
        cdef double decrement = INFINITY, remaining = INFINITY, previous, forcing, continuation = 1
        cdef bint is_last = False, is_close, is_near, is_spent
        cdef bint is_cold = dot(self.risk.theta, self.risk.theta, self.size) == 0
        # Rounding level, and the end of a piecewise quadratic, need exact steps.
        cdef bint may_thin = self.loss.k == 1 and not (polishes or self.loss.is_piecewise_quadratic)
        cdef Bounds bounds
        self.has_rough_products = True
        # A nearly hard margin zigzags, so it is approached from a stronger ridge.
        if self.loss.is_piecewise_quadratic and self.loss.k == 1 and is_cold:
            continuation = self._scale_ridge(
                1, self.design.mean_square * self.risk.value / (4 * self.design.n * self.ridge[0]))
        while True:
            bounds = self._measure()
            if continuation > 1 and (is_last or min(bounds.gap, decrement) < 0.02 * bounds.value):
                # Where the ridge is a small part of the objective, it can fall further at once.
                continuation = self._scale_ridge(
                    continuation, continuation / max(5.0, 0.3 * bounds.value / (bounds.value - self.risk.value)))
                decrement, remaining, is_last, stalls, first_step = INFINITY, INFINITY, False, 0, steps
                bounds = self._measure()
            is_spent = steps >= min(watch.most_steps, MOST_STEPS) or watch.is_over()
            is_near = min(bounds.gap, decrement) < max(ROUGH_DECREMENT, target) * bounds.value and continuation == 1
            if self.risk.is_rough and (is_last or is_spent or is_near or self._is_brittle()
                                       or not self.has_rough_products):
                self.risk.move_to(False)
                bounds, is_last = self._measure(), False
            watch.report(min(bounds.gap, decrement) / bounds.value)
            is_last |= is_spent
            is_close = bounds.gap <= target * bounds.value and (not polishes or remaining <= POLISHED * bounds.value)
            is_close &= not self.risk.is_rough
            if is_last or is_close:
                if is_free or continuation > 1:
                    continuation = self._scale_ridge(continuation, 1)
                    if is_free:
                        self.risk.solve_intercepts()
                    bounds = self._measure()
                if is_last or bounds.gap <= target * bounds.value:
                    return steps

            self._update_hessian(products, may_thin and steps < MOST_STEPS_ROUGHLY)
            forcing = self._forcing(bounds, target, decrement, remaining, polishes)
            products = self._find_step(forcing, watch)
            previous = decrement
            decrement = -dot(self.gradient, self.step, self.size)
            remaining = decrement * max(forcing * forcing, 10 * decrement / bounds.value)
            is_last = not (decrement > 0 and self._search_line(-decrement))

            stalls += decrement < 1e-13 * bounds.value and not decrement < previous / 4
            is_last |= stalls > 1
            is_last |= products >= MOST_PRODUCTS and self.prices[min(self.level + 1, FULL)] == INFINITY
            self.has_rough_products &= steps - first_step < MOST_STEPS_ROUGHLY
            if not (self._is_brittle() and self.level == DIAGONAL):  # Those steps are long by design.
                self.has_rough_products &= products < MOST_PRODUCTS_ROUGHLY
            # Near zero loss, 1 − p is too small for float32.
            self.has_rough_products &= self.design.single == NULL or bounds.value > 1e-6 * self.design.n
            steps += 1

    def solve(self, const double[:, :] theta, const double[::1] ridge, bint is_free, double target, bint polishes,
              monitor):
        """From θ, to a relative gap of `target` unless progress ends. With `polishes`, on to rounding.

        Here θ has one column a score and the intercepts last, for the rows as they were given.
        """
        cdef Watch watch = Watch(monitor)
        cdef intp d = self.design.d, k = self.loss.k, width = self.design.width, steps, c, j
        cdef const double* centre = self.design.centre
        cdef double[:, ::1] found = np.empty((d + 1, k)), gradient = np.empty((d + 1, k))
        cdef double* row
        cdef bint is_null = True
        require(theta.shape[0] == ridge.shape[0] == d + 1 and theta.shape[1] == k)
        with nogil:
            for c in range(k):
                row = self.risk.theta + c * width
                for j in range(d + 1):
                    row[j] = theta[j, c]
                    self.ridge[c * width + j] = ridge[j]
                row[d] += dot(row, centre, d)
                is_null &= dot(row, row, d) == 0
            self.risk.move_to(is_null)
            steps = self._minimize(is_free, target, polishes, watch)
            for c in range(k):
                row = self.risk.theta + c * width
                for j in range(d + 1):
                    found[j, c] = row[j]
                    gradient[j, c] = self.loss_gradient[c * width + j] + centre[j] * self.loss_gradient[c * width + d]
                found[d, c] -= dot(row, centre, d)
        watch.deliver(steps)
        return Minimum(found.base, gradient.base, self.risk.value)
