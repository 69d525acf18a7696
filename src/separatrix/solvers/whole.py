"""The softmax loss with a ridge, on rows in memory, in one compiled call that needs no GIL."""

from functools import partial

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.blocks import Beside
from separatrix.native import core
from separatrix.problems.penalties import Ridge
from separatrix.problems.softmax import SoftmaxLoss, SoftmaxPoint
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.newton import method as newton

MOST_ROWS_TO_SPAN = 350  # Past it, their Gram matrix costs more than the products that it saves.


class Prepared:
    """Rows in the forms that the compiled solvers read. Threads may share it."""

    def __init__(self, X: Matrix, has_intercept: bool, is_free: bool, most_rows: int) -> None:
        """`most_rows` is the limit on solving in their span."""
        self.X, self.is_free, (n, d) = X, is_free, X.shape
        self.span: tuple[Array, core.Design] | None = None
        if isinstance(X, np.ndarray) and 2 * n < d and n <= most_rows:
            # A ridge keeps W in the span of the rows, where they have the coordinates L.
            gram = X @ X.T
            gram[np.diag_indices(n)] += 1e-14 * n * gram.diagonal().max() + 1e-300
            L = np.linalg.cholesky(gram)
            self.span = L, core.Design(core.Rows(L), has_intercept, is_free, False)
        self.design = core.Design(core.Rows(X), has_intercept, is_free, not self.span)


class Smooth:
    """Newton's method. With few rows it starts in their span, and the columns confirm."""

    def __init__(
        self, rows: Prepared, labels: Array, weights: Array, k: int, is_hinge: bool = False
    ) -> None:
        self._rows, self.full = rows, core.Newton(rows.design, labels, weights, k, is_hinge)
        self._reduced = rows.span and core.Newton(rows.span[1], labels, weights, k, is_hinge)

    def smooth(self, offsets: Array, bound: float) -> None:
        for solver in filter(None, (self.full, self._reduced)):
            solver.smooth(offsets, bound)

    def solve(
        self, theta: Array, ridge: Array, polishes: bool, monitor: Monitor
    ) -> tuple[Array, Array, float]:
        rows, target = self._rows, newton.AIM * monitor.tol
        if rows.span and self._reduced and ridge[:-1].min() == ridge[:-1].max():
            from scipy.linalg import solve_triangular

            L = rows.span[0]
            solve = partial(solve_triangular, L, lower=True, check_finite=False)
            start = solve(rows.X @ theta[:-1]) if theta[:-1].any() else theta[: len(L)]
            start, terms = np.vstack([start, theta[-1:]]), ridge[-1 - len(L) :]
            found = self._reduced.solve(start, terms, rows.is_free, target / 2, polishes, monitor)[
                0
            ]
            theta = np.vstack([rows.X.T @ solve(found[:-1], trans=1), found[-1:]])
            polishes = False
        return self.full.solve(theta, ridge, rows.is_free, target, polishes, monitor)


class WholeSolver:
    """It outlives one fit, so that a path keeps its copy of the rows and its preconditioner."""

    def __init__(self, loss: SoftmaxLoss, has_intercept: bool, is_free: bool) -> None:
        X, labels, weights = loss.data.used_rows()
        rows = Prepared(X, has_intercept, is_free, MOST_ROWS_TO_SPAN)
        self._loss, self._smooth = loss, Smooth(rows, labels, weights, loss.n_scores)

    def minimize(
        self, penalty: Ridge, theta: Array, monitor: Monitor, polishes: bool
    ) -> newton.Solution:
        """The solution is doubtful if it falls short."""
        theta, gradient, loss = self._smooth.solve(theta, penalty.curvature, polishes, monitor)
        if penalty.free_intercept and len(theta.T) > 1:  # Their common shift is arbitrary.
            theta[-1] -= theta[-1].sum() / len(theta.T)
        point = SoftmaxPoint(theta, Beside([]), Beside([]), loss, gradient[-1], np.zeros(0))
        return newton.certified(
            self._loss, penalty, point, gradient + penalty.gradient(theta), monitor.tol
        )
