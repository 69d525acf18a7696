"""A softmax model's problem, solved again at penalties on both sides of its own."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from separatrix.certificate import Array
from separatrix.data.dataset import Dataset
from separatrix.families.table import spec_of
from separatrix.fit.finish import fit_path
from separatrix.models.model import Model
from separatrix.selection.cross_validation import cross_validate, held_out, stratified_folds
from separatrix.solvers.lasso.path import Point
from separatrix.solvers.monitor import Monitor

FACTORS = np.logspace(3, -4, 15)


MOST_CURVES = 200


@dataclass(frozen=True)
class Trace:
    name: str  # Of what varies along it.
    grid: Array
    own: float | None  # The fit's own value, if it is about one fit.
    losses: Array
    counts: Array  # Of non-zero coefficients.
    places: Array  # In θ, flat: the coefficients that grow largest, from the largest.
    curves: Array
    shape: tuple[int, int]
    threshold: float  # A loss below it proves separation.

    @classmethod
    def of(
        cls, name: str, grid: Array, own: float | None, points: Sequence[Point], least_weight: float
    ) -> "Trace":
        shape, order = points[0].shape, np.argsort(grid)
        points, largest = [points[i] for i in order], np.zeros(shape)
        for point in points:
            largest.flat[point.places] = np.maximum(largest.flat[point.places], abs(point.values))
        largest[:, -1] = 0
        used = np.flatnonzero(largest)
        places = used[np.argsort(-largest.flat[used], kind="stable")[:MOST_CURVES]]
        curves = np.array([point.rows.flat[places] for point in points])
        losses, counts = np.array([(point.loss, point.n_nonzero) for point in points]).T
        return cls(
            name, grid[order], own, losses, counts, places, curves, shape, least_weight * np.log(2)
        )


def trace(model: Model, data: Dataset) -> Trace:
    own, lams, specs = spec_of(model).around(model, FACTORS)
    fits = fit_path(specs, data, Monitor(max_iter=300))
    points = [Point.of(fitted.theta, held_out(fitted, data).loss) for fitted in fits]
    return Trace.of("λ", lams, own, points, data.least_weight)


def held_out_scores(model: Model, data: Dataset) -> Array:
    """One row a fold, for the grid of `trace`."""
    specs = spec_of(model).around(model, FACTORS)[2]
    scores = cross_validate(data, stratified_folds(data), specs, Monitor(max_iter=300)).scores
    return scores[~np.isnan(scores).any(axis=1), ::-1]
