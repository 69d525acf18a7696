"""Sandwich errors: robust, clustered, and those of a survey."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from separatrix.certificate import Array
from separatrix.problems.likelihood import Likelihood, Value


def are_sampling_weights(weights: Any) -> bool:
    """Fractional weights cannot be counts of rows."""
    return weights is not None and bool((abs(weights - np.rint(weights)) > 1e-9 * weights).any())


@dataclass(frozen=True)
class IndependentUnits:
    """The independent parts of the data. Each array has one entry for each row with weight."""

    numbers: Array | None  # The unit of each row; None if each is its own.
    copies: Array  # How many independent copies of its unit the row's weight stands for.
    is_corrected: bool  # By G/(G − 1), for G units.

    @property
    def count(self) -> int:
        return len(self.copies) if self.numbers is None else int(self.numbers.max()) + 1

    @cached_property
    def members(self) -> list[Array]:
        """The rows of each unit."""
        assert self.numbers is not None
        order = np.argsort(self.numbers, kind="stable")
        return np.split(order, np.cumsum(np.bincount(self.numbers))[:-1])

    @cached_property
    def n_independent(self) -> int:
        """With every copy counted."""
        if self.numbers is None:
            return self.count
        return round((np.bincount(self.numbers, self.copies) / np.bincount(self.numbers)).sum())

    def meat(self, likelihood: Likelihood, point: Value) -> Array:
        """The sum of the units' squared scores."""
        slopes = likelihood.weights / np.sqrt(self.copies) * point.residuals
        scores = (slopes[:, None] * likelihood.columns).reshape(likelihood.size, -1)
        if self.numbers is not None:
            scores = np.array([np.bincount(self.numbers, row) for row in scores])
        if self.is_corrected and self.count < 2:
            raise ValueError("Clustered errors need at least two clusters.")
        return scores @ scores.T * (self.count / (self.count - 1) if self.is_corrected else 1)
