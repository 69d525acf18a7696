"""Bounds on one ν-SVM, of two classes or of one (Schölkopf et al., Neural Computation 2000, 2001).

minimise ‖Σ α y φ(x)‖²/2   over 0 ≤ α ≤ weight,   where the classes share Σα = m = ν·Σ weight

Any w, b and ρ bound that from below, by mρ − ‖w‖²/2 − Σ weight·max(0, ρ − y·(w·φ(x) + b)).
One class has b = 0, and its model's intercept is −ρ. A model of two is scaled to ρ = 1, and the
best multiple of it gives (m − Σ hinge)² / 2‖w‖².
"""

from functools import partial
from typing import Any

import numpy as np

from separatrix.certificate import Array, Chunks, Kernel, Matrix, NuClaim
from separatrix.check.arithmetic import Floats, dense, require
from separatrix.check.intervals import rounding
from separatrix.check.margin import members_of, squares_of, sums_over_rows, support_of, worst_plane
from separatrix.check.parameters import Parameters, Plane

ROUNDED_NU = 1e-12  # A ν this far past the largest feasible one stands for that one.
SURPLUS = 1 + 1e-14  # A class whose Σα is too large can be scaled down exactly, within its box.
ROWS_AT_ONCE = 256


def _largest_diagonal(kernel: Kernel, X: Matrix, numbers: Array) -> float:
    """No K(x, x) of these rows is above it."""
    if kernel.name == "precomputed":
        return float(X[np.arange(len(numbers)), numbers].max())
    if kernel.function is not None:
        parts = (X[first : first + ROWS_AT_ONCE] for first in range(0, X.shape[0], ROWS_AT_ONCE))
        return max(float(dense(kernel.function(part, part)).diagonal().max()) for part in parts)
    if kernel.name == "rbf":
        return 1.0
    square = squares_of(X).max() * (1 + rounding(X.shape[1] + 8))
    return (
        (kernel.gamma * square + kernel.coef0) ** kernel.degree if kernel.name == "poly" else square
    )


def _share(ar: Floats, nu: float, totals: list[Any]) -> Any:
    """What each class's multipliers must sum to."""
    share, lightest = nu * sum(totals) / len(totals), min(totals, key=ar.lower)
    require(ar.upper(share) <= ar.lower(lightest) * (1 + ROUNDED_NU), "no model has this ν")
    return share if ar.upper(share - lightest) <= 0 else lightest


def plane_bounds(
    ar: Floats, chunks: Chunks, claim: NuClaim, kernel: Kernel, plane: Plane, theta: Array
) -> tuple[float, float]:
    sides = (1, -1) if claim.has_labels else (1,)
    totals, diagonal = [ar.lift(0.0) for _ in sides], 0.0
    for X, y, weights, numbers in members_of(chunks, plane):
        totals = [t + ar.lift(weights[y == s]).sum() for t, s in zip(totals, sides, strict=True)]
        diagonal = max(diagonal, _largest_diagonal(kernel, X, numbers))
    share = _share(ar, claim.nu, totals)
    mass, (alpha, signs, weights) = share * len(sides), support_of(chunks, plane)
    require(len(alpha), "a plane has no support vectors")
    alpha = ar.lift(np.minimum(alpha * (SURPLUS * float(ar.lower(mass)) / alpha.sum()), weights))
    misfit = ar.lift(0.0)
    for side in sides:
        total = alpha[signs == side].sum() + ar.lift(0.0)
        if ar.lower(total - share) >= 0:
            alpha[signs == side] *= share / total
        else:
            misfit = misfit + abs(total - share)
    sums = sums_over_rows(
        ar, chunks, kernel, plane, theta, alpha * signs, edge=float(claim.has_labels)
    )
    # Making up a sum that falls short moves w by at most that much times max ‖φ(x)‖.
    length = np.sqrt(max(float(ar.upper(sums.dual_square)), 0.0))
    length += 1.001 * float(ar.upper(misfit)) * np.sqrt(diagonal)
    upper = length**2 / 2 * (1 + rounding(4))
    if not claim.has_labels:
        lower = ar.lower(-mass * theta[-1] - sums.square / 2 - sums.hinge)
    elif ar.lower(mass - sums.hinge) > 0 and ar.lower(sums.square) > 0:
        lower = ar.lower((mass - sums.hinge) ** 2 / sums.square / 2)
    else:
        lower = 0.0
    require(upper > 0, "the multipliers cancel, so they give no plane")
    return float(upper), max(float(lower), 0.0)


def bounds(
    ar: Floats, chunks: Chunks, claim: NuClaim, parameters: Parameters, _tol: float
) -> tuple[float, float]:
    require(0 < claim.nu <= 1, "ν lies outside (0, 1]")
    return worst_plane(
        ar, chunks, parameters, partial(plane_bounds, ar, chunks, claim, parameters.kernel)
    )
