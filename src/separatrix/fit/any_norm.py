"""Softmax regression as L(θ) + λ·R(‖θ‖), for any norm and any increasing R."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np

from separatrix.certificate import (
    Array,
    Certificate,
    Floor,
    Growth,
    LogisticClaim,
    Matrix,
    Norm,
    NormClaim,
    relative_gap,
)
from separatrix.data.block import Block
from separatrix.data.blocks import Largest
from separatrix.data.dataset import Dataset, dataset
from separatrix.errors import NotSeparableError, SeparationError
from separatrix.fit.logistic import SoftmaxFitter, fit_logistic
from separatrix.fit.verification import settle
from separatrix.models.model import Model
from separatrix.problems import norms
from separatrix.problems.growth import GrowthFunction
from separatrix.problems.softmax import Point, one_hot
from separatrix.solvers.ball import BallSolver
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.radius_search import Oracle, RadiusSearch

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

    def __call__(self, radius: float, accuracy: float, monitor: Monitor) -> tuple[Array, Point]:
        log_strength, start = self._guess(radius)
        strength = float(np.exp(log_strength))
        penalty = (0.0, strength) if self._is_lasso else (strength, 0.0)
        theta = self._fitter.solve(*penalty, start, monitor.inner(monitor.tol / 10, 200)).theta
        self._known.append((self._norm.value(theta[self._normed].T), log_strength, theta))
        return theta, self._fitter.loss.at(theta)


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
            model = fit_logistic(part, np.inf, monitor.inner(1e-9, 100))
        except SeparationError as error:
            data.require_memory("A floor from the boundary rows")
            rows = error.separability.boundary_rows
            part = dataset(data.rows(rows), data.classes[data.labels[rows]], data.weights[rows])
            model = fit_logistic(part, np.inf, monitor.inner(1e-9, 100))
        proof = model.certificate
        if proof and proof.status == "optimal" and isinstance(proof.claim, LogisticClaim):
            return Floor(proof.claim, np.searchsorted(data.classes, part.classes), rows), proof.dual
    return None


class NormFitter:
    def __init__(
        self, data: Dataset, norm: str | Norm, growth: Growth, penalize_intercept: bool
    ) -> None:
        self.name, self.norm, self.R = norm, norms.resolve(norm), GrowthFunction(growth)
        self.normed = slice(None) if penalize_intercept else slice(-1)
        self.fitter = SoftmaxFitter(
            data, "penalized" if penalize_intercept else "free", len(data.classes)
        )
        self.data, self.loss = self.fitter.data, self.fitter.loss
        self.theta = self.fitter.start()
        self._floor: Floor | None = None

    @cached_property
    def _oracle(self) -> Oracle:
        if self.name == "frobenius" or (self.name == "l1" and self.data.in_memory):
            return _PenaltyOracle(self.fitter, self.norm, self.normed, self.name == "l1")
        return BallSolver(self.loss, self.norm, self.normed, self.fitter.start()).solve

    @cached_property
    def _search(self) -> RadiusSearch:
        return RadiusSearch(
            self.loss, self.norm, self.normed, self._oracle, self.loss.at(self.fitter.start())
        )

    def fit(self, lam: float, monitor: Monitor) -> tuple[Model, float]:
        """The model, and its loss."""
        growth, data = self.R.growth, self.data
        is_ridge = self.name == "frobenius" and growth == 2
        if is_ridge or (self.name == "l1" and growth == 1 and data.in_memory):
            penalty = (2 * lam, 0.0) if is_ridge else (0.0, lam)
            direct = self.fitter.solve(*penalty, self.theta, monitor)
            self.theta = direct.theta
            return self.fitter.model(direct, *penalty, monitor), direct.loss
        model, loss = self._searched(lam, monitor)
        is_stuck = model.certificate and model.certificate.status == "rounding limit"
        if is_stuck and self._floor is None and (found := _floor(data, monitor)):
            self._floor, self._search.floor = found
            return self._searched(lam, monitor)
        return model, loss

    def _searched(self, lam: float, monitor: Monitor) -> tuple[Model, float]:
        growth, data = self.R.growth, self.data
        solution = self._search.minimize(lam, self.R, monitor)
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
        )
        status = monitor.ending(relative_gap(solution.primal, solution.dual))
        certificate = Certificate(
            solution.primal,
            solution.dual,
            status,
            monitor.tol,
            claim,
            data.class_weight,
            monitor.history,
        )
        facts = {"n_iter_": np.array([max(monitor.iterations, 1)], np.int32)}
        coef, intercept = rows[:, :-1].copy(), rows[:, -1].copy()
        model = Model(
            "", data.classes, data.n_features, "softmax", coef, intercept, certificate, facts=facts
        )
        value_noise, column_noise = self.loss.noise(
            self.loss.at(self.theta), self.normed != slice(None)
        )
        slope_noise = self.norm.dual(np.tile(column_noise[self.normed], (len(rows), 1)))
        noise = value_noise + solution.knots[-1] * slope_noise
        is_cut_short = status == "time limit"  # It claims nothing that rounding could undo.
        if noise > 0.1 * monitor.tol * solution.primal and not is_cut_short:
            model = settle(model, data, monitor)
        return model, solution.loss

    def separates(self) -> bool:
        return bool(self.data.blocks.sum(_worst_lead, self.loss.at(self.theta).scores).value < 0)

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

    def separating_fit(self, monitor: Monitor) -> tuple[float, Model, float]:
        """Lower λ tenfold at a time until L < log 2, which proves separation (result 1)."""
        from separatrix.fit.separability import decide, is_within_limit

        unit, previous, is_known = self.data.least_weight, np.inf, False
        for decade in range(MAX_DECADES):
            lam = unit * 10.0**-decade
            model, loss = self.fit(lam, monitor.part(f"λ = {lam:.3g}"))
            if loss < unit * np.log(2) or monitor.out_of_time:
                return lam, model, loss
            # Where the exact test is too big to run, it raises only once the loss is flat.
            if not is_known and loss > (0.7 if is_within_limit(self.data) else 0.999) * previous:
                result, is_known = decide(self.data), True
                if not result.separable:
                    raise NotSeparableError(
                        "The classes are not linearly separable, so no λ separates them. "
                        "Give lam a number instead.",
                        result,
                    )
            previous = loss
        raise ValueError(
            f"The classes are separable, but so narrowly that λ = {lam:.0e} does not separate "
            "them in float64. separability() gives an exact separator."
        )


def fit_any_norm(
    data: Dataset,
    lam: float | Literal["auto"],
    norm: str | Norm,
    growth: Growth,
    penalize_intercept: bool,
    monitor: Monitor,
) -> Model:
    fitter = NormFitter(data, norm, growth, penalize_intercept)
    if isinstance(lam, str):
        lam, model, loss = fitter.separating_fit(monitor)
    else:
        model, loss = fitter.fit(lam, monitor)
    separates = fitter.separates()
    facts = {
        **model.facts,
        "lam_": float(lam),
        "loss_": float(loss),
        "separates_": separates,
        "lam_bound_": fitter.lam_bound() if separates else None,
    }
    return replace(model, estimator="SoftmaxRegression", facts=facts)
