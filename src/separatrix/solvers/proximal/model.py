"""A quadratic model of a loss plus an elastic net, on a working set of coordinates.

Coordinate descent minimises it, helped by Anderson extrapolation and, where it crawls, by a
direct solve on the coefficients that move most: those that make up its flat directions.
"""

from dataclasses import replace

import numpy as np

from separatrix.certificate import Array
from separatrix.problems.penalties import Penalty
from separatrix.solvers.linear import Inverse
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.proximal.hessians import Hessian

ANDERSON_DEPTH = 5
DIRECT_SIZE = 400


class LassoModel:
    """Springs of the given `stiffness` tie each coordinate of x to `start`."""

    def __init__(
        self, hessian: Hessian, start: Array, gradient: Array, net: Penalty, stiffness: Array
    ) -> None:
        self.hessian, self.start, self.x = hessian, start, start.copy()
        self.gradient = gradient - stiffness * start
        self.net = replace(net, ridge=net.ridge + stiffness)
        diagonal = hessian.diagonal * (1 + 1e-12) + 1e-100
        self._terms = np.array([self.gradient, diagonal, self.net.ridge, net.lasso])
        self._image = hessian.image(np.zeros_like(start))

    def _sweep(self, chosen: Array) -> float:
        return self.hessian.sweep(self._terms, chosen, self.x, self._image)

    def _value(self, x: Array, image: object) -> float:
        step = x - self.start
        smooth = self.gradient @ step + self.hessian.bend(step, image) / 2
        return float(smooth + self.net.change(self.start, step))

    def _try(self, x: Array) -> None:
        image = self.hessian.image(x - self.start)
        if self._value(x, image) < self._value(self.x, self._image):
            self.x, self._image = x, image

    def _extrapolate(self, history: list[Array]) -> None:
        points = np.array(history)
        steps = np.diff(points, axis=0)
        gram = steps @ steps.T
        weights = Inverse.of(gram, 1e-12)(np.ones(len(gram)))
        x = weights / weights.sum() @ points[1:]
        self._try(np.where((x * self.x > 0) | (self.net.lasso == 0), x, 0.0))

    def _solve_directly(self, chosen: Array) -> None:
        """Newton steps with the signs held, dropping each coordinate that reaches zero."""
        x, ridge, lasso = self.x[chosen], self.net.ridge[chosen], self.net.lasso[chosen]
        hessian, slope = self.hessian.among(chosen, self._image)
        hessian += np.diag(ridge)
        slope += self.gradient[chosen] + ridge * x + lasso * np.sign(x)
        live = np.ones(len(x), dtype=bool)
        for _ in range(10 + min(int(1e9 / len(x) ** 3), 100)):
            step = np.zeros_like(x)
            step[live] = Inverse.of(hessian[live][:, live], 1e-13)(-slope[live])
            room = np.where((x * step < 0) & (lasso > 0), -x / step, np.inf)
            t = min(room.min(), 1.0)
            x, slope = np.where(room <= t, 0.0, x + t * step), slope + t * (hessian @ step)
            live &= room > t
            if t == 1 or not live.any():
                break
        candidate = self.x.copy()
        candidate[chosen] = x
        self._try(candidate)

    def minimize(self, tolerance: float, cycles: int, monitor: Monitor) -> Array:
        everything, work = np.arange(len(self.x)), 0.0
        is_smooth = self.net.lasso == 0
        for _ in range(cycles * self.hessian.patience):
            if self._sweep(everything) <= tolerance or monitor.out_of_time:
                break
            chosen = np.flatnonzero((self.x != 0) | is_smooth)
            history = [self.x.copy()]
            while len(history) <= ANDERSON_DEPTH and self._sweep(chosen) > tolerance:
                history.append(self.x.copy())
            if len(history) <= ANDERSON_DEPTH:
                continue
            moved = abs(self.x - history[0])[chosen] * (self.x[chosen] != 0)
            self._extrapolate(history)
            work += self.hessian.cycle_cost(chosen) + 3e7
            movers = chosen[np.sort(np.argsort(-moved)[:DIRECT_SIZE])]
            movers = movers[(self.x[movers] != 0) | is_smooth[movers]]
            if len(movers) and work > 10 * len(movers) ** 3 + self.hessian.among_cost(movers):
                self._solve_directly(movers)
                work = 0.0
        return self.x
