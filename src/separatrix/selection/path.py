"""A whole path of logistic fits, each certified, with its coefficients stored sparsely."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from separatrix.certificate import Array
from separatrix.data.dataset import Dataset
from separatrix.data.threads import own_threads, parallel_map, thread_count
from separatrix.families.logistic import routes
from separatrix.families.logistic.fitter import SoftmaxFitter, softmax_model
from separatrix.families.logistic.spec import LogisticSpec, smooth_path
from separatrix.fit.finish import judged, stamped
from separatrix.fit.spec import Draft
from separatrix.models.model import Model
from separatrix.problems.penalties import Penalty
from separatrix.solvers.lasso.path import Point
from separatrix.solvers.monitor import Monitor


@dataclass(frozen=True)
class Path:
    """Its points are in the user's units, and have been judged."""

    spec: LogisticSpec
    unit: Penalty  # At C = 1.
    classes: Array
    class_weight: Array | None
    has_offset: bool
    tol: float
    least_weight: float
    Cs: Array
    points: list[Point]

    def draft(self, index: int) -> Draft:
        point, penalty = self.points[index], self.unit.times(1 / self.Cs[index])
        rows, bounds = point.rows, (point.primal, point.dual, point.doubtful, point.limit)
        model = softmax_model(self.classes, rows, point.steps)
        return Draft(model, penalty.claim(rows, self.has_offset), *bounds)

    def model(self, index: int) -> Model:
        spec, history = replace(self.spec, C=float(self.Cs[index])), np.empty((0, 2))
        return stamped(spec, self.draft(index), self.tol, self.class_weight, history)


def _smooth_points(
    fitter: SoftmaxFitter, unit: Penalty, Cs: Array, monitor: Monitor
) -> Iterable[Point]:
    for C, draft in zip(Cs, smooth_path(fitter, unit, Cs, monitor), strict=True):
        rows, steps = draft.model.theta, int(draft.model.attributes()["n_iter_"][0])
        loss = draft.primal - unit.smooth_part().value(rows.T) / C
        yield Point.of(rows, loss, draft.primal, draft.dual, draft.doubtful, steps, draft.limit)


def _lasso_points(
    fitter: SoftmaxFitter, unit: Penalty, strengths: Array, start: Array, monitor: Monitor
) -> Iterable[Point]:
    """Threads take every second or third point each, which shares the work evenly."""
    data = fitter.data
    points: list[Any] = [None] * len(strengths)
    parts = min(thread_count(), routes.path_parts(data, fitter.loss.n_scores, len(strengths)))

    def share(part: int) -> None:
        points[part::parts] = fitter.points(unit, strengths[part::parts], start, monitor)

    parallel_map(share, range(parts))
    for point in points:
        if data.shift is not None:
            rows = data.to_user(point.rows.T)
            point = replace(point, places=np.flatnonzero(rows), values=rows[rows != 0])
        yield point


@own_threads()
def solve_path(spec: LogisticSpec, Cs: int | Array, data: Dataset, monitor: Monitor) -> Path:
    """At the given finite Cs, in their order, or at a count of them that the data chooses."""
    fitter = spec.fitter(data)
    unit, start = fitter.penalty(1 - spec.l1_ratio, spec.l1_ratio), fitter.start()
    if isinstance(Cs, int):
        Cs, start = spec.grid(fitter, Cs, monitor)
    order = np.argsort(Cs, kind="stable")
    if unit.is_smooth:
        found = list(_smooth_points(fitter, unit, Cs[order], monitor))
    else:
        found = list(_lasso_points(fitter, unit, 1 / Cs[order], start, monitor))
    points = [found[place] for place in np.argsort(order)]
    facts = data.classes, data.class_weight, data.offset is not None, monitor.tol, data.least_weight
    path = Path(spec, unit, *facts, Cs, points)
    for index, point in enumerate(points):
        if point.doubtful:
            draft = judged(path.draft(index), data, monitor)
            points[index] = replace(
                point, primal=draft.primal, dual=draft.dual, doubtful=False, limit=draft.limit
            )
    return path
