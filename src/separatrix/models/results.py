"""What a fit found beyond its predictor. A field that ends in "_" is an estimator's attribute."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from separatrix.basis import Axis
from separatrix.certificate import Array
from separatrix.data.scaling import Scaling


class Result:
    def attributes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name.endswith("_")}

    def in_user_units(self, scaling: Scaling, shift: Array) -> Self:
        """`shift` is what leaves each intercept."""
        return self


@dataclass(frozen=True)
class Steps(Result):
    n_iter_: Array | int


@dataclass(frozen=True)
class Gaps(Result):
    relative_gaps_: Array  # One for each target.


@dataclass(frozen=True)
class Inference(Result):
    """`covariance[j]` is that of column j's coefficients less class 0's; NaN if it is aliased."""

    covariance: Array
    deviance: float
    null_deviance: float
    is_reliable: bool = True  # Whether float64 resolves the covariance.
    survey_df: int | None = None  # If the weights are no counts, and so the errors a survey's.


@dataclass(frozen=True)
class Separating(Result):
    lam_: float
    loss_: float
    separates_: bool
    lam_bound_: float | None


@dataclass(frozen=True)
class Margin(Result):
    margin_: float
    intercept_interval_: Array

    def in_user_units(self, scaling: Scaling, shift: Array) -> Self:
        return replace(self, intercept_interval_=self.intercept_interval_ - shift)


@dataclass(frozen=True)
class JointMargin(Result):
    margin_: float


@dataclass(frozen=True)
class TrainingInput(Result):
    class_weight_: Array
    shape_fit_: tuple[int, int]
    is_sparse: bool
    is_matrix: bool = False  # Of SciPy's older kind, if it was sparse.


@dataclass(frozen=True)
class Axes(Result):
    means_: Array
    priors_: Array
    xbar_: Array
    scalings_: Array
    explained_variance_ratio_: Array
    rank_: int

    def in_user_units(self, scaling: Scaling, shift: Array) -> Self:
        means, centre = (x * scaling.scale + scaling.centre for x in (self.means_, self.xbar_))
        axes = self.scalings_ / scaling.scale[:, None]
        return replace(self, means_=means, xbar_=centre, scalings_=axes)


@dataclass(frozen=True)
class Covariance(Result):
    covariance_: Array


@dataclass(frozen=True)
class Search(Result):
    """`scores_` has the shape (folds, L1 ratios or γs, Cs)."""

    C_: float
    Cs_: Array
    scores_: Array
    path_gap_: float


@dataclass(frozen=True)
class SearchedPaths(Result):
    l1_ratio_: float
    l1_ratios_: Array
    coefs_paths_: Array


@dataclass(frozen=True)
class SearchedKernels(Result):
    gamma_: float
    gammas_: Array


@dataclass(frozen=True)
class Absent(Result):
    """Some classes had no weight. The predictor leaves them out, and they score `NEVER`."""

    NEVER: ClassVar[float] = -1e30  # Its probability is zero, and float32 still holds it.
    all_classes: Array
    present: Array

    def spread(self, table: Array, fill: float) -> Array:
        """From one column a present class, or one column for two, to one for each class."""
        table = np.column_stack([-table, table]) / 2 if table.size == len(table) else table
        full = np.full((len(table), len(self.present)), fill)
        full[:, self.present] = table
        return full

    def gather(self, full: Array, columns: int) -> Array:
        table = full[:, self.present]
        return table if table.shape[1] == columns else table[:, 1:] - table[:, :1]


@dataclass(frozen=True)
class Typical(Result):
    """Each feature's mean and range in the training rows."""

    means: Array
    low: Array
    high: Array


@dataclass(frozen=True)
class Shapes(Result):
    """Of an additive model. The losses are held out, but they chose it; NaN without folds."""

    C_: float
    counts: Array  # The training rows at each entry of each term, one term after another.
    loss: float
    straight_loss: float  # Of straight lines on the same folds.
    is_cut_short: bool = False  # Whether the time ran out while the terms were chosen.


@dataclass(frozen=True)
class Profile(Result):
    """Bins for each column of a table, and the training rows in them, one column after another."""

    axes: tuple[Axis, ...]
    counts: Array
    n_rows: int
