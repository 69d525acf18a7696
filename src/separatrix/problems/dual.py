"""The dual that SMO solves, in LIBSVM's general form, with β = yα.

maximise  linear·β − βᵀKβ/2   subject to   low ≤ β ≤ high,   with each group keeping its Σβ
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from separatrix.certificate import Array
from separatrix.forking import cached_property
from separatrix.native import smo


class Optimality(NamedTuple):
    """The KKT conditions at one β, where g = linear − Kβ."""

    intercepts: smo.Intercepts  # For each group.
    residuals: Array  # g, less the point's intercept.
    top: float  # The greatest residual of a point that can rise,
    bottom: float  # and the least of one that can fall.
    violation: float  # The most by which those cross within a group.
    margin: float  # The unit of g: 1 for a C-SVM, and ρ for a ν-SVM.


@dataclass(frozen=True)
class Dual:
    linear: Array
    low: Array
    high: Array
    start: Array  # Feasible. It gives each group its sum.
    group_starts: Array  # Each group is a run of the points. The last entry is their number.

    @classmethod
    def of_svm(cls, y: Array, upper: Array) -> Self:
        """The C-SVM's, with 0 ≤ α ≤ upper."""
        low, high = np.where(y > 0, 0.0, -upper), np.where(y > 0, upper, 0.0)
        return cls(y, low, high, np.zeros(len(y)), np.array([0, len(y)], np.int64))

    @classmethod
    def of_nu(cls, y: Array, upper: Array, nu: float) -> Self:
        """The ν-SVM's, for one class or two, each in one run. They share ν·Σ upper equally."""
        starts = np.array([0, *(np.flatnonzero(np.diff(y)) + 1), len(y)], np.int64)
        runs = np.split(upper, starts[1:-1])
        share = min(nu * upper.sum() / len(runs), *(run.sum() for run in runs))
        alpha = np.concatenate([np.clip(share - (np.cumsum(run) - run), 0, run) for run in runs])
        box = cls.of_svm(y, upper)
        return cls(np.zeros(len(y)), box.low, box.high, y * alpha, starts)

    def __getitem__(self, points: Array) -> "Dual":
        """On some points, in rising order."""
        starts = np.searchsorted(points, self.group_starts).astype(np.int64)
        return Dual(
            self.linear[points], self.low[points], self.high[points], self.start[points], starts
        )

    @cached_property
    def groups(self) -> Array:
        """Each point's."""
        return np.repeat(np.arange(len(self.group_starts) - 1), np.diff(self.group_starts))

    @cached_property
    def linear_size(self) -> float:
        return float(abs(self.linear).max(initial=0))

    @property
    def is_hard(self) -> bool:
        return bool(np.isinf(self.high[0] - self.low[0]))

    def is_free(self, beta: Array) -> Array:
        return (beta > self.low) & (beta < self.high)

    def optimality(self, beta: Array, g: Array) -> Optimality:
        b = smo.intercepts(self, beta, g)
        residuals = g - (b.value[0] if len(b.value) == 1 else b.value[self.groups])
        top, bottom = (b.least - b.value).max(), (b.greatest - b.value).min()
        violation, margin = (b.least - b.greatest).max(), self.linear_size
        if not margin:
            margin = abs(float(beta @ (residuals - g)) / abs(beta).sum())
        return Optimality(b, residuals, top, bottom, violation, margin)

    def near(self, beta: Array, residuals: Array, top: float, bottom: float) -> Array:
        """The points that would move if the intercepts shifted by something in [bottom, top]."""
        may_rise = (beta > self.low) | (residuals >= bottom)
        return np.flatnonzero(may_rise & ((beta < self.high) | (residuals <= top)))

    def gap(self, beta: Array, residuals: Array, value: float, pad: float = 0.0) -> float:
        """The duality gap, where the dual has this value and each g may be wrong by `pad`."""
        if not self.is_hard:
            up, down = (self.high - beta) * (residuals + pad), (self.low - beta) * (residuals - pad)
            return float(np.maximum(np.maximum(up, down), 0).sum())
        worst = max(float(np.where(self.high > 0, residuals, -residuals).max()) + pad, 0.0)
        half_square = value - float(beta @ residuals)
        return half_square / (1 - worst) ** 2 - value if worst < 1 else np.inf
