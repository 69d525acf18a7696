"""An additive model on some rows of the sample, and the steps from it to a richer one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from separatrix.basis import Basis
from separatrix.certificate import Array
from separatrix.data.binned import BinnedRows
from separatrix.data.blocks import LocalBlocks
from separatrix.data.folds import Split
from separatrix.families.additive.catalogue import Catalogue
from separatrix.families.additive.screening import rank_pairs
from separatrix.families.additive.terms import Candidate, contrasts
from separatrix.forking import cached_property
from separatrix.problems.additive import AdditiveLoss, Evaluation
from separatrix.solvers.additive import AdditiveNewton
from separatrix.solvers.monitor import Monitor

CLOSE_ENOUGH = 2e-3  # Of the objective. The step that promises no more leaves a tenth of that.
MOST_STEPS = 30
UNSEEN_ERRORS = 1.0  # In the whole sample.
PRIOR_DEGREES = 1.0  # How many degrees of freedom vouch for a group's former variance.
SCREENING_WORK, LEAST_SCREENED, MOST_SCREENED = 3e8, 12, 100  # Rows × scores × columns²; columns.


@dataclass(frozen=True, eq=False)
class Design:
    """Some terms, with the rows to fit and the rows to score."""

    catalogue: Catalogue
    split: Split
    candidates: tuple[Candidate, ...]
    loss: AdditiveLoss
    test: AdditiveLoss

    @classmethod
    def of(cls, catalogue: Catalogue, split: Split, candidates: Sequence[Candidate]) -> "Design":
        sample, terms = catalogue.sample, [candidate.term for candidate in candidates]
        rows = BinnedRows.of(terms, sample.X, sample.labels, sample.weights)
        sides = (split.train, split.train_share), (split.test, split.test_share)
        parts: list[Any] = [rows.take(own, sample.weights[own] * share) for own, share in sides]
        train, test = (AdditiveLoss(LocalBlocks([part]), terms) for part in parts)
        return cls(catalogue, split, tuple(candidates), train, test)

    @cached_property
    def basis(self) -> Basis:
        return Basis(tuple(candidate.term for candidate in self.candidates))

    @cached_property
    def is_bounded(self) -> Array:
        return np.concatenate([candidate.is_bounded for candidate in self.candidates])

    @cached_property
    def groups(self) -> Array:
        sizes = [candidate.groups.max() + 1 for candidate in self.candidates]
        starts = np.cumsum([0, *sizes])
        return np.concatenate([c.groups + s for c, s in zip(self.candidates, starts, strict=False)])

    @property
    def pairs(self) -> list[tuple[int, ...]]:
        return [term.columns for term in self.basis.terms if len(term.axes) == 2]


def _probabilities(point: Evaluation) -> Array:
    return point.probabilities.parts[0]


@dataclass(frozen=True, eq=False)
class Trial:
    design: Design
    factors: Array  # Each feature's ridge is this over C.
    theta: Array
    C: float

    @classmethod
    def first(cls, design: Design, C: float) -> "Trial":
        """It predicts the classes' shares."""
        sample, rows = design.catalogue.sample, design.loss.rows.parts[0]
        logs = np.log(np.bincount(rows.labels, rows.weights, sample.n_classes))
        theta = np.zeros((sample.n_scores, design.basis.width + 1))
        theta[:, -1] = logs - logs.mean() if sample.n_scores > 1 else np.diff(logs)
        return cls(design, np.ones(design.basis.width), theta, C)

    def fitted(self, C: float, monitor: Monitor) -> "Trial":
        solver = AdditiveNewton(self.design.loss, self.factors / C, self.design.is_bounded)
        point = solver.approach(self.theta, CLOSE_ENOUGH, monitor.inner(0, MOST_STEPS))
        return replace(self, theta=point.theta, C=C)

    def held_out(self) -> tuple[Array, Array]:
        """The loss and the weight of each row to score.

        A few rows may hold no error by luck, and would then favour boundless confidence. So the
        loss includes a little of what each row would cost as a member of its closest rival.
        """
        P, rows = _probabilities(self.design.test.at(self.theta)), self.design.test.rows.parts[0]
        P = np.hstack([1 - P, P]) if P.shape[1] == 1 else P
        losses, own = -np.log(np.maximum(P, np.finfo(float).eps)), (np.arange(len(P)), rows.labels)
        own_losses, losses[own] = losses[own], np.inf
        doubt = UNSEEN_ERRORS / self.design.catalogue.sample.observations.sum()
        return own_losses + doubt * losses.min(axis=1), rows.weights

    def tables(self) -> list[Array]:
        return self.design.basis.tables(self.theta[:, :-1])

    def on(self, candidates: Sequence[Candidate]) -> "Trial":
        """A fresh start on other terms."""
        design = Design.of(self.design.catalogue, self.design.split, candidates)
        return Trial.first(design, self.C)

    def bent(self) -> "Trial":
        """From straight lines to curves, whose first and last features are the lines' own."""
        trial = self.on(self.design.catalogue.main_effects(bends=True))
        old, new = self.design.basis.starts, trial.design.basis.starts
        for place, width in enumerate(np.diff(old).tolist()):
            places = np.append(new[place], np.arange(new[place + 1] - width + 1, new[place + 1]))
            trial.theta[:, places] = self.theta[:, old[place] : old[place + 1]]
        trial.theta[:, -1] = self.theta[:, -1]
        return trial

    def stepped(self) -> "Trial":
        catalogue = self.design.catalogue
        if not self.theta[:, :-1].any():  # The time ran out before there were curves to follow.
            return self.on(
                catalogue.stepped([np.arange(float(axis.size))[:, None] for axis in catalogue.fine])
            )
        return self.on(catalogue.stepped(self.tables()))

    def adapted(self) -> "Trial":
        """Each group of features gets the ridge that its coefficients' size suggests.

        This is one step of MacKay's evidence update (Neural Computation, 1992): a group's variance
        is its sum of squares over its degrees of freedom.
        """
        loss, groups, ridge = self.design.loss, self.design.groups, self.factors / self.C
        curvature = loss.curvature(loss.at(self.theta))
        is_held = self.design.is_bounded & (self.theta[0, :-1] == 0)
        factors = loss.factors(curvature, np.where(is_held, np.inf, ridge))
        free_scores = max(len(self.theta) - 1, 1)
        degrees = free_scores * np.bincount(groups, np.maximum(factors.degrees_of_freedom(), 0))
        squares = np.bincount(groups, ridge * (self.theta[:, :-1] ** 2).sum(axis=0))
        unit = self.design.catalogue.sample.unit  # The ridge is on the scale of the weights.
        growth = (squares / unit + PRIOR_DEGREES) / (degrees + PRIOR_DEGREES)
        return replace(self, factors=self.factors / growth[groups])

    def _screened_columns(self) -> list[int]:
        """Those that vary; or if they are many, those with the largest effects."""
        catalogue, n_rows = self.design.catalogue, len(self.design.split.train)
        sizes = {
            axis.column: float(counts @ (table**2).sum(axis=1))
            for axis, counts, table in zip(
                catalogue.fine, catalogue.counts, self.tables(), strict=False
            )
            if axis.column in catalogue.coarse
        }
        most = np.sqrt(SCREENING_WORK / (n_rows * len(self.theta)))
        ranked = sorted(sizes, key=lambda column: -sizes[column])
        return sorted(ranked[: int(np.clip(most, LEAST_SCREENED, MOST_SCREENED))])

    def wanted_pairs(self, most: int, must_pass: bool) -> list[tuple[int, int]]:
        """The new pairs that the residuals depend on most."""
        design, columns = self.design, self._screened_columns()
        if len(columns) < 2:
            return []
        catalogue, rows = design.catalogue, design.loss.rows.parts[0]
        P = _probabilities(design.loss.at(self.theta))
        Y = rows.labels[:, None] == np.arange(catalogue.sample.n_classes)[-P.shape[1] :]
        weights = rows.weights[:, None] / catalogue.sample.unit
        coarse = [catalogue.coarse[column] for column in columns]
        ranked = rank_pairs(
            [entries[design.split.train] for _, _, entries in coarse],
            [contrasts(axis, own) for axis, own, _ in coarse],
            weights * (Y - P),
            weights * catalogue.sample.residual_variances(design.split.train, P),
        )
        places = ranked.pairs[: ranked.n_passed if must_pass else None]
        pairs = [(columns[first], columns[second]) for first, second in places]
        present = set(design.pairs)
        return [pair for pair in pairs if pair not in present][:most]

    def with_pairs(self, pairs: Sequence[tuple[int, int]]) -> "Trial":
        design = self.design
        added = [design.catalogue.pair(*pair) for pair in pairs]
        if not (added := [candidate for candidate in added if candidate.term.width]):
            return self
        wider = Design.of(design.catalogue, design.split, [*design.candidates, *added])
        extra = wider.basis.width - design.basis.width
        theta = np.insert(self.theta, [-1] * extra, 0.0, axis=1)
        return Trial(wider, np.append(self.factors, np.ones(extra)), theta, self.C)
