"""Softmax regression in scikit-learn's form."""

import warnings
from dataclasses import KW_ONLY, dataclass
from importlib import import_module
from typing import Any, Self

import numpy as np

from separatrix.certificate import Array
from separatrix.data.arrays import dense, to_host
from separatrix.data.checks import ClassWeight, as_weights, encode
from separatrix.data.dataset import Dataset
from separatrix.data.soft import is_table, labelled_as
from separatrix.estimators.base import Probabilistic, SparseCoefficients
from separatrix.estimators.parameters import check_choice, check_number
from separatrix.families.logistic.spec import LogisticSpec
from separatrix.models.model import Model
from separatrix.models.predictor import Predictor
from separatrix.models.results import Absent
from separatrix.report.coefficients import Summary, summarize

SOLVERS = (
    "auto",
    "lbfgs",
    "liblinear",
    "newton-cd",
    "newton-cd-gram",
    "newton-cg",
    "newton-cholesky",
    "sag",
    "saga",
)
PENALTIES = ("deprecated", "l1", "l2", "elasticnet", "none", None)


@np.errstate(divide="ignore")
def reciprocal(strength: Any) -> Any:
    """From alpha to C, or back. No penalty is 0 as one and infinity as the other."""
    return 1 / abs(np.asarray(strength, dtype=float))


def check_shared(estimator: Any) -> None:
    if estimator.multi_class == "ovr":
        raise ValueError(
            "multi_class='ovr' is not supported. Write OneVsRestClassifier(LogisticRegression()), "
            "or leave it out if there are two classes."
        )
    check_choice("multi_class", estimator.multi_class, ("deprecated", "auto", "multinomial"))
    check_choice("penalty", estimator.penalty, PENALTIES)
    check_choice("solver", estimator.solver, SOLVERS)
    check_choice("fit_intercept", estimator.fit_intercept, (True, False))
    check_choice("standardize", estimator.standardize, (True, False))


