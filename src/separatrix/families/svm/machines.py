"""Support vector machines: one plane for each pair of classes, or for each class."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Self

import numpy as np

from separatrix.certificate import (
    Array,
    Claim,
    Intercept,
    JointMarginClaim,
    Kernel,
    MarginClaim,
    Matrix,
)
from separatrix.data.arrays import dense, host_rows
from separatrix.data.dataset import Dataset
from separatrix.data.threads import threads_to_come
from separatrix.errors import MAX_COEFFICIENTS, NotSeparableError
from separatrix.families.svm import compiled, joint, platt, routes
from separatrix.families.svm.lasso import LassoPlanes
from separatrix.families.svm.linear_plane import LinearPlane, PlaneFit
from separatrix.families.svm.planes import Planes, by_class, members
from separatrix.fit.separability import Separability, decide
from separatrix.fit.spec import Draft, Spec
from separatrix.models.model import Model
from separatrix.models.rules import OneAgainstOne, OneAgainstRest, Sides
from separatrix.solvers.monitor import Monitor

KERNELS = ("linear", "rbf", "poly", "sigmoid", "precomputed")
MAX_PLANES = 200_000
SAMPLED_ROWS = 100  # Of a user's kernel, for a negative eigenvalue.


def resolve_gamma(data: Dataset, gamma: float | str) -> float:
    d = data.n_features + data.n_empty
    if gamma == "auto":
        return 1 / d
    if gamma == "scale":
        means, variances = data.moments()
        mean = means.sum() / d
        total = float((variances + (means - mean) ** 2).sum() + data.n_empty * mean**2)
        return 1 / total if total > 0 else 1.0
    return float(gamma)


def _require_separable(result: Separability, who: str) -> None:
    if not result.separable:
        raise NotSeparableError(
            f"{who} not linearly separable, so no hard margin exists. Use a finite C.", result
        )


def _separability_guard(
    data: Dataset, sides: Sides, fit_intercept: bool, monitor: Monitor
) -> Callable[[], None]:
    @cache
    def require_separable() -> None:
        names = data.classes.tolist()
        who = "The classes are"
        if len(names) > 2:
            other = "the rest" if sides[1] is None else repr(names[sides[1]])
            who = f"Class {names[sides[0]]!r} and {other} are"
        rows = data if len(names) == 2 else data.two_sides(*sides)
        with suppress(TimeoutError):  # The fit then stops at its time limit, and says so.
            result = decide(rows, fit_intercept, monitor.time_left)
            if sides[1] is not None:
                result.left_out = [name for c, name in enumerate(names) if c not in sides]
            _require_separable(result, who)

    return require_separable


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
    probability: bool = False

    def _kernel(self, gamma: Callable[[], float]) -> Kernel:
        if callable(self.kernel):
            return Kernel("callable", function=self.kernel)
        if self.kernel in ("linear", "precomputed"):
            return Kernel(self.kernel)
        return Kernel(self.kernel, gamma(), int(self.degree), float(self.coef0))

    @property
    def ignores_empty_columns(self) -> bool:
        return self.kernel != "precomputed" and not callable(self.kernel) and np.inf > self.C

    def fixed(self, model: Model) -> Self:
        return replace(self, gamma=model.kernel.gamma, probability=False)

    def choices(self, data: Dataset, monitor: Monitor) -> Array:
        return np.logspace(-3, 3, 7)

    def _check_size(self, data: Dataset) -> None:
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
        if self.solver == "smo" or self.kernel != "linear":
            data.require_memory("SMO, which every kernel but the linear one uses,")
        if self.kernel == "precomputed" and data.X.shape[0] != data.n_features:
            raise ValueError(
                f"A precomputed kernel must be a square matrix, not of shape {data.X.shape}."
            )

    def _plane(
        self, data: Dataset, kernel: Kernel, threads: int, sides: Sides, monitor: Monitor
    ) -> PlaneFit:
        guard, C, is_linear = (
            _separability_guard(data, sides, True, monitor),
            self.C,
            self.kernel == "linear",
        )
        if self.solver == "smo" or not is_linear:
            from separatrix.families.svm.kernel_plane import fit_kernel_plane

            if is_linear and np.isinf(C):
                guard()
            rows = members(data.labels, data.weights, sides)
            X = host_rows(data.X) if len(rows) == len(data.labels) else data.rows(rows)
            if kernel.name == "precomputed" and len(rows) < len(data.labels):
                X = X[:, rows]
            y, cache_bytes = (
                np.where(data.labels[rows] == sides[0], 1.0, -1.0),
                self.cache_size * 2**20 / threads,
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

    def _planes(
        self, data: Dataset, kernel: Kernel, monitor: Monitor, polishes: bool = True
    ) -> Draft:
        planes = Planes(data, OneAgainstOne(), MarginClaim(self.C, False, "free"), kernel)
        if self.solver != "newton" and routes.pairs_are_compiled(data, self.C, kernel):
            compiled.solve_pairs(planes, self.cache_size * 2**20, monitor, polishes)
        if n_left := int((~planes.is_solved).sum()):
            together = routes.side_by_side(data, self.C, kernel, n_left)
            rows = data.centred() if self.kernel == "linear" else data
            running = min(threads_to_come(), n_left) if together else 1  # They share the cache.
            plane = partial(self._plane, rows, kernel, running)
            planes.solve_rest(plane, monitor, together)
        return planes.draft(monitor)

    def _sigmoids(self, data: Dataset, kernel: Kernel, monitor: Monitor) -> Array:
        rows = by_class(data.labels, data.weights)
        is_brief = routes.folds_are_brief(data, self.C, kernel)
        brief = compiled.fold_scorer(data, rows, kernel, self.C, monitor) if is_brief else None

        def score(train: Array, test: Array) -> Array:
            if brief and (scores := brief(train, test)) is not None:
                return scores
            weights = data.weights.copy()
            weights[rows[~train]] = 0
            model = self._planes(data.reweighted(weights), kernel, monitor.part(), False).model
            return model.scores(data.rows(rows[test]))

        return platt.sigmoids(data, rows, platt.held_out_scores(data.labels[rows], score))

    def solve(self, data: Dataset, monitor: Monitor, start: Array | None = None) -> Draft:
        self._check_size(data)
        kernel = self._kernel(lambda: resolve_gamma(data, self.gamma))
        draft = self._planes(data, kernel, monitor)
        if self.probability:
            sigmoids = self._sigmoids(
                data, kernel, monitor.inner(platt.HELD_OUT_TOL, monitor.max_iter)
            )
            draft = draft.mapped(lambda old: replace(old, model=replace(old.model, platt=sigmoids)))
        if _looks_semidefinite(kernel, data):
            return draft
        return replace(draft, dual=-np.inf, doubtful=False, claims_optimum=False, retry=None)

    def states(self, model: Model, claim: Claim) -> bool:
        rules: dict[object, float] = {"scale": model.kernel.gamma, "auto": 1 / model.n_features}
        kernel = self._kernel(lambda: float(rules.get(self.gamma, self.gamma)))
        has_kernel = kernel.name != "linear"
        is_shaped = model.rule == OneAgainstOne() and (model.coef is None) == has_kernel
        return is_shaped and (model.kernel, claim) == (kernel, MarginClaim(self.C, False, "free"))


@dataclass(frozen=True)
class LinearSvcSpec(Spec):
    estimator = "LinearSVC"
    C: float = 1.0
    loss: str = "squared_hinge"
    fit_intercept: bool = True
    penalty: str = "l2"
    multi_class: str = "ovr"

    @property
    def ignores_empty_columns(self) -> bool:
        return np.inf > self.C  # A proof that there is no hard margin must have every column.

    @property
    def _claim(self) -> MarginClaim | JointMarginClaim:
        intercept: Intercept = "free" if self.fit_intercept else "none"
        if self.multi_class == "crammer_singer":
            return JointMarginClaim(self.C, intercept)
        return MarginClaim(self.C, self.loss == "squared_hinge", intercept, self.penalty == "l1")

    def solve(self, data: Dataset, monitor: Monitor, start: Array | None = None) -> Draft:
        claim = self._claim
        if isinstance(claim, MarginClaim):
            return _one_against_rest(data, claim, monitor)
        if len(data.classes) == 2:
            doubled = MarginClaim(2 * claim.C, False, claim.intercept)
            draft = _one_against_rest(data, doubled, monitor, may_pair=True)
            return draft.mapped(partial(joint.from_plane, claim=claim))
        if np.isinf(self.C):
            with suppress(TimeoutError):
                result = decide(data, self.fit_intercept, monitor.time_left)
                _require_separable(result, "The classes are")
        return joint.solve(data, claim, monitor)

    def without_rows(self, model: Model) -> Model:
        return model if self.multi_class == "crammer_singer" else replace(model, held_support=None)

    def with_rows(self, model: Model, solved: Callable[[], Draft]) -> Model | None:
        return None if model.held_support else replace(model, held_support=solved().model.support)

    def states(self, model: Model, claim: Claim) -> bool:
        return model.rule == OneAgainstRest() and model.coef is not None and claim == self._claim


def _one_against_rest(
    data: Dataset, claim: MarginClaim, monitor: Monitor, may_pair: bool = False
) -> Draft:
    C, is_free = claim.C, claim.intercept == "free"
    planes = Planes(data, OneAgainstRest(), claim, Kernel())
    centred = data.centred() if is_free else data

    def solve(sides: Sides, monitor: Monitor) -> PlaneFit:
        plane = LinearPlane(centred, sides, C, claim.squared, is_free)
        return plane.fit(monitor, _separability_guard(data, sides, is_free, monitor))

    if may_pair and is_free and routes.pairs_are_compiled(data, C, Kernel()):
        steps = monitor.part()
        steps.max_iter = np.inf  # SMO's steps are small, and it has its own limit.
        compiled.solve_pairs(planes, SvcSpec.cache_size * 2**20, steps, True)
        planes.steps = np.ceil(planes.steps / data.n_used)
    if claim.is_l1 or (claim.squared and routes.rest_is_compiled(data, C)):
        together = len(planes.sides) > 1 and data.n_entries >= routes.LEAST_ENTRIES_FOR_THREADS
        plane = (
            LassoPlanes(data, centred, C, is_free)
            if claim.is_l1
            else compiled.squared_hinge(centred, C, is_free)
        )
        planes.solve_rest(plane, monitor, together, is_compiled=True)
    if not claim.is_l1:
        planes.solve_rest(solve, monitor, routes.side_by_side(data, C, Kernel(), len(planes.sides)))
    return planes.draft(monitor)
