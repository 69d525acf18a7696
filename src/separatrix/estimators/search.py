"""Softmax regression with C chosen by cross-validation."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import dense, is_sparse, side_by_side
from separatrix.data.checks import ClassWeight, as_weights, take_rows
from separatrix.data.dataset import Dataset
from separatrix.data.folds import Split, fold_of, folds_of
from separatrix.data.soft import copies_of, is_table, labelled_as
from separatrix.data.threads import own_threads
from separatrix.estimators.logistic import (
    PENALTIES,
    LogisticRegression,
    WithOffset,
    check_shared,
    reciprocal,
)
from separatrix.estimators.parameters import check_choice, check_number
from separatrix.estimators.splitting import held_out_score, splits_for
from separatrix.families.logistic.spec import LogisticSpec
from separatrix.fit.finish import finish, fit
from separatrix.models.model import Model
from separatrix.models.results import Result, Search, SearchedPaths, Steps
from separatrix.selection.cross_validation import (
    FOLDS,
    Keep,
    Sweep,
    cross_validate,
    for_all_classes,
)
from separatrix.solvers.monitor import Monitor

AUTO_POINTS = 100
MOST_DENSE_PATH_ENTRIES = 2e7  # Past it, `coefs_paths_` of an automatic grid is sparse.


def _is_chosen(grid: Any) -> bool:
    """scikit-learn leaves `Cs` or `alphas` at 10 where the other is given."""
    return not np.array_equal(grid, 10)


def _for_scorers(model: Model) -> LogisticRegression:
    """scikit-learn's metrics take the classes to be sorted, and a frame's columns need not be."""
    estimator = LogisticRegression()
    estimator._adopt(model)
    order = np.argsort(estimator.classes_)
    if (np.diff(order) < 0).any():
        coef, intercept = estimator.coef_, estimator.intercept_
        coef, intercept = (coef[order], intercept[order]) if len(coef) > 1 else (-coef, -intercept)
        classes = estimator.classes_[order]
        estimator._adopt(
            replace(model, classes=classes, coef=coef, intercept=intercept, results=())
        )
    return estimator


@dataclass(repr=False, eq=False)
class LogisticRegressionCV(WithOffset):
    """`LogisticRegression` with C chosen by cross-validation along a warm-started path.

    Every fit in every fold is certified. The labels may be soft.

    Parameters
    ----------
    Cs : int, "auto" or array-like, default=10
        The values of C to try; or a count of them, from 1e-4 to 1e4; or "auto" for the grid of
        `logistic_path`, which follows the data.
    cv : int, splitter or iterable of splits, optional
        A number of stratified folds, five by default, or the folds themselves.
    alphas : int or array-like, optional
        Another way to give `Cs`, as values of 1/C.
    l1_ratios : array-like, optional
        The shares of the L1 term to try. By default, only the ridge.
    penalty : {"l1", "l2", "elasticnet"}, optional
        scikit-learn's earlier way to choose the penalty. If it is given, it overrides `l1_ratios`.
    multi_class : {"auto", "multinomial"}, optional
        Accepted as in scikit-learn. The model is always the softmax, so "ovr" is refused.
    fit_intercept : bool, default=True
        Whether each score has an intercept, which is never penalised.
    dual : bool, default=False
        Accepted as in scikit-learn, and ignored.
    scoring : str, callable or None, default="neg_log_loss"
        A scorer of scikit-learn's, for which higher is better. None is the accuracy. A row with
        soft labels is scored as a weighted copy in each class.
    solver : str, default="lbfgs"
        Accepted as in scikit-learn, and ignored.
    tol : float, default=1e-6
        The relative duality gap to reach.
    max_iter : int, default=100
        The most Newton steps in each fit, or -1 for no limit.
    class_weight : dict or "balanced", optional
        A factor on each class's rows. "balanced" gives the classes equal total weights.
    n_jobs : int, optional
        Accepted as in scikit-learn, and ignored. A fit uses as many threads as BLAS has.
    verbose : int, default=0
        If not zero, the route and the gaps go to standard error.
    refit : bool, default=True
        Whether to fit all rows at the best C. If not, the model is the mean of each fold's best,
        and is not claimed to be optimal.
    intercept_scaling : float, default=1
        Accepted as in scikit-learn, and ignored.
    random_state : int or RandomState, optional
        Accepted as in scikit-learn, and ignored.
    use_legacy_attributes : bool, default=False
        Whether `C_`, `l1_ratio_`, `scores_`, `coefs_paths_` and `n_iter_` have scikit-learn's
        earlier forms, with an entry for each class.
    one_standard_error : bool, default=False
        Whether to choose the smallest C that scores within one standard error of the best.
    max_time : float, optional
        The most seconds for the whole search and the refit.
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
    C_ : float
        The chosen C.
    alpha_ : float
        Its reciprocal.
    l1_ratio_ : float
        The chosen share of the L1 term.
    Cs_ : ndarray of shape (n_Cs,)
        The values of C that were tried.
    alphas_ : ndarray of shape (n_Cs,)
        Their reciprocals.
    l1_ratios_ : ndarray of shape (n_ratios,)
        The shares that were tried.
    scores_ : ndarray of shape (n_folds, n_ratios, n_Cs)
        The held-out scores.
    coefs_paths_ : ndarray of shape (n_folds, n_ratios, n_Cs, n_scores, n_features + 1)
        Each of those fits, with any intercept last. For a large automatic grid, it is a sparse
        matrix with one row a fit.
    n_iter_ : ndarray of shape (n_folds, n_ratios, n_Cs)
        The steps that each took.
    path_gap_ : float
        The widest relative gap among them.

    Raises
    ------
    SeparationError
        From `fit`, if unpenalised columns separate the classes, so that no optimum is finite.
    ValueError
        From `fit`, if a parameter or the data is invalid, or past a size limit.

    See Also
    --------
    LogisticRegression : The model at one C.
    logistic_path : The fits at many values of C, without folds.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from separatrix import LogisticRegressionCV
    >>> X, y = load_iris(return_X_y=True)
    >>> model = LogisticRegressionCV([0.01, 0.1, 10]).fit(X, y)
    >>> model.C_, model.scores_.shape, model.certificate_.status
    (10.0, (5, 1, 3), 'optimal')
    """

    _spec = LogisticSpec
    __metadata_request__fit: ClassVar = {"groups": True}
    Cs: int | str | Sequence[float] = 10
    cv: Any = None
    _: KW_ONLY
    alphas: int | Sequence[float] | None = None
    l1_ratios: Sequence[float] | None = None
    penalty: str | None = "deprecated"
    multi_class: str = "deprecated"
    fit_intercept: bool = True
    dual: bool = False
    scoring: Any = "neg_log_loss"
    solver: str = "lbfgs"
    tol: float = 1e-6
    max_iter: int = 100
    class_weight: ClassWeight = None
    n_jobs: int | None = None
    verbose: int = 0
    refit: bool = True
    intercept_scaling: float = 1.0
    random_state: Any = None
    use_legacy_attributes: bool = False
    one_standard_error: bool = False
    max_time: float | None = None
    penalty_factors: Any = None
    feature_groups: Any = None
    bounds: Any = None
    standardize: bool = False

    @property
    def _is_auto(self) -> bool:
        return isinstance(self.Cs, str) and self.Cs == "auto"

    @property
    def _is_legacy(self) -> bool:
        return self._setting("use_legacy_attributes")

    @property
    def alpha_(self) -> Any:
        return reciprocal(self.C_)

    @property
    def alphas_(self) -> Array:
        return reciprocal(self.Cs_)

    def _grid(self) -> tuple[Array, Array]:
        count = AUTO_POINTS if self._is_auto else self._setting("Cs")
        if self.alphas is not None and _is_chosen(self.alphas):
            count = self.alphas if isinstance(self.alphas, Integral) else reciprocal(self.alphas)
        Cs = np.logspace(-4, 4, int(count)) if isinstance(count, Integral) else np.atleast_1d(count)
        ratios = {"l1": 1.0, "l2": 0.0}.get(str(self.penalty), self._setting("l1_ratios"))
        return Cs, np.atleast_1d(0.0 if ratios is None else ratios)

    def _check_parameters(self) -> None:
        if self.alphas is not None and _is_chosen(self.alphas):
            for alpha in np.ravel(self.alphas).tolist():
                check_number("Each of alphas", alpha, 0, ends="[)")
            if _is_chosen(self._setting("Cs")):
                raise ValueError("Set either alphas or Cs, not both: alpha is 1/C.")
        Cs, ratios = self._grid()
        if not len(Cs) or not len(ratios):
            raise ValueError("Cs and l1_ratios must each hold at least one value.")
        for C in Cs.tolist():
            check_number("Each of Cs", C, 0)
        for ratio in ratios.tolist():
            check_number("Each of l1_ratios", ratio, 0, 1, "[]")
        check_choice("use_legacy_attributes", self._is_legacy, (False, True))
        check_choice("penalty", self.penalty, PENALTIES[:4])
        if self.penalty == "elasticnet" and self._setting("l1_ratios") is None:
            raise ValueError("l1_ratios must be specified when penalty is elasticnet.")
        check_shared(self)

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        searched = model.result(SearchedPaths)
        if not (self._is_legacy and searched):
            return
        labels = model.classes.tolist()[-len(model.intercept) :]
        has_ratios = self._setting("l1_ratios") is not None
        axes = slice(None) if has_ratios and self.penalty in ("deprecated", "elasticnet") else 0
        scores, paths, steps = (
            np.swapaxes(vars(self)[name], 1, 2)[:, :, axes]
            for name in ("scores_", "coefs_paths_", "n_iter_")
        )
        self.__dict__.update(
            C_=np.full(len(labels), self.C_),
            l1_ratio_=np.full(len(labels), self.l1_ratio_),
            scores_=dict.fromkeys(labels, scores),
            coefs_paths_={label: paths[..., c, :] for c, label in enumerate(labels)},
            n_iter_=steps[None],
        )

    def _results(self, model: Model) -> Sequence[Result]:
        search = model.result(Search)
        if search is None or not isinstance(self.scores_, dict):
            return super()._results(model)
        return model.with_results(replace(search, C_=float(np.ravel(self.C_)[0]))).results

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, *, offset: Any = None
    ) -> Self:
        """Choose C by cross-validation, and fit the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. A memory map is read in place, and a Dask array stays on its workers.
        y : array-like of shape (n_samples,) or (n_samples, n_classes)
            A label for each row; or soft labels, with a column for each class and rows that sum
            to 1.
        sample_weight : array-like of shape (n_samples,), optional
            A weight means that many copies of its row.
        groups : array-like of shape (n_samples,), optional
            Goes to the splitter. With a number of folds, each group is kept together.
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
            If a fit stops at a limit before it is within `tol`.
        """
        self._groups = groups
        try:
            return self._fit_rows(X, y, sample_weight, offset)
        finally:
            del self._groups

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Score the model on some rows.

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
            The accuracy if `scoring` is None or the default log-loss, and otherwise that scorer's
            value.
        """
        if self._setting("scoring") in (None, "neg_log_loss"):
            return super().score(X, y, sample_weight)
        if is_table(y):
            soft = labelled_as(self.classes_, y)(y, n := np.shape(X)[0])
            rows, labels, weights = copies_of(soft.shares, as_weights(sample_weight, n))
            X, y = _safe_indexing(X.tocsr() if is_sparse(X) else X, rows), soft.classes[labels]
            estimator = _for_scorers(self._model())
            return get_scorer(self.scoring)(estimator, X, y, sample_weight=weights)
        extra = {} if sample_weight is None else {"sample_weight": sample_weight}
        is_sorted = (self.classes_[:-1] < self.classes_[1:]).all()
        scored = self if is_sorted else _for_scorers(self._model())
        return get_scorer(self.scoring)(scored, X, y, **extra)

    def _scored(self, data: Dataset, split: Split, model: Model) -> float:
        theta = for_all_classes(model, data.classes)
        model = replace(model, classes=data.classes, coef=theta[:, :-1], intercept=theta[:, -1])
        estimator = _for_scorers(model if data.offset is None else model.with_offsets())

        def rows_of(numbers: Array) -> Matrix:
            X = take_rows(data.X, numbers)
            return X if data.offset is None else side_by_side(X, data.offset[numbers])

        return held_out_score(self._setting("scoring"), estimator, data, split, rows_of)

    def _sweep(
        self, data: Dataset, specs: list[LogisticSpec], keeps: Keep, monitor: Monitor
    ) -> Sweep:
        order = np.lexsort(([spec.C for spec in specs], [spec.l1_ratio for spec in specs])).tolist()
        sweep = partial(
            cross_validate, data, specs=specs, monitor=monitor, keeps=keeps, order=order
        )
        is_plain = isinstance(self.scoring, str) and self.scoring == "neg_log_loss"
        if data.X is None or not data.blocks.can_copy:
            if not is_plain or not isinstance(self.cv, Integral | None) or self._groups is not None:
                raise ValueError(
                    "Outside memory, cv must be a number of folds, scoring 'neg_log_loss', "
                    "and there can be no groups."
                )
            return sweep(folds_of(data, int(self.cv or FOLDS)))
        splits = splits_for(data, self.cv, self._groups)
        folds = [partial(fold_of, data, split) for split in splits]
        if is_plain:
            return sweep(folds)
        return sweep(folds, score=lambda model, fold: self._scored(data, splits[fold], model))

    @own_threads()
    def _fit(self, data: Dataset, start: Array | None = None) -> Model:
        monitor, (Cs, ratios) = self._monitor(), self._grid()
        base = LogisticSpec.of(self._settings())
        if self._is_auto:
            fitter, extremes = base.fitter(data), {ratios.min(), ratios.max()}
            ends = [replace(base, l1_ratio=r).grid(fitter, 2, monitor)[0] for r in extremes]
            Cs = np.geomspace(np.min(ends), np.max(ends), AUTO_POINTS)
        specs = [replace(base, C=C, l1_ratio=r) for r in ratios.tolist() for C in Cs.tolist()]
        size = FOLDS * len(specs) * data.width * (len(data.classes) - 1)
        is_large = self._is_auto and size > MOST_DENSE_PATH_ENTRIES and not self._is_legacy
        sweep = self._sweep(data, specs, "sparse" if is_large else "dense", monitor)
        self._warn_if_short(sweep.worst)
        grid_C, grid_ratio = np.tile(Cs, len(ratios)), np.repeat(ratios, len(Cs))
        folds = np.arange(len(sweep.scores))
        chosen = np.full(len(folds), sweep.best(1 / grid_C, self.one_standard_error))
        if not self.refit:
            is_known = sweep.is_solved & ~np.isnan(sweep.scores)
            chosen = np.where(
                is_known.any(axis=1),
                np.where(is_known, sweep.scores, -np.inf).argmax(axis=1),
                chosen,
            )
        C, ratio = (
            float(grid[chosen[0]] if self.refit else grid[chosen].mean())
            for grid in (grid_C, grid_ratio)
        )
        paths, shape = sweep.parameters, (len(folds), len(ratios), len(Cs))
        start = dense(paths[folds * len(specs) + chosen]).mean(axis=0).reshape(-1, data.width)
        spec = replace(base, C=C, l1_ratio=ratio)
        if self.refit:
            model = fit(spec, data, monitor.part("refit"), start)
        else:
            model = finish(spec, spec.unsolved(data, start, monitor), data, monitor)
        if not is_large:
            paths = paths.reshape(*shape, *start.shape)[..., : data.n_features + self.fit_intercept]
        return replace(model, estimator="LogisticRegressionCV").with_results(
            Steps(sweep.iterations.reshape(shape)),
            Search(C, Cs.astype(float), sweep.scores.reshape(shape), sweep.worst.relative_gap),
            SearchedPaths(ratio, ratios.astype(float), paths),
        )
