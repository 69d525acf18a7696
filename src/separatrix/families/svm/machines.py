"""Support vector machines: one plane for each pair of classes, or for each class."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from separatrix.certificate import (
    Array,
    Claim,
    Intercept,
    JointMarginClaim,
    Kernel,
    MarginClaim,
)
from separatrix.data.dataset import Dataset
from separatrix.data.threads import threads_to_come
from separatrix.errors import NotSeparableError
from separatrix.families.svm import compiled, joint, routes
from separatrix.families.svm.kernel_machine import KernelSpec, resolve_gamma, typical_diagonal
from separatrix.families.svm.lasso import LassoPlanes
from separatrix.families.svm.linear_plane import LinearPlane, PlaneFit
from separatrix.families.svm.planes import Planes, members, points_of
from separatrix.fit.separability import Separability, decide
from separatrix.fit.spec import Draft, Spec
from separatrix.models.model import Model
from separatrix.models.rules import OneAgainstOne, OneAgainstRest, Sides
from separatrix.solvers.monitor import Monitor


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


@dataclass(frozen=True)
class SvcSpec(KernelSpec):
    estimator = "SVC"
    C: float = 1.0
    solver: str = "auto"

    @property
    def claim(self) -> MarginClaim:
        return MarginClaim(self.C, False, "free")

    @property
    def needs_smo(self) -> bool:
        return self.solver == "smo" or self.kernel != "linear"

    @property
    def ignores_empty_columns(self) -> bool:
        return super().ignores_empty_columns and np.inf > self.C

    def choices(self, data: Dataset, monitor: Monitor) -> Array:
        """The usual 2⁻⁵ to 2¹⁵ suit rows of weight 1 whose K(x, x) is 1, as the RBF's is."""
        unit = data.n_used / data.total_weight
        if self.kernel != "linear":
            return (
                unit
                * np.logspace(-5, 15, 11, base=2)
                / typical_diagonal(self.kernel_for(data), data)
            )
        variances = data.moments()[1]
        spread = variances.sum() or 1.0
        # The widest column sets the least C that matters, and the narrowest the greatest.
        narrowest = variances[variances > 0].min(initial=spread)
        if data.is_sparse:  # A column that is nearly always zero is rare, and not narrow.
            narrowest = max(
                narrowest, (data.high - data.low)[variances > 0].min(initial=0) ** 2 / 4
            )
        top = np.clip(2**7 * spread / narrowest, 2**11, 2**56)
        count = int(np.clip(np.log10(top * 2**5) + 2, 9, 17))
        return unit * np.geomspace(2**-5, top, count) / spread

    def gammas(self, data: Dataset) -> Array:
        """Rising values of γ for cross-validation to choose among."""
        powers = np.arange(-5, 3) if self.kernel == "rbf" else np.arange(-2, 2)
        return resolve_gamma(data, "scale") * 4.0**powers

    def _plane(
        self, data: Dataset, kernel: Kernel, threads: int, sides: Sides, monitor: Monitor
    ) -> PlaneFit:
        guard, C, is_linear = (
            _separability_guard(data, sides, True, monitor),
            self.C,
            self.kernel == "linear",
        )
        if self.needs_smo:
            from separatrix.families.svm.kernel_plane import fit_kernel_plane

            if is_linear and np.isinf(C):
                guard()
            rows = members(data.labels, data.weights, sides)
            X, cache_bytes = points_of(data, rows, kernel), self.cache_bytes / threads
            y = np.where(data.labels[rows] == sides[0], 1.0, -1.0)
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

    def _planes(self, data: Dataset, kernel: Kernel, monitor: Monitor, is_fold: bool) -> Draft:
        planes = Planes(data, OneAgainstOne(), self.claim, kernel, self.C)
        if self.solver != "newton" and routes.pairs_are_compiled(data, self.C, kernel):
            compiled.solve_pairs(planes, self.C, self.cache_bytes, monitor, not is_fold)
        if n_left := int((~planes.is_solved).sum()):
            together = routes.side_by_side(data, self.C, kernel, n_left)
            rows = data.centred() if self.kernel == "linear" else data
            running = min(threads_to_come(), n_left) if together else 1  # They share the cache.
            plane = partial(self._plane, rows, kernel, running)
            planes.solve_rest(plane, monitor, together)
        return planes.draft(monitor)

    def _brief_scorer(
        self, data: Dataset, kernel: Kernel, monitor: Monitor
    ) -> Callable[[Array, Array], Array | None] | None:
        is_brief = routes.folds_are_brief(data, self.C, kernel)
        return compiled.fold_scorer(data, kernel, self.C, monitor) if is_brief else None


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
    planes = Planes(data, OneAgainstRest(), claim, Kernel(), C)
    centred = data.centred() if is_free else data

    def solve(sides: Sides, monitor: Monitor) -> PlaneFit:
        plane = LinearPlane(centred, sides, C, claim.squared, is_free)
        return plane.fit(monitor, _separability_guard(data, sides, is_free, monitor))

    may_pair |= not (claim.squared or claim.is_l1) and routes.hinge_suits_pairs(data)
    if may_pair and is_free and routes.pairs_are_compiled(data, C, Kernel()):
        steps = monitor.part()
        steps.max_iter = np.inf  # SMO's steps are small, and it has its own limit.
        compiled.solve_pairs(planes, C, SvcSpec().cache_bytes, steps, True)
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
