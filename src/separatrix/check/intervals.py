"""Arrays of float64 midpoints and radii. They enclose as balls do, at the speed of NumPy."""

from dataclasses import dataclass
from math import isqrt
from typing import Any

import numpy as np

from separatrix.certificate import Array

UNIT_ROUNDOFF = 2.0**-53
UNDERFLOW = 1e-300
LEAST_STRIP = 128


def rounding(terms: Any) -> Any:
    """Bounds the error of a dot product relative to Σ|term|, in any order of summation.

    Twice the usual n·u, which also covers the rounding of the bound itself.
    """
    return 2 * (terms + 4) * UNIT_ROUNDOFF


@dataclass(frozen=True)
class Intervals:
    middle: Array
    radius: Array

    @property
    def size(self) -> Array:
        return abs(self.middle) + self.radius

    def __getitem__(self, key: Any) -> "Intervals":
        return Intervals(self.middle[key], self.radius[key])

    def __neg__(self) -> "Intervals":
        return Intervals(-self.middle, self.radius)

    def __add__(self, other: "Intervals") -> "Intervals":
        return _rounded(self.middle + other.middle, self.radius + other.radius)

    def __mul__(self, other: "Intervals") -> "Intervals":
        radius = abs(self.middle) * other.radius + self.radius * other.size
        return _rounded(self.middle * other.middle, radius)

    def row_error(self, terms: int, blur: float) -> Array:
        """Each entry's part of the error in a sum of so many products with two entries of a row."""
        return self.radius + (rounding(terms) + 3 * blur) * self.size + UNDERFLOW


def _rounded(middle: Array, radius: Array) -> Intervals:
    return Intervals(middle, radius + rounding(1) * (abs(middle) + radius) + UNDERFLOW)


def gram(X: Array, factors: Intervals, blur: float) -> Intervals:
    """Xᵀ·diag(factors)·X, where `blur` is the relative error of X."""
    strip = max(LEAST_STRIP, X.shape[1], isqrt(len(X)))  # Sums of sums have a smaller bound.
    parts = [slice(start, start + strip) for start in range(0, len(X), strip)]
    middle = np.zeros((X.shape[1], X.shape[1]))
    for part in parts:
        middle += X[part].T @ (factors.middle[part, None] * X[part])
    error = factors.row_error(min(strip, len(X)) + len(parts) + 2, blur)
    radius = abs(X).T @ (error[:, None] * abs(X) + UNDERFLOW)
    return Intervals(middle, radius * (1 + rounding(len(X) + 2)) + UNDERFLOW)


def quadratic_forms(X: Array, A: Intervals, blur: float) -> Intervals:
    """xᵀAx for each row."""
    terms = 2 * X.shape[1] + 2
    radius = ((abs(X) @ A.row_error(terms, blur) + UNDERFLOW) * abs(X)).sum(axis=1)
    return Intervals(((X @ A.middle) * X).sum(axis=1), radius * (1 + rounding(terms)) + UNDERFLOW)


def solve(A: Intervals, B: Intervals) -> Intervals:
    """A⁻¹B, or NaN unless every matrix in A is surely invertible.

    For any R and x, the error e = A⁻¹b − x equals R·(b − Ax) + (I − RA)·e.
    """
    unit, unknown = rounding(len(A.middle) + 2), np.full(B.middle.shape, np.nan)
    powers = np.ldexp(1.0, -(np.frexp(A.middle.diagonal())[1] // 2))[:, None]
    scale = Intervals(powers, np.zeros(powers.shape))
    A, B = A * (scale * Intervals(powers.T, scale.radius.T)), B * scale
    try:
        R = np.linalg.inv(A.middle)
    except np.linalg.LinAlgError:
        return Intervals(unknown, unknown)
    error = A.radius + unit * A.size
    defect = abs(np.eye(len(R)) - R @ A.middle).sum(axis=1) + abs(R) @ error.sum(axis=1)
    defect = defect * (1 + 2 * unit) + UNDERFLOW
    if not (defect < 0.5).all():
        return Intervals(unknown, unknown)
    x = R @ B.middle
    residual = abs(B.middle - A.middle @ x) + B.radius + error @ abs(x) + UNDERFLOW
    first = abs(R) @ residual * (1 + 2 * unit) + UNDERFLOW
    return Intervals(x, first + 2 * defect[:, None] * first.max(axis=0, initial=0)) * scale
