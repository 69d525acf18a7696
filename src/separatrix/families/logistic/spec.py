"""Softmax regression in scikit-learn's form: L(θ) + ((1 − r)·‖W‖²/2 + r·‖W‖₁) / C."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from math import prod
from typing import Any, ClassVar, Self

import numpy as np

from separatrix.certificate import Array, Claim, ColumnTerms, Intercept, LimitClaim, LogisticClaim
from separatrix.data.dataset import Dataset
from separatrix.families.cone import with_witnesses, without_witnesses
from separatrix.families.logistic.fitter import SoftmaxFitter, softmax_model
from separatrix.fit.spec import Draft, Spec
from separatrix.models.model import Model
from separatrix.models.rules import Softmax
from separatrix.problems.penalties import Penalty, column_terms
from separatrix.solvers.monitor import Monitor

LEAST_RATIO = 1e-3  # A ridge zeroes nothing, so its grid is that of this `l1_ratio`.
LASSO_CHOICES = 50
SPAN, WIDE_SPAN = 1e3, 1e2  # Of a grid; and of one where columns outnumber rows.


def has_terms(
    claim: Claim, ridge: float, lasso: float, intercept: Intercept, terms: ColumnTerms
) -> bool:
    """The scale is only compared for its presence, since the data decides its values."""
    if not isinstance(claim, LogisticClaim) or claim.terms.names() != terms.names():
        return False
    given, claimed = (list(vars(each).values())[:-1] for each in (terms, claim.terms))
    is_close = np.allclose([claim.ridge, claim.lasso], [ridge, lasso], rtol=1e-15, atol=0)
    return is_close and claim.intercept == intercept and all(map(np.array_equal, given, claimed))


@dataclass(frozen=True)
class LogisticSpec(Spec):
    estimator = "LogisticRegression"
    takes_offset = True
    takes_soft_labels = True
    claims: ClassVar[tuple[type[Claim], ...]] = (LogisticClaim, LimitClaim)
    C: float = 1.0
    l1_ratio: float = 0.0
    fit_intercept: bool = True
    penalty_factors: Any = None
    feature_groups: Any = None
    bounds: Any = None
    standardize: bool = False

    @classmethod
    def of(cls, params: Mapping[str, Any]) -> Self:
        """scikit-learn's `penalty` overrides `C` and `l1_ratio`."""
        penalty, spec = params.get("penalty", "deprecated"), super().of(params)
        if penalty in (None, "none"):
            return replace(spec, C=np.inf, l1_ratio=0.0)
        return replace(spec, l1_ratio={"l1": 1.0, "l2": 0.0}.get(penalty, spec.l1_ratio or 0.0))

    @property
    def _intercept(self) -> Intercept:
        return "free" if self.fit_intercept else "none"

    @property
    def sizes(self) -> tuple[float, float]:
        """Of the ridge and of the lasso."""
        return float((1 - self.l1_ratio) / self.C), float(self.l1_ratio / self.C)

    def _terms(self, d: int, scale: Array) -> ColumnTerms:
        terms = column_terms(d, self.penalty_factors, self.feature_groups, self.bounds)
        return replace(terms, scale=scale) if self.standardize else terms

    def fitter(self, data: Dataset) -> SoftmaxFitter:
        scale = np.sqrt(data.moments()[1]) if self.standardize else np.zeros(0)
        terms = self._terms(data.n_features, np.where(scale > 0, scale, 1.0))
        return SoftmaxFitter(data, self._intercept, terms=terms)

    def solve(self, data: Dataset, monitor: Monitor, start: Array | None = None) -> Draft:
        fitter = self.fitter(data)
        theta = fitter.start()
        if start is not None and start.T.shape == theta.shape:
            warm = fitter.data.from_user(start)
            warm[-1] *= self.fit_intercept
            if len(start) > 1 and not self.l1_ratio and self.bounds is None:
                warm -= warm.mean(axis=1, keepdims=True)
            theta = warm if fitter.loss.at(warm).loss < fitter.loss.at(theta).loss else theta
        return fitter.fit(fitter.penalty(*self.sizes), theta, monitor)

    @property
    def ignores_empty_columns(self) -> bool:
        options = self.penalty_factors, self.feature_groups, self.bounds
        return np.inf > self.C and not self.standardize and all(each is None for each in options)

    def unsolved(self, data: Dataset, rows: Array, monitor: Monitor) -> Draft:
        """Given coefficients, for the checker to measure, with no claim to be optimal."""
        penalty = Penalty(data.width, *self.sizes, self._intercept, self.fitter(data).terms)
        model, claim = (
            softmax_model(data.classes, rows, 0),
            penalty.claim(rows, data.offset is not None),
        )
        return Draft(model, claim, np.inf, 0.0, True, None, False)

    def states(self, model: Model, claim: Claim) -> bool:
        is_shaped = model.rule == Softmax() and len(model.intercept) != 2 and self.C > 0
        terms = self._terms(model.n_features, np.zeros(0))
        return (
            is_shaped
            and type(claim) in self.claims
            and has_terms(claim, *self.sizes, self._intercept, terms)
        )

    def without_rows(self, model: Model) -> Model:
        return without_witnesses(model)

    def with_rows(self, model: Model, solved: Callable[[], Draft]) -> Model | None:
        return with_witnesses(model, solved)

    def grid(self, fitter: SoftmaxFitter, count: int, monitor: Monitor) -> tuple[Array, Array]:
        """Rising Cs from the one at which the first coefficient leaves zero, and θ there."""
        ratio, data = max(self.l1_ratio, LEAST_RATIO * (not self.l1_ratio)), fitter.data
        first, theta = fitter.first_strength(fitter.penalty(1 - ratio, ratio), monitor)
        span = WIDE_SPAN if data.n_features + data.n_empty > data.n_used else SPAN
        return span ** np.linspace(0, 1, count) / first, theta

    def fixed(self, model: Model) -> Self:
        """A standardised ridge is one with factors. Other penalties keep their own
        standardising.
        """
        scale = model.certificate.claim.standard_deviations() if model.certificate else None
        if scale is None or self.l1_ratio:
            return self
        factors = np.square(scale) * (
            1 if self.penalty_factors is None else np.asarray(self.penalty_factors)
        )
        return replace(self, standardize=False, penalty_factors=factors)

    def choices(self, data: Dataset, monitor: Monitor) -> Array:
        if not self.l1_ratio:
            return super().choices(data, monitor)
        return self.grid(self.fitter(data), LASSO_CHOICES, monitor)[0]

    @classmethod
    def path(cls, specs: Sequence[Self], data: Dataset, monitor: Monitor) -> Iterator[Draft]:
        """Each fit starts from those before it, which helps most while C rises."""
        fitter = specs[0].fitter(data)
        for (ratio, is_finite), run in groupby(specs, lambda s: (s.l1_ratio, np.inf > s.C)):
            Cs = np.array([spec.C for spec in run], dtype=float)
            unit = fitter.penalty((1 - ratio) * is_finite, ratio * is_finite)
            if unit.is_smooth or not is_finite:
                yield from smooth_path(fitter, unit, Cs, monitor)
                continue
            for C, point in zip(
                Cs, fitter.points(unit, 1 / Cs, fitter.start(), monitor), strict=True
            ):
                part = replace(monitor, iterations=point.steps)
                draft = fitter.draft(point.solution(), unit.times(1 / C), part)
                yield replace(draft, limit=point.limit)

    def around(self, model: Model, factors: Array) -> tuple[float, Array, list[Self]]:
        """λ = 1/(2C), so that the ridge penalty is λ‖W‖²."""
        lams = (0.5 / self.C or 0.5) * factors
        return 0.5 / self.C, lams, [replace(self, C=0.5 / lam) for lam in lams.tolist()]


