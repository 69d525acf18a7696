"""The Karush-Kuhn-Tucker conditions of an SVM, row by row, and its pairs as models of their own."""

from dataclasses import replace
from typing import Any

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.models.model import Model
from separatrix.models.predictor import Support
from separatrix.models.results import JointMargin
from separatrix.models.rules import pairs

FIELDS = ("row", "multiplier", "functional_margin", "slackness", "role")


def of_pair(model: Model, pair: Any, labels: Array) -> tuple[Model, Array]:
    """The two-class model for a pair of labels, and the rows' class numbers under it."""
    names = model.classes.tolist()
    if len(pair) != 2 or pair[0] == pair[1] or not all(label in names for label in pair):
        raise ValueError(f"pair must name two of the classes {names}, not {pair!r}.")
    if len(names) == 2:
        return model, labels
    if not model.rule.has_pair_planes:
        raise ValueError("Only SVC has a plane for each pair of classes.")
    first, second = sorted(map(names.index, pair))
    index, support = list(model.sides()).index((first, second)), model.support
    places, values = list(model.multipliers())[index]
    vectors = None if support.vectors is None else support.vectors[places]
    # With two classes, the second is the positive one.
    own = Support(
        support.rows[places], np.bincount(values < 0, minlength=2), -values[None], vectors
    )
    coef = None if model.coef is None else -model.coef[[index]]
    model = replace(model, classes=model.classes[[first, second]], results=(), file_order=None)
    model = replace(model, coef=coef, intercept=-model.intercept[[index]], held_support=own)
    return model, np.select([labels == first, labels == second], [0, 1], -1)


def pair_margins(model: Model) -> Array:
    """2/‖w‖ for each one-against-one plane."""
    fitted = model.in_fit_units()
    if fitted.coef is not None:
        squares = (fitted.coef**2).sum(axis=1)
    elif model.support.vectors is None:
        raise AttributeError("The margins of a precomputed kernel need its values.")
    else:
        values = fitted.scores(model.support.vectors) - model.intercept
        squares = np.array(
            [own @ values[places, p] for p, (places, own) in enumerate(model.multipliers())]
        )
    with np.errstate(divide="ignore", invalid="ignore"):
        return 2 / np.sqrt(squares)


def leads(model: Model, X: Matrix, labels: Array) -> Array:
    """How far each row's own class scores above the best of the others."""
    table, own = model.class_scores(model.scores(X)), (np.arange(len(labels)), labels)
    mine, table[own] = table[own], -np.inf
    return mine - table.max(axis=1)


def kkt_table(model: Model, X: Matrix, labels: Array) -> np.recarray:
    """For the training rows. The slackness α·(y·f(x) − 1 + ξ) is zero at the optimum."""
    if len(labels) <= model.support.rows.max(initial=0) or (labels < 0).all():
        raise ValueError("The KKT table needs the rows and labels that the model was fitted on.")
    if len(model.classes) == 2 or model.result(JointMargin):
        return np.rec.fromarrays(_columns(model, X, labels), formats=None, names=FIELDS)
    parts = []
    for sides in pairs(len(model.classes)):
        pair = model.classes[list(sides)]
        own, numbers = of_pair(model, pair.tolist(), labels)
        columns = [column[numbers >= 0] for column in _columns(own, X, numbers)]
        parts.append([*columns, *(np.repeat(pair[[side]], len(columns[0])) for side in (0, 1))])
    names = (*FIELDS, "first", "second")
    return np.rec.fromarrays(
        [np.concatenate(column) for column in zip(*parts, strict=True)], formats=None, names=names
    )


def _columns(model: Model, X: Matrix, labels: Array) -> list[Array]:
    margins, alpha = leads(model, X, np.maximum(labels, 0)), np.zeros(len(labels))
    alpha[model.support.rows] = abs(model.support.dual_coef).max(axis=0)
    is_hard = model.params.get("C") == np.inf
    slackness = alpha * (margins - 1 if is_hard else np.maximum(margins - 1, 0)) + 0.0
    role = np.select(
        [alpha == 0, abs(margins - 1) <= 1e-4, margins > 0],
        ["not a support vector", "on the margin", "inside the margin"],
        "misclassified",
    )
    return [np.arange(len(labels)), alpha, margins, slackness, role]
