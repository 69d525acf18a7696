"""Rows of the kernel matrix over the active points, least recently used first out."""

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.threads import parallel_map, slices, thread_count
from separatrix.loops import smo as loops
from separatrix.models.kernel import TILE_ENTRIES, KernelEvaluator

MIN_ROWS = 16


class KernelCache:
    def __init__(self, evaluator: KernelEvaluator, points: Matrix, size_bytes: float) -> None:
        self._evaluator, self._points = evaluator, points
        n = points.shape[0]
        entries = int(size_bytes / np.dtype(evaluator.dtype).itemsize)
        self._flat = np.empty(min(max(entries, MIN_ROWS * n), n * n), evaluator.dtype)
        self._clock = 0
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
        loops.compress(self._flat, len(kept), slots, np.flatnonzero(kept))
        self._points = self._points[np.flatnonzero(kept)]
        self._lay_out((np.cumsum(kept) - 1)[self._owner[slots]], self._used_at[slots])

    def _fetch(self, wanted: Array) -> Array:
        self._clock += 1
        missing = wanted[self._slot[wanted] < 0]
        self._used_at[self._slot[np.setdiff1d(wanted, missing, assume_unique=True)]] = self._clock
        if len(missing):
            slots = np.argsort(self._used_at, kind="stable")[: len(missing)]
            evicted = self._owner[slots]
            self._slot[evicted[evicted >= 0]] = -1
            self._owner[slots], self._slot[missing], self._used_at[slots] = (
                missing,
                slots,
                self._clock,
            )
            left, n = self._evaluator.as_left(self._points[missing]), len(self._slot)

            def fill(part: slice) -> None:
                self._rows[slots, part] = self._evaluator.tile(left, self._points[part])

            step = min(TILE_ENTRIES // len(missing), max(-(-n // thread_count()), 256))
            parallel_map(fill, slices(n, step))
        return self._slot[wanted]

    def square(self, chosen: Array) -> Array:
        """K among the chosen points. Whole rows are made only if most exist already."""
        if len(chosen) <= len(self._rows) and (self._slot[chosen] >= 0).mean() > 0.8:
            return loops.gather_square(self._rows, self._fetch(chosen), chosen)
        points = self._points[chosen]
        left = self._evaluator.as_left(points)
        parts = slices(len(chosen), max(-(-len(chosen) // thread_count()), 128))
        return np.vstack(parallel_map(lambda p: self._evaluator.tile(left[p], points), parts))

    def subtract(self, chosen: Array, weights: Array, g: Array) -> None:
        """g −= K[:, chosen]·weights."""
        for batch in slices(len(chosen), len(self._rows)):
            slots = self._fetch(chosen[batch])

            def apply(part: slice, slots: Array = slots, batch: slice = batch) -> None:
                loops.subtract_rows(self._rows, slots, weights[batch], part.start, g[part])

            parallel_map(apply, slices(len(g), max(-(-len(g) // thread_count()), 1500)))
