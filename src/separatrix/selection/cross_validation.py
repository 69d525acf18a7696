"""Choosing C by cross-validation."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import chain
from operator import attrgetter
from typing import Any, Literal

import numpy as np

from separatrix.certificate import Array, Certificate, Matrix
from separatrix.data.arrays import canonical_csr, stacked
from separatrix.data.blocks import Blocks
from separatrix.data.dataset import Dataset
from separatrix.data.folds import Fold, Split, folds_of, held_out_of
from separatrix.data.threads import own_threads, take_turns
from separatrix.errors import OneClassError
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
MOST_RANKED = 20_000_000  # Scores kept for the AUC. Past it, the rows are sampled.
SEARCH_SHARE = 0.7  # Of `max_time`. The rest is kept for the refit.
_gap = attrgetter("relative_gap")
Keep = Literal["dense", "sparse"] | None  # How to keep each fit's parameters.


@dataclass(frozen=True)
class Sweep:
    """Each array has one row a fold and one column a grid point. Higher scores are better."""

    scores: Array
    iterations: Array
    is_solved: Array  # Whether time allowed it.
    parameters: Matrix  # If they were kept: θ for all the classes, flat, one row a fold and point.
    worst: Certificate

    def best(self, strengths: Array, one_standard_error: bool = False) -> int:
        """The best solved point; or the most penalised one within a standard error of it."""
        is_known = self.is_solved.all(axis=0)
        if not is_known.any():
            return int(strengths.argmax())
        scores = self.scores[~np.isnan(self.scores).all(axis=1)]  # A fold may have no score at all.
        means = np.where(is_known, scores.sum(axis=0) / len(scores), np.nan)
        if np.isnan(means).all():
            raise ValueError(
                "The scorer gave no number in any fold. Use larger folds, or another scorer."
            )
        index = int(np.nanargmax(means))
        if not one_standard_error or len(scores) < 2:
            return index
        error = scores[:, index].std(ddof=1) / np.sqrt(len(scores))
        close = np.flatnonzero(means >= means[index] - error)
        return int(close[np.lexsort((-means[close], -strengths[close]))[0]])


def _on_blocks(
    measure: Callable[..., Any], model: Predictor, data: Dataset, test: Blocks, *more: Any
) -> Any:
    """The blocks are in the fit's units, have the classes of `data`, and end with its offsets."""
    known = np.ones(len(data.classes), bool)
    if len(model.classes) < len(known):
        known = np.isin(data.classes, model.classes)
    if data.offset is not None:
        theta = for_all_classes(model, data.classes)
        model = replace(
            model, classes=data.classes, coef=theta[:, :-1], intercept=theta[:, -1]
        ).with_offsets()
        known = np.ones_like(known)
    shown: Any = {field.name: getattr(model, field.name) for field in fields(Predictor)}
    bare = Predictor(**shown | {"held_support": model.held_support if model.coef is None else None})
    return test.sum(measure, bare.in_fit_units(), known, *more)  # Only this travels to the blocks.


def held_out(model: Predictor, data: Dataset, test: Blocks | None = None) -> Tally:
    """Without `test`, on the data's own rows."""
    stride = 1 + data.n_used * len(data.classes) // MOST_RANKED
    if test is None and data.offset is not None:
        test = held_out_of(data, Split(np.zeros(0, int), np.flatnonzero(data.weights)))
    return _on_blocks(
        tally_block, model, data, test or data.blocks, stride, None if test else data.class_weight
    )


def for_all_classes(model: Predictor, classes: Array) -> Array:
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


def _kept(theta: Array, keeps: Keep) -> Matrix:
    row = theta.reshape(1, -1)
    return canonical_csr(row) if keeps == "sparse" else row


def cross_validate(
    data: Dataset,
    folds: Sequence[Fold],
    specs: Sequence[Spec],
    monitor: Monitor,
    score: Callable[[Model, int], float] | None = None,
    keeps: Keep = None,
    order: Sequence[int] = (),
    calibrates: bool = False,
) -> Sweep:
    """Scores by `score(model, fold)`; else by log-loss, or by accuracy without probabilities.

    `order` is that in which the specs are best solved. With `calibrates`, the log-loss is of
    probabilities that undo the class weights.
    """
    results: dict[tuple[int, int], tuple[Any, ...]] = {}
    worst: dict[int, Certificate] = {}
    order = order or range(len(specs))
    # A user's scorer may not be safe on threads.
    together = score is None and data.in_memory and data.n_entries <= MOST_ENTRIES_SIDE_BY_SIDE

    def steps(fold: int) -> Iterator[None]:
        try:
            train, test = folds[fold]()
        except OneClassError:  # Every penalty then gives the same model, so the fold says nothing.
            theta: Any = np.zeros(
                (1, data.width * (len(data.classes) if len(data.classes) > 2 else 1))
            )
            results.update(
                {(fold, index): (np.nan, 0, True, _kept(theta, keeps)) for index in order}
            )
            return
        own = monitor.part(f"fold {fold + 1}")
        if own.max_time is not None:
            own.max_time *= SEARCH_SHARE * (1 if together else (fold + 1) / len(folds))
        models = fit_path([specs[i] for i in order], train, own)
        for index, model in zip(order, models, strict=True):
            assert model.certificate is not None
            if score is not None:
                value = score(model, fold)
            elif model.has_probabilities:
                loss, weight = _on_blocks(
                    loss_block, model.calibrated() if calibrates else model, data, test
                )
                value = -loss / weight
            else:
                value = held_out(model, data, test).accuracy
            theta = keeps and _kept(for_all_classes(model, data.classes), keeps)
            is_solved = model.certificate.status != "time limit"
            results[fold, index] = value, np.max(model.attributes()["n_iter_"]), is_solved, theta
            worst[fold] = max(worst.get(fold, model.certificate), model.certificate, key=_gap)
            yield

    tasks = [steps(fold) for fold in range(len(folds))]
    with own_threads():
        take_turns(tasks) if together else deque(chain(*tasks), 0)
    if not worst:
        raise ValueError("Every fold trains on one class alone, so nothing can be compared.")
    *tables, thetas = zip(*(results[key] for key in sorted(results)), strict=True)
    scores, iterations, is_solved = (np.reshape(table, (len(folds), -1)) for table in tables)
    parameters = stacked(thetas) if keeps else None
    return Sweep(scores, iterations, is_solved, parameters, max(worst.values(), key=_gap))


def stratified_folds(data: Dataset, count: int = FOLDS, groups: Any = None) -> list[Fold]:
    sizes = np.full(len(data.classes), data.n_used)
    if data.in_memory:
        counts, used = data.counts, data.weights > 0
        sizes = np.bincount(data.labels[used], None if counts is None else counts[used])
    if sizes.sum() < count or (sizes > 1).sum() < 2:
        raise ValueError(
            f"Cross-validation needs {count} rows or more, and two classes with two rows each."
        )
    return folds_of(data, count, groups, joins_copies=True)


def fit_best(spec: Spec, data: Dataset, folds: Sequence[Fold], monitor: Monitor) -> Model:
    """The fit at whichever of the spec's choices does best in cross-validation."""
    Cs = spec.choices(data, monitor)
    specs = [spec.at(C) for C in Cs.tolist()]
    sweep = cross_validate(data, folds, specs, monitor, calibrates=True)
    best = sweep.best(1 / Cs)
    scores = sweep.scores[~np.isnan(sweep.scores).any(axis=1), None]
    search = Search(float(Cs[best]), Cs, scores, sweep.worst.relative_gap)
    return fit(specs[best], data, monitor.part("refit")).with_results(search)
