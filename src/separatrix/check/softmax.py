"""Bounds on softmax objectives. θ has one row a score and the intercept in its last column.

For any table Q of probabilities, and any θ,

    L(θ) ≥ entropy(Q) + ⟨θ, G⟩,   G = Σ w (q − y) ⊗ (x, 1).

Adding the penalty and minimising over θ gives a lower bound on the optimum.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from separatrix.certificate import INTERCEPTS, Array, Chunks, LogisticClaim, Matrix
from separatrix.check.arithmetic import Floats, dense, require
from separatrix.check.parameters import Parameters

ALIAS_TOLERANCE = 1e-9
MAX_REPAIR_SIZE = 8_000


@dataclass(frozen=True)
class Sums:
    loss: Any
    entropy: Any
    gradient: Array


def _scores(ar: Floats, X: Matrix, theta: Array) -> Array:
    scores = ar.product(X, theta[:, :-1].T) + theta[:, -1]
    return scores if len(theta) > 1 else np.hstack([ar.lift(np.zeros(scores.shape)), scores])


def _moment(ar: Floats, X: Matrix, U: Array) -> Array:
    return np.vstack([ar.product(X.T, U), U.sum(axis=0)]).T


def _tables(ar: Floats, chunks: Chunks, theta: Array) -> Iterator[tuple[Any, ...]]:
    """For each chunk: its rows, weights, one-hot labels and log-probabilities."""
    for X, labels, weights in chunks():
        used = weights > 0
        if not used.all():
            X, labels, weights = X[used], labels[used], weights[used]
        scores = _scores(ar, X, theta)
        own = labels[:, None] == np.arange(scores.shape[1])
        excess = np.where(own, ar.lift(0.0), scores - scores[own][:, None])
        top = ar.lift(np.maximum(excess.astype(float).max(axis=1), 0))
        others = (np.exp(excess - top[:, None]) * ~own).sum(axis=1)
        loss = top + np.log1p(others + np.expm1(-top))  # Keeps its digits near zero.
        yield X, weights[:, None], own, excess - loss[:, None]


def sums(ar: Floats, chunks: Chunks, theta: Array) -> Sums:
    """The loss at θ, which is in `ar`'s numbers, and the entropy and G of its probabilities."""
    loss = entropy = ar.lift(0.0)
    gradient = ar.lift(np.zeros(theta.shape))
    for X, weights, own, log_Q in _tables(ar, chunks, theta):
        Q = np.exp(log_Q)
        wrong = Q * ~own
        residual = weights * (wrong - own * wrong.sum(axis=1, keepdims=True))
        loss = loss - (weights[:, 0] * log_Q[own]).sum()
        entropy = entropy - (weights * Q * log_Q).sum()
        gradient = gradient + _moment(ar, X, residual[:, -len(theta) :])
    return Sums(loss, entropy, gradient)


def balanced(ar: Floats, chunks: Chunks, point: Sums) -> Sums:
    """Mix Q with a little of one constant row, so that the intercept's G is exactly zero."""
    scores = len(point.gradient)
    k = max(scores, 2)
    by_class = ar.lift(np.zeros((k, point.gradient.shape[1])))
    for X, labels, weights in chunks():
        own = labels[:, None] == np.arange(k)
        by_class = by_class + _moment(ar, X, ar.lift(weights[:, None] * own))
    totals, surplus = by_class[:, -1], point.gradient[:, -1]
    excess = surplus if scores > 1 else np.concatenate([-surplus, surplus])
    share = ar.lift(min(max(ar.upper(excess / totals).max(), 0.0), 1.0))
    # The constant row, times its share and the total weight. It is non-negative.
    filler = (share * totals - (1 - share) * excess)[-scores:]
    mean = by_class.sum(axis=0) / totals.sum()
    gradient = (1 - share) * point.gradient + np.outer(filler, mean) - share * by_class[-scores:]
    return Sums(point.loss, (1 - share) * point.entropy, gradient)  # Entropy is concave.


def _penalized(claim: LogisticClaim, theta: Array) -> Array:
    return theta if claim.intercept == "penalized" else theta[:, :-1]


def _penalty(claim: LogisticClaim, theta: Array) -> Any:
    W = _penalized(claim, theta)
    return claim.ridge * (W * W).sum() / 2 + claim.lasso * abs(W).sum()


def _conjugate_bound(ar: Floats, chunks: Chunks, claim: LogisticClaim, point: Sums) -> float:
    if claim.intercept == "free":
        point = balanced(ar, chunks, point)
    size = abs(_penalized(claim, point.gradient))
    if claim.ridge > 0:
        beyond = ar.lift(np.maximum(ar.upper(size - claim.lasso), 0))
        return float(ar.lower(point.entropy - (beyond * beyond).sum() / claim.ridge / 2))
    # Moving Q towards the labels shrinks G in proportion, and the entropy by no more.
    largest = ar.lift(max(ar.upper(size).max(), claim.lasso))
    return float(ar.lower(point.entropy * claim.lasso / largest))


