"""What the checks of ordered and matched fits share.

Each loss is a sum of log-sum-exps, so any chances Q give a lower bound on it. We take the chances
at the dual point, and change them to first order along a step s = M⁻¹g, where g is the gradient
and M is at most the Hessian. That makes the gradient zero. If the step is short they stay
non-negative, and the bound is within gᵀs of the loss there, since χ² bounds the Kullback-Leibler
divergence.

Under separation the bound is that of the terms on the boundary, since the others are positive.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from separatrix.certificate import Array, Chunks, LikelihoodClaim, SeparationProof
from separatrix.check import separation
from separatrix.check.arithmetic import Floats, dense, require
from separatrix.check.logistic import ALIAS_TOLERANCE
from separatrix.check.parameters import Parameters

SHORT = 0.99


def rows_of(chunks: Chunks) -> tuple[Array, Array, Array]:
    """Those with weight, together."""
    parts = [(dense(X[w > 0]), labels[w > 0], w[w > 0]) for X, labels, w in chunks()]
    X, labels, weights = map(np.concatenate, zip(*parts, strict=True))
    return X, labels, weights


def tables_of(claim: LikelihoodClaim, parameters: Parameters, count: int) -> tuple[Array, Array]:
    """The model's [W b], and the dual point's."""
    require(parameters.coef is not None and parameters.scale is None, "the model is not plain")
    theta = parameters.theta(Floats())
    is_shaped = theta.shape == claim.dual_point.shape == (count, parameters.n_features + 1)
    require(is_shaped, "the coefficients or the dual point have the wrong shape")
    require(np.isfinite(claim.dual_point), "the dual point is not finite")
    return theta, claim.dual_point


def kept_features(claim: LikelihoodClaim, theta: Array, X: Array, sizes: Array) -> Array:
    """Each alias must vanish on the rows of X, up to rounding in entries of these sizes."""
    kept = np.ones(X.shape[1], dtype=bool)
    if (aliases := claim.aliases) is not None:
        require(len(aliases) == len(kept) + 1, "the aliases have the wrong shape")
        remainder = abs(X @ aliases[:-1] + aliases[-1]).max(axis=0)
        size = (sizes @ abs(aliases[:-1]) + abs(aliases[-1])).max(axis=0)
        is_alias = (remainder <= ALIAS_TOLERANCE * size) & np.isfinite(size)
        is_alias &= aliases[:-1].any(axis=0)
        require(is_alias, "a column left out as aliased is no combination of the others")
        kept[[np.flatnonzero(alias[:-1])[-1] for alias in aliases.T]] = False
    for table in (theta, claim.dual_point):
        require(table[:, :-1][:, ~kept] == 0, "the model uses a column left out")
    return kept


def exact_shift(X: Array, starts: Array) -> Array:
    """For each run of rows, a row to subtract from columns far from zero.

    Numbers within a factor of two of each other have an exact difference (Sterbenz).
    """
    low, high = np.minimum.reduceat(X, starts), np.maximum.reduceat(X, starts)
    return np.where((high <= 2 * low) | (low >= 2 * high), low, 0.0)


def boundary_of(Z: Array, proof: SeparationProof) -> tuple[Array, Array]:
    """Which vectors stay on the boundary, and some that span them."""
    require(proof.kind == "quasi-complete", "the claim lacks a proof of separation")
    is_tied = separation.sides_under(Z, proof) == 0
    return is_tied, np.concatenate([witness.basis for witness in proof.witnesses])


def softplus(ar: Floats, x: Array) -> Array:
    top = ar.lift(np.maximum(x.astype(float), 0))
    return top + np.log1p(np.exp(x - top) + np.expm1(-top))


def times(ar: Floats, X: Array, v: Array) -> Array:
    return ar.product(X, v[:, None])[:, 0] if X.size else ar.lift(np.zeros(len(X)))


def lower_bound(
    ar: Floats, loss: Any, gradient: Array, M: Array, reach: Callable[[Array], float]
) -> float:
    """`reach` bounds the relative change that a step makes in any chance."""
    try:
        step = ar.solve(M, gradient)
    except np.linalg.LinAlgError:
        return 0.0
    if not reach(step) < SHORT:
        return 0.0
    return float(np.fmax(ar.lower(loss - abs(gradient @ step)), 0.0))
