"""The kernel SVM's dual, by sequential minimal optimisation.

    maximise  D(β) = y·β − βᵀKβ/2   subject to   low ≤ β ≤ high,   Σβ = 0

where β = yα. With g = y − Kβ and an intercept b, the duality gap is Σ (bound − β)(g − b),
taking for each row the bound towards which g − b points.

Pairs are chosen as in Fan, Chen and Lin (JMLR 2005), inside working sets whose kernel rows
come from matrix products, as in Wen et al. (JMLR 2018). A first phase may use float32
kernel values; the gap is always taken from float64 ones.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from separatrix.certificate import Array, Matrix, relative_gap
from separatrix.loops.smo import solve_pairs
from separatrix.models.kernel import KernelEvaluator
from separatrix.solvers.kernel_cache import KernelCache
from separatrix.solvers.monitor import Monitor

WORKING_SET = 512
SINGLE_ABOVE = 2_000  # Rows.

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

    def interval(self, beta: Array, g: Array) -> tuple[float, float]:
        """At the optimum, the least and the greatest optimal intercept."""
        return (
            float(np.max(g, where=beta < self.high, initial=-np.inf)),
            float(np.min(g, where=beta > self.low, initial=np.inf)),
        )

    def intercept(self, beta: Array, g: Array) -> float:
        free = (beta > self.low) & (beta < self.high)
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


def _working_set(box: Box, beta: Array, g: Array, previous: Array) -> Array:
    """The worst violators on each side, and the free part of the last set, against zigzag."""
    if len(g) <= WORKING_SET + WORKING_SET // 4:
        return np.arange(len(g))
    kept = previous[(beta[previous] > box.low[previous]) & (beta[previous] < box.high[previous])]
    chosen = kept[-WORKING_SET // 2 :]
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
        self.diagonal = abs(evaluator.diagonal(self.points))
        self.beta, self.g, self.dual = np.zeros(len(y)), y.copy(), 0.0
        self._exact = (self.beta.copy(), self.g.copy(), 0.0)  # The last state with all g fresh.
        self._work, self._next_rescue = 0.0, 2e7 + 30.0 * len(y) * WORKING_SET
        self._is_rescued = False
        # Past this dual value, a hard margin is thinner than the kernel's rounding.
        self.ceiling = 1e13 / max(self.diagonal.max(), 1e-300) if box.is_hard else np.inf

    def _converge(self, cache: KernelCache, active: Array, target: float, rescue: Rescue) -> None:
        """Optimise the active rows, dropping those that look settled, until their gap is small."""
        box, beta, g = self.box[active], self.beta[active], self.g[active]
        chosen = np.zeros(0, dtype=int)
        best, waited = np.inf, 0
        while not self.monitor.limit and self.dual < self.ceiling:
            top, bottom = box.interval(beta, g)
            gap = box.gap(beta, g, self.dual)
            self.monitor.report(relative_gap(abs(self.dual) + gap, abs(self.dual)))
            best, waited = (gap, 0) if gap < 0.9 * best else (best, waited + 1)
            is_noise = top - bottom < 1e-15 * (1 + abs(top)) or (
                waited > 30 and top - bottom < self.noise
            )
            if gap <= target * abs(self.dual) or is_noise:
                break
            kept = ((beta > box.low) | (g >= bottom)) & ((beta < box.high) | (g <= top))
            if (
                self.shrinking
                and len(g) > 2 * WORKING_SET
                and kept.mean() < 0.7
                and top - bottom < 2
            ):
                self.beta[active] = beta
                cache.keep(kept)
                chosen = (np.cumsum(kept) - 1)[chosen[kept[chosen]]]
                active, box, beta, g = active[kept], box[kept], beta[kept], g[kept]
            chosen = _working_set(box, beta, g, chosen)
            ordered = np.sort(chosen)
            new, local = beta[ordered], g[ordered]
            tolerance = (top - bottom) * (0.1 if len(chosen) < len(g) else 0.01)
            budget = int(min(20 * WORKING_SET, self.monitor.max_iter - self.monitor.iterations))
            part = box[ordered]
            steps = solve_pairs(
                cache.square(ordered), new, local, part.low, part.high, tolerance, budget
            )
            self.monitor.iterations += steps
            change = new - beta[ordered]
            if not change.any():
                break
            self.dual += float(change @ (g[ordered] + local)) / 2
            beta[ordered] = new
            cache.subtract(ordered[change != 0], change[change != 0], g)
            self._work += (
                50.0 * steps * (len(chosen) + 50) + 8.0 * len(g) * np.count_nonzero(change) + 3e6
            )
            if self._work > self._next_rescue and self._is_rescued:
                break
            if self._work > self._next_rescue:
                self._next_rescue = 3 * self._work
                rescued = rescue(self._work)
                if rescued is not None:
                    self.beta, self._next_rescue, self._is_rescued = rescued, 2 * self._work, True
                    return
        self.beta[active] = beta

    @property
    def noise(self) -> float:
        """A generous guess at the rounding error in g."""
        kernel = self.evaluator.kernel
        amplified = min(self.evaluator.exponent_size, 1e4) + (
            kernel.degree if kernel.name == "poly" else 1
        )
        root = np.sqrt(self.diagonal)
        return 2.0**-52 * amplified * (1 + root.max() * float(np.linalg.norm(self.beta * root)))

    def _refresh(self) -> None:
        """Bring g up to date in float64, for every row whose place in the gap may have changed.

        By Cauchy-Schwarz, no g moves by more than √(K_ii·ΔᵀKΔ).
        """
        old_beta, old_g, old_dual = self._exact
        change = self.beta - old_beta
        moved = np.flatnonzero(change)
        vectors, self.g = self.points[moved], old_g.copy()

        def update(rows: Array) -> None:
            for start in range(0, len(rows), 4096):  # Often enough for Ctrl-C.
                part = rows[start : start + 4096]
                self.g[part] -= self.evaluator.times(self.points[part], vectors, change[moved])

        self.g[moved] -= self.evaluator.times_self(vectors, change[moved])
        self.dual = old_dual + float(change @ (old_g + self.g)) / 2
        drift = np.sqrt(self.diagonal * abs(change @ (old_g - self.g))) + self.noise
        free = (self.beta > self.box.low) & (self.beta < self.box.high)
        stale = change == 0
        is_lazy = old_beta.any() and (free & ~stale).any() and self.evaluator.kernel.is_semidefinite
        if is_lazy:
            b = self.g[free & ~stale].mean()
            room = np.where(self.beta < self.box.high, b - self.g, self.g - b)
            stale &= free | (room <= 2 * drift + 1e-3)
        update(np.flatnonzero(stale))
        if not is_lazy:
            self._exact = (self.beta.copy(), self.g.copy(), self.dual)

    def _solution(self) -> Solution:
        box, beta, g = self.box, self.beta, self.g
        gap, padded = (box.gap(beta, g, self.dual, pad) for pad in (0.0, self.noise))
        square = 2 * (float(self.y @ beta) - self.dual)
        intercept, interval = box.intercept(beta, g), box.interval(beta, g)
        return Solution(beta.copy(), intercept, interval, self.dual, gap, padded, square)

    def _suits_single(self) -> bool:
        kernel = self.evaluator.kernel
        error = 1e-7 * (1 + self.evaluator.exponent_size) * self.diagonal.max()
        is_builtin = kernel.function is None and kernel.name != "precomputed"
        return is_builtin and len(self.y) > SINGLE_ABOVE and error * self.box.high.max() < 1e-3

    def solve(self, target: float, rescue: Rescue) -> Solution:
        everything = np.arange(len(self.y))
        if self._suits_single():
            single = replace(self.evaluator, dtype=np.float32)
            cache = KernelCache(single, single.prepare(self.X), self.cache_bytes)
            self._converge(cache, everything, max(0.2 * target, 1e-7), rescue)
            del cache
            self._refresh()
        best, stalls = self._solution(), 0
        while stalls < 3 and not self.monitor.limit and self.dual < self.ceiling:
            if best.dual and best.gap <= target * abs(best.dual):
                break
            top, bottom = self.box.interval(self.beta, self.g)
            window = (
                2 * (top - bottom) if self.shrinking and len(self.y) > 2 * WORKING_SET else np.inf
            )
            near = (self.beta > self.box.low) | (self.g >= bottom - window)
            near &= (self.beta < self.box.high) | (self.g <= top + window)
            points = self.points if near.all() else self.points[everything[near]]
            self._converge(
                KernelCache(self.evaluator, points, self.cache_bytes),
                everything[near],
                0.5 * target,
                rescue,
            )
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
