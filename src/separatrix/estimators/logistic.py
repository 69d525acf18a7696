"""Softmax regression in scikit-learn's form, alone and along a cross-validated path."""

import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv

from separatrix.certificate import Array
from separatrix.data.arrays import dense
from separatrix.data.checks import ClassWeight, take_rows
from separatrix.data.dataset import Dataset
from separatrix.data.threads import own_threads
from separatrix.estimators.base import Probabilistic, SparseCoefficients, check_choice, check_number
from separatrix.fit.finish import finish, fit
from separatrix.fit.selection import FOLDS, Sweep, cross_validate, for_all_classes
from separatrix.fit.softmax.logistic import LogisticSpec
from separatrix.models.model import Model
from separatrix.models.results import Result, Search, SearchedPaths, Steps
from separatrix.report.coefficients import Summary, summarize
from separatrix.solvers.monitor import Monitor

SOLVERS = ("auto", "lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga")


PENALTIES = ("deprecated", "l1", "l2", "elasticnet", "none", None)


def _check_shared(estimator: "LogisticRegression | LogisticRegressionCV") -> None:
    if estimator.multi_class == "ovr":
        raise ValueError(
            "multi_class='ovr' is not supported. Write OneVsRestClassifier(LogisticRegression()), "
            "or leave it out if there are two classes."
        )
    check_choice("multi_class", estimator.multi_class, ("deprecated", "auto", "multinomial"))
    check_choice("penalty", estimator.penalty, PENALTIES)
    check_choice("solver", estimator.solver, SOLVERS)
    check_choice("fit_intercept", estimator.fit_intercept, (True, False))


@dataclass(repr=False, eq=False)
class LogisticRegression(SparseCoefficients, Probabilistic):
    """Softmax regression, fitted to a certified optimum.

    Minimises L + ((1 − l1_ratio)·‖W‖²/2 + l1_ratio·‖W‖₁) / C, where L is the summed log-loss
    and the intercept is free. `C=inf` is the plain maximum-likelihood fit, which raises
    `SeparationError` if it has no finite optimum.

    The parameters are scikit-learn's. `tol` is the relative duality gap, `max_iter` counts
    Newton steps and `max_time` is in seconds. `penalty` overrides `l1_ratio`. `solver`,
    `dual`, `intercept_scaling`,
    `random_state` and `n_jobs` are accepted and change nothing. After fitting,
    `certificate_` bounds the distance to the optimum.
    """

    _spec = LogisticSpec
    C: float = 1.0
    l1_ratio: float | None = 0.0
    _: KW_ONLY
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

    def _check_parameters(self) -> None:
        if self.C in PENALTIES:
            raise ValueError(f"The first parameter is C. Write penalty={self.C!r}.")
        check_number("C", self.C, 0)
        if self.l1_ratio is not None:
            check_number("l1_ratio", self.l1_ratio, 0, 1, "[]")
        elif self.penalty == "elasticnet":
            raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
        _check_shared(self)
        if self.penalty in (None, "none") and self.C not in (1, np.inf):
            warnings.warn(
                "Setting penalty=None will ignore the C and l1_ratio parameters.", stacklevel=3
            )
        elif self.penalty in ("l1", "l2") and self.l1_ratio not in (None, 0, self.penalty == "l1"):
            warnings.warn(
                "l1_ratio parameter is only used when penalty is 'elasticnet'. "
                f"Got (penalty={self.penalty}).",
                stacklevel=3,
            )

    def _fit(self, data: Dataset, start: Array | None = None) -> Model:
        if self.warm_start and hasattr(self, "coef_"):
            start = np.column_stack([dense(self.coef_), self.intercept_])
        return super()._fit(data, start)

    def summary(self, reference: Any = None, level: float = 0.95) -> Summary:
        """Standard errors, z and p values, intervals and deviance of a fit with `C=inf`.

        Coefficients are log-odds against the class `reference`, by default the first.
        """
        return summarize(self._model(), reference, level)


