"""The Karush-Kuhn-Tucker conditions of a two-class SVM, row by row."""

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.models.model import Model

FIELDS = ("row", "multiplier", "functional_margin", "slackness", "role")


def kkt_table(model: Model, X: Matrix, labels: Array) -> np.recarray:
    """For the training rows. The slackness α·(y·f(x) − 1 + ξ) is zero at the optimum."""
    support = model.support
    if len(labels) <= support.rows.max(initial=0) or (labels < 0).all():
        raise ValueError("The KKT table needs the rows and labels that the model was fitted on.")
    margins = np.where(labels == 1, 1, -1) * model.scores(X)[:, 0]
    alpha = np.zeros(len(labels))
    alpha[support.rows] = abs(support.dual_coef[0])
    is_hard = model.params.get("C") == np.inf
    slackness = alpha * (margins - 1 if is_hard else np.maximum(margins - 1, 0)) + 0.0
    role = np.select(
        [alpha == 0, abs(margins - 1) <= 1e-4, margins > 0],
        ["not a support vector", "on the margin", "inside the margin"],
        "misclassified",
    )
    columns = [np.arange(len(labels)), alpha, margins, slackness, role]
    return np.rec.fromarrays(columns, formats=None, names=FIELDS)
