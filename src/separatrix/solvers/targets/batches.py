"""One batch of targets from start to certificate: float32 for as long as it pays, then float64."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from separatrix.certificate import Array
from separatrix.data.block import Block, DenseBlock, in_single
from separatrix.data.blocks import Blocks
from separatrix.data.targets import TargetDataset
from separatrix.problems.targets import TargetLosses
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.newton.method import AIM, FLOAT32_LEAST_GAP
from separatrix.solvers.targets.axes import Axes
from separatrix.solvers.targets.lbfgs import descend

# Of tol, in float32 and in float64. The gap that steers the steps is close to the proved one.
ROUGH_AIM, FINE_AIM = 0.7, 0.2
MOST_PASSES = 300  # By then, Newton's method on one target at a time is the faster.


class Batch(NamedTuple):
    """Each array has one row a target."""

    theta: Array  # For the blocks.
    primal: Array
    dual: Array
    is_proved: Array  # With room to spare for the checker's rounding.
    passes: Array


def _read_in_single(block: Block) -> Block:
    """Without a copy: a dense block converts its rows as it reads them."""
    if isinstance(block, DenseBlock):
        return replace(block, weights=block.weights.astype(np.float32))
    return block.single()


def _rough_blocks(data: TargetDataset) -> Blocks | None:
    if not data.suits_single or data.total_weight > 1e15:
        return None
    if data.blocks.can_copy:
        return data.blocks.derive(in_single)
    return data.blocks.derive(_read_in_single) if data.shift is None else None


class BatchSolver:
    """It holds what all batches share. Threads may share it too."""

    def __init__(self, data: TargetDataset, has_intercept: bool, rotates: bool) -> None:
        self.data, self._rough = data, _rough_blocks(data)
        self._axes = Axes.of(self._rough or data.blocks, has_intercept, rotates)

    def solve(self, targets: Array, intercepts: Array, ridges: Array, monitor: Monitor) -> Batch:
        """From these intercepts, and coefficients of zero."""
        axes, losses, m = self._axes, TargetLosses.of(self.data, targets), len(targets)
        points = np.zeros((m, self.data.width))
        points[:, -1] = intercepts
        found = Batch(points.copy(), np.zeros(m), np.zeros(m), np.zeros(m, bool), np.zeros(m, int))
        stages: list[tuple[TargetLosses, type, float]] = [
            (losses, np.float64, FINE_AIM * monitor.tol)
        ]
        if self._rough is not None:
            aim = max(ROUGH_AIM * monitor.tol, FLOAT32_LEAST_GAP)
            stages.insert(0, (losses.on(self._rough), np.float32, aim))
        chosen, most_passes = np.arange(m), min(MOST_PASSES, monitor.max_iter)
        for stage, dtype, aim in stages:
            start: Array = points[chosen].astype(dtype)
            left = most_passes - found.passes[chosen]
            descent = descend(stage, axes, chosen, start, ridges[chosen], aim, left, monitor)
            points[chosen] = descent.points
            found.passes[chosen] += descent.passes
            found.theta[chosen] = theta = axes.theta(points[chosen])
            primal, gap, noise = losses.bounds(theta, chosen, ridges[chosen], axes.has_intercept)
            found.primal[chosen], found.dual[chosen] = primal, np.fmax(primal - gap, 0)
            found.is_proved[chosen] = gap + noise <= AIM * monitor.tol * primal
            chosen = np.flatnonzero(~found.is_proved & (found.passes < most_passes))
            if not len(chosen) or monitor.out_of_time:
                break
        return found
