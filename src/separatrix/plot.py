"""Figures, with Matplotlib. Each function draws on `ax`, or on new axes, and returns them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.checks import as_labels, as_matrix, encode
from separatrix.data.dataset import dataset
from separatrix.data.threads import own_threads
from separatrix.fit.separability import Separability
from separatrix.models.model import Model
from separatrix.report.figures import additive, curves, hulls, odds, planes
from separatrix.report.figures.effects import effect as effect_curve
from separatrix.report.kkt import of_pair
from separatrix.selection import trace
from separatrix.storage import model_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

__all__ = [
    "boundaries",
    "coefficient_path",
    "cv_curve",
    "effect",
    "effects",
    "forest",
    "gap",
    "loss_path",
    "margin",
    "overlap",
    "regions",
]


def _axes(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.figure(figsize=(9, 5.4), layout="compressed").add_subplot()


def _rows(X: Any, y: Any, classes: Array) -> tuple[Matrix, Array]:
    X = as_matrix(X)
    return X, encode(as_labels(y, X.shape[0]), np.ones(X.shape[0]), classes, None)[0]


def margin(
    estimator: Any, X: Any, y: Any, ax: "Axes | None" = None, pair: Sequence[Any] | None = None
) -> "Axes":
    """An SVM's boundary, margins and support vectors. `pair` names two of an SVC's classes.

    For a plane in more than two features, the vertical axis is the signed distance to it.
    """
    model = model_of(estimator)
    X, labels = _rows(X, y, model.classes)
    if pair is not None:
        model, labels = of_pair(model, pair, labels)
    return planes.margin(_axes(ax), model, X, labels)


def regions(estimator: Any, X: Any, y: Any, ax: "Axes | None" = None) -> "Axes":
    """The region of each class. With more than two features, on a flat slice through the rows."""
    model = model_of(estimator)
    X = X if model.basis is None else estimator._as_rows(X)
    return planes.regions(_axes(ax), model, *_rows(X, y, model.classes))


def boundaries(
    estimators: Mapping[str, Any] | Sequence[Any], X: Any, y: Any, ax: "Axes | None" = None
) -> "Axes":
    """The boundaries of several fitted estimators, given as a list or by name."""
    if not isinstance(estimators, Mapping):
        estimators = {repr(estimator): estimator for estimator in estimators}
    models = {name: model_of(estimator) for name, estimator in estimators.items()}
    return planes.boundaries(_axes(ax), models, *_rows(X, y, next(iter(models.values())).classes))


def overlap(result: Separability, X: Any, y: Any, ax: "Axes | None" = None) -> "Axes":
    """The classes' hulls, their common point and the rows in conflict, from `separability`."""
    return hulls.overlap(_axes(ax), result, *_rows(X, y, result.classes))


def _trace(subject: Any, X: Any, y: Any, sample_weight: Any) -> tuple[Model, trace.Trace]:
    if path := getattr(subject, "_path", None):
        return model_of(subject.model(0)), trace.Trace.of(
            "C", path.Cs, None, path.points, path.least_weight
        )
    model = model_of(subject)
    if X is None or y is None:
        raise ValueError("An estimator is refitted along its path, so pass X and y too.")
    X = X if model.scaling is None else model.scaling.apply(as_matrix(X))
    with own_threads():
        class_weight = getattr(subject, "class_weight", None)
        return model, trace.trace(model, dataset(X, y, sample_weight, class_weight))


def loss_path(
    estimator: Any,
    X: Any = None,
    y: Any = None,
    ax: "Axes | None" = None,
    sample_weight: Any = None,
) -> "Axes":
    """The loss along a `logistic_path`, or against λ around an estimator's own; and log 2."""
    return curves.loss_path(_axes(ax), _trace(estimator, X, y, sample_weight)[1])


def coefficient_path(
    estimator: Any,
    X: Any = None,
    y: Any = None,
    ax: "Axes | None" = None,
    sample_weight: Any = None,
) -> "Axes":
    """The coefficients along a `logistic_path`, or against λ around an estimator's own."""
    model, path = _trace(estimator, X, y, sample_weight)
    return curves.coefficient_path(_axes(ax), path, model.feature_names(), model.classes)


def forest(result: Any, ax: "Axes | None" = None) -> "Axes":
    """The odds ratios of a result of `logit`, with their intervals. A curve has none."""
    return odds.forest(_axes(ax), result._findings)


def effect(fit: Any, column: str, ax: "Axes | None" = None, *, by: str | None = None) -> "Axes":
    """The probabilities of a result of `logit` along a column, with their bands.

    The other columns are at their means or commonest levels. There is a curve for each of a few
    values of `by`, which by default is the first column that this one interacts with. A
    conditional fit gives odds ratios, against the column's mean or reference level.
    """
    if not hasattr(fit, "_findings"):
        raise TypeError(f"Expected a result of logit(), not a {type(fit).__name__}.")
    for name in filter(None, (column, by)):  # A wrong name should leave no empty figure.
        fit._findings.variables.named(name)
    return effect_curve(_axes(ax), fit._findings, column, by)


def effects(model: Any, *, most: int = additive.MOST_PANELS) -> "Figure":
    """A new figure of an `AdditiveClassifier`'s curves and pairs, the `most` important first."""
    from matplotlib import pyplot

    fitted = model_of(model)
    if fitted.basis is None:
        raise TypeError(f"Expected an AdditiveClassifier, not a {type(model).__name__}.")
    if most < 1:
        raise ValueError(f"most must be at least 1, not {most!r}.")
    return additive.effects(pyplot.figure(layout="constrained"), fitted, most)


def cv_curve(estimator: Any, ax: "Axes | None" = None) -> "Axes":
    """The held-out scores of a fitted `LogisticRegressionCV` against C."""
    return curves.stored_validation(_axes(ax), model_of(estimator))


def gap(estimator: Any, ax: "Axes | None" = None) -> "Axes":
    """The relative duality gap against the time of the fit."""
    return curves.gap(_axes(ax), model_of(estimator))
