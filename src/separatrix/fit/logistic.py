"""Softmax regression in scikit-learn's form: L(θ) + ((1 − r)·‖W‖²/2 + r·‖W‖₁) / C."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from separatrix.certificate import Array, Certificate, Intercept, LogisticClaim, relative_gap
from separatrix.data.dataset import Dataset
from separatrix.errors import MAX_UNPENALIZED_COEFFICIENTS, SeparationError
from separatrix.fit.inference import covariance, find_aliases
from separatrix.fit.verification import settle
from separatrix.models.model import Model
from separatrix.problems.softmax import SoftmaxLoss
from separatrix.solvers import newton
from separatrix.solvers.hessians import Hessians
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.preconditioners import Ridge


class SoftmaxFitter:
    """Fits one data set at one penalty after another, sharing what work it can."""

    def __init__(self, data: Dataset, intercept: Intercept, n_scores: int | None = None) -> None:
        self.data = data.centred() if intercept == "free" else data
        self.intercept = intercept
        k = len(data.classes)
        self.loss = SoftmaxLoss(self.data, n_scores or (k if k > 2 else 1))
        self._hessians = Hessians(self.loss)

    def start(self) -> Array:
        return self.loss.start(self.intercept == "free")

    def _ridge(self, strength: float) -> Ridge:
        features = np.ones(self.data.n_features, dtype=bool)
        return Ridge(
            strength * np.append(features, self.intercept == "penalized"),
            np.append(features, self.intercept != "none"),
        )

    def solve(self, ridge: float, lasso: float, theta: Array, monitor: Monitor) -> newton.Solution:
        if lasso:
            from separatrix.solvers import proximal_newton

            self.data.require_memory("An L1 penalty")
            return proximal_newton.minimize(self.loss, ridge, lasso, self.intercept, theta, monitor)
        return newton.minimize(self.loss, self._ridge(ridge), theta, monitor, self._hessians)

    def model(
        self,
        solution: newton.Solution,
        ridge: float,
        lasso: float,
        monitor: Monitor,
        aliases: Array | None = None,
    ) -> Model:
        data, rows = self.data, self.data.to_user(solution.theta)
        certificate = Certificate(
            solution.primal,
            solution.dual,
            monitor.ending(relative_gap(solution.primal, solution.dual)),
            monitor.tol,
            LogisticClaim(ridge, lasso, self.intercept, rows, aliases),
            data.class_weight,
            monitor.history,
        )
        model = Model(
            "LogisticRegression",
            data.classes,
            data.n_features,
            "softmax",
            rows[:, :-1].copy(),
            rows[:, -1].copy(),
            certificate,
            facts={"n_iter_": np.array([max(monitor.iterations, 1)], np.int32)},
        )
        return settle(model, data, monitor) if solution.doubtful and not monitor.limit else model

    def fit(self, C: float, l1_ratio: float, theta: Array, monitor: Monitor) -> Model:
        if np.isinf(C):
            return self._unpenalized(theta, monitor)
        ridge, lasso = (1 - l1_ratio) / C, l1_ratio / C
        return self.model(self.solve(ridge, lasso, theta, monitor), ridge, lasso, monitor)

    def _refuse_if_separated(self) -> None:
        from separatrix.fit.separability import decide

        result = decide(self.data, self.intercept != "none")
        if result.kind != "overlap":
            raise SeparationError(
                f"The data shows {result.kind} separation, so the unpenalised fit has no finite "
                f"optimum. These coefficients diverge: {result.divergence()}. "
                "Use a finite C to keep them finite.",
                result,
            )

    def _unpenalized(self, theta: Array, monitor: Monitor) -> Model:
        data, ridge = self.data, self._ridge(0.0)
        is_wide = data.n_used < 2 * data.width  # Then the classes are usually separable.
        refuse = cache(self._refuse_if_separated)
        if is_wide:
            refuse()
        if self._hessians.size > MAX_UNPENALIZED_COEFFICIENTS:
            raise ValueError(
                f"An unpenalised fit with {self._hessians.size:,} coefficients is past the limit "
                f"of {MAX_UNPENALIZED_COEFFICIENTS:,}. Use a finite C."
            )
        aliases, aliased = find_aliases(data, self.intercept != "none")
        ridge.kept[aliased] = False
        theta = self.start() if theta[aliased].any() else theta
        if not ridge.kept.any():
            raise ValueError(
                "Every column is zero and there is no intercept, so there is nothing to fit."
            )
        solution = newton.minimize(self.loss, ridge, theta, monitor, self._hessians, refuse)
        if solution.doubtful and not monitor.out_of_time:
            refuse()
        model = self.model(solution, 0.0, 0.0, monitor, aliases)
        inference = {
            "covariance": covariance(self.loss, solution.theta, ridge.kept),
            "deviance": 2 * solution.loss,
            "null_deviance": 2 * self.loss.at(self.start()).loss,
        }
        return replace(model, facts={**model.facts, **inference})


def fit_logistic(
    data: Dataset,
    C: float,
    monitor: Monitor,
    l1_ratio: float = 0.0,
    fit_intercept: bool = True,
    start: Array | None = None,
) -> Model:
    """`start` has one row a score, with the intercept last."""
    fitter = SoftmaxFitter(data, "free" if fit_intercept else "none")
    theta = fitter.start()
    if start is not None and start.T.shape == theta.shape:
        warm = fitter.data.from_user(start)
        warm[-1] *= fit_intercept
        if len(start) > 1 and not l1_ratio:
            warm -= warm.mean(axis=1, keepdims=True)
        theta = warm if fitter.loss.at(warm).loss < fitter.loss.at(theta).loss else theta
    return fitter.fit(C, l1_ratio, theta, monitor)


def unsolved(
    data: Dataset, C: float, l1_ratio: float, fit_intercept: bool, theta: Array, monitor: Monitor
) -> Model:
    """Given coefficients as a model, with their true gap and no claim to be optimal."""
    claim = LogisticClaim(
        (1 - l1_ratio) / C, l1_ratio / C, "free" if fit_intercept else "none", theta
    )
    certificate = Certificate(np.inf, 0.0, "uncertified", monitor.tol, claim, data.class_weight)
    coef, intercept = theta[:, :-1].copy(), theta[:, -1].copy()
    model = Model(
        "LogisticRegression", data.classes, data.n_features, "softmax", coef, intercept, certificate
    )
    settled = settle(model, data, monitor).certificate
    assert settled is not None
    return replace(model, certificate=replace(settled, status="uncertified"))


def logistic_path(
    data: Dataset,
    monitor: Monitor,
    Cs: Sequence[float],
    l1_ratio: float = 0.0,
    fit_intercept: bool = True,
) -> Iterator[tuple[int, Model]]:
    """A certified model for each C, with its place in `Cs`, from the smallest C up."""
    fitter = SoftmaxFitter(data, "free" if fit_intercept else "none")
    known: dict[float, Array] = {}  # By log C.
    theta = fitter.start()
    for index in np.argsort(Cs, kind="stable").tolist():
        C = float(Cs[index])
        if not l1_ratio and np.isfinite(C) and len(known) > 1:
            theta = _extrapolated(known, float(np.log(C)))
        model = fitter.fit(C, l1_ratio, theta, monitor.part(f"{monitor.stage} C = {C:.3g}".strip()))
        theta = fitter.data.from_user(model.theta)
        known = dict([*known.items(), (float(np.log(C)), theta)][-4:])
        yield index, model


def _extrapolated(known: dict[float, Array], at: float) -> Array:
    """The ridge path is smooth in log C, so a polynomial through its last points runs close."""
    nodes = list(known)
    if at - nodes[-1] > 1.5 * np.diff(nodes).min() or not np.isfinite(nodes[-1]):
        return known[nodes[-1]]
    nodes = nodes[-4:] if at - nodes[-1] < 1 else nodes[-2:]
    weights = [np.prod([(at - b) / (a - b) for b in nodes if b != a]) for a in nodes]
    return np.tensordot(weights, [known[a] for a in nodes], axes=1)
