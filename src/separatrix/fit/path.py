"""A softmax model's problem, solved again at penalties on both sides of its own."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from separatrix.certificate import Array, LogisticClaim, NormClaim
from separatrix.data.dataset import Dataset
from separatrix.fit.any_norm import NormFitter
from separatrix.fit.logistic import logistic_path
from separatrix.fit.selection import Path, cross_validate, held_out, stratified_folds
from separatrix.models.model import Model
from separatrix.solvers.monitor import Monitor

FACTORS = np.logspace(3, -4, 15)


@dataclass(frozen=True)
class Trace:
    """The logistic form has λ = 1/(2C), so that its ridge penalty is λ‖W‖²."""

    lams: Array
    own: float
    losses: Array
    coefs: Array
    threshold: float  # A loss below it proves separation.


def _around(model: Model) -> tuple[float, Array, Path]:
    claim = model.certificate.claim if model.certificate else None
    if not isinstance(claim, LogisticClaim | NormClaim):
        raise ValueError("The path figures need a logistic or softmax model.")
    if isinstance(claim, LogisticClaim) and model.estimator != "SoftmaxRegression":
        strength = claim.ridge + claim.lasso
        lams, ratio = (strength or 1.0) / 2 * FACTORS, claim.lasso / (strength or 1.0)
        Cs, has_intercept = (0.5 / lams).tolist(), claim.intercept != "none"
        return strength / 2, lams, lambda d, m: logistic_path(d, m, Cs, ratio, has_intercept)
    own = model.facts["lam_"]
    if isinstance(claim, NormClaim):
        norm, growth = claim.norm, claim.growth
    else:
        norm, growth = ("l1", 1.0) if claim.lasso else ("frobenius", 2.0)

    def path(data: Dataset, monitor: Monitor) -> Iterator[tuple[int, Model]]:
        fitter = NormFitter(data, norm, growth, claim.intercept == "penalized")
        for index, factor in enumerate(FACTORS.tolist()):
            yield index, fitter.fit(own * factor, monitor.part())[0]

    return own, own * FACTORS, path


def trace(model: Model, data: Dataset) -> Trace:
    own, lams, path = _around(model)
    losses, coefs = [], []
    for _, fitted in path(data, Monitor(max_iter=300)):
        losses.append(held_out(fitted, data.classes, data.blocks).loss)
        coefs.append(fitted.coef)
    return Trace(lams, own, np.array(losses), np.array(coefs), data.least_weight * np.log(2))


def held_out_scores(model: Model, data: Dataset) -> Array:
    """One row a fold, for the penalties of `trace`."""
    path = _around(model)[2]
    return cross_validate(data, stratified_folds(data), path, Monitor(max_iter=300)).scores
