"""The global minimum of L(θ) + λ·R(‖θ‖), as a search over the radius t = ‖θ‖.

The least loss v(t) is convex, and every dual point gives a line below it. The upper envelope
of the lines, plus λR, bounds the objective from below at every t, whether or not R is convex.
We solve anew wherever that bound is weakest, until it meets the best objective found.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from separatrix.certificate import Array, Norm, relative_gap
from separatrix.problems.growth import GrowthFunction
from separatrix.problems.softmax import SoftmaxLoss, SoftmaxPoint
from separatrix.solvers.monitor import Monitor

MOST_KNOTS = 400_000  # The certificate holds them all, and the checker visits each.
KNOT_SLACK = 0.05  # Of the gap: how far a piece's bound may fall below its true least value.
MOST_STALLS, PROGRESS = 8, 0.98  # A round stalls unless it cuts the gap to this share.
AIM, AIM_WHEN_PRUNED = 0.8, 0.85  # Of tol. The rest is left for the checker's rounding.
MOST_RADIUS_GROWTH = 8  # In one round, so that the oracle has a start nearby.
# The oracle's error need only be small beside the gap, or the tolerance. Stalls tighten it.
GAP_SHARE, TOL_SHARE, TIGHTENING, MOST_TIGHTENINGS = 0.02, 0.1, 4, 4


class OracleAnswer(NamedTuple):
    theta: Array  # Near the radius that was asked for.
    dual_point: SoftmaxPoint
    gradient: Array | None = None  # What the checker should steer the dual point's gradient to.


Oracle = Callable[[float, float, Monitor], OracleAnswer]  # From a radius and an accuracy.


class _Candidate(NamedTuple):
    theta: Array
    loss: float
    radius: float


class _LowerBound(NamedTuple):
    """v(t) ≥ height − slope·t."""

    dual_point: Array
    gradient: Array
    height: float
    slope: float


@dataclass(frozen=True)
class Cover:
    knots: Array
    lines: Array
    bound: float
    weakest: float


@dataclass(frozen=True)
class RadiusSolution:
    theta: Array
    primal: float
    dual: float
    dual_points: list[Array]
    gradients: list[Array]  # Of the loss, at each dual point.
    knots: Array
    lines: Array


def entropy(point: SoftmaxPoint, gradient: Array) -> float:
    """Of the point's probabilities: the height at which its line meets t = 0."""
    return point.loss - float(np.vdot(gradient, point.theta))


def _envelope(heights: Array, slopes: Array) -> Array:
    """The radii at which the highest line changes. The last line is level."""
    corners, line = [0.0], int(np.argmax(heights))
    while (flatter := slopes < slopes[line]).any():
        crossings = np.where(flatter, (heights[line] - heights) / (slopes[line] - slopes), np.inf)
        line = int(np.argmin(crossings))
        corners.append(min(crossings[line], 1e300))
    return np.unique(corners)


def cover(
    heights: Array, slopes: Array, lam: float, R: GrowthFunction, best: float, tol: float
) -> Cover:
    """Cut the axis finely enough that the bound on each piece is nearly the true one.

    The last line must be level.
    """
    corners = _envelope(heights, slopes)
    last = corners[-1] or 1.0
    while (slopes[:-1] == 0).any() and last < 1e300 and lam * R.at(last) < best - heights[-1]:
        last *= 4
    while last > 1e-300 and lam * R.at(last / 2) >= best - heights[-1]:  # No better θ lies beyond.
        last /= 2
    knots = np.append(corners[corners < last], last)
    grown = R(knots)
    while True:
        middles = (knots[:-1] + knots[1:]) / 2
        lines = np.argmax(heights - np.outer(middles, slopes), axis=1)
        ends = [heights[lines] - slopes[lines] * t for t in (knots[:-1], knots[1:])]
        at_knots = np.append(ends[0], ends[1][-1]) + lam * grown
        left, right = R.below(knots, grown)
        bounds = np.minimum(ends[0] + lam * left, ends[1] + lam * right)
        least = min(float(at_knots.min()), best)
        loose = ~(bounds >= least - KNOT_SLACK * max(best - least, 2 * tol * best))
        loose &= (middles > knots[:-1]) & (middles < knots[1:])
        if not loose.any() or len(knots) > MOST_KNOTS:
            bound = min(float(bounds.min()), heights[-1] + lam * grown[-1])
            lines[lines == len(heights) - 1] = -1
            return Cover(knots, lines, bound, float(knots[np.argmin(at_knots[1:]) + 1]))
        low, high = knots[:-1][loose], knots[1:][loose]
        added = np.where(
            high > 4 * low, np.sqrt(np.maximum(low, high / 256)) * np.sqrt(high), middles[loose]
        )
        places = np.flatnonzero(loose) + 1
        knots, grown = np.insert(knots, places, added), np.insert(grown, places, R(added))


