"""A claim's region, and the rows to which every model in it gives one label."""

import numpy as np

from separatrix.certificate import Array, Chunks, Claim, LogisticClaim, MarginClaim, Matrix
from separatrix.check.arithmetic import Balls, Floats
from separatrix.check.claims import cost_of
from separatrix.check.parameters import Parameters, Plane
from separatrix.check.regions import UP, Region, logistic, margin
from separatrix.precision import high_precision

NO_PLANE = Plane(1, 0, np.zeros(0, int), np.zeros(0))


def has_region(claim: Claim, parameters: Parameters) -> bool:
    if isinstance(claim, MarginClaim):
        return not (claim.is_l1 or parameters.kernel.is_users) and parameters.kernel.is_semidefinite
    return type(claim) is LogisticClaim


def region_of(claim: Claim, parameters: Parameters, chunks: Chunks) -> Region:
    cost = cost_of(claim, chunks, parameters)
    ar = Balls(cost.is_cheap, cost.blur)
    with high_precision(), np.errstate(all="ignore"):
        if isinstance(claim, MarginClaim):
            return margin.region(ar, chunks, claim, parameters)
        assert isinstance(claim, LogisticClaim)
        return logistic.region(ar, chunks, claim, parameters)


def _score_bounds(region: Region, parameters: Parameters, X: Matrix) -> tuple[Array, Array]:
    kernel, is_linear = parameters.kernel, parameters.coef is not None
    thetas = parameters.theta(Floats()) if is_linear else parameters.intercept[:, None]
    planes = [NO_PLANE] * len(thetas) if is_linear else parameters.planes()
    found = [margin.scores_between(kernel, X, *pair) for pair in zip(planes, thetas, strict=True)]
    moves = margin.lengths(kernel, X, region.centre)[:, None] * region.length
    if is_linear:
        box, centre = np.minimum(region.box, 1e200).T, region.centre
        moves = np.fmin(
            moves,
            abs(X - centre) @ box
            if isinstance(X, np.ndarray)
            else abs(X) @ box + abs(centre) @ box,
        )
    low, high = np.transpose(found, (1, 2, 0))
    moves = UP * (moves + region.at_centre) + 1e-15 * abs(low)
    return low - moves, high + moves


def is_certain(
    region: Region, parameters: Parameters, X: Matrix, labels: Array, votes: str | None
) -> Array:
    """Whether the optimum gives these class numbers. `votes` is "first" where pairs vote and a tie
    goes to the first class, and "scored" where it goes by the scores.
    """
    with high_precision(), np.errstate(all="ignore"):
        low, high = _score_bounds(region, parameters, X)
    k, rows = parameters.n_classes, np.arange(len(labels))
    if low.shape[1] == 1:
        return np.where(labels == 1, low[:, 0] > 0, high[:, 0] < 0)
    if votes:
        first, second = np.eye(k)[np.array(np.triu_indices(k, 1))]
        wins, losses = (
            (low > 0) @ a + (high < 0) @ b for a, b in ((first, second), (second, first))
        )
        order = np.arange(k) / (2 * k) * (votes == "first")
        low, high = wins - order, k - 1 - losses - order
    high[rows, labels] = -np.inf
    return low[rows, labels] > high.max(axis=1)
