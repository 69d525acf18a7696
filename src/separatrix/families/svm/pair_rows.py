"""The rows of a one-against-one SVM, grouped by class for the compiled solver."""

from contextlib import nullcontext
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from separatrix.certificate import Array, Kernel, Matrix
from separatrix.data.arrays import dense
from separatrix.data.dataset import Dataset
from separatrix.data.threads import own_threads, parallel_map, slices, team_for, threads_to_come
from separatrix.families.svm import routes
from separatrix.families.svm.platt import plane_numbers
from separatrix.models.kernel import KernelEvaluator
from separatrix.models.rules import pairs
from separatrix.native.pairs import PairFacts, PairSolver, Points
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.newton.method import AIM

POLISHED = 1e-13
NEWTON_SHARE = 0.15  # Of the cache, for Newton steps and shrinking.


def by_class(labels: Array, weights: Array) -> Array:
    """The rows with weight, in the order of the support vectors."""
    used = np.flatnonzero(weights)
    narrow = labels[used].astype(np.min_scalar_type(labels.max()))  # NumPy sorts these by radix.
    return used[np.argsort(narrow, kind="stable")]


class Problems(NamedTuple):
    """An SVM for each pair, each row of `weights` and each of the rising `Cs`."""

    weights: Array
    Cs: Array
    targets: Array  # Each pair's relative gap.
    nu: float = 0.0  # Above zero they are ν-SVMs, and `Cs` is only 1.
    patience: float = 1.0  # Times the usual.


