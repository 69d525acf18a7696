"""Floating-point guesses at a separator or a witness, for vectors z that should have θ·z > 0.

We minimise ‖θ‖²/2 + (σ/2) Σ max(0, 1 − θ·z)² for ever larger σ. Either the slacks vanish,
or some settle at positive values u, and then Σ u·z = θ/σ tends to zero.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from separatrix.certificate import Array, Matrix, Witness
from separatrix.data.arrays import canonical_csr, dense, is_sparse
from separatrix.data.blocks import split
from separatrix.native.losses import CrossEntropy
from separatrix.problems.hinge import HingeProblem
from separatrix.solvers.compiled_newton import CompiledNewton, Prepared
from separatrix.solvers.linear import independent_columns, solve_once
from separatrix.solvers.margin.lagrangian import Lagrangian
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.separation.exact import filled, require_cells, touched

SIGMA_GROWTH, LAST_SIGMA = 30, 1e15  # Past the last, float64 loses ‖θ‖² beside the slacks.
MOST_WITNESS_TRIES = 4  # Each costs an exact check.
# Any slack under 1 means θ·z > 0. Once all are tiny, another round would guess the same.
SEPARATING_SLACK, SETTLED_SLACK = 0.9, 0.01
# The slacks suggest a witness once σ is large and their term dwarfs ‖θ‖².
LEAST_WITNESS_SIGMA, MOST_NORM_SHARE = 1e3, 1e-4
DEPENDENT = 1e-11  # A squared sine, or a share of the largest weight, that may be only rounding.
LEAST_CELLS_TO_STAY_SPARSE = 4_000_000
LEAST_WIDTH_TO_TRY_LOGISTIC, MOST_VECTORS_A_COLUMN = 300, 5
LOGISTIC_ROUNDS, LOGISTIC_STEPS, FAINT_RIDGE = 4, 4, 1e-4
REFINEMENTS = 3  # Of the weights, since the normal equations lose digits.


class SeparatorGuess(NamedTuple):
    theta: Array


class WitnessGuess(NamedTuple):
    weights: Array  # One for each vector.


def _conditioned(Z: Matrix, intercepts: Array) -> tuple[Matrix, Callable[[Array], Array]]:
    """Z·T with columns centred on their class's intercept and scaled, and the map θ ↦ T·θ."""
    columns, shift, owner = np.arange(Z.shape[1]), np.zeros(Z.shape[1]), None
    if len(intercepts) and not is_sparse(Z):
        classes = np.minimum(np.searchsorted(intercepts, columns), len(intercepts) - 1)
        owner, signs = intercepts[classes], Z[:, intercepts]
        means = (signs.T @ Z) / abs(signs).sum(axis=0)[:, None]
        shift = means[classes, columns]
        shift[intercepts] = 0
        Z = Z - (signs if len(intercepts) == 1 else Z[:, owner]) * shift
    sizes = dense(abs(Z).max(axis=0)).ravel()
    exponents = np.minimum(-np.frexp(sizes)[1], 1000)  # A subnormal column would overflow.
    scale = np.ldexp(1.0, exponents)

    def restore(theta: Array) -> Array:
        theta = theta * scale
        if owner is not None:
            theta -= np.bincount(owner, theta * shift, len(theta))
        return theta

    return canonical_csr(Z * scale) if is_sparse(Z) else Z * scale, restore


def _by_logistic_loss(A: Matrix, monitor: Monitor) -> Iterator[Array]:
    """Few vectors in many columns usually have a separator, which this finds with no factor."""
    n, d = A.shape
    loss = CrossEntropy(np.ones(n, np.int64), np.ones(n), 1)
    solver, theta = CompiledNewton(Prepared(A, 1, False, False, 0), loss), np.zeros((d + 1, 1))
    for _ in range(LOGISTIC_ROUNDS):
        brief = monitor.inner(1e-2, LOGISTIC_STEPS)
        theta = solver.solve(theta, np.full(d + 1, FAINT_RIDGE), False, brief).theta
        if (A @ theta[:-1, 0]).min() > 1 - SEPARATING_SLACK:
            yield theta[:-1, 0]
            return
        if brief.iterations < LOGISTIC_STEPS:
            return


