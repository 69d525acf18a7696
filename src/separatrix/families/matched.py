"""Conditional logistic regression. Each set's own intercept drops out of the likelihood."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from separatrix.certificate import Array, MatchedClaim, SeparationProof, Witness, kept_columns
from separatrix.data.arrangement import sets_of
from separatrix.data.arrays import dense
from separatrix.data.dataset import Dataset, dataset
from separatrix.errors import MAX_MATCHED_WORK
from separatrix.families.design import (
    MOST_CONDITION_UNCHECKED,
    Entry,
    LikelihoodDesign,
    Vectors,
    require_vectors,
)
from separatrix.families.likelihood import LikelihoodSpec
from separatrix.families.logistic.design import MOST_CELLS, require_size
from separatrix.families.logistic.unpenalized import find_aliases
from separatrix.forking import cached_property
from separatrix.models.rules import RelativeOdds
from separatrix.problems.likelihood import orthonormal
from separatrix.problems.matched import MatchedLoss

ROUNDING = 2.0**-49  # A column that differs by no more within any set is constant in each.


class _Sets(NamedTuple):
    """The sets that hold both a case and a control, one after another. No other adds anything."""

    rows: Array
    numbers: Array
    is_case: Array
    copies: Array

    @classmethod
    def of(cls, data: Dataset) -> "_Sets":
        given, used = sets_of(data), np.flatnonzero(data.weights)
        if given is None:
            raise ValueError("A conditional fit needs the matched set of each row.")
        if len(data.classes) != 2:
            raise ValueError(f"Matched sets need two classes, and there are {len(data.classes):,}.")
        if (data.weights % 1).any():
            raise ValueError(
                "In matched sets a weight counts copies of its row, so it must be a whole number."
            )
        numbers, weights = np.unique(given[used], return_inverse=True)[1], data.weights[used]
        sizes, cases = (np.bincount(numbers, weights * each) for each in (1, data.labels[used]))
        if not (fewer := np.minimum(cases, sizes - cases)).any():
            raise ValueError("No matched set holds both a case and a control.")
        if sizes @ fewer > MAX_MATCHED_WORK or sizes @ (fewer > 0) * data.width > MOST_CELLS:
            raise ValueError(
                f"Matched sets of up to {sizes.max():,.0f} rows, with this many cases, are past "
                "the conditional fit's limit. Sets so large need no conditioning: make them a term."
            )
        order = np.argsort(numbers, kind="stable")
        order = order[fewer[numbers[order]] > 0]
        rows, numbers = used[order], (np.cumsum(fewer > 0) - 1)[numbers[order]]
        return cls(rows, numbers, data.labels[rows] == 1, weights[order].astype(int))

    def features(self, data: Dataset) -> Array:
        is_as_given = np.array_equal(self.rows, np.arange(len(data.weights)))
        return dense(data.X if is_as_given else data.X[self.rows]).astype(float, copy=False)

    def differences(self, X: Array) -> Array:
        """From each set's first case, near which the chances gather as the fit improves."""
        cases = np.flatnonzero(self.is_case)
        firsts = cases[np.diff(self.numbers[cases], prepend=-1) > 0]
        anchors = np.repeat(X[firsts], np.bincount(self.numbers), axis=0)
        return np.subtract(X, anchors, out=anchors)


