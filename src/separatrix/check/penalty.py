"""The penalty of a `LogisticClaim`, and what it allows a dual point to prove.

For probabilities with the entropy H and the gradient G, the optimum is at least H − g*(−G).
Bounds may take on any part b of −G, at the price of the largest ⟨b, W⟩ that they allow.
"""

from typing import Any

import numpy as np

from separatrix.certificate import INTERCEPTS, Array, Chunks, LogisticClaim
from separatrix.check.arithmetic import Floats, require


def require_variances(chunks: Chunks, scale: Array) -> None:
    """Each scale must be its column's standard deviation, or 1 if that is zero."""
    total, sums, squares, first = 0.0, 0.0, 0.0, None
    for X, _, weights in chunks():
        if first is None and weights.any():
            first = X[[weights.argmax()]]
            first = (first if isinstance(first, np.ndarray) else first.toarray())[0]
        if isinstance(X, np.ndarray) and first is not None:
            sums, squares = sums + weights @ (X - first), squares + weights @ (X - first) ** 2
        elif first is not None:
            entries = X.tocoo()
            w, moved = weights[entries.row], entries.data - first[entries.col]
            is_full = np.bincount(entries.col, w > 0, len(scale)) == np.count_nonzero(weights)
            empty = (weights.sum() - np.bincount(entries.col, w, len(scale))) * ~is_full
            sums = sums + np.bincount(entries.col, w * moved, len(scale)) - empty * first
            squares = (
                squares + np.bincount(entries.col, w * moved**2, len(scale)) + empty * first**2
            )
        total += weights.sum()
    variances = squares / total - (sums / total) ** 2
    is_right = np.isclose(np.where(variances > 0, variances, 1), scale**2, rtol=1e-6, atol=0)
    require(is_right, "the penalty is for columns of other variances than this data's")


class Terms:
    """Each array has one entry a column of θ, the intercept included."""

    def __init__(self, claim: LogisticClaim, d: int) -> None:
        terms, self.claim = claim.terms, claim

        def filled(values: Array | None, default: float) -> Array:
            require(values is None or values.shape == (d,), "the penalty is for other columns")
            return np.append(np.full(d, default) if values is None else values, default)

        self.factors, self.scale = filled(terms.factors, 1.0), filled(terms.scale, 1.0)
        self.lower, self.upper = filled(terms.lower, -np.inf), filled(terms.upper, np.inf)
        self.factors[-1] = claim.intercept == "penalized"
        sizes = np.concatenate([[claim.ridge, claim.lasso], self.factors, self.scale])
        is_convex = np.isfinite(sizes).all() and sizes.min() >= 0 and self.scale.min() > 0
        require(is_convex and claim.intercept in INTERCEPTS, "the claim's penalty is not a penalty")
        require((self.lower <= 0) & (self.upper >= 0), "the claim's bounds leave out zero")
        self.factors *= bool(claim.ridge or claim.lasso)
        self.groups, self.counts, self.group_factors = None, None, self.factors
        if terms.groups is not None:
            labels = np.append(filled(terms.groups, 0)[:-1], np.inf)
            _, firsts, self.groups, self.counts = np.unique(labels, True, True, True)
            self.group_factors = self.factors[firsts]
            require(self.group_factors[self.groups] == self.factors, "a group's factors differ")

    def free(self, theta: Array) -> Array:
        """The columns in which a dual point near θ needs a gradient of exactly zero."""
        is_inside = len(theta) > 1 or (self.lower < theta[0]) & (theta[0] < self.upper)
        is_free = (self.factors == 0) & np.isinf(self.upper - self.lower) & is_inside
        is_free[-1] = self.claim.intercept == "free"
        return is_free

    def lengths(self, ar: Floats, A: Array) -> tuple[Array, Array, Array]:
        """The sizes of A's entries or groups, from above; and their lassos and their factors."""
        if self.groups is None:
            return ar.lift(ar.upper(abs(A))), ar.lift(self.factors) * self.claim.lasso, self.factors
        squares = ar.lift(np.zeros(len(self.group_factors)))
        np.add.at(squares, self.groups, (A * A).sum(axis=0))
        lassos = np.sqrt(ar.lift(self.counts)) * self.group_factors * self.claim.lasso
        lengths = np.sqrt(ar.lift(np.maximum(ar.upper(squares), 0)))
        return lengths[None], lassos, self.group_factors

    def value(self, ar: Floats, theta: Array) -> Any:
        lengths, lassos, factors = self.lengths(ar, theta * self.scale)
        return (lengths * (lassos + lengths * factors * self.claim.ridge / 2)).sum()

    def slope(self, ar: Floats, theta: Array) -> Array:
        """Of the penalty, in the entries or groups that are not zero."""
        U = theta * self.scale
        lengths, lassos, _ = self.lengths(ar, U)
        if self.groups is None:
            kinked = lassos * np.sign(U.astype(float))
        else:
            kinked = (
                U * (lassos / np.where(lengths.astype(float) > 0, lengths, 1.0))[:, self.groups]
            )
        return (U * self.factors * self.claim.ridge + kinked) * self.scale

    def _held_back(self, theta: Array, descent: Array) -> Array:
        """A good choice of b: what the penalty leaves of the descent at a bound."""
        excess = descent - self.slope(Floats(), theta)
        return np.where(theta == np.where(excess > 0, self.upper, self.lower), excess, 0.0)

    def conjugate(self, ar: Floats, theta: Array, gradient: Array) -> tuple[Any, Any]:
        """g*(−G) is at most the second result, once G has shrunk to the share that is the first.

        θ, in floats, only guides the choice of b. The free columns' gradient must be zero.
        """
        descent, price = -gradient, ar.lift(0.0)
        is_boxed = (self.factors == 0) & ~self.free(theta)
        is_boxed[-1] = False
        for side, bound in ((ar.upper, self.upper), (ar.lower, self.lower)):
            force = side(descent[:, is_boxed])
            pushes = (force > 0) if side == ar.upper else (force < 0)
            reach = np.where(pushes, bound[is_boxed], 0.0)
            if not np.isfinite(reach).all() or np.isnan(force).any():
                return ar.lift(0.0), price
            price = price + (ar.lift(force) * reach).sum()
        if self.claim.terms.lower is not None:
            held = self._held_back(theta, descent.astype(float)) * (self.factors > 0)
            descent, price = descent - held, price + (ar.lift(held) * theta).sum()
        descent = descent / self.scale
        lengths, lassos, factors = self.lengths(ar, descent)
        lengths, lassos, factors = (
            lengths[:, factors > 0],
            lassos[factors > 0],
            factors[factors > 0],
        )
        if self.claim.ridge:
            beyond = ar.lift(np.maximum(ar.upper(lengths - lassos), 0))
            return ar.lift(1.0), price + (beyond * beyond / factors).sum() / self.claim.ridge / 2
        share = 1 / ar.lift(np.max(ar.upper(lengths / lassos), initial=1.0))
        return share, share * price
