"""`logistic_path`: the fits at many values of C."""

from numbers import Integral
from typing import Any

import numpy as np

from separatrix.certificate import Array, relative_gap
from separatrix.data.checks import ClassWeight
from separatrix.estimators.logistic import LogisticRegression
from separatrix.estimators.parameters import check_number
from separatrix.estimators.state import with_absent
from separatrix.families.logistic.spec import LogisticSpec
from separatrix.formats.records import Pickled
from separatrix.selection.path import Path, solve_path


class LogisticPath(Pickled):
    """The result of `logistic_path`: a certified fit for each value of C.

    Attributes
    ----------
    Cs : ndarray of shape (n_points,)
        The values of C.
    relative_gaps : ndarray of shape (n_points,)
        Each fit's relative duality gap.
    n_nonzero : ndarray of shape (n_points,)
        Each fit's number of non-zero coefficients in all classes, without the intercepts.
    """

    _records = ("_path",)

    def __init__(self, path: Path, template: LogisticRegression, all_classes: Array) -> None:
        self._path, self._template, self._all_classes = path, template, all_classes
        self.Cs, points = path.Cs, path.points
        self.relative_gaps = np.array([relative_gap(p.primal, p.dual) for p in points])
        self.n_nonzero = np.array([p.n_nonzero for p in points])

    def __len__(self) -> int:
        return len(self.Cs)

    def __repr__(self) -> str:
        return (
            f"LogisticPath({len(self)} Cs from {self.Cs.min():.3g} to {self.Cs.max():.3g}, "
            f"up to {self.n_nonzero.max()} non-zero, worst gap {self.relative_gaps.max():.1e})"
        )

    def model(self, i: int) -> LogisticRegression:
        """Get one point of the path as an estimator.

        Parameters
        ----------
        i : int
            An index into `Cs`.

        Returns
        -------
        LogisticRegression
            It is fitted, and can be saved and verified.
        """
        estimator = LogisticRegression(**self._template.get_params())
        estimator.C = float(self.Cs[i])
        estimator._adopt(with_absent(self._path.model(i), self._all_classes))
        if hasattr(self._template, "feature_names_in_"):
            estimator.feature_names_in_ = self._template.feature_names_in_
        return estimator

    def coef(self, i: int) -> Array:
        """Get the coefficients at one point.

        Parameters
        ----------
        i : int
            An index into `Cs`.

        Returns
        -------
        ndarray
            Shaped like an estimator's `coef_`.
        """
        return self.model(i).coef_

    def intercept(self, i: int) -> Array:
        """Get the intercepts at one point.

        Parameters
        ----------
        i : int
            An index into `Cs`.

        Returns
        -------
        ndarray
            Shaped like an estimator's `intercept_`.
        """
        return self.model(i).intercept_


def logistic_path(
    X: Any,
    y: Any,
    Cs: Any = 100,
    l1_ratio: float = 1.0,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    penalty_factors: Any = None,
    feature_groups: Any = None,
    bounds: Any = None,
    standardize: bool = False,
    fit_intercept: bool = True,
    class_weight: ClassWeight = None,
    tol: float = 1e-6,
    max_iter: int = 100,
    max_time: float | None = None,
    verbose: int = 0,
) -> LogisticPath:
    """Fit `LogisticRegression` along a regularisation path, and certify every point.

    Each fit starts from those before it, so the path costs far less than separate fits.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The training rows.
    y : array-like of shape (n_samples,)
        Their labels.
    Cs : int or array-like, default=100
        The values of C, or a count for a geometric grid. The grid starts where the first
        coefficient leaves zero, and ends at 1,000 times that C, or 100 times if columns
        outnumber rows.
    l1_ratio : float, default=1.0
        The share of L1 in the penalty: 1 is the lasso, and 0 is ridge.
    sample_weight : array-like of shape (n_samples,), optional
        Non-negative weights. A weight of 2 counts its row twice.
    offset : array-like of shape (n_samples,) or (n_samples, n_classes), optional
        Added to the scores: one number a row for two classes, or one for each class.
    penalty_factors : array-like of shape (n_features,), optional
        Multiplies each column's penalty. 0 leaves a column unpenalised.
    feature_groups : array-like of shape (n_features,), optional
        A group label for each column. The L1 term becomes the group lasso.
    bounds : tuple, optional
        (lower, upper) for the coefficients, with lower ≤ 0 ≤ upper. Each is a number, or one
        for each column.
    standardize : bool, default=False
        Whether to penalise the columns as if they had unit variance. Coefficients stay in the
        original units.
    fit_intercept : bool, default=True
        Whether to fit an unpenalised intercept.
    class_weight : dict or "balanced", optional
        Multiplies the weights of each class's rows. "balanced" gives the classes equal totals.
    tol : float, default=1e-6
        The relative duality gap at each point.
    max_iter : int, default=100
        The limit on Newton steps at each point. -1 means no limit.
    max_time : float, optional
        The time limit for the whole path, in seconds.
    verbose : int, default=0
        If not 0, print each step with its time and gap to standard error.

    Returns
    -------
    LogisticPath
        The fits, stored sparsely.

    Raises
    ------
    SeparationError
        If unpenalised columns separate the classes.
    ValueError
        If a parameter or the data is invalid.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from separatrix import logistic_path
    >>> X, y = load_iris(return_X_y=True)
    >>> path = logistic_path(X, y == 2, Cs=20, standardize=True)
    >>> path.n_nonzero[[0, -1]].tolist(), path.model(10).certificate_.status
    ([0, 4], 'optimal')
    """
    template = LogisticRegression(
        1.0, l1_ratio, penalty_factors=penalty_factors, feature_groups=feature_groups,
        bounds=bounds, standardize=standardize, fit_intercept=fit_intercept,
        class_weight=class_weight, tol=tol, max_iter=max_iter, max_time=max_time, verbose=verbose,
    )  # fmt: skip
    template._check_parameters()
    if isinstance(Cs, Integral):
        check_number("A count of Cs", Cs := int(Cs), 0)
    else:
        for C in np.ravel(Cs).tolist() or [None]:
            check_number("Each of Cs", C, 0, ends="()")
        Cs = np.array(Cs, dtype=float).ravel()
    monitor = template._monitor()
    with np.errstate(all="ignore"):
        data = template._dataset(template._validated(X, reset=True), y, sample_weight, offset)
        found = solve_path(LogisticSpec.of(template._settings()), Cs, data, monitor)
    path = LogisticPath(found, template, data.all_classes)
    if path.relative_gaps.max() > tol:
        template._warn_if_short(found.model(int(path.relative_gaps.argmax())).certificate)
    return path
