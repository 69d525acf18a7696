"""What Newton's methods ask of a smooth loss. θ has shape (d + 1, scores)."""

from dataclasses import dataclass
from typing import Any, Protocol

from separatrix.certificate import Array
from separatrix.data.blocks import Beside
from separatrix.data.dataset import Dataset
from separatrix.problems.curvature import Curvature


@dataclass(frozen=True)
class Point:
    theta: Array
    scores: Beside
    residuals: Beside
    loss: float
    surplus: Array  # Σ w (p − y): the intercept's gradient.
    curvature: Array  # Σ w p (1 − p), for each score.


class Line(Protocol):
    """The loss at θ + t·step."""

    @property
    def step(self) -> Array: ...

    def probe(self, t: float) -> tuple[float, float, tuple[Any, ...]]:
        """The loss and its slope at t, and what `accept` needs to move there."""

    def accept(self, t: float, probed: tuple[Any, ...]) -> Point:
        """The point at t. This uses up the line, and the scores of the point that it began at."""

    def spread(self) -> float:
        """The most that a full step moves two scores of one row apart."""


class Objective(Protocol):
    @property
    def data(self) -> Dataset: ...

    @property
    def n_scores(self) -> int: ...

    def at(self, theta: Array) -> Point: ...

    def gradient(self, point: Point) -> Array: ...

    def curvature(self, point: Point) -> Curvature: ...

    def line(self, point: Point, step: Array) -> Line: ...

    def in_single(self) -> "Objective":
        """The same loss on a float32 copy of the rows."""

    def balance(self, point: Point, uses_up: bool = False) -> Point:
        """Solve for the intercept alone. With `uses_up`, the given point may lose its tables."""

    def noise(self, point: Point, free_intercept: bool) -> tuple[float, Array]:
        """Generous guesses at how far the checker's values, and its gradient, may be from ours."""
