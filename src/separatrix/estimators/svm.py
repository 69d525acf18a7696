"""Support vector machines."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, csr_matrix
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import dense, is_sparse
from separatrix.data.checks import ClassWeight, as_labels, as_matrix, encode
from separatrix.data.dataset import Dataset
from separatrix.estimators.base import Classifier, SparseCoefficients
from separatrix.estimators.parameters import check_choice, check_number
from separatrix.families.svm.machines import KERNELS, LinearSvcSpec, SvcSpec
from separatrix.fit.finish import shortfall
from separatrix.models.model import Model
from separatrix.models.predictor import Predictor, Support
from separatrix.models.results import Absent, Margin, TrainingInput
from separatrix.models.rules import OneAgainstRest, Softmax
from separatrix.report.kkt import kkt_table, pair_margins


def _kkt(svm: Classifier, X: Any, y: Any) -> np.recarray:
    model, X = svm._model(), svm._validated(svm._as_rows(X), reset=False)
    labels = encode(as_labels(y, X.shape[0]), np.ones(X.shape[0]), model.classes, None)[0]
    return kkt_table(model, X, labels)


def _is_joint(svm: "LinearSVC") -> bool:
    if svm.multi_class != "crammer_singer":
        raise AttributeError("This needs multi_class='crammer_singer'.")
    return True


def _is_numeric(X: Any) -> bool:
    try:
        return len(as_matrix(X).shape) == 2
    except (ValueError, TypeError):
        return False


def _has_probabilities(svc: "SVC") -> bool:
    is_calibrated = hasattr(svc, "_fitted") and svc._fitted.has_probabilities
    if is_calibrated or svc._setting("probability"):
        return True
    raise AttributeError("predict_proba is not available when probability=False")


@dataclass(repr=False, eq=False)
class SVC(Classifier):
    """A support vector machine, one against one, fitted to a certified optimum.

    Minimises ‖w‖²/2 + C·Σ hinge with a free intercept. `C=inf` is the hard margin, which
    raises `NotSeparableError` if there is none.

    The parameters are scikit-learn's. `tol` is the relative duality gap and `max_time` is
    in seconds. The linear kernel uses Newton's method unless `solver="smo"`. The sigmoid
    kernel is not positive semidefinite, so its status is "uncertified".

    It adds `margins_` and `kkt`; and with two classes `margin_` (the full width 2/‖w‖),
    `intercept_interval_` (all optimal intercepts) and `distance`.
    """

    _spec = SvcSpec
    _rule = OneAgainstRest()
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
        check_number("degree", self.degree, 0, ends="[)", whole=True)
        check_number("coef0", self.coef0, -np.inf, ends="()")
        check_number("cache_size", self.cache_size, 0, ends="()")
        if not callable(self.kernel):
            check_choice("kernel", self.kernel, KERNELS)
        if self.gamma not in ("scale", "auto"):
            check_number("gamma, unless it is 'scale' or 'auto',", self.gamma, 0, ends="[)")
        check_choice("solver", self.solver, ("auto", "newton", "smo"))
        check_choice("probability", self._setting("probability"), (False, True))
        check_choice("decision_function_shape", self.decision_function_shape, ("ovr", "ovo"))
        if self.solver == "newton" and self.kernel != "linear":
            raise ValueError("solver='newton' serves only the linear kernel; use 'auto' or 'smo'.")
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'.")

    def _fit(self, data: Dataset, start: Array | None = None) -> Model:
        factors = np.ones(len(data.classes)) if data.class_weight is None else data.class_weight
        shape = (data.n_used if data.X is None else data.X.shape[0], data.n_features)
        model = (
            super()
            ._fit(data)
            .with_results(TrainingInput(factors, shape, data.is_sparse, self._was_matrix))
        )
        return replace(model, **self._voting())

    def _voting(self) -> dict[str, Any]:
        shows_pairs = self.decision_function_shape == "ovo"
        return {"break_ties": bool(self.break_ties), "shows_pairs": shows_pairs}

    def _like_input(self, values: Matrix) -> Matrix:
        given = self._fitted.result(TrainingInput)
        if not (given and given.is_sparse):
            return values
        return csr_matrix(values) if given.is_matrix else csr_array(values)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Under a kernel of your own, X may hold any objects, such as strings."""
        self.__dict__.pop("_objects", None)
        if callable(self.kernel) and not _is_numeric(X):
            self._objects = X
        return super().fit(self._as_rows(X) if "_objects" in vars(self) else X, y, sample_weight)

    def _as_rows(self, X: Any) -> Any:
        return (
            self.kernel(X, self._objects)
            if "_objects" in vars(self) and callable(self.kernel)
            else super()._as_rows(X)
        )

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | ({"kernel": "precomputed"} if "_objects" in vars(self) else {})

    def _adopt(self, model: Model) -> None:
        self.__dict__.pop("_dual_coef", None)
        super()._adopt(model)
        if model.coef is not None:
            self.coef_ = self._like_input(model.coef)

    def _shown(self, model: Model) -> dict[str, Any]:
        shown = super()._shown(model) | self._voting()
        if "_dual_coef" in vars(self):
            shown["held_support"] = replace(self._support, dual_coef=dense(self._dual_coef))
        return shown

    @property
    def _support(self) -> Support:
        check_is_fitted(self)
        return self._fitted.support

    @property
    def fit_status_(self) -> int:
        return int(shortfall(self.certificate_) is not None)

    @property
    def support_(self) -> Array:
        return self._support.rows

    @property
    def n_support_(self) -> Array:
        absent, counts = self._fitted.result(Absent), self._support.counts
        return absent.spread(counts[None], 0)[0] if absent else counts

    @property
    def support_vectors_(self) -> Matrix:
        vectors, scaling = self._support.vectors, self._fitted.scaling
        if vectors is None and self._fitted.coef is not None and len(self.support_):
            raise AttributeError("The support vectors were left on a cluster: use X[support_].")
        if vectors is None or scaling is None:
            return np.empty((0, 0)) if vectors is None else self._like_input(vectors)
        return (
            vectors * scaling.scale
            if is_sparse(vectors)
            else vectors * scaling.scale + scaling.centre
        )

    @property
    def dual_coef_(self) -> Matrix:
        return (
            self._dual_coef
            if "_dual_coef" in vars(self)
            else self._like_input(self._support.dual_coef)
        )

    @dual_coef_.setter
    def dual_coef_(self, values: Matrix) -> None:
        self._dual_coef = values

    def _two_class_model(self, what: str) -> Model:
        model = self._model()
        if len(model.classes) != 2:
            raise ValueError(
                f"{what} is defined for two classes, and this model has {len(model.classes)}."
            )
        return model

    def distance(self, X: Any) -> Any:
        """Signed distances to the plane, positive on the side of `classes_[1]`."""
        model = self._two_class_model("distance")
        known = model.result(Margin) if model.coef is None else None
        length = 2 / known.margin_ if known else model.weight_norm()
        return self.decision_function(X) / length

    def kkt(self, X: Any, y: Any) -> np.recarray:
        """For each training row: `row`, `multiplier`, `functional_margin`, `slackness`, `role`.

        The result is a record array; `pandas.DataFrame` takes it as it is. With more than two
        classes, a row appears once for each of its pairs, which `first` and `second` name.
        """
        return _kkt(self, X, y)

    @property
    def margins_(self) -> Array:
        """The full width 2/‖w‖ for each pair of classes, in the order of `intercept_`."""
        model = self._model()
        return np.array([known.margin_]) if (known := model.result(Margin)) else pair_margins(model)

    def _calibrated(self) -> Model:
        model = self._predictor()
        if not model.rule.has_pair_planes:  # One class had all the weight.
            return replace(model, rule=Softmax())
        if model.platt is None:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        return model

    @property
    def probA_(self) -> Array:
        platt = self._predictor().platt
        return np.empty(0) if platt is None else platt[0]

    @property
    def probB_(self) -> Array:
        """LIBSVM's plane for two classes faces the other way."""
        platt = self._predictor().platt
        return np.empty(0) if platt is None else platt[1] * (-1 if platt.shape[1] == 1 else 1)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Any:
        """With `probability=True`. The likeliest class need not be the one that wins the votes."""
        return self._apply(X, Predictor.probabilities, self._calibrated(), 0.0)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> Any:
        return self._apply(X, Predictor.log_probabilities, self._calibrated(), -np.inf)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags


@dataclass(repr=False, eq=False)
class LinearSVC(SparseCoefficients):
    """A linear SVM, one class against the rest, fitted to a certified optimum.

    Minimises ‖w‖²/2 + C·Σ loss, where `loss` is "hinge" or "squared_hinge". Unlike
    scikit-learn's, the intercept is not penalised, so `intercept_scaling` changes nothing;
    nor do `dual` and `random_state`. `tol` is the relative duality gap.

    `penalty="l1"` puts ‖w‖₁ in the place of ‖w‖²/2. `multi_class="crammer_singer"` fits all
    classes together, ignores `penalty` and `loss`, and adds `margin_`, `support_` and `kkt`;
    there `C=inf` is the hard margin, which raises `NotSeparableError` if there is none.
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
        """As `SVC.kkt`. A row's functional margin is its lead over the best other class."""
        return _kkt(self, X, y)
