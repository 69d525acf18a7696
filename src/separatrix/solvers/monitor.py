"""The limits on one fit, and the record of its progress."""

import time
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field

import numpy as np

from separatrix.certificate import Array, Status
from separatrix.data.threads import is_abandoned

Listener = Callable[[str, float], None]


@dataclass
class Monitor:
    tol: float = 1e-6
    max_iter: float = np.inf
    max_time: float | None = None
    listener: Listener | None = None
    log: Callable[[str], None] | None = None  # Takes the lines of a verbose fit.
    stage: str = ""
    unit: str = "step"  # What each report follows.
    started: float = field(default_factory=time.perf_counter)
    iterations: int = 0
    reports: int = 0  # A compiled solver reports as it goes, but counts its iterations at its end.
    _history: list[tuple[float, float]] = field(default_factory=list)

    @property
    def deadline(self) -> float:
        """On the clock of `time.perf_counter`."""
        allowed = np.inf if self.max_time is None else self.max_time
        return -np.inf if is_abandoned() else self.started + allowed

    @property
    def out_of_time(self) -> bool:
        return time.perf_counter() >= self.deadline

    @property
    def time_left(self) -> float | None:
        """In seconds, or None without a limit."""
        return None if self.max_time is None else max(self.deadline - time.perf_counter(), 0.0)

    def require_time(self) -> None:
        """For a search that has no partial answer."""
        if self.out_of_time:
            raise TimeoutError(
                "Separability was not decided within the time limit. Allow more time."
            )

    @property
    def limit(self) -> Status | None:
        if self.out_of_time:
            return "time limit"
        return "iteration limit" if self.iterations >= self.max_iter else None

    @property
    def history(self) -> Array:
        return np.array(self._history).reshape(-1, 2)

    def report(self, relative_gap: float) -> None:
        self.record([(time.perf_counter(), relative_gap)])

    def record(self, reports: list[tuple[float, float]]) -> None:
        """Each is a time on the clock and a relative gap."""
        for moment, gap in reports:
            gap = max(gap, 0.0) if gap < 1 else 1.0
            self._history.append((moment - self.started, gap))
            if self.listener is not None:
                self.listener(self.stage, gap)
            if self.log is not None:
                progress = f"{self.unit} {self.reports}, {moment - self.started:.3f} s"
                self.log(self._staged(f"{progress}, relative gap {gap:.2e}"))
            self.reports += 1

    def _staged(self, text: str) -> str:
        return f"{self.stage}: {text}" if self.stage else text

    def route(self, name: str) -> None:
        """Say which method is about to run."""
        if self.log is not None:
            self.log(f"route: {self._staged(name)}")

    def say(self, text: str) -> None:
        """Log progress that has no gap."""
        if self.log is not None:
            self.log(self._staged(f"{time.perf_counter() - self.started:.3f} s, {text}"))

    def part(self, stage: str | None = None) -> "Monitor":
        """A monitor for one of several fits: it shares the clock but counts its own steps."""
        part = copy(self)
        part.iterations = part.reports = 0
        part.stage = self.stage if stage is None else stage
        return part

    def inner(self, tol: float, max_iter: float = np.inf) -> "Monitor":
        """A silent monitor for a subproblem, on the same clock."""
        return Monitor(tol, max_iter, self.max_time, started=self.started)