@dataclass(frozen=True)
class PairRows:
    numbers: Array  # Of the rows in the data.
    X: Matrix  # Less `centre`.
    centre: Array
    counts: Array
    weights: Array
    sides: Array

    @classmethod
    def of(cls, data: Dataset, kernel: Kernel) -> Self:
        rows = by_class(data.labels, data.weights)
        X, counts, centre = (
            data.rows(rows),
            np.bincount(data.labels[rows]),
            np.zeros(data.n_features),
        )
        # Between classes the multipliers sum to zero, so the origin is ours to choose.
        if (
            kernel.name == "linear"
            and counts.all()
            and KernelEvaluator.around(kernel, X).is_inner_product
        ):
            X = dense(X)
            X -= (centre := X.mean(axis=0))
        return cls(rows, X, centre, counts, data.weights[rows], np.array(pairs(len(counts))))

    @property
    def sizes(self) -> Array:
        return self.counts[self.sides].sum(axis=1)

    def points(
        self,
        kernel: Kernel,
        spare_bytes: float,
        most_tabulated: float = routes.MOST_ROWS_TO_TABULATE,
    ) -> Points | None:
        """None where only Python can evaluate the kernel, and its table would be too large."""
        if kernel.name == "precomputed":
            table = np.ascontiguousarray(dense(self.X[:, self.numbers]))
            return Points(table, None, kernel, self.counts, 1.0, spare_bytes)
        evaluator = KernelEvaluator.around(kernel, self.X, spare_bytes)
        points, rest = evaluator.prepare(self.X), (kernel, self.counts, evaluator.amplification)
        if evaluator.is_inner_product:
            points = np.ascontiguousarray(points)
            return Points(
                np.ascontiguousarray(evaluator.as_left(points)), points, *rest, spare_bytes
            )
        if len(self.numbers) > most_tabulated:
            return None
        return Points(evaluator.table_of(points), None, *rest, spare_bytes)

    def table_bytes(self, kernel: Kernel) -> int:
        """Of a kernel matrix that `points` has to make whole."""
        is_table = kernel.is_users or not KernelEvaluator.around(kernel, self.X).is_inner_product
        return 8 * len(self.numbers) ** 2 * is_table

    def targets(self, kernel: Kernel, tol: float, may_polish: bool) -> Array:
        polishes = self.sizes <= routes.MOST_ROWS_TO_POLISH_KERNEL
        if kernel.name == "linear":
            polishes |= self.sizes * (self.X.shape[1] + 1) <= routes.MOST_ENTRIES_TO_POLISH
        return np.where(polishes & may_polish, min(POLISHED, tol), AIM * tol)

    def _own_bytes(self, cache_bytes: float, threads: int) -> float:
        """Each thread's share. With several pairs, `Points` may hold the other half."""
        return cache_bytes / (1 + (len(self.sides) > 1)) / threads

    def outgrows(self, kernel: Kernel, cache_bytes: float) -> bool:
        """One class seldom returns to a row, so it needs little cache."""
        is_short = len(self.numbers) <= routes.MOST_ROWS_TO_REMAKE
        if is_short or len(self.sides) > routes.MOST_PAIRS_WITHOUT_SHARING or not self.counts.all():
            return False
        own_bytes = self._own_bytes(cache_bytes, min(threads_to_come(), len(self.sides)))
        return routes.outgrows_cache(kernel, self.X, int(self.sizes.max()), own_bytes)

    def solve_all(
        self,
        points: Points,
        kernel: Kernel,
        problems: Problems,
        cache_bytes: float,
        monitor: Monitor,
    ) -> tuple[Array, Array]:
        """The multipliers and the facts, as `PairSolver.solve` has them."""
        sides, longest, shape = (
            self.sides,
            int(self.sizes.max()),
            (len(problems.weights), len(problems.Cs)),
        )
        dual_coef = np.zeros((*shape, len(self.counts) - 1, len(self.numbers)))
        facts = np.empty((*shape, len(sides), len(PairFacts._fields)))
        is_worth_threads = (
            len(sides) > 1 and dual_coef[..., 0, :].size >= routes.LEAST_ROWS_FOR_THREADS
        )
        threads = min(threads_to_come(), len(sides)) if is_worth_threads else 1
        parts = iter(slices(len(sides), -(-len(sides) // (16 * threads - 15))))
        usual = routes.patience(kernel, problems.nu, longest, self.X.shape[1] + 1)
        patience = problems.patience * usual
        own_bytes = self._own_bytes(cache_bytes, threads)
        memory = (1 - NEWTON_SHARE) * own_bytes, NEWTON_SHARE * own_bytes

        def work(_: int) -> None:
            solver = PairSolver(points, problems.nu, *memory, team_for(longest * 40))
            for part in parts:
                given = problems.weights, problems.Cs, problems.targets[part], patience
                own = monitor.part()
                if facts[..., 0].size > 1:  # Several problems report once each.
                    own.unit, own.reports = "fit", part.start * shape[0] * shape[1]
                solver.solve(sides[part], *given, dual_coef, facts[:, :, part], own)

        with own_threads(takes_blas=False) if threads > 1 else nullcontext():
            parallel_map(work, range(threads))
        return dual_coef, facts

    def solve(
        self,
        points: Points,
        kernel: Kernel,
        problem: Problems,
        cache_bytes: float,
        monitor: Monitor,
    ) -> tuple[Array, PairFacts]:
        """For one row of weights and one C."""
        dual_coef, facts = self.solve_all(points, kernel, problem, cache_bytes, monitor)
        return dual_coef[0, 0], PairFacts(*facts[0, 0].T)

    def scaled(self, dual_coef: Array, found: PairFacts, factors: Array) -> tuple[Array, PairFacts]:
        """Each plane times its factor. The bounds stay as they were."""
        planes = np.repeat(plane_numbers(len(self.counts)).T, self.counts, axis=1)
        linear = ("intercept", "least", "greatest", "noise")
        changes = {name: factors * getattr(found, name) for name in linear}
        return dual_coef * factors[planes], found._replace(
            **changes, square=found.square * factors**2
        )

    def groups(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise([0, *np.cumsum(self.counts).tolist()])]

    def cells(self, index: int) -> tuple[Array, Array]:
        """Where one pair's multipliers are in `dual_coef`, the first class's first."""
        sides, groups = self.sides[index], self.groups()
        others = sides[::-1] - (sides[::-1] > sides)
        places = np.r_[groups[sides[0]], groups[sides[1]]]
        return np.repeat(others, self.counts[sides]), places

    def by_pair(self, parts: Array) -> Array:
        """Each pair's sum of two `parts`, which are indexed by class and by row of `dual_coef`."""
        first, second = self.sides.T
        return parts[first, second - (second > first)] + parts[second, first - (first > second)]

    def coefficients(self, dual_coef: Array) -> Array:
        """w = Σ β x for each pair, from one product a class."""
        return self.by_pair(np.array([dual_coef[:, own] @ self.X[own] for own in self.groups()]))
