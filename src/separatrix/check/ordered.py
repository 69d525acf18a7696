"""Bounds on the loss of proportional odds, for θ = (β, t).

A row of class j is below t_j and above t_(j−1), which gives the vectors z = (−x, e_j) and
(x, −e_(j−1)). Its chance is the product of their σ(z·θ), times 1 − exp(t_(j−1) − t_j) if it has
both. Minus the log of that last factor is convex, so the lower bound takes its tangent.
"""

from typing import Any

import numpy as np

from separatrix.certificate import Array, Chunks, OrderedClaim
from separatrix.check import likelihood, separation
from separatrix.check.arithmetic import Floats, require
from separatrix.check.likelihood import softplus, times
from separatrix.check.parameters import Parameters


def _vectors(X: Array, labels: Array, k: int) -> tuple[Array, Array]:
    """Those for the thresholds above the rows, then for those below; and each one's row."""
    above, below = np.flatnonzero(labels < k - 1), np.flatnonzero(labels > 0)
    owners, places = np.append(above, below), np.append(labels[above], labels[below] - 1)
    signs = np.append(np.ones(len(above)), -np.ones(len(below)))
    return signs[:, None] * np.hstack([-X[owners], places[:, None] == np.arange(k - 1)]), owners


def require_separated(chunks: Chunks, k: int, direction: tuple[int, ...]) -> None:
    """Exactly: along the direction, each row lies strictly between its class's thresholds."""
    X, labels, _ = likelihood.rows_of(chunks)
    separation.require_positive(_vectors(X, labels, k)[0], direction)


def _loss(ar: Floats, Z: Array, weights: Array, totals: Array, theta: Array) -> tuple[Any, Array]:
    """With the gradient of the tangents. `totals` weighs each gap between two thresholds."""
    loss = (weights * softplus(ar, -times(ar, Z, theta))).sum()
    slopes, first = ar.lift(np.zeros(len(theta))), len(theta) - len(totals) - 1
    for j, total in enumerate(totals, first):
        if total != 0:
            gap = theta[j + 1 : j + 2] - theta[j : j + 1]
            require(ar.lower(gap) > 0, "the thresholds do not rise")
            loss = loss - total * np.log(-np.expm1(-gap))[0]
            slopes[j : j + 2] += np.array([1, -1]) * total / np.expm1(gap)
    return loss, slopes


def bounds(
    ar: Floats, chunks: Chunks, claim: OrderedClaim, parameters: Parameters, _tol: float
) -> tuple[float, float]:
    k, (X, labels, weights) = parameters.n_classes, likelihood.rows_of(chunks)
    require(not claim.has_offset, "an ordered fit takes no offset")
    model, near = likelihood.tables_of(claim, parameters, k - 1)
    require(model[:, :-1] == model[0, :-1], "the planes are not parallel")
    X = X[:, kept := likelihood.kept_features(claim, model, X, abs(X))]
    shift = likelihood.exact_shift(X, np.zeros(1, int))
    Z, owners = _vectors(X - shift, labels, k)

    def point(table: Array) -> Array:
        beta = ar.lift(table[0, :-1][kept])
        return np.append(beta, ar.lift(-table[:, -1]) - (beta * shift[0]).sum())

    def totals(classes: Array) -> Array:
        own = [ar.lift(weights[labels == j]).sum() * int(j in classes) for j in range(1, k - 1)]
        return np.array(own)

    primal = _loss(ar, Z, weights[owners], totals(np.arange(k)), point(model))[0]

    columns, bounded = np.arange(Z.shape[1]), np.arange(k)
    if claim.proof is not None:
        is_tied, basis = likelihood.boundary_of(_vectors(X, labels, k)[0], claim.proof)
        columns = separation.independent_columns(Z[basis])
        bounded = np.setdiff1d(bounded, labels[owners[~is_tied]])
        Z, owners = Z[is_tied], owners[is_tied]
    theta, w = point(near), weights[owners]
    loss, slopes = _loss(ar, Z, w, totals(bounded), theta)
    margins, Z = times(ar, Z, theta), Z[:, columns]
    wrong, right = np.exp(-softplus(ar, margins)), np.exp(-softplus(ar, -margins))
    gradient = slopes[columns] - times(ar, Z.T, w * wrong)

    def reach(step: Array) -> float:
        return float(ar.upper(abs(times(ar, Z, step))).max())

    dual = likelihood.lower_bound(ar, loss, gradient, ar.gram(Z, w * wrong * right), reach)
    return float(ar.upper(primal)), dual
