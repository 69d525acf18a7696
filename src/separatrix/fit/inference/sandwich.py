"""Sandwich errors: robust, clustered, and those of a survey."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from separatrix.certificate import Array
from separatrix.problems.likelihood import Likelihood, Value

# A cluster's scores sum to nearly zero in any direction that it alone determines. Where they would
# show less than this share of a variance, as with one treated cluster, they cannot measure it.
LEAST_VISIBLE = 0.35
LEAST_SHARE = 0.02  # A cluster with less of every variance hides almost none of it.


def are_sampling_weights(weights: Any) -> bool:
    """Fractional weights cannot be counts of rows."""
    return weights is not None and bool((abs(weights - np.rint(weights)) > 1e-9 * weights).any())


@dataclass(frozen=True)
class Units:
    """The independent parts of the data. Each array has one entry for each row with weight."""

    numbers: Array | None  # The unit of each row; None if each is its own.
    copies: Array  # How many independent copies of its unit the row's weight stands for.
    is_corrected: bool  # By G/(G − 1), for G units.

    @property
    def count(self) -> int:
        return len(self.copies) if self.numbers is None else int(self.numbers.max()) + 1

    def meat(self, likelihood: Likelihood, point: Value) -> Array:
        """The sum of the units' squared scores."""
        slopes = likelihood.weights / np.sqrt(self.copies) * point.residuals
        scores = (slopes[:, None] * likelihood.columns).reshape(likelihood.size, -1)
        if self.numbers is not None:
            scores = np.array([np.bincount(self.numbers, row) for row in scores])
        if self.is_corrected and self.count < 2:
            raise ValueError("Clustered errors need at least two clusters.")
        return scores @ scores.T * (self.count / (self.count - 1) if self.is_corrected else 1)


def are_measurable(
    likelihood: Likelihood, point: Value, inverse: Array, functionals: Array, clusters: Array
) -> Array:
    """For each combination of γ, whether the clusters' scores can show its variance.

    With information I = Σ I_g and v = I⁻¹c, they are expected to show
    Σ (vᵀI_g v − vᵀI_g I⁻¹ I_g v) of the variance vᵀIv, if the model is right.
    """
    P, columns = likelihood.probabilities(point.residuals)[1:], likelihood.columns
    measurable = []
    for v in (inverse @ functionals).T:
        moves = v.reshape(len(P), -1) @ columns
        images = likelihood.weights * P * (moves - (P * moves).sum(axis=0))
        shares = np.bincount(clusters, (images * moves).sum(axis=0))
        hidden = 0.0
        for cluster in np.flatnonzero(shares > LEAST_SHARE * shares.sum()):
            rows = clusters == cluster
            image = (images[:, rows] @ columns[:, rows].T).ravel()
            hidden += image @ inverse @ image
        measurable.append(hidden <= (1 - LEAST_VISIBLE) * shares.sum())
    return np.array(measurable, dtype=bool)
