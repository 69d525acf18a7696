"""The region of an SVM's optimum. With a gap of ε, ‖w − w*‖² ≤ 2ε.

That bounds every score. The hinge's slope in the intercept rises with each score, so the worst
scores bound every optimal intercept.
"""

import numpy as np

from separatrix.certificate import Array, Chunks, Kernel, MarginClaim, Matrix
from separatrix.check.arithmetic import Balls, Floats
from separatrix.check.intervals import rounding
from separatrix.check.margin import kernel_product, members_of, plane_bounds, squares_of
from separatrix.check.parameters import Parameters, Plane
from separatrix.check.regions import UP, Region


def lengths(kernel: Kernel, X: Matrix, centre: Array) -> Array:
    """‖x − centre‖ in the kernel's space, from above. Only dense rows of a linear one
    are centred.
    """
    if kernel.name == "rbf":
        return np.ones(X.shape[0])
    if kernel.name == "poly":
        return UP * (kernel.gamma * squares_of(X) + kernel.coef0) ** (kernel.degree / 2)
    if isinstance(X, np.ndarray):
        return UP * np.sqrt(squares_of(X - centre))
    return UP * (np.sqrt(squares_of(X)) + np.linalg.norm(centre))


def scores_between(kernel: Kernel, X: Matrix, plane: Plane, theta: Array) -> tuple[Array, Array]:
    """θ is [w b] in floats, or only [b] under a kernel."""
    if len(theta) > 1:
        middle, size = X @ theta[:-1] + theta[-1], abs(X) @ abs(theta[:-1]) + abs(theta[-1])
        return middle - rounding(len(theta) + 16) * size, middle + rounding(len(theta) + 16) * size
    ar = Balls(False)
    scores = (
        kernel_product(ar, kernel, X, plane, ar.lift(plane.dual_coef[:, None]))[:, 0] + theta[-1]
    )
    return ar.lower(scores), ar.upper(scores)


def _most_rise(claim: MarginClaim, least: Array, y: Array, weights: Array) -> float:
    """The most that any optimum adds to every score, if the scores are at least these."""
    if np.inf == claim.C:
        return float(np.min(-1 - least[y < 0]) + 1e-15)
    is_counted = not (weights % 1).any() and not claim.squared

    def rises_at(shift: float) -> bool:
        slack = 1 - y * (least + shift - 1e-15 * (1 + abs(least) + abs(shift)))
        multipliers = weights * (
            np.maximum(slack, 0) if claim.squared else np.where(y > 0, slack >= 0, slack > 0)
        )
        return bool(-y @ multipliers > (0 if is_counted else rounding(len(y)) * multipliers.sum()))

    for shift in 1e-14 * 1.5 ** np.arange(120):
        if rises_at(shift):
            return float(shift)
    return np.inf


def region(ar: Floats, chunks: Chunks, claim: MarginClaim, parameters: Parameters) -> Region:
    kernel, is_linear = parameters.kernel, parameters.coef is not None
    thetas = [
        parameters.theta(each) if is_linear else each.lift(parameters.intercept[:, None])
        for each in (ar, Floats())
    ]
    first, centre = next(iter(chunks()))[0], np.zeros(parameters.n_features)
    if is_linear and claim.intercept == "free" and isinstance(first, np.ndarray):
        centre = first.mean(axis=0)
    found = []
    for plane, exact, theta in zip(parameters.planes(), *thetas, strict=True):
        primal, dual = plane_bounds(ar, chunks, claim, kernel, plane, exact)
        gap = UP * (primal - dual) + 1e-300
        length = UP * (np.sqrt(2 * gap) + (gap * np.sqrt(2 / primal) if np.inf == claim.C else 0))
        parts = [
            (
                *scores_between(kernel, X, plane, theta),
                length * lengths(kernel, X, centre),
                y,
                weights,
            )
            for X, y, weights, _ in members_of(chunks, plane)
        ]
        low, high, moves, y, weights = map(np.concatenate, zip(*parts, strict=True))
        sides = (
            _most_rise(claim, low - moves, y, weights),
            _most_rise(claim, -high - moves, -y, weights),
        )
        found.append((length, max(*sides, 0.0) if claim.intercept == "free" else 0.0))
    length, at_centre = np.array(found).T
    box = np.repeat(length[:, None], parameters.n_features * is_linear, axis=1)
    radius = np.column_stack([box, UP * (at_centre + length * np.linalg.norm(centre))])
    return Region(radius, np.zeros(box.shape, dtype=bool), box, length, at_centre, centre)