def guesses(
    Z: Matrix, intercepts: Array, monitor: Monitor
) -> Iterator[SeparatorGuess | WitnessGuess]:
    A, restore = _conditioned(Z, intercepts)
    ones = np.ones(A.shape[0])
    if A.shape[1] >= max(LEAST_WIDTH_TO_TRY_LOGISTIC, A.shape[0] / MOST_VECTORS_A_COLUMN):
        yield from (SeparatorGuess(restore(theta)) for theta in _by_logistic_loss(A, monitor))
    blocks = split(A, np.ones(len(ones), np.int64), ones)
    problem = HingeProblem(blocks, blocks.scatter(ones), A.shape[1] + 1, LAST_SIGMA, True, False)
    solver = Lagrangian(problem, 1.0, monitor)
    previous, tries = ones, 0
    for iterate in solver.rounds(growth=SIGMA_GROWTH):
        monitor.require_time()
        slack = np.maximum(blocks.gather(solver.slacks), 0)
        theta = iterate.theta[:-1]
        is_dwarfed = theta @ theta < MOST_NORM_SHARE * solver.sigma * (slack @ slack)
        if slack.max() < SEPARATING_SLACK:
            yield SeparatorGuess(restore(theta))
        elif is_dwarfed and solver.sigma > LEAST_WITNESS_SIGMA:
            # Slacks that only the penalty holds up shrink with each round.
            yield WitnessGuess(np.where((slack > 0.5 * previous) & (slack > 1e-9), slack, 0))
            tries += 1
        previous = slack
        if solver.sigma >= LAST_SIGMA or tries >= MOST_WITNESS_TRIES or slack.max() < SETTLED_SLACK:
            return


def _heaviest_in_each_column(A: Matrix, count: int) -> Array:
    cells = A.tocsc()
    rows, sizes = (np.split(each, cells.indptr[1:-1]) for each in (cells.indices, abs(cells.data)))
    tops = (np.argpartition(-own, min(count, len(own)) - 1)[:count] for own in sizes)
    return np.unique(np.concatenate([own[top] for own, top in zip(rows, tops, strict=True)]))


def _pivot_rows(A: Matrix) -> Array:
    """Well-conditioned rows that span A. Of a tall sparse matrix, only a few are made dense."""
    from scipy.linalg import lu

    n, width = A.shape
    spread, count = np.random.default_rng(0).permutation(n), 1
    while True:
        pool = np.arange(n)
        if is_sparse(A) and count * width < n:
            pool = np.union1d(_heaviest_in_each_column(A, count), spread[: count * width])
        order, _, U = lu(
            filled(A[pool] if len(pool) < n else A), p_indices=True, check_finite=False
        )
        pivots = abs(U.diagonal())
        if len(pool) == n or pivots.min() > 1e-6 * pivots.max():
            return pool[order < width]
        count *= 4


def rounded_witness(Z: Matrix, weights: Array, intercepts: Array) -> Witness | None:
    """Rows of Z, integer weights that nearly balance them, and a well-conditioned basis."""
    rows = np.flatnonzero(weights)
    if not len(rows):
        return None
    A = _conditioned(Z, intercepts)[0][rows]
    A, u = A[:, touched(A)], weights[rows]
    require_cells(min(A.shape), A.shape[1])
    if len(rows) < 2 * A.shape[1] or len(rows) * A.shape[1] < LEAST_CELLS_TO_STAY_SPARSE:
        A = filled(A)
    if A.shape[1] > len(rows):  # The same dependencies among the rows, in fewer columns.
        A = np.transpose(np.linalg.qr(A.T, mode="r"))
        A = A[:, abs(A).max(axis=0) > 1e-12]
    rooted = A * np.sqrt(u)[:, None]
    gram = dense(rooted.T @ rooted)
    kept = independent_columns(gram, DEPENDENT)
    if not kept.any():
        return None
    A, gram = A[:, kept], gram[kept][:, kept]
    for _ in range(REFINEMENTS):
        u = u - weights[rows] * (A @ solve_once(gram, u @ A, gram.diagonal()))
    if not u.min() > DEPENDENT * weights.max():
        return None
    basis = rows[_pivot_rows(canonical_csr(A * u[:, None]) if is_sparse(A) else A * u[:, None])]
    return Witness(rows, tuple(np.rint(u / u.max() * 2.0**52).astype(np.int64).tolist()), basis)
