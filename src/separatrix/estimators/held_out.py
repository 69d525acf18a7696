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
    """The result of `leave_one_out`.

    Attributes
    ----------
    predictions : ndarray of shape (n_samples,)
        Each row's label, as predicted by the exact optimum without that row.
    errors : int
        The number of wrong predictions among the rows with weight.
    refits : int
        The number of rows that no bound decided, so that they needed solver steps.
    """

    predictions: Array
    errors: int
    refits: int


def leave_one_out(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> LeaveOneOut:
    """Compute exact leave-one-out predictions, at a fraction of the cost of n refits.

    C, gamma, class weights and standardisation stay as in the fit to all rows. A row is left out
    with all its weight, except in a table of counts, where it loses one copy. An exact tie goes
    to the first class, as in `predict`. A row that is alone in its class is predicted by a fit to
    the other classes, and so counts as an error.

    Parameters
    ----------
    estimator : LogisticRegression or SVC
        It need not be fitted, and is not changed. A `LogisticRegression` must have an L2
        penalty and no bounds.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The training rows.
    y : array-like of shape (n_samples,)
        Their labels.
    sample_weight : array-like of shape (n_samples,), optional
        Non-negative weights. A weight of 2 counts its row twice.

    Returns
    -------
    LeaveOneOut
        The predictions, and the number of errors.

    Raises
    ------
    TypeError
        If the estimator is of another class.
    ValueError
        If the data is invalid, the penalty is not supported, or the kernel is not positive
        semidefinite.
    TimeoutError
        If the estimator's `max_time` runs out.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from separatrix import LogisticRegression, leave_one_out
    >>> X, y = load_iris(return_X_y=True)
    >>> leave_one_out(LogisticRegression(), X, y).errors
    5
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
    if data.is_soft:
        raise ValueError("leave_one_out counts wrong labels, so it takes no soft ones.")
    spec, break_ties = own._spec.of(own._settings()), getattr(own, "break_ties", False)
    found = left_out_labels(spec, data, own._monitor(), break_ties)
    errors = np.count_nonzero((found.numbers != data.labels) & (data.weights > 0))
    return LeaveOneOut(data.classes[found.numbers], int(errors), int(found.is_refitted.sum()))
