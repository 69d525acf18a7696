"""A softmax model's problem, solved again at penalties on both sides of its own."""

from dataclasses import dataclass

import numpy as np

from separatrix.certificate import Array
from separatrix.data.dataset import Dataset
from separatrix.fit.families import spec_of
from separatrix.fit.finish import fit_path
from separatrix.fit.selection import cross_validate, held_out, stratified_folds
from separatrix.models.model import Model
from separatrix.solvers.monitor import Monitor

FACTORS = np.logspace(3, -4, 15)


@dataclass(frozen=True)
class Trace:
    lams: Array
    own: float
    losses: Array
    coefs: Array
    threshold: float  # A loss below it proves separation.


def trace(model: Model, data: Dataset) -> Trace:
    own, lams, specs = spec_of(model).around(model, FACTORS)
    losses, coefs = [], []
    for fitted in fit_path(specs, data, Monitor(max_iter=300)):
        losses.append(held_out(fitted, data.classes, data.blocks).loss)
        coefs.append(fitted.coef)
    return Trace(lams, own, np.array(losses), np.array(coefs), data.least_weight * np.log(2))


def held_out_scores(model: Model, data: Dataset) -> Array:
    """One row a fold, for the penalties of `trace`."""
    specs = spec_of(model).around(model, FACTORS)[2]
    return cross_validate(data, stratified_folds(data), specs, Monitor(max_iter=300)).scores
