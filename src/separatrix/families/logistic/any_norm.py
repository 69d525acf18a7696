"""Softmax regression as L(θ) + λ·R(‖θ‖), for any norm and any increasing R."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, Self, cast

import numpy as np

from separatrix.certificate import (
    Array,
    Claim,
    ColumnTerms,
    Floor,
    Growth,
    Intercept,
    LogisticClaim,
    Matrix,
    Norm,
    NormClaim,
)
from separatrix.data.block import Block
from separatrix.data.blocks import Largest
from separatrix.data.dataset import Dataset, dataset
from separatrix.data.threads import own_threads
from separatrix.errors import NotSeparableError, SeparationError
from separatrix.families.logistic import routes
from separatrix.families.logistic.fitter import SoftmaxFitter, softmax_model
from separatrix.families.logistic.spec import LASSO_CHOICES, LogisticSpec, has_terms
from separatrix.fit.separability import decide, is_within_limit
from separatrix.fit.spec import Draft, Spec
from separatrix.forking import cached_property
from separatrix.models.model import Model
from separatrix.models.results import Separating
from separatrix.models.rules import Softmax
from separatrix.problems import norms
from separatrix.problems.curvature import one_hot
from separatrix.problems.growth import GrowthFunction
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.norms.ball import BallSolver
from separatrix.solvers.norms.radius_search import Oracle, OracleAnswer, RadiusSearch

MAX_DECADES = 60


class _PenaltyOracle:
    """Reaches a radius through a ridge or lasso fit, whose solvers are the tuned ones.

    Any strength gives a valid line, so an interpolated guess at it is enough.
    """

    def __init__(self, fitter: SoftmaxFitter, norm: Norm, normed: slice, is_lasso: bool) -> None:
        self._fitter, self._norm, self._normed, self._is_lasso = fitter, norm, normed, is_lasso
        self._pull = norm.dual(fitter.loss.gradient(fitter.loss.at(fitter.start()))[normed].T)
        self._known: list[tuple[float, float, Array]] = []  # Radius, log strength, θ.

    def _guess(self, radius: float) -> tuple[float, Array]:
        below = max((k for k in self._known if k[0] <= radius), key=lambda k: -k[1], default=None)
        above = max((k for k in self._known if k[0] > radius), key=lambda k: k[1], default=None)
        if below is None and self._is_lasso:
            below = (0.0, float(np.log(self._pull)), self._fitter.start())
        if below is None:
            near = (
                np.log(self._pull / radius)
                if above is None
                else above[1] + np.log(above[0] / radius)
            )
            return float(near), self._fitter.start()
        if above is None:
            return below[1] - np.log(8 if radius > 1.3 * below[0] else 3), below[2]
        share = float(np.clip((radius - below[0]) / (above[0] - below[0]), 0.05, 0.95))
        return below[1] + share * (above[1] - below[1]), (below if share < 0.5 else above)[2]

    def __call__(self, radius: float, accuracy: float, monitor: Monitor) -> OracleAnswer:
        log_strength, start = self._guess(radius)
        strength = float(np.exp(log_strength))
        penalty = self._fitter.penalty(strength * (not self._is_lasso), strength * self._is_lasso)
        theta = self._fitter.solve(penalty, start, monitor.inner(monitor.tol / 10, 200)).theta
        self._known.append((self._norm.value(theta[self._normed].T), log_strength, theta))
        return OracleAnswer(theta, self._fitter.loss.at(theta))


def _worst_lead(block: Block, scores: Matrix) -> Largest:
    """The most by which another class outscores a row's own."""
    xp, own = block.xp, one_hot(block, scores.shape[1])
    leads = scores - xp.sum(xp.where(own, scores, 0.0), axis=1, keepdims=True)
    return Largest(float(xp.max(xp.where(own, -np.inf, leads))) if block.n_rows else -np.inf)


def _floor(data: Dataset, monitor: Monitor) -> tuple[Floor, float] | None:
    """The least loss of all. Under a slow R, no sloping line reaches far enough to replace it."""
    part, rows = data, None
    with suppress(ValueError):  # There is no such fit, or it is past a limit.
        try:
            draft = LogisticSpec(np.inf).solve(part, monitor.inner(1e-9, 100))
        except SeparationError as error:
            data.require_memory("A floor from the boundary rows")
            rows = error.separability.boundary_rows
            part = dataset(data.rows(rows), data.classes[data.labels[rows]], data.weights[rows])
            draft = LogisticSpec(np.inf).solve(part, monitor.inner(1e-9, 100))
        if draft.relative_gap <= 1e-9:
            claim = cast(LogisticClaim, draft.claim)
            return Floor(claim, np.searchsorted(data.classes, part.classes), rows), draft.dual
    return None


def _direct_terms(lam: float, norm: str | Norm, growth: Growth) -> tuple[float, float] | None:
    """The ridge and the lasso, if the penalty is one of them."""
    if norm == "frobenius" and growth == 2:
        return 2 * lam, 0.0
    return (0.0, lam) if norm in ("l1", "group") and growth == 1 else None


