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
        """Fit to rows X with labels y. A weight means that many copies of its row."""
        return self._fit_rows(X, y, sample_weight, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are predicted correctly.

        With soft labels, a row counts for the share that its predicted class has.
        """
        if not (self._spec.takes_soft_labels and is_table(y)):
            return super().score(X, y, sample_weight)
        labels = to_host(self.predict(X))
        soft, weights = labelled_as(self.classes_, y)(y, len(labels)), sample_weight
        weights = as_weights(weights, len(labels))
        places, hits = encode(labels, weights, soft.classes, None)
        return float(hits @ soft.shares[np.arange(len(labels)), places] / weights.sum())

    def decision_function(self, X: Any, *, offset: Any = None) -> Any:
        """One score a class; with two classes, one score, positive for `classes_[1]`."""
        return self._apply(X, Predictor.decision, None, Absent.NEVER, offset)

    def predict(self, X: Any, *, offset: Any = None) -> Any:
        return self._apply(X, Predictor.labels, offset=offset)

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Any:
        return self._apply(X, Predictor.log_probabilities, fill=-np.inf, offset=offset)

    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        return self._apply(X, Predictor.probabilities, fill=0.0, offset=offset)


@dataclass(repr=False, eq=False)
class LogisticRegression(WithOffset):
    """Softmax regression, fitted to a certified optimum.

    Minimises L + ((1 − l1_ratio)·‖W‖²/2 + l1_ratio·‖W‖₁) / C, where L is the summed log-loss
    and the intercept is free. `C=inf` is the plain maximum-likelihood fit, which raises
    `SeparationError` if it has no finite optimum.

    The parameters are scikit-learn's. `tol` is the relative duality gap, `max_iter` counts
    Newton steps and `max_time` is in seconds. `alpha` is another way to give C, as 1/C, and
    `penalty` overrides `l1_ratio`. `solver`, `dual`, `intercept_scaling`, `random_state` and
    `n_jobs` are accepted and change nothing. After fitting, `certificate_` bounds the distance
    to the optimum.

    `penalty_factors` multiplies each column's penalty, and 0 lifts it. `feature_groups` labels
    the columns, and makes the L1 term the group lasso. `bounds` is (lower, upper), each a number
    or one for each column. With `standardize`, the penalty is on columns of unit variance.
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
        """Standard errors, z and p values, intervals and deviance of a fit with `C=inf`.

        Coefficients are log-odds against the class `reference`, by default the first.
        """
        return summarize(self._model(), reference, level)


def __getattr__(name: str) -> Any:
    """Pickles of the first release look for the cross-validated estimator here."""
    if name != "LogisticRegressionCV":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("separatrix.estimators.search").LogisticRegressionCV
