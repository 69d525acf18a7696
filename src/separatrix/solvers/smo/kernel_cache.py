"""Rows of the kernel matrix over the active points, least recently used first out."""

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.threads import parallel_map, slices, thread_count
from separatrix.models.kernel import TILE_ENTRIES, KernelEvaluator
from separatrix.native import kernel_rows

MIN_ROWS = 16
CHEAP_WIDTH = 250


class KernelCache:
    def __init__(self, evaluator: KernelEvaluator, points: Matrix, size_bytes: float) -> None:
        self._evaluator, self._points = evaluator, points
        n = points.shape[0]
        entries = int(size_bytes / np.dtype(evaluator.dtype).itemsize)
        self._flat = np.empty(min(max(entries, MIN_ROWS * n), n * n), evaluator.dtype)
        self._clock = 0
        self.is_costly = evaluator.cost_of(points) > CHEAP_WIDTH
        self._lay_out(np.zeros(0, dtype=int), np.zeros(0, dtype=int))

    def _lay_out(self, owners: Array, ages: Array) -> None:
        n = self._points.shape[0]
        capacity = min(len(self._flat) // n, n)
        self._rows = self._flat[: capacity * n].reshape(capacity, n)
        self._owner, self._used_at = np.full((2, capacity), -1)
        self._owner[: len(owners)], self._used_at[: len(owners)] = owners, ages
        self._slot = np.full(n, -1)
        self._slot[owners] = np.arange(len(owners))

    def keep(self, kept: Array) -> None:
        """Forget all points but those marked."""
        slots = np.flatnonzero((self._owner >= 0) & kept[self._owner])
        kernel_rows.compress(self._rows, slots, np.flatnonzero(kept))
        self._points = self._points[np.flatnonzero(kept)]
        self._lay_out((np.cumsum(kept) - 1)[self._owner[slots]], self._used_at[slots])

    def _columns(self, rows: int) -> list[slice]:
        n = len(self._slot)
        return slices(n, min(TILE_ENTRIES // rows, max(-(-n // thread_count()), 256)))

    @property
    def capacity(self) -> int:
        return len(self._rows)

    def _fetch(self, wanted: Array) -> Array:
        self._clock += 1
        missing = wanted[self._slot[wanted] < 0]
        self._used_at[self._slot[np.setdiff1d(wanted, missing, assume_unique=True)]] = self._clock
        if len(missing):
            slots = np.argsort(self._used_at, kind="stable")[: len(missing)]
            evicted = self._owner[slots]
            self._slot[evicted[evicted >= 0]] = -1
            self._owner[slots], self._slot[missing] = missing, slots
            self._used_at[slots] = self._clock
            left = self._evaluator.as_left(self._points[missing])

            def fill(part: slice) -> None:
                self._rows[slots, part] = self._evaluator.tile(left, self._points[part])

            parallel_map(fill, self._columns(len(missing)))
        return self._slot[wanted]

    def square(self, chosen: Array) -> Array:
        """K among the chosen points. It makes no whole row: most of them may not move."""
        is_held = self._slot[chosen] >= 0
        held, absent = np.flatnonzero(is_held), np.flatnonzero(~is_held)
        out = np.empty((len(chosen), len(chosen)), self._rows.dtype)

        def parts(count: int) -> list[slice]:
            return slices(count, max(-(-count // thread_count()), 128))

        def copy(part: slice) -> None:
            kernel_rows.gather(
                self._rows, self._slot[chosen[held[part]]], chosen, held[part], absent, out
            )

        def make(part: slice) -> None:
            values = self._evaluator.tile(self._evaluator.as_left(points[part]), points)
            kernel_rows.place(np.ascontiguousarray(values, out.dtype), absent[part], absent, out)

        parallel_map(copy, parts(len(held)))
        if len(absent):
            points = self._points[chosen[absent]]
            parallel_map(make, parts(len(absent)))
        return out

    def subtract(self, chosen: Array, weights: Array, g: Array, is_settled: Array) -> None:
        """g −= K[:, chosen]·weights.

        A cheap row whose multiplier went straight to a bound is seldom wanted again, and
        fresh memory for it would cost as much as making it.
        """
        passes = is_settled & (self._slot[chosen] < 0) & (not self.is_costly)
        if passes.any():
            left = self._evaluator.as_left(self._points[chosen[passes]])
            factors = weights[passes].astype(self._evaluator.dtype)

            def apply_once(part: slice) -> None:
                g[part] -= factors @ self._evaluator.tile(left, self._points[part])

            parallel_map(apply_once, self._columns(len(factors)))
            chosen, weights = chosen[~passes], weights[~passes]
        for batch in slices(len(chosen), len(self._rows)):
            slots = self._fetch(chosen[batch])

            def apply(part: slice, slots: Array = slots, batch: slice = batch) -> None:
                kernel_rows.subtract_rows(self._rows, slots, weights[batch], part.start, g[part])

            parallel_map(apply, slices(len(g), max(-(-len(g) // thread_count()), 1500)))
