"""Support vector machines: one plane for each pair of classes, or for each class."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from separatrix.certificate import (
    Array,
    Claim,
    Intercept,
    Kernel,
    MarginClaim,
    Matrix,
    relative_gap,
)
from separatrix.data.arrays import dense, host_rows
from separatrix.data.dataset import Dataset
from separatrix.errors import MAX_COEFFICIENTS, NotSeparableError
from separatrix.fit.separability import decide
from separatrix.fit.spec import Draft, Spec
from separatrix.fit.svm.linear_plane import LinearPlane, PlaneFit
from separatrix.models.model import Model
from separatrix.models.predictor import Deferred, Rule, Sides, Support, sides_of
from separatrix.models.results import Margin, Result, Steps
from separatrix.solvers.monitor import Monitor

KERNELS = ("linear", "rbf", "poly", "sigmoid", "precomputed")
MAX_PLANES = 200_000
SAMPLED_ROWS = 100  # Of a user's kernel, for a negative eigenvalue.


def resolve_gamma(data: Dataset, gamma: float | str) -> float:
    if gamma == "auto":
        return 1 / data.n_features
    if gamma == "scale":
        means, variances = data.moments()
        variance = float(variances.mean() + means.var())
        return 1 / (data.n_features * variance) if variance > 0 else 1.0
    return float(gamma)


def _members(labels: Array, weights: Array, sides: Sides) -> Array:
    return np.flatnonzero((weights > 0) & (sides[1] is None or np.isin(labels, np.array(sides))))


def _separability_guard(data: Dataset, sides: Sides, fit_intercept: bool) -> Callable[[], None]:
    @cache
    def require_separable() -> None:
        names = data.classes.tolist()
        who = "The classes are"
        if len(names) > 2:
            other = "the rest" if sides[1] is None else repr(names[sides[1]])
            who = f"Class {names[sides[0]]!r} and {other} are"
        result = decide(data if len(names) == 2 else data.two_sides(*sides), fit_intercept)
        if sides[1] is not None:
            result.left_out = [name for c, name in enumerate(names) if c not in sides]
        if not result.separable:
            raise NotSeparableError(
                f"{who} not linearly separable, so no hard margin exists. Use a finite C.", result
            )

    return require_separable


def _support(
    data: Dataset, sides: Sequence[Sides], fits: Sequence[PlaneFit], keep_vectors: bool
) -> Support:
    labels, weights = data.row_facts()
    found = []
    for side, fit in zip(sides, fits, strict=True):
        values = fit.multipliers()
        found.append((_members(labels, weights, side)[values != 0], values[values != 0]))
    rows = np.unique(np.concatenate([numbers for numbers, _ in found]))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    place = np.zeros(len(labels), dtype=int)
    place[rows] = np.arange(len(rows))
    k = len(data.classes)
    dual_coef = np.zeros((k - 1 if sides[0][1] is not None else k, len(rows)))
    for (first, second), (numbers, values) in zip(sides, found, strict=True):
        if second is None:
            dual_coef[first, place[numbers]] = values
        else:  # A vector's row in the table is the number of the other class, skipping its own.
            own = labels[numbers]
            other = first + second - own
            dual_coef[other - (other > own), place[numbers]] = values
    counts = np.bincount(labels[rows], minlength=k).astype(np.int32)
    return Support(rows, counts, dual_coef, data.rows(rows) if keep_vectors else None)


def _assemble(
    data: Dataset,
    rule: Rule,
    solve: Callable[[Sides, Monitor], PlaneFit],
    claim: MarginClaim,
    kernel: Kernel,
    monitor: Monitor,
) -> Draft:
    names, sides, fits, limits = data.classes.tolist(), sides_of(len(data.classes), rule), [], []
    for side in sides:
        stage = f"{names[side[0]]} against {'the rest' if side[1] is None else names[side[1]]}"
        part = monitor.part(stage if len(sides) > 1 else None)
        fits.append(solve(side, part))
        limits.append(part.limit)
    worst = int(np.argmax([relative_gap(fit.primal, fit.dual) for fit in fits]))
    steps = np.array([max(fit.iterations, 1) for fit in fits], np.int32)
    results: tuple[Result, ...] = (Steps(steps if rule == "pairs" else int(steps.max())),)
    if len(fits) == 1 and rule == "pairs":
        width = 2 / np.sqrt(fits[0].square) if fits[0].square > 0 else np.inf
        results += (Margin(width, np.array(fits[0].interval)),)
    keep_vectors = rule == "pairs" and kernel.name != "precomputed"
    support = Deferred(lambda: _support(data, sides, fits, keep_vectors))
    model = Model(
        data.classes,
        data.n_features,
        rule,
        np.array([fit.coef for fit in fits]) if kernel.name == "linear" else None,
        np.array([fit.intercept for fit in fits]),
        kernel,
        support.value if data.blocks.can_copy and data.X is not None else support,
        results=results,
    )
    doubtful = any(fit.doubtful for fit in fits)
    return Draft(model, claim, fits[worst].primal, fits[worst].dual, doubtful, limits[worst])


def _looks_semidefinite(kernel: Kernel, data: Dataset) -> bool:
    if not kernel.is_users:
        return kernel.is_semidefinite
    rows = np.flatnonzero(data.weights)[:: -(-data.n_used // SAMPLED_ROWS)]
    X = data.rows(rows)
    K = dense(X[:, rows] if kernel.function is None else kernel.function(X, X))
    return bool(np.linalg.eigvalsh(K)[0] >= -1e-6 * abs(K.trace()))


@dataclass(frozen=True)
class SvcSpec(Spec):
    estimator = "SVC"
    C: float = 1.0
    kernel: str | Callable[[Matrix, Matrix], Matrix] = "rbf"
    gamma: float | str = "scale"
    degree: int = 3
    coef0: float = 0.0
    solver: str = "auto"
    cache_size: float = 200
    shrinking: bool = True

    def _kernel(self, gamma: Callable[[], float]) -> Kernel:
        if callable(self.kernel):
            return Kernel("callable", function=self.kernel)
        if self.kernel in ("linear", "precomputed"):
            return Kernel(self.kernel)
        return Kernel(self.kernel, gamma(), int(self.degree), float(self.coef0))

    def _check_size(self, data: Dataset) -> None:
        k = len(data.classes)
        planes = k * (k - 1) // 2
        coefficients = planes * data.n_features * (self.kernel == "linear")
        if planes > MAX_PLANES or coefficients > MAX_COEFFICIENTS:
            raise ValueError(
                f"{k:,} classes need {planes:,} one-against-one planes, past the limits of "
                f"{MAX_PLANES:,} planes and {MAX_COEFFICIENTS:,} coefficients. Use LinearSVC."
            )
        if self.solver == "smo" or self.kernel != "linear":
            data.require_memory("SMO, which every kernel but the linear one uses,")
        if self.kernel == "precomputed" and data.X.shape[0] != data.n_features:
            raise ValueError(
                f"A precomputed kernel must be a square matrix, not of shape {data.X.shape}."
            )

    def _plane(self, data: Dataset, kernel: Kernel, sides: Sides, monitor: Monitor) -> PlaneFit:
        guard, C, is_linear = (
            _separability_guard(data, sides, True),
            self.C,
            self.kernel == "linear",
        )
        if self.solver == "smo" or not is_linear:
            from separatrix.fit.svm.kernel_plane import fit_kernel_plane

            if is_linear and np.isinf(C):
                guard()
            rows = _members(data.labels, data.weights, sides)
            X = host_rows(data.X) if len(rows) == len(data.labels) else data.rows(rows)
            if kernel.name == "precomputed" and len(rows) < len(data.labels):
                X = X[:, rows]
            y, cache_bytes = (
                np.where(data.labels[rows] == sides[0], 1.0, -1.0),
                self.cache_size * 2**20,
            )
            smo = partial(fit_kernel_plane, X, y, data.weights[rows], C, kernel, cache_bytes)
            if not is_linear:
                return smo(self.shrinking, monitor)
            # SMO sees only inner products. Where they lose too many digits, the rows have them.
            with suppress(NotSeparableError):
                fit = smo(self.shrinking, monitor)
                rounding = 1e-16 * (np.abs(X).T @ abs(fit.multipliers())).max()
                if monitor.limit or not (fit.doubtful or rounding > 1e-10 * np.sqrt(fit.square)):
                    return fit
        return LinearPlane(data, sides, C, False, True).fit(monitor, guard)

    def solve(self, data: Dataset, monitor: Monitor, start: Array | None = None) -> Draft:
        self._check_size(data)
        kernel = self._kernel(lambda: resolve_gamma(data, self.gamma))
        plane = partial(self._plane, data.centred() if self.kernel == "linear" else data, kernel)
        draft = _assemble(data, "pairs", plane, MarginClaim(self.C, False, "free"), kernel, monitor)
        if _looks_semidefinite(kernel, data):
            return draft
        return replace(draft, dual=-np.inf, doubtful=False, claims_optimum=False)

    def states(self, model: Model, claim: Claim) -> bool:
        rules: dict[object, float] = {"scale": model.kernel.gamma, "auto": 1 / model.n_features}
        kernel = self._kernel(lambda: float(rules.get(self.gamma, self.gamma)))
        is_shaped = model.rule == "pairs" and (model.coef is None) == (kernel.name != "linear")
        return is_shaped and (model.kernel, claim) == (kernel, MarginClaim(self.C, False, "free"))


@dataclass(frozen=True)
class LinearSvcSpec(Spec):
    estimator = "LinearSVC"
    C: float = 1.0
    loss: str = "squared_hinge"
    fit_intercept: bool = True

    @property
    def _claim(self) -> MarginClaim:
        intercept: Intercept = "free" if self.fit_intercept else "none"
        return MarginClaim(self.C, self.loss == "squared_hinge", intercept)

    def solve(self, data: Dataset, monitor: Monitor, start: Array | None = None) -> Draft:
        centred = data.centred() if self.fit_intercept else data

        def solve(sides: Sides, monitor: Monitor) -> PlaneFit:
            plane = LinearPlane(centred, sides, self.C, self._claim.squared, self.fit_intercept)
            return plane.fit(monitor, _separability_guard(data, sides, self.fit_intercept))

        return _assemble(data, "rest", solve, self._claim, Kernel(), monitor)

    def states(self, model: Model, claim: Claim) -> bool:
        return model.rule == "rest" and model.coef is not None and claim == self._claim
