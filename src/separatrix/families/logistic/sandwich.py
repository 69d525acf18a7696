"""Sandwich errors: robust, clustered, and those of a survey."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from separatrix.certificate import Array
from separatrix.forking import cached_property
from separatrix.problems.dense import DenseLoss
from separatrix.problems.likelihood import Value


def are_sampling_weights(weights: Any) -> bool:
    """Fractional weights cannot be counts of rows."""
    return weights is not None and bool((abs(weights - np.rint(weights)) > 1e-9 * weights).any())


def summed(table: Array, numbers: Array) -> Array:
    """Each row of the table, added up over the columns that share a number."""
    sums = np.zeros((len(table), int(numbers.max()) + 1))
    for total, row in zip(sums, table, strict=True):
        total[:] = np.bincount(numbers, row)
    return sums


@dataclass(frozen=True)
class IndependentUnits:
    """The independent parts of the data. Each array has one entry for each row with weight."""

    numbers: Array | None  # The unit of each row; None if each is its own.
    copies: Array  # How many independent copies of its unit the row's weight stands for.
    is_corrected: bool  # By G/(G − 1), for G units.
    strata: Array | None = None  # A survey's. Then G and the mean score are each stratum's own.
    stratum_sizes: Array | None = None  # G for each, with the units that have no rows here.

    @property
    def n_strata(self) -> int:
        return 1 if self.strata is None else len(np.unique(self.strata))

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

    def variance(self, scores: Array) -> Array:
        """Of the sum of the rows' weighted scores, which are one a column."""
        if self.is_corrected and self.count < 2:
            raise ValueError("Clustered errors need at least two clusters.")
        scores, strata = scores / np.sqrt(self.copies), self.strata
        if self.numbers is not None:
            scores = summed(scores, self.numbers)
            strata = (
                None if strata is None else strata[np.unique(self.numbers, return_index=True)[1]]
            )
        sizes = np.array([self.count]) if self.stratum_sizes is None else self.stratum_sizes
        corrections = sizes / np.maximum(sizes - 1, 1) if self.is_corrected else np.ones(1)
        if strata is None:
            return scores @ scores.T * corrections[0]
        count = int(strata.max()) + 1
        means, absent = (
            summed(scores, strata) / np.maximum(sizes[:count], 1),
            sizes[:count] - np.bincount(strata),
        )
        centred = (scores - means[:, strata]) * np.sqrt(corrections[strata])
        return centred @ centred.T + means * (absent * corrections[:count]) @ means.T

    def meat(self, likelihood: DenseLoss, point: Value) -> Array:
        return self.variance(likelihood.scores(likelihood.weights * point.residuals, slice(None)))
