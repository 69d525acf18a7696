"""Bounds on Crammer and Singer's SVM. A row has a multiplier a_j for each class j but its own.

primal = ‖W‖²/2 + C Σ max_j (1[j ≠ y] + s_j − s_y)
dual   = Σ a − ‖Σ a_j (e_y − e_j) ⊗ x‖²/2,   a ≥ 0,   Σ_j a_j ≤ C for each row

With free intercepts, a must also be a circulation: as much flows into each class as out of it.
"""

from typing import Any

import numpy as np

from separatrix.certificate import Array, Chunks, JointMarginClaim
from separatrix.check.arithmetic import Floats, require
from separatrix.check.parameters import Parameters


def _path_to_deficit(flows: Array, start: int, imbalance: Array) -> list[tuple[int, int]]:
    """Breadth first. One exists, since nothing flows out of all that `start` can reach."""
    paths: dict[int, list[tuple[int, int]]] = {start: []}
    queue = [start]
    for here in queue:
        for there in np.flatnonzero(flows[here]).tolist():
            if there not in paths:
                paths[there] = [*paths[here], (here, there)]
                queue.append(there)
                if imbalance[there] < 0:
                    return paths[there]
    raise AssertionError("Whole flows always balance.")


def circulation(flows: Array) -> Array:
    """Whole flows, lowered along paths until each class gives what it gets."""
    flows = flows.copy()
    while (imbalance := flows.sum(axis=1) - flows.sum(axis=0)).any():
        start = int(imbalance.argmax())
        sources, targets = np.array(_path_to_deficit(flows, start, imbalance)).T
        least = flows[sources, targets].min()
        flows[sources, targets] -= min(imbalance[start], -imbalance[targets[-1]], least)
    return flows


def _feasible(
    ar: Floats, chunks: Chunks, claim: JointMarginClaim, parameters: Parameters
) -> tuple[Array, Array]:
    """The support vectors' row numbers, and their repaired Σ a_j (e_y − e_j)."""
    k, planes = parameters.n_classes, list(parameters.planes())
    require(len(planes) == (k if k > 2 else 1), "the model lacks some class's multipliers")
    rows = np.unique(np.concatenate([plane.rows for plane in planes]))
    given = np.zeros((len(rows), k))
    for plane in planes:
        given[np.searchsorted(rows, plane.rows), plane.positive] = plane.dual_coef
    given[:, 0] -= given[:, 1] * (k == 2)
    labels, weights = map(np.concatenate, zip(*(chunk[1:] for chunk in chunks()), strict=True))
    missing = "a support vector is missing from this data, or is in another class"
    require((rows >= 0) & (rows < len(labels)), missing)
    labels, weights = labels[rows], weights[rows]
    own = labels[:, None] == np.arange(k)
    require((weights > 0) & np.where(own, given > 0, given <= 0).all(axis=1), missing)
    require(np.isfinite(given), "a multiplier is not finite")
    a = ar.lift(np.where(own, 0, -given))
    if np.isfinite(claim.C):
        totals = a.sum(axis=1)
        excess = np.maximum(ar.upper(totals / ar.lift(weights) / claim.C), 1)
        a = a / ar.lift(excess)[:, None]
    if claim.intercept == "free" and len(rows):
        flows = np.array([a[labels == c].sum(axis=0) + ar.lift(0.0) for c in range(k)])
        lowest = np.maximum(ar.lower(flows), 0)
        unit = 2.0 ** (np.frexp(lowest.sum())[1] - 53)
        kept = circulation((lowest / unit).astype(np.int64)) * unit
        a = a * (ar.lift(kept) / np.where(kept > 0, flows, ar.lift(1.0)))[labels]
    return rows, own * a.sum(axis=1, keepdims=True) - a


def bounds(
    ar: Floats, chunks: Chunks, claim: JointMarginClaim, parameters: Parameters, _tol: float
) -> tuple[float, float]:
    k, is_linear = parameters.n_classes, parameters.coef is not None
    require(
        claim.C > 0 and claim.intercept in ("free", "none") and is_linear, "the claim is no SVM's"
    )
    has_none = claim.intercept == "free" or not parameters.intercept.any()
    require(has_none, "an intercept appears, but the claim has none")
    theta = parameters.theta(ar)
    require(len(theta) == (k if k > 2 else 1), "the model does not have one row a class")
    theta = theta if k > 2 else np.vstack([-theta, theta]) / 2
    rows, beta = _feasible(ar, chunks, claim, parameters)
    W, hinge, linear, worst, start = theta[:, :-1], ar.lift(0.0), ar.lift(0.0), 0.0, 0
    total: Any = ar.lift(np.zeros(W.T.shape))
    for X, labels, weights in chunks():
        scores, own = ar.product(X, W.T) + theta[:, -1], labels[:, None] == np.arange(k)
        slack = np.where(own, 0, ar.upper(1 + scores - scores[own][:, None])).max(axis=1)
        hinge = hinge + (weights * ar.lift(slack)).sum()
        worst = np.max(slack[weights > 0], initial=worst)
        is_here = (rows >= start) & (rows < start + len(labels))
        if is_here.any():
            total = total + ar.product(X[rows[is_here] - start].T, beta[is_here])
            linear = linear + beta[is_here][own[rows[is_here] - start]].sum()
        start += len(labels)
    square, dual = (W * W).sum(), max(float(ar.lower(linear - (total * total).sum() / 2)), 0.0)
    if np.isfinite(claim.C):
        return float(ar.upper(square / 2 + claim.C * hinge)), dual
    require(worst < 0.5, f"a row lies inside the hard margin, with a lead of {1 - worst:.6g}")
    # Rescaled by its least lead, the model is feasible. Its shortfall counts as a gap too.
    primal = float(ar.upper(square / 2 / (1 - ar.lift(worst)) ** 2))
    return primal, min(dual, primal * (1 - worst))
