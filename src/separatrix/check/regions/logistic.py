"""The region of a softmax optimum θ*, around a point θ whose gap is ε.

Whatever the convex penalty, Σ w KL(p* ‖ p) + Σ ridge_j‖θ_j − θ*_j‖²/2 ≤ ε. Three things follow.

- The ridge alone gives a ball.
- While no two scores of a row move apart by more than m, the first sum is at least e⁻ᵐ/2 times
  the Hessian's square of θ − θ* (Bach, 2010), and it only grows along a ray. So if an ellipsoid
  of that size keeps within m, it holds θ*.
- By Pinsker's inequality, G* lies within √(ε·Σ w x²/2) of G. A coefficient whose |G*| is surely
  under its lasso is zero at every optimum.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from separatrix.certificate import Array, Chunks, LogisticClaim, Matrix
from separatrix.check import logistic, softmax
from separatrix.check.arithmetic import Floats
from separatrix.check.intervals import rounding
from separatrix.check.margin import squares_of
from separatrix.check.parameters import Parameters
from separatrix.check.regions import UP, Region

SPREAD = 0.5  # m
MOST_IN_ELLIPSOID, MOST_ELLIPSOID_WORK = 3_000, 3e11


@dataclass(frozen=True)
class Rows:
    X: Matrix
    weights: Array
    P: Array
    residuals: Array
    error: Array  # Of each log-probability.

    @property
    def least_weights(self) -> Array:
        """With these, w·p_a·p_b is surely no more than the true value."""
        return self.weights * np.exp(-2 * self.error) / UP


def _rows(problem: logistic.Problem, theta: Array) -> list[Rows]:
    found = []
    for X, weights, own, log_Q in softmax.tables(Floats(), problem.chunks, theta):
        size = (abs(X) @ abs(theta[:, :-1].T) + abs(theta[:, -1])).max(axis=1)
        P, error = np.exp(log_Q), 4 * rounding(theta.shape[1] + len(theta) + 16) * (size + 1)
        found.append(Rows(X[:, : problem.d], weights[:, 0], P, (P - own)[:, -len(theta) :], error))
    return found


def _zeros(problem: logistic.Problem, rows: list[Rows], gap: float) -> Array:
    terms, n = problem.terms, sum(len(part.weights) for part in rows)
    G = sum(part.X.T @ (part.weights[:, None] * part.residuals) for part in rows)
    slack = sum(
        abs(part.X).T @ (part.weights * (np.expm1(part.error) + rounding(n))) for part in rows
    )
    squares = sum((part.X * part.X).T @ part.weights for part in rows)
    gradient_bounds = abs(np.transpose(G)) + UP * (
        slack + np.sqrt(gap * squares / 2 * (1 + rounding(n)))
    )
    lengths, lassos, _ = terms.lengths(
        Floats(), np.pad(gradient_bounds, [(0, 0), (0, 1)]) / terms.scale
    )
    is_under = lengths * UP < lassos
    is_under = is_under if terms.groups is None else is_under[:, terms.groups]
    return (np.broadcast_to(is_under, problem.theta.shape) | (terms.lower == terms.upper))[:, :-1]


def _hessian(rows: list[Rows], columns: Array, centre: Array, k: int) -> Array:
    """Pair by pair of classes, which cancels nothing."""
    size = int(columns.sum())
    total = np.zeros((k, size, k, size))
    for part in rows:
        X = softmax.some_columns(part.X, columns) - centre[columns]
        for a, b in combinations(range(k), 2):
            scaled = X * np.sqrt(part.least_weights * part.P[:, a] * part.P[:, b])[:, None]
            gram = scaled.T @ scaled
            total[a, :, a] += gram
            total[b, :, b] += gram
            total[a, :, b] -= gram
            total[b, :, a] -= gram
    return total


def _half_widths(M: Array, n_terms: int) -> Array:
    """Of the ellipsoid ΔᵀMΔ ≤ 1 along each axis, where each entry of M is a sum of
    so many terms.
    """
    scale, size = np.sqrt(M.diagonal()), len(M)
    M, unit = M / scale / scale[:, None], rounding(n_terms + 4 * size + 32)
    try:
        T = np.linalg.inv(np.linalg.cholesky(M))
    except np.linalg.LinAlgError:
        return np.full(size, np.inf)
    defect = np.linalg.norm(T @ M @ T.T - np.eye(size)) + 3 * unit * size * (T * T).sum()
    return np.where(
        defect < 0.5, UP * np.linalg.norm(T, axis=0) / scale / np.sqrt(abs(1 - defect)), np.inf
    )


def _ellipsoid(rows: list[Rows], moving: Array, ridge: Array, centre: Array, reach: float) -> Array:
    """How far each coefficient can be, for centred columns."""
    scores, columns, radius = len(moving), moving.any(axis=0), np.zeros(moving.shape)
    k, size, n = max(scores, 2), int(np.sum(columns)), sum(len(part.weights) for part in rows)
    if not size:
        return radius
    if (
        k * size > 2 * MOST_IN_ELLIPSOID
        or moving.sum() > MOST_IN_ELLIPSOID
        or n * (k * size) ** 2 > MOST_ELLIPSOID_WORK
    ):
        return np.where(moving, np.inf, 0.0)
    M, places = (
        _hessian(rows, np.asarray(columns), centre, k)[-scores:, :, -scores:],
        np.arange(size),
    )
    if (
        scores > 1
    ):  # A shift of all classes changes nothing, so any one will do: that which sums to zero.
        is_loose = (moving.all(axis=0) & (ridge == 0))[columns]
        M[:, places, :, places] += (
            is_loose * M[:, places, :, places].diagonal(0, 1, 2).min(axis=1)
        )[:, None, None]
    M[:, places, :, places] += ridge[columns, None, None] * np.eye(scores)
    chosen = moving[:, columns].ravel()
    radius[moving] = reach * _half_widths(M.reshape(len(chosen), -1)[np.ix_(chosen, chosen)], n * k)
    widest = radius.max(axis=0)[columns]
    spreads = (
        abs(softmax.some_columns(part.X, np.asarray(columns)) - centre[columns]) @ widest
        for part in rows
    )
    is_near = all((2 * UP * spread <= SPREAD).all() for spread in spreads)
    return radius if is_near else np.where(moving, np.inf, 0.0)


def _intercept_beside(rows: list[Rows], scores: int, length: float, reach: float) -> float:
    """How far the intercepts can be, given that W is within `length`."""
    k, n = max(scores, 2), sum(len(part.weights) for part in rows)
    d = rows[0].X.shape[1]
    H = _hessian(rows, np.arange(d + 1) == d, np.zeros(d + 1), k)[:, 0, :, 0]
    least = (np.linalg.eigvalsh(H)[1] if scores > 1 else H[1, 1]) - rounding(
        (n + 30) * k
    ) * H.trace()
    curvatures = [
        np.minimum(1 - (part.P**2).sum(axis=1) + 4 * np.expm1(part.error), 1) for part in rows
    ]
    coupling = sum(
        part.weights * squares_of(part.X) @ curvature
        for part, curvature in zip(rows, curvatures, strict=True)
    )
    radius = (
        UP
        * (reach + np.sqrt(coupling * (1 + rounding(n + d))) * length)
        / np.sqrt(max(least, 1e-300))
    )
    longest = np.sqrt(max(squares_of(part.X).max(initial=0) for part in rows))
    return float(radius) if 2 * UP * (longest * length + radius) <= SPREAD else np.inf


def region(ar: Floats, chunks: Chunks, claim: LogisticClaim, parameters: Parameters) -> Region:
    primal, dual = logistic.bounds(ar, chunks, claim, parameters, 1e-9)
    gap = UP * (primal - dual) + 1e-300
    problem = logistic.Problem(Floats(), chunks, claim, parameters)
    theta, ridge, is_free = problem.theta, problem.ridge() / UP, claim.intercept == "free"
    rows, scores = (
        [part for part in _rows(problem, problem.whole(theta)) if len(part.weights)],
        len(theta),
    )
    zero, centre = _zeros(problem, rows, gap), np.zeros(problem.d + 1)
    moving = problem.kept & ~(np.pad(zero, [(0, 0), (0, 1)]) & (theta == 0))
    if is_free and isinstance(rows[0].X, np.ndarray):
        centre[:-1] = rows[0].X.mean(axis=0)
    reach, ball = np.sqrt(2 * gap * np.exp(SPREAD)) * UP, np.sqrt(2 * gap / ridge) * UP
    box, length = _ellipsoid(rows, moving, ridge, centre, reach), float(ball[:-1].max())
    if np.isinf(box).any():
        centre, box = 0 * centre, np.where(moving, ball, 0.0)
        if is_free and length < np.inf:
            box[:, -1] = _intercept_beside(rows, scores, length, reach)
    radius, used = np.minimum(box, ball), np.flatnonzero(centre)
    radius[:, -1] += UP * radius[:, used] @ abs(centre[used])
    if scores > 1:  # The intercepts are those that sum as θ's do. A lasso may leave a shift open.
        radius[:, -1] += radius[:, -1].mean() * is_free
        is_open = moving.all(axis=0) & (ridge == 0) & ~problem.terms.free(theta)
        is_centred = (
            claim.terms.groups is not None and claim.terms.lower is None
        )  # It is shortest so.
        shift = UP * abs(theta.mean(axis=0)) + rounding(scores) * abs(theta).max(axis=0)
        radius[:, is_open] += shift[is_open] if is_centred else np.inf
    radius[:, :-1][:, ~problem.kept[:-1]] = (
        np.inf
    )  # An aliased column's coefficient can be anything.
    return Region(radius, zero, box[:, :-1], np.full(scores, length), box[:, -1], centre[:-1])