def _column_terms(norm: str | Norm, d: int) -> ColumnTerms:
    return ColumnTerms(groups=np.arange(d) if norm == "group" else None)


class NormFitter:
    def __init__(
        self, data: Dataset, norm: str | Norm, growth: Growth, penalize_intercept: bool
    ) -> None:
        self.name, self.norm, self.R = norm, norms.resolve(norm), GrowthFunction(growth)
        self.normed = slice(None) if penalize_intercept else slice(-1)
        self.fitter = SoftmaxFitter(
            data,
            "penalized" if penalize_intercept else "free",
            len(data.classes),
            _column_terms(norm, data.n_features),
        )
        self.data, self.loss = self.fitter.data, self.fitter.loss
        self.theta = self.fitter.start()
        self._floor: Floor | None = None

    @cached_property
    def _oracle(self) -> Oracle:
        if self.name in ("frobenius", "l1", "group"):
            return _PenaltyOracle(self.fitter, self.norm, self.normed, self.name != "frobenius")
        return BallSolver(self.loss, self.norm, self.normed, self.fitter.start()).solve

    @cached_property
    def _search(self) -> RadiusSearch:
        return RadiusSearch(
            self.loss, self.norm, self.normed, self._oracle, self.loss.at(self.fitter.start())
        )

    def fit(self, lam: float, monitor: Monitor) -> Draft:
        draft = self._fit(lam, monitor)
        if isinstance(self.name, str) and routes.can_use_barrier(self.data, monitor.max_iter):
            return replace(draft, retry=lambda: self._by_barrier(lam, monitor))
        return draft

    def _by_barrier(self, lam: float, monitor: Monitor) -> Draft:
        from separatrix.solvers.norms.interior import Interior

        monitor.route("a search over the radius, with a barrier method")
        start = self.fitter.start()
        oracle = Interior(self.loss, str(self.name), self.normed, start).solve
        search = RadiusSearch(self.loss, self.norm, self.normed, oracle, self.loss.at(start))
        search.floor = self._search.floor if self._floor else 0.0
        with np.errstate(all="ignore"):
            return self._searched(search, lam, monitor.inner(monitor.tol, monitor.max_iter))

    def _fit(self, lam: float, monitor: Monitor) -> Draft:
        terms = _direct_terms(lam, self.name, self.R.growth)
        if terms:
            penalty = self.fitter.penalty(*terms)
            direct = self.fitter.solve(penalty, self.theta, monitor)
            self.theta = direct.theta
            return self.fitter.draft(direct, penalty, monitor)
        monitor.route("a search over the radius")
        draft = self._searched(self._search, lam, monitor)
        # Under a slow R, a line may have to hold so far out that rounding in its slope undoes it.
        is_slow = callable(self.R.growth) or self.R.growth < 1
        is_stuck = draft.relative_gap > monitor.tol or (draft.doubtful and is_slow)
        if is_stuck and not (draft.limit or self._floor) and (found := _floor(self.data, monitor)):
            self._floor, self._search.floor = found
            return self._searched(self._search, lam, monitor)
        return draft

    def _searched(self, search: RadiusSearch, lam: float, monitor: Monitor) -> Draft:
        growth, data, is_steered = self.R.growth, self.data, search is not self._search
        with own_threads():
            solution = search.minimize(lam, self.R, monitor, is_steered)
        self.theta, rows = solution.theta, data.to_user(solution.theta)
        dual_points = np.array([data.to_user(point) for point in solution.dual_points])
        claim = NormClaim(
            lam,
            self.name,
            growth if callable(growth) else float(growth),
            self.fitter.intercept,
            dual_points.reshape(-1, *rows.shape),
            solution.knots,
            solution.lines,
            self._floor,
            np.reshape([each.T for each in solution.gradients], (-1, *rows.shape))
            if is_steered
            else None,
        )
        value_noise, column_noise = self.loss.noise(
            self.loss.at(self.theta), self.normed != slice(None)
        )
        slope_noise = self.norm.dual(np.tile(column_noise[self.normed], (len(rows), 1)))
        noise = value_noise + solution.knots[-1] * slope_noise
        doubtful = noise > 0.1 * monitor.tol * solution.primal or self._floor is not None
        model, bounds = (
            softmax_model(data.classes, rows, monitor.iterations),
            (solution.primal, solution.dual),
        )
        return Draft(model, claim, *bounds, doubtful or is_steered, monitor.limit)

    def lam_bound(self) -> float:
        """Result 5: scale θ until P > 3/4; below log(3/2)/R(‖θ‖) every minimiser separates."""
        unit = self.data.least_weight
        ray = self.loss.line(self.loss.at(0 * self.theta), self.theta)
        low, high = 0.0, 1.0
        while ray.probe(high)[0] >= unit * np.log(4 / 3) and high < 1e300:
            low, high = high, 2 * high
        for _ in range(20 if low else 0):
            middle = (low + high) / 2
            low, high = (
                (middle, high) if ray.probe(middle)[0] >= unit * np.log(4 / 3) else (low, middle)
            )
        return (
            unit
            * float(np.log(3 / 2))
            / self.R.at(high * self.norm.value(self.theta[self.normed].T.copy()))
        )

    def described(self, draft: Draft, lam: float) -> Draft:
        """The latest fit, with what it says of separation."""
        point = self.loss.at(self.theta)
        bound = (
            self.lam_bound() if self.data.blocks.sum(_worst_lead, point.scores).value < 0 else None
        )
        found = Separating(lam, float(point.loss), bound is not None, bound)
        return replace(draft, model=draft.model.with_results(found))

    def separating_fit(self, monitor: Monitor) -> tuple[float, Draft]:
        """Lower λ tenfold at a time until L < log 2, which proves separation (result 1)."""
        unit, previous, is_known = self.data.least_weight, np.inf, False
        for decade in range(MAX_DECADES):
            lam = unit * 10.0**-decade
            draft = self.fit(lam, monitor.part(f"λ = {lam:.3g}"))
            loss = self.loss.at(self.theta).loss
            if loss < unit * np.log(2) or monitor.out_of_time:
                return lam, draft
            # Where the exact test is too big to run, it raises only once the loss is flat.
            if not is_known and loss > (0.7 if is_within_limit(self.data) else 0.999) * previous:
                try:
                    result, is_known = decide(self.data, max_time=monitor.time_left), True
                except TimeoutError:
                    return lam, replace(draft, limit="time limit")
                if not result.separable:
                    raise NotSeparableError(
                        "The classes are not linearly separable, so no lam separates them. "
                        "Give lam a number instead.",
                        result,
                    )
            previous = loss
        raise ValueError(
            f"The classes are separable, but so narrowly that lam = {lam:.0e} does not separate "
            "them in float64. separability() gives an exact separator."
        )


