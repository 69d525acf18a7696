"""Bounds on L(θ) + λ·R(‖θ‖), for any norm and any increasing R.

A dual point gives L(θ) ≥ entropy − ‖θ‖·‖G‖_*, a line in t = ‖θ‖. The claim cuts the t axis
into pieces and names a line for each. With R replaced by a line below it, the least value
on a piece is at one of its ends.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from separatrix.certificate import Array, Chunks, Floor, Growth, LogisticClaim, Norm, NormClaim
from separatrix.check import logistic, softmax
from separatrix.check.arithmetic import Floats, require
from separatrix.check.parameters import Parameters

DAMPING, MAX_STEERED = 1e-4, 400
DUALS = {
    "frobenius": "frobenius",
    "l1": "max",
    "max": "l1",
    "group": "longest column",
    "nuclear": "spectral",
    "spectral": "nuclear",
}


def _root(ar: Floats, squares: Any) -> Any:
    return np.sqrt(ar.lift(np.maximum(ar.upper(squares), 0)))


def norm_above(ar: Floats, name: str, A: Array) -> float:
    """An upper bound on a norm of A."""
    if name in ("nuclear", "spectral"):
        # Rotate the rows until they are nearly orthogonal, and pay for the rotation's error.
        A = A if len(A) <= A.shape[1] else A.T
        U = np.linalg.svd(A.astype(float), full_matrices=False)[0]
        defect = ar.upper(abs(ar.product(U.T, ar.lift(U)) - np.eye(len(U))).sum(axis=1)).max()
        rows = ar.product(U.T, A)
        gram = rows @ rows.T
        if name == "nuclear":
            size = _root(ar, np.diag(gram)).sum()
        else:
            size = _root(ar, ar.upper(abs(gram).sum(axis=1)).max())  # Gershgorin.
        return float(ar.upper(size / np.sqrt(1 - ar.lift(defect))))
    if name == "frobenius":
        return float(ar.upper(_root(ar, (A * A).sum())))
    parts = abs(A) if name in ("l1", "max") else _root(ar, (A * A).sum(axis=0))
    return float(ar.upper(parts.sum() if name in ("l1", "group") else parts).max())


def _size(ar: Floats, norm: str | Norm, A: Array, dual: bool) -> float:
    if isinstance(norm, str):
        return norm_above(ar, DUALS[norm] if dual else norm, A)
    return float(norm.dual(A) if dual else norm.value(A))


def _grow(ar: Floats, growth: Growth, radii: Array) -> Array:
    if callable(growth):
        return np.array([growth(radius) for radius in radii], dtype=float)
    return np.where(radii > 0, ar.lift(np.where(radii > 0, radii, 1)) ** growth, ar.lift(0.0))


def _least_loss(ar: Floats, chunks: Chunks, floor: Floor, d: int) -> float:
    fit = floor.fit
    is_plain = not fit.ridge and not fit.lasso and fit.intercept == "free"
    is_plain &= type(fit) is LogisticClaim and not fit.terms.names() and not fit.has_offset
    require(is_plain, "the floor under the loss is not an unpenalised fit")
    require(np.diff(floor.classes) > 0, "the floor's classes are not in order")

    def chosen() -> Iterator[tuple[Any, Array, Array]]:
        start = 0
        for X, labels, weights in chunks():
            kept = np.isin(labels, floor.classes)
            if floor.rows is not None:
                kept &= np.isin(start + np.arange(len(labels)), floor.rows)
            yield X, np.searchsorted(floor.classes, labels) * kept, weights * kept
            start += len(labels)

    own = Parameters(len(floor.classes), d, fit.dual_point[:, :-1], fit.dual_point[:, -1])
    return logistic.bounds(ar, chosen, fit, own, 1e-6)[1]


def _steered(
    ar: Floats, chunks: Chunks, theta: Array, wanted: Array, normed: slice
) -> softmax.Sums:
    """The sums after a damped Newton step towards the gradient `wanted`. Any step is valid."""
    lifted, size = ar.lift(theta), abs(theta[:, normed]).max()
    point = softmax.sums(ar, chunks, lifted)
    if not (ar.tight and size and wanted.any()):
        return point
    H = softmax.hessian(ar, chunks, lifted, np.ones(theta.shape[1], dtype=bool), len(theta))
    damping, target = np.full(theta.shape, 1e-50), np.zeros(theta.shape)  # A free intercept's.
    damping[:, normed], target[:, normed] = DAMPING * abs(wanted).max() / size, wanted[:, normed]
    H = H.reshape(theta.size, -1) + np.diag(damping.ravel())
    step = ar.solve(H, (target - point.gradient).ravel(), is_guess=True).reshape(theta.shape)
    return softmax.linearised(ar, chunks, lifted, point, step, may_skip=True) or point


def bounds(
    ar: Floats, chunks: Chunks, claim: NormClaim, parameters: Parameters, _tol: float
) -> tuple[float, float]:
    theta, knots, growth = parameters.theta(ar), claim.knots, claim.growth
    softmax.require_shape(theta, parameters.n_classes, parameters.n_features)
    require(claim.dual_points.shape[1:] == theta.shape, "a dual point has the wrong shape")
    if claim.pulls is not None:
        is_shaped = claim.pulls.shape == claim.dual_points.shape and theta.size <= MAX_STEERED
        require(is_shaped and np.isfinite(claim.pulls), "the dual points' gradients are malformed")
    rises = 0 < claim.lam < np.inf and (callable(growth) or 0 < growth < np.inf)
    require(rises and claim.intercept in ("free", "penalized"), "the claim's penalty is no penalty")
    is_cut = knots[0] == 0 and (np.diff(knots) > 0).all() and len(claim.lines) == len(knots) - 1
    require(is_cut, "the certificate's radii do not rise from zero, with a line between each two")
    normed = slice(None) if claim.intercept == "penalized" else slice(-1)
    radius = _size(ar, claim.norm, theta[:, normed], dual=False)
    penalty = claim.lam * _grow(ar, claim.growth, np.array([radius]))[0]
    primal = float(ar.upper(softmax.sums(ar, chunks, theta).loss + penalty))

    heights, slopes = np.zeros((2, len(claim.dual_points) + 1))  # The last line is level.
    if claim.floor is not None:
        heights[-1] = _least_loss(ar, chunks, claim.floor, parameters.n_features)
    for index, dual_point in enumerate(claim.dual_points):
        if claim.pulls is None:
            point = softmax.sums(ar, chunks, ar.lift(dual_point))
        else:
            point = _steered(ar, chunks, dual_point, claim.pulls[index], normed)
        point = softmax.balanced(ar, chunks, point) if claim.intercept == "free" else point
        heights[index] = ar.lower(point.entropy)
        slopes[index] = _size(ar, claim.norm, point.gradient[:, normed], dual=True)

    grown = _grow(ar, growth, knots)
    dual = ar.lower(claim.lam * grown[-1] + heights[-1])  # Holds beyond the last knot.
    for end in (slice(-1), slice(1, None)):
        t = ar.lift(knots[end])
        if callable(growth):
            below = grown[:-1]  # Known only to be increasing.
        elif growth <= 1:
            below = grown[end]  # The chord.
        else:
            middle = (knots[:-1] + knots[1:]) / 2
            below = _grow(ar, growth, middle) * (1 + growth * (t / middle - 1))  # The tangent.
        values = heights[claim.lines] - slopes[claim.lines] * t + claim.lam * below
        dual = np.min(ar.lower(values), initial=dual)
    return primal, max(float(dual), 0.0)
