"""Firth's bias-reduced logistic regression."""

from dataclasses import dataclass
from typing import Any

from separatrix.estimators.logistic import WithOffset
from separatrix.estimators.parameters import check_choice
from separatrix.families.logistic.firth import FirthSpec
from separatrix.report.coefficients import Summary, summarize


@dataclass(repr=False, eq=False, kw_only=True)
class FirthLogisticRegression(WithOffset):
    """Firth's bias-reduced logistic regression, for two classes or more.

    It minimises L − ½ log det(information), where L is the summed log-loss. The coefficients are
    finite even under separation. Aliased columns are left out. The objective need not be convex,
    so a finished fit has the status "stationary".

    Parameters
    ----------
    fit_intercept : bool, default=True
        Whether to fit an intercept.
    tol : float, default=1e-6
        The residual of the modified score equations at which the fit stops, in standard errors.
    max_iter : int, default=300
        The limit on steps. -1 means no limit.
    max_time : float, optional
        The time limit in seconds. A fit that reaches it warns, and keeps its best model.
    verbose : int, default=0
        If not 0, print each step with its time and gap to standard error.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        The coefficients, in one row for two classes.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The intercepts.
    n_iter_ : ndarray of shape (1,)
        The number of steps taken.
    certificate_ : Certificate
        The status, and the residual of the score equations.
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    n_features_in_ : int
        The number of columns in the fit.
    feature_names_in_ : ndarray of shape (n_features,)
        The columns' names, if X was a frame with string names.

    Raises
    ------
    ValueError
        From `fit`, if a parameter or the data is invalid, or past a size limit.

    See Also
    --------
    logit : The same fit from a formula, with profile-likelihood intervals.

    Examples
    --------
    >>> from separatrix import FirthLogisticRegression
    >>> X, y = [[1], [2], [3], [4]], [0, 0, 1, 1]  # Separated, so the plain fit diverges.
    >>> model = FirthLogisticRegression().fit(X, y)
    >>> print(f"{model.coef_[0, 0]:.2f}", model.certificate_.status)
    1.31 stationary
    """

    _spec = FirthSpec

    fit_intercept: bool = True
    tol: float = 1e-6
    max_iter: int = 300
    max_time: float | None = None
    verbose: int = 0

    def _check_parameters(self) -> None:
        check_choice("fit_intercept", self.fit_intercept, (True, False))

    def summary(self, reference: Any = None, level: float = 0.95) -> Summary:
        """Compute Wald standard errors, tests and intervals.

        Parameters
        ----------
        reference : label, optional
            The class that the log-odds are set against; by default the first.
        level : float, default=0.95
            The confidence level of the intervals.

        Returns
        -------
        Summary
            Prints as a table. It has `coef`, `standard_errors`, `z`, `p` and
            `confidence_intervals`, with a row for each of `classes` and a column for each of
            `terms`; and `aliased`, `deviance` and `null_deviance`.
        """
        return summarize(self._model(), reference, level)