def smooth_path(
    fitter: SoftmaxFitter, unit: Penalty, Cs: Array, monitor: Monitor
) -> Iterator[Draft]:
    known: dict[float, Array] = {}  # Solutions, by log C.
    theta, last = fitter.start(), 0.0
    for C in Cs.tolist():
        if last > C:
            known, theta = {}, fitter.start()
        if np.isfinite(C) and len(known) > 1:
            theta = _extrapolated(known, float(np.log(C)))
        part = monitor.part(f"{monitor.stage} C = {C:.3g}".strip())
        draft = fitter.fit(unit.times(1 / C), theta, part)
        theta, last = fitter.data.from_user(draft.model.theta), C
        known = dict([*known.items(), (float(np.log(C)), theta)][-4:])
        yield draft


def _extrapolated(known: dict[float, Array], at: float) -> Array:
    """The ridge path is smooth in log C, so a polynomial through its last points runs close."""
    nodes = list(known)
    if at - nodes[-1] > 1.5 * min(b - a for a, b in pairwise(nodes)):
        return known[nodes[-1]]
    nodes = nodes[-4:] if at - nodes[-1] < 1 else nodes[-2:]
    weights = [prod((at - b) / (a - b) for b in nodes if b != a) for a in nodes]
    return np.asarray(sum(weight * known[a] for weight, a in zip(weights, nodes, strict=True)))
