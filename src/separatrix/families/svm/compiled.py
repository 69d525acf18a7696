"""Planes that are solved in compiled calls, side by side. What falls short is left."""

from collections.abc import Callable
from contextlib import nullcontext
from itertools import pairwise

import numpy as np

from separatrix.certificate import Array, Kernel, Matrix
from separatrix.data.arrays import dense, is_sparse
from separatrix.data.dataset import Dataset
from separatrix.data.threads import (
    ALONE,
    own_threads,
    parallel_map,
    slices,
    team_for,
    threads_to_come,
)
from separatrix.families.svm import routes
from separatrix.families.svm.linear_plane import PlaneFit, dual_rounding
from separatrix.families.svm.planes import Planes, by_class
from separatrix.models.kernel import KernelEvaluator
from separatrix.models.rules import Sides, pairs
from separatrix.native import predict
from separatrix.native.losses import SquaredHinge
from separatrix.native.pairs import PairFacts, PairSolver, Points
from separatrix.native.rows import Rows
from separatrix.solvers.compiled_newton import CompiledNewton, Prepared
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.newton.method import AIM

POLISHED = 1e-13
LINEAR_NOISE = 1e-10  # In a score. Past it, the rows hold digits that their inner products lose.


def _points(
    X: Matrix, rows: Array, kernel: Kernel, spare: float
) -> tuple[Array, Array | None, float] | None:
    """Two tables whose inner products give the kernel, or its matrix; and its rounding."""
    if kernel.name == "precomputed":
        return np.ascontiguousarray(dense(X[:, rows])), None, 1.0
    evaluator = KernelEvaluator.around(kernel, X, spare)
    points = evaluator.prepare(X)
    if not (
        is_sparse(points) or kernel.is_users or (kernel.name == "rbf" and not evaluator.expands)
    ):
        points = np.ascontiguousarray(points)
        return np.ascontiguousarray(evaluator.as_left(points)), points, evaluator.amplification
    if len(rows) > routes.MOST_ROWS_TO_TABULATE:
        return None
    return evaluator.tile(points, points), None, evaluator.amplification


def _weights(dual_coef: Array, X: Matrix, counts: Array, sides: Array) -> Array:
    """w = Σ β x for each pair, from one product a class."""
    groups = [slice(*ends) for ends in pairwise([0, *np.cumsum(counts).tolist()])]
    parts = np.array([dual_coef[:, group] @ X[group] for group in groups])
    first, second = sides.T
    return parts[first, second - (second > first)] + parts[second, first - (first > second)]


