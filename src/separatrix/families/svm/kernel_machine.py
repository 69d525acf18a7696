"""What the one-against-one SVMs share: the kernel, the limits and Platt's sigmoids."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from separatrix.certificate import Array, Claim, Kernel, Matrix
from separatrix.data.checks import is_ready
from separatrix.data.dataset import Dataset
from separatrix.errors import MAX_COEFFICIENTS
from separatrix.families.svm import platt
from separatrix.families.svm.pair_rows import by_class
from separatrix.families.svm.planes import points_of
from separatrix.fit.spec import Draft, Spec
from separatrix.models.kernel import KernelEvaluator
from separatrix.models.model import Model
from separatrix.models.rules import OneAgainstOne
from separatrix.solvers.monitor import Monitor

KERNELS = ("linear", "rbf", "poly", "sigmoid", "precomputed")
MAX_PLANES = 200_000
FEW_ENTRIES = 30_000  # Up to here, a copy costs less than a pass through the blocks.
SAMPLED_ROWS = 100  # For a kernel's scale, or a negative eigenvalue in a user's.


def _variance(data: Dataset) -> float:
    """Of all the entries together."""
    is_small = is_ready(data.X) and data.X.size <= FEW_ENTRIES
    if is_small and data.class_weight is None and (data.weights == 1).all():
        return float((data.X - data.X[0, 0]).var())  # Exactly zero if they are all equal.
    (means, variances), d = data.moments(), data.n_features + data.n_empty
    mean = means.sum() / d
    return float((variances + (means - mean) ** 2).sum() + data.n_empty * mean**2) / d


def resolve_gamma(data: Dataset, gamma: float | str) -> float:
    d = data.n_features + data.n_empty
    if gamma == "auto":
        return 1 / d
    if gamma == "scale":
        total = d * _variance(data)
        return 1 / total if total > 0 else 1.0
    return float(gamma)


def _sampled_kernel(kernel: Kernel, data: Dataset) -> Array:
    rows = np.flatnonzero(data.weights)[:: -(-data.n_used // SAMPLED_ROWS)]
    X = points_of(data, rows, kernel)
    evaluator = KernelEvaluator.around(kernel, X)
    return evaluator.table_of(evaluator.prepare(X))


def typical_diagonal(kernel: Kernel, data: Dataset) -> float:
    if kernel.name in ("rbf", "sigmoid"):
        return 1.0
    return float(abs(_sampled_kernel(kernel, data).diagonal()).mean()) or 1.0


def looks_semidefinite(kernel: Kernel, data: Dataset) -> bool:
    if not kernel.is_users:
        return kernel.is_semidefinite
    K = _sampled_kernel(kernel, data)
    return bool(np.linalg.eigvalsh(K)[0] >= -1e-6 * abs(K.trace()))


@dataclass(frozen=True, kw_only=True)
class KernelSpec(Spec):
    kernel: str | Callable[[Matrix, Matrix], Matrix] = "rbf"
    gamma: float | str = "scale"
    degree: int = 3
    coef0: float = 0.0
    cache_size: float = 200
    shrinking: bool = True
    probability: bool = False

    @property
    @abstractmethod
    def claim(self) -> Claim: ...

    @abstractmethod
    def _planes(self, data: Dataset, kernel: Kernel, monitor: Monitor, is_fold: bool) -> Draft:
        """A fold's planes only place the sigmoids, so they need no polish."""

    def _brief_scorer(
        self, data: Dataset, kernel: Kernel, monitor: Monitor
    ) -> Callable[[Array, Array], Array | None] | None:
        """A way to a fold's scores that makes no model, where there is one."""
        return None

    @property
    def has_gamma(self) -> bool:
        return self.kernel in ("rbf", "poly", "sigmoid")

    @property
    def cache_bytes(self) -> float:
        return self.cache_size * 2**20

    @property
    def ignores_empty_columns(self) -> bool:
        return self.kernel != "precomputed" and not callable(self.kernel)

    @property
    def needs_smo(self) -> bool:
        return True

    def _kernel(self, gamma: Callable[[], float]) -> Kernel:
        if callable(self.kernel):
            return Kernel("callable", function=self.kernel)
        if not self.has_gamma:
            return Kernel(self.kernel)
        return Kernel(self.kernel, gamma(), int(self.degree), float(self.coef0))

    def kernel_for(self, data: Dataset) -> Kernel:
        return self._kernel(lambda: resolve_gamma(data, self.gamma))

    def fixed(self, model: Model) -> Self:
        return replace(self, gamma=model.kernel.gamma, probability=False)

    def check_size(self, data: Dataset) -> None:
        k = len(data.classes)
        planes = k * (k - 1) // 2
        coefficients = planes * data.n_features * (self.kernel == "linear")
        if planes > MAX_PLANES or coefficients > MAX_COEFFICIENTS:
            raise ValueError(
                f"{k:,} classes need {planes:,} one-against-one planes, past the limits of "
                f"{MAX_PLANES:,} planes and {MAX_COEFFICIENTS:,} coefficients. Use LinearSVC."
            )
        if self.probability:
            data.require_memory("probability=True")
        if self.needs_smo:
            data.require_memory("SMO, which all but the linear C-SVM use,")
        if self.kernel == "precomputed" and data.X.shape[0] != data.n_features:
            raise ValueError(
                f"A precomputed kernel must be a square matrix, not of shape {data.X.shape}."
            )

    def _sigmoids(self, data: Dataset, kernel: Kernel, monitor: Monitor) -> Array:
        rows = by_class(data.labels, data.weights)
        brief = self._brief_scorer(data, kernel, monitor)

        def score(train: Array, test: Array) -> Array:
            if brief and (scores := brief(train, test)) is not None:
                return scores
            weights = data.weights.copy()
            weights[rows[~train]] = 0
            model = self._planes(data.reweighted(weights), kernel, monitor.part(), True).model
            return model.scores(data.rows(rows[test]))

        return platt.sigmoids(data, rows, platt.held_out_scores(data.labels[rows], score))

    def solve(self, data: Dataset, monitor: Monitor, start: Array | None = None) -> Draft:
        self.check_size(data)
        kernel = self.kernel_for(data)
        draft = self._planes(data, kernel, monitor, False)
        if self.probability:
            sigmoids = self._sigmoids(
                data, kernel, monitor.inner(platt.HELD_OUT_TOL, monitor.max_iter)
            )
            draft = draft.mapped(lambda old: replace(old, model=replace(old.model, platt=sigmoids)))
        if looks_semidefinite(kernel, data):
            return draft
        return replace(draft, dual=-np.inf, doubtful=False, claims_optimum=False, retry=None)

    def states(self, model: Model, claim: Claim) -> bool:
        rules: dict[object, float] = {"scale": model.kernel.gamma, "auto": 1 / model.n_features}
        kernel = self._kernel(lambda: float(rules.get(self.gamma, self.gamma)))
        has_kernel = kernel.name != "linear"
        is_shaped = model.rule == OneAgainstOne() and (model.coef is None) == has_kernel
        return is_shaped and (model.kernel, claim) == (kernel, self.claim)
