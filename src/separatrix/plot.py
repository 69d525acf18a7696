"""Figures, with Matplotlib. Each function draws on `ax`, or on new axes, and returns them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.checks import as_labels, as_matrix, encode
from separatrix.data.dataset import dataset
from separatrix.data.soft import is_table
from separatrix.data.threads import own_threads
from separatrix.fit.separability import Separability
from separatrix.models.model import Model
from separatrix.report.figures import additive, curves, hulls, odds, planes
from separatrix.report.figures.effects import effect as effect_curve
from separatrix.report.kkt import of_pair
from separatrix.selection import trace
from separatrix.storage import model_of, one_label_model_of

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
    if y is None or is_table(y):
        raise ValueError("This figure needs one label for each row in y.")
    X = as_matrix(X)
    return X, encode(as_labels(y, X.shape[0]), np.ones(X.shape[0]), classes, None)[0]


def _rows_for(model: Model, X: Any, y: Any) -> tuple[Matrix, Array]:
    """A model without labels marks the rows by its own predictions."""
    if model.has_labels:
        return _rows(X, y, model.classes)
    X = as_matrix(X)
    return X, model.decide(model.scores(X))


def margin(
    estimator: Any, X: Any, y: Any, ax: "Axes | None" = None, pair: Sequence[Any] | None = None
) -> "Axes":
    """Draw an SVM's boundary, margins and support vectors.

    For a plane in more than two features, the vertical axis is the signed distance to it.

    Parameters
    ----------
    estimator : SVC or LinearSVC
        A fitted SVM.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The training rows.
    y : array-like of shape (n_samples,)
        Their labels.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, new ones.
    pair : pair of labels, optional
        Which two classes to draw, for an `SVC` with more than two.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Raises
    ------
    ValueError
        If the model has no margin to draw, or `pair` does not name two of its classes.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from separatrix import SVC, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> ax = plot.margin(SVC(kernel="linear").fit(X, y), X, y, pair=(0, 1))
    """
    model = one_label_model_of(estimator)
    X, labels = _rows_for(model, X, y)
    if pair is not None:
        model, labels = of_pair(model, pair, labels)
    return planes.margin(_axes(ax), model, X, labels)


def regions(estimator: Any, X: Any, y: Any, ax: "Axes | None" = None) -> "Axes":
    """Draw the decision region of each class.

    With more than two features, it shows a flat slice through the rows.

    Parameters
    ----------
    estimator : estimator
        A fitted classifier.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,)
        Their labels.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, new ones.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Raises
    ------
    ValueError
        If the kernel is precomputed, or an additive model has text columns.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from separatrix import LogisticRegression, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> ax = plot.regions(LogisticRegression().fit(X, y), X, y)
    """
    model = one_label_model_of(estimator)
    X = X if model.basis is None else estimator._as_rows(X)
    return planes.regions(_axes(ax), model, *_rows_for(model, X, y))


def boundaries(
    estimators: Mapping[str, Any] | Sequence[Any], X: Any, y: Any, ax: "Axes | None" = None
) -> "Axes":
    """Draw the decision boundaries of several models together.

    Parameters
    ----------
    estimators : list or dict
        Fitted classifiers. A dict's keys name them in the legend.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,)
        Their labels.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, new ones.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Raises
    ------
    ValueError
        If a model has a precomputed kernel, or X is not a matrix of numbers.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from separatrix import SVC, LogisticRegression, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> models = [LogisticRegression().fit(X[:, :2], y), SVC().fit(X[:, :2], y)]
    >>> ax = plot.boundaries(models, X[:, :2], y)
    """
    if not isinstance(estimators, Mapping):
        estimators = {repr(estimator): estimator for estimator in estimators}
    models = {name: one_label_model_of(estimator) for name, estimator in estimators.items()}
    return planes.boundaries(_axes(ax), models, *_rows(X, y, next(iter(models.values())).classes))


def overlap(result: Separability, X: Any, y: Any, ax: "Axes | None" = None) -> "Axes":
    """Draw the classes' convex hulls, a point in both, and the rows in conflict.

    Parameters
    ----------
    result : Separability
        The result of `separability` for these rows.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,)
        Their labels.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, new ones.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Raises
    ------
    ValueError
        If the classes are separable, so that nothing overlaps.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from separatrix import plot, separability
    >>> X, y = load_iris(return_X_y=True)
    >>> ax = plot.overlap(separability(X[50:], y[50:]), X[50:], y[50:])
    """
    return hulls.overlap(_axes(ax), result, *_rows(X, y, result.classes))


def _trace(subject: Any, X: Any, y: Any, sample_weight: Any) -> tuple[Model, trace.Trace]:
    if path := getattr(subject, "_path", None):
        return model_of(subject.model(0)), trace.Trace.of(
            "C", path.Cs, None, path.points, path.least_weight
        )
    model = one_label_model_of(subject)
    if X is None or y is None:
        raise ValueError("An estimator is refitted along its path, so pass X and y too.")
    if is_table(y):
        raise ValueError(
            "This needs one label for each row. For soft labels, pass a logistic_path."
        )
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
    """Draw the training loss along a regularisation path.

    A line marks log 2, below which the model is proved to separate the classes.

    Parameters
    ----------
    estimator : LogisticPath or estimator
        A result of `logistic_path`; or a fitted logistic or softmax model, which is refitted at
        strengths around its own.
    X : array-like or sparse matrix of shape (n_samples, n_features), optional
        The training rows, which an estimator needs.
    y : array-like of shape (n_samples,), optional
        Their labels.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, new ones.
    sample_weight : array-like of shape (n_samples,), optional
        The weights that the fit was given.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Raises
    ------
    ValueError
        If an estimator is of another kind, or comes without X and y.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from separatrix import logistic_path, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> ax = plot.loss_path(logistic_path(X, y, Cs=20))
    """
    return curves.loss_path(_axes(ax), _trace(estimator, X, y, sample_weight)[1])


def coefficient_path(
    estimator: Any,
    X: Any = None,
    y: Any = None,
    ax: "Axes | None" = None,
    sample_weight: Any = None,
) -> "Axes":
    """Draw the coefficients along a regularisation path.

    Parameters
    ----------
    estimator : LogisticPath or estimator
        A result of `logistic_path`; or a fitted logistic or softmax model, which is refitted at
        strengths around its own.
    X : array-like or sparse matrix of shape (n_samples, n_features), optional
        The training rows, which an estimator needs.
    y : array-like of shape (n_samples,), optional
        Their labels.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, new ones.
    sample_weight : array-like of shape (n_samples,), optional
        The weights that the fit was given.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Raises
    ------
    ValueError
        If an estimator is of another kind, or comes without X and y.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from separatrix import logistic_path, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> ax = plot.coefficient_path(logistic_path(X, y, Cs=20))
    """
    model, path = _trace(estimator, X, y, sample_weight)
    return curves.coefficient_path(_axes(ax), path, model.feature_names(), model.classes)


def _findings_of(fit: Any) -> Any:
    if not hasattr(fit, "_findings"):
        raise TypeError(f"Expected a result of logit(), not a {type(fit).__name__}.")
    return fit._findings


def forest(result: Any, ax: "Axes | None" = None) -> "Axes":
    """Draw a forest plot of odds ratios with their intervals.

    The basis functions of a spline or a polynomial are left out: `effect` draws those.

    Parameters
    ----------
    result : LogitResult
        A result of `logit`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, new ones.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Raises
    ------
    TypeError
        If the argument is not a result of `logit`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from separatrix import logit, plot
    >>> fit = logit("target == 0 ~ alcohol + hue", load_wine(as_frame=True).frame)
    >>> ax = plot.forest(fit)
    """
    findings = _findings_of(result)
    return odds.forest(_axes(ax), findings)


def effect(fit: Any, column: str, ax: "Axes | None" = None, *, by: str | None = None) -> "Axes":
    """Draw the predicted probabilities along one column, with confidence bands.

    The other columns are held at their means or commonest levels. A conditional fit gives odds
    ratios, against the column's mean or reference level.

    Parameters
    ----------
    fit : LogitResult
        A result of `logit`.
    column : str
        The column on the horizontal axis.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, new ones.
    by : str, optional
        Draw a curve for each of a few values of this column. The default is the first that
        `column` interacts with.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Raises
    ------
    TypeError
        If the argument is not a result of `logit`.
    ValueError
        If the formula has no such column.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from separatrix import logit, plot
    >>> fit = logit("target == 0 ~ alcohol + hue", load_wine(as_frame=True).frame)
    >>> ax = plot.effect(fit, "alcohol")
    """
    findings = _findings_of(fit)
    for name in filter(None, (column, by)):  # A wrong name should leave no empty figure.
        findings.variables.named(name)
    return effect_curve(_axes(ax), findings, column, by)


def effects(model: Any, *, most: int = additive.MOST_PANELS) -> "Figure":
    """Draw an additive model's curves and pairs, the most important first.

    Parameters
    ----------
    model : AdditiveClassifier
        A fitted model.
    most : int, default=24
        The limit on panels.

    Returns
    -------
    matplotlib.figure.Figure
        A new figure.

    Raises
    ------
    TypeError
        If the model is of another kind.
    ValueError
        If `most` is below 1.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from separatrix import AdditiveClassifier, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> figure = plot.effects(AdditiveClassifier().fit(X, y))
    """
    from matplotlib import pyplot

    fitted = model_of(model)
    if fitted.basis is None:
        raise TypeError(f"Expected an AdditiveClassifier, not a {type(model).__name__}.")
    if most < 1:
        raise ValueError(f"most must be at least 1, not {most!r}.")
    return additive.effects(pyplot.figure(layout="constrained"), fitted, most)


def cv_curve(estimator: Any, ax: "Axes | None" = None) -> "Axes":
    """Draw the held-out scores against C, or as a map over C and γ.

    Parameters
    ----------
    estimator : estimator
        A fitted `LogisticRegressionCV` or `SVCCV`, or a model from ``-C cv``.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, new ones.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Raises
    ------
    ValueError
        If the model was not cross-validated.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from separatrix import SVCCV, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> ax = plot.cv_curve(SVCCV().fit(X, y))
    """
    last = estimator[-1] if hasattr(estimator, "named_steps") else estimator
    return curves.stored_validation(_axes(ax), model_of(last))


def gap(estimator: Any, ax: "Axes | None" = None) -> "Axes":
    """Draw the relative duality gap against the time of the fit.

    Parameters
    ----------
    estimator : estimator
        A fitted iterative model.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, new ones.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Raises
    ------
    ValueError
        If the model has no record of its steps.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from separatrix import LogisticRegression, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> ax = plot.gap(LogisticRegression().fit(X, y))
    """
    return curves.gap(_axes(ax), model_of(estimator))
