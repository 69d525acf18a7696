"""Softmax regression with any norm and any growth."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from separatrix.certificate import Growth, Norm
from separatrix.data.checks import ClassWeight
from separatrix.estimators.base import Probabilistic
from separatrix.estimators.parameters import check_choice, check_number
from separatrix.families.logistic.any_norm import NormSpec


@dataclass(repr=False, eq=False)
class SoftmaxRegression(Probabilistic):
    """Softmax regression with any norm as its penalty, fitted to the global optimum.

    It minimises L(θ) + lam·R(‖θ‖), where L is the summed log-loss and θ = [W b] has one row for
    each class, even with two classes. R need not be convex.

    Parameters
    ----------
    lam : float or "auto", default=1.0
        The strength of the penalty. "auto" lowers it tenfold at a time until the model
        separates the classes.
    norm : str or Norm, default="frobenius"
        One of "frobenius", "l1", "max", "group" (the sum of the columns' lengths), "nuclear"
        and "spectral"; or an object that implements `Norm`.
    growth : float or callable, default=2
        R: a power p > 0, or any increasing function with R(0) = 0.
    penalize_intercept : bool, default=True
        Whether the norm includes the intercepts.
    class_weight : dict or "balanced", optional
        Multiplies the weights of each class's rows. "balanced" gives the classes equal totals.
    tol : float, default=1e-6
        The relative duality gap at which the fit stops.
    max_iter : int, default=300
        The limit on steps. -1 means no limit.
    max_time : float, optional
        The time limit in seconds. A fit that reaches it warns, and keeps its best model.
    verbose : int, default=0
        If not 0, print each step with its time and gap to standard error.

    Attributes
    ----------
    coef_ : ndarray of shape (n_classes, n_features)
        The coefficients W.
    intercept_ : ndarray of shape (n_classes,)
        The intercepts b.
    lam_ : float
        The strength that was used.
    loss_ : float
        The summed log-loss L. A value below log 2 proves that the classes are separable.
    separates_ : bool
        Whether every training row scores strictly highest in its own class.
    lam_bound_ : float or None
        Below this strength, every minimiser separates the classes. None unless `separates_`.
    n_iter_ : ndarray of shape (1,)
        The number of steps taken.
    certificate_ : Certificate
        The status of the fit, and its bounds on the optimum.
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    n_features_in_ : int
        The number of columns in the fit.
    feature_names_in_ : ndarray of shape (n_features,)
        The columns' names, if X was a frame with string names.

    Raises
    ------
    NotSeparableError
        From `fit`, if ``lam="auto"`` and the classes are not linearly separable.
    ValueError
        From `fit`, if a parameter or the data is invalid, or past a size limit.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from separatrix import SoftmaxRegression
    >>> X, y = load_wine(return_X_y=True)
    >>> model = SoftmaxRegression(lam="auto").fit(X, y)
    >>> model.separates_, model.score(X, y)
    (True, 1.0)
    """

    _spec = NormSpec
    lam: float | Literal["auto"] = 1.0
    norm: str | Norm = "frobenius"
    growth: Growth = 2
    penalize_intercept: bool = True
    _: KW_ONLY
    class_weight: ClassWeight = None
    tol: float = 1e-6
    max_iter: int = 300
    max_time: float | None = None
    verbose: int = 0

    def _check_parameters(self) -> None:
        if self.lam != "auto":
            check_number("lam, unless it is 'auto',", self.lam, 0, ends="()")
        check_choice("penalize_intercept", self.penalize_intercept, (True, False))
