"""Penalties on θ, which has one row a column of X and the intercept last."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from separatrix.certificate import PLAIN, Array, ColumnTerms, Intercept, LogisticClaim, kept_columns
from separatrix.forking import cached_property


def _row_squares(A: Array) -> Array:
    rows = A.reshape(len(A), -1)
    return np.einsum("ij,ij->i", rows, rows)


@dataclass(frozen=True)
class Ridge:
    """g(θ) = Σ curvature_j·‖θ_j‖²/2: all that Newton's method knows of a penalty.

    θ_j is a row of a table, or an entry of a vector.
    """

    curvature: Array
    kept: Array  # The other rows of θ stay at zero.
    n_intercepts: int = 1  # The last rows, which the loss can solve for. Thresholds count.

    @cached_property
    def _is_unpenalized(self) -> Array:
        return self.kept & (self.curvature == 0)

    @cached_property
    def free_intercept(self) -> bool:
        return bool(self._is_unpenalized[len(self.kept) - self.n_intercepts :].any())

    @cached_property
    def is_strongly_convex(self) -> bool:
        """Once any free intercepts have been solved for."""
        is_flat = self._is_unpenalized[: len(self.kept) - self.n_intercepts]
        return not is_flat.any() and bool(self.curvature.any())

    @cached_property
    def _half_inverse(self) -> Array:
        return self.kept / np.where(self.curvature > 0, 2 * self.curvature, np.inf)

    def value(self, theta: Array) -> float:
        return float(self.curvature @ _row_squares(theta)) / 2

    def gradient(self, theta: Array) -> Array:
        return (self.curvature.astype(theta.dtype, copy=False) * theta.T).T

    def gap(self, gradient: Array) -> float:
        """The duality gap that the objective's gradient gives."""
        if not self.is_strongly_convex:
            return np.inf
        return float(self._half_inverse @ _row_squares(gradient))


@dataclass(frozen=True)
class Penalty:
    """The penalty of a `LogisticClaim`. Each of its arrays has one entry a row of θ."""

    width: int
    ridge: float
    lasso: float
    intercept: Intercept
    terms: ColumnTerms = PLAIN
    aliases: Array | None = None

    def _filled(self, values: Array | None, default: float) -> Array:
        return np.full(self.width, default) if values is None else np.append(values, default)

    @cached_property
    def factors(self) -> Array:
        factors = self._filled(self.terms.factors, 1.0)
        factors[-1] = self.intercept == "penalized"
        return factors

    @cached_property
    def scale(self) -> Array:
        return self._filled(self.terms.scale, 1.0)

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        return self._filled(self.terms.lower, -np.inf), self._filled(self.terms.upper, np.inf)

    @cached_property
    def groups(self) -> Array | None:
        groups = self.terms.groups
        return None if groups is None else np.append(groups, groups.max() + 1)

    @cached_property
    def kept(self) -> Array:
        return kept_columns(self.width - 1, self.aliases, self.intercept != "none")

    @property
    def is_absent(self) -> bool:
        return not (self.ridge or self.lasso)

    @property
    def is_smooth(self) -> bool:
        """Whether it is a ridge on every column, or nothing at all."""
        is_even = self.is_absent or self.terms.factors is None or self.terms.factors.all()
        return bool(is_even and not self.lasso and self.terms.lower is None)

    def open_sides(self) -> Array:
        """For each column, how many ways its coefficient can grow without cost or bound."""
        lower, upper = self.bounds
        sides = np.isinf(lower).astype(int) + np.isinf(upper)
        return (sides * (self.is_absent | (self.factors == 0)))[:-1]

    def balanced(self, theta: Array) -> Array:
        """θ with each row shifted, alike in all classes, to where its penalty is least.

        No probability changes. The shift is a median (Li and Osher, 2009), or for groups a mean.
        """
        k, shift = theta.shape[1], theta.mean(axis=1, keepdims=True)
        if self.groups is None and self.lasso:
            kink = self.lasso / np.maximum(self.ridge * self.scale, 1e-200 * self.lasso)
            steps = shift + np.outer(kink, np.arange(-k, k + 1, 2) / k)
            shift = np.median(np.hstack([theta, steps]), axis=1, keepdims=True)
        lower, upper = (side[:, None] for side in self.bounds)
        least, most = (theta - upper).max(1, keepdims=True), (theta - lower).min(1, keepdims=True)
        return np.clip(theta - np.clip(shift, least, most), lower, upper)

    def smooth_part(self) -> Ridge:
        return Ridge(self.ridge * self.factors * self.scale**2, self.kept)

    def times(self, strength: float) -> "Penalty":
        return replace(self, ridge=self.ridge * strength, lasso=self.lasso * strength)

    def claim(self, dual_point: Array, has_offset: bool) -> LogisticClaim:
        sizes = float(self.ridge), float(self.lasso)
        return LogisticClaim(
            *sizes, self.intercept, dual_point, self.aliases, self.terms, has_offset
        )


def _for_columns(name: str, values: Any, d: int, dtype: Any = float) -> Array:
    try:
        array = np.asarray(values, dtype)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must hold one plain value for each column.") from None
    if array.shape != (d,):
        raise ValueError(f"{name} has the shape {array.shape}, but X has {d} columns.")
    return array.copy()


def column_terms(d: int, factors: Any, groups: Any, bounds: Any) -> ColumnTerms:
    """From a user's arguments, or an error that names the fault."""
    lower = upper = None
    if factors is not None:
        factors = _for_columns("penalty_factors", factors, d)
        if not (np.isfinite(factors) & (factors >= 0)).all():
            raise ValueError("Each of penalty_factors must be finite and not negative.")
    if groups is not None:
        labels = _for_columns("feature_groups", groups, d, object).tolist()
        numbers: dict[Any, int] = {}
        groups = np.array([numbers.setdefault(label, len(numbers)) for label in labels])
        firsts = np.unique(groups, return_index=True)[1]
        if factors is not None and (unlike := factors != factors[firsts][groups]).any():
            label = labels[unlike.argmax()]
            raise ValueError(f"penalty_factors must agree within a group, but differ in {label!r}.")
    if bounds is not None:
        if not hasattr(bounds, "__len__") or len(bounds) != 2:
            raise ValueError(f"bounds must be a pair (lower, upper), not {bounds!r}.")
        given = (
            limit if side is None else side
            for side, limit in zip(bounds, (-np.inf, np.inf), strict=True)
        )
        lower, upper = (
            _for_columns("Each of bounds", side if np.ndim(side) else [side] * d, d)
            for side in given
        )
        if not ((lower <= 0) & (upper >= 0)).all():
            raise ValueError("bounds must have lower <= 0 <= upper in every column.")
        if np.isinf(lower).all() and np.isinf(upper).all():
            lower = upper = None
    return ColumnTerms(factors, groups, lower, upper)
