"""Held-out scores. Each fold imputes, scales, and chooses C and the threshold from its own rows."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from separatrix.certificate import Array
from separatrix.data.blocks import add
from separatrix.data.copies import LEAST_CELLS, row_keys
from separatrix.data.dataset import Dataset
from separatrix.data.folds import Split, deal, stratified_splits
from separatrix.data.threads import parallel_map
from separatrix.families.table import spec_of
from separatrix.forking import cached_property
from separatrix.models import metrics
from separatrix.models.metrics import Tally, tally
from separatrix.models.model import Model
from separatrix.models.schema import Schema
from separatrix.readers.encoding import refilled
from separatrix.readers.schema import Data, counted, listed
from separatrix.selection.cross_validation import (
    MOST_ENTRIES_SIDE_BY_SIDE,
    held_out,
    stratified_folds,
)
from separatrix.selection.leave_one_out import LeftOut
from separatrix.selection.leave_one_out.labels import left_out_labels
from separatrix.solvers.monitor import Monitor
from separatrix.workflow.recipe import Recipe, for_folds

# Past all of these, a fifth of the rows gives steady scores and five fits are a long wait.
LARGE_ROWS, LARGE_WORK, LARGE_CLASS = 10_000, 2e7, 250
FEW_ROWS = 10  # In a class. With fewer, one row moves its recall by over a tenth.
FITS_IN_A_SEARCH = 30  # About as many as an additive model takes.


@dataclass(frozen=True)
class Assessment:
    parts: list[Tally]  # One a fold, or a fifth of a lone split.
    method: str
    rows: Array | None = None  # Of the table. Their order is that of the next two.
    leads: Array | None = None  # By how much each one's own class scored highest.
    predicted: Array | None = None
    is_crossed: bool = False  # Whether each part was scored by a fit to the others.

    @cached_property
    def total(self) -> Tally:
        return add(self.parts)

    def each(self, name: str) -> Array:
        return np.array([getattr(part, name) for part in self.parts])

    def value(self, name: str) -> float:
        """The AUC is a mean over folds: ranking one fold's rows among another's adds noise."""
        if name == "auc" and np.isfinite(areas := self.each(name)).any():
            return float(np.nanmean(areas))
        return getattr(self.total, name)

    def spread(self, name: str) -> Array:
        """The standard deviation between the parts."""
        with warnings.catch_warnings(action="ignore"):
            return np.nanstd(self.each(name), axis=0, ddof=1)


def counted_as(found: Tally, data: Dataset) -> Tally:
    """A tally of some of these rows, in counts if they are a table of counts."""
    return found.as_counts() if data.in_memory and data.counts is not None else found


def _fold(
    recipe: Recipe, table: Data, data: Dataset, split: Split, monitor: Monitor
) -> tuple[Model, Array]:
    """Its model, and the features of its test rows."""
    assert table.y is not None
    weights = np.zeros(len(table.y))
    weights[split.train] = data.own_weights(split.train) * split.train_share
    X, rows = refilled(table.schema, table.parts, weights) if table.parts else table.X, split.train
    train = replace(table, X=X[rows], y=table.y[rows], sample_weight=weights[rows])
    groups = None if table.groups is None else table.groups[rows]
    return recipe.fit(recipe.prepared(train), table.schema, monitor, groups), X[split.test]


def _leads(part: Tally) -> Array:
    values, labels, _ = part.joined
    return values[:, 0] * (2 * labels - 1) if part.n_classes == 2 else metrics.leads(values, labels)


def _is_large(recipe: Recipe, data: Dataset) -> bool:
    work = data.n_used**2 if recipe.has_kernel else data.n_entries * (len(data.classes) - 1)
    work *= FITS_IN_A_SEARCH if recipe.spec.takes_cells else 1
    rarest = np.bincount(data.labels[data.weights > 0]).min()
    is_common = rarest >= LARGE_CLASS or len(data.classes) > 10
    return bool(data.n_used >= LARGE_ROWS and work >= LARGE_WORK and is_common)


def _scored(
    recipe: Recipe, table: Data, data: Dataset, splits: list[Split], monitor: Monitor
) -> Iterator[tuple[Array, Tally, Array]]:
    def fold(number: int) -> tuple[Model, Array]:
        own = monitor.part(f"held out, fold {number + 1}")
        return _fold(recipe, table, data, splits[number], own)

    # A kernel's cache, like a large table's copy, would be held once for each fold that runs.
    is_small = data.n_entries <= MOST_ENTRIES_SIDE_BY_SIDE and not recipe.has_kernel
    numbers = range(len(splits))
    fitted = parallel_map(fold, numbers) if is_small else map(fold, numbers)
    for split, (model, X) in zip(splits, fitted, strict=True):
        if monitor.out_of_time:
            raise ValueError("The time ran out.")
        known, labels = np.isin(data.classes, model.classes), data.labels[split.test]
        weights = data.own_weights(split.test) * split.test_share
        pieces = deal(labels, recipe.n_folds if len(splits) == 1 else 1)
        for rows in (np.flatnonzero(pieces == piece) for piece in np.unique(pieces)):
            part = tally(model, X[rows], labels[rows], weights[rows], known)
            values = part.joined[0]
            rival = 1 - labels[rows] if len(known) == 2 else values.argmax(axis=1)
            yield split.test[rows], counted_as(part, data), rival


def _split_in_time(times: Array, data: Dataset, count: int) -> Split:
    """About one row in `count` is held out. Rows of one time stay on one side."""
    used = np.flatnonzero((data.weights > 0) & ~np.isnan(times))
    moments, places = np.unique(times[used], return_inverse=True)
    if len(moments) < 2:
        raise ValueError("Every row has the same time, so none is later than another.")
    shares = np.cumsum(np.bincount(places, data.own_weights(used)))
    last = abs(shares[:-1] / shares[-1] - (1 - 1 / count)).argmin()
    return Split(used[places <= last], used[places > last])


def assess(
    recipe: Recipe, table: Data | None, data: Dataset, schema: Schema, monitor: Monitor
) -> Assessment:
    """`table` is None where the rows are never all in this process."""
    count, groups = recipe.n_folds, None if table is None else table.groups
    folds, recipe = (
        stratified_folds(data, count, groups),
        replace(recipe, spec=for_folds(recipe.spec, data)),
    )
    lone = f"one split of a {count}-fold cross-validation, since the data is large"
    with warnings.catch_warnings(action="ignore"):  # The fit on all rows has warned already.
        if table is None:
            train, test = folds[0]()
            part = held_out(recipe.fit(train, schema, monitor.part("held out")), data, test)
            return Assessment([part], f"{lone}; imputation and scaling use all rows")
        together = data.copies if groups is None else groups
        splits, is_large = stratified_splits(data, count, together), _is_large(recipe, data)
        if table.times is not None:
            splits = [_split_in_time(table.times, data, count)]
        rows, parts, rivals = zip(
            *_scored(recipe, table, data, splits[: 1 if is_large else None], monitor), strict=True
        )
    method = lone if is_large else f"{len(splits)}-fold cross-validation"
    if table.times is not None:
        early, late = (counted(len(side), "row") for side in (splits[0].train, splits[0].test))
        method = f"fitting the earliest {early} and scoring the latest {late}"
    elif groups is not None:
        method += f", keeping each of {counted(len(np.unique(groups)), 'group')} together"
    elif together is not None:
        method += ", keeping equal rows together"
    elif data.counts is not None:
        method += ", sharing out the count of each row"
    leads = np.concatenate([_leads(part) for part in parts])
    is_crossed = len(splits) > 1 and not is_large
    return Assessment(
        list(parts), method, np.concatenate(rows), leads, np.concatenate(rivals), is_crossed
    )


def doubt_about_copies(data: Dataset, groups: Array | None) -> list[str]:
    """Among few cells, oversampled rows cannot be told from rows that are equal by chance."""
    if not data.in_memory or groups is not None or data.copies is not None:
        return []
    totals = data.own_totals
    if np.ptp(totals) > 1e-9 * totals.max():
        return []
    n_cells = len(np.unique(row_keys(data.X)[data.weights > 0]))
    if not LEAST_CELLS <= n_cells <= totals.sum() / 2:
        return []
    return [
        "The classes are of one size and most rows repeat. If a class was oversampled, its copies "
        "lie in several folds and the held-out scores are too high: fit the original rows with "
        "--class-weight balanced."
    ]


def doubt_about_rare_classes(data: Dataset, n_folds: int) -> list[str]:
    """For anything that is scored or chosen on held-out folds."""
    if not data.in_memory:
        return []
    used = data.weights > 0
    sizes = np.bincount(data.labels[used], None if data.counts is None else data.counts[used])
    rare = [
        f"{name!r} ({size:.0f})"
        for name, size in zip(data.classes.tolist(), sizes, strict=True)
        if size < max(n_folds, FEW_ROWS)
    ]
    lacking = f", and some of the {n_folds} folds hold none" * bool(sizes.min() < n_folds)
    text = (
        f"Some classes have very few rows{lacking}: {listed(rare, 6)}. "
        "A score, C or threshold that comes from held-out rows is largely chance for them."
    )
    return [text] if rare else []


def assess_each_row(model: Model, data: Dataset, monitor: Monitor) -> Assessment:
    """The labels are exact, but no score is, so only measures of labels come of it."""
    rows = np.flatnonzero(data.weights)
    if data.copies is None:
        found = left_out_labels(spec_of(model), data, monitor)
    else:  # Copies leave together, as one row with all their weight.
        pairs = data.copies * (len(data.classes) + 1) + data.labels + 1
        _, firsts, places = np.unique(pairs, return_index=True, return_inverse=True)
        weights = np.bincount(firsts[places], data.weights, len(places))
        merged = left_out_labels(spec_of(model), data.reweighted(weights), monitor)
        found = LeftOut(*(each[firsts[places]] for each in vars(merged).values()))
    part = Tally.of(
        data.labels[rows], found.numbers[rows], data.own_weights(rows), len(data.classes)
    )
    method = "exact leave-one-out, with C, imputation and scaling as in the fit on all rows"
    wrong = rows[found.numbers[rows] != data.labels[rows]]
    return Assessment(
        [counted_as(part, data)],
        method,
        wrong,
        np.minimum(found.leads[wrong], -1e-300),
        found.numbers[wrong],
    )
