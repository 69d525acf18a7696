"""An SVM with C and γ chosen by cross-validation."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from separatrix.certificate import Array, Matrix
from separatrix.data.checks import ClassWeight, class_factors, take_rows
from separatrix.data.dataset import Dataset
from separatrix.data.folds import Split, SplitFold
from separatrix.estimators.kernel_machine import PairMachine
from separatrix.estimators.parameters import check_number
from separatrix.estimators.splitting import check_scoring, held_out_score, splits_for
from separatrix.estimators.state import with_absent
from separatrix.estimators.svm import SVC
from separatrix.families.svm.machines import SvcSpec
from separatrix.models.model import Model
from separatrix.models.predictor import Predictor
from separatrix.selection.svm_grid import Grid, fit_best_svm, sweep, unfinished


class _FoldSVC(SVC):
    """What a scorer gets. The search has found its scores on the held-out rows already."""

    _known: tuple[Matrix, Array] | None = None

    def _apply(
        self,
        X: Any,
        finish: Callable[[Predictor, Array], Array],
        model: Model | None = None,
        fill: float | None = None,
        offset: Any = None,
    ) -> Any:
        if self._known is None or X is not self._known[0]:
            return super()._apply(X, finish, model, fill, offset)
        return finish(model or self._predictor(), self._known[1])


@dataclass(repr=False, eq=False)
class SVCCV(PairMachine):
    """`SVC` with C and γ chosen by cross-validation, and then fitted on all the rows.

    The folds' scores are those that separate exact fits would give, but the fits share their
    kernel values and start from one another. Ties go to the smallest C, and then the smallest γ.

    Parameters
    ----------
    Cs : sequence of float, optional
        The values of C. By default 11 that are scaled to the data: for the RBF kernel and rows of
        weight 1, from 2⁻⁵ to 2¹⁵.
    gammas : sequence of float, optional
        The values of γ. By default ``gamma="scale"`` times the powers of 4 from 4⁻⁵ to 4² for the
        RBF kernel, and from 4⁻² to 4 for the others. A kernel without a γ ignores them.
    kernel : {"rbf", "linear", "poly", "sigmoid", "precomputed"} or callable, default="rbf"
        A callable takes two sets of rows and returns their kernel matrix. The sigmoid kernel is
        not positive semidefinite, so its status is "uncertified".
    cv : int, splitter or list of splits, default=5
        A number means stratified folds, in the order of the rows.
    scoring : str or callable, optional
        Any of scikit-learn's scorers. By default the accuracy. One that needs probabilities needs
        ``probability=True``, and then each fit is made separately.
    degree : int, default=3
        Of the polynomial kernel, (γ·x·z + coef0)^degree.
    coef0 : float, default=0.0
        The constant in the polynomial and sigmoid kernels.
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
    max_time : float, optional
        Seconds for the search and the refit together. The best of the finished points is taken,
        with a warning; if none has finished, the middle of the grid.

    Attributes
    ----------
    C_ : float
        The chosen C.
    gamma_ : float
        The chosen γ, or NaN for a kernel without one.
    Cs_ : ndarray of shape (n_Cs,)
        The values of C that were tried.
    gammas_ : ndarray of shape (n_gammas,)
        The values of γ that were tried.
    scores_ : ndarray of shape (n_folds, n_gammas, n_Cs)
        The held-out scores. NaN where time ran out, or a fold trained on one class.
    path_gap_ : float
        The worst relative gap among the folds' fits.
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
    ValueError
        If a parameter is out of range, or X holds NaN or infinity.

    Warns
    -----
    ConvergenceWarning
        If the fit stops at a limit, short of ``tol``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from separatrix import SVCCV
    >>> model = SVCCV([0.1, 1, 10], [0.01, 0.1]).fit(*load_iris(return_X_y=True))
    >>> model.scores_.shape, model.certificate_.status
    ((5, 2, 3), 'optimal')
    """

    _spec = SvcSpec
    __metadata_request__fit: ClassVar = {"groups": True}
    Cs: Sequence[float] | Array | None = None
    gammas: Sequence[float] | Array | None = None
    _: KW_ONLY
    kernel: str | Callable[[Matrix, Matrix], Matrix] = "rbf"
    cv: Any = 5
    scoring: Any = None
    degree: int = 3
    coef0: float = 0.0
    probability: bool = False
    tol: float = 1e-6
    cache_size: float = 200
    class_weight: ClassWeight = None
    verbose: int = False
    max_iter: int = -1
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    max_time: float | None = None

    def _check_parameters(self) -> None:
        for name, values in (("Cs", self.Cs), ("gammas", self.gammas)):
            if values is not None and (np.ndim(values) != 1 or not len(values)):
                raise ValueError(f"{name} must be a list of numbers, or None; not {values!r}.")
            for value in () if values is None else list(values):
                check_number(f"Each of {name}", value, 0, ends="()")
        check_scoring(self.scoring)
        super()._check_parameters()

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search the grid, and fit the best point.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. With ``kernel="precomputed"``, the square kernel matrix.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), optional
            A weight means that many copies of its row, in the fits and in the scores.
        groups : array-like of shape (n_samples,), optional
            Passed to the splitter. With a number of folds, each group stays together.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._groups = groups
        try:
            return super().fit(X, y, sample_weight)
        finally:
            del self._groups

    def _rebalanced(self, data: Dataset, split: Split) -> Split:
        """A separate fit would balance the classes of its own rows."""
        if not isinstance(self.class_weight, str):
            return split
        labels = data.labels[split.train]
        weights = data.own_weights(split.train) * split.train_share
        totals = np.bincount(labels.clip(0), weights, len(data.classes))
        factors: Any = class_factors(self.class_weight, data.classes, totals)
        return replace(split, train_share=split.train_share * (factors / data.class_weight)[labels])

    def _scored(
        self, data: Dataset, splits: list[Split], model: Model, fold: int, scores: Array | None
    ) -> float:
        params = {field.name for field in fields(SVC)}
        given = {**self._settings(), "C": model.params["C"], "gamma": model.params["gamma"]}
        estimator = _FoldSVC(**{name: value for name, value in given.items() if name in params})
        estimator._adopt(with_absent(model, data.classes))

        def rows_of(numbers: Array) -> Matrix:
            X, is_whole = take_rows(data.X, numbers), np.array_equal(numbers, splits[fold].test)
            estimator._known = (X, scores) if scores is not None and is_whole else None
            return X

        try:
            return held_out_score(self.scoring, estimator, data, splits[fold], rows_of)
        except AttributeError as error:
            if "predict_proba" not in str(error):
                raise
            raise ValueError("This scorer needs probabilities: pass probability=True.") from None

    def _solved(self, data: Dataset) -> Model:
        data.require_memory("SVCCV")
        spec, monitor = SvcSpec.of(self._settings()), self._monitor()
        spec.check_size(data)
        grid = Grid.of(spec, data, self.Cs, self.gammas)
        splits = [
            self._rebalanced(data, split) for split in splits_for(data, self.cv, self._groups)
        ]
        if spec.kernel == "precomputed":  # A fold's kernel must stay square.
            splits = [split.on_all_rows(len(data.labels)) for split in splits]
        score = None if self.scoring in (None, "accuracy") else partial(self._scored, data, splits)
        folds = [SplitFold(data, split) for split in splits]
        found = sweep(spec, data, folds, grid, monitor, score, bool(self.break_ties))
        model = fit_best_svm(spec, data, grid, found, monitor)
        if found.is_solved.all():
            self._warn_if_short(found.worst)
        else:
            warnings.warn(unfinished(model), ConvergenceWarning, stacklevel=8)
        return replace(model, estimator="SVCCV")
