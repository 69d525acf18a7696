"""What Newton's method asks of a smooth convex loss L(θ).

The loss chooses θ's layout: a vector or a table. A `Ridge` has one entry for each row of θ, and
takes any intercepts or thresholds to come last.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

from separatrix.certificate import Array
from separatrix.problems.penalties import Ridge


class Evaluation(Protocol):
    """The loss at one θ. A loss adds whatever its gradient and Hessian can reuse."""

    @property
    def theta(self) -> Array: ...

    @property
    def loss(self) -> float: ...


E = TypeVar("E", bound=Evaluation)
E_co = TypeVar("E_co", bound=Evaluation, covariant=True)


class Probe(NamedTuple):
    """A function at one step size along a line. Outside its domain, both numbers are infinite."""

    value: float
    slope: float
    state: Any = None  # Work that need not be repeated if this step size is accepted.


class Line(Protocol[E_co]):
    """The loss at θ + t·step."""

    def probe(self, t: float) -> Probe: ...

    def accept(self, t: float, state: Any) -> E_co:
        """The point at t. This may use up the line, and the point that it began at."""

    def is_short(self) -> bool:
        """Whether the Hessian changes so little up to t = 1 that the decrement bounds the gap."""


class Hessian(Protocol):
    """The Hessian H of the loss at one point."""

    def product(self, V: Array) -> Array:
        """HV, where V has θ's shape."""

    def preconditioner(self, ridge: Ridge) -> Callable[[Array], Array]:
        """A cheap approximation of (H + ridge)⁻¹, which is zero outside `ridge.kept`."""

    def full(self) -> Array:
        """H as a new square matrix, in the order of `theta.T.ravel()`."""


class Noise(NamedTuple):
    """Generous guesses at how far the checker's numbers may be from ours."""

    value: float
    gradient: Array  # One bound for each row of θ.


class Objective(Protocol[E]):
    """With `uses_up`, a method may free the point's tables: all but its θ and its loss."""

    def at(self, theta: Array) -> E: ...

    def gradient(self, point: E) -> Array:
        """A new float64 array in θ's shape."""

    def line(self, point: E, step: Array, uses_up: bool = False) -> Line[E]: ...

    def hessian(self, point: E) -> Hessian: ...

    def solve_intercepts(self, point: E, uses_up: bool = False) -> E:
        """Minimise over the intercepts alone. Only then does the gradient bound the gap."""

    def noise(self, point: E, free_intercept: bool) -> Noise: ...
