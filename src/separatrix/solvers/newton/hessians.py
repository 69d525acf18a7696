"""Newton steps: solve (H + ridge)·step = −gradient, by factoring or by conjugate gradients.

`Hessians` serves any `Objective`. A subclass may offer cheaper Hessians for its own loss.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from separatrix.certificate import Array
from separatrix.problems.objective import Objective
from separatrix.problems.penalties import Ridge
from separatrix.solvers.linear import Operator, PartialInverse, conjugate_gradients
from separatrix.solvers.monitor import Monitor

MOST_PARAMETERS_TO_FACTOR = 3_000  # The cost is cubic. With no ridge it must be paid at any size.
# Past this condition number the factor gives few digits, so it only preconditions a short solve.
MOST_CONDITION_TO_SOLVE = 1e11
REFINING_FORCING, REFINING_CG_STEPS = 1e-3, 30
LEAST_CG_STEPS, MOST_CG_STEPS = 10, 400  # A solve that needs the most calls for a better Hessian.
MOST_CUSHIONED_CG_STEPS = 80  # Those solves only get longer as the cushion fades.
LONG_STEP, SHORT_STEP = 0.7, 0.35  # Step sizes that show a good and a poor quadratic model.
CG_GROWTH, CG_SHRINKAGE = 2, 0.7  # Of the limit on steps, after each of those.


class Fidelity(IntEnum):
    """A ladder, climbed whenever progress stalls. Only a subclass starts below `PRODUCTS`."""

    FLOAT32 = 0  # Values and gradients in float32 too, until the end.
    SAMPLED = 1  # Products from a sample of the rows.
    PRODUCTS = 2  # Exact products, approximate preconditioner.
    FULL = 3  # The full Hessian, factored.


class NewtonSystem(NamedTuple):
    product: Operator  # By the loss's Hessian, without the ridge.
    precondition: Operator
    inverse: PartialInverse | None = None  # Of the full Hessian with the ridge, if it was formed.
    dtype: Any = np.float64


class NewtonStep(NamedTuple):
    direction: Array
    decrement: float  # ∇fᵀH⁻¹∇f, the square of Newton's decrement.
    condition: float  # Of the full Hessian; infinite if that was not formed.


class Hessians:
    """Supplies Newton steps. It outlives one fit, so a path keeps what it has learned."""

    def __init__(self, loss: Objective[Any], size: int, polishes: bool) -> None:
        """For `size` parameters. To polish is to factor at each step, down to the last digits."""
        self.loss, self.size, self.polishes = loss, size, polishes
        self.fidelity = Fidelity.FULL if polishes else Fidelity.PRODUCTS
        self.cushion = 0.0  # Above zero, the Hessian is too large for its decrement to be a proof.
        self._cg_steps = LEAST_CG_STEPS

    def system(self, point: Any, ridge: Ridge) -> NewtonSystem:
        """The equations at this point, at the present fidelity."""
        hessian = self.loss.hessian(point)
        if self.fidelity < Fidelity.FULL:
            return NewtonSystem(hessian.product, hessian.preconditioner(ridge))
        copies = point.theta.size // len(point.theta)
        matrix, kept = hessian.full(), np.tile(ridge.kept, copies)
        matrix[np.diag_indices_from(matrix)] += np.tile(ridge.curvature, copies)
        inverse = PartialInverse.of(matrix[np.ix_(kept, kept)], kept)
        return NewtonSystem(hessian.product, inverse, inverse)

    def float32_loss(self) -> Objective[Any]:
        """The loss to use at the fidelity `FLOAT32`."""
        return self.loss

    def suits_float32(self, point: Any) -> bool:
        return False

    def note_products(self, count: int) -> None:
        """A solve took this many. That tells a subclass how its preconditioner is wearing."""

    def note_move(self, t: float, decrement: float, value: float, ridge: Ridge) -> None:
        """Where the line search cuts steps short, solving for them more exactly is wasted."""
        if t > LONG_STEP:
            self._cg_steps = min(CG_GROWTH * self._cg_steps, MOST_CG_STEPS)
        elif t < SHORT_STEP:
            self._cg_steps = max(int(CG_SHRINKAGE * self._cg_steps), LEAST_CG_STEPS)

    def climb(self, ridge: Ridge) -> bool:
        """Go up one fidelity, if there is one that this size affords."""
        may_factor = self.size <= MOST_PARAMETERS_TO_FACTOR or not ridge.is_strongly_convex
        if self.fidelity >= (Fidelity.FULL if may_factor else Fidelity.PRODUCTS):
            return False
        self.fidelity = Fidelity(self.fidelity + 1)
        return True

    def step(
        self, point: Any, gradient: Array, ridge: Ridge, forcing: float, monitor: Monitor
    ) -> NewtonStep:
        system = self.system(point, ridge)
        condition = np.inf if system.inverse is None else system.inverse.condition
        if system.inverse is not None and condition < MOST_CONDITION_TO_SOLVE:
            direction = system.inverse(-gradient)
        else:
            if system.inverse is None:
                most_steps = max(self._cg_steps, monitor.iterations)
            else:
                forcing, most_steps = min(forcing, REFINING_FORCING), REFINING_CG_STEPS
            direction, count = _by_conjugate_gradients(
                system, ridge, gradient, forcing, most_steps, lambda: monitor.out_of_time
            )
            self.note_products(count)
            if count >= (MOST_CUSHIONED_CG_STEPS if self.cushion else MOST_CG_STEPS):
                self.climb(ridge)
        return NewtonStep(direction, -float(np.vdot(gradient, direction)), condition)


def _by_conjugate_gradients(
    system: NewtonSystem,
    ridge: Ridge,
    gradient: Array,
    forcing: float,
    most_steps: int,
    stop: Callable[[], bool],
) -> tuple[Array, int]:
    """The direction, and the number of products that it took."""

    def product(V: Array) -> Array:
        image = ridge.gradient(V)
        image += system.product(V)
        return image

    scale = max(float(gradient.max()), -float(gradient.min()), 1e-300)  # Into float32's range.
    b = np.divide(gradient, -scale, out=np.empty(gradient.shape, system.dtype))
    x, count = conjugate_gradients(product, system.precondition, b, forcing, most_steps, stop)
    return np.multiply(x, scale, dtype=float), count
