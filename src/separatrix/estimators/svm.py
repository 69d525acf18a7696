"""Support vector machines."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from sklearn.utils.metaestimators import available_if

from separatrix.certificate import Array, Matrix
from separatrix.data.checks import ClassWeight
from separatrix.estimators.base import SparseCoefficients
from separatrix.estimators.kernel_machine import PairMachine, kkt_of
from separatrix.estimators.parameters import check_choice, check_number
from separatrix.families.svm.machines import LinearSvcSpec, SvcSpec
from separatrix.models.rules import OneAgainstRest


def _is_joint(svm: "LinearSVC") -> bool:
    if svm.multi_class != "crammer_singer":
        raise AttributeError("This needs multi_class='crammer_singer'.")
    return True


@dataclass(repr=False, eq=False)
class SVC(PairMachine):
    """A support vector machine, one against one, fitted to a certified optimum.

    It minimises ‖w‖²/2 + C·Σ hinge for each pair of classes, with a free intercept.

    Parameters
    ----------
    C : float, default=1.0
        The weight of the loss against the penalty. ``np.inf`` asks for the hard margin.
    kernel : {"rbf", "linear", "poly", "sigmoid", "precomputed"} or callable, default="rbf"
        A callable takes two sets of rows and returns their kernel matrix. The sigmoid kernel is
        not positive semidefinite, so its status is "uncertified".
    degree : int, default=3
        Of the polynomial kernel, (γ·x·z + coef0)^degree.
    gamma : {"scale", "auto"} or float, default="scale"
        The γ of the RBF kernel exp(−γ‖x − z‖²), and of the polynomial and sigmoid kernels.
        "scale" is 1 / (n_features · X.var()), and "auto" is 1 / n_features.
    coef0 : float, default=0.0
        The constant in the polynomial and sigmoid kernels.
    shrinking : bool, default=True
        Whether a large fit sets aside the rows far from the margin. It changes only the time.
    probability : bool, default=False
        Whether to fit Platt's sigmoids on five folds, for ``predict_proba``.
    tol : float, default=1e-6
        The relative duality gap to reach. Small problems are solved further.
    cache_size : float, default=200
        Megabytes for kernel values, shared among the threads.
    class_weight : dict or "balanced", optional
        A factor on the weight of each class's rows. "balanced" makes the classes' totals equal.
    verbose : int, default=0
        Whether to print the route and each step's gap to standard error.
    max_iter : int, default=-1
        The most steps for each plane. -1 sets no limit.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        Whether ``decision_function`` has a column for each class, or for each pair of classes.
    break_ties : bool, default=False
        Whether tied votes go to the class with the higher scores. Otherwise they go to the first.
    random_state : object, optional
        Ignored: the fit is deterministic.
    solver : {"auto", "newton", "smo"}, default="auto"
        "newton" serves only the linear kernel. "auto" chooses by the size of the problem.
    max_time : float, optional
        Seconds after which the fit stops, with the status "time limit".

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    certificate_ : Certificate
        The fit's ``status`` and ``relative_gap``, with its bounds on the optimum.
    support_ : ndarray of shape (n_vectors,)
        The support vectors' row numbers.
    support_vectors_ : ndarray or sparse matrix of shape (n_vectors, n_features)
        Those rows.
    n_support_ : ndarray
        Their number in each class.
    dual_coef_ : ndarray or sparse matrix of shape (n_classes - 1, n_vectors)
        Their signed multipliers, in scikit-learn's layout.
    coef_ : ndarray or sparse matrix of shape (n_pairs, n_features)
        The coefficients. Only the linear kernel has them.
    intercept_ : ndarray of shape (n_pairs,)
        The constant in each plane's score.
    n_iter_ : ndarray of shape (n_pairs,)
        The solver's steps.
    fit_status_ : int
        1 if the fit stopped at a limit, and otherwise 0.
    shape_fit_ : tuple
        The shape of the training rows.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a data frame.
    class_weight_ : ndarray of shape (n_classes,)
        The factor on each class's weights.
    margins_ : ndarray of shape (n_pairs,)
        The full width 2/‖w‖ of each pair's margin.
    margin_ : float
        The same, with two classes.
    intercept_interval_ : ndarray of shape (2,)
        With two classes, the least and the greatest optimal intercept.
    probA_, probB_ : ndarray of shape (n_pairs,)
        The sigmoids' slopes and offsets, with ``probability=True``.

    Raises
    ------
    NotSeparableError
        If ``C=np.inf`` and no hard margin exists.
    ValueError
        If a parameter is out of range, or X holds NaN or infinity.

    Warns
    -----
    ConvergenceWarning
        If the fit stops at a limit, short of ``tol``.

    Examples
    --------
    >>> from separatrix import SVC
    >>> model = SVC(kernel="linear", C=float("inf")).fit([[0.0], [1.0], [3.0]], ["a", "a", "b"])
    >>> model.certificate_.status, round(float(model.margin_), 6)
    ('optimal', 2.0)
    """

    _spec = SvcSpec
    C: float = 1.0
    kernel: str | Callable[[Matrix, Matrix], Matrix] = "rbf"
    _: KW_ONLY
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    shrinking: bool = True
    probability: bool = False
    tol: float = 1e-6
    cache_size: float = 200
    class_weight: ClassWeight = None
    verbose: int = False
    max_iter: int = -1
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: Any = None
    solver: str = "auto"
    max_time: float | None = None

    def _check_parameters(self) -> None:
        check_number("C", self.C, 0)
        super()._check_parameters()
        check_choice("solver", self.solver, ("auto", "newton", "smo"))
        if self.solver == "newton" and self.kernel != "linear":
            raise ValueError("solver='newton' serves only the linear kernel; use 'auto' or 'smo'.")


@dataclass(repr=False, eq=False)
class LinearSVC(SparseCoefficients):
    """A linear SVM, one class against the rest, fitted to a certified optimum.

    It minimises ‖w‖²/2 + C·Σ loss. Unlike in scikit-learn, the intercept is not penalised.

    Parameters
    ----------
    penalty : {"l2", "l1"}, default="l2"
        "l1" puts ‖w‖₁ in the place of ‖w‖²/2. It needs the squared hinge and a finite C.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
        The hinge is max(0, 1 − y·f(x)).
    dual : bool or "auto", default="auto"
        Ignored: the method follows the shape of the data.
    tol : float, default=1e-6
        The relative duality gap to reach. Small problems are solved further.
    C : float, default=1.0
        The weight of the loss against the penalty. ``np.inf`` asks for the hard margin.
    multi_class : {"ovr", "crammer_singer"}, default="ovr"
        "crammer_singer" fits all classes together, and ignores ``penalty`` and ``loss``.
    fit_intercept : bool, default=True
        Whether each plane has an intercept.
    intercept_scaling : float, default=1
        Ignored, since the intercept is not penalised.
    class_weight : dict or "balanced", optional
        A factor on the weight of each class's rows. "balanced" makes the classes' totals equal.
    verbose : int, default=0
        Whether to print the route and each step's gap to standard error.
    random_state : object, optional
        Ignored: the fit is deterministic.
    max_iter : int, default=1000
        The most steps for each plane.
    max_time : float, optional
        Seconds after which the fit stops, with the status "time limit".

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    coef_ : ndarray of shape (n_classes, n_features), or (1, n_features) for two classes
        The coefficients.
    intercept_ : ndarray of shape (n_classes,), or (1,)
        The constant in each score.
    certificate_ : Certificate
        The fit's ``status`` and ``relative_gap``, with its bounds on the optimum.
    n_iter_ : int
        The most steps that a plane took.
    margin_ : float
        The width of the margin. Only Crammer and Singer's model has it.
    support_ : ndarray of shape (n_vectors,)
        The support vectors' row numbers. Only Crammer and Singer's model has them.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a data frame.

    Raises
    ------
    NotSeparableError
        If ``C=np.inf`` and no hard margin exists.
    ValueError
        If a parameter is out of range, or X holds NaN or infinity.

    Warns
    -----
    ConvergenceWarning
        If the fit stops at a limit, short of ``tol``.

    Examples
    --------
    >>> from separatrix import LinearSVC
    >>> model = LinearSVC().fit([[0.0], [1.0], [3.0], [4.0]], ["a", "a", "b", "b"])
    >>> model.predict([[2.5]]).tolist(), model.certificate_.status
    (['b'], 'optimal')
    """

    _spec = LinearSvcSpec
    _rule = OneAgainstRest()
    penalty: str = "l2"
    loss: str = "squared_hinge"
    _: KW_ONLY
    dual: bool | str = "auto"
    tol: float = 1e-6
    C: float = 1.0
    multi_class: str = "ovr"
    fit_intercept: bool = True
    intercept_scaling: float = 1
    class_weight: ClassWeight = None
    verbose: int = 0
    random_state: Any = None
    max_iter: int = 1000
    max_time: float | None = None

    def _check_parameters(self) -> None:
        check_number("C", self.C, 0)
        check_choice("penalty", self.penalty, ("l2", "l1"))
        check_choice("loss", self.loss, ("hinge", "squared_hinge"))
        check_choice("multi_class", self.multi_class, ("ovr", "crammer_singer"))
        is_l1 = self.penalty == "l1" and self.multi_class == "ovr"
        if is_l1 and (self.loss == "hinge" or np.inf == self.C):
            raise ValueError(
                "Unsupported set of arguments: "
                "penalty='l1' needs loss='squared_hinge' and a finite C."
            )

    @property
    def support_(self) -> Array:
        _is_joint(self)
        return self._predictor().support.rows

    @available_if(_is_joint)
    def kkt(self, X: Any, y: Any) -> np.recarray:
        """Tabulate the Karush-Kuhn-Tucker conditions on the training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows that the model was fitted on.
        y : array-like of shape (n_samples,)
            Their labels.

        Returns
        -------
        numpy.recarray
            The fields ``row``, ``multiplier``, ``functional_margin``, ``slackness`` and ``role``,
            which ``pandas.DataFrame`` takes as they are. A row's functional margin is its
            lead over the best other class.
        """
        return kkt_of(self, X, y)
