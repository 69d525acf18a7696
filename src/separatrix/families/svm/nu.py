"""ν-SVMs, of two classes or of one (Schölkopf et al., Neural Computation 2000 and 2001).

minimise ‖Σ α y φ(x)‖²/2   over 0 ≤ α ≤ weight,   where the classes share Σα = ν·Σ weight

That is the least distance between the classes' reduced convex hulls, or from one class's to the
origin. At most a share ν of the weight lies inside the margin, and at least ν is support vectors'.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from separatrix.certificate import Array, Kernel, NuClaim, OneClassClaim
from separatrix.data.arrays import dense
from separatrix.data.dataset import Dataset
from separatrix.data.threads import own_threads
from separatrix.errors import NotSeparableError
from separatrix.families.svm import routes
from separatrix.families.svm.kernel_machine import KernelSpec, looks_semidefinite
from separatrix.families.svm.linear_plane import PlaneFit
from separatrix.families.svm.pair_rows import PairRows, Problems
from separatrix.families.svm.planes import Planes, members, points_of
from separatrix.fit.spec import Draft
from separatrix.models.kernel import KernelEvaluator
from separatrix.models.rules import OneAgainstOne, Sides
from separatrix.native.pairs import PairFacts
from separatrix.problems.dual import Dual
from separatrix.solvers.monitor import Monitor

ROUNDED_NU = 1e-13  # A ν this far past the largest feasible one stands for that one.
# No other method takes over from SMO here, so it gets this many times the usual steps,
PATIENCE = 30
MOST_STEPS_A_ROW = 1_000  # or in working sets, this many.
OVERLAP = 10  # Times its rounding. A smaller ‖w‖² may as well be zero.


class Rough(NamedTuple):
    """What SMO found for one pair, before its scaling."""

    alpha: Array  # In the data's order.
    floor: float  # A smaller ‖w‖² counts as zero.
    steps: int


def _least_share(first: float, second: float) -> float:
    return 2 * min(first, second) / (first + second)


@dataclass(frozen=True, kw_only=True)
class NuSvcSpec(KernelSpec):
    estimator = "NuSVC"
    nu: float = 0.5

    @property
    def claim(self) -> NuClaim:
        return NuClaim(self.nu)

    def _require_feasible(self, data: Dataset) -> None:
        light, heavy = data.totals.argmin(), data.totals.argmax()
        largest = _least_share(data.totals[light], data.totals[heavy])
        if self.nu > largest * (1 + ROUNDED_NU):
            names, digits = data.classes.tolist(), 3 - math.floor(math.log10(largest))
            raise ValueError(
                f"The specified nu is infeasible: class {names[light]!r} is too small beside "
                f"{names[heavy]!r} for nu={self.nu:g}. The largest feasible nu is "
                f"{math.floor(largest * (1 + ROUNDED_NU) * 10**digits) / 10**digits:g}; "
                "class_weight='balanced' allows any."
            )

    def _overlap(self, data: Dataset, sides: Array) -> str:
        first, second = data.classes[np.sort(sides)].tolist()
        largest = _least_share(*data.totals[sides])
        return (
            f"With nu={self.nu:g} the classes {first!r} and {second!r} have no margin, or one too "
            f"thin for float64: more than that share of their rows overlap. Raise nu (up to "
            f"{largest:.3g}), or use SVC."
        )

    def _targets(self, rows: PairRows, kernel: Kernel, tol: float, is_fold: bool) -> Array:
        return rows.targets(kernel, tol, not is_fold)

    def _in_working_sets(
        self, data: Dataset, rows: PairRows, kernel: Kernel, targets: Array, monitor: Monitor
    ) -> tuple[Array, PairFacts]:
        from separatrix.solvers.smo.decomposition import Decomposition

        monitor.route("SMO in working sets")
        dual_coef = np.zeros((len(rows.counts) - 1, len(rows.numbers)))
        facts = []
        for index, target in enumerate(targets):
            other, places = rows.cells(index)
            y = np.repeat([1.0, -1.0], rows.counts[rows.sides[index]])
            is_table = kernel.name == "precomputed"
            X = points_of(data, rows.numbers[places], kernel) if is_table else rows.X[places]
            own, dual = monitor.part(), Dual.of_nu(y, rows.weights[places], self.nu)
            own.max_iter = own.max_iter if own.max_iter < np.inf else MOST_STEPS_A_ROW * len(y)
            evaluator = KernelEvaluator.for_working_sets(kernel, X, self.cache_bytes / 2)
            smo = Decomposition(evaluator, X, dual, self.cache_bytes, self.shrinking, own)
            found = smo.solve(target, lambda _: None)
            dual_coef[other, places], b = found.beta, found.intercepts.value
            margin = (b[1] - b[0]) / 2 if len(b) == 2 else -b[0]
            least = b.mean() if len(b) == 2 else found.intercepts.least[0]
            width = (dual.high - dual.low)[dual.is_free(found.beta)].sum()
            bounds = found.square, found.dual, found.gap, smo.noise
            facts.append((b.mean(), least, b.mean(), *bounds, own.iterations, width, margin))
        return dual_coef, PairFacts(*np.array(facts).T)

    def _solved(
        self, data: Dataset, rows: PairRows, kernel: Kernel, monitor: Monitor, is_fold: bool
    ) -> tuple[Array, PairFacts]:
        targets = self._targets(rows, kernel, monitor.tol, is_fold)
        is_small = rows.sizes.max() <= routes.MOST_ROWS_COMPILED
        is_small = is_small and not rows.outgrows(kernel, self.cache_bytes)
        if is_small and (points := rows.points(kernel, self.cache_bytes / 2)) is not None:
            monitor.route("SMO on each pair in one compiled call")
            patience = PATIENCE if monitor.max_iter == np.inf else np.inf
            problem = Problems(rows.weights[None], np.ones(1), targets, self.nu, patience)
            return rows.solve(points, kernel, problem, self.cache_bytes, monitor)
        with own_threads():
            return self._in_working_sets(data, rows, kernel, targets, monitor)

    def _as_model(
        self, rows: PairRows, dual_coef: Array, found: PairFacts
    ) -> tuple[Array, PairFacts, Array]:
        """The planes as the model has them, with their margins at ±1; and the factors on them."""
        scale = 1 / np.where(found.margin > 0, found.margin, 1.0)
        return *rows.scaled(dual_coef, found, scale), scale

    def _refined(
        self, data: Dataset, kernel: Kernel, sides: Sides, rough: Rough, monitor: Monitor
    ) -> PlaneFit:
        """One plane again, in high precision. The checker gives its bounds."""
        from separatrix.solvers.smo import refinement

        numbers = members(data.labels, data.weights, sides)
        y, upper = np.where(data.labels[numbers] == sides[0], 1.0, -1.0), data.weights[numbers]
        X, start = dense(data.rows(numbers)), np.minimum(rough.alpha, upper)
        theta, alpha = refinement.refine_nu(kernel, X, y, upper, start, monitor)
        w, b = theta[:-1], theta[-1]
        if w @ w <= rough.floor * (alpha.sum() / start.sum()) ** 2 and not monitor.out_of_time:
            raise NotSeparableError(self._overlap(data, np.array(sides)))
        coef, multipliers = w if kernel.name == "linear" else None, (y * alpha).copy
        return PlaneFit(coef, b, (b, b), float(w @ w), multipliers, np.inf, 0, True, rough.steps)

    def _planes(self, data: Dataset, kernel: Kernel, monitor: Monitor, is_fold: bool) -> Draft:
        if not is_fold:
            self._require_feasible(data)
        rows, planes = (
            PairRows.of(data, kernel),
            Planes(data, OneAgainstOne(), self.claim, kernel, 1),
        )
        unscaled, found = self._solved(data, rows, kernel, monitor, is_fold)
        dual_coef, shown, scale = self._as_model(rows, unscaled, found)
        planes.place(rows, dual_coef, shown)
        noise, mass = planes.noise(shown) / scale, self.nu * rows.weights.sum()
        planes.primal = np.maximum(found.square / 2, np.finfo(float).tiny)
        planes.dual = np.maximum(planes.primal - shown.gap, 0)
        pad = noise * (found.free_width + mass / np.sqrt(len(rows.numbers)))
        if planes.coef is not None:  # The checker sums α y x over rows that are not centred.
            reach = np.linalg.norm(data.given_reach[:-1])
            pad = pad + 2.0**-48 * mass * reach * np.sqrt(2 * planes.primal)
        planes.is_doubtful = ~(shown.gap + pad <= monitor.tol * planes.primal)
        is_noise = found.square <= (floors := OVERLAP * noise * mass)
        if is_noise.any() and not is_fold and looks_semidefinite(kernel, data):
            raise NotSeparableError(self._overlap(data, rows.sides[is_noise.argmax()]))
        for index in np.flatnonzero(planes.is_doubtful & (found.steps < monitor.max_iter)).tolist():
            if routes.can_refine_nu(data, kernel, rows.sizes[index], found.square[index]):
                other, places = rows.cells(index)
                alpha = abs(unscaled[other, places])[rows.numbers[places].argsort()]
                rough = Rough(alpha, floors[index], found.steps[index])
                given = data, kernel, planes.sides[index], rough, monitor
                planes.retries[index] = partial(self._refined, *given)
        draft = planes.draft(monitor)
        has_given_up = (found.gap > monitor.tol * planes.primal + 1e3 * pad).any()
        return replace(draft, limit=draft.limit or ("iteration limit" if has_given_up else None))


@dataclass(frozen=True, kw_only=True)
class OneClassSpec(NuSvcSpec):
    """The rows are the second of the classes −1 and 1, and the first has none."""

    estimator = "OneClassSVM"

    @property
    def claim(self) -> OneClassClaim:
        return OneClassClaim(self.nu)

    def _require_feasible(self, data: Dataset) -> None:
        pass

    def _overlap(self, data: Dataset, sides: Array) -> str:
        return (
            f"With nu={self.nu:g} no plane parts these rows from the origin, as happens with "
            f"centred columns and the {self.kernel} kernel. Use kernel='rbf'."
        )

    def _targets(self, rows: PairRows, kernel: Kernel, tol: float, is_fold: bool) -> Array:
        """Most of ‖w‖² is what all rows have in common, so a score needs a far smaller gap."""
        return np.minimum(super()._targets(rows, kernel, tol, is_fold), 1e-5 * tol)

    def _as_model(
        self, rows: PairRows, dual_coef: Array, found: PairFacts
    ) -> tuple[Array, PairFacts, Array]:
        """Rows on the boundary are inliers, so it moves out by what rounding could make of them."""
        b = np.maximum(found.intercept, found.least) + 100 * found.noise
        gap = found.gap + (b - found.intercept) * self.nu * rows.weights.sum()
        return dual_coef, found._replace(intercept=b, least=b, greatest=b, gap=gap), np.ones(1)

    def _refined(
        self, data: Dataset, kernel: Kernel, sides: Sides, rough: Rough, monitor: Monitor
    ) -> PlaneFit:
        """Here the boundary moves out only as far as half the tolerance allows."""
        fit = super()._refined(data, kernel, sides, rough, monitor)
        b = fit.intercept + monitor.tol * fit.square / (4 * self.nu * data.total_weight)
        return replace(fit, intercept=b, interval=(b, b))
