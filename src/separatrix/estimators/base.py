"""What every estimator shares: the way from a user's input to a fit or a prediction."""

import sys
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, csr_matrix, isspmatrix
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from separatrix.certificate import Array, Certificate, Matrix
from separatrix.data.arrays import (
    check_indices,
    dense,
    is_dask,
    is_device_array,
    is_sparse,
    is_torch,
    namespace,
    to_host,
    unwrapped,
)
from separatrix.data.checks import as_labels, as_matrix, as_offset, is_ready, require_one_column
from separatrix.data.dataset import Dataset, dataset
from separatrix.data.soft import as_soft_labels, column_names, is_table
from separatrix.data.threads import own_threads
from separatrix.errors import OneClassError
from separatrix.estimators.bases import ClassifierMixin
from separatrix.estimators.column_names import Header, hides_names
from separatrix.estimators.parameters import check_number
from separatrix.estimators.state import ModelState, with_absent
from separatrix.fit.finish import fit, shortfall
from separatrix.models import device
from separatrix.models.model import Model
from separatrix.models.predictor import Predictor, Support
from separatrix.models.results import Absent
from separatrix.solvers.monitor import Monitor

# A fit on more entries takes BLAS's threads, which after one product would spin for 100 ms on the
# cores that ours need. That costs 0.4 ms, so with few rows the limit is ten times as high.
BRIEF, FEW_ROWS = 200_000, 500


def _threads_for(X: Any) -> AbstractContextManager[Any]:
    is_array = (isinstance(X, np.ndarray) or is_sparse(X)) and X.ndim == 2
    is_brief = is_array and X.size < BRIEF * (10 if X.shape[0] < FEW_ROWS else 1)
    return np.errstate(all="ignore") if is_brief else own_threads()


def _print_progress(line: str) -> None:
    print(f"[separatrix] {line}", file=sys.stderr)


def _for_all_classes(
    finish: Callable[[Predictor, Array], Array],
    absent: Absent,
    fill: float,
    model: Predictor,
    scores: Array,
) -> Array:
    return absent.spread(finish(model, scores), fill)


