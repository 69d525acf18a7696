"""Standard errors, intervals and tests for an unpenalised fit, a limit, or Firth's fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from separatrix.certificate import Array
from separatrix.data.dataset import Dataset
from separatrix.data.threads import own_threads, parallel_map
from separatrix.families.cone import Cone
from separatrix.families.design import LikelihoodDesign
from separatrix.families.logistic.sandwich import IndependentUnits
from separatrix.families.table import design_of
from separatrix.forking import cached_property
from separatrix.inference.clusters import Testability
from separatrix.inference.hypotheses import constraints
from separatrix.inference.student import two_sided_p, two_sided_quantile
from separatrix.models.model import Model
from separatrix.problems.likelihood import Likelihood
from separatrix.solvers.likelihood.method import inverse_within, minimize
from separatrix.solvers.likelihood.profile import Profile
from separatrix.solvers.likelihood.search import search
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.separation.exact import as_integers

SINGULAR = 1e-12  # An eigenvalue of a correlation matrix.


@dataclass(frozen=True)
class Request:
    reference: int = 0  # The class that the others are set against.
    is_profile: bool = True
    level: float = 0.95
    is_robust: bool = False
    units: Array | None = None  # For each row, a number that it shares with those it depends on.
    is_clustered: bool = False  # Whether units are clusters, and not the rows of a table of counts.
    is_survey: bool = False  # Whether the weights say how rows were sampled, and are not counts.
    copies: Array | None = None  # For a table of counts: how many times each of its rows counts.
    counts_units: bool = True  # Whether tests allow for few units. Format 2's results did not.
    strata: Array | None = None  # For each row of a survey.
    stratum_sizes: Array | None = None  # The units that a survey sampled in each.


@dataclass(frozen=True)
class Term:
    """Its features, and those of the terms that contain it."""

    own: Sequence[int]
    above: Sequence[int] = ()


def _units(request: Request, design: LikelihoodDesign, data: Dataset) -> IndependentUnits:
    rows, sets = design.rows, design.sets
    ones, numbers = np.ones(len(rows)), request.units
    numbers = None if numbers is None else np.unique(numbers[rows], return_inverse=True)[1]
    if sets is not None and not request.is_clustered:
        return IndependentUnits(sets, ones, is_corrected=False)
    if sets is not None and numbers is not None and np.diff(numbers)[np.diff(sets) == 0].any():
        raise ValueError("Each matched set must lie within one cluster, and some do not.")
    if request.is_survey:
        strata = None if request.strata is None else request.strata[rows].astype(int)
        return IndependentUnits(numbers, ones, True, strata, request.stratum_sizes)
    if request.is_clustered:
        return IndependentUnits(numbers, ones, is_corrected=True)
    copies = data.weights if numbers is None else request.copies
    return IndependentUnits(numbers, ones if copies is None else copies[rows], is_corrected=False)


class Analysis:
    """Each array has one value for each of the design's entries, unless it is about γ.

    Under separation, `likelihood` is the limit's and `best` its finite part, which lies in the
    span of `felt`. `gamma` is then far along the direction.
    """

    @own_threads()
    def __init__(self, model: Model, data: Dataset, request: Request) -> None:
        assert model.certificate
        self.design = design = design_of(model, data)
        likelihood, claim = design.likelihood, model.certificate.claim
        self.request, self.is_firth, self.kept = request, likelihood.is_firth, design.kept
        self.aliases, self.rank = getattr(claim, "aliases", None), likelihood.size
        self.entries = design.entries(request.reference)
        self.functionals = design.functionals(request.reference)
        self._combinations = design.combinations(request.reference)

        given, basis = design.gamma_of(model.theta), np.eye(self.rank)
        self.signs, self.n_separated, self.cone = np.zeros(self.rank), 0, None
        if proof := claim.separation():
            self.cone = cone = Cone(design, proof if proof.witnesses else None, Monitor())
            likelihood, basis = cone.boundary()
            self.n_separated = design.n_separated(cone.is_strict)
            self.signs = np.array([cone.sign(each) for each in self._combinations])
        start = basis @ (basis.T @ given)
        self.likelihood, self.felt, self.best = likelihood, basis, likelihood.at(start)
        information = likelihood.information(self.best)
        if model.certificate.succeeded and self.rank:  # A gap of 1e-6 leaves only three digits.
            guess, monitor = inverse_within(information, basis), Monitor(max_iter=50)
            self.best = minimize(likelihood, self.best, basis, 1e-16, monitor, guess)
            information = likelihood.information(self.best) if monitor.iterations else information
        self.gamma = self.best.gamma + (given - start)
        has_rivals = (
            isinstance(likelihood, Likelihood)
            and self.is_firth
            and search(likelihood, self.best, basis, Monitor()).has_rivals
        )
        self._finite = Profile(
            likelihood, self.best, self.best.value, basis, information, has_rivals=has_rivals
        )
        self.is_finite = self.signs == 0
        self._values = self._combinations @ design.natural(self.best.gamma)
        self.coef = np.where(self.is_finite, self._values, np.copysign(np.inf, self.signs))
        self.coef[np.isnan(self.signs)] = np.nan

        self.inverse = self.gamma_covariance = inverse_within(information, basis)
        self.units = units = _units(request, design, data)
        if request.is_robust:
            self.gamma_covariance = self.inverse @ units.meat(likelihood, self.best) @ self.inverse
        self.covariance = self.functionals.T @ self.gamma_covariance @ self.functionals
        self.covariance[~self.is_finite] = self.covariance[:, ~self.is_finite] = np.nan
        self.errors = np.sqrt(abs(self.covariance.diagonal()))
        self.n_units, self._testability = units.n_independent, None
        if request.is_robust and request.counts_units and units.numbers is not None:
            self._testability = Testability(likelihood, self.best, self.inverse, units)
        self.is_testable = np.full(self.rank, self.df > 0)
        for place in np.flatnonzero(self.is_finite):
            self.is_testable[place] = self.supports(self.functionals[:, [place]])

    @property
    def df(self) -> float:
        """Of the t distribution that a coefficient is referred to. A survey's is R's `svyglm`'s."""
        if self.request.is_survey:
            return self.n_units - self.units.n_strata + 1 - int(self.kept.sum())
        return self.n_units - 1 if self._testability else np.inf

    def supports(self, tested: Array, given: Array | None = None) -> bool:
        """Whether there are enough independent units to test these combinations of γ."""
        return self.df > 0 and (not self._testability or self._testability.allows(tested, given))

    @cached_property
    def _whole(self) -> Profile:
        """On all the rows, for coefficients that diverge: holding one brings some rows back."""
        likelihood = self.design.likelihood
        start, everything = likelihood.at(np.zeros(likelihood.size)), np.eye(likelihood.size)
        return replace(
            self._finite,
            likelihood=likelihood,
            best=start,
            basis=everything,
            information=likelihood.information(start),
            may_diverge=True,
        )

    def ratio(self, combinations: Array) -> float:
        """The likelihood-ratio statistic for these combinations of the entries all being zero."""
        if not combinations.size:
            return 0.0
        is_finite = self.is_finite[combinations.any(axis=1)].all()
        return (self._finite if is_finite else self._whole).ratio(self.functionals @ combinations)

    def wald(self, combinations: Array) -> float:
        """The same by Wald's statistic. It is NaN where the errors cannot give one."""
        used = combinations.any(axis=1)
        if not used.any():
            return 0.0
        if not (self.is_finite & self.is_testable)[used].all():
            return np.nan
        L = combinations[used]
        return wald_statistic(self.coef[used] @ L, L.T @ self.covariance[np.ix_(used, used)] @ L)

    def estimate(self, value: float, gradient: Array) -> tuple[float, ...]:
        """By the delta method, from a gradient in γ: the value, its error, p and two limits."""
        error = float(np.sqrt(abs(gradient @ self.gamma_covariance @ gradient)))
        if not (error > 0 and self.supports(gradient[:, None])):
            return value, error, np.nan, np.nan, np.nan
        half = two_sided_quantile(self.request.level, self.df) * error
        p = float(two_sided_p(np.array(value / error), self.df))
        return value, error, p, value - half, value + half

    def contrast(self, weights: Array) -> tuple[float, ...]:
        """The `estimate` of a combination of the entries. Infinite ones may cancel."""
        natural = as_integers(weights[:, None])[0][:, 0] @ self._combinations.astype(object)
        if self.cone and (sign := self.cone.sign(natural)) != 0:
            return sign * np.inf, np.nan, np.nan, np.nan, np.nan
        return self.estimate(float(weights @ self._values), self.functionals @ weights)

    def _interval(self, place: int) -> tuple[float, float, float]:
        """Its two limits, and its statistic."""
        request, coef, sign = self.request, self.coef[place], self.signs[place]
        if np.isnan(sign):  # Every value of it reaches the same limit.
            return -np.inf, np.inf, np.nan
        if not self.is_testable[place]:
            return np.nan, np.nan, np.nan
        height, functional = two_sided_quantile(request.level, self.df), self.functionals[:, place]
        half = height * self.errors[place]
        # A threshold cannot be held wherever one likes, since its neighbours bound it.
        has_profile = not request.is_robust and self.entries[place].threshold is None
        if not sign and not (request.is_profile and has_profile):
            return coef - half, coef + half, (coef / self.errors[place]) ** 2
        statistic = self.ratio(np.eye(self.rank, 1, -place)) if has_profile else np.nan
        if not sign:
            lower, upper = (
                self._finite.limit(functional, side, coef + side * half, coef, height)
                for side in (-1, 1)
            )
            return lower, upper, statistic
        end = (
            self._whole.limit(functional, -int(sign), 0.0, coef, height) if has_profile else np.nan
        )
        return (end, coef, statistic) if sign > 0 else (coef, end, statistic)

    def p(self, statistics: Array, counts: Array) -> Array:
        """For statistics that tend to χ² with `counts` degrees of freedom."""
        from scipy.special import chdtrc, fdtrc

        counts = np.where(counts > 0, counts, np.nan)
        if np.isinf(self.df):
            return np.asarray(chdtrc(counts, statistics))
        # Among clusters, Hotelling's T². For one combination both are the t test.
        df = self.df if self.request.is_survey else self.df + 1 - counts
        return np.asarray(fdtrc(counts, df, statistics / counts * df / (self.df or np.nan)))

    @cached_property
    @own_threads()
    def intervals(self) -> Array:
        """One row each for the lower limits, the upper limits and p."""
        found = parallel_map(self._interval, range(self.rank))
        lower, upper, statistics = np.reshape(found, (-1, 3)).T
        return np.array([lower, upper, self.p(statistics, np.ones(self.rank))])

    def _test(self, sizes: Array, term: Term) -> tuple[float, int]:
        wider, narrower = (
            self.design.among_entries(constraints(features, self.kept, self.aliases, sizes))
            for features in ([*term.own, *term.above], term.above)
        )
        if not (count := wider.shape[1] - narrower.shape[1]):
            return 0.0, 0
        statistic = self.wald if self.request.is_robust else self.ratio
        found = float(np.maximum(statistic(wider) - statistic(narrower), 0))
        if self._testability and np.isfinite(found):
            is_supported = self.supports(self.functionals @ wider, self.functionals @ narrower)
            return found if is_supported else np.nan, count
        return found, count

    @own_threads()
    def tests(self, terms: Sequence[Term]) -> Array:
        """For each term, the statistic of leaving it out, its df and p.

        These are type II tests: the terms that contain it are left out on both sides.
        """
        sizes = np.linalg.norm(np.linalg.inv(self.design.basis), axis=0)
        statistics, counts = np.reshape(parallel_map(partial(self._test, sizes), terms), (-1, 2)).T
        return np.array([statistics, counts, self.p(statistics, counts)])


def wald_statistic(values: Array, covariance: Array) -> float:
    """NaN if the covariance is singular."""
    scale = np.sqrt(abs(covariance.diagonal()))
    if not (scale > 0).all():
        return np.nan
    variances, axes = np.linalg.eigh(covariance / scale / scale[:, None])
    if not variances[0] > SINGULAR:
        return np.nan
    return float((values / scale @ axes) ** 2 @ (1 / variances))
