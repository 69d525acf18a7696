"""The SVMs that take a share ν of the rows in place of C."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import is_dask
from separatrix.data.checks import ClassWeight
from separatrix.data.dataset import Dataset
from separatrix.data.unlabelled import unlabelled
from separatrix.estimators.bases import OutlierMixin
from separatrix.estimators.kernel_machine import KernelMachine, PairMachine
from separatrix.estimators.parameters import check_number
from separatrix.families.svm.nu import NuSvcSpec, OneClassSpec
from separatrix.models.model import Model
from separatrix.models.results import Margin, Steps


@dataclass(repr=False, eq=False, kw_only=True)
class NuSVC(PairMachine):
    """A support vector machine set by its share of margin errors, fitted to a certified optimum.

    For each pair of classes it finds the nearest points of their reduced convex hulls. The plane
    is that of `SVC` for some C, which may differ between the pairs.

    Parameters
    ----------
    nu : float, default=0.5
        In (0, 1]. At most this share of a pair's weight lies inside the margin, and at least
        this share is support vectors. It cannot pass twice the smaller class's share.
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
        If ``nu`` is so small that two classes have no margin.
    ValueError
        If ``nu`` is infeasible; the message gives the largest that is feasible. Also if another
        parameter is out of range, or X holds NaN or infinity.

    Warns
    -----
    ConvergenceWarning
        If the fit stops at a limit, short of ``tol``.

    Examples
    --------
    >>> from separatrix import NuSVC
    >>> model = NuSVC(nu=0.5).fit([[0.0], [1.0], [3.0], [4.0]], ["a", "a", "b", "b"])
    >>> model.predict([[2.5]]).tolist(), model.certificate_.status
    (['b'], 'optimal')
    """

    _spec = NuSvcSpec
    nu: float = 0.5
    kernel: str | Callable[[Matrix, Matrix], Matrix] = "rbf"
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
    max_time: float | None = None

    def _check_parameters(self) -> None:
        check_number("nu", self.nu, 0, 1)
        super()._check_parameters()


@dataclass(repr=False, eq=False, kw_only=True)
class OneClassSVM(OutlierMixin, KernelMachine):
    """A boundary around most of the rows, for finding outliers, fitted to a certified optimum.

    It is the plane that parts the rows from the origin of the kernel's feature space by the widest
    margin. ``predict`` gives 1 inside the boundary or on it, and −1 outside.

    Parameters
    ----------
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
    tol : float, default=1e-6
        The relative duality gap to reach. Small problems are solved further.
    nu : float, default=0.5
        In (0, 1]. At most this share of the training weight lies outside the boundary, and at
        least this share is support vectors.
    shrinking : bool, default=True
        Whether a large fit sets aside the rows far from the margin. It changes only the time.
    cache_size : float, default=200
        Megabytes for kernel values, shared among the threads.
    verbose : int, default=0
        Whether to print the route and each step's gap to standard error.
    max_iter : int, default=-1
        The most steps for each plane. -1 sets no limit.
    max_time : float, optional
        Seconds after which the fit stops, with the status "time limit".

    Attributes
    ----------
    offset_ : ndarray of shape (1,)
        The value of ``score_samples`` at the boundary.
    classes_ : ndarray of shape (2,)
        The labels that ``predict`` gives: −1 and 1.
    class_weight_ : ndarray of shape (2,)
        Always ones.
    certificate_ : Certificate
        The fit's ``status`` and ``relative_gap``, with its bounds on the optimum.
    support_ : ndarray of shape (n_vectors,)
        The support vectors' row numbers.
    support_vectors_ : ndarray or sparse matrix of shape (n_vectors, n_features)
        Those rows.
    n_support_ : ndarray
        Their number.
    dual_coef_ : ndarray or sparse matrix of shape (1, n_vectors)
        Their signed multipliers, in scikit-learn's layout.
    coef_ : ndarray or sparse matrix of shape (1, n_features)
        The coefficients. Only the linear kernel has them.
    intercept_ : ndarray of shape (1,)
        The constant in each plane's score.
    n_iter_ : int
        The solver's steps.
    fit_status_ : int
        1 if the fit stopped at a limit, and otherwise 0.
    shape_fit_ : tuple
        The shape of the training rows.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a data frame.

    Raises
    ------
    NotSeparableError
        If no plane parts the rows from the origin, as with centred columns and the linear kernel.
    ValueError
        If a parameter is out of range, or X holds NaN or infinity.

    Warns
    -----
    ConvergenceWarning
        If the fit stops at a limit, short of ``tol``.

    Examples
    --------
    >>> from separatrix import OneClassSVM
    >>> model = OneClassSVM(nu=0.2).fit([[0.0], [0.4], [0.5], [0.6], [1.0]])
    >>> model.predict([[0.5], [9.0]]).tolist()
    [1, -1]
    """

    _spec = OneClassSpec
    kernel: str | Callable[[Matrix, Matrix], Matrix] = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    tol: float = 1e-6
    nu: float = 0.5
    shrinking: bool = True
    cache_size: float = 200
    verbose: int = False
    max_iter: int = -1
    max_time: float | None = None

    def _check_parameters(self) -> None:
        check_number("nu", self.nu, 0, 1)
        super()._check_parameters()

    def _dataset(self, X: Any, y: Any, sample_weight: Any, offset: Any = None) -> Dataset:
        if is_dask(X):
            raise ValueError("OneClassSVM needs the rows in memory, not on a cluster.")
        names = list(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None
        return unlabelled(X, sample_weight, names)

    def _solved(self, data: Dataset) -> Model:
        model = super()._solved(data)
        steps = Steps(int(model.attributes()["n_iter_"][0]))
        kept = tuple(result for result in model.results if not isinstance(result, Margin))
        return replace(model, results=kept).with_results(steps)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the boundary.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. With ``kernel="precomputed"``, the square kernel matrix.
        y : object, optional
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            A weight means that many copies of its row.

        Returns
        -------
        self
            The fitted estimator.
        """
        return super().fit(X, y, sample_weight)

    @property
    def n_support_(self) -> Array:
        return self._support.counts[1:]

    @property
    def offset_(self) -> Array:
        return -self._predictor().intercept

    def score_samples(self, X: Any) -> Any:
        """Give the scores before the boundary's is subtracted.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            ``decision_function`` plus ``offset_``. The lower, the more unusual the row.
        """
        return self.decision_function(X) + float(self.offset_[0])
