"""Small linear SVMs in 384-bit arithmetic, for when float64 cannot resolve them.

Each becomes a quadratic over a box, once huge constants stand in for its equalities. A step solves
it on the free variables, and stops at the first bound met.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from separatrix.certificate import Array
from separatrix.precision import high_precision
from separatrix.solvers.monitor import Monitor

MOST_FREE_AT_START = 140  # More mean that the start is too rough to help.


@dataclass(frozen=True)
class Quadratic:
    """Σ metric·r²/2 + Σ softness·x²/2 − gains·x, with r = rowsᵀx − origin and 0 ≤ x ≤ upper."""

    rows: Array
    gains: Any = 1.0
    upper: Any = np.inf
    softness: Any = 0.0
    origin: Any = 0.0
    metric: Any = 1.0
    negligible: float = 1e-18  # A slope.

    def minimize(self, start: Array, monitor: Monitor) -> tuple[Array, Array]:
        """x at the optimum, and metric·r there."""
        from flint import arb, arb_mat

        def column(values: Any) -> Any:
            return arb_mat(len(values), 1, list(values))

        def entries(matrix: Any) -> Array:
            return np.array(matrix.mid().entries(), dtype=object)

        rows, lift = self.rows, np.frompyfunc(arb, 1, 1)
        upper, softness = self.upper + 0 * start, self.softness + 0 * start
        free = (start > 0) & (start < upper)
        with high_precision():
            weighted = lift(rows) * self.metric
            A, exact, is_settled = arb_mat(rows.tolist()), lift(start), not free.any()
            transposed = A.transpose()
            for _ in range(200 + 20 * len(start)):
                primal = (entries(transposed * column(exact)) - self.origin) * self.metric
                slack = self.gains - entries(A * column(primal)) - softness * exact
                if monitor.out_of_time:
                    break
                if is_settled:
                    at_zero = exact.astype(float) == 0
                    violation = np.where(at_zero, 1, -1) * slack.astype(float) * ~free
                    if violation.max() < self.negligible:
                        break
                    free[violation.argmax()] = True
                chosen = np.flatnonzero(free)
                gram = arb_mat(weighted[chosen].tolist()) * arb_mat(rows[chosen].T.tolist())
                for place, i in enumerate(chosen):  # A singular direction runs to a bound.
                    gram[place, place] += gram[place, place] * 1e-90 + arb(softness[i] + 1e-150)
                step = entries(gram.solve(column(slack[chosen]), algorithm="approx"))
                bound = np.where(step.astype(float) > 0, upper[chosen], 0.0)
                room = [
                    ((b - a) / p).mid() if np.isfinite(b) and p != 0 else arb(2)
                    for a, b, p in zip(exact[chosen], bound.tolist(), step, strict=True)
                ]
                first = min(range(len(room)), key=room.__getitem__)
                is_settled = bool(room[first] >= 1)
                exact[chosen] = entries(column(exact[chosen] + step * min(room[first], arb(1))))
                if not is_settled:
                    exact[chosen[first]], free[chosen[first]] = arb(bound[first]), False
                    is_settled = not free.any()
            return np.clip(exact.astype(float), 0, upper), primal.astype(float)


def _huge(X: Array, floor: float) -> float:
    size = float((X * X).sum(axis=1).max() + floor) or 1.0
    return float(2.0 ** np.ceil(np.log2(1e20 * size) / 2))


def _with_few_free(alpha: Array, upper: Array) -> Array:
    is_rough = ((alpha > 0) & (alpha < upper)).sum() > MOST_FREE_AT_START
    return np.where(alpha > upper / 2, upper, 0.0) if is_rough else alpha


def refine(
    X: Array,
    y: Array,
    upper: Array,
    softness: Array,
    free_intercept: bool,
    alpha: Array,
    monitor: Monitor,
    margins: Array | float = 1.0,
) -> tuple[Array, Array]:
    """One plane's θ and α, from any start α within the box. The hinges bend at `margins`."""
    constant = _huge(X, 1 / upper.min() + softness.max()) * free_intercept
    rows = y[:, None] * np.column_stack([X, np.full(len(X), constant)])
    start = alpha if softness.any() else _with_few_free(alpha, upper)
    alpha, theta = Quadratic(rows, margins, upper, softness).minimize(start, monitor)
    theta[-1] *= constant
    return theta, alpha


def refine_nu(
    X: Array, y: Array, upper: Array, alpha: Array, monitor: Monitor
) -> tuple[Array, Array]:
    """w and α for the least ‖Σ α y x‖ at which the classes share the start's Σα equally."""
    huge, is_in = _huge(X, 0.0), y[:, None] == np.unique(y)
    rows = np.hstack([y[:, None] * X, huge * is_in])
    shares = np.full(is_in.shape[1], alpha.sum() / is_in.shape[1])
    origin = np.append(np.zeros(X.shape[1]), huge * shares)
    problem = Quadratic(rows, 0.0, upper, origin=origin, negligible=1e-50 * huge**2)
    alpha, primal = problem.minimize(_with_few_free(alpha, upper), monitor)
    return primal[: X.shape[1]], alpha


def refine_l1(
    X: Array, y: Array, costs: Array, free_intercept: bool, theta: Array, monitor: Monitor
) -> tuple[Array, Array]:
    """θ and α for ‖w‖₁ + Σ cost·hinge². The variables are ±θ, and each margin's excess."""
    signed = (y[:, None] * np.column_stack([X, np.full(len(X), float(free_intercept))])).T
    rows, prices = np.vstack([signed, -signed, -np.eye(len(y))]), np.arange(len(signed)) < len(X.T)
    gains = -np.concatenate([prices, prices, 0 * y])
    start = np.concatenate([theta, -theta, theta @ signed - 1]).clip(0)
    x, primal = Quadratic(rows, gains, origin=1.0, metric=2 * costs, negligible=1e-30).minimize(
        start, monitor
    )
    alpha = np.where(x[-len(y) :] > 0, 0.0, np.maximum(-primal, 0))
    return x[: len(theta)] - x[len(theta) : -len(y)], alpha


def refine_joint(
    X: Array, labels: Array, upper: Array, free_intercept: bool, R: Array, monitor: Monitor
) -> tuple[Array, Array]:
    """Crammer and Singer's θ and R. In a row's own class, the variable is what `upper` has left."""
    (n, k), huge, is_soft = R.shape, _huge(X, 1 / upper.min()), bool(np.isfinite(upper).all())
    own, Z = np.eye(k)[labels], np.column_stack([X, np.full(n, huge * free_intercept)])
    rows = np.einsum("ij,icb->icjb", Z, own[:, None] - np.eye(k)).reshape(n * k, -1)
    totals = upper if is_soft else np.zeros(n)
    origin = np.append(np.zeros(len(rows.T)), huge * totals)
    rows = np.hstack([rows, np.repeat(huge * is_soft * np.eye(n), k, axis=0)])
    start = np.where(1e-9 * R.max(axis=1, keepdims=True) < R, R, 0) + own * (totals[:, None] + R)
    problem = Quadratic(rows, 1 - own.ravel(), origin=origin)
    x, primal = problem.minimize(start.clip(0).ravel(), monitor)
    theta, R = primal[:-n].reshape(-1, k), x.reshape(n, k) * (1 - own)
    theta[-1] *= huge
    return theta, R - own * R.sum(axis=1, keepdims=True)
