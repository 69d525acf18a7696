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
    """Gaussian classes with one pooled covariance; also a transformer.

    `shrinkage` is a number in [0, 1], or "auto" for Ledoit and Wolf's estimate. Directions in
    which the standardised rows spread by less than `tol` are left out; `rank_` counts the
    rest. `solver` chooses among scikit-learn's conventions, not among methods.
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
        """The discriminant coordinates, in which the pooled covariance is the identity."""
        model = self._predictor()
        axes = self.scalings_[:, : self._n_features_out]
        # The eigen solver does not centre. In the first release it did, and had fewer axes.
        claim = self.certificate_ and self.certificate_.claim
        is_centred = self.solver != "eigen" or getattr(claim, "is_centred", True)
        projection = replace(model, coef=axes.T, intercept=-self.xbar_ @ axes * is_centred)
        return self._apply(X, lambda _, scores: scores, projection)
