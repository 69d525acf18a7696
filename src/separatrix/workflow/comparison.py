"""An additive model and three ways to a linear boundary, on the same rows and the same folds."""

from dataclasses import dataclass, replace

import numpy as np

from separatrix.data.dataset import Dataset
from separatrix.families.additive.spec import AdditiveSpec, is_vast
from separatrix.families.lda import DiscriminantSpec
from separatrix.families.logistic.spec import LogisticSpec
from separatrix.families.svm.machines import SvcSpec
from separatrix.fit.finish import shortfall
from separatrix.fit.separability import Separability, decide, is_within_limit
from separatrix.models.metrics import Tally
from separatrix.models.model import Model
from separatrix.models.rules import pairs
from separatrix.readers.direct import as_direct
from separatrix.readers.schema import Data
from separatrix.selection.cross_validation import held_out, stratified_folds
from separatrix.solvers.monitor import Monitor
from separatrix.workflow.assessment import Assessment, assess
from separatrix.workflow.recipe import Recipe

MANY_CLASSES, MOST_WITNESS_CELLS = 30, 2e8
METHODS = {"logistic": LogisticSpec(), "svm": SvcSpec(kernel="linear"), "lda": DiscriminantSpec()}


@dataclass(frozen=True)
class Entry:
    name: str
    model: Model
    training: Tally
    held_out: Assessment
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
    if model.coef is None or not model.is_linear:  # A curved boundary has no one distance.
        return np.nan
    scores, k = model.scores(data.X), len(model.classes)
    members = [np.flatnonzero((data.labels == c) & (data.weights > 0)) for c in range(k)]
    least = []
    if model.is_pairwise:
        for w, lead, (i, j) in zip(model.coef, scores.T, pairs(k), strict=True):
            least.append(min(lead[members[i]].min(), -lead[members[j]].max()) / np.linalg.norm(w))
    else:
        for c, rows in enumerate(members):
            leads = (scores[rows, c, None] - scores[rows]).min(axis=0)
            lengths = np.linalg.norm(model.coef[c] - model.coef, axis=1)
            least.append((np.delete(leads, c) / np.delete(lengths, c)).min())
    return float(np.min(least))


def _entry(name: str, recipe: Recipe, table: Data, data: Dataset, monitor: Monitor) -> Entry:
    recipe = replace(recipe, spec=METHODS.get(name, AdditiveSpec()))
    if recipe.spec.takes_cells:
        recipe, table = replace(recipe, standardize=False), as_direct(table)
        data = recipe.prepared(table)
    model = recipe.fit(data, table.schema, monitor.part(name), table.groups)
    assessment = assess(recipe, table, data, table.schema, monitor.part(name))
    return Entry(
        name, model, held_out(model, data), assessment, _closest(model.in_fit_units(), data)
    )


def compare(recipe: Recipe, table: Data, data: Dataset, monitor: Monitor) -> Comparison:
    """Each method takes the place of the recipe's own spec."""
    stratified_folds(data, recipe.n_folds, table.groups)  # Too few rows is an error for all.
    entries, notes = [], []
    names = [*["additive"] * table.schema.is_table, *METHODS]
    if table.schema.is_table and is_vast(data):
        notes.append(f"Left out {names.pop(0)}: it is slow with so many columns and classes.")
    for name in names:
        try:
            entries.append(_entry(name, recipe, table, data, monitor))
        except ValueError as refusal:
            notes.append(f"Left out {name}: {refusal}")
        else:
            if message := shortfall(entries[-1].model.certificate):
                notes.append(f"{name}: {message}")
    return Comparison(entries, notes)


def verdict(data: Dataset) -> Separability | None:
    """None if it is too large: with many classes, a witness needs a large dense matrix."""
    cells = data.n_used * data.width * (len(data.classes) - 1) ** 2
    is_too_wide = len(data.classes) > MANY_CLASSES and cells > MOST_WITNESS_CELLS
    return decide(data) if is_within_limit(data) and not is_too_wide else None