class Estimator(ModelState):
    _was_matrix = False

    def _check_parameters(self) -> None:
        raise NotImplementedError

    def _fit(self, data: Dataset, start: Array | None = None) -> Model:
        return fit(self._spec.of(self._settings()), data, self._monitor(), start)

    def _monitor(self) -> Monitor:
        check_number("tol", self.tol, 0, ends="[)")
        check_number("max_iter", self.max_iter, -1, ends="[)", whole=True)
        if self.max_time is not None:
            check_number("max_time", self.max_time, 0, ends="[]")
        limit = np.inf if self.max_iter < 0 else self.max_iter
        log = _print_progress if self.verbose else None
        return Monitor(self.tol, limit, self.max_time, log=log)

    def _validated(self, X: Any, reset: bool) -> Matrix:
        X = unwrapped(X)
        if is_sparse(X) and X.ndim == 2:
            check_indices(X)
        is_plain = is_ready(X) or (is_sparse(X) and X.ndim == 2 and X.dtype == np.float64)
        is_plain = is_plain and all(X.shape) and "feature_names_in_" not in vars(self)
        if is_plain and (reset or X.shape[1] == vars(self).get("n_features_in_")):
            return as_matrix(X)
        if is_dask(X):
            from separatrix.data.cluster import as_rows

            rows = as_rows(X)
            validate_data(self, X if X is rows else X._meta, reset=reset, skip_check_array=True)
            return rows
        if is_device_array(X):
            return validate_data(self, as_matrix(X), reset=reset, skip_check_array=True)
        if hides_names(X):
            validate_data(self, Header(X), reset=reset, skip_check_array=True)
            return as_matrix(check_array(X, ensure_all_finite=False, estimator=self))
        return as_matrix(
            validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)
        )

    def _dataset(self, X: Any, y: Any, sample_weight: Any, offset: Any = None) -> Dataset:
        if offset is not None:
            data = self._dataset(X, y, sample_weight)
            data.require_memory("An offset")
            present = np.isin(data.all_classes, data.classes)
            return replace(data, offset=as_offset(offset, X.shape[0], present))
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        class_weight = getattr(self, "class_weight", None)
        names = list(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None
        is_soft = self._spec.takes_soft_labels and is_table(y)
        read = partial(as_soft_labels, column_names(y)) if is_soft else None
        if is_dask(X):
            from separatrix.data.cluster import from_arrays
            from separatrix.data.pieces import piece_dataset

            return piece_dataset(from_arrays(X, y, sample_weight, read), class_weight, names)
        if read is not None:
            return dataset(X, read(y, X.shape[0]).simplest(), sample_weight, class_weight, names)
        require_one_column(y)
        y = to_host(y)
        labels = as_labels(y if y.ndim == 1 else column_or_1d(y, warn=True), X.shape[0])
        is_discrete = labels.dtype.kind in "iubU" or (
            labels.dtype.kind == "f" and not (labels % 1).any()
        )
        if not is_discrete:
            if (
                labels.dtype.kind == "f"
                and self._spec.takes_soft_labels
                and labels.min() >= 0
                and labels.max() <= 1
            ):
                raise ValueError(
                    "Unknown label type: continuous. If y holds probabilities p, pass the soft "
                    "labels np.column_stack([1 - p, p])."
                )
            check_classification_targets(labels)
        data = dataset(X, labels, sample_weight, class_weight, names)
        if is_discrete and 2 * len(data.classes) > len(labels):  # It warns of so many classes.
            check_classification_targets(labels)
        return data

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model, and certify the result.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights. A weight of 2 counts its row twice.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit_rows(X, y, sample_weight)

    def _fit_rows(self, X: Any, y: Any, sample_weight: Any, offset: Any = None) -> Self:
        self._check_parameters()
        self._was_matrix = isspmatrix(X)
        with _threads_for(X):
            X = self._validated(X, reset=True)
            try:
                data = self._dataset(X, y, sample_weight, offset)
            except OneClassError as error:
                if len(error.classes) < 2:
                    raise
                self._adopt(self._constant(error.classes, error.only, X.shape[1]))
                return self
            model = self._fit(data)
        self._adopt(with_absent(model, data.all_classes))
        self._warn_if_short(self.certificate_)
        return self

    def _constant(self, classes: Array, only: int, d: int) -> Model:
        label = classes.tolist()[only]
        warnings.warn(
            f"Only one class, {label!r}, has any weight, so it is always predicted.", stacklevel=4
        )
        scores = np.where(np.arange(len(classes)) == only, 0.0, Absent.NEVER)
        scores = np.diff(scores) if len(classes) == 2 else scores
        support = Support(
            np.zeros(0, int), np.zeros(len(classes), np.int32), np.zeros((len(classes) - 1, 0))
        )
        model = Model(
            classes, d, self._rule, np.zeros((len(scores), d)), scores, held_support=support
        )
        return replace(model, estimator=self._spec.estimator)

    @staticmethod
    def _warn_if_short(certificate: Certificate | None) -> None:
        if message := shortfall(certificate):
            warnings.warn(message, ConvergenceWarning, stacklevel=4)

    def _as_rows(self, X: Any) -> Any:
        """A model that was fitted on a file reads a frame as it read that file."""
        model = vars(self).get("_fitted")
        if is_dask(X) or not (
            hasattr(X, "columns") and model and model.schema and model.schema.is_table
        ):
            return X
        from separatrix.readers.files import frame_rows

        return frame_rows(X, model.schema, model.n_features)

    def _apply(
        self,
        X: Any,
        finish: Callable[[Predictor, Array], Array],
        model: Model | None = None,
        fill: float | None = None,
        offset: Any = None,
    ) -> Any:
        """`finish` turns a chunk's scores into results. Dask rows give a lazy Dask result.

        With `fill`, the results have a column a class, and a class without weight gets that value.
        """
        model, given = model or self._predictor(), X
        if fill is not None and (absent := model.result(Absent)):
            finish = partial(_for_all_classes, finish, absent, fill)
        if offset is not None:
            scores = to_host(self._apply(X, lambda _, scores: scores, model))
            return finish(model, scores + as_offset(offset, len(scores), model.present))
        if model.file_order is not None and not is_dask(X):  # Another program's has no fixed width.
            model, X = model.matched(as_matrix(X))
        else:
            X = self._validated(self._as_rows(X), reset=False)
        if is_dask(X):
            sample = finish(model, np.zeros((1, len(model.intercept))))
            X = X.rechunk({1: -1})
            shape = (
                {"drop_axis": 1}
                if sample.ndim == 1
                else {"chunks": (X.chunks[0], sample.shape[1:])}
            )
            return X.map_blocks(model.by_chunks, partial(finish, model), meta=sample[:0], **shape)
        if not is_device_array(X):
            result = model.by_chunks(X, partial(finish, model))
            is_tensor = is_torch(given) and result.dtype.kind in "biuf"
            return sys.modules["torch"].asarray(result) if is_tensor else result
        result = finish(model, device.scores(model, X))
        return (
            namespace(X).asarray(result, device=X.device) if result.dtype.kind in "biuf" else result
        )

    def decision_function(self, X: Any) -> Any:
        """Compute the scores of some rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            A score for each class. Two classes have one score, positive for ``classes_[1]``.
        """
        model = self._predictor()
        return self._apply(
            X, Predictor.decision, model, None if model.shows_pairs else Absent.NEVER
        )

    def predict(self, X: Any) -> Any:
        """Predict the label of each row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predicted labels.
        """
        return self._apply(X, Predictor.labels)

    def _like_input(self, values: Matrix) -> Matrix:
        return csr_matrix(values) if self._was_matrix else csr_array(values)

    def onnx_parser(self) -> Callable[..., Any]:
        """A hook that ``skl2onnx.to_onnx`` calls.

        Returns
        -------
        callable
            The function that declares the outputs.
        """
        from separatrix.formats import onnx

        return partial(onnx.declare_outputs, self._model())

    def onnx_shape_calculator(self) -> Callable[..., Any]:
        """A hook that ``skl2onnx.to_onnx`` calls.

        Returns
        -------
        callable
            The function that would work out their shapes.
        """
        return lambda operator: None  # The outputs are declared with their shapes.

    def onnx_converter(self) -> Callable[..., Any]:
        """A hook that ``skl2onnx.to_onnx`` calls.

        Returns
        -------
        callable
            The function that adds the graph's nodes.
        """
        from separatrix.formats import onnx

        model = self._model()
        return lambda scope, operator, container: onnx.add_nodes(model, scope, operator, container)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class Classifier(ClassifierMixin, Estimator):
    def _has_plain_labels(self, y: Any, n_rows: int) -> bool:
        kind = np.asarray(getattr(self, "classes_", None)).dtype.kind
        is_vector = isinstance(y, np.ndarray) and y.shape == (n_rows,)
        return is_vector and y.dtype.kind == kind and kind in "iubU"

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy on some rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their true labels.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights. A weight of 2 counts its row twice.

        Returns
        -------
        float
            The weighted share of rows that are predicted correctly.
        """
        X, y, sample_weight = map(unwrapped, (X, y, sample_weight))
        if is_ready(X) and sample_weight is None and self._has_plain_labels(y, len(X)):
            return float(np.mean(self.predict(X) == y))  # scikit-learn's checks take far longer.
        if not (is_dask(X) or is_device_array(X)):
            return super().score(X, y, sample_weight)
        weights = None if sample_weight is None else to_host(sample_weight)
        return float(np.average(to_host(self.predict(X)) == to_host(y), weights=weights))


class Probabilistic(Classifier):
    def predict_log_proba(self, X: Any) -> Any:
        """Predict the logarithm of each class's probability.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Their natural logarithms, in the order of `classes_`.
        """
        return self._apply(X, Predictor.log_probabilities, fill=-np.inf)

    def predict_proba(self, X: Any) -> Any:
        """Predict each class's probability.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`.
        """
        return self._apply(X, Predictor.probabilities, fill=0.0)


class SparseCoefficients(Classifier):
    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix, which shrinks a model that is mostly zeros.

        Returns
        -------
        self
            The estimator. It predicts and verifies as before.
        """
        check_is_fitted(self)
        self._store_as(self._like_input)
        return self

    def densify(self) -> Self:
        """Store `coef_` as a NumPy array again.

        Returns
        -------
        self
            The estimator.
        """
        check_is_fitted(self)
        self._store_as(dense)
        return self