@dataclass(frozen=True)
class MatchedDesign(LikelihoodDesign):
    """The natural parameters, and the entries, are β. X holds a row once, whatever its weight."""

    likelihood: MatchedLoss
    members: _Sets
    centre: Array  # The average row, whose score the model takes as zero.
    title = "Conditional logistic regression"

    @classmethod
    def of(cls, data: Dataset, kept: Array) -> "MatchedDesign":
        members = _Sets.of(data)
        X = members.features(data)
        X = X if kept[:-1].all() else X[:, kept[:-1]]
        columns, basis, condition = orthonormal(members.differences(X), 1.0 * members.copies, False)
        offset = np.zeros(len(X)) if data.offset is None else data.offset[members.rows, 0]
        each = np.repeat(np.arange(len(X)), members.copies)
        loss = MatchedLoss(
            columns if len(each) == len(X) else columns[:, each],
            members.is_case[each],
            members.numbers[each],
            members.differences(offset)[each],
            np.ones(len(each), dtype=bool),
        )
        centre = (data.X.T @ data.weights / data.total_weight)[kept[:-1]]
        is_delicate = condition > MOST_CONDITION_UNCHECKED
        return cls(X, kept, basis, is_delicate, loss, members.rows[each], members, centre)

    @property
    def sets(self) -> Array:
        return self.likelihood.sets

    @property
    def largest_offset(self) -> float:
        return float(abs(self.likelihood.offset).max())

    def step(self, change: Array) -> Array:
        return np.linalg.solve(self.basis, change)

    def natural(self, gamma: Array) -> Array:
        return self.basis @ gamma

    def theta(self, gamma: Array) -> Array:
        theta, beta = np.zeros((1, len(self.kept))), self.natural(gamma)
        theta[0, self.kept], theta[0, -1] = beta, -self.centre @ beta
        return theta

    def gamma_of(self, theta: Array) -> Array:
        return self.step(theta[0, self.kept])

    def entries(self, reference: int) -> list[Entry]:
        return [Entry(1 - reference, j) for j in np.flatnonzero(self.kept).tolist()]

    def combinations(self, reference: int) -> Array:
        return (1 - 2 * reference) * super().combinations(reference)

    def functionals(self, reference: int) -> Array:
        return (1 - 2 * reference) * self.basis.T

    def among_entries(self, constraints: Array) -> Array:
        return constraints

    @cached_property
    def _pairs(self) -> tuple[Array, Array]:
        """Each case, with each control of its set in turn."""
        numbers, is_case = self.members.numbers, self.members.is_case
        cases, controls = np.flatnonzero(is_case), np.flatnonzero(~is_case)
        counts = np.bincount(numbers[controls])
        starts, repeats = (np.cumsum(counts) - counts)[numbers[cases]], counts[numbers[cases]]
        require_vectors(int(repeats.sum()), 2 * self.X.shape[1])
        places = np.arange(repeats.sum()) + np.repeat(
            starts + repeats - np.cumsum(repeats), repeats
        )
        return np.repeat(cases, repeats), controls[places]

    def vectors(self) -> Vectors:
        """A difference of two rows would be rounded. So a pair's vector is (case, −control), for
        two copies of β, and further vectors hold the copies equal.
        """
        (cases, controls), p = self._pairs, self.X.shape[1]
        same = np.eye(p)
        Z = np.block([[self.X[cases], -self.X[controls]], [same, -same], [-same, same]])
        ties = len(cases) + np.arange(2 * p)
        known = SeparationProof(False, None, (Witness(ties, (1,) * len(ties), ties[:p]),))
        return Vectors(Z, np.arange(2 * p), np.tile(np.arange(p), 2), known=known)

    def _in_pairs(self, is_chosen: Array) -> Array:
        return np.isin(np.arange(len(self.X)), [side[is_chosen] for side in self._pairs])

    def boundary(self, is_strict: Array) -> MatchedLoss:
        """In each set, only the rows that tie with one of the other kind are still in doubt."""
        is_open = np.repeat(self._in_pairs(~is_strict), self.members.copies)
        return replace(self.likelihood, is_open=is_open)

    def n_separated(self, is_strict: Array) -> int:
        return int((~self._in_pairs(~is_strict)).sum())


@dataclass(frozen=True)
class MatchedSpec(LikelihoodSpec):
    estimator = "ConditionalLogisticRegression"
    rule = RelativeOdds()
    claim = MatchedClaim
    takes_offset = True

    def aliases(self, data: Dataset) -> Array | None:
        require_size(data, data.n_features)
        members = _Sets.of(data)
        within = members.differences(members.features(data))
        spreads = np.maximum(within.max(axis=0), -within.min(axis=0))
        within[:, spreads <= ROUNDING * data.given_reach[:-1]] = 0
        return find_aliases(dataset(within, members.is_case), False)[0]

    def design(self, data: Dataset, aliases: Array | None) -> MatchedDesign:
        return MatchedDesign.of(data, kept_columns(data.n_features, aliases, False))