def solve_pairs(planes: Planes, cache_bytes: float, monitor: Monitor, may_polish: bool) -> None:
    """One-against-one planes with a soft margin, by SMO."""
    data, kernel, C = planes.data, planes.kernel, planes.claim.C
    rows = by_class(data.labels, data.weights)
    X, counts, sides = data.rows(rows), np.bincount(data.labels[rows]), np.array(planes.sides)
    centre = np.zeros(data.n_features)
    if planes.coef is not None and not is_sparse(X):
        X -= (centre := X.mean(axis=0))
    points = _points(X, rows, kernel, cache_bytes / 2)
    if points is None:
        return
    monitor.route("SMO on each pair in one compiled call")
    problem = Points(*points[:2], kernel, counts, points[2], cache_bytes / 2)
    sizes, table = counts[sides].sum(axis=1), np.empty((len(sides), len(PairFacts._fields)))
    polishes = sizes <= routes.MOST_ROWS_TO_POLISH_KERNEL
    if planes.coef is not None:
        polishes |= sizes * data.width <= routes.MOST_ENTRIES_TO_POLISH
    targets = np.where(polishes & may_polish, min(POLISHED, monitor.tol), AIM * monitor.tol)
    dual_coef = planes.dual_coef = np.zeros((len(counts) - 1, len(rows)))
    threads = (
        min(threads_to_come(), len(sides)) if len(rows) >= routes.LEAST_ROWS_FOR_THREADS else 1
    )
    parts = iter(slices(len(sides), -(-len(sides) // (16 * threads - 15))))
    patience = routes.patience(kernel, int(sizes.max()), data.width)

    def work(_: int) -> None:
        own_bytes, team = cache_bytes / (1 + (len(sides) > 1)) / threads, team_for(sizes.max() * 40)
        solver = PairSolver(problem, C * data.weights[rows], own_bytes, team)
        for part in parts:
            solver.solve(
                sides[part], targets[part], patience, dual_coef, table[part], monitor.part()
            )

    with own_threads(takes_blas=False) if threads > 1 else nullcontext():
        parallel_map(work, range(threads))
    found = PairFacts(*table.T)
    b, low, high, gap, noise = found.intercept, found.least, found.greatest, found.gap, found.noise
    planes.square, planes.dual, planes.steps = found.square, found.dual, found.steps
    planes.primal, is_precise = planes.dual + gap, np.ones(len(sides), dtype=bool)
    is_flat = (high - low > 1e-9) & (high - low < np.inf)
    low, high = np.where(is_flat, low, b), np.where(is_flat, high, b)
    if planes.coef is not None:
        planes.coef = _weights(dual_coef, X, counts, sides)
        b, low, high = np.array([b, low, high]) - planes.coef @ centre
        noise = noise + 2.0**-52 * (abs(planes.coef) @ data.given_reach[:-1])
        is_precise = noise < LINEAR_NOISE
    planes.intercept, planes.low, planes.high = b, low, high
    size, pad = abs(planes.primal), noise * found.free_width
    planes.is_doubtful = ~(gap + pad <= monitor.tol * size)
    is_done = (gap <= targets * size + 10 * pad) & is_precise & ~planes.is_doubtful
    planes.is_solved = is_done | (planes.steps >= monitor.max_iter) | monitor.out_of_time


def fold_scorer(
    data: Dataset, rows: Array, kernel: Kernel, C: float, monitor: Monitor
) -> Callable[[Array, Array], Array | None]:
    """Fits some of a few rows, listed by class, and scores others, without making a model."""
    X, labels, bounds = data.rows(rows), data.labels[rows], C * data.weights[rows]
    X = X - X.mean(axis=0) if kernel.name == "linear" and not is_sparse(X) else X
    points, sides = _points(X, rows, kernel, np.inf), np.array(pairs(len(data.classes)))
    targets, patience = (
        np.full(len(sides), monitor.tol),
        routes.patience(kernel, len(rows), data.width),
    )

    def score(train: Array, test: Array) -> Array | None:
        if points is None or points[1] is None:
            return None
        counts, table = np.bincount(labels[train]), np.empty((len(sides), len(PairFacts._fields)))
        dual_coef, cache_bytes = np.zeros((len(counts) - 1, counts.sum())), 8.0 * len(rows) ** 2
        tables = points[0][train], points[1][train]
        problem = Points(*tables, kernel, counts, points[2], cache_bytes)
        PairSolver(problem, bounds[train], cache_bytes, ALONE).solve(
            sides, targets, patience, dual_coef, table, monitor.part()
        )
        found = PairFacts(*table.T)
        if not (found.gap <= 2 * monitor.tol * (found.dual + found.gap)).all():
            return None
        return (
            predict.pair_scores(Rows(X[test]), Rows(X[train]), kernel, dual_coef, counts)
            + found.intercept
        )

    return score


def squared_hinge(
    data: Dataset, C: float, is_free: bool
) -> Callable[[Sides, Monitor], PlaneFit | None]:
    """One-against-rest planes, by Newton's method."""
    X, labels, weights = data.used_rows()
    rows, start = (
        Prepared(X, is_free, is_free, routes.MOST_ROWS_TO_REDUCE),
        np.zeros((data.width, 1)),
    )
    ridge = np.append(np.full(data.n_features, 1 / C), 0.0 if is_free else 1 / C)
    polishes = data.n_used * data.width <= routes.MOST_ENTRIES_TO_POLISH

    def solve(sides: Sides, monitor: Monitor) -> PlaneFit | None:
        monitor.route("Newton's method in one compiled call")
        hinge = SquaredHinge(labels == sides[0], weights)
        theta, gradient, loss = CompiledNewton(rows, hinge).solve(start, ridge, polishes, monitor)
        beta, user = -C * weights * hinge.residual_table()[0], data.to_user(theta)[0]
        square, excess = float(user[:-1] @ user[:-1]), user[:-1] + C * gradient[:-1, 0]
        primal, gap, mass = C * loss + square / 2, float(excess @ excess) / 2, abs(beta).sum()
        imbalance = abs(C * gradient[-1, 0])
        pad = dual_rounding(data, imbalance + 2.0**-50 * mass / data.n_used**0.25, gap)
        noise = 2.0**-51 * (1 + abs(user) @ data.given_reach)  # In a score.
        pad += abs(theta[-1, 0]) * imbalance + noise * (mass + C * data.total_weight * noise)
        doubtful = not gap + pad <= monitor.tol * primal
        if doubtful and not monitor.limit:
            return None
        bounds = primal, max(primal - gap, 0.0), doubtful, monitor.iterations
        return PlaneFit(user[:-1], user[-1], (user[-1],) * 2, square, lambda: beta, *bounds)

    return solve
