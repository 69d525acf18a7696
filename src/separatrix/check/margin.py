"""Bounds on one two-class SVM.

primal = ‖w‖²/2 + C Σ hinge(y·f(x))
dual   = Σ α − ‖Σ α y φ(x)‖²/2,   0 ≤ α ≤ C,   Σ α y = 0 if the intercept is free
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from separatrix.certificate import Array, Chunks, Kernel, MarginClaim, Matrix
from separatrix.check.arithmetic import UNDERFLOW, Floats, Refuted, dense, rounding

KERNEL_TILE = 1 << 20


@dataclass(frozen=True)
class Plane:
    """Class `positive` against `negative`, or against all others if that is None."""

    positive: int
    negative: int | None
    intercept: float
    rows: Array  # Row numbers of the support vectors.
    dual_coef: Array  # y·α
    coef: Array | None = None  # Without a kernel.
    vectors: Matrix = None  # With one.


def _members(chunks: Chunks, plane: Plane) -> Iterator[tuple[Any, ...]]:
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


def _feasible(ar: Floats, chunks: Chunks, claim: MarginClaim, plane: Plane) -> tuple[Any, Any]:
    """The multipliers y·α, repaired to meet the constraints, and the dual's linear part."""
    signs, weights = np.zeros((2, len(plane.rows)))
    for _, y, w, numbers in _members(chunks, plane):
        here, there = _positions(plane, numbers)
        signs[there], weights[there] = y[here], w[here]
    alpha = signs * plane.dual_coef
    if not (alpha > 0).all():
        raise Refuted("a support vector is missing from this data, or is in another class")
    if np.isfinite(claim.C) and not claim.squared:
        alpha = np.minimum(alpha, ar.lower(ar.lift(weights) * claim.C))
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


def _squares(X: Matrix) -> Array:
    return np.asarray((X * X).sum(axis=1)).ravel()


def _kernel_values(kernel: Kernel, X: Matrix, S: Matrix) -> tuple[Array, Any]:
    """K(X, S) in float64 and a bound on its error, granting `exp` and `**` a few last bits."""
    unit = rounding(X.shape[1] + 8)
    if kernel.name == "poly":
        base = kernel.gamma * dense(X @ S.T) + kernel.coef0
        size = kernel.gamma * np.sqrt(np.outer(_squares(X), _squares(S))) + abs(kernel.coef0)
        return base**kernel.degree, 2 * kernel.degree * unit * size**kernel.degree
    lengths = kernel.gamma * (_squares(X)[:, None] + _squares(S))
    if lengths.max() > 1e3 and isinstance(X, np.ndarray):  # Expanding the square would cancel.
        from scipy.spatial.distance import cdist

        lengths = exponent = kernel.gamma * cdist(X, dense(S), "sqeuclidean")
    else:
        exponent = lengths - 2 * kernel.gamma * dense(X @ S.T)
    values = np.exp(-exponent)
    return values, values * np.expm1(np.minimum(2 * unit * (lengths + 1), 700)) + UNDERFLOW


def _kernel_product(ar: Floats, kernel: Kernel, X: Matrix, plane: Plane, V: Array) -> Array:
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
        return np.exp(kernel.gamma * (2 * inner - _squares(A)[:, None] - _squares(B))) @ V
    middle = V.astype(float)
    spread = ar.upper(abs(V - middle))
    step = max(KERNEL_TILE // len(V), 1)
    parts = []
    for start in range(0, X.shape[0], step):
        K, error = _kernel_values(kernel, X[start : start + step], S)
        radius = abs(K) @ (spread + rounding(len(V)) * abs(middle)) + error @ (abs(middle) + spread)
        parts.append(ar.lift(K @ middle, 1.001 * radius))
    return np.vstack(parts)


def bounds(
    ar: Floats, chunks: Chunks, claim: MarginClaim, kernel: Kernel, plane: Plane
) -> tuple[float, float]:
    if claim.intercept == "none" and plane.intercept != 0:
        raise Refuted("the model has an intercept, but was fitted without one")
    repaired, linear = _feasible(ar, chunks, claim, plane)
    both = np.column_stack([ar.lift(plane.dual_coef), repaired])
    hinge, least = ar.lift(0.0), np.inf
    total: Any = 0.0  # Σ α y x without a kernel; both squared lengths with one.
    for X, y, weights, numbers in _members(chunks, plane):
        here, there = _positions(plane, numbers)
        if plane.coef is not None:
            scores = ar.product(X, ar.lift(plane.coef[:, None]))
            total = total + ar.product(X[here].T, repaired[there, None])
        else:
            if (
                kernel.name != "precomputed"
                and (dense(X[here]) != dense(plane.vectors[there])).any()
            ):
                raise Refuted("a stored support vector differs from its row in this data")
            scores = _kernel_product(ar, kernel, X, plane, both)
            total = total + (both[there] * scores[here]).sum(axis=0)
        slack = ar.upper(1 - y * (scores[:, 0] + plane.intercept))
        least = np.min(ar.lower(1 - ar.lift(slack)), initial=least)
        over = ar.lift(np.maximum(slack, 0))
        hinge = hinge + (weights * (over * over if claim.squared else over)).sum()
    if plane.coef is not None:
        w = ar.lift(plane.coef)
        total = [(w * w).sum(), (total * total).sum()]
    if np.isfinite(claim.C):
        primal = total[0] / 2 + claim.C * hinge
    elif least > 0.999:  # Rescaled by its least margin, the plane is feasible.
        primal = total[0] / 2 / ar.lift(min(least, 1.0)) ** 2
    else:
        raise Refuted(f"a row lies inside the hard margin, with y·f(x) = {least:.6g}")
    return float(ar.upper(primal)), max(float(ar.lower(linear - total[1] / 2)), 0.0)
