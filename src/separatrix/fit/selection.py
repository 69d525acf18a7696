"""Choosing C by cross-validation."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from separatrix.certificate import Array, Certificate
from separatrix.data.blocks import Blocks
from separatrix.data.checks import encode
from separatrix.data.dataset import Dataset
from separatrix.models.metrics import Tally, tally_block
from separatrix.models.model import Model
from separatrix.solvers.monitor import Monitor

FOLDS = 5
# Fits a data set at each point of a grid, and yields each model with its place in the grid.
Path = Callable[[Dataset, Monitor], Iterator[tuple[int, Model]]]


@dataclass(frozen=True)
class Sweep:
    """Each array has one row a fold and one column a grid point. Higher scores are better."""

    scores: Array
    iterations: Array
    parameters: Array  # θ for the whole data's classes, if they were kept.
    worst: Certificate

    def best(self, strengths: Array, one_standard_error: bool = False) -> int:
        """The best point; or the most penalised one within a standard error of it."""
        means = self.scores.mean(axis=0)
        index = int(np.nanargmax(means))
        if not one_standard_error or len(self.scores) < 2:
            return index
        error = self.scores[:, index].std(ddof=1) / np.sqrt(len(self.scores))
        close = np.flatnonzero(means >= means[index] - error)
        return int(close[np.lexsort((-means[close], -strengths[close]))[0]])


def held_out(model: Model, classes: Array, test: Blocks) -> Tally:
    numbers = encode(classes, np.ones(len(classes)), model.classes, None)[0]
    # The predictor alone travels to the blocks.
    support = model.held_support if model.coef is None else None
    return test.sum(tally_block, replace(model, certificate=None, held_support=support), numbers)


def for_all_classes(model: Model, classes: Array) -> Array:
    """θ with a row for each class, where a fold lacked some: those get a vanishing probability."""
    theta = model.theta
    if len(model.classes) == len(classes):
        return theta
    full = np.zeros((len(classes), theta.shape[1]))
    full[:, -1] = np.log(np.finfo(float).eps)
    full[np.isin(classes, model.classes)] = (
        theta if len(theta) > 1 else np.vstack([-theta, theta]) / 2
    )
    return full


def cross_validate(
    data: Dataset,
    folds: Iterable[tuple[Dataset, Blocks]],
    path: Path,
    monitor: Monitor,
    score: Callable[[Model, int], float] | None = None,
    keep_parameters: bool = False,
) -> Sweep:
    """Scores by `score(model, fold)`; else by log-loss, or by accuracy without probabilities."""
    results: dict[tuple[int, int], tuple[Any, ...]] = {}
    worst: list[Certificate] = []
    for fold, (train, test) in enumerate(folds):
        for index, model in path(train, monitor.part(f"fold {fold + 1}")):
            assert model.certificate is not None
            if score is not None:
                value = score(model, fold)
            else:
                result = held_out(model, data.classes, test)
                value = result.accuracy if result.log_loss is None else -result.log_loss
            theta = for_all_classes(model, data.classes) if keep_parameters else np.zeros(0)
            results[fold, index] = (value, model.facts["n_iter_"].max(), theta)
            worst = [max([*worst, model.certificate], key=lambda c: c.relative_gap)]
    shape = tuple(last + 1 for last in max(results))
    tables = map(np.array, zip(*(results[key] for key in sorted(results)), strict=True))
    scores, iterations, parameters = (table.reshape(shape + table.shape[1:]) for table in tables)
    return Sweep(scores, iterations, parameters, worst[0])


def stratified_folds(data: Dataset) -> Iterator[tuple[Dataset, Blocks]]:
    counts = data.totals
    if data.in_memory:
        counts = np.bincount(data.labels[data.weights > 0])
    if data.n_used < FOLDS or (data.in_memory and (counts > 1).sum() < 2):
        raise ValueError(
            f"Cross-validation needs {FOLDS} rows or more, and two classes with two rows each."
        )
    return data.folds(FOLDS)


def grid_path(fit: Callable[[Dataset, float, Monitor], Model], Cs: Sequence[float]) -> Path:
    """A path of separate fits."""
    return lambda data, monitor: (
        (index, fit(data, C, monitor.part(f"{monitor.stage} C = {C:.3g}")))
        for index, C in enumerate(Cs)
    )
