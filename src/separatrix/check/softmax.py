"""Sums over the rows for softmax objectives. θ has one row a score and the intercept last.

For any table Q of probabilities, and any θ,

    L(θ) ≥ entropy(Q) + ⟨θ, G⟩,   G = Σ w (q − y) ⊗ (x, 1).

Adding the penalty and minimising over θ gives a lower bound on the optimum. This holds for
soft labels y too. A row's largest share is taken to be 1 less the others, so its sum is exact.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from separatrix.certificate import Array, Chunks, Matrix
from separatrix.check.arithmetic import Floats, dense, require

SINKING = 60.0  # How far a score under the floor is lowered.


@dataclass(frozen=True)
class Sums:
    """Moving Q to Y + s·(Q − Y) leaves at least s·entropy, which is concave.

    It also regains (1 − s)·loss − (1 − s)²·odds, since χ² bounds the Kullback-Leibler divergence.
    """

    loss: Any
    entropy: Any
    gradient: Array
    odds: Any


def scores_of(ar: Floats, X: Matrix, theta: Array) -> Array:
    scores = ar.product(X, theta[:, :-1].T) + theta[:, -1]
    return scores if len(theta) > 1 else np.hstack([ar.lift(np.zeros(scores.shape)), scores])


def _moment(ar: Floats, X: Matrix, U: Array) -> Array:
    return np.vstack([ar.product(X.T, U), U.sum(axis=0)]).T


def _own_classes(labels: Array, k: int) -> Array:
    """A mask of each row's class, or of its largest share."""
    return (labels if labels.ndim == 1 else labels.argmax(axis=1))[:, None] == np.arange(k)


def _shares(ar: Floats, labels: Array, own: Array) -> Array:
    others = ar.lift(labels * ~own)
    return others + own * (1 - others.sum(axis=1, keepdims=True))


def tables(
    ar: Floats, chunks: Chunks, theta: Array, floor: float = -np.inf
) -> Iterator[tuple[Any, ...]]:
    """For each chunk: its rows, weights, one-hot or soft labels, and log-probabilities.

    A wrong class whose score, less the row's own, is under `floor` loses nearly all of its chance.
    """
    for X, labels, weights in chunks():
        used = weights > 0
        if not used.all():
            X, labels, weights = X[used], labels[used], weights[used]
        scores = scores_of(ar, X, theta)
        own = _own_classes(labels, scores.shape[1])
        Y = own if labels.ndim == 1 else labels
        excess = np.where(own, ar.lift(0.0), scores - scores[own][:, None])
        if floor > -np.inf:
            excess = excess - SINKING * ((Y == 0) & (excess.astype(float) < floor))
        top = ar.lift(np.maximum(excess.astype(float).max(axis=1), 0))
        others = (np.exp(excess - top[:, None]) * ~own).sum(axis=1)
        loss = top + np.log1p(others + np.expm1(-top))  # Keeps its digits near zero.
        yield X, weights[:, None], Y, excess - loss[:, None]


def sums(ar: Floats, chunks: Chunks, theta: Array, floor: float = -np.inf) -> Sums:
    """The loss at θ, which is in `ar`'s numbers, and the entropy and G of its probabilities."""
    loss = entropy = odds = ar.lift(0.0)
    gradient = ar.lift(np.zeros(theta.shape))
    for X, weights, Y, log_Q in tables(ar, chunks, theta, floor):
        Q, is_hard = np.exp(log_Q), Y.dtype == bool
        own = Y if is_hard else _own_classes(Y, Y.shape[1])
        wrong = (Q if is_hard else Q - Y) * ~own
        residual = wrong - own * wrong.sum(axis=1, keepdims=True)
        if is_hard:
            losses, chi_squares = -log_Q[own], np.expm1(-log_Q[own])
        else:
            losses = -(_shares(ar, Y, own) * log_Q).sum(axis=1)
            chi_squares = np.where(Y > 0, residual * residual * np.exp(-log_Q), Q).sum(axis=1)
        loss = loss + (weights[:, 0] * losses).sum()
        entropy = entropy - (weights * Q * log_Q).sum()
        odds = odds + (weights[:, 0] * chi_squares).sum()
        gradient = gradient + _moment(ar, X, (weights * residual)[:, -len(theta) :])
    return Sums(loss, entropy, gradient, odds)