@dataclass(frozen=True)
class NormSpec(Spec):
    estimator = "SoftmaxRegression"
    lam: float | Literal["auto"] = 1.0
    norm: str | Norm = "frobenius"
    growth: Growth = 2
    penalize_intercept: bool = True

    def solve(self, data: Dataset, monitor: Monitor, start: Array | None = None) -> Draft:
        fitter, lam = NormFitter(data, self.norm, self.growth, self.penalize_intercept), self.lam
        if isinstance(lam, str):
            lam, draft = fitter.separating_fit(monitor)
        else:
            draft = fitter.fit(lam, monitor)
        return draft.mapped(lambda each: fitter.described(each, float(lam)))

    @property
    def ignores_empty_columns(self) -> bool:
        is_direct = _direct_terms(1.0, self.norm, self.growth) is not None
        return self.lam != "auto" and self.norm != "group" and is_direct

    def without_rows(self, model: Model) -> Model:
        claim = model.claim
        if not (isinstance(claim, NormClaim) and claim.floor and claim.floor.rows is not None):
            return model
        return model.with_claim(replace(claim, floor=replace(claim.floor, rows=np.zeros(0, int))))

    def with_rows(self, model: Model, solved: Callable[[], Draft]) -> Model | None:
        claim = model.claim
        if not (isinstance(claim, NormClaim) and claim.floor and claim.floor.rows is not None):
            return None
        again = solved().claim
        floor = again.floor if isinstance(again, NormClaim) else None
        return model.with_claim(replace(claim, floor=floor)) if floor else model

    def states(self, model: Model, claim: Claim) -> bool:
        found, is_shaped = model.result(Separating), len(model.intercept) == len(model.classes)
        if not (
            found and self.lam in ("auto", found.lam_) and is_shaped and model.rule == Softmax()
        ):
            return False
        intercept: Intercept = "penalized" if self.penalize_intercept else "free"
        if isinstance(claim, NormClaim):
            shown = (found.lam_, self.norm, self.growth, intercept)
            return (claim.lam, claim.norm, claim.growth, claim.intercept) == shown
        terms = _direct_terms(found.lam_, self.norm, self.growth)
        columns = _column_terms(self.norm, model.n_features)
        return (
            terms is not None
            and type(claim) is LogisticClaim
            and has_terms(claim, *terms, intercept, columns)
        )

    def choices(self, data: Dataset, monitor: Monitor) -> Array:
        """Here C is 1/λ."""
        terms = _direct_terms(1.0, self.norm, self.growth)
        if not (terms and terms[1]):
            return super().choices(data, monitor)
        fitter = NormFitter(data, self.norm, self.growth, self.penalize_intercept).fitter
        return LogisticSpec(l1_ratio=1).grid(fitter, LASSO_CHOICES, monitor)[0]

    def fixed(self, model: Model) -> Self:
        return replace(self, lam=model.attributes()["lam_"])

    def at(self, C: float) -> Self:
        return replace(self, lam=1 / C)

    @classmethod
    def path(cls, specs: Sequence[Self], data: Dataset, monitor: Monitor) -> Iterator[Draft]:
        fitter = NormFitter(data, specs[0].norm, specs[0].growth, specs[0].penalize_intercept)
        return (fitter.fit(float(spec.lam), monitor.part()) for spec in specs)

    def around(self, model: Model, factors: Array) -> tuple[float, Array, list[Self]]:
        own = model.attributes()["lam_"]
        return own, own * factors, [replace(self, lam=lam) for lam in (own * factors).tolist()]
