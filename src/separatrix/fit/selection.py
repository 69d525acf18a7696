"""Choosing C by cross-validation."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

from separatrix.certificate import Array, Certificate
from separatrix.data.blocks import Blocks
from separatrix.data.checks import encode
from separatrix.data.dataset import Dataset, Fold
from separatrix.data.threads import own_threads, take_turns
from separatrix.fit.finish import fit, fit_path
from separatrix.fit.spec import Spec
from separatrix.models.metrics import Tally, loss_block, tally_block
from separatrix.models.model import Model
from separatrix.models.predictor import Predictor
from separatrix.models.results import Search
from separatrix.solvers.monitor import Monitor

FOLDS = 5
# Each fold under way holds a copy. Larger ones share out their rows.
MOST_ENTRIES_SIDE_BY_SIDE = 1e7
SEARCH_SHARE = 0.7  # Of `max_time`. The rest is kept for the refit.
_gap = attrgetter("relative_gap")


@dataclass(frozen=True)
class Sweep:
    """Each array has one row a fold and one column a grid point. Higher scores are better."""

    scores: Array
    iterations: Array
    is_solved: Array  # Whether time allowed it.
    parameters: Array  # θ for the whole data's classes, if they were kept.
    worst: Certificate

    def best(self, strengths: Array, one_standard_error: bool = False) -> int:
        """The best solved point; or the most penalised one within a standard error of it."""
        is_known = self.is_solved.all(axis=0)
        if not is_known.any():
            return int(strengths.argmax())
        means = np.where(is_known, self.scores.mean(axis=0), np.nan)
        index = int(np.nanargmax(means))
        if not one_standard_error or len(self.scores) < 2:
            return index
        error = self.scores[:, index].std(ddof=1) / np.sqrt(len(self.scores))
        close = np.flatnonzero(means >= means[index] - error)
        return int(close[np.lexsort((-means[close], -strengths[close]))[0]])


def _on_blocks(measure: Callable[..., Any], model: Predictor, classes: Array, test: Blocks) -> Any:
    """For blocks in the units of the fit."""
    numbers = np.arange(len(classes))
    if len(model.classes) < len(classes):
        numbers = encode(classes, np.ones(len(classes)), model.classes, None)[0]
    support = model.held_support if model.coef is None else None
    fields = (model.rule, model.coef, model.intercept, model.kernel, support, model.scaling)
    bare = Predictor(model.classes, model.n_features, *fields)  # Only this travels to the blocks.
    return test.sum(measure, bare.in_fit_units() if model.scaling else bare, numbers)


def held_out(model: Predictor, classes: Array, test: Blocks) -> Tally:
    return _on_blocks(tally_block, model, classes, test)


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
    folds: Sequence[Fold],
    specs: Sequence[Spec],
    monitor: Monitor,
    score: Callable[[Model, int], float] | None = None,
    keep_parameters: bool = False,
    order: Sequence[int] = (),
) -> Sweep:
    """Scores by `score(model, fold)`; else by log-loss, or by accuracy without probabilities.

    `order` is that in which the specs are best solved.
    """
    results: dict[tuple[int, int], tuple[Any, ...]] = {}
    worst: dict[int, Certificate] = {}
    order = order or range(len(specs))
    # A user's scorer may not be safe on threads.
    together = score is None and data.in_memory and data.n_entries <= MOST_ENTRIES_SIDE_BY_SIDE

    def steps(fold: int) -> Iterator[None]:
        train, test = folds[fold]()
        own = monitor.part(f"fold {fold + 1}")
        if own.max_time is not None:
            own.max_time *= SEARCH_SHARE * (1 if together else (fold + 1) / len(folds))
        models = fit_path([specs[i] for i in order], train, own)
        for index, model in zip(order, models, strict=True):
            assert model.certificate is not None
            if score is not None:
                value = score(model, fold)
            elif model.has_probabilities:
                loss, weight = _on_blocks(loss_block, model, data.classes, test)
                value = -loss / weight
            else:
                value = held_out(model, data.classes, test).accuracy
            theta = for_all_classes(model, data.classes) if keep_parameters else np.zeros(0)
            is_solved = model.certificate.status != "time limit"
            results[fold, index] = value, np.max(model.attributes()["n_iter_"]), is_solved, theta
            worst[fold] = max(worst.get(fold, model.certificate), model.certificate, key=_gap)
            yield

    tasks = [steps(fold) for fold in range(len(folds))]
    with own_threads():
        take_turns(tasks) if together else deque(chain(*tasks), 0)
    shape = tuple(last + 1 for last in max(results))
    tables = map(np.array, zip(*(results[key] for key in sorted(results)), strict=True))
    scores, iterations, is_solved, parameters = (
        table.reshape(shape + table.shape[1:]) for table in tables
    )
    return Sweep(scores, iterations, is_solved, parameters, max(worst.values(), key=_gap))


def stratified_folds(data: Dataset) -> list[Fold]:
    counts = data.totals
    if data.in_memory:
        counts = np.bincount(data.labels[data.weights > 0])
    if data.n_used < FOLDS or (data.in_memory and (counts > 1).sum() < 2):
        raise ValueError(
            f"Cross-validation needs {FOLDS} rows or more, and two classes with two rows each."
        )
    return data.folds(FOLDS)


def fit_best(spec: Spec, Cs: Array, data: Dataset, monitor: Monitor) -> Model:
    """The fit at whichever of these rising Cs does best in cross-validation."""
    specs = [spec.of({**vars(spec), "C": C}) for C in Cs.tolist()]
    sweep = cross_validate(data, stratified_folds(data), specs, monitor)
    best = sweep.best(1 / Cs)
    search = Search(float(Cs[best]), Cs, sweep.scores[:, None], sweep.worst.relative_gap)
    return fit(specs[best], data, monitor.part("refit")).with_results(search)