def _aliased(chunks: Chunks, aliases: Array) -> list[int]:
    remainder, size = np.zeros((2, aliases.shape[1]))
    for X, _, weights in chunks():
        X = X[weights > 0]
        remainder = np.vstack([remainder, abs(X @ aliases[:-1] + aliases[-1])]).max(axis=0)
        size = np.vstack([size, abs(X) @ abs(aliases[:-1]) + abs(aliases[-1])]).max(axis=0)
    is_alias = (remainder <= ALIAS_TOLERANCE * size) & np.isfinite(size) & aliases[:-1].any(axis=0)
    require(is_alias, "a column left out as aliased is no combination of the others")
    return [int(np.flatnonzero(alias[:-1])[-1]) for alias in aliases.T]


def _repaired_bound(ar: Floats, chunks: Chunks, claim: LogisticClaim, point: Sums) -> float:
    """The bound from Q linearised along the exact Newton step s, which meets every equality.

    It is a table of probabilities if s moves no two scores of a row apart by more than 1,
    and its gap is then at most gᵀH⁻¹g, because χ² bounds the Kullback-Leibler divergence.
    """
    theta = ar.lift(claim.dual_point)
    scores, width = theta.shape
    free = max(scores - 1, 1)  # Class 0 is the reference.
    ridge = np.full(width, claim.ridge)
    ridge[-1] *= claim.intercept == "penalized"
    if scores > 1:  # Shifting all classes alike changes no probability.
        coupling = np.eye(free) - ar.lift(1.0) / scores
        centred = theta - theta.sum(axis=0) / scores
    else:
        coupling, centred = ar.lift(np.eye(1)), theta
    hessian = np.kron(coupling, np.diag(ridge)).reshape(free, width, free, width)
    for X, weights, _, log_Q in _tables(ar, chunks, theta):
        rows = np.hstack([dense(X), np.ones((X.shape[0], 1))])
        Q, blurred = np.exp(log_Q), ar.lift(rows, ar.blur * abs(rows))
        for a in range(1, free + 1):
            for b in range(a, free + 1):
                other = np.delete(Q, a, axis=1).sum(axis=1) if a == b else -Q[:, b]
                block = ar.product(rows.T, weights * (Q[:, a] * other)[:, None] * blurred)
                hessian[a - 1, :, b - 1] += block
                if a != b:
                    hessian[b - 1, :, a - 1] += block
    kept = np.ones((free, width), dtype=bool)
    kept[:, -1] = claim.intercept != "none"
    if claim.aliases is not None:
        kept[:, _aliased(chunks, claim.aliases)] = False
        require(claim.dual_point[-free:][~kept] == 0, "the dual point uses a column left out")
    gradient = (point.gradient + centred * ridge)[-free:][kept]
    step = ar.lift(np.zeros((max(scores, 1), width)))
    step[-free:][kept] = ar.solve(hessian[kept][:, kept], gradient)
    for X, _, weights in chunks():
        moves = _scores(ar, X[weights > 0], step)
        if not (ar.upper(moves).max(axis=1) - ar.lower(moves).min(axis=1) < 0.99).all():
            return 0.0
    value = point.loss + (centred * centred * ridge).sum() / 2
    return float(ar.lower(value - abs(gradient @ step[-free:][kept])))


def require_shape(theta: Array, k: int, d: int) -> None:
    is_right = theta.shape == (k, d + 1) or (k == 2 and theta.shape == (1, d + 1))
    require(is_right, "the coefficients do not have one row a class")


def bounds(
    ar: Floats, chunks: Chunks, claim: LogisticClaim, parameters: Parameters, tol: float
) -> tuple[float, float]:
    """An upper bound on the objective at θ, and a lower bound on its minimum."""
    theta, dual_point = parameters.theta(ar), ar.lift(claim.dual_point)
    require_shape(theta, parameters.n_classes, parameters.n_features)
    require(theta.shape == dual_point.shape, "the dual point has another shape than the model")
    is_convex = 0 <= claim.ridge < np.inf and 0 <= claim.lasso < np.inf
    require(is_convex and claim.intercept in INTERCEPTS, "the claim's penalty is not a penalty")
    require(claim.aliases is None or not claim.ridge, "a penalised fit leaves out no column")
    if claim.intercept == "none":
        in_aliases = 0 if claim.aliases is None else claim.aliases[-1]
        used = (parameters.intercept, claim.dual_point[:, -1], in_aliases)
        require(not any(map(np.any, used)), "an intercept appears, but the claim has none")
    point = sums(ar, chunks, dual_point)
    is_same = parameters.scale is None and np.array_equal(theta.astype(float), claim.dual_point)
    loss = point.loss if is_same else sums(ar, chunks, theta).loss
    primal = float(ar.upper(loss + _penalty(claim, theta)))
    dual = _conjugate_bound(ar, chunks, claim, point) if claim.ridge or claim.lasso else 0.0
    repairable = theta.size - theta.shape[1] * (len(theta) > 1) <= MAX_REPAIR_SIZE
    if dual < primal * (1 - tol) and not claim.lasso and repairable:
        own_value = float(ar.lower(point.loss + _penalty(claim, dual_point)))
        if own_value >= primal * (1 - tol):  # Otherwise the dual point itself beats θ.
            with suppress(np.linalg.LinAlgError):
                dual = np.fmax(dual, _repaired_bound(ar, chunks, claim, point))
    return primal, max(dual, 0.0)
