"""Firth's bias-reduced logistic regression."""

from dataclasses import dataclass
from typing import Any

from separatrix.estimators.logistic import WithOffset
from separatrix.estimators.parameters import check_choice
from separatrix.families.logistic.firth import FirthSpec
from separatrix.report.coefficients import Summary, summarize


@dataclass(repr=False, eq=False, kw_only=True)
class FirthLogisticRegression(WithOffset):
    """Minimises L − ½ log det(information), for two classes or more. It is finite under separation.

    The objective need not be convex, so a finished fit has the status "stationary". `tol` is
    the residual of the modified score equations, in standard errors. Aliased columns are left out.
    """

    _spec = FirthSpec

    fit_intercept: bool = True
    tol: float = 1e-6
    max_iter: int = 300
    max_time: float | None = None
    verbose: int = 0

    def _check_parameters(self) -> None:
        check_choice("fit_intercept", self.fit_intercept, (True, False))

    def summary(self, reference: Any = None, level: float = 0.95) -> Summary:
        """Wald errors, tests and intervals against the class `reference`. `logit` has profiles."""
        return summarize(self._model(), reference, level)
