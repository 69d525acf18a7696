"""The additive model: the search chooses its features and ridge, and the fit to them is proved."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from separatrix.basis import Basis
from separatrix.certificate import AdditiveClaim, Array, Claim, ColumnTerms
from separatrix.data.binned import binned, entry_counts
from separatrix.data.dataset import ColumnKind, Dataset
from separatrix.data.threads import own_threads
from separatrix.families.additive.catalogue import Catalogue
from separatrix.families.additive.sample import sample_of
from separatrix.families.additive.search import Choice, Pairs, Search
from separatrix.fit.spec import Draft, Spec
from separatrix.models.model import Model
from separatrix.models.predictor import Predictor
from separatrix.models.results import Shapes, Steps
from separatrix.models.rules import Softmax
from separatrix.problems.additive import AdditiveLoss
from separatrix.readers.schema import find_column, listed
from separatrix.solvers.additive import AdditiveNewton
from separatrix.solvers.monitor import Monitor

SEARCH_SHARE = 0.6  # Of `max_time`. The rest is kept for the fit to all rows.
MOST_CELLS_FROM_SPARSE = 200_000_000
VAST_CURVES, VAST_WORK = 2_000, 2e7  # Columns × scores; and times rows, about a minute's worth.
TABLE_ROUNDING = 1e-12  # Of a term's largest score.


def is_vast(data: Dataset) -> bool:
    """Whether a fit would take minutes or hours. Such columns are often pixels or embeddings."""
    curves = data.n_features * (len(data.classes) if len(data.classes) > 2 else 1)
    return curves > VAST_CURVES and curves * data.n_used > VAST_WORK


def place_of(column: Any, names: Sequence[str], what: str) -> int:
    """A column is given by its name, or by its place from 0."""
    if (name := find_column(str(column), names)) is not None:
        return names.index(name)
    if isinstance(column, Integral) and 0 <= int(column) < len(names):
        return int(column)
    raise ValueError(f"{what} names {column!r}, but the model's columns are {listed(names, 30)}.")


def refitted(model: Model, data: Dataset, monitor: Monitor) -> Predictor:
    """On other rows, with the features and the ridge that this model chose. It proves nothing."""
    basis, claim = model.basis, model.claim
    assert basis is not None and isinstance(claim, AdditiveClaim) and claim.terms is not None
    factors, lower = claim.terms.factors, claim.terms.lower
    assert factors is not None
    solver = AdditiveNewton(
        AdditiveLoss(binned(data.blocks, basis.terms), basis.terms),
        claim.ridge * factors,
        np.zeros(basis.width, bool) if lower is None else lower == 0,
    )
    theta = solver.minimize(model.theta, monitor)[0].point.theta
    return replace(
        model, coef=theta[:, :-1].copy(), intercept=theta[:, -1].copy(), certificate=None
    )


@dataclass(frozen=True)
class AdditiveSpec(Spec):
    estimator = "AdditiveClassifier"
    takes_cells = True
    C: Any = "auto"
    pairs: Any = "auto"
    monotone: Mapping[Any, int] | None = None
    steps: bool = False

    def _directions(self, names: Sequence[str]) -> dict[int, int]:
        given = (self.monotone or {}).items()
        return {place_of(column, names, "A monotone effect"): int(s) for column, s in given if s}

    def _pairs(self, names: Sequence[str], catalogue: Catalogue) -> Pairs:
        if isinstance(self.pairs, str):
            return "auto"
        if isinstance(self.pairs, Integral):
            return int(self.pairs)
        found = []
        for pair in self.pairs:
            first, second = sorted(place_of(column, names, "A pair") for column in pair)
            if first == second:
                raise ValueError(f"A pair needs two columns, but has {names[first]!r} twice.")
            if first in catalogue.coarse and second in catalogue.coarse:  # Both vary.
                found.append((first, second))
        return list(dict.fromkeys(found))

    def _choice(self, data: Dataset, monitor: Monitor) -> Choice:
        d = data.n_features
        names = list(data.names or (f"x{j}" for j in range(d)))
        kinds, directions = data.kinds or [ColumnKind()] * d, self._directions(names)
        if data.is_sparse and data.n_used * d > MOST_CELLS_FROM_SPARSE:
            raise ValueError(
                f"An additive model reads every cell, and {data.n_used * d:,} sparse ones are past "
                f"the limit of {MOST_CELLS_FROM_SPARSE:,}. Fit a logistic model."
            )
        if directions and len(data.classes) > 2:
            raise ValueError(
                f"A monotone effect needs two classes, and there are {len(data.classes):,}."
            )
        for place in directions:
            if kinds[place].has_levels:
                raise ValueError(
                    f"A monotone effect needs numbers or dates, but {names[place]!r} holds levels."
                )
        catalogue, own = Catalogue(sample_of(data), kinds, directions), monitor.part()
        own.max_time = monitor.max_time and SEARCH_SHARE * monitor.max_time
        search = Search(catalogue, None if self.C == "auto" else float(self.C), own)
        return search.choose(self._pairs(names, catalogue), self.steps, monitor)

    @own_threads()
    def solve(self, data: Dataset, monitor: Monitor, start: Array | None = None) -> Draft:
        monitor.route("held-out loss chooses the terms, and Newton's method fits binned rows")
        choice = self._choice(data, monitor)
        trial, design = choice.trial, choice.trial.design
        basis, rows = design.basis, binned(data.blocks, design.basis.terms)
        solver = AdditiveNewton(
            AdditiveLoss(rows, basis.terms), trial.factors / trial.C, design.is_bounded
        )
        found, is_doubtful = solver.minimize(trial.theta, monitor)
        theta, terms = found.point.theta, ColumnTerms(trial.factors)
        if design.is_bounded.any():
            lower = np.where(design.is_bounded, 0.0, -np.inf)
            terms = replace(terms, lower=lower, upper=np.full(len(lower), np.inf))
        counts = rows.sum(entry_counts, data.class_weight)
        results = (
            Steps(np.array([max(monitor.iterations, 1)], np.int32)),
            Shapes(trial.C, counts, choice.loss, choice.straight_loss, choice.is_cut_short),
            design.catalogue.typical(),
        )
        coef, intercept = theta[:, :-1].copy(), theta[:, -1].copy()
        model = Model(
            data.classes, data.n_features, Softmax(), coef, intercept, basis=basis, results=results
        )
        claim = AdditiveClaim(1 / trial.C, 0.0, "free", theta.copy(), terms=terms)
        dual = max(found.primal - found.gap, 0.0)
        return Draft(model, claim, found.primal, dual, is_doubtful, monitor.limit)

    def _is_monotone(self, model: Model, basis: Basis) -> bool:
        assert model.coef is not None
        directions = self._directions(list(model.feature_names()))
        for term, table in zip(basis.terms, basis.tables(model.coef), strict=True):
            for side, axis in enumerate(term.axes):
                scores = np.moveaxis(table.reshape(*term.shape, -1), side, 0)[: len(axis.knots)]
                rises = directions.get(axis.column, 0) * np.diff(scores, axis=0)
                if (rises < -TABLE_ROUNDING * abs(table).max()).any():
                    return False
        return True

    def states(self, model: Model, claim: Claim) -> bool:
        shapes, basis = model.result(Shapes), model.basis
        if not (isinstance(claim, AdditiveClaim) and shapes and basis and model.coef is not None):
            return False
        strengths = np.array([shapes.C_, shapes.C_ if self.C == "auto" else self.C], float)
        is_stepped = all(len(term.axes) == 1 and term.axes[0].is_stepped for term in basis.terms)
        return bool(
            model.rule == Softmax()
            and model.coef.shape[1] == basis.width
            and np.allclose(claim.ridge * strengths, 1, rtol=1e-14, atol=0)
            and (claim.lasso, claim.intercept, claim.has_offset) == (0, "free", False)
            and (is_stepped or not self.steps)
            and self._is_monotone(model, basis)
        )