class WithOffset(SparseCoefficients, Probabilistic):
    """An offset is added to the scores: one number a row, or with k > 2 classes, k of them."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. A memory map is read in place, and a Dask array stays on its workers.
        y : array-like of shape (n_samples,) or (n_samples, n_classes)
            A label for each row; or soft labels, with a column for each class and rows that sum
            to 1. Firth's fit takes no soft labels.
        sample_weight : array-like of shape (n_samples,), optional
            A weight means that many copies of its row.
        offset : array-like of shape (n_samples,) or (n_samples, n_classes), optional
            Added to the scores: one number a row for two classes, and else one for each class.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError
            If a parameter is out of range, or the data is invalid or past a limit.
        SeparationError
            If columns with no penalty separate the classes, so that there is no finite optimum.

        Warns
        -----
        ConvergenceWarning
            If the fit stops at a limit before it is within `tol`.
        """
        return self._fit_rows(X, y, sample_weight, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy on some rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,) or (n_samples, n_classes)
            Their true labels. With soft labels, a row scores the share of its predicted class.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights. A weight of 2 counts its row twice.

        Returns
        -------
        float
            The weighted share of rows that are predicted correctly.
        """
        if not (self._spec.takes_soft_labels and is_table(y)):
            return super().score(X, y, sample_weight)
        labels = to_host(self.predict(X))
        soft = labelled_as(self.classes_, y)(y, len(labels))
        weights = as_weights(sample_weight, len(labels))
        places, hits = encode(labels, weights, soft.classes, None)
        return float(hits @ soft.shares[np.arange(len(labels)), places] / weights.sum())

    def decision_function(self, X: Any, *, offset: Any = None) -> Any:
        """Compute the scores of some rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        offset : array-like of shape (n_samples,) or (n_samples, n_classes), optional
            Added to the scores: one number a row for two classes, or one for each class.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            A score for each class. Two classes have one score, positive for ``classes_[1]``.
        """
        return self._apply(X, Predictor.decision, None, Absent.NEVER, offset)

    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """Predict the label of each row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        offset : array-like of shape (n_samples,) or (n_samples, n_classes), optional
            Added to the scores: one number a row for two classes, or one for each class.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predicted labels.
        """
        return self._apply(X, Predictor.labels, offset=offset)

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Any:
        """Predict the logarithm of each class's probability.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        offset : array-like of shape (n_samples,) or (n_samples, n_classes), optional
            Added to the scores: one number a row for two classes, or one for each class.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Their natural logarithms, in the order of `classes_`.
        """
        return self._apply(X, Predictor.log_probabilities, fill=-np.inf, offset=offset)

    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        """Predict each class's probability.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        offset : array-like of shape (n_samples,) or (n_samples, n_classes), optional
            Added to the scores: one number a row for two classes, or one for each class.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`.
        """
        return self._apply(X, Predictor.probabilities, fill=0.0, offset=offset)


@dataclass(repr=False, eq=False)
class LogisticRegression(WithOffset):
    """Softmax regression, fitted to a certified optimum.

    Minimises L + ((1 − l1_ratio)·‖W‖²/2 + l1_ratio·‖W‖₁) / C, where L is the summed log-loss
    and the intercept is free. The labels may be soft, and L is then the cross-entropy.

    Parameters
    ----------
    C : float, default=1.0
        The inverse strength of the penalty. With `inf` it is the maximum-likelihood fit, which
        raises `SeparationError` if it has no finite optimum.
    l1_ratio : float, default=0.0
        The L1 term's share of the penalty: 0 is the ridge, and 1 the lasso.
    alpha : float, optional
        Another way to give C, as 1/C.
    penalty : {"l1", "l2", "elasticnet", None}, optional
        scikit-learn's earlier way to choose the penalty. If it is given, it overrides `l1_ratio`.
    multi_class : {"auto", "multinomial"}, optional
        Accepted as in scikit-learn. The model is always the softmax, so "ovr" is refused.
    dual : bool, default=False
        Accepted as in scikit-learn, and ignored.
    tol : float, default=1e-6
        The relative duality gap to reach.
    fit_intercept : bool, default=True
        Whether each score has an intercept, which is never penalised.
    intercept_scaling : float, default=1
        Accepted as in scikit-learn, and ignored.
    class_weight : dict or "balanced", optional
        A factor on each class's rows. "balanced" gives the classes equal total weights.
    random_state : int or RandomState, optional
        Accepted as in scikit-learn, and ignored.
    solver : str, default="lbfgs"
        Accepted as in scikit-learn, and ignored.
    max_iter : int, default=100
        The most Newton steps, or -1 for no limit.
    verbose : int, default=0
        If not zero, the route and the gaps go to standard error.
    warm_start : bool, default=False
        Whether to start from the coefficients of the last fit.
    n_jobs : int, optional
        Accepted as in scikit-learn, and ignored. A fit uses as many threads as BLAS has.
    max_time : float, optional
        The most seconds for the fit.
    penalty_factors : array-like of shape (n_features,), optional
        A factor on each column's penalty. Zero leaves the column unpenalised.
    feature_groups : array-like of shape (n_features,), optional
        A label for each column, which makes the L1 term the group lasso.
    bounds : pair of float or array-like, optional
        The least and the greatest coefficient, for all columns or for each. Zero must be allowed.
    standardize : bool, default=False
        Whether the penalty is on columns of unit variance. `coef_` stays in the units of X.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted. With soft labels, a frame's column names or the numbers from zero.
    coef_ : ndarray of shape (n_classes, n_features), or (1, n_features) for two classes
        The coefficients. With two classes, they give the log-odds of `classes_[1]`.
    intercept_ : ndarray of shape (n_classes,), or (1,) for two classes
        The intercepts.
    certificate_ : Certificate
        Bounds on the optimum, their relative gap, and the status of the fit.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a frame whose columns are named by text.
    n_iter_ : ndarray of shape (1,)
        The steps taken.

    Raises
    ------
    SeparationError
        From `fit`, if unpenalised columns separate the classes, so that no optimum is finite.
    ValueError
        From `fit`, if a parameter or the data is invalid, or past a size limit.

    See Also
    --------
    LogisticRegressionCV : The same model, with C chosen by cross-validation.
    MultiLabelLogisticRegression : Many yes-or-no targets on the same rows.
    FirthLogisticRegression : An unpenalised fit that stays finite under separation.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from separatrix import LogisticRegression
    >>> X, y = load_iris(return_X_y=True)
    >>> model = LogisticRegression().fit(X, y)
    >>> model.certificate_.status, model.predict(X[[0, 149]]).tolist()
    ('optimal', [0, 2])

    A sparser model can learn from that one's probabilities, as soft labels:

    >>> student = LogisticRegression(0.1, l1_ratio=1).fit(X, model.predict_proba(X))
    >>> student.coef_.any(axis=0).tolist()
    [False, False, True, False]
    """

    _spec = LogisticSpec
    C: float = 1.0
    l1_ratio: float | None = 0.0
    _: KW_ONLY
    alpha: float | None = None
    penalty: str | None = "deprecated"
    multi_class: str = "deprecated"
    dual: bool = False
    tol: float = 1e-6
    fit_intercept: bool = True
    intercept_scaling: float = 1
    class_weight: ClassWeight = None
    random_state: Any = None
    solver: str = "lbfgs"
    max_iter: int = 100
    verbose: int = 0
    warm_start: bool = False
    n_jobs: int | None = None
    max_time: float | None = None
    penalty_factors: Any = None
    feature_groups: Any = None
    bounds: Any = None
    standardize: bool = False

    def _check_parameters(self) -> None:
        C = self._setting("C")
        if C in PENALTIES:
            raise ValueError(f"The first parameter is C. Write penalty={C!r}.")
        check_number("C", C, 0)
        if self.alpha is not None:
            check_number("alpha", self.alpha, 0, ends="[)")
            if C != 1 and self.alpha != 1:
                raise ValueError("Set either alpha or C, not both: alpha is 1/C.")
        if self.l1_ratio is not None:
            check_number("l1_ratio", self.l1_ratio, 0, 1, "[]")
        elif self.penalty == "elasticnet":
            raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
        check_shared(self)
        if self.penalty in (None, "none") and self._settings()["C"] not in (1, np.inf):
            warnings.warn(
                "Setting penalty=None will ignore the C and l1_ratio parameters.", stacklevel=3
            )
        elif self.penalty in ("l1", "l2") and self.l1_ratio not in (None, 0, self.penalty == "l1"):
            warnings.warn(
                "l1_ratio parameter is only used when penalty is 'elasticnet'. "
                f"Got (penalty={self.penalty}).",
                stacklevel=3,
            )

    def _settings(self) -> dict[str, Any]:
        """Claims, reports and files know only C. scikit-learn leaves alpha at 1 beside a C."""
        settings = super()._settings()
        alpha = settings.pop("alpha")
        return settings if alpha in (None, 1) else settings | {"C": float(reciprocal(alpha))}

    def _fit(self, data: Dataset, start: Array | None = None) -> Model:
        if self.warm_start and hasattr(self, "coef_"):
            start = np.column_stack([dense(self.coef_), self.intercept_])
        return super()._fit(data, start)

    def summary(self, reference: Any = None, level: float = 0.95) -> Summary:
        """Compute Wald standard errors, tests and intervals, for a fit with ``C=inf``.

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

        Raises
        ------
        ValueError
            If the fit had a penalty, or soft labels.
        """
        return summarize(self._model(), reference, level)


def __getattr__(name: str) -> Any:
    """Pickles of the first release look for the cross-validated estimator here."""
    if name != "LogisticRegressionCV":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("separatrix.estimators.search").LogisticRegressionCV
