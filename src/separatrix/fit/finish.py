"""The one step that sets a status, for the model that the user gets."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from separatrix.certificate import Array, Certificate, Status
from separatrix.check.arithmetic import Refuted
from separatrix.check.claims import check
from separatrix.data.arrangement import sets_of
from separatrix.data.dataset import Dataset
from separatrix.fit.evidence import extended, parameters_of
from separatrix.fit.spec import Draft, Spec
from separatrix.models.model import Model
from separatrix.solvers.monitor import Monitor

# Σ|w·centre|. Past this, rounding an unscaled intercept moves scores more than solvers allow for.
FAR_CENTRES = 1e3
LEAST_TIME_TO_CHECK = 1.0  # Seconds, even past max_time: most checks are brief, and save a proof.
ADVICE = {
    "time limit": "Allow more time to go further.",
    "iteration limit": "Raise max_iter to go further.",
    "rounding limit": "That is all float64 can prove; scale the columns, or regularise more.",
}


def judged(draft: Draft, data: Dataset, monitor: Monitor) -> Draft:
    """The draft in the user's units, with the checker's bounds wherever rounding could matter."""
    model, doubtful, bounds = draft.model, draft.doubtful, (draft.primal, draft.dual)
    tol, limit = monitor.tol, draft.limit
    if data.scaling is not None:
        model = model.in_user_units(data.scaling)
        if model.coef is not None:
            doubtful |= (abs(model.coef) @ abs(data.scaling.centre)).max() > FAR_CENTRES
    # A fit that ran out of time, and says so, claims nothing that rounding could undo.
    if doubtful and (draft.limit != "time limit" or draft.relative_gap <= tol):
        try:
            rows = extended(data.chunks, data.offset, sets_of(data))
            deadline = max(monitor.deadline, time.perf_counter() + LEAST_TIME_TO_CHECK)
            is_unfinished = limit == "iteration limit" and draft.relative_gap > tol
            parameters = parameters_of(model)
            bounds = check(draft.claim, parameters, rows, tol, None, deadline, is_unfinished)
        except TimeoutError:
            bounds, limit = (draft.primal, 0.0), "time limit"
        except Refuted:
            bounds = np.inf, 0.0
    found = Draft(model, draft.claim, *bounds, False, limit, draft.claims_optimum)
    if found.relative_gap <= tol or draft.retry is None or limit == "time limit":
        return found
    return min(found, judged(draft.retry(), data, monitor), key=lambda each: each.relative_gap)


def stamped(
    spec: Spec, draft: Draft, tol: float, class_weight: Array | None, history: Array
) -> Model:
    """A judged draft's model, with its status."""
    status: Status = draft.limit or "rounding limit"
    if not draft.claims_optimum:
        status = draft.limit or "uncertified"
    elif draft.relative_gap <= tol:
        status = draft.claim.success
    proof = Certificate(draft.primal, draft.dual, status, tol, draft.claim, class_weight, history)
    model = replace(draft.model, estimator=spec.estimator, params=vars(spec), certificate=proof)
    return spec.without_rows(model)


def finish(spec: Spec, draft: Draft, data: Dataset, monitor: Monitor) -> Model:
    draft = judged(draft, data, monitor)
    return stamped(spec, draft, monitor.tol, data.class_weight, monitor.history)


def _narrowed(specs: Sequence[Spec], data: Dataset) -> tuple[Dataset, Array | None]:
    can_narrow = all(spec.ignores_empty_columns for spec in specs)
    return data.without_empty_columns() if can_narrow else (data, None)


def fit(spec: Spec, data: Dataset, monitor: Monitor, start: Array | None = None) -> Model:
    narrow, columns = _narrowed([spec], data)
    if columns is not None and start is not None and start.shape[1] == data.width:
        start = start[:, np.append(columns, -1)]
    model = finish(spec, spec.solve(narrow, monitor, start), narrow, monitor)
    return model if columns is None else model.widened(columns, data.n_features, data.scaling)


def solved(spec: Spec, data: Dataset, monitor: Monitor) -> Draft:
    """A judged draft, for its dual point. Its coefficients may lack the empty columns."""
    narrow = _narrowed([spec], data)[0]
    return judged(spec.solve(narrow, monitor), narrow, monitor)


def fit_path(specs: Sequence[Spec], data: Dataset, monitor: Monitor) -> Iterator[Model]:
    narrow, columns = _narrowed(specs, data)
    for spec, draft in zip(specs, type(specs[0]).path(specs, narrow, monitor), strict=True):
        draft = judged(draft, narrow, monitor)
        model = stamped(spec, draft, monitor.tol, data.class_weight, np.empty((0, 2)))
        yield model if columns is None else model.widened(columns, data.n_features, data.scaling)


def shortfall(certificate: Certificate | None) -> str | None:
    """A warning for a fit that stopped at a limit."""
    if certificate is None or certificate.status not in ADVICE:
        return None
    return (
        f"The fit stopped at the {certificate.status} with a relative gap of "
        f"{certificate.relative_gap:.2g}, above {certificate.tol:g}. {ADVICE[certificate.status]}"
    )
