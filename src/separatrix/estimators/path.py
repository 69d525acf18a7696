"""`logistic_path`: the fits at many values of C."""

from numbers import Integral
from typing import Any

import numpy as np

from separatrix.certificate import Array, relative_gap
from separatrix.data.checks import ClassWeight
from separatrix.estimators.logistic import LogisticRegression
from separatrix.estimators.parameters import check_number
from separatrix.estimators.state import with_absent
from separatrix.families.logistic.spec import LogisticSpec
from separatrix.formats.records import Pickled
from separatrix.selection.path import Path, solve_path


class LogisticPath(Pickled):
    """One certified fit for each of `Cs`.

    `relative_gaps` bounds each one's distance from its optimum, and `n_nonzero` counts its
    coefficients in all classes, the intercepts aside.
    """

    _records = ("_path",)

    def __init__(self, path: Path, template: LogisticRegression, all_classes: Array) -> None:
        self._path, self._template, self._all_classes = path, template, all_classes
        self.Cs, points = path.Cs, path.points
        self.relative_gaps = np.array([relative_gap(p.primal, p.dual) for p in points])
        self.n_nonzero = np.array([p.n_nonzero for p in points])

    def __len__(self) -> int:
        return len(self.Cs)

    def __repr__(self) -> str:
        return (
            f"LogisticPath({len(self)} Cs from {self.Cs.min():.3g} to {self.Cs.max():.3g}, "
            f"up to {self.n_nonzero.max()} non-zero, worst gap {self.relative_gaps.max():.1e})"
        )

    def model(self, i: int) -> LogisticRegression:
        """The fitted estimator at `Cs[i]`, which `verify` accepts."""
        estimator = LogisticRegression(**self._template.get_params())
        estimator.C = float(self.Cs[i])
        estimator._adopt(with_absent(self._path.model(i), self._all_classes))
        if hasattr(self._template, "feature_names_in_"):
            estimator.feature_names_in_ = self._template.feature_names_in_
        return estimator

    def coef(self, i: int) -> Array:
        """Shaped as an estimator's `coef_`."""
        return self.model(i).coef_

    def intercept(self, i: int) -> Array:
        return self.model(i).intercept_


def logistic_path(
    X: Any,
    y: Any,
    Cs: Any = 100,
    l1_ratio: float = 1.0,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    penalty_factors: Any = None,
    feature_groups: Any = None,
    bounds: Any = None,
    standardize: bool = False,
    fit_intercept: bool = True,
    class_weight: ClassWeight = None,
    tol: float = 1e-6,
    max_iter: int = 100,
    max_time: float | None = None,
    verbose: int = 0,
) -> LogisticPath:
    """`LogisticRegression` at each of `Cs`, for much less than the cost of so many fits.

    A count of `Cs` means a geometric grid that starts where the first coefficient leaves zero,
    and ends at a thousand times that C, or a hundred where columns outnumber rows. `max_iter`
    is for each point, and `max_time` for them all.
    """
    template = LogisticRegression(
        1.0, l1_ratio, penalty_factors=penalty_factors, feature_groups=feature_groups,
        bounds=bounds, standardize=standardize, fit_intercept=fit_intercept,
        class_weight=class_weight, tol=tol, max_iter=max_iter, max_time=max_time, verbose=verbose,
    )  # fmt: skip
    template._check_parameters()
    if isinstance(Cs, Integral):
        check_number("A count of Cs", Cs := int(Cs), 0)
    else:
        for C in np.ravel(Cs).tolist() or [None]:
            check_number("Each of Cs", C, 0, ends="()")
        Cs = np.array(Cs, dtype=float).ravel()
    monitor = template._monitor()
    with np.errstate(all="ignore"):
        data = template._dataset(template._validated(X, reset=True), y, sample_weight, offset)
        found = solve_path(LogisticSpec.of(template._settings()), Cs, data, monitor)
    path = LogisticPath(found, template, data.all_classes)
    if path.relative_gaps.max() > tol:
        template._warn_if_short(found.model(int(path.relative_gaps.argmax())).certificate)
    return path