def label_entropy(ar: Floats, chunks: Chunks) -> Any:
    """That of Q = Y, whose G is zero: no model's loss is less."""
    entropy = ar.lift(0.0)
    for _, labels, weights in chunks():
        if labels.ndim == 1:
            break
        own = _own_classes(labels, labels.shape[1])
        others, w = ar.lift(labels * ~own), weights[:, None]
        rest = others.sum(axis=1, keepdims=True)
        entropy = entropy - (w * others * np.log(others + (own | (labels == 0)))).sum()
        entropy = entropy - (w * (1 - rest) * np.log1p(-rest)).sum()
    return entropy


def balanced(ar: Floats, chunks: Chunks, point: Sums) -> Sums:
    """Mix Q with a little of one constant row, so that the intercept's G is exactly zero."""
    scores = len(point.gradient)
    k = max(scores, 2)
    by_class = ar.lift(np.zeros((k, point.gradient.shape[1])))
    for X, labels, weights in chunks():
        own, w = _own_classes(labels, k), weights[:, None]
        copies = ar.lift(w * own) if labels.ndim == 1 else w * _shares(ar, labels, own)
        by_class = by_class + _moment(ar, X, copies)
    totals, imbalance = by_class[:, -1], point.gradient[:, -1]
    excess = imbalance if scores > 1 else np.concatenate([-imbalance, imbalance])
    share = ar.lift(min(max(ar.upper(excess / totals).max(), 0.0), 1.0))
    # The constant row, times its share and the total weight. It is non-negative.
    filler = (share * totals - (1 - share) * excess)[-scores:]
    mean = by_class.sum(axis=0) / totals.sum()
    gradient = (1 - share) * point.gradient + np.outer(filler, mean) - share * by_class[-scores:]
    entropy = (1 - share) * point.entropy  # It is concave.
    return Sums(point.loss, entropy, gradient, point.odds / (1 - share))


def some_columns(X: Matrix, columns: Array) -> Array:
    """Of [X 1]."""
    return np.hstack([dense(X[:, columns[:-1]]), np.ones((X.shape[0], int(columns[-1])))])


def hessian(
    ar: Floats, chunks: Chunks, theta: Array, columns: Array, count: int, floor: float = -np.inf
) -> Array:
    """The loss's, among these columns of θ in the last `count` classes. It has four axes."""
    size = int(columns.sum())
    total = ar.lift(np.zeros((count, size, count, size)))
    for X, weights, _, log_Q in tables(ar, chunks, theta, floor):
        rows, Q = some_columns(X, columns), np.exp(log_Q)
        k, weighted, Q = Q.shape[1], ar.coarse(weights * Q), ar.coarse(Q)
        for a in range(-count, 0):
            rest = reduce(add, (Q[:, c] for c in range(-k, 0) if c != a))
            for b in range(a, 0):
                block = ar.gram(rows, weighted[:, a] * (rest if a == b else -Q[:, b]))
                total[a, :, b] += block
                if a != b:
                    total[b, :, a] += block
    return total


def linearised(
    ar: Floats,
    chunks: Chunks,
    theta: Array,
    point: Sums,
    step: Array,
    may_skip: bool = False,
    floor: float = -np.inf,
) -> Sums | None:
    """Q to first order along a step, which adds H·step to G; None unless it stays non-negative.

    With `may_skip`, an entry that the step would take far stays behind, and G says what it cost.
    """
    entropy, gradient = point.entropy, point.gradient
    for X, weights, _, log_Q in tables(ar, chunks, theta, floor):
        Q, moves = np.exp(log_Q), scores_of(ar, X, step)
        moves = moves - (Q * moves).sum(axis=1, keepdims=True)
        if may_skip:
            moves = moves * (ar.upper(abs(moves)) < 0.9)
            moves = moves - (Q * moves).sum(axis=1, keepdims=True)
        if not (ar.lower(moves) > -1).all():
            return None
        entropy = entropy - (weights * Q * moves * (log_Q + 2 * moves)).sum()
        gradient = gradient + _moment(ar, X, (weights * Q * moves)[:, -len(theta) :])
    return Sums(point.loss, entropy, gradient, 2 * point.odds)


def require_shape(theta: Array, k: int, d: int) -> None:
    is_right = theta.shape == (k, d + 1) or (k == 2 and theta.shape == (1, d + 1))
    require(is_right, "the coefficients do not have one row a class")
