"""Leave-one-out for the ridge. Bounds decide most rows, and the others get steps of their own.

Without a row, the gradient g at the full fit is that row's own, and the step to the new optimum is
Δ = −H⁻¹g, where H is the average Hessian along it. Another row's curvature changes by no more than
e to the spread of its scores (Bach, 2010). So two Hessians, which discount and inflate each row by
its leverage, hold H between them while ‖Δ‖ ≤ ν in the norm of the lower one. If their inverses are
A and B, then aᵀH⁻¹g is within √(aᵀ(A − B)a · gᵀ(A − B)g)/2 of aᵀ(A + B)g/2.
"""

import threading
from typing import Any

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import dense, row_squares
from separatrix.data.threads import ALONE, parallel_map, slices
from separatrix.models.metrics import leads
from separatrix.models.probabilities import log_softmax
from separatrix.native.losses import CrossEntropy
from separatrix.native.newton import Newton
from separatrix.selection.leave_one_out import TIE, UNDECIDED, LeftOut
from separatrix.solvers.compiled_newton import design_of
from separatrix.solvers.linear import Inverse
from separatrix.solvers.monitor import Monitor

MOST_IN_HESSIAN, MOST_CELLS, TILE = 4_000, 2e8, 1 << 18
REACHES = (0.02, 0.06, 0.15, 0.3, 0.6, 1.2)  # The values of ν.
MOST_SPREAD = 12  # Past it, a row counts as having no curvature at least, and any at most.
COEFFICIENTS_A_REFIT = 10  # A round of bounds costs about one refit for so many coefficients.
SPREAD = 0.5


