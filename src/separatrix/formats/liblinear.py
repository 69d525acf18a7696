"""LIBLINEAR's classification models.

The file has a row a feature and a column a label; with two labels, one column, whose
positive scores mean the first. The intercept is `bias` times one more row.
"""

import numpy as np

from separatrix.errors import MAX_FEATURES
from separatrix.formats.foreign import (
    Header,
    encoding_notes,
    finite_numbers,
    integer_labels,
    refuse_other_tasks,
    spelled,
)
from separatrix.models.model import Model
from separatrix.models.rules import ORDERED_EXPORTS, LogisticAgainstRest, OneAgainstRest
from separatrix.models.schema import Schema

LOGISTIC = ("L2R_LR", "L1R_LR", "L2R_LR_DUAL")
MARGIN = (
    "L2R_L2LOSS_SVC_DUAL",
    "L2R_L2LOSS_SVC",
    "L2R_L1LOSS_SVC_DUAL",
    "L1R_L2LOSS_SVC",
    "MCSVM_CS",
)


def read(text: str) -> Model:
    header = Header.parse(text, "w")
    solver = header.word("solver_type")
    refuse_other_tasks(solver)
    if solver not in LOGISTIC + MARGIN:
        raise ValueError(f"The model file has the unknown solver_type {solver!r}.")
    classes, order = header.classes()
    k, d, bias = (
        len(classes),
        header.size("nr_feature", 1, MAX_FEATURES),
        header.numbers("bias", 1)[0],
    )
    shape = (d + int(bias >= 0), 1 if k == 2 and solver != "MCSVM_CS" else k)
    values = finite_numbers(" ".join(header.body).split(), "list of weights")
    if len(values) != shape[0] * shape[1]:
        raise ValueError(
            "The model file is truncated or altered: it should hold "
            f"{shape[0] * shape[1]:,} weights, not {len(values):,}."
        )
    table = values.reshape(shape).T
    table = table[order] if k > 2 else table[:1] * (1 if order[1] == 0 else -1)
    is_logistic = solver in LOGISTIC
    return Model(
        classes,
        d,
        LogisticAgainstRest() if is_logistic else OneAgainstRest(),
        table[:, :d],
        bias * table[:, d] if bias >= 0 else np.zeros(len(table)),
        file_order=order,
        estimator="LogisticRegression" if is_logistic else "LinearSVC",
        schema=Schema(index_base=1),
    )


def write(model: Model, base: int) -> tuple[str, list[str]]:
    """The file's text, and notes on what it cannot say."""
    k, notes = len(model.classes), encoding_notes(model)
    if model.coef is None or model.takes_votes:
        what = "a kernel" if model.coef is None else "one-against-one votes"
        raise ValueError(f"LIBLINEAR's format cannot hold {what}. Export --to libsvm instead.")
    if model.rule.is_cumulative and k > 2:
        raise ValueError(ORDERED_EXPORTS)
    if model.rule.has_log_odds and k > 2:
        notes.append(
            "LIBLINEAR will give the same labels but other probabilities: it normalises "
            "one-against-rest sigmoids, where this model takes a softmax."
        )
    if base == 0:
        notes.append("LIBLINEAR counts features from 1, so add 1 to each index in your data.")
    table = model.theta
    listing = model.tie_order[:: -1 if k == 2 else 1]
    if k == 2:
        table = (np.diff(table, axis=0) if len(table) == 2 else table) * (
            1 if listing[0] == 1 else -1
        )
    solver = "L2R_LR" if model.rule.has_probabilities else "L2R_L1LOSS_SVC_DUAL"
    lines = [
        f"solver_type {solver}",
        f"nr_class {k}",
        f"label {spelled(integer_labels(model, notes)[listing])}",
        f"nr_feature {model.n_features}",
        "bias 1",
        "w",
        *map(spelled, (table if k == 2 else table[listing]).T),
    ]
    return "\n".join(lines) + "\n", notes
