"""A loss with a ridge, on rows in memory, by Newton's method in one compiled call."""

from functools import partial

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.blocks import Beside
from separatrix.data.threads import team_for
from separatrix.native.design import DenseDesign, Design, SparseDesign
from separatrix.native.losses import Loss
from separatrix.native.newton import Minimum, Newton
from separatrix.native.rows import Rows
from separatrix.native.wide_design import WideDesign
from separatrix.problems.penalties import Ridge
from separatrix.problems.softmax import SoftmaxLoss, SoftmaxPoint, compiled_loss
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.newton import method as newton

MOST_ROWS_TO_SPAN = 350  # Past it, their Gram matrix costs more than the products that it saves.
LEAST_WIDTH_TO_ROUND, LEAST_ENTRIES_TO_ROUND = 96, 50_000


def design_of(
    X: Matrix, n_scores: int, has_intercept: bool, is_free: bool, in_single: bool = True
) -> Design:
    rows = Rows(X)
    team = team_for(rows.entries)
    if not isinstance(X, np.ndarray):
        return SparseDesign(rows, has_intercept, team)
    if n_scores == 1 and X.shape[1] >= LEAST_WIDTH_TO_ROUND and X.size >= LEAST_ENTRIES_TO_ROUND:
        return WideDesign(rows, has_intercept, is_free, team)
    return DenseDesign(rows, has_intercept, is_free, in_single, team)


class Prepared:
    """Rows in the forms that the compiled solver reads. Threads may share it."""

    def __init__(
        self, X: Matrix, n_scores: int, has_intercept: bool, is_free: bool, most_rows: int
    ) -> None:
        """`most_rows` is the limit on solving in their span."""
        self.X, self.is_free, (n, d) = X, is_free, X.shape
        self.span: tuple[Array, Design] | None = None
        if isinstance(X, np.ndarray) and 2 * n < d and n <= most_rows:
            # A ridge keeps W in the span of the rows, where they have the coordinates L.
            gram = X @ X.T
            gram[np.diag_indices(n)] += 1e-14 * n * gram.diagonal().max() + 1e-300
            L = np.linalg.cholesky(gram)
            self.span = L, design_of(L, n_scores, has_intercept, is_free, False)
        self.design = design_of(X, n_scores, has_intercept, is_free, not self.span)


class CompiledNewton:
    """With few rows it starts in their span, and the columns confirm."""

    def __init__(self, rows: Prepared, loss: Loss) -> None:
        team = team_for(rows.X.size * loss.k)
        self._rows, self._in_columns = rows, Newton(rows.design, loss, team)
        self._in_span = rows.span and Newton(rows.span[1], loss, team)

    def solve(self, theta: Array, ridge: Array, polishes: bool, monitor: Monitor) -> Minimum:
        rows, target = self._rows, newton.AIM * monitor.tol
        if rows.span and self._in_span and ridge[:-1].min() == ridge[:-1].max():
            from scipy.linalg import solve_triangular

            L = rows.span[0]
            solve = partial(solve_triangular, L, lower=True, check_finite=False)
            start = solve(rows.X @ theta[:-1]) if theta[:-1].any() else theta[: len(L)]
            start, terms = np.vstack([start, theta[-1:]]), ridge[-1 - len(L) :]
            found = self._in_span.solve(start, terms, rows.is_free, target / 2, polishes, monitor)
            theta = np.vstack([rows.X.T @ solve(found.theta[:-1], trans=1), found.theta[-1:]])
            polishes = False
        return self._in_columns.solve(theta, ridge, rows.is_free, target, polishes, monitor)


class CompiledSoftmax:
    """It outlives one fit, so that a path keeps its copy of the rows and its preconditioner."""

    def __init__(self, loss: SoftmaxLoss, has_intercept: bool, is_free: bool) -> None:
        X, labels, weights = loss.data.used_rows()
        rows = Prepared(X, loss.n_scores, has_intercept, is_free, MOST_ROWS_TO_SPAN)
        self._loss = loss
        self._newton = CompiledNewton(rows, compiled_loss(labels, weights, loss.n_scores))

    def minimize(
        self, penalty: Ridge, theta: Array, monitor: Monitor, polishes: bool
    ) -> newton.Solution:
        """The solution is doubtful if it falls short."""
        theta, gradient, loss = self._newton.solve(theta, penalty.curvature, polishes, monitor)
        if penalty.free_intercept and len(theta.T) > 1:  # Their common shift is arbitrary.
            theta[-1] -= theta[-1].sum() / len(theta.T)
        point = SoftmaxPoint(theta, Beside([]), Beside([]), loss, gradient[-1], np.zeros(0))
        return newton.certified(
            self._loss, penalty, point, gradient + penalty.gradient(theta), monitor.tol
        )
