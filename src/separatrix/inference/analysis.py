"""Standard errors, intervals and tests for an unpenalised fit, a limit, or Firth's fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from separatrix.certificate import Array, FirthClaim, LimitClaim, LogisticClaim
from separatrix.data.dataset import Dataset
from separatrix.data.threads import own_threads, parallel_map
from separatrix.families.logistic.design import Design, require_size
from separatrix.families.logistic.limit import Cone
from separatrix.families.logistic.sandwich import IndependentUnits
from separatrix.inference.clusters import Testability
from separatrix.inference.hypotheses import constraints
from separatrix.inference.student import two_sided_quantile
from separatrix.models.model import Model
from separatrix.problems.penalties import Penalty
from separatrix.solvers.likelihood.method import inverse_within, minimize
from separatrix.solvers.likelihood.profile import Profile
from separatrix.solvers.likelihood.search import search
from separatrix.solvers.monitor import Monitor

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


@dataclass(frozen=True)
class Term:
    """Its features, and those of the terms that contain it."""

    own: Sequence[int]
    above: Sequence[int] = ()


def _units(request: Request, data: Dataset) -> IndependentUnits:
    used = data.weights > 0
    numbers = request.units
    numbers = None if numbers is None else np.unique(numbers[used], return_inverse=True)[1]
    if request.is_clustered or request.is_survey:
        return IndependentUnits(numbers, np.ones(data.n_used), is_corrected=True)
    copies = data.weights if numbers is None else request.copies
    copies = np.ones(data.n_used) if copies is None else copies[used]
    return IndependentUnits(numbers, copies, is_corrected=False)


class Analysis:
    """Each array has one entry for each class but the reference, and each kept column within it."""

    @own_threads()
    def __init__(self, model: Model, data: Dataset, request: Request) -> None:
        require_size(data)
        assert model.certificate and isinstance(model.certificate.claim, LogisticClaim)
        claim = model.certificate.claim
        self.request, self.is_firth = request, isinstance(claim, FirthClaim)
        self.kept = Penalty(data.width, 0, 0, claim.intercept, aliases=claim.aliases).kept
        self._aliases = claim.aliases
        self.design = design = Design.of(data, self.kept, self.is_firth)
        k, likelihood = len(data.classes), design.likelihood
        against = np.delete(
            np.eye(k, dtype=int) - np.eye(k, dtype=int)[request.reference], request.reference, 0
        )[:, 1:]
        self.functionals = np.kron(against, design.basis).T
        gamma, basis = design.gamma(design.contrasts(model.theta)), np.eye(likelihood.size)
        self.signs, self.n_separated = np.zeros(likelihood.size), 0
        if isinstance(claim, LimitClaim):
            cone = Cone(
                design, claim.proof if claim.proof and claim.proof.witnesses else None, Monitor()
            )
            (likelihood, basis), self.n_separated = (
                cone.boundary(),
                int(cone.ruled_out.any(axis=1).sum()),
            )
            combinations = np.kron(against, np.eye(len(design.basis), dtype=int)).astype(object)
            self.signs, gamma = (
                np.array([cone.sign(each) for each in combinations]),
                basis @ (basis.T @ gamma),
            )
        self.best = likelihood.at(gamma)
        if model.certificate.succeeded:  # A gap of 1e-6 leaves only three digits.
            self.best = minimize(likelihood, self.best, basis, 1e-16, Monitor(max_iter=50))
        has_rivals = self.is_firth and search(likelihood, self.best, basis, Monitor()).has_rivals
        information = likelihood.information(self.best)
        self._finite = Profile(
            likelihood, self.best, self.best.value, basis, information, has_rivals=has_rivals
        )
        self.is_finite, self.rank = self.signs == 0, likelihood.size
        self.coef = np.where(
            self.is_finite, self.best.gamma @ self.functionals, self.signs * np.inf
        )
        inverse = inverse_within(self._finite.information, basis)
        V, units = inverse @ self.functionals, _units(request, data)
        self.covariance = self.functionals.T @ V
        if request.is_robust:
            self.covariance = V.T @ units.meat(likelihood, self.best) @ V
        self.covariance[~self.is_finite] = self.covariance[:, ~self.is_finite] = np.nan
        self.errors = np.sqrt(self.covariance.diagonal())
        self.n_units, self.is_testable = units.n_independent, np.ones(self.rank, dtype=bool)
        self._testability = None
        if request.is_robust and request.counts_units and units.numbers is not None:
            self._testability = Testability(likelihood, self.best, inverse, units)
            for place in np.flatnonzero(self.is_finite):
                self.is_testable[place] = self._testability.allows(self.functionals[:, [place]])
        self.is_testable &= self.df > 0

    @property
    def df(self) -> float:
        """Of the t distribution that a coefficient is referred to. A survey's is R's `svyglm`'s."""
        if self.request.is_survey:
            return self.n_units - int(self.kept.sum())
        return self.n_units - 1 if self._testability else np.inf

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

    def _ratio(self, combinations: Array) -> float:
        """The likelihood-ratio statistic for these combinations of the entries all being zero."""
        if not combinations.size:
            return 0.0
        is_finite = self.is_finite[combinations.any(axis=1)].all()
        return (self._finite if is_finite else self._whole).ratio(self.functionals @ combinations)

    def _wald(self, combinations: Array) -> float:
        """The same by Wald's statistic. It is NaN where the errors cannot give one."""
        used = combinations.any(axis=1)
        if not used.any():
            return 0.0
        if not (self.is_finite & self.is_testable)[used].all():
            return np.nan
        L = combinations[used]
        values, V = self.coef[used] @ L, L.T @ self.covariance[np.ix_(used, used)] @ L
        scale = np.sqrt(V.diagonal())
        variances, axes = np.linalg.eigh(V / scale / scale[:, None])
        if not variances[0] > SINGULAR:
            return np.nan
        return float((values / scale @ axes) ** 2 @ (1 / variances))

    def _interval(self, place: int) -> tuple[float, float, float]:
        """Its two limits, and its statistic."""
        request, coef, sign = self.request, self.coef[place], self.signs[place]
        if np.isnan(sign):  # Every value of it reaches the same limit.
            return -np.inf, np.inf, np.nan
        if not self.is_testable[place]:
            return np.nan, np.nan, np.nan
        height, functional = two_sided_quantile(request.level, self.df), self.functionals[:, place]
        half = height * self.errors[place]
        if not sign and not request.is_profile:
            return coef - half, coef + half, (coef / self.errors[place]) ** 2
        statistic = np.nan if request.is_robust else self._ratio(np.eye(self.rank, 1, -place))
        if not sign:
            lower, upper = (
                self._finite.limit(functional, side, coef + side * half, coef, height)
                for side in (-1, 1)
            )
            return lower, upper, statistic
        end = np.nan
        if not request.is_robust:
            end = self._whole.limit(functional, -int(sign), 0.0, coef, height)
        return (end, coef, statistic) if sign > 0 else (coef, end, statistic)

    def _p(self, statistics: Array, counts: Array) -> Array:
        """For statistics that tend to χ² with `counts` degrees of freedom."""
        from scipy.special import chdtrc, fdtrc

        counts = np.where(counts > 0, counts, np.nan)
        if np.isinf(self.df):
            return np.asarray(chdtrc(counts, statistics))
        # Among clusters, Hotelling's T². For one combination both are the t test.
        df = self.df if self.request.is_survey else self.df + 1 - counts
        return np.asarray(fdtrc(counts, df, statistics / counts * df / self.df))

    @cached_property
    @own_threads()
    def intervals(self) -> Array:
        """One row each for the lower limits, the upper limits and p."""
        lower, upper, statistics = np.array(parallel_map(self._interval, range(self.rank))).T
        return np.array([lower, upper, self._p(statistics, np.ones(self.rank))])

    def _test(self, sizes: Array, term: Term) -> tuple[float, int]:
        classes = np.eye(self.design.likelihood.n_classes - 1)
        wider, narrower = (
            np.kron(classes, constraints(features, self.kept, self._aliases, sizes))
            for features in ([*term.own, *term.above], term.above)
        )
        if not (count := wider.shape[1] - narrower.shape[1]):
            return 0.0, 0
        statistic = self._wald if self.request.is_robust else self._ratio
        found = float(np.maximum(statistic(wider) - statistic(narrower), 0))
        if self._testability and np.isfinite(found):
            is_supported = self._testability.allows(
                self.functionals @ wider, self.functionals @ narrower
            )
            return found if is_supported else np.nan, count
        return found, count

    @own_threads()
    def tests(self, terms: Sequence[Term]) -> Array:
        """For each term, the statistic of leaving it out, its df and p.

        These are type II tests: the terms that contain it are left out on both sides.
        """
        sizes = np.linalg.norm(np.linalg.inv(self.design.basis), axis=0)
        statistics, counts = np.reshape(parallel_map(partial(self._test, sizes), terms), (-1, 2)).T
        return np.array([statistics, counts, self._p(statistics, counts)])
