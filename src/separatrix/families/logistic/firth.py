"""Firth's fit: a stationary point of L − ½ log det(information), the best that a search finds."""

from dataclasses import dataclass, replace

import numpy as np

from separatrix.certificate import Array, Claim, FirthClaim
from separatrix.data.dataset import Dataset
from separatrix.data.threads import own_threads
from separatrix.families.logistic.design import Design, require_size
from separatrix.families.logistic.fitter import softmax_model, without_aliases
from separatrix.families.logistic.sandwich import IndependentUnits
from separatrix.families.logistic.spec import LogisticSpec
from separatrix.families.logistic.unpenalized import is_survey
from separatrix.fit.spec import Draft, Spec
from separatrix.models.model import Model
from separatrix.models.results import Inference
from separatrix.models.rules import Softmax
from separatrix.solvers.likelihood.method import inverse_within, minimize
from separatrix.solvers.likelihood.search import search
from separatrix.solvers.monitor import Monitor

POLISH = 1e-2  # Of tol: the last steps converge fast.
ROWS_TO_START_PLAINLY = 500  # For each coefficient. Then the plain fit's cheaper steps lead close.


@dataclass(frozen=True)
class FirthSpec(Spec):
    estimator = "FirthLogisticRegression"
    takes_offset = True
    fit_intercept: bool = True

    @own_threads()
    def solve(self, data: Dataset, monitor: Monitor, start: Array | None = None) -> Draft:
        require_size(data)
        fitter = LogisticSpec(np.inf, 0, self.fit_intercept).fitter(data)
        penalty = without_aliases(fitter.data, fitter.penalty(0, 0))
        design, k = Design.of(data, penalty.kept, is_firth=True), len(data.classes)
        likelihood, everything = design.likelihood, np.eye(design.likelihood.size)
        monitor.route("quasi-Newton steps on Firth's objective")
        plain = replace(likelihood, is_firth=False)
        point = plain.at(np.zeros(likelihood.size))
        if data.offset is not None:  # At zero, it may leave the information singular.
            point = plain.at(design.gamma_of(fitter.data.to_user(fitter.start())))
            point = minimize(plain, point, everything, 1.0, monitor.inner(1, 50))
        elif data.n_used > ROWS_TO_START_PLAINLY * likelihood.size:
            point = minimize(plain, point, everything, 1.0, monitor.inner(1, 5))
        point = likelihood.at(point.gamma)
        target = (POLISH * monitor.tol) ** 2
        point = minimize(likelihood, point, everything, target, monitor)
        if (
            not monitor.limit
            and (best := search(likelihood, point, everything, monitor).best) is not point
        ):
            point = minimize(likelihood, best, everything, target, monitor)
        V = inverse_within(likelihood.information(point), everything)
        residual, rows = (
            np.sqrt(abs(point.gradient @ V @ point.gradient)),
            design.theta(point.gamma),
        )
        residual = residual if np.isfinite(point.value) else np.inf  # Then it has no gradient.
        df = data.n_used - int(penalty.kept.sum()) if is_survey(data) else None
        if df is not None:
            units = IndependentUnits(None, np.ones(data.n_used), is_corrected=True)
            V = V @ units.meat(likelihood, point) @ V
        covariance = np.full((data.width, k, k), np.nan)
        by_class = np.einsum(
            "js,asbt,jt->jab",
            design.basis,
            V.reshape((k - 1, len(design.basis)) * 2),
            design.basis,
            optimize=True,
        )
        covariance[penalty.kept] = np.pad(by_class, [(0, 0), (1, 0), (1, 0)])
        null = fitter.loss.at(fitter.start())
        null = fitter.loss.solve_intercepts(null) if self.fit_intercept else null
        model = softmax_model(data.classes, rows, monitor.iterations)
        model = model.with_results(
            Inference(covariance, 2 * point.loss, 2 * null.loss, survey_df=df)
        )
        claim = FirthClaim(**vars(penalty.claim(rows, data.offset is not None)))
        return Draft(model, claim, 1.0, 1 - residual, design.is_delicate, monitor.limit)

    def states(self, model: Model, claim: Claim) -> bool:
        is_shaped = model.rule == Softmax() and len(model.intercept) != 2
        return (
            is_shaped
            and type(claim) is FirthClaim
            and (claim.intercept == "free") == self.fit_intercept
        )
