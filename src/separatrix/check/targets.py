"""Bounds on many two-class ridge fits to the same rows, a batch of targets at a time.

For one target, let q be the model's probabilities and v = q(1 − q). With |s| < 1, q + s·v are
probabilities too, and one s gives them the labels' total, as a free intercept demands. Since χ²
bounds the Kullback-Leibler divergence, their entropy is at least that of q, less
Σ w·s·v·(score + s). The optimum is at least that, less ‖G‖²/(2·ridge), where
G = Σ w (q + s·v − y) x.

A target that this leaves short is checked as a logistic model of its own, which has sharper bounds.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from separatrix.certificate import (
    Array,
    Chunks,
    LogisticClaim,
    Matrix,
    TargetsClaim,
    relative_gap,
)
from separatrix.check.arithmetic import Balls, Floats, dense, require
from separatrix.check.claims import check
from separatrix.check.parameters import Parameters

BATCH, BATCH_IN_BALLS, MOST_BATCH_COEFFICIENTS = 64, 4, 1 << 22
CERTAIN = 1e30  # The intercept, up or down, that stands for an infinite one.


def _tables(chunks: Chunks, targets: Array) -> Iterator[tuple[Matrix, Array, Array]]:
    for X, Y, weights in chunks():
        used, labels = weights > 0, dense(Y[:, targets]).astype(float)
        yield (X, labels, weights) if used.all() else (X[used], labels[used], weights[used])


def _require_constant(chunks: Chunks, targets: Array, theta: Array) -> None:
    """These have no optimum, but a loss that tends to zero."""
    require(theta[:, :-1] == 0, "a target that is always predicted has coefficients")
    for _, Y, _ in _tables(chunks, targets):
        require((theta[:, -1] > 0) == Y, "a target that is always predicted is not constant")


def _batch_bounds(
    ar: Floats, chunks: Chunks, targets: Array, theta: Array, ridges: Array, is_free: bool
) -> tuple[Array, Array]:
    W, b, m = ar.lift(theta[:, :-1].T), ar.lift(theta[:, -1]), len(targets)
    loss = entropy = imbalance = variance = drift = products = ar.lift(0.0)
    for X, Y, weights in _tables(chunks, targets):
        scores, w = ar.product(X, W) + b, weights[:, None]
        side = np.where(scores.astype(float) > 0, 1.0, -1.0)
        lead = side * scores
        odds = np.exp(-lead)  # Of the less likely label, whose probability keeps its digits.
        surprise, rare = np.log1p(odds), odds / (1 + odds)
        share = np.where(side > 0, 1 - ar.lift(Y), ar.lift(Y))
        residuals, v = w * side * (share - rare), w * rare * (1 - rare)
        loss = loss + (w * (surprise + share * lead)).sum(axis=0)
        entropy = entropy + (w * (surprise + rare * lead)).sum(axis=0)
        imbalance, variance = imbalance + residuals.sum(axis=0), variance + v.sum(axis=0)
        drift = drift + (v * scores).sum(axis=0)
        products = products + ar.product(X.T, np.hstack([residuals, v]))
    s = -imbalance / variance if is_free else ar.lift(np.zeros(m))
    G = products[:, :m] + s * products[:, m:]
    primal = ar.upper(loss + (W * W).sum(axis=0) * ridges / 2)
    dual = ar.lower(entropy - s * (drift + s * variance) - (G * G).sum(axis=0) / ridges / 2)
    return primal, np.where(ar.upper(abs(s)) < 1, np.fmax(dual, 0.0), 0.0)


def _bounds_alone(
    ar: Floats, chunks: Chunks, target: int, claim: LogisticClaim, model: Parameters, tol: float
) -> tuple[float, float]:
    def two_classes() -> Iterator[tuple[Matrix, Array, Array]]:
        for X, y, weights in _tables(chunks, np.array([target])):
            is_hard = np.isin(y, (0, 1)).all()
            yield X, y[:, 0].astype(int) if is_hard else np.hstack([1 - y, y]), weights

    theta = claim.dual_point
    own = replace(model, n_classes=2, coef=theta[:, :-1], intercept=theta[:, -1], products=1)
    if isinstance(ar, Balls):
        return check(claim, own, two_classes, tol, True, ar.deadline)
    return check(claim, own, two_classes, tol, False)


def bounds(
    ar: Floats, chunks: Chunks, claim: TargetsClaim, parameters: Parameters, tol: float
) -> tuple[float, float]:
    """Those of the target with the widest relative gap, or of the first that is beyond `tol`."""
    coef, intercept, ridges = np.asarray(parameters.coef), parameters.intercept, claim.ridges
    m, d = parameters.n_classes, parameters.n_features
    is_shaped = coef.shape == (m, d) and intercept.shape == ridges.shape == (m,)
    require(is_shaped, "the coefficients do not have one row a target")
    require(parameters.scale is None, "the claim is not about scaled columns")
    is_ridge = ((ridges > 0) & (ridges < np.inf)).all() and claim.intercept in ("free", "none")
    require(is_ridge, "the claim's penalty is not a ridge")
    is_certain, is_free = abs(intercept) >= CERTAIN, claim.intercept == "free"
    require(is_free or intercept[~is_certain] == 0, "an intercept appears, but the claim has none")

    def batches(targets: Array) -> Iterator[tuple[Array, Array]]:
        size = BATCH_IN_BALLS if isinstance(ar, Balls) else BATCH
        size = max(min(size, MOST_BATCH_COEFFICIENTS // d), 1)
        for start in range(0, len(targets), size):
            batch = targets[start : start + size]
            yield batch, np.column_stack([coef[batch], intercept[batch]])

    for batch, theta in batches(np.flatnonzero(is_certain)):
        _require_constant(chunks, batch, theta)
    found = [(0.0, 0.0)]
    for batch, theta in batches(np.flatnonzero(~is_certain)):
        primals, duals = _batch_bounds(ar, chunks, batch, theta, ridges[batch], is_free)
        for target, row, primal, dual in zip(batch, theta, primals, duals, strict=True):
            pair = float(primal), float(dual)
            if not relative_gap(*pair) <= tol:
                own = LogisticClaim(float(ridges[target]), 0.0, claim.intercept, row[None])
                pair = _bounds_alone(ar, chunks, target, own, parameters, tol)
            if not relative_gap(*pair) <= tol:
                return pair
            found.append(pair)
    return max(found, key=lambda pair: relative_gap(*pair))
