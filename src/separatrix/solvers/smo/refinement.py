"""A small kernel SVM in 384-bit arithmetic, as a linear one on the rows of a factor of K."""

from functools import partial

import numpy as np

from separatrix.certificate import Array, Kernel
from separatrix.precision import high_precision
from separatrix.solvers.margin import active_set
from separatrix.solvers.monitor import Monitor

NEGLIGIBLE = 1e-60  # Of a diagonal entry of K. What is left below it is rounding.
SHARES = np.geomspace(0.01, 1, 12)  # The errors of many multipliers mostly cancel.


def _factor(kernel: Kernel, X: Array) -> Array:
    """F with FFᵀ = K: the rows themselves, or by Cholesky's method."""
    from flint import arb

    middle, rows = np.frompyfunc(arb.mid, 1, 1), np.frompyfunc(arb, 1, 1)(X)
    if kernel.name == "linear":
        return rows
    inner = rows @ rows.T
    if kernel.name == "poly":
        K = middle((kernel.gamma * inner + kernel.coef0) ** kernel.degree)
    else:
        K = middle(
            np.exp(kernel.gamma * (2 * inner - inner.diagonal() - inner.diagonal()[:, None]))
        )
    floor, columns = NEGLIGIBLE * K.diagonal().astype(float), [0 * K[0]]
    for _ in X:
        left = K.diagonal().astype(float)
        pivot = np.where(left > floor, left, 0).argmax()
        if not left[pivot] > floor[pivot]:
            break
        columns.append(middle(K[pivot] / K[pivot, pivot].sqrt()))
        K = middle(K - np.outer(columns[-1], columns[-1]))
    return np.column_stack(columns)


def _best_intercept(F: Array, y: Array, upper: Array, w: Array) -> tuple[float, float]:
    """The least primal objective that this w gives, and its intercept."""
    kinks = (y - F @ w).astype(float)
    hinges = np.maximum(y * (kinks - kinks[:, None]), 0) @ upper
    return float(w @ w) / 2 + hinges.min(), kinks[hinges.argmin()]


def refine(
    kernel: Kernel, X: Array, y: Array, upper: Array, alpha: Array, monitor: Monitor
) -> tuple[Array, Array]:
    """θ on the factor's rows, and α.

    Rounding α to float64 moves the scores. A free row that falls inside the margin then costs
    its whole bound, where one outside costs only its α. So the free rows aim outside, by several
    shares of the most that rounding can move them, and the best rounded answer is kept.
    """
    with high_precision():
        F = _factor(kernel, X)
        solve = partial(active_set.refine, F, y, upper, np.zeros(len(y)), True)
        theta, alpha = solve(alpha, monitor)
        if np.isinf(upper).any():
            return theta, alpha
        is_free, rows = (alpha > 0) & (alpha < upper), F.astype(float)
        moves = abs(rows @ rows.T) @ (np.spacing(alpha) / 2 * is_free) * is_free
        trials = [alpha, *(solve(alpha, monitor, 1 + share * moves)[1] for share in SHARES)]
        alpha = min(trials, key=lambda trial: _best_intercept(F, y, upper, F.T @ (y * trial)))
        if is_free.any():
            theta[-1] = _best_intercept(F, y, upper, F.T @ (y * alpha))[1]
        return theta, alpha


def refine_nu(
    kernel: Kernel, X: Array, y: Array, upper: Array, alpha: Array, monitor: Monitor
) -> tuple[Array, Array]:
    """θ on the factor's rows, and α, from a feasible α. Two classes get their margins at ±1."""
    with high_precision():
        F, sides = _factor(kernel, X), np.unique(y)
        # Between classes the multipliers sum to zero, so the origin is ours to choose.
        moved = F - F[0] if len(sides) == 2 else F
        w, alpha = active_set.refine_nu(moved, y, upper, alpha, monitor)
        margins = y * (moved @ w).astype(float)
        rho = np.mean([margins[(y == side) & (alpha > 0)].max() for side in sides])
        if len(sides) == 1:
            return np.append(w, -rho), alpha
        scale = 1 / rho if rho > 0 else 1.0
        w, alpha, upper = scale * w, scale * alpha, scale * upper
        if kernel.name == "linear":
            return np.append(w, _best_intercept(F, y, upper, w)[1]), alpha
        trials = alpha * (1 + 1e-9 * SHARES[:, None])  # Each rounds the multipliers anew.
        found = [_best_intercept(F, y, upper, F.T @ (y * trial)) for trial in trials]
        best = found.index(min(found))
        return np.append(w, found[best][1]), trials[best]
