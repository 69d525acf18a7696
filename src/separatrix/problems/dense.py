"""Unpenalised losses of few parameters γ, on dense rows whose columns have been made orthonormal.

Each row has a few predictors, which are linear in γ. Its residuals are the loss's slopes in them,
for a weight of 1. Tables of either have one column for each row of the data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from separatrix.certificate import Array
from separatrix.problems.likelihood import Value
from separatrix.problems.objective import Noise, Probe
from separatrix.problems.penalties import Ridge

SHORT = 0.5  # A reach. Under separation each Newton step has one of about 1, however late.
VALUE_ROUNDING = 1e-13  # Relative, in a sum over the rows.


class DenseLoss(Protocol):
    """What profiles, sandwiches and diagnostics ask of a likelihood."""

    @property
    def size(self) -> int: ...

    @property
    def columns(self) -> Array:
        """One row a column."""

    @property
    def weights(self) -> Array: ...

    @property
    def is_firth(self) -> bool: ...

    def at(self, gamma: Array) -> Value:
        """Outside the loss's domain, the value is infinite."""

    def information(self, point: Value) -> Array: ...

    def moves(self, step: Array) -> Array:
        """The change in the predictors along a step in γ."""

    def scores(self, slopes: Array, rows: Any) -> Array:
        """The transpose of `moves`: from these rows' slopes to a gradient for each."""

    def curvature(self, point: Value, moves: Array) -> Array:
        """The change in the residuals, to first order, as the predictors move."""


class ConvexLoss(DenseLoss, Protocol):
    def reach(self, step: Array) -> float:
        """The most that a step changes a margin, or the difference of two scores in a set."""


class _Point(NamedTuple):
    theta: Array
    loss: float
    value: Value


@dataclass(frozen=True)
class _Hessian:
    matrix: Array

    def product(self, V: Array) -> Array:
        return self.matrix @ V

    def preconditioner(self, ridge: Ridge) -> Callable[[Array], Array]:
        inverse = ridge.kept / (self.matrix.diagonal() + ridge.curvature)
        return lambda residual: inverse * residual

    def full(self) -> Array:
        return self.matrix.copy()


@dataclass(frozen=True)
class _Line:
    objective: "DenseObjective"
    start: Array
    step: Array

    def probe(self, t: float) -> Probe:
        point = self.objective.at(self.start + t * self.step)
        slope = float(point.value.gradient @ self.step) if np.isfinite(point.loss) else np.inf
        return Probe(point.loss, slope, point)

    def accept(self, t: float, state: _Point) -> _Point:
        return state

    def is_short(self) -> bool:
        return self.objective.loss.reach(self.step) < SHORT


@dataclass
class DenseObjective:
    """A convex loss as Newton's method takes it. No parameter counts as an intercept."""

    loss: ConvexLoss
    least_curvature: float = 0.0  # The least eigenvalue of the latest Hessian.

    def at(self, theta: Array) -> _Point:
        value = self.loss.at(theta)
        return _Point(theta, value.loss, value)

    def gradient(self, point: _Point) -> Array:
        return point.value.gradient.copy()

    def line(self, point: _Point, step: Array, uses_up: bool = False) -> _Line:
        return _Line(self, point.theta, step)

    def hessian(self, point: _Point) -> _Hessian:
        information = self.loss.information(point.value)
        self.least_curvature = float(np.linalg.eigvalsh(information)[0])
        return _Hessian(information)

    def solve_intercepts(self, point: _Point, uses_up: bool = False) -> _Point:
        return point

    def noise(self, point: _Point, free_intercept: bool) -> Noise:
        scale = np.sqrt(self.loss.weights.sum())
        return Noise(VALUE_ROUNDING * point.loss, np.full(self.loss.size, VALUE_ROUNDING * scale))


def sigmoid(x: Array) -> Array:
    small = np.exp(-abs(x))
    return np.where(x < 0, small, 1.0) / (1 + small)


def weighted_gram(columns: Array, factors: Array) -> Array:
    """Σ factor·xxᵀ, a few rows at a time so that their copy stays in cache."""
    roots, total = np.sqrt(factors), np.zeros((len(columns),) * 2)
    roots[roots < 1e-100] = 0  # Subnormal products are slow.
    stride = max((1 << 16) // max(len(columns), 1), 256)
    for start in range(0, len(roots), stride):
        scaled = columns[:, start : start + stride] * roots[start : start + stride]
        total += np.dot(scaled, scaled.T)
    return total
