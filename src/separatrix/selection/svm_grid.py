"""Choosing an SVM's C and γ by cross-validation, with the work shared among the fits.

A fold is the whole data with no weight on its held-out rows, so one kernel serves every fold and C.
Each C starts from the one before. Every fit is solved to its gap, and further while a held-out
row's side is in doubt.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from separatrix.certificate import Array, Certificate, Kernel, Status
from separatrix.data.arrays import dense
from separatrix.data.dataset import Dataset
from separatrix.data.folds import Fold, Split, SplitFold
from separatrix.data.threads import own_threads, parallel_map, slices, thread_count, threads_to_come
from separatrix.families.svm import routes
from separatrix.families.svm.kernel_machine import looks_semidefinite
from separatrix.families.svm.machines import SvcSpec
from separatrix.families.svm.pair_rows import PairRows, Problems
from separatrix.families.svm.planes import Planes
from separatrix.fit.finish import fit
from separatrix.models.kernel import KernelEvaluator
from separatrix.models.model import Model
from separatrix.models.predictor import Predictor
from separatrix.models.results import Search, SearchedKernels
from separatrix.models.rules import OneAgainstOne
from separatrix.native.pairs import PairFacts
from separatrix.selection.cross_validation import SEARCH_SHARE, Sweep, cross_validate, held_out
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.newton.method import AIM

# A scorer that ranks or measures the scores needs more of their digits than their signs do.
FINER = 1e-4
TABLES_SHARE = 0.05  # Of a thread's cache: for its folds' multipliers, and again for their scores.
LEAST_CACHED_ROWS = 1_500  # With fewer, a thread makes the support vectors' rows again and again.

# Given a fold's model, the fold's number, and the model's scores on its held-out rows if known.
Scorer = Callable[[Model, int, Array | None], float]


@dataclass(frozen=True)
class Grid:
    Cs: Array
    gammas: Array  # One NaN, for a kernel that has no γ.

    @classmethod
    def of(cls, spec: SvcSpec, data: Dataset, Cs: Any = None, gammas: Any = None) -> "Grid":
        """None stands for values scaled to the data."""
        Cs = spec.choices(data, Monitor()) if Cs is None else Cs
        gammas = np.nan if not spec.has_gamma else spec.gammas(data) if gammas is None else gammas
        return cls(np.array(Cs, float, ndmin=1), np.array(gammas, float, ndmin=1))

    def spec_at(self, spec: SvcSpec, g: int, c: int) -> SvcSpec:
        gamma = float(self.gammas[g]) if spec.has_gamma else spec.gamma
        return replace(spec, C=float(self.Cs[c]), gamma=gamma)


class SharedSweep:
    """Its tables are indexed by fold, γ and C."""

    def __init__(
        self,
        spec: SvcSpec,
        data: Dataset,
        folds: Sequence[SplitFold],
        grid: Grid,
        monitor: Monitor,
        score: Scorer | None,
        break_ties: bool,
    ) -> None:
        self.spec, self.data, self.folds, self.grid = spec, data, folds, grid
        self.monitor, self.score, self.break_ties = monitor, score, break_ties
        self.rows = PairRows.of(data, self._kernel(0))
        shape = len(folds), len(grid.gammas), len(grid.Cs)
        self.scores, self.steps = np.full(shape, np.nan), np.zeros(shape, int)
        self.gaps, self.is_solved = np.zeros(shape), np.zeros(shape, bool)
        self.is_short = np.zeros(shape, bool)
        self.cache_size_alone = spec.cache_size / thread_count()
        self._scoring = threading.Lock()  # A user's scorer may not be safe on threads.

    def _kernel(self, g: int) -> Kernel:
        return self.grid.spec_at(self.spec, g, 0).kernel_for(self.data)

    def _weights(self, split: Split) -> Array:
        shares = split.on_all_rows(len(self.data.weights)).train_share
        return self.rows.weights * shares[self.rows.numbers]

    def _held_out_scores(
        self, kernel: Kernel, test: Array, dual_coef: Array, intercepts: Array, most_entries: float
    ) -> Iterator[tuple[slice, Array]]:
        """For some of the rows at a time: their scores, indexed by C, row and plane."""
        rows, k = self.rows, len(self.rows.counts)
        used = [
            own.start + np.flatnonzero(dual_coef[..., own].any(axis=(0, 1)))
            for own in rows.groups()
        ]
        tables = [dual_coef[..., own].T.reshape(len(own), (k - 1) * len(dual_coef)) for own in used]
        evaluator = KernelEvaluator.around(kernel, rows.X)
        vectors = [
            rows.numbers[own] if kernel.name == "precomputed" else evaluator.prepare(rows.X[own])
            for own in used
        ]
        for part in slices(len(test), int(most_entries / (k * (k - 1) * len(dual_coef)))):
            X = self.data.rows(test[part])
            X = dense(X) - rows.centre if rows.centre.any() else X
            if kernel.name == "precomputed":
                sums = [dense(X[:, S]) @ table for S, table in zip(vectors, tables, strict=True)]
            else:
                points = evaluator.prepare(X)
                sums = [
                    evaluator.times(points, *each) for each in zip(vectors, tables, strict=True)
                ]
            parts = np.reshape(sums, (k, -1, k - 1, len(dual_coef))).swapaxes(1, 2)
            yield part, rows.by_pair(parts).T + intercepts[:, None]

    def _accuracies(self, split: Split, parts: Iterator[tuple[slice, Array]]) -> Array:
        data, right = self.data, np.zeros(len(self.grid.Cs))
        voter = Predictor(
            data.classes, 0, OneAgainstOne(), None, np.zeros(0), break_ties=self.break_ties
        )
        weights = data.own_weights(split.test) * split.test_share
        for part, scores in parts:
            labels = voter.decide(scores.reshape(-1, scores.shape[2])).reshape(scores.shape[:2])
            right += (labels == data.labels[split.test[part]]) @ weights[part]
        return right / weights.sum()

    def _scored(self, score: Scorer, fold: int, g: int, c: int, *solution: Any) -> float:
        dual_coef, facts, scores = solution
        spec = self.grid.spec_at(self.spec, g, c)
        planes = Planes(self.data, OneAgainstOne(), spec.claim, self._kernel(g), spec.C)
        planes.place(self.rows, dual_coef, PairFacts(*facts.T))
        model = replace(planes.draft(Monitor()).model, params=vars(spec))
        with self._scoring:
            return score(model, fold, scores)

    def _solve(self, g: int, folds: range, cache_bytes: float) -> None:
        """Every C, at one γ, in some folds."""
        monitor, kernel, rows = self.monitor.part(), self._kernel(g), self.rows
        if monitor.out_of_time:
            return
        monitor.stage = f"γ = {kernel.gamma:.3g}" * self.spec.has_gamma
        points = rows.points(kernel, cache_bytes / 4, np.inf)
        assert points is not None
        order = np.argsort(self.grid.Cs)
        weights = np.array([self._weights(self.folds[fold].split) for fold in folds])
        targets = np.full(len(rows.sides), monitor.tol * (FINER if self.score else AIM))
        problems = Problems(weights, self.grid.Cs[order], targets)
        own_bytes = (1 - 3 * TABLES_SHARE) * cache_bytes - rows.table_bytes(kernel)
        dual_coefs, tables = rows.solve_all(points, kernel, problems, own_bytes, monitor)
        del points
        for fold, own, dual_coef, facts in zip(folds, weights, dual_coefs, tables, strict=True):
            found, split = PairFacts(*np.moveaxis(facts, 2, 0)), self.folds[fold].split
            gaps = (found.gap + found.noise * found.free_width) / (found.dual + found.gap)
            at = fold, g, order
            self.gaps[at], self.steps[at] = np.nan_to_num(gaps).max(axis=1), found.steps.max(axis=1)
            self.is_short[at] = ~(self.gaps[at] <= monitor.tol)
            self.is_solved[at] = ~self.is_short[at] | (not monitor.out_of_time)
            most = max(TABLES_SHARE * cache_bytes / 8, 1e5)
            parts = self._held_out_scores(kernel, split.test, dual_coef, found.intercept, most)
            if sum(own[group].any() for group in rows.groups()) < 2:
                continue  # Every point then gives the same model, so the fold says nothing.
            if self.score is None:
                self.scores[at] = self._accuracies(split, parts)
                continue
            part, scores = next(parts)
            for place, c in enumerate(order.tolist()):
                known = scores[place] if part.stop == len(split.test) else None
                solution = dual_coef[place], facts[place], known
                self.scores[fold, g, c] = self._scored(self.score, fold, g, c, *solution)

    def _solve_alone(self, fold: int, g: int, c: int) -> None:
        """A fit that SMO gave up, by the routes that a single fit has."""
        if self.monitor.out_of_time or self.steps[fold, g, c] >= self.monitor.max_iter:
            return
        (train, test), at = self.folds[fold](), (fold, g, c)
        spec = replace(self.grid.spec_at(self.spec, g, c), cache_size=self.cache_size_alone)
        model = fit(spec, train, self.monitor.part())
        assert model.certificate is not None
        self.gaps[at] = model.certificate.relative_gap
        self.is_solved[at] = model.certificate.status != "time limit"
        if self.score is None:
            voter = replace(model, break_ties=self.break_ties)
            self.scores[at] = held_out(voter, self.data, test).accuracy
        else:
            with self._scoring:
                self.scores[at] = self.score(model, fold, None)

    def run(self) -> Sweep:
        rows, n_folds, n_gammas = self.rows, len(self.folds), len(self.grid.gammas)
        longest, cache_bytes = int(rows.sizes.max()), self.spec.cache_bytes
        least = 8 * longest * min(longest, LEAST_CACHED_ROWS) + rows.table_bytes(self._kernel(-1))
        threads = int(np.clip(cache_bytes // least, 1, thread_count()))
        fold_bytes = 8 * len(self.grid.Cs) * (len(rows.counts) - 1) * len(rows.numbers)
        together = min(
            TABLES_SHARE * cache_bytes / threads // fold_bytes, n_folds * n_gammas // threads
        )
        # If time runs out, the middle of the grid is the best part to have.
        middle_first = np.argsort(
            abs(np.argsort(np.argsort(self.grid.gammas)) - n_gammas / 2), kind="stable"
        )
        tasks = iter(
            [
                (g, range(n_folds)[part])
                for g in middle_first
                for part in slices(n_folds, int(together))
            ]
        )

        def work(_: int) -> None:
            for task in tasks:
                self._solve(*task, cache_bytes / threads)

        self.monitor.route("SMO along C, on one kernel for all folds")
        parallel_map(work, range(threads))
        short = np.argwhere(self.is_short & ~np.isnan(self.scores)).tolist()
        parallel_map(lambda at: self._solve_alone(*at), short)
        if np.isnan(self.scores).all() and self.is_solved.any() and self.score is None:
            raise ValueError("Every fold trains on one class alone, so nothing can be compared.")
        scores, steps, is_solved = (
            table.reshape(n_folds, -1) for table in (self.scores, self.steps, self.is_solved)
        )
        return Sweep(scores, steps, is_solved, None, self._worst())

    def _worst(self) -> Certificate:
        gap, tol = float(np.where(self.is_solved, self.gaps, 1.0).max()), self.monitor.tol
        status: Status = "optimal" if gap <= tol else "rounding limit"
        if not self.is_solved.all():
            status = "time limit"
        elif gap > tol and self.steps.max() >= self.monitor.max_iter:
            status = "iteration limit"
        return Certificate(1.0, 1.0 - gap, status, tol, self.spec.claim)


def _can_share(spec: SvcSpec, data: Dataset, folds: Sequence[Fold], grid: Grid) -> bool:
    """Under an indefinite kernel, the answer depends on where SMO starts."""
    if spec.probability or not all(isinstance(fold, SplitFold) for fold in folds):
        return False
    kernel = grid.spec_at(spec, int(grid.gammas.argmax()), 0).kernel_for(data)
    if not (
        routes.pairs_are_compiled(data, grid.Cs.max(), kernel) and looks_semidefinite(kernel, data)
    ):
        return False
    return PairRows.of(data, kernel).table_bytes(kernel) <= spec.cache_bytes / 2


def sweep(
    spec: SvcSpec,
    data: Dataset,
    folds: Sequence[Any],
    grid: Grid,
    monitor: Monitor,
    score: Scorer | None = None,
    break_ties: bool = False,
) -> Sweep:
    """One column for each γ and C. Without a scorer, the score is the accuracy."""
    spec = spec if score else replace(spec, probability=False)
    if _can_share(spec, data, folds, grid):
        own = monitor.part()
        own.max_time = own.max_time and SEARCH_SHARE * own.max_time
        with own_threads():
            return SharedSweep(spec, data, folds, grid, own, score, break_ties).run()
    running = 1 if score else min(threads_to_come(), len(folds))
    spec = replace(spec, cache_size=spec.cache_size / running)
    specs = [grid.spec_at(spec, *at) for at in np.ndindex(len(grid.gammas), len(grid.Cs))]

    def score_alone(model: Model, fold: int) -> float:
        assert score is not None
        return score(model, fold, None)

    return cross_validate(data, folds, specs, monitor, score_alone if score else None)


def _finished(search: Search) -> Array:
    """Which points have a score in every fold that has any."""
    known = ~np.isnan(search.scores_)
    return np.asarray(known[known.any(axis=(1, 2))].all(axis=0) & known.any())


def unfinished(model: Model) -> str:
    """A sentence on a search that ran out of time, or nothing."""
    search = model.result(Search)
    if search is None or (done := _finished(search)).all():
        return ""
    taken = "the best of those is" if done.any() else "the middle of the grid is"
    return (
        f"The search reached its time limit after {done.sum()} of its {done.size} points, "
        f"so {taken} taken."
    )


def doubt_about_choice(model: Model) -> str:
    """A sentence on a choice that the grid's edge or a flat score has made, or nothing."""
    search, kernels = model.result(Search), model.result(SearchedKernels)
    if search is None or kernels is None or not _finished(search).all():
        return unfinished(model) if kernels else ""
    means = np.nanmean(search.scores_, axis=0)
    if search.C_ == search.Cs_.min() < search.Cs_.max() and means.max() == np.median(means):
        return (
            "Most of the grid scores alike, as when every fit names the commonest class. "
            "With a rare class, try --class-weight balanced."
        )
    is_at_edge = search.Cs_.min() < search.Cs_.max() == search.C_
    return "C is the largest that was tried. Scaled columns may do better." * bool(is_at_edge)


def fit_best_svm(spec: SvcSpec, data: Dataset, grid: Grid, found: Sweep, monitor: Monitor) -> Model:
    """The fit at the best point. A tie goes to the smallest C, and then to the smallest γ."""
    shape = len(grid.gammas), len(grid.Cs)
    Cs, gammas = np.tile(grid.Cs, shape[0]), np.repeat(grid.gammas, shape[1])
    order = np.lexsort((gammas, Cs))
    ranked = replace(found, scores=found.scores[:, order], is_solved=found.is_solved[:, order])
    if found.is_solved.all(axis=0).any():
        g, c = divmod(int(order[ranked.best(1 / Cs[order])]), shape[1])
    else:  # Time allowed no comparison, and the middle of a grid is its safest point.
        g, c = (int(np.argsort(values)[len(values) // 2]) for values in (grid.gammas, grid.Cs))
    model = fit(grid.spec_at(spec, g, c), data, monitor.part("refit"))
    scores = np.where(found.is_solved, found.scores, np.nan).reshape(-1, *shape)
    return model.with_results(
        Search(float(grid.Cs[c]), grid.Cs, scores, found.worst.relative_gap),
        SearchedKernels(float(grid.gammas[g]), grid.gammas),
    )