class RadiusSearch:
    """The lines do not depend on λ, so one search serves a whole sequence of them."""

    def __init__(
        self, loss: SoftmaxLoss, norm: Norm, normed: slice, oracle: Oracle, start: SoftmaxPoint
    ) -> None:
        self._loss, self._norm, self._normed, self._oracle = loss, norm, normed, oracle
        self._candidates: list[_Candidate] = []
        self._lines: list[_LowerBound] = []
        self._asked = 0.0  # The largest radius so far. On a plateau, θ stays well inside it.
        self.floor = 0.0  # No θ has a smaller loss.
        self._add(OracleAnswer(start.theta, start))

    def _add(self, answer: OracleAnswer) -> None:
        loss, normed = self._loss, self._normed
        theta, point, gradient = answer
        radius = self._norm.value(theta[normed].T.copy())
        self._candidates.append(_Candidate(theta, loss.at(theta).loss, radius))
        if gradient is None:
            if normed != slice(None):
                point = loss.solve_intercepts(point)
            gradient = loss.gradient(point)
        slope = self._norm.dual(gradient[normed].T.copy())
        self._lines.append(_LowerBound(point.theta, gradient, entropy(point, gradient), slope))

    def minimize(
        self, lam: float, R: GrowthFunction, monitor: Monitor, prunes: bool
    ) -> RadiusSolution:
        def objective(candidate: _Candidate) -> float:
            return candidate.loss + lam * R.at(candidate.radius)

        least_gap, stalls = np.inf, 0
        while True:
            incumbent = min(self._candidates, key=objective)
            best = objective(incumbent)
            heights = np.array([*(line.height for line in self._lines), self.floor])
            slopes = np.array([*(line.slope for line in self._lines), 0.0])
            found = cover(heights, slopes, lam, R, best, monitor.tol)
            gap = best - found.bound
            monitor.report(gap / best)
            is_flatter = slopes[-2] < slopes[:-2].min(initial=np.inf) / 2
            stalls = 0 if gap < PROGRESS * least_gap or is_flatter else stalls + 1
            least_gap = min(least_gap, gap)
            is_solved = relative_gap(best, found.bound) <= AIM * monitor.tol
            if is_solved or monitor.limit or stalls > MOST_STALLS:
                break
            furthest = max(self._asked, *(candidate.radius for candidate in self._candidates))
            radius = found.weakest
            if furthest:
                radius = min(radius, MOST_RADIUS_GROWTH * furthest)
            self._asked = max(self._asked, radius)
            accuracy = max(GAP_SHARE * min(gap, incumbent.loss), TOL_SHARE * monitor.tol * best)
            accuracy /= TIGHTENING ** min(stalls, MOST_TIGHTENINGS)
            self._add(self._oracle(radius, accuracy, monitor))
            monitor.iterations += 1
        if prunes:  # Each line costs the checker.
            for index in np.argsort(slopes[:-1]):
                fewer = np.where(np.arange(len(slopes)) == index, -heights.max(), heights)
                trial = cover(fewer, slopes, lam, R, best, monitor.tol)
                if relative_gap(best, trial.bound) <= AIM_WHEN_PRUNED * monitor.tol:
                    heights, found = fewer, trial
        indices, lines = np.unique(np.append(-1, found.lines), return_inverse=True)
        used = [self._lines[index] for index in indices[1:]]
        return RadiusSolution(
            theta=incumbent.theta,
            primal=best,
            dual=max(found.bound, 0.0),
            dual_points=[line.dual_point for line in used],
            gradients=[line.gradient for line in used],
            knots=found.knots,
            lines=lines[1:] - 1,
        )
