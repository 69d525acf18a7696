"""The penalty g(θ) = Σ ridge_j·‖θ_j‖²/2 + lasso_j·‖θ_j‖₁, over the rows θ_j of θ.

θ has one row a column of X, and the intercept last. Solvers know a penalty only by its methods.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from separatrix.certificate import Array, Intercept, LogisticClaim


def _row_squares(A: Array) -> Array:
    return np.einsum("ij,ij->i", A, A)


@dataclass(frozen=True)
class Penalty:
    ridge: Array  # The curvature of the smooth part.
    lasso: Array
    kept: Array  # The other rows of θ stay at zero.

    @classmethod
    def elastic_net(cls, width: int, ridge: float, lasso: float, intercept: Intercept) -> "Penalty":
        factors, kept = np.ones(width), np.ones(width, dtype=bool)
        factors[-1], kept[-1] = intercept == "penalized", intercept != "none"
        return cls(ridge * factors, lasso * factors, kept)

    @cached_property
    def is_smooth(self) -> bool:
        return not self.lasso.any()

    @cached_property
    def free_intercept(self) -> bool:
        return bool(self.kept[-1] and not self.ridge[-1] and not self.lasso[-1])

    @cached_property
    def _flat(self) -> Array:
        """The rows without a ridge, whose gradient a dual point must bound, the intercept aside."""
        return self.kept & (self.ridge == 0) & np.append(self.kept[:-1], not self.free_intercept)

    @cached_property
    def is_strongly_convex(self) -> bool:
        return not self._flat.any() and bool(self.ridge.any())

    @cached_property
    def _softness(self) -> Array:
        return self.kept / np.where(self.ridge > 0, 2 * self.ridge, np.inf)

    def value(self, theta: Array) -> float:
        kinked = 0.0 if self.is_smooth else float((self.lasso @ abs(theta)).sum())
        return float(self.ridge @ _row_squares(theta)) / 2 + kinked

    def pull(self, theta: Array) -> Array:
        """The gradient of the smooth part."""
        return self.ridge.astype(theta.dtype, copy=False)[:, None] * theta

    def prox(self, V: Array) -> Array:
        """The proximal map of the part that is not smooth."""
        return V - np.clip(V, -self.lasso[:, None], self.lasso[:, None])

    def gap(self, gradient: Array) -> float:
        """The duality gap that a smooth objective's gradient gives."""
        return float(self._softness @ _row_squares(gradient)) if self.is_strongly_convex else np.inf

    def dual(self, entropy: float, gradient: Array) -> float:
        """The dual value of probabilities with this entropy and this gradient of the loss."""
        share, excess = 1.0, self.prox(gradient)
        if (beyond := np.flatnonzero(self._flat & excess.any(axis=1))).size:
            share = float((self.lasso[beyond] / abs(gradient[beyond]).max(axis=1)).min())
        conjugate = float(self._softness @ _row_squares(excess)) if self.ridge.any() else 0.0
        return max(share * entropy - conjugate, 0.0)

    def on(self, rows: Array) -> "Penalty":
        """The penalty on single coefficients from these rows."""
        return Penalty(self.ridge[rows], self.lasso[rows], self.kept[rows])

    def change(self, start: Array, step: Array) -> float:
        """g(start + step) − g(start) without cancellation, for single coefficients."""
        smooth = self.ridge @ (step * (start + step / 2))
        return float(smooth + self.lasso @ (abs(start + step) - abs(start)))

    def claim(self, dual_point: Array, aliases: Array | None = None) -> LogisticClaim:
        held: Intercept = "penalized" if self.kept[-1] else "none"
        terms = float(self.ridge[0]), float(self.lasso[0])
        return LogisticClaim(*terms, "free" if self.free_intercept else held, dual_point, aliases)
