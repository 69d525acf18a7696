"""minimise L(θ) + strength·g(θ), for one strength after another.

The compiled solver takes proximal Newton steps (Yuan, Ho and Lin, JMLR 2012) on candidate
columns. Where there are too many to copy them all, it solves several points on those that seem
likely, and one pass over the rows then checks every other column at all of those points.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from separatrix.certificate import Array, Status
from separatrix.data.threads import team_for
from separatrix.forking import cached_property
from separatrix.native.lasso import Lasso
from separatrix.native.losses import Loss, SquaredHinge
from separatrix.problems.penalties import Penalty
from separatrix.problems.softmax import compiled_loss
from separatrix.solvers.lasso.columns import Columns
from separatrix.solvers.lasso.units import Units
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.newton.method import AIM, Solution

POLISHED = 1e-11
MOST_FORMED = 1_500  # Coefficients whose Hessian is formed. More are swept column by column.
MOST_POINTS, MOST_BATCH_ENTRIES = 13, 6e6  # Checked in one pass.
LIKELY = 0.75  # The share of its penalty at which a column's gradient makes it a candidate.
FIRST_CANDIDATES = 200
ROOM_ON_A_PATH = (
    0.2  # A share of all units. Carrying so many costs less than solving a batch twice.
)


@dataclass(frozen=True)
class Point:
    """A solution, stored sparsely."""

    shape: tuple[int, int]  # Of θᵀ.
    places: Array
    values: Array
    loss: float
    primal: float = np.inf
    dual: float = 0.0
    doubtful: bool = False
    steps: int = 0
    limit: Status | None = None

    @classmethod
    def of(cls, rows: Array, *facts: Any) -> "Point":
        return cls(rows.shape, np.flatnonzero(rows), rows[rows != 0], *facts)

    @property
    def n_nonzero(self) -> int:
        """The intercepts aside."""
        return int(np.count_nonzero((self.places + 1) % self.shape[1]))

    @property
    def rows(self) -> Array:
        rows = np.zeros(self.shape)
        rows.flat[self.places] = self.values
        return rows

    def solution(self) -> Solution:
        return Solution(self.rows.T, self.loss, self.primal, self.dual, self.doubtful)


def target_for(monitor: Monitor, polishes: bool) -> float:
    return min(AIM * monitor.tol, POLISHED) if polishes else AIM * monitor.tol


class Candidates:
    """The compiled solver on some units, whose columns it sees centred and scaled."""

    def __init__(self, source: Columns, units: Units, chosen: Array, positive: int | None) -> None:
        """With `positive`, the loss is the squared hinge of that class against the rest."""
        self.units, self.source = units, source
        self.places, sizes = units.places(chosen)
        self.classes, self.columns = np.divmod(self.places, units.width)
        is_used = np.zeros(units.width, dtype=bool)
        is_used[self.columns] = is_used[-1] = True
        used, local = np.flatnonzero(is_used)[:-1], np.cumsum(is_used)[self.columns] - 1
        Xt, centre = source.fetch(used, units.penalty.scale[used])
        self.centre = np.append(centre, 0.0)[local]
        self.intercepts = np.flatnonzero(self.columns == units.width - 1)[
            : units.k * source.is_free
        ]
        loss: Loss
        if positive is None:
            loss = compiled_loss(source.labels, source.weights, units.k)
        else:
            loss = SquaredHinge(source.labels == positive, source.weights)
        coefficients = local, self.classes, sizes, units.terms(self.columns)
        team = team_for(Xt.entries * units.k)
        self.solver = Lasso(Xt, *coefficients, loss, source.offset, MOST_FORMED, team)

    def inward(self, rows: Array) -> Array:
        values = rows.flat[self.places]
        if len(self.intercepts):
            values[self.intercepts] += np.bincount(self.classes, values * self.centre)
        return values * self.units.penalty.scale[self.columns]

    def remember(self, strength: float, rows: Array, gradient: Array) -> None:
        scaled = gradient[self.classes, self.columns] / self.units.penalty.scale[self.columns]
        self.solver.remember(strength, self.inward(rows), scaled)

    def outward(self, thetas: Array) -> Array:
        values = self.units.unscaled(thetas, self.columns)
        if self.centre.any():
            for c, place in enumerate(self.intercepts):
                values[:, place] -= values @ (self.centre * (self.classes == c))
        for column in self.units.shiftable:
            values[:, self.columns == column] -= values[:, self.columns == column].mean(
                axis=1, keepdims=True
            )
        return values


class LassoPath:
    def __init__(
        self, source: Columns, penalty: Penalty, takes_all: bool, positive: int | None = None
    ) -> None:
        self.source, self.units = source, Units(penalty, source.loss.n_scores)
        self.takes_all, self.positive, self.data = takes_all, positive, source.loss.data

    def thresholds_at(self, rows: Array) -> Array:
        loss = self.source.loss
        return self.units.thresholds(loss.gradient(loss.at(rows.T)).T[None])[0]

    @cached_property
    def _give(self) -> tuple[float, float]:
        """How little the lasso, and the ridge, hold against an error in the gradient."""
        units, reach = self.units, self.data.reach / self.units.penalty.scale
        is_held = units.lasso + units.ridge > 0
        ease = (reach / np.where(is_held, units.lasso, np.inf)).max()
        return ease, (reach**2 / np.where(is_held, units.ridge, np.inf)).sum() * units.k

    def _blur(self, strengths: Array, sizes: Array, facts: Array) -> Array:
        """A generous guess at how far the checker's relative gaps may be from ours."""
        data, (losses, primals) = self.data, facts.T[:2]
        rounding = 2.0**-50 * (1 + sizes) * np.minimum(losses, data.total_weight)
        noise, (ease, softness) = rounding / data.n_used**0.25, self._give
        by_lasso = ease * noise / strengths
        by_ridge = 3 * noise * np.sqrt(softness / strengths / primals)
        return 4 * len(data.classes) * rounding / primals + np.fmin(by_lasso, by_ridge)

    def _points(
        self, held: Candidates, strengths: Array, thetas: Array, facts: Array, monitor: Monitor
    ) -> list[Point]:
        data, values = self.data, held.outward(thetas)
        reach = data.given_reach[held.columns] * (1 if data.shift is None else 2)
        sizes = abs(values) @ reach + abs(self.source.offset).max()
        blurs, points, is_late = self._blur(strengths, sizes, facts), [], monitor.out_of_time
        for row, blur, (loss, primal, dual, steps) in zip(
            values, blurs, facts.tolist(), strict=True
        ):
            is_short, used = not primal - dual <= monitor.tol * primal, row.nonzero()[0]
            limit: Status | None = "iteration limit" if steps >= monitor.max_iter else None
            limit = "time limit" if is_late and is_short else limit
            bounds = loss, primal, dual, not 1 - dual / primal + blur <= monitor.tol
            shape = self.units.k, data.width
            points.append(Point(shape, held.places[used], row[used], *bounds, int(steps), limit))
        return points

    def run(
        self, strengths: Array, rows: Array, target: float, monitor: Monitor
    ) -> Iterator[Point]:
        """From θᵀ = `rows`. Each strength may take the monitor's number of steps."""
        units, monitor, done = self.units, monitor.part(), 0
        if not self.takes_all:
            for point in self._by_candidates(strengths, rows, target, monitor):
                rows, done = point.rows, done + 1
                yield point
        if done < len(strengths):
            held = Candidates(self.source, units, np.ones_like(units.always), self.positive)
            held.solver.begin(held.inward(rows))
            step = max(
                min(int(MOST_BATCH_ENTRIES / 10 / (len(held.places) + 1)), 5 * MOST_POINTS), 1
            )
            for batch in np.split(strengths[done:], range(step, len(strengths) - done, step)):
                yield from self._points(
                    held, batch, *held.solver.solve(batch, target, monitor), monitor
                )

    def _candidates(self, rows: Array, likelihood: Array, n_points: int) -> Array:
        chosen = self.units.always | self.units.holding(rows)
        likely = np.flatnonzero((likelihood > LIKELY) & ~chosen)
        room = max(3 * int(chosen.sum()), FIRST_CANDIDATES * self.units.k, self.data.n_used // 20)
        if n_points > 1 and self.data.in_memory:
            room = max(room, int(ROOM_ON_A_PATH * len(chosen)))
        if len(likely) > room:
            likely = likely[np.argpartition(-likelihood[likely], room)[:room]]
        chosen[likely] = True
        return chosen

    def _by_candidates(
        self, strengths: Array, rows: Array, target: float, monitor: Monitor
    ) -> Iterator[Point]:
        """It ends early once most columns are needed anyway."""
        units, n = self.units, self.data.n_used
        count = int(np.clip(MOST_BATCH_ENTRIES / (units.k * max(units.width, n)), 1, MOST_POINTS))
        known: deque[tuple[float, Array, Array]] = deque(maxlen=3)
        likelihood = self.thresholds_at(rows) / strengths[:count].min()
        failed, gap = np.zeros_like(units.always), 1.0
        while len(strengths):
            batch = strengths[:count]
            chosen = self._candidates(rows, likelihood, len(batch)) | failed
            if chosen.mean() > 0.7 and self.data.in_memory and not monitor.iterations:
                return
            held = Candidates(self.source, units, chosen, self.positive)
            for solved in known:
                held.remember(*solved)
            held.solver.begin(held.inward(rows))
            residuals, is_lone = np.empty((len(batch), units.k * n)), len(batch) == 1 and not known
            aim = max(target, 0.01 * gap * gap) if is_lone else target
            thetas, facts = held.solver.solve(batch, aim, monitor, residuals)
            facts[0, 3] += monitor.iterations
            is_late = monitor.out_of_time
            points = self._points(held, batch, thetas, facts, monitor)
            solutions = [
                point.rows for point in points[0 if self.source.X is None else len(points) :]
            ]
            gradients = self.source.gradients(residuals, np.array(solutions))
            thresholds = units.thresholds(gradients)
            thresholds[:, chosen] = 0
            worst = thresholds.max(axis=1) / batch
            if (
                worst > 1
            ).any():  # Towards the labels, the dual falls no faster than in proportion.
                facts[:, 2] /= np.maximum(worst, 1)
                points = self._points(held, batch, thetas, facts, monitor)
            gaps = 1 - facts[:, 2] / facts[:, 1]
            is_final = (
                (gaps <= target)
                | ((worst <= 1) & (aim == target))
                | [bool(p.limit) for p in points]
            )
            passed = len(batch) if is_final.all() or is_late else int(is_final.argmin())
            yield from points[:passed]
            for i in range(max(passed - 3, 0), passed):
                known.append((batch[i], points[i].rows, gradients[i]))
            rows = known[-1][1] if known else points[0].rows
            strengths, gap = strengths[passed:], float(gaps[0]) * (worst[0] > 1)
            monitor.iterations = 0 if passed or known else points[0].steps
            likelihood = self._ahead(thresholds, batch, strengths[:count], passed)
            if known:
                likelihood[chosen] = units.thresholds(known[-1][2][None])[0, chosen] / known[-1][0]
            failed = chosen if not passed else np.zeros_like(chosen)

    @staticmethod
    def _ahead(thresholds: Array, batch: Array, coming: Array, passed: int) -> Array:
        """Each unit's threshold as a share of the coming strengths, where its trend is known."""
        last = thresholds[-1] / batch[-1]
        if not len(coming) or len(batch) == 1 or batch[0] == batch[-1]:
            return last * (batch[-1] / coming.min() if len(coming) else 1)
        reach = np.log(coming[-1] / batch[-1]) / np.log(batch[-1] / batch[0])
        likelihood = np.maximum(last, last + (last - thresholds[0] / batch[0]) * min(abs(reach), 2))
        return (
            likelihood
            if passed == len(batch)
            else np.maximum(likelihood, thresholds[passed] / batch[passed])
        )