@dataclass(repr=False, eq=False)
class LogisticRegressionCV(SparseCoefficients, Probabilistic):
    """`LogisticRegression` with C chosen by cross-validation along a warm-started path.

    `Cs` is a list, or a count of values between 1e-4 and 1e4. `cv` is a number of stratified
    folds, a splitter or a list of splits. With `one_standard_error`, the choice is the
    smallest C that scores within one standard error of the best. Every point is certified:
    `path_gap_` is the worst relative gap among them. `max_time` covers the whole search.
    """

    _spec = LogisticSpec
    __metadata_request__fit: ClassVar = {"groups": True}
    Cs: int | Sequence[float] = 10
    cv: Any = None
    _: KW_ONLY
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

    def _grid(self) -> tuple[Array, Array]:
        Cs = (
            np.logspace(-4, 4, int(self.Cs))
            if isinstance(self.Cs, Integral)
            else np.atleast_1d(self.Cs)
        )
        ratios = {"l1": 1.0, "l2": 0.0}.get(str(self.penalty), self.l1_ratios)
        return Cs, np.atleast_1d(0.0 if ratios is None else ratios)

    def _check_parameters(self) -> None:
        Cs, ratios = self._grid()
        if not len(Cs) or not len(ratios):
            raise ValueError("Cs and l1_ratios must each hold at least one value.")
        for C in Cs.tolist():
            check_number("Each of Cs", C, 0)
        for ratio in ratios.tolist():
            check_number("Each of l1_ratios", ratio, 0, 1, "[]")
        check_choice("use_legacy_attributes", self.use_legacy_attributes, (False, True))
        check_choice("penalty", self.penalty, PENALTIES[:4])
        if self.penalty == "elasticnet" and self.l1_ratios is None:
            raise ValueError("l1_ratios must be specified when penalty is elasticnet.")
        _check_shared(self)

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        if not (self.use_legacy_attributes and model.result(SearchedPaths)):
            return
        labels = model.classes.tolist()[-len(model.intercept) :]
        axes = (
            slice(None)
            if self.penalty in ("deprecated", "elasticnet") and self.l1_ratios is not None
            else 0
        )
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """`groups` goes to the splitter, for one such as `GroupKFold`."""
        self._groups = groups
        try:
            return super().fit(X, y, sample_weight)
        finally:
            del self._groups

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """By `scoring`, unless that is None or the default log-loss; then it is the accuracy."""
        if self.scoring in (None, "neg_log_loss"):
            return super().score(X, y, sample_weight)
        extra = {} if sample_weight is None else {"sample_weight": sample_weight}
        return get_scorer(self.scoring)(self, X, y, **extra)

    def _sweep(self, data: Dataset, monitor: Monitor) -> Sweep:
        Cs, ratios = self._grid()

        specs = [
            LogisticSpec(C, r, self.fit_intercept) for r in ratios.tolist() for C in Cs.tolist()
        ]
        order = np.lexsort((np.tile(Cs, len(ratios)), np.arange(len(specs)) // len(Cs))).tolist()
        sweep = partial(cross_validate, data, keep_parameters=True, order=order)
        is_plain = isinstance(self.scoring, str) and self.scoring == "neg_log_loss"
        if data.X is None or not data.blocks.can_copy:
            if not is_plain or not isinstance(self.cv, Integral | None):
                raise ValueError(
                    "Outside memory, cv must be a number of folds and scoring 'neg_log_loss'."
                )
            return sweep(data.folds(int(self.cv or FOLDS)), specs, monitor)
        y = data.classes[data.labels]
        splits = list(
            check_cv(self.cv, y, classifier=True).split(np.zeros(len(y)), y, self._groups)
        )
        splits = [tuple(np.arange(len(y))[rows] for rows in split) for split in splits]

        def score(model: Model, fold: int) -> float:
            rows, theta = splits[fold][1], for_all_classes(model, data.classes)
            estimator = LogisticRegression()
            estimator._adopt(
                replace(model, classes=data.classes, coef=theta[:, :-1], intercept=theta[:, -1])
            )
            weights = data.own_weights(rows)
            extra = {} if (weights == 1).all() else {"sample_weight": weights}
            return get_scorer(self.scoring or "accuracy")(
                estimator, take_rows(data.X, rows), y[rows], **extra
            )

        folds = [partial(data.fold, *split) for split in splits]
        return sweep(folds, specs, monitor, None if is_plain else score)

    @own_threads()
    def _fit(self, data: Dataset, start: Array | None = None) -> Model:
        monitor, (Cs, ratios) = self._monitor(), self._grid()
        sweep = self._sweep(data, monitor)
        self._warn_if_short(sweep.worst)
        grid_C, grid_ratio = np.tile(Cs, len(ratios)), np.repeat(ratios, len(Cs))
        folds = np.arange(len(sweep.scores))
        chosen = np.full(len(folds), sweep.best(1 / grid_C, self.one_standard_error))
        if not self.refit:
            chosen = np.where(sweep.is_solved, sweep.scores, -np.inf).argmax(axis=1)
        C, ratio = (
            float(grid[chosen[0]] if self.refit else grid[chosen].mean())
            for grid in (grid_C, grid_ratio)
        )
        start = sweep.parameters[folds, chosen].mean(axis=0)
        spec = LogisticSpec(C, ratio, self.fit_intercept)
        if self.refit:
            model = fit(spec, data, monitor.part("refit"), start)
        else:
            model = finish(spec, spec.unsolved(data, start, monitor), data, monitor)
        shape = (len(folds), len(ratios), len(Cs))
        paths = sweep.parameters if self.fit_intercept else sweep.parameters[..., :-1]
        return replace(model, estimator="LogisticRegressionCV").with_results(
            Steps(sweep.iterations.reshape(shape)),
            Search(C, Cs.astype(float), sweep.scores.reshape(shape), sweep.worst.relative_gap),
            SearchedPaths(ratio, ratios.astype(float), paths.reshape(*shape, *paths.shape[2:])),
        )
