"""Two number systems for the same formulas: float64, and balls that enclose the true value.

Balls are NumPy arrays of Arb numbers, so `np.exp`, `np.log1p` and `@` work on both.
"""

import time
from typing import Any

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.check import intervals
from separatrix.check.intervals import UNDERFLOW, Intervals, rounding

# FLINT heeds neither the clock nor Ctrl-C within a product, so it gets strips of rows.
STRIP_WORK, LEAST_STRIP = 20_000_000, 512


class Refuted(Exception):
    """The evidence does not have the form that the claim needs."""


def require(holds: Any, otherwise: str) -> None:
    if not np.all(holds):
        raise Refuted(otherwise)


def dense(X: Matrix) -> Array:
    return X if isinstance(X, np.ndarray) else X.toarray()


class Floats:
    """A check that `is_hurried` leaves out costly bounds that could only sharpen another."""

    tight, blur, is_hurried = False, 0.0, False

    def __init__(self, is_hurried: bool = False) -> None:
        self.is_hurried = is_hurried

    def lift(self, values: Any, radius: Any = 0.0) -> Any:
        return np.asarray(values, dtype=float)

    def upper(self, values: Any) -> Any:
        return np.asarray(values, dtype=float)

    def lower(self, values: Any) -> Any:
        return -self.upper(-values)

    def product(self, X: Matrix, V: Array) -> Array:
        """X·V for a float64 matrix X and a matrix V in this number system."""
        return X @ V

    def coarse(self, values: Array) -> Any:
        """The same numbers, in the quickest form that can be added and multiplied."""
        return values

    def fine(self, values: Any) -> Array:
        """The way back from `coarse`."""
        return values

    def gram(self, X: Array, factors: Any) -> Array:
        """Xᵀ·diag(factors)·X, for dense rows. The factors may be coarse."""
        return self.product(X.T, factors[:, None] * self.lift(X, self.blur * abs(X)))

    def quadratic_forms(self, X: Array, A: Array) -> Any:
        """xᵀAx for each of the dense rows, as coarse numbers."""
        rows = self.lift(X, self.blur * abs(X)) if self.blur else X
        return (self.product(X, A) * rows).sum(axis=1)

    def solve(self, A: Array, b: Array, is_guess: bool = False) -> Array:
        """With `is_guess`, the answer need not enclose the true one, and comes sooner."""
        scale = np.sqrt(np.diag(A))
        return (np.linalg.solve(A / scale / scale[:, None], (b.T / scale).T).T / scale).T


class Balls(Floats):
    """With `tight`, products run in balls too; otherwise in float64 with an error bound.

    `blur` is the relative error of the rows themselves, which is zero unless they were scaled.
    Past `deadline`, on the clock of `time.perf_counter`, it raises `TimeoutError`.
    """

    def __init__(self, tight: bool, blur: float = 0.0, deadline: float = np.inf) -> None:
        import flint

        self.tight, self.blur, self.deadline = tight, blur, deadline
        self._flint = flint

    def _require_time(self) -> None:
        if time.perf_counter() > self.deadline:
            raise TimeoutError("The check in high precision ran out of time.")

    def lift(self, values: Any, radius: Any = 0.0) -> Any:
        self._require_time()
        make = np.frompyfunc(self._flint.arb, 2, 1)
        return make(np.asarray(values, dtype=float), np.asarray(radius, dtype=float))

    def upper(self, values: Any) -> Any:
        def round_up(value: Any) -> float:
            bound = self._flint.arb(value).upper()
            nearest = float(bound)
            return nearest if nearest >= bound else float(np.nextafter(nearest, np.inf))

        return np.asarray(np.frompyfunc(round_up, 1, 1)(values), dtype=float)

    def product(self, X: Matrix, V: Array) -> Array:
        if self.tight and not self.blur:
            return self._tight_product(X, V)
        parts, unit = self._intervals(V), rounding(X.shape[1])
        middle, spread = parts.middle, parts.radius
        error = self.blur * (abs(middle) + spread)
        error += 0.0 if self.tight else spread + unit * abs(middle)
        radius = (abs(X) @ error) * (1 + unit) + UNDERFLOW
        if self.tight:
            return self._tight_product(X, V) + self.lift(0.0, radius)
        return self.lift(X @ middle, radius)

    def _intervals(self, values: Any) -> Intervals:
        if isinstance(values, Intervals):
            return values
        self._require_time()
        arb, middle = self._flint.arb, values.astype(float)
        rest = np.frompyfunc(arb.abs_upper, 1, 1)(np.frompyfunc(arb, 1, 1)(values) - middle)
        return Intervals(middle, rest.astype(float) * (1 + rounding(0)) + UNDERFLOW * (rest != 0))

    def loose(self) -> "Balls":
        return Balls(False, self.blur, self.deadline)

    def coarse(self, values: Array) -> Any:
        return values if self.tight else self._intervals(values)

    def fine(self, values: Any) -> Array:
        return values if self.tight else self.lift(values.middle, values.radius)

    def gram(self, X: Array, factors: Any) -> Array:
        if self.tight:
            return super().gram(X, factors)
        return self.fine(intervals.gram(X, self._intervals(factors), self.blur))

    def quadratic_forms(self, X: Array, A: Array) -> Any:
        if self.tight:
            return super().quadratic_forms(X, A)
        return intervals.quadratic_forms(X, self._intervals(A), self.blur)

    def _tight_product(self, X: Matrix, V: Array) -> Array:
        if isinstance(X, np.ndarray):
            matrix, entries = self._flint.arb_mat, []
            right = matrix(*V.shape, V.ravel().tolist())
            step = max(STRIP_WORK // max(V.size, 1), LEAST_STRIP)
            for strip in (X[start : start + step] for start in range(0, len(X), step)):
                self._require_time()
                entries += (matrix(*strip.shape, strip.ravel().tolist()) * right).entries()
            return np.array(entries, dtype=object).reshape(len(X), V.shape[1])
        cells = X.tocoo()
        total = self.lift(np.zeros((X.shape[0], V.shape[1])))
        np.add.at(total, cells.row, cells.data[:, None] * V[cells.col])
        return total

    def solve(self, A: Array, b: Array, is_guess: bool = False) -> Array:
        if not self.tight:
            sides = self._intervals(A), self._intervals(b.reshape(len(b), -1))
            return self.fine(intervals.solve(*sides)).reshape(b.shape)
        self._require_time()
        left, right = (self._flint.arb_mat(M.reshape(len(b), -1).tolist()) for M in (A, b))
        solution = left.solve(right, nonstop=True, algorithm="approx" if is_guess else None)
        return np.array(solution.entries(), dtype=object).reshape(b.shape)
