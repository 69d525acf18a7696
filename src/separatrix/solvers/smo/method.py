"""The kernel SVM's dual, by sequential minimal optimisation.

    maximise  D(β) = y·β − βᵀKβ/2   subject to   low ≤ β ≤ high,   Σβ = 0

where β = yα. With g = y − Kβ and an intercept b, the duality gap is Σ (bound − β)(g − b),
taking for each row the bound towards which g − b points.

Pairs are chosen as in Fan, Chen and Lin (JMLR 2005), inside working sets whose kernel rows
come from matrix products, as in Wen et al. (JMLR 2018). A first phase may use float32
kernel values. The gap comes from float64 ones, but for a last correction so small that its
rounding can be counted in.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from separatrix.certificate import Array, Matrix, relative_gap
from separatrix.data.arrays import is_sparse
from separatrix.data.threads import slices
from separatrix.models.kernel import KernelEvaluator
from separatrix.native import core
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.smo import free_set
from separatrix.solvers.smo.kernel_cache import KernelCache

WORKING_SET = 1536
PLAIN_VIOLATION = 0.1
SINGLE_ABOVE = 2_000  # Rows.
SINGLE_NOISE = 2.0**29  # float32's rounding over float64's.
MAX_NEWTON_SIZE = 3_000
NEWTON_COST = 0.15  # Of a step on n rows, over n³, in the units that count the pairs' work.
# Of the largest multiplier. Keeping Σβ = 0 leaves one up to this far from a bound that it is on.
ON_BOUND = 1e-11
CRAWL = 25  # Pair steps for each row. Healthy runs take up to ten.

# Given the work done so far, in multiplications: β from another method, or None to go on.
Rescue = Callable[[float], Array | None]


@dataclass(frozen=True)
class Box:
    low: Array
    high: Array

    def __getitem__(self, rows: Array) -> "Box":
        return Box(self.low[rows], self.high[rows])

    @property
    def is_hard(self) -> bool:
        return bool(np.isinf(self.high[0] - self.low[0]))

    def _can_move(self, beta: Array) -> tuple[Array, Array]:
        """Which multipliers can rise, and which can fall, by more than rounding."""
        rounding = np.minimum(ON_BOUND * abs(beta).max(), (self.high - self.low) / 4)
        return self.high - beta > rounding, beta - self.low > rounding

    def interval(self, beta: Array, g: Array) -> tuple[float, float]:
        """At the optimum, the least and the greatest optimal intercept."""
        can_rise, can_fall = self._can_move(beta)
        return (
            float(np.max(g, where=can_rise, initial=-np.inf)),
            float(np.min(g, where=can_fall, initial=np.inf)),
        )

    def is_near(self, beta: Array, g: Array, top: float, bottom: float) -> Array:
        """The rows that some intercept in [bottom, top] would move."""
        return ((beta > self.low) | (g >= bottom)) & ((beta < self.high) | (g <= top))

    def intercept(self, beta: Array, g: Array) -> float:
        free = np.logical_and(*self._can_move(beta))
        if free.any():
            return float(g[free].mean())
        return float(np.mean([end for end in self.interval(beta, g) if np.isfinite(end)]))

    def gap(self, beta: Array, g: Array, dual: float, pad: float = 0.0) -> float:
        """The duality gap, if each g may be wrong by `pad`."""
        r = g - self.intercept(beta, g)
        if not self.is_hard:
            up, down = (self.high - beta) * (r + pad), (self.low - beta) * (r - pad)
            return float(np.maximum(np.maximum(up, down), 0).sum())
        worst = max(float(np.where(self.high > 0, r, -r).max()) + pad, 0.0)
        half_square = dual - float(beta @ r)
        return half_square / (1 - worst) ** 2 - dual if worst < 1 else np.inf


@dataclass(frozen=True)
class Solution:
    beta: Array
    intercept: float
    interval: tuple[float, float]
    dual: float
    gap: float
    padded_gap: float  # With the rounding of the kernel values counted in.
    square: float  # ‖w‖²


def _working_set(box: Box, beta: Array, g: Array, previous: Array, rng: Any) -> Array:
    """Violators on each side, and the free part of the last set, against zigzag.

    The very worst violators are often neighbours, of which only a few would move. So among
    plain violators the choice is random.
    """
    if len(g) <= WORKING_SET + WORKING_SET // 4:
        return np.arange(len(g))
    kept = previous[(beta[previous] > box.low[previous]) & (beta[previous] < box.high[previous])]
    chosen, g = kept[-WORKING_SET // 2 :], g - box.intercept(beta, g)
    plain = np.flatnonzero(abs(g) > PLAIN_VIOLATION)
    g[plain] = np.sign(g[plain]) * (PLAIN_VIOLATION + rng.random(len(plain)))
    count = (WORKING_SET - len(chosen)) // 2
    for scores in (np.where(beta < box.high, -g, np.inf), np.where(beta > box.low, g, np.inf)):
        scores[chosen] = np.inf
        best = np.argpartition(scores, count)[:count]
        chosen = np.concatenate([chosen, best[np.isfinite(scores[best])]])
    # Alternate the sides, so that the part kept next time holds both.
    fresh = chosen[min(len(kept), WORKING_SET // 2) :]
    fresh[:] = fresh[np.argsort(np.arange(len(fresh)) % count, kind="stable")[::-1]]
    return chosen


class Smo:
    def __init__(
        self,
        evaluator: KernelEvaluator,
        X: Matrix,
        y: Array,
        box: Box,
        cache_bytes: float,
        shrinking: bool,
        monitor: Monitor,
    ) -> None:
        self.evaluator, self.X, self.y, self.box = evaluator, X, y, box
        self.cache_bytes, self.shrinking, self.monitor = cache_bytes, shrinking, monitor
        self.points = evaluator.prepare(X)
        if is_sparse(X) and not is_sparse(self.points):  # Dense copies come out of the cache.
            self.cache_bytes = max(cache_bytes - 2 * self.points.nbytes, cache_bytes / 4)
        self.diagonal = abs(evaluator.diagonal(self.points))
        self.beta, self.g, self.dual = np.zeros(len(y)), y.copy(), 0.0
        self._exact = (self.beta.copy(), self.g.copy(), 0.0)  # The last state with all g fresh.
        self._work, self._next_rescue = 0.0, 2e7 + 50.0 * CRAWL * len(y) * min(len(y), WORKING_SET)
        self._work_at_newton = 0.0
        self._blur = 0.0  # What float32 may have left in the support vectors' g.
        self._is_rescued, self._rng = False, np.random.default_rng(0)
        self._is_rough = np.zeros(len(y), dtype=bool)  # Whose g there came from float32.
        self._roughness, self._before_shrinking = 0.0, (self.beta.copy(), self.g.copy())
        # Past this dual value, a hard margin is thinner than the kernel's rounding.
        ceiling = 1e13 / max(float(self.diagonal.max()), 1e-300) if self.diagonal.any() else 0.0
        self.ceiling = ceiling if box.is_hard else np.inf

    def _converge(
        self, cache: KernelCache, active: Array, target: float, rescue: Rescue, blur: float = 1.0
    ) -> Array:
        """Optimise the active rows until their gap is small. Returns those never dropped.

        The rounding in g is `blur` times float64's.
        """
        box, beta, g = self.box[active], self.beta[active], self.g[active]
        chosen = np.zeros(0, dtype=int)
        best, waited, gap = np.inf, 0, np.inf
        # Dropped rows must be made up for later, which costly ones would not repay.
        shrinks = self.shrinking and not (cache.is_costly and cache.holds_all and len(g) < 30_000)
        while not self.monitor.limit and self.dual < self.ceiling:
            top, bottom = box.interval(beta, g)
            previous, gap, spread = gap, box.gap(beta, g, self.dual), top - bottom
            self.monitor.report(relative_gap(abs(self.dual) + gap, abs(self.dual)))
            best, waited = (gap, 0) if gap < 0.9 * best else (best, waited + 1)
            is_noise = spread < 1e-15 * (1 + abs(top)) or (waited > 30 and spread < self.noise)
            # Stop where rounding would mislead.
            if gap < 1e-3 * abs(self.dual) and not box.is_hard:
                self.beta[active], free = beta, (beta > box.low) & (beta < box.high)
                is_noise |= gap < 0.02 * (box.high - box.low)[free].sum() * blur * self.noise
            if gap <= target * abs(self.dual) or is_noise:
                break
            is_close, has_leapt = gap < 0.03 * abs(self.dual), gap < 0.1 * previous
            if is_close and self._take_newton_step(cache, box, beta, g, spread, has_leapt):
                continue
            kept = box.is_near(beta, g, top, bottom)
            if shrinks and len(g) > 1.5 * WORKING_SET and kept.mean() < 0.6 and spread < 1:
                self.beta[active] = beta
                if len(active) == len(self.y):
                    self._before_shrinking = (beta.copy(), g.copy())
                cache.keep(kept)
                chosen = (np.cumsum(kept) - 1)[chosen[kept[chosen]]]
                active, box, beta, g = active[kept], box[kept], beta[kept], g[kept]
            chosen = _working_set(box, beta, g, chosen, self._rng)
            if not self._improve(cache, np.sort(chosen), box, beta, g, spread):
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
        self, cache: KernelCache, whole: Box, beta: Array, g: Array, spread: float, has_leapt: bool
    ) -> bool:
        """Solve for the rows that are free or nearly so, once pairs have cost as much as that will.

        A step that cut the gap tenfold earns another at once.
        """
        b = whole.intercept(beta, g)
        free = np.flatnonzero(whole.is_near(beta, g, b + 0.1 * spread, b - 0.1 * spread))
        waited = self._work - self._work_at_newton
        is_due = (has_leapt and not waited) or waited > NEWTON_COST * len(free) ** 3 + 1e7
        if not (is_due and 1 < len(free) <= MAX_NEWTON_SIZE):
            return False
        self._work_at_newton, box = self._work, whole[free]
        least, most, before = box.low - beta[free], box.high - beta[free], g[free]
        change = free_set.step(cache.square(free), before, least, most)
        if change is None:
            return False
        inside = np.clip(beta[free] + change, box.low, box.high)
        beta[free] = np.where(change == least, box.low, np.where(change == most, box.high, inside))
        cache.subtract(free, change, g, np.zeros(len(free), dtype=bool))
        self.dual += float(change @ (before + g[free])) / 2
        return True

    def _improve(
        self, cache: KernelCache, chosen: Array, box: Box, beta: Array, g: Array, spread: float
    ) -> bool:
        """Optimise pairs within one working set, and update β and g in place."""
        new, local, part = beta[chosen], g[chosen], box[chosen]
        tolerance = spread * (0.1 if len(chosen) < len(g) else 0.01)
        budget = int(min(20 * WORKING_SET, self.monitor.max_iter - self.monitor.iterations))
        steps = core.solve_pairs(
            cache.square(chosen), new, local, part.low, part.high, tolerance, budget
        )
        self.monitor.iterations += steps
        self._work += 50.0 * steps * (len(chosen) + 50)
        change = new - beta[chosen]
        self.dual += float(change @ (g[chosen] + local)) / 2
        beta[chosen], moved = new, change != 0
        is_settled = (new == part.low) | (new == part.high)
        cache.subtract(chosen[moved], change[moved], g, is_settled[moved])
        return bool(moved.any())

    @property
    def noise(self) -> float:
        """A generous guess at the rounding error in g."""
        return self._noise(self.beta, 1.0) + self._blur

    def _noise(self, beta: Array, label: float) -> float:
        amplified = self.evaluator.amplification
        root = np.sqrt(self.diagonal)
        return 2.0**-52 * amplified * (label + root.max() * float(np.linalg.norm(beta * root)))

    def _times(self, rows: Array, beta: Array) -> Array:
        moved = np.flatnonzero(beta)
        vectors, out = self.points[moved], np.zeros(len(rows))
        for part in slices(len(rows), 4096):  # Often enough for Ctrl-C.
            out[part] = self.evaluator.times(self.points[rows[part]], vectors, beta[moved])
        return out

    def _sharpen(self, wanted: Array) -> None:
        """Replace these rows' float32 values of g by float64 ones."""
        rows, (beta, g, _) = np.flatnonzero(wanted & self._is_rough), self._exact
        error = self.y[rows] - self._times(rows, beta) - g[rows]
        g[rows] += error
        self.g[rows] += error
        self._is_rough[rows] = False

    def _leave_single(self, single: KernelEvaluator, points: Matrix, current: Array) -> None:
        """Take g in float64 for the support vectors. Elsewhere only its side of b matters."""
        support, self._is_rough = np.flatnonzero(self.beta), self.beta == 0
        (old_beta, old_g), coef = self._before_shrinking, self.beta[support]
        moved = np.flatnonzero(self.beta != old_beta)
        vectors, change = points[moved], (self.beta - old_beta)[moved].astype(np.float32)
        stale = np.setdiff1d(np.flatnonzero(self._is_rough), current, assume_unique=True)
        for part in slices(len(stale), 8192):
            rows = stale[part]
            self.g[rows] = old_g[rows] - single.times(points[rows], vectors, change)
        self.g[support] = self.y[support] - self.evaluator.times_self(self.points[support], coef)
        self.dual = float(self.beta @ (self.y + self.g)) / 2
        self._exact = (self.beta.copy(), self.g.copy(), self.dual)
        self._roughness = 100 * SINGLE_NOISE * self.noise
        self._sharpen(self._room(self.box.intercept(self.beta, self.g)) <= 2 * self._roughness)

    def _room(self, b: float) -> Array:
        """How far the g of a row at a bound may move before it adds to the gap."""
        return np.where(self.beta < self.box.high, b - self.g, self.g - b)

    def _refresh(self, followed: Array | None = None) -> None:
        """Bring g up to date, for every row whose place in the gap may have changed.

        The `followed` rows are so already, and the others are done in float64.
        By Cauchy-Schwarz, no g moves by more than √(K_ii·ΔᵀKΔ).
        """
        old_beta, old_g, old_dual = self._exact
        change = self.beta - old_beta
        moved, stale = change != 0, change == 0
        self._sharpen(moved)
        latest, self.g = self.g, old_g.copy()
        if followed is None:
            points = self.points[np.flatnonzero(moved)]
            self.g[moved] -= self.evaluator.times_self(points, change[moved])
        else:
            known, dropped = moved & followed, np.flatnonzero(moved & ~followed)
            self.g[known] = latest[known]
            self.g[dropped] -= self._times(dropped, change)
        self.dual = old_dual + float(change @ (old_g + self.g)) / 2
        drift = np.sqrt(self.diagonal * abs(change @ (old_g - self.g))) + self.noise
        free = (self.beta > self.box.low) & (self.beta < self.box.high)
        is_lazy = old_beta.any() and (free & moved).any() and self.evaluator.kernel.is_semidefinite
        if is_lazy:
            room = self._room(self.g[free & moved].mean())
            stale &= free | (room <= 2 * drift + 1e-3 + self._roughness * self._is_rough)
        self._sharpen(stale)
        self.g[stale] -= self._times(np.flatnonzero(stale), change)
        if not is_lazy:
            self._exact = (self.beta.copy(), self.g.copy(), self.dual)

    def _solution(self) -> Solution:
        box, beta, g = self.box, self.beta, self.g
        gap, padded = (box.gap(beta, g, self.dual, pad) for pad in (0.0, self.noise))
        square = 2 * (float(self.y @ beta) - self.dual)
        intercept, interval = box.intercept(beta, g), box.interval(beta, g)
        worst = float((self.y * (g - intercept)).max())
        # The least margin should be 1, whatever the gap.
        if box.is_hard and self.noise < worst < 0.5:
            t = 1 / (1 - worst)
            loss = self.dual - (t * float(self.y @ beta) - t * t * square / 2)
            bounds = self.dual - loss, gap + loss, padded + loss
            return Solution(t * beta, t * intercept, interval, *bounds, t * t * square)
        return Solution(beta.copy(), intercept, interval, self.dual, gap, padded, square)

    def _suits_single(self) -> bool:
        kernel = self.evaluator.kernel
        error = 1e-7 * (1 + self.evaluator.exponent_size) * self.diagonal.max()
        is_builtin = kernel.function is None and kernel.name != "precomputed"
        return is_builtin and len(self.y) > SINGLE_ABOVE and error * self.box.high.max() < 1e-3

    def _near_rows(self) -> Array:
        top, bottom = self.box.interval(self.beta, self.g)
        window = 2 * (top - bottom) if self.shrinking and len(self.y) > WORKING_SET else np.inf
        return np.flatnonzero(self.box.is_near(self.beta, self.g, top + window, bottom - window))

    def _approach(self, target: float, rescue: Rescue) -> None:
        """Converge on float32 kernel values, then again on what float64 shows is left.

        The second change is small, and so is the error that float32 makes in it.
        """
        single = replace(self.evaluator, dtype=np.float32)
        points, rows = single.prepare(self.X), np.arange(len(self.y))
        cache = KernelCache(single, points, self.cache_bytes)
        current = self._converge(cache, rows, max(0.2 * target, 1e-7), rescue, SINGLE_NOISE)
        self._leave_single(single, points, current)
        if self._solution().gap > target * abs(self.dual) and not self.monitor.limit:
            rows = self._near_rows()
            if np.isin(rows, current).all():
                cache.keep(np.isin(current, rows))
            else:
                del cache
                cache = KernelCache(single, points[rows], self.cache_bytes)
            followed = np.zeros(len(self.y), dtype=bool)
            followed[self._converge(cache, rows, max(0.5 * target, 1e-9), rescue)] = True
            change = self.beta - self._exact[0]
            blur = 4 * SINGLE_NOISE * self._noise(change, 0.0)
            widths = (self.box.high - self.box.low)[change != 0].sum()
            is_negligible = blur * widths < 0.4 * target * abs(self.dual)
            self._blur = blur if is_negligible else 0.0
            self._refresh(followed if is_negligible else None)

    def solve(self, target: float, rescue: Rescue) -> Solution:
        if self._suits_single():
            self._approach(target, rescue)
        best, stalls = self._solution(), 0
        while stalls < 3 and not self.monitor.limit and self.dual < self.ceiling:
            if best.dual and best.gap <= target * abs(best.dual):
                break
            rows = self._near_rows()
            points = self.points if len(rows) == len(self.y) else self.points[rows]
            cache = KernelCache(self.evaluator, points, self.cache_bytes)
            self._converge(cache, rows, 0.5 * target, rescue)
            del cache
            self._refresh()
            latest = self._solution()
            stalls += not (latest.gap < 0.7 * best.gap or latest.dual > best.dual * (1 + 1e-7))
            if latest.gap <= best.gap or latest.dual > best.dual * (1 + 1e-7):
                best = latest
            if self._is_rescued and latest.gap <= max(latest.padded_gap / 2, 1e-11 * latest.dual):
                break
            if self._is_rescued:  # Pairs would only crawl again.
                stalls += 1
        return best
