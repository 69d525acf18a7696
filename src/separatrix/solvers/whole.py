"""The penalised softmax loss on rows in memory, in one compiled call that needs no GIL."""

from functools import cached_property

import numpy as np

from separatrix.certificate import Array
from separatrix.data.blocks import Beside
from separatrix.native import core
from separatrix.problems.objective import Objective, Point
from separatrix.problems.penalties import Penalty
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.newton import method as newton
from separatrix.solvers.proximal import method as proximal

MOST_COORDINATES = 1_200  # In the lasso's working set, whose Hessian is formed.


class WholeSolver:
    """It outlives one fit, so that a path keeps its copy of the rows and its preconditioner."""

    def __init__(self, loss: Objective, has_intercept: bool, is_free: bool) -> None:
        X, labels, weights = loss.data.used_rows()
        design = core.Design(core.Rows(X), has_intercept, is_free)
        self._loss, self._problem = loss, (design, labels, weights, loss.n_scores)

    @cached_property
    def _newton(self) -> core.Newton:
        return core.Newton(*self._problem)

    @cached_property
    def _proximal(self) -> core.Proximal:
        return core.Proximal(*self._problem, MOST_COORDINATES)

    def minimize(
        self, penalty: Penalty, theta: Array, monitor: Monitor, polishes: bool
    ) -> newton.Solution:
        """The solution is doubtful if it falls short."""
        is_free = penalty.free_intercept
        if penalty.is_smooth:
            target = newton.AIM * monitor.tol
            found = self._newton.solve(theta, penalty.ridge, is_free, target, polishes, monitor)
        else:
            target = proximal.target_for(monitor, polishes)
            found = self._proximal.solve(
                theta, penalty.ridge, penalty.lasso, is_free, target, monitor
            )
        theta, gradient, loss = found
        if is_free and len(theta.T) > 1:  # Their common shift is arbitrary.
            theta[-1] -= theta[-1].sum() / len(theta.T)
        point = Point(theta, Beside([]), Beside([]), loss, gradient[-1], np.zeros(0))
        if not penalty.is_smooth:
            return proximal.certified(self._loss, penalty, point, gradient, monitor.tol)
        return newton.certified(
            self._loss, penalty, point, gradient + penalty.pull(theta), monitor.tol
        )
