"""A large SVM dual, by handing SMO one working set after another.

After Wen et al. (JMLR 2018): a working set's kernel rows come from matrix products. A first phase
may use float32 kernel values. The gap comes from float64 ones, but for a last correction so small
that its rounding can be counted in. problems/dual.py states the problem, and g = linear − Kβ.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from separatrix.certificate import Array, Matrix, relative_gap
from separatrix.data.arrays import is_sparse
from separatrix.data.threads import slices
from separatrix.models.kernel import KernelEvaluator
from separatrix.native import smo
from separatrix.problems.dual import Dual, Optimality
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.smo import free_set, working_set
from separatrix.solvers.smo.kernel_cache import KernelCache

LEAST_ROWS_IN_SINGLE = 2_000  # With fewer, finishing in float64 costs more than float32 saves.
SINGLE_NOISE = 2.0**29  # float32's rounding over float64's.
MOST_NEWTON_SIZE = 3_000
NEWTON_COST = 0.15  # Of a step on n rows, over n³, in the units that count the pairs' work.
PAIR_COST = 50.0  # Multiplications, for each point of the working set.
CRAWL = 25  # Pair steps for each row. Healthy runs take up to ten.
ROWS_BETWEEN_POLLS = 4096  # Often enough for Ctrl-C.

# Given the work done so far, in multiplications: β from another method, or None to go on.
Rescue = Callable[[float], Array | None]


@dataclass(frozen=True)
class DualSolution:
    beta: Array
    intercepts: smo.Intercepts
    dual: float
    gap: float
    padded_gap: float  # With the rounding of the kernel values counted in.
    square: float  # ‖w‖²


class Snapshot(NamedTuple):
    beta: Array
    g: Array
    value: float


class Decomposition:
    def __init__(
        self,
        evaluator: KernelEvaluator,
        X: Matrix,
        dual: Dual,
        cache_bytes: float,
        shrinking: bool,
        monitor: Monitor,
    ) -> None:
        self.evaluator, self.X, self.dual, self.n = evaluator, X, dual, len(dual.start)
        self.cache_bytes, self.shrinking, self.monitor = cache_bytes, shrinking, monitor
        self.points = evaluator.prepare(X)
        if is_sparse(X) and isinstance(
            self.points, np.ndarray
        ):  # Dense copies come out of the cache.
            self.cache_bytes = max(cache_bytes - 2 * self.points.nbytes, cache_bytes / 4)
        self.diagonal = abs(evaluator.diagonal(self.points))
        self.beta, self.g = dual.start.copy(), dual.linear.copy()
        if dual.start.any():
            self.g -= self._times(np.arange(self.n), dual.start)
        self.value = float(self.beta @ (dual.linear + self.g)) / 2
        self._exact = self._before_shrinking = self._snapshot()  # The last with all g fresh.
        self._work = self._work_at_newton = 0.0
        self._next_rescue = 2e7 + PAIR_COST * CRAWL * self.n * min(self.n, working_set.SIZE)
        self._is_rescued, self._rng = False, np.random.default_rng(0)
        self._margin = dual.linear_size  # The unit of g, as last seen.
        self._blur = 0.0  # What float32 may have left in the support vectors' g.
        self._is_rough = np.zeros(self.n, dtype=bool)  # Whose g there came from float32,
        self._roughness = 0.0  # and by how much it may be wrong.
        # Past this dual value, a hard margin is thinner than the kernel's rounding.
        ceiling = 1e13 / max(float(self.diagonal.max()), 1e-300) if self.diagonal.any() else 0.0
        self.ceiling = ceiling if dual.is_hard else np.inf

    def _snapshot(self) -> Snapshot:
        return Snapshot(self.beta.copy(), self.g.copy(), self.value)

    def _converge(
        self, cache: KernelCache, active: Array, target: float, rescue: Rescue, blur: float = 1.0
    ) -> Array:
        """Optimise the active rows until their gap is small. Returns those never dropped.

        The rounding in g is `blur` times float64's.
        """
        dual, beta, g = self.dual[active], self.beta[active], self.g[active]
        chosen = np.zeros(0, dtype=int)
        best, waited, gap = np.inf, 0, np.inf
        while not self.monitor.limit and self.value < self.ceiling:
            kkt, size = dual.optimality(beta, g), abs(self.value)
            previous, gap = gap, dual.gap(beta, kkt.residuals, self.value)
            self._margin = kkt.margin
            self.monitor.report(relative_gap(size + gap, size))
            best, waited = (gap, 0) if gap < 0.9 * best else (best, waited + 1)
            is_noise = kkt.violation < 1e-15 * (dual.linear_size + abs(kkt.intercepts.value).max())
            is_noise |= waited > 30 and kkt.violation < self.noise
            if gap < 1e-3 * size and not dual.is_hard:  # Stop where rounding would mislead.
                self.beta[active], widths = beta, (dual.high - dual.low)[dual.is_free(beta)]
                is_noise |= gap < 0.02 * widths.sum() * blur * self.noise
            if gap <= target * size or is_noise:
                break
            is_close, has_leapt = gap < 0.03 * size, gap < 0.1 * previous
            if is_close and self._take_newton_step(cache, dual, beta, g, kkt, has_leapt):
                continue
            residuals, kept = kkt.residuals, dual.near(beta, kkt.residuals, kkt.top, kkt.bottom)
            is_worth_it = len(g) > 1.5 * working_set.SIZE and len(kept) < 0.6 * len(g)
            if cache.is_costly and len(g) < 30_000:  # Dropped rows must be made up for later.
                is_worth_it &= dual.is_free(beta).sum() > cache.capacity - working_set.SIZE / 4
            if self.shrinking and is_worth_it and kkt.violation < kkt.margin:
                self.beta[active] = beta
                if len(active) == self.n:
                    self._before_shrinking = Snapshot(beta.copy(), g.copy(), self.value)
                cache.keep(np.isin(np.arange(len(g)), kept, kind="table"))
                chosen = np.searchsorted(kept, chosen[np.isin(chosen, kept, kind="table")])
                active, dual, beta, g = active[kept], dual[kept], beta[kept], g[kept]
                residuals = residuals[kept]
            chosen = working_set.choose(dual, beta, residuals, kkt.margin, chosen, self._rng)
            if not self._improve(cache, np.sort(chosen), dual, beta, g, kkt.violation):
                break
            if self._work > self._next_rescue:
                if self._is_rescued:
                    break
                self._next_rescue, self.beta[active] = 3 * self._work, beta
                if (rescued := rescue(self._work)) is not None:
                    self.beta, self._next_rescue, self._is_rescued = rescued, 2 * self._work, True
                    return active[:0]
        self.beta[active], self.g[active] = beta, g
        return active

    def _take_newton_step(
        self,
        cache: KernelCache,
        dual: Dual,
        beta: Array,
        g: Array,
        kkt: Optimality,
        has_leapt: bool,
    ) -> bool:
        """Solve for the rows that are free or nearly so, once pairs have cost as much as that will.

        A step that cut the gap tenfold earns another at once.
        """
        free = dual.near(beta, kkt.residuals, 0.1 * kkt.violation, -0.1 * kkt.violation)
        waited = self._work - self._work_at_newton
        is_due = (has_leapt and not waited) or waited > NEWTON_COST * len(free) ** 3 + 1e7
        if not (is_due and 1 < len(free) <= MOST_NEWTON_SIZE):
            return False
        self._work_at_newton, low, high = self._work, dual.low[free], dual.high[free]
        least, most, before = low - beta[free], high - beta[free], g[free]
        change = free_set.step(cache.square(free), before, least, most, dual.groups[free])
        if change is None:
            return False
        inside = np.clip(beta[free] + change, low, high)
        beta[free] = np.where(change == least, low, np.where(change == most, high, inside))
        cache.subtract(free, change, g, np.zeros(len(free), dtype=bool))
        self.value += float(change @ (before + g[free])) / 2
        return True

    def _improve(
        self, cache: KernelCache, chosen: Array, dual: Dual, beta: Array, g: Array, violation: float
    ) -> bool:
        """SMO within one working set. Updates β and g in place, and returns whether they moved."""
        new, local, part = beta[chosen], g[chosen], dual[chosen]
        tolerance = violation * (0.1 if len(chosen) < len(g) else 0.01)
        budget = int(min(20 * working_set.SIZE, self.monitor.max_iter - self.monitor.iterations))
        steps = smo.improve(cache.square(chosen), part, new, local, tolerance, budget)
        self.monitor.iterations += steps
        self._work += PAIR_COST * steps * (len(chosen) + 50)
        change = new - beta[chosen]
        self.value += float(change @ (g[chosen] + local)) / 2
        beta[chosen], moved = new, change != 0
        cache.subtract(chosen[moved], change[moved], g, ~part.is_free(new)[moved])
        return bool(moved.any())

    @property
    def noise(self) -> float:
        """A generous guess at the rounding error in g."""
        return self._noise(self.beta, self._margin) + self._blur

    def _noise(self, beta: Array, linear: float) -> float:
        amplified = self.evaluator.amplification
        root = np.sqrt(self.diagonal)
        return 2.0**-52 * amplified * (linear + root.max() * float(np.linalg.norm(beta * root)))

    def _times(self, rows: Array, beta: Array) -> Array:
        moved = np.flatnonzero(beta)
        vectors, out = self.points[moved], np.zeros(len(rows))
        for part in slices(len(rows), ROWS_BETWEEN_POLLS):
            out[part] = self.evaluator.times(self.points[rows[part]], vectors, beta[moved])
        return out

    def _sharpen(self, wanted: Array) -> None:
        """Replace these rows' float32 values of g by float64 ones."""
        rows, exact = np.flatnonzero(wanted & self._is_rough), self._exact
        error = self.dual.linear[rows] - self._times(rows, exact.beta) - exact.g[rows]
        exact.g[rows] += error
        self.g[rows] += error
        self._is_rough[rows] = False

    def _leave_single(self, single: KernelEvaluator, points: Matrix, current: Array) -> None:
        """Take g in float64 for the support vectors. Elsewhere only its side of b matters."""
        support, self._is_rough = np.flatnonzero(self.beta), self.beta == 0
        old, linear = self._before_shrinking, self.dual.linear
        moved = np.flatnonzero(self.beta != old.beta)
        vectors, change = points[moved], (self.beta - old.beta)[moved].astype(np.float32)
        stale = np.setdiff1d(np.flatnonzero(self._is_rough), current, assume_unique=True)
        for part in slices(len(stale), 2 * ROWS_BETWEEN_POLLS):
            rows = stale[part]
            self.g[rows] = old.g[rows] - single.times(points[rows], vectors, change)
        own = self.evaluator.times_self(self.points[support], self.beta[support])
        self.g[support] = linear[support] - own
        self.value = float(self.beta @ (linear + self.g)) / 2
        self._exact = self._snapshot()
        self._roughness = 100 * SINGLE_NOISE * self.noise
        residuals = self.dual.optimality(self.beta, self.g).residuals
        self._sharpen(self._room(residuals) <= 2 * self._roughness)

    def _room(self, residuals: Array) -> Array:
        """How far the g of a row at a bound may move before it adds to the gap."""
        return np.where(self.beta < self.dual.high, -residuals, residuals)

    def _refresh(self, followed: Array | None = None) -> None:
        """Bring g up to date, for every row whose place in the gap may have changed.

        The `followed` rows are so already, and the others are done in float64.
        By Cauchy-Schwarz, no g moves by more than √(K_ii·ΔᵀKΔ).
        """
        old, groups = self._exact, self.dual.groups
        change = self.beta - old.beta
        moved, stale = change != 0, change == 0
        self._sharpen(moved)
        latest, self.g = self.g, old.g.copy()
        if followed is None:
            points = self.points[np.flatnonzero(moved)]
            self.g[moved] -= self.evaluator.times_self(points, change[moved])
        else:
            known, dropped = moved & followed, np.flatnonzero(moved & ~followed)
            self.g[known] = latest[known]
            self.g[dropped] -= self._times(dropped, change)
        self.value = old.value + float(change @ (old.g + self.g)) / 2
        drift = np.sqrt(self.diagonal * abs(change @ (old.g - self.g))) + self.noise
        free = self.dual.is_free(self.beta)
        counts = np.bincount(groups, free & moved)
        is_lazy = (old.beta != self.dual.start).any() and counts.all()
        is_lazy &= self.evaluator.kernel.is_semidefinite
        if is_lazy:
            intercepts = np.bincount(groups, self.g * (free & moved)) / counts
            room = self._room(self.g - intercepts[groups])
            stale &= free | (
                room <= 2 * drift + 1e-3 * self._margin + self._roughness * self._is_rough
            )
        self._sharpen(stale)
        self.g[stale] -= self._times(np.flatnonzero(stale), change)
        if not is_lazy:
            self._exact = self._snapshot()

    def _solution(self) -> DualSolution:
        dual, beta, kkt = self.dual, self.beta, self.dual.optimality(self.beta, self.g)
        gap, padded = (dual.gap(beta, kkt.residuals, self.value, pad) for pad in (0.0, self.noise))
        gain = float(dual.linear @ beta)
        square, worst = 2 * (gain - self.value), float((dual.linear * kkt.residuals).max())
        # The least margin should be 1, whatever the gap.
        if dual.is_hard and self.noise < worst < 0.5:
            t = 1 / (1 - worst)
            loss = self.value - (t * gain - t * t * square / 2)
            intercepts = kkt.intercepts._replace(value=t * kkt.intercepts.value)
            bounds = self.value - loss, gap + loss, padded + loss
            return DualSolution(t * beta, intercepts, *bounds, t * t * square)
        return DualSolution(beta.copy(), kkt.intercepts, self.value, gap, padded, square)

    def _suits_single(self) -> bool:
        kernel = self.evaluator.kernel
        error = 1e-7 * (1 + self.evaluator.exponent_size) * self.diagonal.max()
        is_builtin = kernel.function is None and kernel.name != "precomputed"
        return is_builtin and self.n > LEAST_ROWS_IN_SINGLE and error * self.dual.high.max() < 1e-3

    def _near_rows(self) -> Array:
        if not self.shrinking or self.n <= working_set.SIZE:
            return np.arange(self.n)
        kkt = self.dual.optimality(self.beta, self.g)
        window = 2 * max(kkt.violation, 0.0)
        return self.dual.near(self.beta, kkt.residuals, kkt.top + window, kkt.bottom - window)

    def _approach(self, target: float, rescue: Rescue) -> None:
        """Converge on float32 kernel values, then again on what float64 shows is left.

        The second change is small, and so is the error that float32 makes in it.
        """
        single = replace(self.evaluator, dtype=np.float32)
        points, rows = single.prepare(self.X), np.arange(self.n)
        cache = KernelCache(single, points, self.cache_bytes)
        current = self._converge(cache, rows, max(0.2 * target, 1e-7), rescue, SINGLE_NOISE)
        self._leave_single(single, points, current)
        if self._solution().gap <= target * abs(self.value) or self.monitor.limit:
            return
        rows = self._near_rows()
        if np.isin(rows, current).all():
            cache.keep(np.isin(current, rows))
        else:
            del cache
            cache = KernelCache(single, points[rows], self.cache_bytes)
        followed = np.zeros(self.n, dtype=bool)
        followed[self._converge(cache, rows, max(0.5 * target, 1e-9), rescue)] = True
        change = self.beta - self._exact.beta
        blur = 4 * SINGLE_NOISE * self._noise(change, 0.0)
        widths = (self.dual.high - self.dual.low)[change != 0].sum()
        is_negligible = blur * widths < 0.4 * target * abs(self.value)
        self._blur = blur if is_negligible else 0.0
        self._refresh(followed if is_negligible else None)

    def solve(self, target: float, rescue: Rescue) -> DualSolution:
        if self._suits_single():
            self._approach(target, rescue)
        best, stalls = self._solution(), 0
        while stalls < 3 and not self.monitor.limit and self.value < self.ceiling:
            if best.dual and best.gap <= target * abs(best.dual):
                break
            rows = self._near_rows()
            points = self.points if len(rows) == self.n else self.points[rows]
            cache = KernelCache(self.evaluator, points, self.cache_bytes)
            self._converge(cache, rows, 0.5 * target, rescue)
            del cache
            self._refresh()
            latest = self._solution()
            has_risen = latest.dual > best.dual + 1e-7 * abs(best.dual)
            stalls += not (latest.gap < 0.7 * best.gap or has_risen)
            if latest.gap <= best.gap or has_risen:
                best = latest
            if self._is_rescued and latest.gap <= max(latest.padded_gap / 2, 1e-11 * latest.dual):
                break
            if self._is_rescued:  # Pairs would only crawl again.
                stalls += 1
        return best
