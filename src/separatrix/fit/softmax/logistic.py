"""Softmax regression in scikit-learn's form: L(θ) + ((1 − r)·‖W‖²/2 + r·‖W‖₁) / C."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from math import prod
from typing import Any, Self

import numpy as np

from separatrix.certificate import Array, Claim, Intercept, LogisticClaim
from separatrix.data.dataset import Dataset
from separatrix.data.threads import own_threads
from separatrix.errors import MAX_UNPENALIZED_COEFFICIENTS, SeparationError
from separatrix.fit.separability import decide
from separatrix.fit.softmax import routes
from separatrix.fit.softmax.inference import find_aliases, infer
from separatrix.fit.spec import Draft, Spec
from separatrix.models.model import Model
from separatrix.models.results import Steps
from separatrix.problems.penalties import Penalty
from separatrix.problems.softmax import SoftmaxLoss
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.newton import method as newton
from separatrix.solvers.newton.hessians import Hessians
from separatrix.solvers.proximal import method as proximal
from separatrix.solvers.whole import WholeSolver


def softmax_model(data: Dataset, rows: Array, monitor: Monitor) -> Model:
    coef, steps = rows[:, :-1].copy(), Steps(np.array([max(monitor.iterations, 1)], np.int32))
    return Model(
        data.classes, data.n_features, "softmax", coef, rows[:, -1].copy(), results=(steps,)
    )


def has_terms(claim: Claim, ridge: float, lasso: float, intercept: Intercept) -> bool:
    if not isinstance(claim, LogisticClaim):
        return False
    is_close = np.allclose([claim.ridge, claim.lasso], [ridge, lasso], rtol=1e-15, atol=0)
    return is_close and claim.intercept == intercept


class SoftmaxFitter:
    """Fits one data set at one penalty after another, sharing what work it can."""

    def __init__(self, data: Dataset, intercept: Intercept, n_scores: int | None = None) -> None:
        self.data = data.centred() if intercept == "free" else data
        self.intercept = intercept
        k = len(data.classes)
        self.loss = SoftmaxLoss(self.data, n_scores or (k if k > 2 else 1))

    @cached_property
    def _hessians(self) -> Hessians:
        return Hessians(self.loss, routes.forms_hessian(self.data, self.loss.n_scores))

    @cached_property
    def _whole(self) -> WholeSolver:
        return WholeSolver(self.loss, self.intercept != "none", self.intercept == "free")

    def start(self) -> Array:
        return self.loss.start(self.intercept == "free")

    def penalty(self, ridge: float, lasso: float) -> Penalty:
        return Penalty.elastic_net(self.data.width, ridge, lasso, self.intercept)

    def solve(self, penalty: Penalty, theta: Array, monitor: Monitor) -> newton.Solution:
        data, scores, steps = self.data, self.loss.n_scores, monitor.iterations
        if not penalty.is_smooth:
            data.require_memory("An L1 penalty")
        method = "Newton's method" if penalty.is_smooth else "proximal Newton steps"
        polishes = routes.polishes(data, scores, penalty.is_smooth)
        if routes.is_whole(data, scores, penalty.is_smooth):
            monitor.route(f"{method} in one compiled call")
            found = self._whole.minimize(penalty, theta, monitor, polishes)
            if monitor.limit or not found.doubtful:
                return found
            theta = found.theta if np.isfinite(found.primal) else theta
            monitor.iterations = steps
        monitor.route(f"{method} on blocks of rows")
        with own_threads():
            if penalty.is_smooth:
                return newton.minimize(self.loss, penalty, theta, monitor, self._hessians)
            return proximal.minimize(self.loss, penalty, theta, monitor, polishes)

    def draft(
        self,
        found: newton.Solution,
        penalty: Penalty,
        monitor: Monitor,
        aliases: Array | None = None,
    ) -> Draft:
        rows = self.data.to_user(found.theta)
        model, claim = softmax_model(self.data, rows, monitor), penalty.claim(rows, aliases)
        return Draft(model, claim, found.primal, found.dual, found.doubtful, monitor.limit)

    def fit(self, penalty: Penalty, theta: Array, monitor: Monitor) -> Draft:
        if penalty.is_smooth and not penalty.ridge.any():
            with own_threads():
                return self._unpenalized(penalty, theta, monitor)
        return self.draft(self.solve(penalty, theta, monitor), penalty, monitor)

    def _refuse_if_separated(self) -> None:
        result = decide(self.data, self.intercept != "none")
        if result.kind != "overlap":
            raise SeparationError(
                f"The data shows {result.kind} separation, so the unpenalised fit has no finite "
                f"optimum. These coefficients diverge: {result.divergence()}. "
                "Use a finite C to keep them finite.",
                result,
            )

    def _unpenalized(self, penalty: Penalty, theta: Array, monitor: Monitor) -> Draft:
        data, refuse = self.data, cache(self._refuse_if_separated)
        if data.n_used < routes.ROWS_PER_COLUMN_TO_OVERLAP * data.width:
            refuse()
        if self._hessians.size > MAX_UNPENALIZED_COEFFICIENTS:
            raise ValueError(
                f"An unpenalised fit with {self._hessians.size:,} coefficients is past the limit "
                f"of {MAX_UNPENALIZED_COEFFICIENTS:,}. Use a finite C."
            )
        aliases, aliased = find_aliases(data, self.intercept != "none")
        penalty = replace(penalty, kept=penalty.kept & ~np.isin(np.arange(data.width), aliased))
        theta = self.start() if theta[aliased].any() else theta
        if not penalty.kept.any():
            raise ValueError(
                "Every column is zero and there is no intercept, so there is nothing to fit."
            )
        monitor.route("Newton's method on blocks of rows, without a penalty")
        found = newton.minimize(self.loss, penalty, theta, monitor, self._hessians, refuse)
        if found.doubtful and not monitor.out_of_time:
            refuse()
        draft = self.draft(found, penalty, monitor, aliases)
        inference = infer(self.loss, found.theta, self.start(), penalty.kept)
        return replace(draft, model=draft.model.with_results(inference))


@dataclass(frozen=True)
class LogisticSpec(Spec):
    estimator = "LogisticRegression"
    C: float = 1.0
    l1_ratio: float = 0.0
    fit_intercept: bool = True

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
    def _terms(self) -> tuple[float, float]:
        return float((1 - self.l1_ratio) / self.C), float(self.l1_ratio / self.C)

    def solve(self, data: Dataset, monitor: Monitor, start: Array | None = None) -> Draft:
        fitter = SoftmaxFitter(data, self._intercept)
        theta = fitter.start()
        if start is not None and start.T.shape == theta.shape:
            warm = fitter.data.from_user(start)
            warm[-1] *= self.fit_intercept
            if len(start) > 1 and not self.l1_ratio:
                warm -= warm.mean(axis=1, keepdims=True)
            theta = warm if fitter.loss.at(warm).loss < fitter.loss.at(theta).loss else theta
        return fitter.fit(fitter.penalty(*self._terms), theta, monitor)

    @property
    def ignores_empty_columns(self) -> bool:
        return np.inf > self.C

    def unsolved(self, data: Dataset, rows: Array, monitor: Monitor) -> Draft:
        """Given coefficients, for the checker to measure, with no claim to be optimal."""
        claim = Penalty.elastic_net(data.width, *self._terms, self._intercept).claim(rows)
        return Draft(softmax_model(data, rows, monitor), claim, np.inf, 0.0, True, None, False)

    def states(self, model: Model, claim: Claim) -> bool:
        is_shaped = model.rule == "softmax" and len(model.intercept) != 2
        return is_shaped and self.C > 0 and has_terms(claim, *self._terms, self._intercept)

    @classmethod
    def path(cls, specs: Sequence[Self], data: Dataset, monitor: Monitor) -> Iterator[Draft]:
        """Each fit starts from those before it, which helps most while C rises."""
        fitter = SoftmaxFitter(data, specs[0]._intercept)
        known: dict[float, Array] = {}  # The ridge's solutions, by log C.
        theta, last = fitter.start(), 0.0
        for spec in specs:
            if last > spec.C:
                known, theta = {}, fitter.start()
            if not spec.l1_ratio and np.isfinite(spec.C) and len(known) > 1:
                theta = _extrapolated(known, float(np.log(spec.C)))
            part = monitor.part(f"{monitor.stage} C = {spec.C:.3g}".strip())
            draft = fitter.fit(fitter.penalty(*spec._terms), theta, part)
            theta, last = fitter.data.from_user(draft.model.theta), spec.C
            known = dict([*known.items(), (float(np.log(spec.C)), theta)][-4:])
            yield draft

    def around(self, model: Model, factors: Array) -> tuple[float, Array, list[Self]]:
        """λ = 1/(2C), so that the ridge penalty is λ‖W‖²."""
        lams = (0.5 / self.C or 0.5) * factors
        return 0.5 / self.C, lams, [replace(self, C=0.5 / lam) for lam in lams.tolist()]


def _extrapolated(known: dict[float, Array], at: float) -> Array:
    """The ridge path is smooth in log C, so a polynomial through its last points runs close."""
    nodes = list(known)
    if at - nodes[-1] > 1.5 * min(b - a for a, b in pairwise(nodes)) or not np.isfinite(nodes[-1]):
        return known[nodes[-1]]
    nodes = nodes[-4:] if at - nodes[-1] < 1 else nodes[-2:]
    weights = [prod((at - b) / (a - b) for b in nodes if b != a) for a in nodes]
    return np.asarray(sum(weight * known[a] for weight, a in zip(weights, nodes, strict=True)))
