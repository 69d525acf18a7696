"""Bounds on one two-class SVM.

primal = ‖w‖²/2 + C Σ hinge(y·f(x))
dual   = Σ α − ‖Σ α y φ(x)‖²/2,   0 ≤ α ≤ C,   Σ α y = 0 if the intercept is free
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from separatrix.certificate import Array, Chunks, Kernel, MarginClaim, Matrix, relative_gap
from separatrix.check.arithmetic import Floats, dense, require
from separatrix.check.intervals import UNDERFLOW, rounding
from separatrix.check.parameters import Parameters, Plane

MAX_FACE_WORK = 1e6
STRETCH = 1e-5  # A plane may be longer than the optimum by this share, to clear its margin.
KERNEL_TILE = 1 << 20
LARGEST_COLUMNS = 64  # Of sparse rows: so many, and the well-filled ones, are subtracted directly.
TESTED_ROWS = 2_000  # Of a user's kernel, for a negative eigenvalue.


def members_of(chunks: Chunks, plane: Plane) -> Iterator[tuple[Any, ...]]:
    """The rows that take part, with their signs, weights and row numbers."""
    start = 0
    for X, labels, weights in chunks():
        positive = labels == plane.positive
        used = (weights > 0) & (positive | (plane.negative is None) | (labels == plane.negative))
        if used.any():
            rows = X if used.all() else X[used]
            yield (
                rows,
                np.where(positive, 1.0, -1.0)[used],
                weights[used],
                start + used.nonzero()[0],
            )
        start += len(labels)


def _positions(plane: Plane, numbers: Array) -> tuple[Array, Array]:
    """Where the support vectors of a chunk are: in the chunk, and in the plane."""
    return np.intersect1d(numbers, plane.rows, return_indices=True)[1:]


def support_of(chunks: Chunks, plane: Plane) -> tuple[Array, Array, Array]:
    """Each support vector's α, sign and weight."""
    signs, weights = np.zeros((2, len(plane.rows)))
    for _, y, w, numbers in members_of(chunks, plane):
        here, there = _positions(plane, numbers)
        signs[there], weights[there] = y[here], w[here]
    alpha = signs * plane.dual_coef
    require(alpha > 0, "a support vector is missing from this data, or is in another class")
    return alpha, signs, weights


def _feasible(ar: Floats, chunks: Chunks, claim: MarginClaim, plane: Plane) -> tuple[Any, Any]:
    """The multipliers y·α, repaired to meet the constraints, and the dual's linear part."""
    alpha, signs, weights = support_of(chunks, plane)
    if np.isfinite(claim.C) and not claim.squared:
        upper = ar.lower(ar.lift(weights) * claim.C)
        excess = np.max(alpha / upper, initial=1.0)
        alpha = np.minimum(alpha / excess if excess < 1 + STRETCH else alpha, upper)
    alpha = ar.lift(alpha)
    if claim.intercept == "free":
        totals = [alpha[signs == sign].sum() + ar.lift(0.0) for sign in (1, -1)]
        common = float(min(ar.lower(total) for total in totals))
        for sign, total in zip((1, -1), totals, strict=True):
            alpha[signs == sign] *= common / total if common > 0 else 0
    linear = alpha.sum()
    if claim.squared and np.isfinite(claim.C):
        linear = linear - (alpha * alpha / weights).sum() / claim.C / 4
    return alpha * signs, linear


def squares_of(X: Matrix) -> Array:
    return np.asarray((X * X).sum(axis=1)).ravel()


def _cancelling_columns(X: Matrix, S: Matrix) -> Array:
    """Where expanding (x − s)² would lose most, as far as dense copies can be afforded."""
    if isinstance(X, np.ndarray) or isinstance(S, np.ndarray):
        return np.arange(X.shape[1])
    columns, inverse, counts = np.unique(S.indices, return_inverse=True, return_counts=True)
    largest = np.argsort(-np.bincount(inverse, S.data**2) / counts)[:LARGEST_COLUMNS]
    return np.union1d(columns[largest], columns[16 * counts > S.shape[0]])


def _kernel_values(kernel: Kernel, X: Matrix, S: Matrix) -> tuple[Array, Any]:
    """K(X, S) in float64 and a bound on its error, granting `exp` and `**` a few last bits."""
    unit = rounding(X.shape[1] + 8)
    if kernel.name == "poly":
        base = kernel.gamma * dense(X @ S.T) + kernel.coef0
        size = kernel.gamma * np.sqrt(np.outer(squares_of(X), squares_of(S))) + abs(kernel.coef0)
        return base**kernel.degree, 2 * kernel.degree * unit * size**kernel.degree
    direct = 0.0
    if kernel.gamma * (squares_of(X).max() + squares_of(S).max()) > 1e3:
        from scipy.spatial.distance import cdist

        far = _cancelling_columns(X, S)
        direct = cdist(dense(X[:, far]), dense(S[:, far]), "sqeuclidean")
        near = np.setdiff1d(np.arange(X.shape[1]), far, assume_unique=True)
        X, S = X[:, near], S[:, near]
    lengths = kernel.gamma * (direct + squares_of(X)[:, None] + squares_of(S))
    exponent = lengths - 2 * kernel.gamma * dense(X @ S.T)
    values = np.exp(-exponent)
    return values, values * np.expm1(np.minimum(2 * unit * (lengths + 1), 700)) + UNDERFLOW


