"""The estimators that `logit` returns as `model` for an ordered outcome and for matched sets."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from separatrix.data.arrangement import as_sets, with_sets
from separatrix.data.dataset import Dataset
from separatrix.estimators.base import Classifier, Probabilistic
from separatrix.families.matched import MatchedSpec
from separatrix.families.ordered import OrderedSpec
from separatrix.models.rules import Cumulative, RelativeOdds


@dataclass(repr=False, eq=False, kw_only=True)
class OrderedLogisticRegression(Probabilistic):
    """Proportional odds, with no penalty: P(y ≤ j) = σ(t_j − x·β).

    `order` lists the classes from the lowest, and `classes_` follows it; None sorts them.
    `coef_` repeats β for each threshold, and `intercept_` is −t. The label is the likeliest class.
    """

    _spec = OrderedSpec
    _rule = Cumulative()

    order: Any = None
    tol: float = 1e-6
    max_iter: int = 300
    max_time: float | None = None
    verbose: int = 0

    def _check_parameters(self) -> None:
        if self.order is not None and np.ndim(self.order) != 1:
            raise ValueError(f"order must list the classes, or be None, not {self.order!r}.")

    def _dataset(self, X: Any, y: Any, sample_weight: Any, offset: Any = None) -> Dataset:
        return OrderedSpec(self.order).arranged(super()._dataset(X, y, sample_weight))


@dataclass(repr=False, eq=False, kw_only=True)
class ConditionalLogisticRegression(Classifier):
    """The conditional likelihood of matched sets, with no penalty.

    It has no probabilities. `decision_function` is the log of a row's odds ratio against the
    average training row, and the label says whether that is positive.
    """

    _spec = MatchedSpec
    _rule = RelativeOdds()

    tol: float = 1e-6
    max_iter: int = 300
    max_time: float | None = None
    verbose: int = 0

    def _check_parameters(self) -> None:
        """The monitor checks all that there are."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, sets: Any = None) -> Self:
        """`sets` names each row's matched set. A weight means that many copies of its row."""
        self._check_parameters()
        X = self._validated(X, reset=True)
        numbers = None if sets is None else as_sets(sets, X.shape[0])
        self._adopt(self._fit(with_sets(self._dataset(X, y, sample_weight), numbers)))
        self._warn_if_short(self.certificate_)
        return self
