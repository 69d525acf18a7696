"""Crammer and Singer's SVM: one margin for all the classes."""

from dataclasses import replace

import numpy as np

from separatrix.certificate import Array, JointMarginClaim
from separatrix.data.arrays import dense
from separatrix.data.dataset import Dataset
from separatrix.data.threads import own_threads
from separatrix.families.svm import routes
from separatrix.families.svm.planes import with_stretch
from separatrix.fit.spec import Draft
from separatrix.models.model import Model
from separatrix.models.predictor import Support
from separatrix.models.results import JointMargin, Steps
from separatrix.models.rules import OneAgainstRest
from separatrix.solvers.margin import active_set
from separatrix.solvers.margin.joint import Bounded, Joint
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.newton.method import AIM

POLISHED = 1e-11


def _with_margin(model: Model) -> Model:
    length = np.linalg.norm(model.theta[:, :-1])
    return model.with_results(JointMargin(2 / float(length) if length else np.inf))


def from_plane(draft: Draft, claim: JointMarginClaim) -> Draft:
    """With two classes W is ±w/2, and the problem is half of the usual one at twice the C."""
    support = replace(draft.model.support, dual_coef=draft.model.support.dual_coef / 2)
    model = _with_margin(replace(draft.model, held_support=support))
    return replace(draft, model=model, claim=claim, primal=draft.primal / 2, dual=draft.dual / 2)


def solve(data: Dataset, claim: JointMarginClaim, monitor: Monitor) -> Draft:
    data.require_memory("multi_class='crammer_singer'")
    X, labels, weights = data.used_rows()
    k, is_free = len(data.classes), claim.intercept == "free"
    centre = np.zeros(data.n_features)
    if is_free and isinstance(X, np.ndarray):
        X = X - (centre := X.mean(axis=0))
    aim = AIM * monitor.tol
    is_small = data.n_used * data.width * k <= routes.MOST_ENTRIES_TO_POLISH
    joint = Joint(X, labels, weights, claim.C, is_free)
    with own_threads(takes_blas=not is_small):
        found = joint.solve(aim, min(aim, POLISHED) if is_small else aim, monitor)

    def refined() -> Draft:
        rows, upper = dense(data.used_rows()[0]), claim.C * weights
        theta, R = active_set.refine_joint(rows, labels, upper, is_free, found.R, monitor)
        exact = _draft(data, claim, Bounded(theta, R, np.inf, 0.0), 0 * centre, monitor)
        return with_stretch(exact, monitor.tol)

    draft = with_stretch(_draft(data, claim, found, centre, monitor), monitor.tol)
    return (
        replace(draft, retry=refined) if routes.can_refine_all(data, k, monitor.max_iter) else draft
    )


def _draft(
    data: Dataset, claim: JointMarginClaim, found: Bounded, centre: Array, monitor: Monitor
) -> Draft:
    labels, weights = (each[data.weights > 0] for each in (data.labels, data.weights))
    coef, k = np.ascontiguousarray(found.theta[:-1].T), len(data.classes)
    intercept = found.theta[-1] - coef @ centre
    noise = 2.0**-51 * (1 + (abs(coef) @ data.given_reach[:-1] + abs(intercept)).max())
    if np.isinf(claim.C):
        coef, intercept = coef * (1 + 2 * noise), intercept * (1 + 2 * noise)
    used = np.flatnonzero(found.R.any(axis=1))
    used = used[np.argsort(labels[used], kind="stable")]
    counts = np.bincount(labels[used], minlength=k).astype(np.int32)
    support = Support(np.flatnonzero(data.weights)[used], counts, -found.R[used].T)
    parts = coef, intercept - intercept.mean()
    model = Model(data.classes, data.n_features, OneAgainstRest(), *parts, held_support=support)
    model = _with_margin(model).with_results(Steps(max(monitor.iterations, 1)))
    # Rounding moves each score by `noise`, and each column of XᵀR by this much.
    drift = 2.0**-51 * abs(found.R).sum() * np.linalg.norm(data.given_reach)
    exposed = 8 * found.primal if np.isinf(claim.C) else claim.C * weights[used].sum()
    pad = noise * exposed + drift * (drift + np.linalg.norm(coef))
    doubtful = not found.primal - found.dual + pad <= monitor.tol * found.primal < np.inf
    return Draft(model, claim, float(found.primal), float(found.dual), doubtful, monitor.limit)