class RidgeRows:
    """θ has one column a score. Tables of scores have one a class, with two classes too."""

    def __init__(
        self,
        X: Matrix,
        labels: Array,
        weights: Array,
        ridge: Array,
        has_intercept: bool,
        monitor: Monitor,
    ) -> None:
        n, d = X.shape
        if n < d and n <= MOST_IN_HESSIAN and np.ptp(ridge[:-1]) == 0:  # W lies in the rows' span.
            squares, axes = np.linalg.eigh(dense(X @ X.T))
            X, ridge = axes * np.sqrt(np.maximum(squares, 0)), ridge[-1 - n :]
        if isinstance(X, np.ndarray) and has_intercept:
            X = X - X.mean(axis=0)
        self.X, self.labels, self.weights, self.ridge = X, labels, weights, ridge
        self.has_intercept, self.monitor, self.k = has_intercept, monitor, int(labels.max()) + 1
        self.n_scores, self.squares = self.k if self.k > 2 else 1, row_squares(X)
        self._design, self._local = (
            design_of(X, self.n_scores, has_intercept, has_intercept),
            threading.local(),
        )
        self.theta = np.zeros((X.shape[1] + 1, self.n_scores))
        self.theta, self.gradient = self._solve(self._solver()[0], self.theta, 1e-22)[:2]
        self.scores = self._table(X @ self.theta[:-1] + self.theta[-1])
        self.P = np.exp(log_softmax(self.scores))
        self.R = self.P - (labels[:, None] == np.arange(self.k))
        self._inverse: Array | None = None

    def _table(self, scores: Array) -> Array:
        return np.pad(scores, [(0, 0), (self.k - self.n_scores, 0)])

    def _solver(self) -> tuple[Newton, Array]:
        """Each thread has one, which reads its own copy of the weights."""
        if not hasattr(self._local, "weights"):
            self._local.weights = self.weights.copy()
            self._local.loss = CrossEntropy(self.labels, self._local.weights, self.n_scores)
            self._local.solver = Newton(self._design, self._local.loss, ALONE)
        return self._local.solver, self._local.weights

    def _solve(self, solver: Newton, theta: Array, target: float) -> tuple[Array, Array, float]:
        theta, gradient, loss = solver.solve(
            theta, self.ridge, self.has_intercept, target, False, self.monitor.inner(0, 200)
        )
        gradient[-1] *= self.has_intercept
        return (
            theta,
            gradient + self.ridge[:, None] * theta,
            loss + float(self.ridge @ (theta**2).sum(axis=1)) / 2,
        )

    def _rows(self, part: slice) -> Array:
        return np.column_stack(
            [dense(self.X[part]), np.full(part.stop - part.start, float(self.has_intercept))]
        )

    def _leverages(self, discounts: Array) -> tuple[Array, Array]:
        """M⁻¹, and for each row the matrix of xᵀM⁻¹x between the classes."""
        (width, s), P, k = self.theta.shape, self.P, self.k
        tiles = slices(len(P), max(TILE // (s * width), 256))

        def curvature(part: slice) -> Array:
            X, weights, p = self._rows(part), (self.weights * discounts)[part, None], P[part, -s:]
            spread = ((np.sqrt(weights) * p)[:, :, None] * X[:, None]).reshape(len(X), -1)
            total = (
                -(spread.T @ spread).reshape(s, width, s, width)
                if s > 1
                else np.zeros((1, width, 1, width))
            )
            for c in range(s):
                scaled = X * np.sqrt(weights * p[:, c, None] * (1 - p[:, c, None]))
                total[c, :, c] = scaled.T @ scaled
            return total

        M: Any = sum(
            (sum(parallel_map(curvature, tiles[part])) for part in slices(len(tiles), 8)),
            np.zeros((s, width) * 2),
        )
        M[:, -1, :, -1] += (M[:, -1, :, -1].trace() / s**2 if s > 1 else 0) + np.eye(s) * (
            not self.has_intercept
        )
        factor = Inverse.of(M.reshape(s * width, -1) + np.diag(np.tile(self.ridge, s))).factor
        V, K = (factor.T @ factor).reshape(s, width, s, width), np.zeros((len(P), k, k))

        def leverage(part: slice) -> None:
            X = self._rows(part)
            for c in range(s):
                images = (X @ V[c, :, c:].reshape(width, -1)).reshape(len(X), -1, width)
                K[part, c - s, c - s :] = K[part, c - s :, c - s] = np.einsum(
                    "icj,ij->ic", images, X
                )

        parallel_map(leverage, tiles)
        return V.reshape(s * width, -1), K

    def screen(self, lost: Array, found: LeftOut) -> None:
        """Decide what the bounds can, for rows that lose these weights."""
        (n, k), (width, s) = self.P.shape, self.theta.shape
        found.leads[:] = leads(self.scores, self.labels)
        if s * width > MOST_IN_HESSIAN or n * k * k > MOST_CELLS:
            return
        pulls = lost[:, None] * self.R
        self._inverse, K = self._leverages(np.ones(n))
        shifts = np.einsum("iab,ib->ia", K, pulls)
        found.leads[:] = leads(self.scores + shifts, self.labels)
        lengths, widest = np.sqrt(abs(np.einsum("ia,ia->i", shifts, pulls))), _widest(K)
        is_untried = found.numbers == UNDECIDED
        for reach in REACHES:
            if (is_untried & (lengths < 0.8 * reach)).sum() > s * width / COEFFICIENTS_A_REFIT:
                rows = np.flatnonzero(found.numbers == UNDECIDED)
                top, is_within, is_clear = self._bounded(rows, lost[rows], reach * widest)
                found.numbers[rows[is_within & is_clear]] = top[is_within & is_clear]
                is_untried[rows[is_within]] = False  # A longer reach only loosens their bounds.

    def _bounded(self, rows: Array, lost: Array, spreads: Array) -> tuple[Array, Array, Array]:
        """Each of these rows' likely class; whether its step surely keeps every row's scores
        within `spreads`; and whether, if so, that class is sure.
        """
        spreads, gradient = np.maximum(spreads, 1e-9), self.gradient.T.ravel()
        is_held = spreads < MOST_SPREAD
        discounts = is_held * -np.expm1(-spreads) / spreads
        V, K = self._leverages(discounts)
        reach = np.min((spreads / np.maximum(_widest(K), 1e-300))[is_held], initial=np.inf)
        P, K, pull = self.P[rows], K[rows], lost[:, None] * self.R[rows]
        own = (lost * discounts[rows])[:, None, None] * P[:, :, None]
        own = own * (K - np.einsum("ia,iab->ib", P, K)[:, None])
        # What is left of the lower Hessian, once the row's own curvature is gone.
        room = np.maximum(1 - np.sqrt(abs(np.einsum("iab,iba->i", own, own))), 1e-100)
        A = 1.001 * K / room[:, None, None]
        B = self._leverages(np.expm1(spreads) / spreads)[1][rows] / 1.001 if is_held.all() else 0.0

        def length(M: Array) -> Array:
            return np.sqrt(abs(np.einsum("ia,iab,ib->i", pull, M, pull)))

        stray = (np.sqrt(abs(gradient @ V @ gradient)) + TIE) / room  # The full fit's own error.
        scores = self.scores[rows] + np.einsum("iab,ib->ia", A + B, pull) / 2
        top, places = scores.argmax(axis=1), np.arange(len(rows))
        widths = _apart(A - B)[places, top] * length(A - B)[:, None] / 2
        widths += _apart(K)[places, top] * stray[:, None] + TIE
        is_clear = (scores[places, top, None] - scores > widths).sum(axis=1) == self.k - 1
        return top, length(K) / room + stray <= reach, is_clear

    def _error(self, weights: Array, gradient: Array, row: int) -> tuple[float, float]:
        """How far two of the row's scores can be from the optimum's; and two of any row's.

        The ridge bounds W, and the intercepts follow from their own curvature.
        """
        R = self._local.loss.residual_table()
        root, ease = np.sqrt(self.ridge[:-1].min()), 0.0
        if self.has_intercept and self.n_scores == 1:
            curvatures = weights * abs(R[0]) * (1 - abs(R[0]))
            ease = (1.3 + np.sqrt(curvatures @ self.squares) / root) / np.sqrt(
                curvatures.sum() + 1e-300
            )
        elif self.has_intercept:
            R[self.labels, np.arange(len(weights))] += 1
            overlap = -(weighted := R * weights) @ R.T
            np.fill_diagonal(overlap, 0)
            least = np.linalg.eigvalsh(overlap - np.diag(overlap.sum(axis=1)))[1]
            coupling = abs((weights - np.einsum("ci,ci->i", weighted, R)) @ self.squares)
            ease = (1.3 + np.sqrt(coupling) / root) / np.sqrt(max(least, 1e-300))
        size = np.linalg.norm(gradient[:-1]) / root + np.linalg.norm(gradient[-1]) * ease
        near, far = (
            np.sqrt(min(self.n_scores, 2))
            * size
            * (np.sqrt([self.squares[row], self.squares.max()]) / root + ease)
        )
        return near, far

    def refit(self, row: int, lost: float) -> tuple[int, float]:
        """The row's class and its own class's lead, from as few steps as decide it."""
        (solver, weights), theta, target = self._solver(), self.theta, 1e-3
        x = self._rows(slice(row, row + 1))[0]
        if self._inverse is not None:
            pull = np.outer(lost * self.R[row, -self.n_scores :], x).ravel()
            theta = theta + (self._inverse @ pull).reshape(self.n_scores, -1).T
        weights[row] -= lost
        try:
            for _ in range(8):
                theta, gradient, value = self._solve(solver, theta, target)
                scores = self._table((x @ theta)[None])[0]
                (near, far), lead = (
                    self._error(weights, gradient, row),
                    np.diff(np.sort(scores)[-2:])[0],
                )
                if (
                    excess := max(near / max(lead - TIE, 1e-300), far / SPREAD)
                ) <= 1 or target <= 1e-30:
                    break
                gap = float(np.sum(gradient[:-1] ** 2 / self.ridge[:-1, None])) / 2 / value
                target = max(min(gap / min(excess, 1e15) ** 2 / 2, target / 4), 1e-30)
        finally:
            weights[row] = self.weights[row]
        own = self.labels[row]
        return int(np.argmax(scores >= scores.max() - TIE)), float(
            scores[own] - np.delete(scores, own).max()
        )


def _apart(K: Array) -> Array:
    """For each row and two classes, the length of the functional that gives their difference."""
    own = K.diagonal(0, 1, 2)
    return np.sqrt(np.maximum(own[:, :, None] + own[:, None] - 2 * K, 0))


def _widest(K: Array) -> Array:
    return _apart(K).max(axis=(1, 2))


def decide(rows: RidgeRows, lost: Array, found: LeftOut) -> None:
    if rows.k == 2:  # Without a row its own loss only rises, so a wrong row stays wrong.
        is_wrong = np.diff(rows.scores)[:, 0] * (2 * rows.labels - 1) < -1e-6
        found.numbers[is_wrong & (found.numbers == UNDECIDED)] = (
            1 - rows.labels[is_wrong & (found.numbers == UNDECIDED)]
        )
    rows.screen(lost, found)
    left = np.flatnonzero(found.numbers == UNDECIDED).tolist()
    for row, (number, lead) in zip(
        left, parallel_map(lambda row: rows.refit(row, lost[row]), left), strict=True
    ):
        found.numbers[row], found.leads[row], found.is_refitted[row] = number, lead, True
