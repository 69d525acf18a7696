"""Three ways to a linear boundary, on the same rows and the same folds."""

import warnings
from dataclasses import dataclass

import numpy as np

from separatrix.certificate import Array
from separatrix.data.blocks import add
from separatrix.data.dataset import Dataset
from separatrix.fit.discriminant import DiscriminantSpec
from separatrix.fit.finish import fit, shortfall
from separatrix.fit.selection import held_out, stratified_folds
from separatrix.fit.separability import Separability, decide, is_within_limit
from separatrix.fit.softmax.logistic import LogisticSpec
from separatrix.fit.svm.machines import SvcSpec
from separatrix.models.metrics import Tally
from separatrix.models.model import Model
from separatrix.models.predictor import pairs
from separatrix.solvers.monitor import Monitor

METHODS = {"logistic": LogisticSpec(), "svm": SvcSpec(kernel="linear"), "lda": DiscriminantSpec()}


@dataclass(frozen=True)
class Entry:
    name: str
    model: Model
    training: Tally
    held_out: Tally
    closest: float  # The least signed distance from a row to a boundary of its class.

    @property
    def margin(self) -> float | None:
        """The SVM's narrowest 2/‖w‖; for the others, the empty band around the boundary."""
        if self.name == "svm":
            longest = float(np.linalg.norm(self.model.in_fit_units().theta[:, :-1], axis=1).max())
            return 2 / longest if longest else None
        return 2 * self.closest if self.closest > 0 else None


@dataclass(frozen=True)
class Comparison:
    entries: list[Entry]
    notes: list[str]


def _closest(model: Model, data: Dataset) -> float:
    assert model.coef is not None
    scores, least = model.scores(data.X), np.inf
    is_pairwise = model.rule == "pairs" or len(model.coef) == 1
    members = [(data.labels == c) & (data.weights > 0) for c in range(len(model.classes))]
    for plane, (i, j) in enumerate(pairs(len(model.classes))):
        w = model.coef[plane] if is_pairwise else model.coef[i] - model.coef[j]
        lead = scores[:, plane] if is_pairwise else scores[:, i] - scores[:, j]
        worst = min(lead[members[i]].min(), -lead[members[j]].max())
        least = min(least, float(worst / np.linalg.norm(w)))
    return least


def _for_all_classes(tally: Tally, model: Model, classes: Array, totals: Array) -> Tally:
    """A fold's tally in the whole data's classes. `totals` weighs each class in the fold."""
    known = np.flatnonzero(np.isin(classes, model.classes))
    confusion = np.zeros((len(classes) + 1, len(classes)))
    confusion[np.ix_(known, known)] = tally.confusion[:-1]
    absent = np.setdiff1d(np.arange(len(classes)), known)
    confusion[absent, known[0]] = totals[absent]  # Wrong, whichever class they were given.
    return Tally(confusion, tally.loss, tally.in_top)


def _entry(name: str, data: Dataset, monitor: Monitor) -> Entry:
    model, tallies = fit(METHODS[name], data, monitor.part(name)), []
    with warnings.catch_warnings(action="ignore"):  # The fit on all rows has warned already.
        for number, (train, test) in enumerate(fold() for fold in stratified_folds(data)):
            part = fit(METHODS[name], train, monitor.part(f"{name}, fold {number + 1}"))
            totals = data.totals.copy()
            totals[np.isin(data.classes, train.classes)] -= train.totals
            tally = held_out(part, data.classes, test)
            tallies.append(_for_all_classes(tally, part, data.classes, totals))
    training = held_out(model, data.classes, data.blocks)
    return Entry(name, model, training, add(tallies), _closest(model.in_fit_units(), data))


def compare(data: Dataset, monitor: Monitor) -> Comparison:
    stratified_folds(data)  # Too few rows is an error for all three.
    entries, notes = [], []
    for name in METHODS:
        try:
            entries.append(_entry(name, data, monitor))
        except ValueError as refusal:
            notes.append(f"Left out {name}: {refusal}")
        else:
            if message := shortfall(entries[-1].model.certificate):
                notes.append(f"{name}: {message}")
    return Comparison(entries, notes)


def verdict(data: Dataset) -> Separability | None:
    return decide(data) if is_within_limit(data) else None
