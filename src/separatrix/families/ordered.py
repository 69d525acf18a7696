"""Proportional odds. The model has one plane for each threshold, and the planes are parallel."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from separatrix.certificate import Array, Claim, OrderedClaim, kept_columns
from separatrix.data.arrangement import in_order
from separatrix.data.dataset import Dataset
from separatrix.families.design import (
    MOST_CONDITION_UNCHECKED,
    Entry,
    LikelihoodDesign,
    Vectors,
    require_vectors,
)
from separatrix.families.likelihood import LikelihoodSpec
from separatrix.families.logistic.design import kept_rows, require_size
from separatrix.families.logistic.unpenalized import find_aliases
from separatrix.forking import cached_property
from separatrix.models.model import Model
from separatrix.models.rules import Cumulative
from separatrix.problems.likelihood import orthonormal
from separatrix.problems.ordered import OrderedLoss


@dataclass(frozen=True)
class OrderedDesign(LikelihoodDesign):
    """The natural parameters, and the entries, are β and then the thresholds."""

    likelihood: OrderedLoss
    title = "Proportional-odds logistic regression"

    @classmethod
    def of(cls, data: Dataset, kept: Array) -> "OrderedDesign":
        X, used = kept_rows(data, kept)
        labels, weights = data.labels[used], data.weights[used]
        columns, basis, condition = orthonormal(X, weights, True)
        below, above = np.cumsum(data.totals)[:-1], np.cumsum(data.totals[::-1])[-2::-1]
        is_finite = np.array([labels < len(below), labels > 0])
        loss = OrderedLoss(columns[:-1], labels, weights, np.log(below / above), is_finite)
        return cls(X, kept, basis, condition > MOST_CONDITION_UNCHECKED, loss, used)

    @cached_property
    def _slopes(self) -> Array:
        """Of the natural parameters in γ. Centring the columns has moved the thresholds."""
        p, slopes = self.X.shape[1], self.likelihood.unit * np.eye(self.likelihood.size)
        slopes[:p, :p], slopes[p:, :p] = self.basis[:p, :p], -self.basis[p, :p]
        return slopes

    @property
    def _origin(self) -> Array:
        return np.append(np.zeros(self.X.shape[1]), self.likelihood.start)

    def step(self, change: Array) -> Array:
        p = self.X.shape[1]
        beta = np.linalg.solve(self.basis[:p, :p], change[:p])
        return np.append(beta, (change[p:] + self.basis[p, :p] @ beta) / self.likelihood.unit)

    def natural(self, gamma: Array) -> Array:
        return self._origin + self._slopes @ gamma

    def theta(self, gamma: Array) -> Array:
        beta, thresholds = np.split(self.natural(gamma), [self.X.shape[1]])
        theta = np.zeros((len(thresholds), len(self.kept)))
        theta[:, np.flatnonzero(self.kept[:-1])], theta[:, -1] = beta, -thresholds
        return theta

    def gamma_of(self, theta: Array) -> Array:
        return self.step(np.append(theta[0, :-1][self.kept[:-1]], -theta[:, -1]) - self._origin)

    def entries(self, reference: int) -> list[Entry]:
        slopes = [Entry(None, j) for j in np.flatnonzero(self.kept[:-1]).tolist()]
        return slopes + [Entry(None, None, j) for j in range(len(self.likelihood.start))]

    def functionals(self, reference: int) -> Array:
        return self._slopes.T

    def among_entries(self, constraints: Array) -> Array:
        return np.pad(constraints[:-1], [(0, len(self.likelihood.start)), (0, 0)])

    def vectors(self) -> Vectors:
        """Those of the upper margins, and then those of the lower."""
        loss, everything = self.likelihood, np.arange(self.likelihood.size)
        require_vectors(int(loss.is_finite.sum()), loss.size)
        thresholds, (has_upper, has_lower) = np.eye(len(loss.start)), loss.is_finite
        upper = [-self.X[has_upper], thresholds[loss.labels[has_upper]]]
        lower = [self.X[has_lower], -thresholds[loss.labels[has_lower] - 1]]
        return Vectors(np.block([upper, lower]), everything, everything)

    def boundary(self, is_strict: Array) -> OrderedLoss:
        is_finite = self.likelihood.is_finite.copy()
        is_finite[self.likelihood.is_finite] = ~is_strict
        return replace(self.likelihood, is_finite=is_finite)

    def n_separated(self, is_strict: Array) -> int:
        return len(np.unique(np.nonzero(self.likelihood.is_finite)[1][is_strict]))


@dataclass(frozen=True)
class OrderedSpec(LikelihoodSpec):
    estimator = "OrderedLogisticRegression"
    rule = Cumulative()
    claim = OrderedClaim
    order: Any = None  # The classes from the lowest. None is their sorted order.

    def arranged(self, data: Dataset) -> Dataset:
        return data if self.order is None else in_order(data, self.order)

    def aliases(self, data: Dataset) -> Array | None:
        require_size(data, data.n_features + len(data.classes) - 1)
        return find_aliases(data.centred(), True)[0]

    def design(self, data: Dataset, aliases: Array | None) -> OrderedDesign:
        return OrderedDesign.of(data, kept_columns(data.n_features, aliases, True))

    def states(self, model: Model, claim: Claim) -> bool:
        classes = model.classes.tolist()
        order = sorted(classes) if self.order is None else [c for c in self.order if c in classes]
        return super().states(model, claim) and order == classes