def kernel_product(ar: Floats, kernel: Kernel, X: Matrix, plane: Plane, V: Array) -> Array:
    S = plane.vectors
    if not len(V):
        return ar.lift(np.zeros((X.shape[0], V.shape[1])))
    if kernel.name == "precomputed":
        return ar.product(dense(X[:, plane.rows]), V)
    if kernel.function is not None:
        return ar.product(np.asarray(dense(kernel.function(X, S)), dtype=float), V)
    if ar.tight:
        A, B = ar.lift(dense(X)), ar.lift(dense(S))
        inner = ar.product(dense(X), B.T)
        if kernel.name == "poly":
            base = kernel.gamma * inner + kernel.coef0
            return np.prod([base] * kernel.degree + [base * 0 + 1], axis=0) @ V
        return np.exp(kernel.gamma * (2 * inner - squares_of(A)[:, None] - squares_of(B))) @ V
    middle = V.astype(float)
    spread = ar.upper(abs(V - middle))
    step = max(KERNEL_TILE // len(V), 1)
    parts = []
    for start in range(0, X.shape[0], step):
        K, error = _kernel_values(kernel, X[start : start + step], S)
        radius = abs(K) @ (spread + rounding(len(V)) * abs(middle)) + error @ (abs(middle) + spread)
        parts.append(ar.lift(K @ middle, 1.001 * radius))
    return np.vstack(parts)


def _are_equal(A: Matrix, B: Matrix) -> bool:
    if isinstance(A, np.ndarray) or isinstance(B, np.ndarray):
        return np.array_equal(dense(A), dense(B))
    return not (A != B).nnz


def _test_users_kernel(chunks: Chunks, kernel: Kernel, plane: Plane) -> None:
    """Look for a negative eigenvalue past float32's rounding, among the support vectors first."""
    if kernel.function is not None:
        K = dense(kernel.function(plane.vectors[:TESTED_ROWS], plane.vectors[:TESTED_ROWS]))
    else:
        numbers = np.concatenate([member[3] for member in members_of(chunks, plane)])
        chosen = np.sort(np.append(plane.rows, np.setdiff1d(numbers, plane.rows))[:TESTED_ROWS])
        members = members_of(chunks, plane)
        K = np.vstack([dense(X[np.isin(own, chosen)][:, chosen]) for X, *_, own in members])
    least = np.linalg.eigvalsh(K)[0] - abs(K - K.T).max()
    require(least >= -1e-6 * abs(K.trace()), "the kernel is not positive semidefinite")


def _face_dual(ar: Floats, chunks: Chunks, claim: MarginClaim, plane: Plane, w: Array) -> float:
    """The L1 dual, after the least change in α that makes Σ α y x = sign(w) where w ≠ 0."""
    parts = []
    for X, y, weights, numbers in members_of(chunks, plane):
        here, there = _positions(plane, numbers)
        parts.append((dense(X[here]), y[here], weights[here], plane.dual_coef[there]))
    X, y, weights, beta = map(np.concatenate, zip(*parts, strict=True))
    is_free, rows = claim.intercept == "free", ar.lift(X, ar.blur * abs(X))
    Z = np.hstack([rows[:, w != 0], ar.lift(np.ones((len(y), int(is_free))))])
    if len(y) < Z.shape[1]:
        return 0.0
    gram = (Z.T * abs(beta)) @ Z
    nudges = np.append(gram.diagonal()[: (w != 0).sum()] * 1e-60, [0] * is_free)
    step = ar.solve(gram + np.diag(nudges), np.append(np.sign(w[w != 0]), [0] * is_free) - beta @ Z)
    alpha = abs(beta) * (1 + y * (Z @ step))  # The intercept has no nudge, so Σ α y = 0 exactly.
    if not (ar.lower(alpha) >= 0).all():
        return 0.0
    alpha = alpha / np.max(ar.upper(abs((alpha * y) @ rows)), initial=1.0)
    loss = (alpha * alpha / weights).sum() / claim.C / 4
    return float(np.fmax(ar.lower(alpha.sum() - loss), 0.0))


class Sums(NamedTuple):
    """What one pass over a plane's rows finds."""

    hinge: Any
    least_margin: float
    square: Any  # ‖w‖² of the model's plane,
    dual_square: Any  # and of the repaired multipliers'.
    dual_weights: Any  # That plane's Σ α y x, without a kernel.


def sums_over_rows(
    ar: Floats,
    chunks: Chunks,
    kernel: Kernel,
    plane: Plane,
    theta: Array,
    repaired: Array,
    squared: bool = False,
    edge: float = 1.0,
) -> Sums:
    """θ is [w b], or only [b] under a kernel. The hinge begins where y·f(x) is `edge`."""
    both = np.column_stack([ar.lift(plane.dual_coef), repaired])
    hinge, least, w = ar.lift(0.0), np.inf, theta[:-1]
    total: Any = 0.0  # Σ α y x without a kernel; both squared lengths with one.
    for X, y, weights, numbers in members_of(chunks, plane):
        here, there = _positions(plane, numbers)
        if len(w):
            scores = ar.product(X, w[:, None])
            total = total + ar.product(X[here].T, repaired[there, None])
        else:
            is_own = kernel.name == "precomputed" or _are_equal(X[here], plane.vectors[there])
            require(is_own, "a stored support vector differs from its row in this data")
            scores = kernel_product(ar, kernel, X, plane, both)
            total = total + (both[there] * scores[here]).sum(axis=0)
        slack = ar.upper(edge - y * (scores[:, 0] + theta[-1]))
        least = np.min(ar.lower(edge - ar.lift(slack)), initial=least)
        over = ar.lift(np.maximum(slack, 0))
        hinge = hinge + (weights * (over * over if squared else over)).sum()
    if len(w):
        return Sums(hinge, least, (w * w).sum(), (total * total).sum(), total)
    return Sums(hinge, least, total[0], total[1], None)


def plane_bounds(
    ar: Floats, chunks: Chunks, claim: MarginClaim, kernel: Kernel, plane: Plane, theta: Array
) -> tuple[float, float]:
    repaired, linear = _feasible(ar, chunks, claim, plane)
    sums = sums_over_rows(ar, chunks, kernel, plane, theta, repaired, claim.squared)
    hinge, least, w = sums.hinge, sums.least_margin, theta[:-1]
    if claim.is_l1:  # The dual needs ‖Σ α y x‖∞ ≤ 1, and is concave along the ray to zero.
        largest = np.max(ar.upper(abs(sums.dual_weights)), initial=1.0)
        dual = max(float(ar.lower(linear / ar.lift(largest))), 0.0)
        primal = float(ar.upper(abs(w).sum() + claim.C * hinge))
        face = w.astype(float)
        is_small = 0 < np.count_nonzero(face) ** 2 * len(plane.rows) <= MAX_FACE_WORK
        if ar.tight and claim.squared and is_small and dual < primal * (1 - 1e-8):
            dual = max(dual, _face_dual(ar, chunks, claim, plane, face))
        return primal, dual
    dual = max(float(ar.lower(linear - sums.dual_square / 2)), 0.0)
    if np.isfinite(claim.C):
        return float(ar.upper(sums.square / 2 + claim.C * hinge)), dual
    require(least > 0.5, f"a row lies inside the hard margin, with y·f(x) = {least:.6g}")
    # Rescaled by its least margin, the plane is feasible. Its shortfall counts as a gap too.
    primal = float(ar.upper(sums.square / 2 / ar.lift(min(least, 1.0)) ** 2))
    return primal, min(dual, primal * least)


def worst_plane(
    ar: Floats,
    chunks: Chunks,
    parameters: Parameters,
    bounds_of: Callable[[Plane, Array], tuple[float, float]],
) -> tuple[float, float]:
    kernel, planes = parameters.kernel, list(parameters.planes())
    is_linear = parameters.coef is not None
    require(kernel.is_semidefinite, "the kernel is not positive semidefinite")
    require(is_linear or kernel.name in ("rbf", "poly") or kernel.is_users, "no such kernel")
    thetas = parameters.theta(ar) if is_linear else ar.lift(parameters.intercept[:, None])
    require(len(thetas) == len(planes), "the model does not have one row a plane")
    found = []
    for plane, theta in zip(planes, thetas, strict=True):
        found.append(bounds_of(plane, theta))
        if kernel.is_users and len(plane.rows):
            _test_users_kernel(chunks, kernel, plane)
    return max(found, key=lambda pair: relative_gap(*pair))


def bounds(
    ar: Floats, chunks: Chunks, claim: MarginClaim, parameters: Parameters, _tol: float
) -> tuple[float, float]:
    is_linear = parameters.coef is not None
    require(claim.C > 0 and claim.intercept in ("free", "none"), "the claim is no SVM's")
    require(not claim.is_l1 or (is_linear and np.inf > claim.C), "no such L1 problem")
    has_none = claim.intercept == "free" or not parameters.intercept.any()
    require(has_none, "an intercept appears, but the claim has none")
    return worst_plane(
        ar, chunks, parameters, partial(plane_bounds, ar, chunks, claim, parameters.kernel)
    )
