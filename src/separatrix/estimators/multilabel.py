"""Many yes-or-no targets on the same rows."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from separatrix.certificate import Array
from separatrix.data.arrays import dense, is_dask, to_host
from separatrix.data.checks import as_weights
from separatrix.data.dataset import Dataset
from separatrix.data.soft import column_names
from separatrix.data.targets import (
    TargetDataset,
    as_targets,
    has_names_of,
    piece_targets,
    require_table,
    target_dataset,
)
from separatrix.estimators.base import Probabilistic
from separatrix.estimators.parameters import check_choice, check_number
from separatrix.families.logistic.targets import TargetsSpec
from separatrix.models.model import Model
from separatrix.models.predictor import Predictor
from separatrix.models.rules import Independent
from separatrix.readers.schema import listed
from separatrix.workflow.targets import fit_targets


def _scores(_: Predictor, scores: Array) -> Array:
    return scores


def _places(targets: Array, names: Array) -> list[int]:
    if set(names.tolist()) != set(targets.tolist()):
        raise ValueError("The columns of y do not have the names of the model's targets.")
    return [names.tolist().index(target) for target in targets.tolist()]


@dataclass(repr=False, eq=False)
class MultiLabelLogisticRegression(Probabilistic):
    """One certified two-class ridge fit for each column of a table of targets.

    Each target has the optimum that `LogisticRegression(C)` would find for it alone: it
    minimises L + ‖w‖²/(2C), where L is the summed log-loss and the intercept is free. The
    targets are solved in batches that share each pass over the rows.

    Parameters
    ----------
    C : float or array-like of shape (n_targets,), default=1.0
        The inverse strength of the ridge, for all targets or for each. It must be finite.
    fit_intercept : bool, default=True
        Whether each target has an intercept.
    tol : float, default=1e-6
        The relative duality gap that every target must reach.
    max_iter : int, default=1000
        The most steps for one target, or -1 for no limit. A step is a pass in its batch, or a
        Newton step if it needs a fit of its own.
    max_time : float, optional
        Seconds for the whole fit. Targets that have not begun by then keep only an intercept.
    verbose : int, default=0
        If not zero, the route and the gaps go to standard error.

    Attributes
    ----------
    coef_ : ndarray of shape (n_targets, n_features)
        Each target's coefficients.
    intercept_ : ndarray of shape (n_targets,)
        Each target's intercept. It is -1e30 for a target that is always 0, and 1e30 for one
        that is always 1.
    classes_ : ndarray of shape (n_targets,)
        The names of the targets: a frame's columns, or the numbers from zero.
    relative_gaps_ : ndarray of shape (n_targets,)
        How far each target's objective can be above its optimum, as a share of it.
    certificate_ : Certificate
        The bounds of the target with the widest gap. Its status is "optimal" only if every
        target is within `tol`.
    n_iter_ : ndarray of shape (n_targets,)
        The steps that each target took.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X was a frame whose columns are named by text.

    Raises
    ------
    ValueError
        From `fit`, if a parameter or the data is invalid, or past a size limit.

    See Also
    --------
    LogisticRegression : One target with any number of classes, or soft labels.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> from separatrix import MultiLabelLogisticRegression, verify
    >>> X, species = load_iris(return_X_y=True)
    >>> Y = np.column_stack([species == 0, species > 0, species == 2])
    >>> model = MultiLabelLogisticRegression(C=10).fit(X, Y)
    >>> model.predict(X[[0, 149]]).tolist()
    [[1, 0, 0], [0, 1, 1]]
    >>> model.certificate_.status, verify(model, X, Y).ok
    ('optimal', True)
    """

    _spec = TargetsSpec
    _rule = Independent()
    C: Any = 1.0
    _: KW_ONLY
    fit_intercept: bool = True
    tol: float = 1e-6
    max_iter: int = 1000
    max_time: float | None = None
    verbose: int = 0

    def _check_parameters(self) -> None:
        if np.ndim(self.C) > 1:
            raise ValueError("C must be a number, or a list with one for each target.")
        for C in np.ravel(self.C).tolist():
            check_number("C", C, 0, ends="()")
        check_choice("fit_intercept", self.fit_intercept, (True, False))

    def _dataset(self, X: Any, y: Any, sample_weight: Any, offset: Any = None) -> Dataset:
        if y is None:
            return super()._dataset(X, y, sample_weight)
        require_table(y)
        targets = column_names(y)
        names = list(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None
        if is_dask(X):
            from separatrix.data.cluster import from_arrays

            return piece_targets(from_arrays(X, y, sample_weight, as_targets), targets, names)
        return target_dataset(X, as_targets(y, X.shape[0]), sample_weight, targets, names)

    def _fit(self, data: Dataset, start: Array | None = None) -> Model:
        assert isinstance(data, TargetDataset)
        names = list(self.C.keys()) if hasattr(self.C, "keys") else None  # A series has them.
        if names not in (None, data.classes.tolist(), list(range(len(data.classes)))):
            raise ValueError(
                "C is matched to the targets by position, so order it as C[Y.columns]."
            )
        model = fit_targets(TargetsSpec.of(self._settings()), data, self._monitor())
        is_fixed = data.is_constant & (self.fit_intercept | ~data.has_fractions)
        if is_fixed.any():
            warnings.warn(
                "These targets are constant, so their one value is always predicted: "
                f"{listed(data.classes[is_fixed].tolist())}.",
                stacklevel=4,
            )
        return model

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit every target.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. A memory map is read in place, and a Dask array stays on its workers.
        y : array-like or sparse matrix of shape (n_samples, n_targets)
            The targets, with entries from 0 to 1. A fraction is the chance of a 1.
        sample_weight : array-like of shape (n_samples,), optional
            A weight means that many copies of its row, in every target.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError
            If y is not such a table, X holds NaN or infinity, C is out of range or has another
            length than the targets, or there would be over 200,000,000 coefficients.

        Warns
        -----
        UserWarning
            If a target is constant.
        ConvergenceWarning
            If a target stops at a limit before it is within `tol`.
        """
        return self._fit_rows(X, y, sample_weight)

    def decision_function(self, X: Any) -> Any:
        """Compute each target's score.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_targets)
            The log-odds.
        """
        return self._apply(X, _scores)

    def predict(self, X: Any) -> Any:
        """Predict each target.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_targets)
            It is 1 where a target is more likely than not, and otherwise 0.
        """
        return self._apply(X, Predictor.decide)

    def predict_proba(self, X: Any) -> Any:
        """Predict each target's probability.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_targets)
            The probabilities. A row need not sum to 1.
        """
        return super().predict_proba(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the subset accuracy on some rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        y : array-like or sparse matrix of shape (n_samples, n_targets)
            The true targets. A fraction is the probability of a 1.
        sample_weight : array-like of shape (n_samples,), optional
            Non-negative weights. A weight of 2 counts its row twice.

        Returns
        -------
        float
            The weighted share of rows that have every target right.
        """
        labels = to_host(self.predict(X))
        Y = dense(as_targets(y, len(labels))).astype(float)
        if Y.shape != labels.shape:
            raise ValueError(f"y has {Y.shape[1]} targets, but the model has {labels.shape[1]}.")
        if not has_names_of(self.classes_, y):
            Y = Y[:, _places(self.classes_, column_names(y))]
        chances = np.where(labels, Y, 1 - Y).prod(axis=1)
        return float(np.average(chances, weights=as_weights(sample_weight, len(Y))))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output, tags.target_tags.single_output = True, False
        tags.classifier_tags.multi_label, tags.classifier_tags.multi_class = True, False
        return tags
