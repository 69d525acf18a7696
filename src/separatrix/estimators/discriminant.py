"""Linear discriminant analysis."""

from dataclasses import dataclass, replace
from typing import Any

from separatrix.estimators.base import Probabilistic
from separatrix.estimators.bases import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from separatrix.estimators.parameters import check_choice, check_number
from separatrix.families.lda import RANK_TOL, DiscriminantSpec
from separatrix.solvers.monitor import Monitor


@dataclass(repr=False, eq=False)
class LinearDiscriminantAnalysis(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Probabilistic):
    """Linear discriminant analysis: Gaussian classes with one pooled covariance.

    It is also a transformer, which projects rows onto the discriminant axes.

    Parameters
    ----------
    solver : {"svd", "lsqr", "eigen", "auto"}, default="svd"
        Which of scikit-learn's conventions to follow for centring, priors and axes. The method
        is the same for all, and each supports shrinkage and `transform`.
    shrinkage : float or "auto", optional
        How far to shrink the covariance towards a diagonal, from 0 to 1. "auto" is Ledoit and
        Wolf's estimate.
    priors : array-like of shape (n_classes,), optional
        The classes' prior probabilities; by default their shares of the training weight.
    n_components : int, optional
        The number of columns that `transform` gives. The default, and the limit, is
        min(n_classes − 1, n_features).
    store_covariance : bool, default=False
        Whether to keep `covariance_`. The solvers "lsqr" and "eigen" always do.
    tol : float, default=1e-11
        A rank threshold. Directions in which the standardised rows have a smaller standard
        deviation are left out.
    covariance_estimator : estimator, optional
        Estimates each class's covariance, as those of `sklearn.covariance` do. It cannot be
        combined with `shrinkage`.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        The coefficients, in one row for two classes.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The intercepts.
    means_ : ndarray of shape (n_classes, n_features)
        Each class's mean.
    priors_ : ndarray of shape (n_classes,)
        The priors that were used.
    xbar_ : ndarray of shape (n_features,)
        The mean of `means_`, weighted by the priors.
    scalings_ : ndarray of shape (n_features, n_axes)
        The discriminant axes, as columns.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        Each axis's share of the variance between the classes.
    covariance_ : ndarray of shape (n_features, n_features)
        The pooled covariance, if it was kept.
    rank_ : int
        The number of directions that were used.
    certificate_ : Certificate
        The status, and the residual of the equations that define the coefficients.
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    n_features_in_ : int
        The number of columns in the fit.
    feature_names_in_ : ndarray of shape (n_features,)
        The columns' names, if X was a frame with string names.

    Raises
    ------
    ValueError
        From `fit`, if a parameter or the data is invalid, or past a size limit.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from separatrix import LinearDiscriminantAnalysis
    >>> X, y = load_iris(return_X_y=True)
    >>> lda = LinearDiscriminantAnalysis().fit(X, y)
    >>> lda.score(X, y), lda.transform(X).shape
    (0.98, (150, 2))
    """

    _spec = DiscriminantSpec
    solver: str = "svd"
    shrinkage: float | str | None = None
    priors: Any = None
    n_components: int | None = None
    store_covariance: bool = False
    tol: float = RANK_TOL
    covariance_estimator: Any = None

    def _check_parameters(self) -> None:
        check_choice("solver", self.solver, ("auto", "svd", "lsqr", "eigen"))
        check_number("tol", self.tol, 0, ends="[)")
        if self.shrinkage not in (None, "auto"):
            check_number("shrinkage, unless it is 'auto' or None,", self.shrinkage, 0, 1, "[]")
        if self.n_components is not None:
            check_number("n_components", self.n_components, 1, ends="[)", whole=True)
        if self.covariance_estimator is not None and self.shrinkage:
            raise ValueError(
                "covariance_estimator and shrinkage parameters are not None. "
                "Only one of the two can be set."
            )

    def _monitor(self) -> Monitor:
        return Monitor()

    @property
    def _n_features_out(self) -> int:
        return min(self.scalings_.shape[1], len(self.explained_variance_ratio_))

    def transform(self, X: Any) -> Any:
        """Project rows onto the discriminant axes.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            Coordinates in which the pooled covariance is the identity.
        """
        model = self._predictor()
        axes = self.scalings_[:, : self._n_features_out]
        # The eigen solver does not centre. In the first release it did, and had fewer axes.
        claim = self.certificate_ and self.certificate_.claim
        is_centred = self.solver != "eigen" or getattr(claim, "is_centred", True)
        projection = replace(model, coef=axes.T, intercept=-self.xbar_ @ axes * is_centred)
        return self._apply(X, lambda _, scores: scores, projection)
