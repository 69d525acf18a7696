"""`leave_one_out`: the labels that n refits would give, for far less than their cost."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from separatrix.certificate import Array
from separatrix.estimators.logistic import LogisticRegression
from separatrix.estimators.svm import SVC
from separatrix.selection.leave_one_out.labels import left_out_labels


@dataclass(frozen=True)
class LeaveOneOut:
    predictions: Array  # Each row's label from the exact optimum without that row.
    errors: int  # The rows with weight whose prediction is wrong.
    refits: int  # The rows that no bound decided, so that they needed steps of their own.


def leave_one_out(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> LeaveOneOut:
    """For an `SVC`, or a `LogisticRegression` with a ridge. It need not be fitted, and is
    not changed.

    C, γ, class weights and standardising stay as in the fit on all rows. A row leaves with all its
    weight, except that one of a table of counts loses one copy. An exact tie goes as in `predict`,
    to the first class. The last row of a class gets the label from a fit to the other classes,
    which is wrong.
    """
    if not isinstance(estimator, LogisticRegression | SVC):
        raise TypeError(
            f"leave_one_out takes separatrix's LogisticRegression or SVC, not "
            f"{type(estimator).__name__}."
        )
    own = clone(estimator)
    own._check_parameters()
    with np.errstate(all="ignore"):
        data = own._dataset(own._validated(X, reset=True), y, sample_weight)
    spec, break_ties = own._spec.of(own._settings()), getattr(own, "break_ties", False)
    found = left_out_labels(spec, data, own._monitor(), break_ties)
    errors = np.count_nonzero((found.numbers != data.labels) & (data.weights > 0))
    return LeaveOneOut(data.classes[found.numbers], int(errors), int(found.is_refitted.sum()))
