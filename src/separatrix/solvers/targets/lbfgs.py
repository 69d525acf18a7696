"""minimise L(w, b) + ridge·‖w‖²/2 for each target of a batch, by limited-memory BFGS.

After Nocedal (Math. Comp. 1980). The targets share each pass over the rows and nothing else: each
has its own memory and step size, and leaves once it has arrived. The first guess at its Hessian has
the shape of the diagonal of `Axes`, at its present mean curvature. There is no line search, which
would hold up the others. A step that fails still teaches the memory, and the next one is shorter.
"""

from typing import NamedTuple

import numpy as np

from separatrix.certificate import Array
from separatrix.native.secants import two_loops
from separatrix.problems.targets import Evaluation, TargetLosses
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.targets.axes import Axes

# Steps to remember. Along the principal axes there are few coefficients, so each costs little.
MEMORY, MEMORY_IF_ROTATED = 6, 20
ARMIJO = 1e-4  # The share of the predicted fall that a step must achieve.
# Rounding may hide a fall below this share of the objective. The slope then decides, as in Hager
# and Zhang (SIAM J. Optim. 2005): it may turn upwards by this share of its first size.
HIDDEN_FALL, MOST_UPTURN = 1e-5, 0.8
SHRINKAGE = 0.4  # Of the step size, after a failure.
PATIENCE = 30  # Passes in which a target's gap must halve.


class Descent(NamedTuple):
    points: Array
    passes: Array


def _dots(A: Array, B: Array) -> Array:
    return np.einsum("ij,ij->i", A, B)


class Memory:
    """Each target's last steps, and the changes that they made in its gradient."""

    def __init__(self, points: Array, length: int) -> None:
        self._length, shape = length, (len(points), length, points.shape[1])
        self._steps, self._changes = np.empty(shape, points.dtype), np.empty(shape, points.dtype)
        self._inverses, self._count = np.zeros(shape[:2]), 0

    def remember(self, places: Array, step: Array, change: Array, rise: Array) -> None:
        """`rise` is step·change. A pair with none is ignored."""
        slot = self._count % self._length
        self._steps[places, slot], self._changes[places, slot] = step, change
        self._inverses[places, slot] = np.where(rise > 0, 1 / rise, 0)
        self._count += 1

    def solve(self, places: Array, diagonal: Array, vectors: Array) -> None:
        """Multiply by the inverse Hessians, in place."""
        slots = np.arange(max(self._count - self._length, 0), self._count) % self._length
        pairs = self._steps, self._changes, self._inverses
        two_loops(*pairs, places, slots, diagonal, vectors)


def descend(
    losses: TargetLosses,
    axes: Axes,
    chosen: Array,
    start: Array,
    ridges: Array,
    aim: float,
    most_passes: Array,
    monitor: Monitor,
) -> Descent:
    """From `start`, in the coordinates of `axes`, until each relative gap seems to be under `aim`.

    A target also stops when it stalls, or has had its passes. Nothing here is a proof.
    """
    dtype, has_intercept = start.dtype, axes.has_intercept
    shares = (axes.scatter / losses.data.total_weight).astype(dtype)

    def objective(points: Array, places: Array) -> Evaluation:
        loss, gradient, curvature = losses.at(axes.theta(points), chosen[places])
        gradient, W = axes.gradient(gradient, dtype), points[:, :-1]
        gradient[:, :-1] += ridges[places, None].astype(dtype) * W
        return Evaluation(loss + ridges[places] * _dots(W, W) / 2, gradient, curvature)

    found = Descent(start.copy(), np.zeros(len(start), int))
    places, points = np.arange(len(start)), start.copy()
    value, gradient, curvature = objective(points, places)
    step_size, best, waited = np.ones(len(start)), np.full(len(start), np.inf), 0 * places
    memory = Memory(start, MEMORY if axes.rotation is None else MEMORY_IF_ROTATED)
    while True:
        gap = _dots(gradient[:, :-1], gradient[:, :-1]) / (2 * ridges[places])
        gap = (gap + has_intercept * gradient[:, -1] ** 2 / curvature) / value
        monitor.report(float(gap.max()))
        best, waited = np.where(gap < best / 2, gap, best), np.where(gap < best / 2, 0, waited + 1)
        stays = (gap > aim) & (waited < PATIENCE) & (found.passes < most_passes)[places]
        if not stays.all() or monitor.out_of_time:
            found.points[places] = points
            if not stays.any() or monitor.out_of_time:
                return found
            places, points, value, gradient, curvature, step_size, best, waited = (
                each[stays]
                for each in (places, points, value, gradient, curvature, step_size, best, waited)
            )

        diagonal = curvature.astype(dtype)[:, None] * shares
        diagonal[:, :-1] += ridges[places, None].astype(dtype)
        step = gradient * -step_size[:, None].astype(dtype)
        memory.solve(places, diagonal, step)
        trial = objective(tried := points + step, places)
        found.passes[places] += 1

        change, slope = trial.gradient - gradient, _dots(gradient, step)
        rise = _dots(change, step)
        is_known = np.isfinite(rise) & (rise > np.finfo(dtype).tiny)
        step[~is_known] = change[~is_known] = 0
        memory.remember(places, step, change, np.where(is_known, rise, 0))

        is_hidden = (-slope < HIDDEN_FALL * value) & (rise < -slope * (1 + MOST_UPTURN))
        moves = is_known & (slope < 0) & ((trial.loss <= value + ARMIJO * slope) | is_hidden)
        for new, old in zip((tried, *trial), (points, value, gradient, curvature), strict=True):
            new[~moves] = old[~moves]
        points, (value, gradient, curvature) = tried, trial
        step_size = np.where(moves, 1.0, SHRINKAGE * step_size)
