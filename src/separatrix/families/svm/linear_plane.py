"""One linear two-class SVM: picks the method, and finishes the plane for the user's units."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from separatrix.certificate import Array, Matrix, relative_gap
from separatrix.data.arrays import dense, is_sparse
from separatrix.data.block import Block
from separatrix.data.blocks import Beside, LocalBlocks, split
from separatrix.data.dataset import Dataset
from separatrix.families.svm import routes
from separatrix.problems.hinge import HingeProblem, Iterate, class_signs, largest
from separatrix.solvers.margin import active_set, lagrangian
from separatrix.solvers.monitor import Monitor

PLAUSIBLE_DUAL = 1e4  # In units of the first σ. Past it we ask whether a hard margin exists.
NEAR_BOUND = 1e-3  # Of C. An unpolished fit may leave a multiplier this far from its bound.


@dataclass(frozen=True)
class PlaneFit:
    coef: Array | None
    intercept: float
    interval: tuple[float, float]
    square: float  # ‖w‖²
    multipliers: Callable[[], Array]  # y·α, for each row that took part.
    primal: float
    dual: float
    doubtful: bool
    iterations: int
    retry: Callable[[], "PlaneFit"] | None = None  # For when the checker is not satisfied.


def dual_rounding(data: Dataset, error: float, gap: float) -> float:
    """What the dual may lose if Σ α y x is off by `error` times each column's size."""
    square = error**2 * float(data.reach[:-1] @ data.reach[:-1])
    return square + 2 * (square * abs(gap)) ** 0.5


def _of_classes(block: Block, first: int, second: int) -> Block:
    return block.select(block.xp.nonzero((block.labels == first) | (block.labels == second))[0])


def _count(block: Block) -> int:
    return block.n_rows


def _mass(block: Block, a: Matrix) -> float:
    return float(block.weights @ a)


def _signed(block: Block, y: Matrix, a: Matrix) -> Matrix:
    return y * block.weights * a


def _near_miss(block: Block, s: Matrix) -> object:
    return largest(block, s, s < 1e-4)


def _rounded_off(block: Block, a: Matrix, top: float, upper: float, share: float = 1e-14) -> Matrix:
    """A multiplier within rounding of a bound belongs on it."""
    xp = block.xp
    kept = a * xp.astype(a >= share * top, a.dtype)
    if np.isinf(upper):
        return kept
    return xp.maximum(kept, upper * xp.astype(a > upper * (1 - share), a.dtype))


def _in_row_space(
    problem: HingeProblem, sigma: float, monitor: Monitor, target: float, ceiling: float
) -> Iterate:
    """With more columns than rows, solve in an orthonormal basis of the rows."""
    blocks, (X, y, weights) = problem.blocks, problem.gathered()
    assert isinstance(blocks, LocalBlocks)
    if is_sparse(X):
        values, U = np.linalg.eigh(dense(X @ X.T))
        kept = values > 1e-14 * values[-1] * len(values) ** 0.5
        coordinates, restore = (
            U[:, kept] * np.sqrt(values[kept]),
            lambda w: X.T @ (U[:, kept] @ (w / np.sqrt(values[kept]))),
        )
    else:
        Q, R = np.linalg.qr(X.T)
        coordinates, restore = np.ascontiguousarray(R.T), Q.dot
    small = split(coordinates, y.astype(int), weights)
    reduced = replace(problem, blocks=small, signs=small.scatter(y), width=coordinates.shape[1] + 1)
    found = lagrangian.minimize(reduced, sigma, monitor, target, ceiling=ceiling)
    theta = np.append(restore(found.theta[:-1]), found.theta[-1])
    return replace(found, theta=theta, multipliers=blocks.scatter(small.gather(found.multipliers)))


