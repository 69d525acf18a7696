"""The limits on one fit, and the record of its progress."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from separatrix.certificate import Array, Status

Listener = Callable[[str, float], None]


@dataclass
class Monitor:
    tol: float = 1e-6
    max_iter: float = np.inf
    max_time: float | None = None
    listener: Listener | None = None
    announcer: Callable[[str], None] | None = None
    stage: str = ""
    started: float = field(default_factory=time.perf_counter)
    iterations: int = 0
    _history: list[tuple[float, float]] = field(default_factory=list)

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self.started

    @property
    def out_of_time(self) -> bool:
        return self.max_time is not None and self.elapsed >= self.max_time

    @property
    def limit(self) -> Status | None:
        if self.out_of_time:
            return "time limit"
        return "iteration limit" if self.iterations >= self.max_iter else None

    @property
    def history(self) -> Array:
        return np.array(self._history).reshape(-1, 2)

    def report(self, relative_gap: float) -> None:
        relative_gap = float(np.clip(np.nan_to_num(relative_gap, nan=1.0), 0, 1))
        self._history.append((self.elapsed, relative_gap))
        if self.listener is not None:
            self.listener(self.stage, relative_gap)

    def route(self, name: str) -> None:
        """Say which method is about to run."""
        if self.announcer is not None:
            self.announcer(f"{self.stage}: {name}" if self.stage else name)

    def part(self, stage: str | None = None) -> "Monitor":
        """A monitor for one of several fits: it shares the clock but counts its own steps."""
        return replace(self, iterations=0, stage=self.stage if stage is None else stage)

    def inner(self, tol: float, max_iter: float = np.inf) -> "Monitor":
        """A silent monitor for a subproblem, on the same clock."""
        return Monitor(tol, max_iter, self.max_time, started=self.started)
