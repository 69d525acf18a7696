"""Planes that are solved in compiled calls, side by side. What falls short is left."""

from collections.abc import Callable

import numpy as np

from separatrix.certificate import Array, Kernel
from separatrix.data.dataset import Dataset
from separatrix.families.svm import routes
from separatrix.families.svm.linear_plane import PlaneFit, dual_rounding
from separatrix.families.svm.pair_rows import PairRows, Problems
from separatrix.families.svm.planes import Planes
from separatrix.models.rules import Sides
from separatrix.native import predict
from separatrix.native.losses import SquaredHinge
from separatrix.native.pairs import PairFacts
from separatrix.native.rows import Rows
from separatrix.solvers.compiled_newton import CompiledNewton, Prepared
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.newton.method import AIM

BRIEF_CACHE = 1e7  # Bytes. It holds the whole kernel of a few rows.
LINEAR_NOISE = 1e-10  # In a score. Past it, the rows hold digits that their inner products lose.


def _clear_of_the_margin(
    rows: PairRows, dual_coef: Array, found: PairFacts, tol: float
) -> tuple[Array, PairFacts, Array]:
    """With a huge C, a free row that rounding leaves just inside the margin costs C times that.

    Stretching the plane by δ, the most that any such row falls short, puts them all outside. Since
    Σα is under twice the objective, that and the rounding itself cost under 8δ of it.
    """
    short = np.maximum(found.least - found.greatest, 0) + found.noise
    is_doubtful = found.gap + found.noise * found.free_width > tol * found.dual
    stretches = is_doubtful & (8 * short < AIM * tol)
    if not stretches.any():
        return dual_coef, found, stretches
    dual_coef, found = rows.scaled(dual_coef, found, 1 / (1 - short * stretches))
    gap = np.where(stretches, 8 * short * found.dual, found.gap)
    return dual_coef, found._replace(gap=gap, free_width=found.free_width * ~stretches), stretches


def solve_pairs(
    planes: Planes, C: float, cache_bytes: float, monitor: Monitor, may_polish: bool
) -> None:
    """One-against-one planes with a soft margin, by SMO."""
    kernel, rows = planes.kernel, PairRows.of(planes.data, planes.kernel)
    if rows.outgrows(kernel, cache_bytes):
        return
    points = rows.points(kernel, cache_bytes / 2)
    if points is None:
        return
    monitor.route("SMO on each pair in one compiled call")
    targets = rows.targets(kernel, monitor.tol, may_polish)
    problem = Problems(rows.weights[None], np.array([C], float), targets)
    dual_coef, found = rows.solve(points, kernel, problem, cache_bytes, monitor)
    is_stretched = np.zeros(len(targets), bool)
    if planes.coef is None:  # A linear plane has a route that works on w itself.
        dual_coef, found, is_stretched = _clear_of_the_margin(rows, dual_coef, found, monitor.tol)
    planes.place(rows, dual_coef, found)
    gap, noise = found.gap, planes.noise(found)
    planes.primal, planes.dual = found.dual + gap, found.dual
    size, pad = abs(planes.primal), noise * found.free_width
    planes.is_doubtful = ~(gap + pad <= monitor.tol * size)
    is_done = ((gap <= targets * size + 10 * pad) | is_stretched) & ~planes.is_doubtful
    is_done &= planes.coef is None or noise < LINEAR_NOISE
    planes.is_solved = is_done | (planes.steps >= monitor.max_iter) | monitor.out_of_time


def fold_scorer(
    data: Dataset, kernel: Kernel, C: float, monitor: Monitor
) -> Callable[[Array, Array], Array | None]:
    """Fits some of a few rows, listed by class, and scores others, without making a model."""
    rows = PairRows.of(data, kernel)
    points, targets = rows.points(kernel, np.inf), np.full(len(rows.sides), monitor.tol)
    assert points is not None

    def score(train: Array, test: Array) -> Array | None:
        problem = Problems((rows.weights * train)[None], np.array([C], float), targets)
        dual_coef, found = rows.solve(points, kernel, problem, BRIEF_CACHE, monitor)
        if not (found.gap <= 2 * monitor.tol * (found.dual + found.gap)).all():
            return None
        tables = Rows(rows.X[test]), Rows(rows.X)
        return predict.pair_scores(*tables, kernel, dual_coef, rows.counts) + found.intercept

    return score


def squared_hinge(
    data: Dataset, C: float, is_free: bool
) -> Callable[[Sides, Monitor], PlaneFit | None]:
    """One-against-rest planes, by Newton's method."""
    X, labels, weights = data.used_rows()
    rows, start = (
        Prepared(X, 1, is_free, is_free, routes.MOST_ROWS_TO_REDUCE),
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