class LinearPlane:
    def __init__(
        self,
        data: Dataset,
        sides: tuple[int, int | None],
        C: float,
        squared: bool,
        fit_intercept: bool,
    ) -> None:
        self.data, blocks = data, data.blocks
        if sides[1] is not None and len(data.classes) > 2:
            blocks = blocks.derive(_of_classes, *sides)
        if data.in_memory and isinstance(blocks, LocalBlocks):
            blocks = blocks.compact()
        self.blocks = blocks
        squared = squared and bool(np.isfinite(C))
        signs = blocks.map(class_signs, sides[0])
        self.problem = HingeProblem(
            blocks, signs, data.width, C, squared, fit_intercept, float(data.reach.max())
        )
        self.n_rows = int(blocks.sum(_count))

    def _solve(
        self, monitor: Monitor, target: float, ceiling: float, start: Iterate | None
    ) -> Iterate:
        data, problem = self.data, self.problem
        sigma = lagrangian.first_sigma(problem, data.reach)
        route = routes.linear(data, self.n_rows, np.isinf(problem.C))
        monitor.route(route)
        if route == "the rows' own basis":
            return _in_row_space(problem, sigma, monitor, target, ceiling)
        if route == "dual coordinate descent":
            from separatrix.solvers.margin import dual_descent

            start = dual_descent.minimize(problem, monitor, target)
            if start.relative_gap <= target or monitor.limit:
                return start
            sigma *= 16
        return lagrangian.minimize(problem, sigma, monitor, target, start, ceiling)

    def _refined(self, iterate: Iterate, monitor: Monitor) -> Iterate:
        """The same problem again, in high precision."""
        X, y, weights = self.problem.gathered()
        problem, blocks = self.problem, self.blocks
        assert isinstance(blocks, LocalBlocks)
        upper, alpha = problem.upper * weights, blocks.gather(iterate.multipliers) * weights
        softness = 1 / (2 * problem.C * weights) if problem.squared else 0 * weights
        alpha = alpha if iterate.relative_gap < 1e-2 else 0 * alpha
        theta, alpha = active_set.refine(
            dense(X), y, upper, softness, problem.free_intercept, alpha, monitor
        )
        a = blocks.scatter(np.where(alpha == upper, problem.upper, alpha / weights))
        return Iterate(theta, a, problem.primal(theta, problem.slacks(theta)), problem.dual(a))

    def _finished(self, iterate: Iterate, tol: float, iterations: int) -> PlaneFit:
        data, problem, blocks, theta = self.data, self.problem, self.blocks, iterate.theta.copy()
        top = blocks.sum(largest, iterate.multipliers).value
        a: Beside = blocks.map(_rounded_off, iterate.multipliers, top, problem.upper)
        interval, s = (0.0, 0.0), problem.slacks(theta)
        if problem.free_intercept and not problem.squared and np.isfinite(problem.C):
            bounded = blocks.map(_rounded_off, a, problem.upper, problem.upper, NEAR_BOUND)
            low, high = problem.intercept_interval(theta, s, bounded)
            if 1e-9 < high - low < np.inf:
                middle = np.append(theta[:-1], (low + high) / 2)
                slacks = problem.slacks(middle)
                # A multiplier that was small but free shows here, as a slope.
                if problem.primal(middle, slacks) <= problem.primal(theta, s) * (1 + 1e-12):
                    theta, s, interval = middle, slacks, ((low - high) / 2, (high - low) / 2)
        noise = 2.0**-52 * (1 + float(abs(data.to_user(theta)) @ data.given_reach))
        # With a large C, a margin that rounding leaves just under 1 costs more than a longer w.
        stretch = 1 / (1 - min(max(blocks.sum(_near_miss, s).value, -noise) + 2 * noise, 0.5))
        padded, scale = problem.primal(theta, s, 1.0, noise), 1.0
        if np.isinf(problem.C):  # The least margin should be 1, whatever the gap.
            worst = blocks.sum(largest, s).value
            scale = 1 / (1 - worst - noise) if abs(worst) > noise and worst + noise < 0.5 else 1.0
            padded = problem.primal(theta, s, scale, noise)
        elif (
            padded - iterate.dual > 1e-3 * tol * padded
            and problem.primal(theta, s, stretch, noise) < padded
        ):
            padded, scale = problem.primal(theta, s, stretch, noise), stretch
        primal, dual = problem.primal(theta, s, scale), problem.dual(a)
        mass = blocks.sum(_mass, a)
        dual_noise = dual_rounding(data, 2.0**-50 * mass / self.n_rows**0.25, primal - dual)
        user = data.to_user(scale * theta)
        return PlaneFit(
            user[:-1],
            user[-1],
            (user[-1] + interval[0], user[-1] + interval[1]),
            float(user[:-1] @ user[:-1]),
            lambda: blocks.gather(blocks.map(_signed, problem.signs, a)),
            primal,
            dual,
            not relative_gap(padded, dual - dual_noise) <= tol,
            iterations,
        )

    def fit(self, monitor: Monitor, require_separable: Callable[[], None]) -> PlaneFit:
        data, problem = self.data, self.problem
        is_small = self.n_rows * data.width <= routes.MOST_ENTRIES_TO_POLISH
        target = min(lagrangian.POLISHED, monitor.tol) if is_small else 0.9 * monitor.tol
        is_hard = np.isinf(problem.C)
        ceiling = (
            PLAUSIBLE_DUAL * lagrangian.first_sigma(problem, data.reach) if is_hard else np.inf
        )
        iterate = self._solve(monitor, target, ceiling, None)
        if is_hard and not iterate.relative_gap < 0.9 and not monitor.limit:
            require_separable()
        if iterate.dual > ceiling and not monitor.limit:
            iterate = self._solve(monitor, target, np.inf, iterate)
        result = self._finished(iterate, monitor.tol, monitor.iterations)
        if (
            routes.can_refine(data, self.n_rows)
            and not monitor.out_of_time
            and (result.doubtful or iterate.relative_gap > 1e-11)
        ):
            if monitor.limit and monitor.max_iter < routes.LEAST_STEPS_TO_REFINE:
                return result
            if is_hard:
                require_separable()
            return self._finished(self._refined(iterate, monitor), monitor.tol, monitor.iterations)
        return result
