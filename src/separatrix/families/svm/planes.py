"""All of an SVM's planes, as they come in from one route or another."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np

from separatrix.certificate import Array, Claim, Kernel, Matrix
from separatrix.data.arrays import host_rows
from separatrix.data.dataset import Dataset
from separatrix.data.threads import own_threads, parallel_map
from separatrix.families.svm.linear_plane import PlaneFit
from separatrix.families.svm.pair_rows import PairRows, by_class
from separatrix.fit.spec import Draft
from separatrix.models.model import Model
from separatrix.models.predictor import Deferred, Support
from separatrix.models.results import Margin, Result, Steps
from separatrix.models.rules import Rule, Sides
from separatrix.native.pairs import PairFacts
from separatrix.solvers.monitor import Monitor

MOST_ENTRIES_TO_FETCH = 8_000_000


def members(labels: Array, weights: Array, sides: Sides) -> Array:
    is_member = sides[1] is None or (labels == sides[0]) | (labels == sides[1])
    return np.flatnonzero((weights > 0) & is_member)


def points_of(data: Dataset, rows: Array, kernel: Kernel) -> Matrix:
    """Some rows, as the kernel takes them. A precomputed one keeps only their columns."""
    if np.array_equal(rows, np.arange(len(data.labels))):
        return host_rows(data.X)
    return data.rows(rows)[:, rows] if kernel.name == "precomputed" else data.rows(rows)


def with_stretch(draft: Draft, tol: float) -> Draft:
    """With a large C, a margin that rounding leaves just under 1 costs more than a longer w."""

    def stretched() -> Draft:
        model, factor = draft.model, 1 + tol / 8
        if model.coef is None:
            support = replace(model.support, dual_coef=factor * model.support.dual_coef)
            model = replace(model, held_support=support)
        else:
            model = replace(model, coef=factor * model.coef)
        return replace(
            draft, model=replace(model, intercept=factor * model.intercept), doubtful=True
        )

    return draft if draft.limit else replace(draft, retry=stretched)


class Planes:
    """Each array has one entry a plane. One that time does not reach stays at zero."""

    def __init__(self, data: Dataset, rule: Rule, claim: Claim, kernel: Kernel, C: float) -> None:
        self.data, self.rule, self.claim, self.kernel = data, rule, claim, kernel
        self.sides = rule.sides(len(data.classes))
        count = len(self.sides)
        self.coef = np.zeros((count, data.n_features)) if kernel.name == "linear" else None
        self.intercept, self.low, self.high, self.square, self.dual, self.steps = np.zeros(
            (6, count)
        )
        self.primal = np.full(count, C * data.total_weight)
        self.is_solved, self.is_doubtful = np.zeros((2, count), dtype=bool)
        self.dual_coef: Array | None = None  # For all rows with weight, by class.
        self._multipliers: dict[int, Callable[[], Array]] = {}
        self.retries: dict[int, Callable[[], PlaneFit]] = {}

    def add(self, index: int, fit: PlaneFit) -> None:
        if self.coef is not None:
            self.coef[index] = fit.coef
        self.intercept[index], (self.low[index], self.high[index]) = fit.intercept, fit.interval
        self.square[index], self.primal[index], self.dual[index] = fit.square, fit.primal, fit.dual
        self.is_solved[index], self.is_doubtful[index] = True, fit.doubtful
        self.steps[index], self._multipliers[index] = fit.iterations, fit.multipliers
        if fit.retry:
            self.retries[index] = fit.retry

    def place(self, rows: PairRows, dual_coef: Array, found: PairFacts) -> None:
        """Take every pair's plane from the compiled solver. The bounds are left to the caller."""
        b, low, high = found.intercept, found.least, found.greatest
        is_flat = (high - low > 1e-9) & (high - low < np.inf)
        low, high = np.where(is_flat, low, b), np.where(is_flat, high, b)
        if self.coef is not None:
            self.coef = rows.coefficients(dual_coef)
            b, low, high = np.array([b, low, high]) - self.coef @ rows.centre
        self.intercept, self.low, self.high = b, low, high
        self.dual_coef, self.square, self.steps = dual_coef, found.square, found.steps

    def noise(self, found: PairFacts) -> Array:
        """In each plane's scores, which a linear model finds from w."""
        if self.coef is None:
            return found.noise
        return found.noise + 2.0**-52 * (abs(self.coef) @ self.data.given_reach[:-1])

    def solve_rest(
        self,
        solve: Callable[[Sides, Monitor], PlaneFit | None],
        monitor: Monitor,
        together: bool,
        is_compiled: bool = False,
    ) -> None:
        """`solve` may give a plane up, and leave it for another route."""
        names, rest = self.data.classes.tolist(), np.flatnonzero(~self.is_solved).tolist()

        def one(index: int) -> None:
            first, second = sides = self.sides[index]
            if index and monitor.out_of_time:
                return
            stage = f"{names[first]} against {'the rest' if second is None else names[second]}"
            if fit := solve(sides, monitor.part(stage if len(self.sides) > 1 else None)):
                self.add(index, fit)

        is_brief = not rest or (is_compiled and not together)
        with nullcontext() if is_brief else own_threads(not is_compiled):
            parallel_map(one, rest) if together else list(map(one, rest))

    def _without_vectors(self) -> Support:
        data, k = self.data, len(self.data.classes)
        labels, weights = data.row_facts()
        rows, dual_coef = by_class(labels, weights), self.dual_coef
        if dual_coef is None:
            dual_coef = np.zeros((k if self.sides[0][1] is None else k - 1, len(rows)))
        place = np.zeros(len(labels), dtype=int)
        place[rows] = np.arange(len(rows))
        for index, multipliers in self._multipliers.items():
            (first, second), numbers = (
                self.sides[index],
                members(labels, weights, self.sides[index]),
            )
            if second is None:
                dual_coef[first, place[numbers]] = multipliers()
            else:  # A vector's row in the table is the number of the other class, skipping its own.
                own = labels[numbers]
                other = first + second - own
                cells = (other - (other > own)) * len(rows) + place[numbers]
                dual_coef.reshape(-1)[cells] = multipliers()
        is_support = dual_coef.any(axis=0)
        rows, dual_coef = rows[is_support], dual_coef.compress(is_support, axis=1)
        counts = np.bincount(labels[rows], minlength=k).astype(np.int32)
        return Support(rows, counts, dual_coef)

    def _support(self) -> Support | Deferred:
        """Rows that are not in memory give up many vectors only when those are asked for."""
        data = self.data
        is_shown = self.rule.has_support_vectors and self.kernel.name != "precomputed"

        def completed(bare: Support) -> Support:
            can_fetch = is_shown and data.blocks.is_reachable
            return replace(bare, vectors=data.rows(bare.rows)) if can_fetch else bare

        if not data.blocks.can_copy:
            return Deferred(lambda: completed(self._without_vectors()))
        bare = self._without_vectors()
        is_light = len(bare.rows) * data.n_entries <= MOST_ENTRIES_TO_FETCH * data.n_used
        if data.X is not None or is_light or not is_shown:
            return completed(bare)
        return Deferred(lambda: completed(bare))

    def draft(self, monitor: Monitor) -> Draft:
        """With the bounds of the worst plane."""
        data, steps = self.data, np.maximum(self.steps, 1).astype(np.int32)
        worst = int(np.argmin(self.dual / self.primal))
        taken = Steps(steps if self.rule.has_pair_planes else int(steps.max()))
        results: tuple[Result, ...] = (taken,)
        if len(steps) == 1 and self.rule.has_pair_planes:
            width = 2 / np.sqrt(self.square[0]) if self.square[0] > 0 else np.inf
            results += (Margin(width, np.append(self.low, self.high)),)
        parts = (self.rule, self.coef, self.intercept.copy(), self.kernel, self._support())
        monitor.iterations = int(self.steps[worst])
        draft = Draft(
            Model(data.classes, data.n_features, *parts, results=results),
            self.claim,
            float(self.primal[worst]),
            float(self.dual[worst]),
            bool(self.is_doubtful.any()),
            monitor.limit,
        )
        retry = partial(self._retried, monitor) if self.retries else None
        return with_stretch(replace(draft, retry=retry), monitor.tol)

    def _retried(self, monitor: Monitor) -> Draft:
        if self.coef is not None:  # The first draft holds these, and may yet be the better one.
            self.coef = self.coef.copy()
        while self.retries:
            index, retry = self.retries.popitem()
            self.add(index, retry())
        return self.draft(monitor)
