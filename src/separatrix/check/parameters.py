"""What the checker is told of a model: the numbers that it predicts with."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from separatrix.basis import Basis
from separatrix.certificate import Array, Kernel, Matrix
from separatrix.check.arithmetic import Floats
from separatrix.check.intervals import UNDERFLOW, UNIT_ROUNDOFF


@dataclass(frozen=True)
class Plane:
    """Class `positive` against `negative`, or against all others if that is None."""

    positive: int
    negative: int | None
    rows: Array  # Row numbers of the support vectors.
    dual_coef: Array  # y·α
    vectors: Matrix = None  # Under a kernel.


@dataclass(frozen=True)
class Parameters:
    """With `scale`, the problem is about (x − centre) / scale, and the rows come in that form."""

    n_classes: int
    n_features: int
    coef: Array | None = None
    intercept: Array = field(default_factory=lambda: np.zeros(0))
    kernel: Kernel = field(default_factory=Kernel)
    planes: Callable[[], Iterable[Plane]] = tuple
    products: int = 1  # Of a row with a vector, to find all of its scores that count.
    centre: Array | None = None
    scale: Array | None = None
    basis: Basis | None = None  # Then `coef` is for its features, and not for the columns.

    def theta(self, ar: Floats) -> Array:
        """[W b] in the problem's units. The intercept is summed exactly, since it may cancel."""
        assert self.coef is not None
        if self.centre is None:
            return ar.lift(np.column_stack([self.coef, self.intercept]))
        used = np.flatnonzero(self.centre)
        rational: Any = np.frompyfunc(Fraction, 1, 1)
        exact = rational(self.coef[:, used]) @ rational(self.centre[used])
        b = (exact + rational(self.intercept)).astype(float)
        radius = 2 * UNIT_ROUNDOFF * abs(b) + UNDERFLOW * (b != 0)
        return np.column_stack([ar.lift(self.coef) * self.scale, ar.lift(b, radius)])
