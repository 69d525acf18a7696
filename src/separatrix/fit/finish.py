"""The one step that sets a status, for the model that the user gets."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from separatrix.certificate import Array, Certificate, Status, relative_gap
from separatrix.check.arithmetic import Refuted
from separatrix.check.claims import check
from separatrix.data.dataset import Dataset
from separatrix.fit.evidence import parameters_of
from separatrix.fit.spec import Draft, Spec
from separatrix.models.model import Model
from separatrix.solvers.monitor import Monitor

# Σ|w·centre|. Past this, rounding an unscaled intercept moves scores more than solvers allow for.
FAR_CENTRES = 1e3
ADVICE = {
    "time limit": "Allow more time to go further.",
    "iteration limit": "Raise max_iter to go further.",
    "rounding limit": "That is all float64 can prove; try centred, scaled columns or a smaller C.",
}


def finish(spec: Spec, draft: Draft, data: Dataset, monitor: Monitor) -> Model:
    model, doubtful, bounds = draft.model, draft.doubtful, (draft.primal, draft.dual)
    if data.scaling is not None:
        model = model.in_user_units(data.scaling)
        if model.coef is not None:
            doubtful |= (abs(model.coef) @ abs(data.scaling.centre)).max() > FAR_CENTRES
    # A fit that ran out of time, and says so, claims nothing that rounding could undo.
    if doubtful and (draft.limit != "time limit" or draft.relative_gap <= monitor.tol):
        try:
            bounds = check(draft.claim, parameters_of(model), data.chunks, monitor.tol, None)
        except Refuted:
            bounds = np.inf, 0.0
    status: Status = draft.limit or "rounding limit"
    if not draft.claims_optimum:
        status = draft.limit or "uncertified"
    elif relative_gap(*bounds) <= monitor.tol:
        status = "optimal"
    proof = Certificate(
        *bounds, status, monitor.tol, draft.claim, data.class_weight, monitor.history
    )
    return replace(model, estimator=spec.estimator, params=vars(spec), certificate=proof)


def fit(spec: Spec, data: Dataset, monitor: Monitor, start: Array | None = None) -> Model:
    return finish(spec, spec.solve(data, monitor, start), data, monitor)


def fit_path(specs: Sequence[Spec], data: Dataset, monitor: Monitor) -> Iterator[Model]:
    for spec, draft in zip(specs, type(specs[0]).path(specs, data, monitor), strict=True):
        yield finish(spec, draft, data, monitor)


def shortfall(certificate: Certificate | None) -> str | None:
    """A warning for a fit that stopped at a limit."""
    if certificate is None or certificate.status not in ADVICE:
        return None
    return (
        f"The fit stopped at the {certificate.status} with a relative gap of "
        f"{certificate.relative_gap:.2g}, above {certificate.tol:g}. {ADVICE[certificate.status]}"
    )
