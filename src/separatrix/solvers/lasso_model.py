"""A quadratic model of the softmax loss plus an elastic net, on a working set of coordinates.

Coordinate descent minimises it, helped by Anderson extrapolation and, where it crawls, by a
direct solve on the coefficients that move most: those that make up its flat directions.
"""

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.threads import slices
from separatrix.loops import lasso as loops
from separatrix.solvers.linear import Inverse
from separatrix.solvers.monitor import Monitor

ANDERSON_DEPTH = 5
DIRECT_SIZE = 400


def penalty_change(start: Array, step: Array, ridge: Array, lasso: Array) -> float:
    return float(ridge @ (step * (start + step / 2)) + lasso @ (abs(start + step) - abs(start)))


def _inner(A: Matrix, B: Matrix) -> Array:
    if 20 * A.nnz < A.shape[0] * A.shape[1]:
        return (A.T @ B).toarray()
    A, B = A.tocsr(), B.tocsr()
    return np.add.reduce([A[p].toarray().T @ B[p].toarray() for p in slices(A.shape[0], 1 << 14)])


class LassoModel:
    """X is in CSC form. P is empty for one score, whose `weighted` is then the curvature.

    Two springs tie x to `start`. `damping` adds that much curvature to every row, which keeps
    the model convex despite rounding. `caution` limits how far one coordinate moves a score.
    """

    def __init__(
        self,
        X: Matrix,
        P: Array,
        weighted: Array,
        place: tuple[Array, Array],
        start: Array,
        gradient: Array,
        ridge: Array,
        lasso: Array,
        damping: float,
        caution: Array,
    ) -> None:
        self.X, self.P, self.weighted = X, P, weighted
        self.columns, self.classes = place
        self._layout = (X.data, X.indices, X.indptr, self.columns, self.classes)
        self.lengths = np.diff(X.indptr)[self.columns]
        curvature = weighted * (1 - P) if P.size else weighted
        self.firsts, diagonal, squares = loops.column_moments(self._layout, curvature)
        self.diagonal = diagonal * (1 + 1e-12) + 1e-100
        stiffness = damping * squares + caution * np.sqrt(squares / np.maximum(self.lengths, 1))
        self.gradient, self.ridge = gradient - stiffness * start, ridge + stiffness
        self.start, self.x, self.lasso = start, start.copy(), lasso
        self.moves, self.means = np.zeros_like(weighted), np.zeros(X.shape[0])

    def sweep(self, chosen: Array) -> float:
        shared = self._layout, (self.gradient, self.diagonal, self.ridge, self.lasso)
        if self.P.size:
            state = chosen, self.x, self.moves, self.means
            return loops.softmax_sweep(*shared, self.weighted, self.P, *state)
        centring = self.weighted[0], self.firsts, bool(self.lasso[-1] == 0)
        return loops.binary_sweep(*shared, *centring, chosen, self.x, self.moves[0])

    def _moves(self, x: Array) -> tuple[Array, Array]:
        moves = np.zeros_like(self.moves)
        loops.add_columns(self._layout, x - self.start, moves)
        return moves, np.einsum("ci,ci->i", moves, self.P) if self.P.size else self.means

    def _value(self, x: Array, moves: Array, means: Array) -> float:
        centred = moves - means
        bend = float(np.vdot(self.weighted * centred, centred))
        penalty = penalty_change(self.start, x - self.start, self.ridge, self.lasso)
        return float(self.gradient @ (x - self.start) + bend / 2 + penalty)

    def try_point(self, x: Array) -> None:
        moves, means = self._moves(x)
        if self._value(x, moves, means) < self._value(self.x, self.moves, self.means):
            self.x, self.moves, self.means = x, moves, means

    def extrapolate(self, history: list[Array]) -> None:
        points = np.array(history)
        steps = np.diff(points, axis=0)
        gram = steps @ steps.T
        weights = Inverse.of(gram, 1e-12)(np.ones(len(gram)))
        x = weights / weights.sum() @ points[1:]
        self.try_point(np.where((x * self.x > 0) | (self.lasso == 0), x, 0.0))

    def _hessian(self, chosen: Array) -> tuple[Array, Array]:
        """The model's Hessian among some coordinates, and its smooth part's slope there."""
        A, classes = self.X[:, self.columns[chosen]], self.classes[chosen]
        place = np.repeat(classes, np.diff(A.indptr)), A.indices

        def times(table: Array) -> Matrix:
            return type(A)((A.data * table[place], A.indices, A.indptr), A.shape)

        B = times(self.weighted)
        hessian = np.diag(self.ridge[chosen]) + _inner(A, B) * (classes == classes[:, None])
        if self.P.size:
            hessian -= _inner(times(self.P), B)
        pulls = type(A)(
            (B.data * (self.moves[place] - self.means[A.indices]), A.indices, A.indptr), A.shape
        )
        return hessian, self.gradient[chosen] + self.ridge[chosen] * self.x[chosen] + pulls.sum(
            axis=0
        )

    def solve_directly(self, chosen: Array) -> None:
        """Newton steps with the signs held, dropping each coordinate that reaches zero."""
        hessian, slope = self._hessian(chosen)
        x, lasso = self.x[chosen], self.lasso[chosen]
        slope += lasso * np.sign(x)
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
        self.try_point(candidate)

    def minimize(self, tolerance: float, cycles: int, monitor: Monitor) -> Array:
        everything, work = np.arange(len(self.x)), 0.0
        for _ in range(cycles):
            if self.sweep(everything) <= tolerance or monitor.out_of_time:
                break
            chosen = np.flatnonzero((self.x != 0) | (self.lasso == 0))
            history = [self.x.copy()]
            while len(history) <= ANDERSON_DEPTH and self.sweep(chosen) > tolerance:
                history.append(self.x.copy())
            if len(history) <= ANDERSON_DEPTH:
                continue
            moved = abs(self.x - history[0])[chosen] * (self.x[chosen] != 0)
            self.extrapolate(history)
            work += 1500.0 * self.lengths[chosen].sum() + 3e7  # As multiplications at full speed.
            movers = chosen[np.sort(np.argsort(-moved)[:DIRECT_SIZE])]
            movers = movers[(self.x[movers] != 0) | (self.lasso[movers] == 0)]
            size = len(movers)
            if size and work > 10 * size**3 + 20 * size * self.lengths[movers].sum():
                self.solve_directly(movers)
                work = 0.0
        return self.x
