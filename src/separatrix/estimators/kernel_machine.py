"""What the SVMs with a kernel and support vectors share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, csr_matrix
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import dense, is_sparse
from separatrix.data.checks import as_labels, as_matrix, encode
from separatrix.data.dataset import Dataset
from separatrix.estimators.base import Classifier, Estimator
from separatrix.estimators.parameters import check_choice, check_number
from separatrix.families.svm.kernel_machine import KERNELS
from separatrix.fit.finish import shortfall
from separatrix.models.model import Model
from separatrix.models.predictor import Predictor, Support
from separatrix.models.results import Absent, Margin, TrainingInput
from separatrix.models.rules import OneAgainstRest, Softmax
from separatrix.report.kkt import kkt_table, pair_margins


def kkt_of(svm: Classifier, X: Any, y: Any) -> np.recarray:
    model, X = svm._model(), svm._validated(svm._as_rows(X), reset=False)
    labels = encode(as_labels(y, X.shape[0]), np.ones(X.shape[0]), model.classes, None)[0]
    return kkt_table(model, X, labels)


def _is_numeric(X: Any) -> bool:
    try:
        return len(as_matrix(X).shape) == 2
    except (ValueError, TypeError):
        return False


def _has_probabilities(svc: "PairMachine") -> bool:
    is_calibrated = hasattr(svc, "_fitted") and svc._fitted.has_probabilities
    if is_calibrated or svc._setting("probability"):
        return True
    raise AttributeError("predict_proba is not available when probability=False")


class KernelMachine(Estimator):
    _rule = OneAgainstRest()
    kernel: str | Callable[[Matrix, Matrix], Matrix]
    degree: int
    coef0: float
    cache_size: float

    def _check_parameters(self) -> None:
        check_number("degree", self.degree, 0, ends="[)", whole=True)
        check_number("coef0", self.coef0, -np.inf, ends="()")
        check_number("cache_size", self.cache_size, 0, ends="()")
        if not callable(self.kernel):
            check_choice("kernel", self.kernel, KERNELS)
        if (gamma := getattr(self, "gamma", "scale")) not in ("scale", "auto"):
            check_number("gamma, unless it is 'scale' or 'auto',", gamma, 0, ends="[)")

    def _solved(self, data: Dataset) -> Model:
        return super()._fit(data)

    def _fit(self, data: Dataset, start: Array | None = None) -> Model:
        factors = np.ones(len(data.classes)) if data.class_weight is None else data.class_weight
        shape = (data.n_used if data.X is None else data.X.shape[0], data.n_features)
        given = TrainingInput(factors, shape, data.is_sparse, self._was_matrix)
        return self._solved(data).with_results(given)

    def _like_input(self, values: Matrix) -> Matrix:
        given = self._fitted.result(TrainingInput)
        if not (given and given.is_sparse):
            return values
        return csr_matrix(values) if given.is_matrix else csr_array(values)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. With ``kernel="precomputed"``, the square kernel matrix. Under a callable
            kernel, any objects that it takes, such as strings.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), optional
            A weight means that many copies of its row.

        Returns
        -------
        self
            The fitted estimator.
        """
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
        shown = super()._shown(model)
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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags


class PairMachine(Classifier, KernelMachine):
    """A classifier with a plane for each pair of classes."""

    decision_function_shape: str
    break_ties: bool

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("probability", self._setting("probability"), (False, True))
        check_choice("decision_function_shape", self.decision_function_shape, ("ovr", "ovo"))
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'.")

    def _voting(self) -> dict[str, Any]:
        shows_pairs = self.decision_function_shape == "ovo"
        return {"break_ties": bool(self.break_ties), "shows_pairs": shows_pairs}

    def _fit(self, data: Dataset, start: Array | None = None) -> Model:
        return replace(super()._fit(data), **self._voting())

    def _shown(self, model: Model) -> dict[str, Any]:
        return super()._shown(model) | self._voting()

    def _two_class_model(self, what: str) -> Model:
        model = self._model()
        if len(model.classes) != 2:
            raise ValueError(
                f"{what} is defined for two classes, and this model has {len(model.classes)}."
            )
        return model

    def distance(self, X: Any) -> Any:
        """Give the signed distances to a two-class model's plane.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            Positive on the side of ``classes_[1]``. Under a kernel, in its feature space.
        """
        model = self._two_class_model("distance")
        known = model.result(Margin) if model.coef is None else None
        length = 2 / known.margin_ if known else model.weight_norm()
        return self.decision_function(X) / length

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
            which ``pandas.DataFrame`` takes as they are. With more than two classes, a row
            appears once for each of its pairs, which ``first`` and ``second`` name.
        """
        return kkt_of(self, X, y)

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
        """Estimate each class's probability. This needs ``probability=True``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            By Platt's sigmoids. The likeliest class need not be the one that wins the votes.
        """
        return self._apply(X, Predictor.probabilities, self._calibrated(), 0.0)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> Any:
        """Estimate each class's log-probability. This needs ``probability=True``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            By Platt's sigmoids. The likeliest class need not be the one that wins the votes.
        """
        return self._apply(X, Predictor.log_probabilities, self._calibrated(), -np.inf)
