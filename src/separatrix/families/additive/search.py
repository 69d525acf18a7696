"""Choosing an additive model: lines, then curves, then pairs, as far as held-out loss falls.

A stage changes a fit into a richer one, and has its own C. Every fold takes each stage by itself,
on its own rows, so nothing that it learns has seen the rows that score it. The stages that help
are then repeated on the whole sample.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

from separatrix.certificate import Array
from separatrix.data.folds import Split
from separatrix.data.threads import parallel_map
from separatrix.families.additive.catalogue import Catalogue
from separatrix.families.additive.trial import Design, Trial
from separatrix.forking import cached_property
from separatrix.solvers.monitor import Monitor

Change = Callable[[Trial], Trial]
Pairs = Literal["auto"] | int | Sequence[tuple[int, int]]
T = TypeVar("T")

FIRST_C, C_STEP, C_SPAN = 0.3, 3.0, 1e4  # For a weight of 1. C stays within the span of the first.
LEAST_GAIN = 1e-3  # Of the loss, to go on to the next C or to keep a stage.
EVIDENCE = 0.5  # Standard errors by which curves or pairs must lower the loss.
SIGNAL = 1.5  # Standard errors by which a model with them must beat the classes' shares.
PAIR_ROUNDS = (10, 20, 40)  # The most pairs that each adds.
GAIN_FOR_MORE_PAIRS = 0.03  # Of the loss, in the last round.
LEAST_CELLS_SIDE_BY_SIDE = 30_000  # With fewer, the folds would only wait for the GIL.


@dataclass(frozen=True)
class Outcome:
    """The folds after some stages."""

    stages: tuple[tuple[Change, float], ...]
    trials: Sequence[Trial]

    @cached_property
    def rows(self) -> tuple[Array, ...]:
        """The loss and the weight of each held-out row."""
        parts = zip(*(trial.held_out() for trial in self.trials), strict=True)
        return tuple(map(np.concatenate, parts))

    @cached_property
    def loss(self) -> float:
        return float(np.average(self.rows[0], weights=self.rows[1]))


@dataclass(frozen=True)
class Choice:
    trial: Trial  # On the whole sample.
    # Held-out losses. They made the choice, so they are a little low. NaN without folds.
    loss: float
    straight_loss: float
    is_cut_short: bool  # By the time limit.


def _unchanged(trial: Trial) -> Trial:
    return trial


class Search:
    def __init__(self, catalogue: Catalogue, C: float | None, monitor: Monitor) -> None:
        self.catalogue, self.sample = catalogue, catalogue.sample
        self.given_C, self.monitor = C, monitor
        self.first_C = FIRST_C / self.sample.unit

    def _each(self, step: Callable[[T], Trial], items: Sequence[T]) -> list[Trial]:
        if self.sample.X.size * self.sample.n_scores < LEAST_CELLS_SIDE_BY_SIDE:
            return [step(item) for item in items]
        return parallel_map(step, items)

    def _start(self, split: Split) -> Trial:
        design = Design.of(self.catalogue, split, self.catalogue.main_effects(bends=False))
        return Trial.first(design, self.given_C or self.first_C)

    def _stage(self, before: Outcome, change: Change, first_C: float | None = None) -> Outcome:
        """The folds after this change, at the best C that steps up or down from the last reach."""
        changed = self._each(change, before.trials)
        if before.stages and all(a is b for a, b in zip(changed, before.trials, strict=True)):
            return before

        def at(C: float, starts: Sequence[Trial]) -> Outcome:
            trials = self._each(lambda trial: trial.fitted(C, self.monitor), starts)
            outcome = Outcome((*before.stages, (change, C)), trials)
            self.monitor.say(f"stage {len(outcome.stages)}, C = {C:.3g}, loss {outcome.loss:.5g}")
            return outcome

        best = first = at(self.given_C or first_C or changed[0].C, changed)
        for factor in () if self.given_C else (1 / C_STEP, C_STEP):
            while not self.monitor.out_of_time:
                C = best.trials[0].C * factor
                if not 1 / C_SPAN < C / self.first_C < C_SPAN:
                    break
                last, tried = best, at(C, best.trials)
                best = min(last, tried, key=lambda outcome: outcome.loss)
                if tried.loss > last.loss * (1 - LEAST_GAIN):
                    break
            if best is not first:
                break
        return best

    def _gains(self, richer: Outcome, simpler: Outcome, errors: float) -> bool:
        """Whether the loss falls by so many standard errors, and by enough to matter."""
        losses, weights = richer.rows
        gains, shares = simpler.rows[0] - losses, weights / weights.sum()
        sample = self.sample
        counts = np.concatenate([sample.observations[s.test] * s.test_share for s in sample.splits])
        gain = shares @ gains
        error = np.sqrt((shares**2 / counts) @ (gains - gain) ** 2)
        return bool(gain > max(errors * error, LEAST_GAIN * simpler.loss))

    def _is_better(self, richer: Outcome, simpler: Outcome, guessing: Outcome) -> bool:
        """On noise, one of the many fits beats the last by luck, but none clearly beats a guess."""
        return self._gains(richer, simpler, EVIDENCE) and self._gains(richer, guessing, SIGNAL)

    def _adapted(self, before: Outcome) -> Outcome:
        if self.monitor.out_of_time:
            return before
        return min(before, self._stage(before, Trial.adapted), key=lambda outcome: outcome.loss)

    def _with_found_pairs(self, best: Outcome, guessing: Outcome) -> Outcome:
        for most in PAIR_ROUNDS:
            if self.monitor.out_of_time:
                break
            paired = self._stage(best, _adding(most, must_pass=True))
            if paired is best:
                break
            paired = self._adapted(paired)
            if not self._is_better(paired, best, guessing):
                break
            best, gain = paired, 1 - paired.loss / best.loss
            if gain < GAIN_FOR_MORE_PAIRS:
                break
        return best

    def _stages(self, pairs: Pairs, has_steps: bool) -> tuple[Outcome, float]:
        """The best, and the loss of straight lines."""
        guessing = Outcome((), self._each(self._start, self.sample.splits))
        lines = self._stage(guessing, _unchanged)
        best = straight = self._adapted(lines)
        if self.catalogue.can_bend and not self.monitor.out_of_time:
            curved = self._adapted(self._stage(lines, Trial.bent))
            best = curved if self._is_better(curved, best, guessing) else best
        if has_steps:
            best = self._adapted(self._stage(best, Trial.stepped))
        elif pairs == "auto":
            best = self._with_found_pairs(best, guessing)
        elif pairs:
            best = self._adapted(self._stage(best, _given(pairs)))
        return best, straight.loss

    def choose(self, pairs: Pairs, has_steps: bool, monitor: Monitor) -> Choice:
        """The stages that are chosen may go on within the limits of `monitor`."""
        whole = Split(np.arange(len(self.sample.labels)), np.zeros(0, int))
        trial, loss, straight_loss = self._start(whole), np.nan, np.nan
        if self.sample.splits:
            best, straight_loss = self._stages(pairs, has_steps)
            stages, loss = list(best.stages), best.loss
            del best  # The folds' rows can go.
        else:
            changes = [_unchanged, *[Trial.stepped] * has_steps]
            stages = [(change, trial.C) for change in changes]
        if pairs and pairs != "auto" and not self.sample.splits:
            stages.append((_given(pairs), trial.C))
        is_cut_short = self.monitor.out_of_time
        for change, C in stages:
            trial = change(trial).fitted(C, monitor)
        return Choice(trial, loss, straight_loss, is_cut_short)


def _adding(most: int, must_pass: bool) -> Change:
    return lambda trial: trial.with_pairs(trial.wanted_pairs(most, must_pass))


def _given(pairs: int | Sequence[tuple[int, int]]) -> Change:
    if isinstance(pairs, int):
        return _adding(pairs, must_pass=False)
    return lambda trial: trial.with_pairs(pairs)
