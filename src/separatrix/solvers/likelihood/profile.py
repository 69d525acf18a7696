"""The least value with some combinations of γ held: likelihood ratios, and the limits they give."""

import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from separatrix.certificate import Array
from separatrix.problems.dense import DenseLoss
from separatrix.problems.likelihood import Likelihood, Value
from separatrix.solvers.likelihood.method import complement, inverse_within, minimize
from separatrix.solvers.likelihood.search import search
from separatrix.solvers.monitor import Monitor

TARGET = 1e-12  # The squared decrement. It leaves a statistic more digits than are shown.
MOST_STEPS, MOST_TRIALS = 500, 80  # For one fit, and for one limit. They only stop a runaway.
FAR_ABOVE = 20  # Over the least value. There the information at the optimum is no guide.
FLAT = 1e10  # Where only the data's last digits prevent separation, no rise is seen this far.
CLOSE = 1e-4  # To the height. One more Newton step then gives the limit.


class _Held(NamedTuple):
    basis: Array  # What may still move.
    inverse: Array  # Of the information within it.
    tangents: Array  # How γ tangents each functional.


@dataclass(frozen=True)
class Profile:
    """`best` has the least value, on the span of `basis`. With `may_diverge` it is only a start."""

    likelihood: DenseLoss
    best: Value
    least: float
    basis: Array
    information: Array
    may_diverge: bool = False
    has_rivals: bool = False  # Whether there are other local optima, which a profile may meet.

    def _fit(self, start: Value, basis: Array, inverse: Array | None) -> Value:
        monitor = Monitor(max_iter=MOST_STEPS)
        guess = None if self.may_diverge or start.value > self.least + FAR_ABOVE else inverse
        found = minimize(self.likelihood, start, basis, TARGET, monitor, guess, self.may_diverge)
        if monitor.limit:
            warnings.warn(
                "A profile fit did not converge, so a test or an interval may be wrong.",
                stacklevel=2,
            )
        return found

    def _searched(self, point: Value, basis: Array) -> Value:
        """The same point, unless another local optimum is lower."""
        if not self.has_rivals:
            return point
        assert isinstance(self.likelihood, Likelihood)
        best = search(self.likelihood, point, basis, Monitor()).best
        return point if best is point else self._fit(best, basis, None)

    def _held(self, functionals: Array) -> _Held:
        within = self.basis.T @ (functionals / np.linalg.norm(functionals, axis=0))
        basis = self.basis @ complement(within)
        inverse = inverse_within(self.information, basis)
        direct = self.basis @ np.linalg.pinv(within).T / np.linalg.norm(functionals, axis=0)
        return _Held(basis, inverse, direct - inverse @ self.information @ direct)

    def _start(self, predicted: Array, fallback: Array) -> Value:
        start = self.likelihood.at(predicted)
        if start.value < self.least + FAR_ABOVE:
            return start
        return min(start, self.likelihood.at(fallback), key=lambda point: point.value)

    def ratio(self, functionals: Array) -> float:
        """The likelihood-ratio statistic for these combinations, one a column, all being zero."""
        basis, inverse, tangents = self._held(functionals)
        predicted = self.best.gamma - tangents @ (self.best.gamma @ functionals)
        found = self._fit(self._start(predicted, 0 * predicted), basis, inverse)
        return max(2 * (self._searched(found, basis).value - self.least), 0.0)

    def limit(
        self, functional: Array, side: int, first: float, inside: float, height: float
    ) -> float:
        """Where the profile has risen by height²/2, on this side of a value `inside` that.

        Newton's method on the root of the rise, which is nearly straight, from the trial `first`.
        """
        basis, inverse, tangents = self._held(functional[:, None])
        point, tangent, outside = self.best, tangents[:, 0], side * np.inf
        at, trial = float(point.gamma @ functional), first
        if np.isfinite(inside):
            stride = abs(first - inside)
        else:
            stride = 1 / np.linalg.norm(tangent) * np.sqrt(self.likelihood.weights.sum())
        for _ in range(MOST_TRIALS):
            shortest = functional * (trial / (functional @ functional))
            start = self._start(point.gamma + (trial - at) * tangent, shortest)
            found = self._fit(start, basis, inverse)
            is_close = abs(np.sqrt(max(2 * (found.value - self.least), 0)) - height) < CLOSE
            if is_close and (lower := self._searched(found, basis)) is not found:
                found, outside = lower, side * np.inf  # The bracket was of a higher branch.
            elif not self.may_diverge and trial != at:
                tangent = (found.gamma - point.gamma) / (trial - at)
            point, at, root = found, trial, np.sqrt(max(2 * (found.value - self.least), 1e-300))
            if root < height:
                inside = at
            else:
                outside = at
            trial = at + (height - root) * root / (found.gradient @ tangent or np.nan)
            if abs(root - height) < CLOSE and np.isfinite(trial):
                return float(trial)
            if np.isinf(outside) and abs(found.gamma).max() > FLAT:
                return outside
            if np.isinf(outside - inside):
                way, stride = np.sign(outside if np.isinf(outside) else inside), 2 * stride
                trial = trial if 0 < (trial - at) * way < stride else at + way * stride
            elif not (trial - inside) * (outside - trial) > 0:
                trial = (inside + outside) / 2
        return np.nan
