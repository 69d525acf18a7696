"""Floating-point guesses at a separator or a witness, for vectors z that should have θ·z > 0.

We minimise ‖θ‖²/2 + (σ/2) Σ max(0, 1 − θ·z)² for ever larger σ. Either the slacks vanish,
or some settle at positive values u, and then Σ u·z = θ/σ tends to zero.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import canonical_csr, dense, is_sparse
from separatrix.data.blocks import split
from separatrix.problems.hinge import HingeProblem
from separatrix.solvers.linear import independent_columns, solve_once
from separatrix.solvers.margin.lagrangian import Lagrangian
from separatrix.solvers.monitor import Monitor

LAST_SIGMA = 1e15
MAX_WITNESS_TRIES = 4


def _conditioned(Z: Matrix, intercepts: Array) -> tuple[Matrix, Any]:
    """Z·T with columns centred on their class's intercept and scaled, and the map θ ↦ T·θ."""
    shift = np.zeros(Z.shape[1])
    owner = (
        intercepts[
            np.minimum(np.searchsorted(intercepts, np.arange(Z.shape[1])), len(intercepts) - 1)
        ]
        if len(intercepts)
        else None
    )
    if owner is not None and not is_sparse(Z):
        signs = Z[:, intercepts]
        means = (signs.T @ Z) / abs(signs).sum(axis=0)[:, None]
        shift = means[np.searchsorted(intercepts, owner), np.arange(Z.shape[1])]
        shift[intercepts] = 0
        Z = Z - (signs if len(intercepts) == 1 else Z[:, owner]) * shift
    sizes = dense(abs(Z).max(axis=0)).ravel()
    scale = np.ldexp(
        1.0, np.minimum(-np.frexp(sizes)[1], 1000)
    )  # A subnormal column would overflow.

    def restore(theta: Array) -> Array:
        theta = theta * scale
        if owner is not None:
            theta -= np.bincount(owner, theta * shift, len(theta))
        return theta

    return canonical_csr(Z * scale) if is_sparse(Z) else Z * scale, restore


def guesses(Z: Matrix, intercepts: Array, monitor: Monitor) -> Iterator[tuple[Any, Any]]:
    """Pairs of a separator and None, or of None and a weight for each vector."""
    A, restore = _conditioned(Z, intercepts)
    ones = np.ones(A.shape[0])
    blocks = split(A, np.ones(len(ones), np.int64), ones)
    problem = HingeProblem(blocks, blocks.scatter(ones), A.shape[1] + 1, LAST_SIGMA, True, False)
    solver = Lagrangian(problem, 1.0, monitor)
    previous, tries = ones, 0
    for iterate in solver.rounds(growth=30):
        monitor.require_time()
        slack = np.maximum(blocks.gather(solver.slacks), 0)
        theta = iterate.theta[:-1]
        if slack.max() < 0.9:
            yield restore(theta), None
        elif theta @ theta < 1e-4 * solver.sigma * (slack @ slack) and solver.sigma > 1e3:
            # Slacks that only the penalty holds up shrink with each round.
            yield None, np.where((slack > 0.5 * previous) & (slack > 1e-9), slack, 0)
            tries += 1
        previous = slack
        if solver.sigma >= LAST_SIGMA or tries >= MAX_WITNESS_TRIES or slack.max() < 0.01:
            return


def rounded_witness(
    Z: Matrix, weights: Array, intercepts: Array
) -> tuple[Array, tuple[int, ...], Array] | None:
    """Vectors, whole weights that nearly balance them, and a well-conditioned basis among them."""
    from scipy.linalg import lu

    rows = np.flatnonzero(weights)
    if not len(rows):
        return None
    A = _conditioned(Z, intercepts)[0][rows]
    A = dense(A[:, np.flatnonzero(abs(A).sum(axis=0))])
    u = weights[rows]
    if A.shape[1] > len(A):  # The same dependencies among the rows, in fewer columns.
        A = np.transpose(np.linalg.qr(A.T, mode="r"))
        A = A[:, abs(A).max(axis=0) > 1e-12]
    rooted = np.sqrt(u)[:, None] * A
    gram = rooted.T @ rooted
    kept = independent_columns(gram, 1e-11)
    if not kept.any():
        return None
    A, gram = A[:, kept], gram[kept][:, kept]
    for _ in range(3):
        u = u - weights[rows] * (A @ solve_once(gram, u @ A, gram.diagonal()))
    if not u.min() > 1e-11 * weights.max():
        return None
    basis = rows[lu(u[:, None] * A, p_indices=True, check_finite=False)[0] < A.shape[1]]
    return rows, tuple(int(v) for v in np.rint(u / u.max() * 2.0**52)), basis
