"""The residual of LDA's equations.

Σ·coef_c = μ_c − μ̄   and   intercept_c = log π_c − coef_c·(μ_c + μ̄)/2

With two classes the model holds the difference of the two rows.
"""

from typing import Any

import numpy as np

from separatrix.certificate import Array, Chunks, DiscriminantClaim
from separatrix.check.arithmetic import Balls, Floats, dense, require
from separatrix.check.parameters import Parameters


def _check_rank(
    chunks: Chunks, claim: DiscriminantClaim, origin: Array, means: Array, totals: Array
) -> None:
    """The directions that the claim leaves out must not vary within the classes."""
    varies, outside = claim.scale > 0, 0.0
    for X, labels, weights in chunks():
        centred = (dense(X) - origin - means.T[labels])[weights > 0]
        is_constant = abs(centred) <= 1e-11 * abs(means.T + origin).max(axis=0)
        require(is_constant[:, ~varies], "a column left out as constant varies within a class")
        if claim.span is not None:
            scaled = centred / np.where(varies, claim.scale, np.inf)
            scaled -= scaled @ claim.span @ claim.span.T
            outside += weights[weights > 0] @ (scaled**2).sum(axis=1) / totals.sum()
    is_flat = outside <= len(varies) * max(claim.rank_tol, 1e-7) ** 2
    require(is_flat, "a direction left out as redundant varies within the classes")


def _share_outside(ar: Floats, claim: DiscriminantClaim, W: Array) -> float:
    """How much of the coefficients lies along the directions that were left out."""
    require(W[claim.scale == 0] == 0, "a column left out as constant has a coefficient")
    if claim.span is None:
        return 0.0
    span, scaled = claim.span, W * claim.scale[:, None]
    is_basis = abs(span.T @ span - np.eye(span.shape[1])) < 1e-9
    require(is_basis, "the directions that were kept are not orthonormal")
    outside = scaled - ar.product(span, ar.product(span.T, scaled))
    return float(ar.upper(abs(outside)).max() / (ar.lower(abs(scaled)).max() + 1e-7))


def bounds(
    ar: Floats, chunks: Chunks, claim: DiscriminantClaim, parameters: Parameters, _tol: float
) -> tuple[float, float]:
    """1, and 1 less the largest error in any equation, relative to that equation's terms."""
    k, d, theta = parameters.n_classes, parameters.n_features, parameters.theta(ar)
    require(theta.shape == (k if k > 2 else 1, d + 1), "the model does not have one row a class")
    is_shrinkage = (claim.kept >= 0).all() and (claim.target >= 0).all()
    require(is_shrinkage, "the claim's shrinkage is negative")
    origin = np.zeros(d)
    if not isinstance(ar, Balls):  # Offsets would swamp float64.
        origin = next(dense(X[w > 0][:1])[0] for X, _, w in chunks() if w.any())
    sums, totals = ar.lift(np.zeros((d, k))), ar.lift(np.zeros(k))
    for X, labels, weights in chunks():
        members = ar.lift(weights[:, None] * (labels[:, None] == np.arange(k)))
        sums, totals = (
            sums + ar.product((dense(X) - origin).T, members),
            totals + members.sum(axis=0),
        )
    means = sums / totals
    if claim.covariance is None and (claim.span is not None or not claim.scale.all()):
        _check_rank(chunks, claim, origin, means.astype(float), totals.astype(float))

    W = theta[:, :-1].T
    priors = totals if claim.priors is None else ar.lift(claim.priors)
    priors = priors / priors.sum()
    factors = claim.kept * (1 / totals.sum() if claim.is_centred else priors / totals)
    image, offsets, variance = claim.target[:, None] * W, means.T @ W, claim.target.copy()
    for X, labels, weights in chunks():
        rows, shares = dense(X) - origin, (weights * factors[labels])[:, None]
        U = shares * (ar.product(rows, W) - offsets[labels])
        by_class = ar.product((labels == np.arange(k)[:, None]).astype(float), U)
        image = image + ar.product(rows.T, U) - means @ by_class
        variance += shares.astype(float)[:, 0] @ (rows - means.astype(float).T[labels]) ** 2

    if claim.covariance is not None:
        image, variance = (
            image + ar.product(claim.covariance, W),
            variance + claim.covariance.diagonal(),
        )

    def contrast(table: Any) -> Any:
        return table if k > 2 else table[..., 1:] - table[..., :1]

    centre = means @ priors if claim.is_centred or k == 2 else ar.lift(-origin)
    inverse = (claim.scale > 0)[:, None] / np.where(claim.scale > 0, claim.scale, 1.0)[:, None]
    wanted = contrast(means - centre[:, None]) * inverse
    error = image * inverse - wanted
    if claim.span is not None:
        error = ar.product(claim.span, ar.product(claim.span.T, error))
    spread = np.sqrt(variance)
    unit = np.sqrt(claim.target) if claim.target.all() else spread
    blur = 1e-11 * abs(means.astype(float) + origin[:, None]).max(axis=1)
    require(abs(claim.scale - unit) <= unit / 2 + blur, "the claim's units are not this data's")
    size = spread[:, None] * inverse * (spread @ abs(W.astype(float))) + ar.upper(abs(wanted)).max()
    worst = np.max(ar.upper(abs(error)) / (size + 1e-7), initial=_share_outside(ar, claim, W))

    middles = (means + centre[:, None] if k > 2 else means.sum(axis=1, keepdims=True)) / 2
    terms = W * (middles + origin[:, None])
    error = ar.upper(abs(contrast(np.log(priors)) - terms.sum(axis=0) - theta[:, -1]))
    return 1.0, 1.0 - float(np.max(error / (1 + ar.upper(abs(terms).sum(axis=0))), initial=worst))
