"""Whole figures, for the command line and the report."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from separatrix.certificate import Array, Matrix
from separatrix.data.checks import as_weights
from separatrix.data.dataset import Dataset, dataset
from separatrix.data.threads import own_threads
from separatrix.fit.finish import fit
from separatrix.fit.separability import Separability, decide
from separatrix.models.model import Model
from separatrix.models.results import Search
from separatrix.models.rules import Softmax
from separatrix.report.figures import additive, curves, hulls, planes
from separatrix.report.kkt import of_pair
from separatrix.selection.trace import held_out_scores, trace
from separatrix.solvers.monitor import Monitor
from separatrix.workflow import comparison

MAX_PAIRS = 15


def figure_of(*panels: Callable[[Axes], Axes], height: float = 5.4) -> Figure:
    figure = Figure((9, height * len(panels)), layout="compressed")
    for number, panel in enumerate(panels):
        panel(figure.add_subplot(len(panels), 1, number + 1))
    return figure


def of_model(ax: Axes, model: Model, X: Matrix, labels: Array) -> Axes:
    has_margin = planes.has_plane(model) or planes.has_bands(model)
    return (planes.margin if has_margin else planes.regions)(ax, model, X, labels)


def _pair_margins(model: Model, X: Matrix, labels: Array) -> Figure:
    if len(model.intercept) > MAX_PAIRS:
        raise ValueError(
            f"There are over {MAX_PAIRS} pairs of classes. "
            "Draw one in Python, with plot.margin(model, X, y, pair=(first, second))."
        )
    each = [of_pair(model, pair, labels) for pair in combinations(model.classes.tolist(), 2)]
    return figure_of(*(partial(planes.margin, model=m, X=X, labels=y) for m, y in each), height=4)


def of_proof(ax: Axes, result: Separability, X: Matrix, labels: Array) -> Axes:
    if not result.separable:
        return hulls.overlap(ax, result, X, labels)
    assert result.intercept is not None
    model = Model(result.classes, result.n_features, Softmax(), result.coef, result.intercept)
    return planes.regions(ax, replace(model, column_names=result.feature_names), X, labels)


def _path(model: Model, data: Dataset) -> Figure:
    if not model.rule.has_log_odds and model.result(Search):
        return figure_of(lambda ax: curves.stored_validation(ax, model), height=4)
    path = trace(model, data)

    def validation(ax: Axes) -> Axes:
        if model.result(Search):
            return curves.stored_validation(ax, model)
        return curves.validation(ax, path.grid, held_out_scores(model, data), path.own or 0, "λ")

    return figure_of(
        lambda ax: curves.loss_path(ax, path),
        lambda ax: curves.coefficient_path(ax, path, model.feature_names(), model.classes),
        validation,
        height=3.3,
    )


def draw(
    kind: str, subject: Model | Separability, X: Matrix, labels: Array, weights: Array | None
) -> Figure:
    labels = np.where(as_weights(weights, len(labels)) > 0, labels, -1)
    if isinstance(subject, Separability):
        if kind not in ("auto", "overlap"):
            raise ValueError(f"--kind {kind} draws a model, and this file is a proof.")
        return figure_of(lambda ax: of_proof(ax, subject, X, labels))
    model = subject
    if kind == "gap":
        return figure_of(lambda ax: curves.gap(ax, model), height=4)
    if kind == "effects" or (kind == "auto" and model.basis is not None):
        return additive.effects(Figure(layout="constrained"), model)
    if model.basis is not None and kind != "regions":
        raise ValueError(
            f"--kind {kind} is not for an additive model. Fit --model logistic or svm."
        )
    if kind == "margin" and model.takes_votes:
        return _pair_margins(model, X, labels)
    if kind in ("auto", "margin", "regions"):
        drawing = {"auto": of_model, "margin": planes.margin, "regions": planes.regions}[kind]
        return figure_of(lambda ax: drawing(ax, model, X, labels))
    scaling = None if kind == "overlap" else model.scaling
    with own_threads():
        data = dataset(
            X if scaling is None else scaling.apply(X),
            model.classes[labels],
            as_weights(weights, len(labels)) * (labels >= 0),
            model.params.get("class_weight") if kind == "path" else None,
            names=model.feature_names(),
        )
        if kind == "path":
            return _path(model, data)
        if kind == "overlap":
            return figure_of(lambda ax: hulls.overlap(ax, decide(data), X, data.labels))
        models = {
            name: replace(fit(spec, replace(data, scaling=scaling), Monitor()), schema=model.schema)
            for name, spec in comparison.METHODS.items()
        }
    return figure_of(lambda ax: planes.boundaries(ax, models, X, data.labels))
