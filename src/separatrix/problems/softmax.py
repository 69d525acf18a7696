"""The softmax loss as an `Objective`.

θ has shape (d + 1, K), where K is the number of classes, or 1 for a two-class model with a
single weight vector. Beside each block we keep the scores Z and the residuals R = P − Y.
R keeps its digits where a probability is near 1, and gives the curvature as |R|(1 − |R|).

With soft labels, Y is one-hot at each row's top class, and exceeds the shares by a table E.
The loss is then greater by E·Z, which is linear: the gradient gains E, and the Hessian is the same.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import to_host
from separatrix.data.block import Block, in_single
from separatrix.data.blocks import Beside, Blocks, Largest
from separatrix.data.dataset import Dataset
from separatrix.data.soft import excess_of, top_classes
from separatrix.forking import cached_property
from separatrix.native.losses import CrossEntropy, SoftCrossEntropy, softmax_residuals
from separatrix.problems.curvature import SoftmaxHessian, one_hot, probabilities, row_curvature
from separatrix.problems.objective import Noise, Probe

# While no two scores of a row move this far apart, the linearised probabilities stay positive.
SHORT_SPREAD = 0.5
ROUNDING = 2.0**-50  # Four units in the last place.
# Newton's method on the intercepts. The sizes are of its steps, in units of the scores.
MOST_INTERCEPT_STEPS = 50
DAMPED_SIZE = 0.1  # A longer step is shortened, so that it surely descends.
SAME_HESSIAN_SIZE = 1e-3  # After a shorter step, the last Hessian still serves.
SETTLED_SIZE, NEGLIGIBLE_SIZE = 1e-6, 1e-9  # After these, what is left may be, and is, rounding.


@dataclass(frozen=True)
class SoftmaxPoint:
    theta: Array
    scores: Beside
    residuals: Beside
    loss: float
    intercept_gradient: Array  # Σ w (p − y), for each score.
    curvature: Array  # Σ w p (1 − p), for each score.


def compiled_loss(labels: Array, weights: Array, n_scores: int) -> CrossEntropy:
    """The same loss, for the compiled solvers."""
    if labels.ndim == 1:
        return CrossEntropy(labels, weights, n_scores)
    top = top_classes(labels)
    return SoftCrossEntropy(top, weights, excess_of(labels, top, n_scores))


def _residuals(block: Block, Z: Matrix) -> tuple[Matrix, Matrix]:
    """R, and each row's loss."""
    xp, own = block.xp, one_hot(block, Z.shape[1])
    if Z.shape[1] == 1:
        against = xp.where(own, -Z, Z)
        small = xp.exp(-xp.abs(against))
        wrong = xp.where(against > 0, 1.0, small) / (1 + small)
        losses = xp.where(against > 0, against, 0.0) + xp.log1p(small)
        return xp.where(own, -wrong, wrong), losses[:, 0]
    Z = Z - xp.max(Z, axis=1, keepdims=True)
    behind = -xp.sum(xp.where(own, Z, 0.0), axis=1, keepdims=True)
    E = xp.where(own, 0.0, xp.exp(Z))
    others = xp.sum(E, axis=1, keepdims=True)
    losses = behind + xp.log1p(others + xp.expm1(-behind))
    return xp.where(own, -others, E) / (others + xp.exp(-behind)), losses[:, 0]


def _slopes(block: Block, R: Matrix) -> Matrix:
    """Of each row's loss, in its scores."""
    return R + block.excess if block.is_soft else R


def _evaluate(block: Block, Z: Matrix, moves: Matrix, t: float) -> tuple[Matrix, tuple[Any, ...]]:
    """At Z + t·moves: R; and the loss, its slope, the intercepts' gradient and the curvature."""
    w = block.weights
    if block.xp is np:
        scores, change, weights = (np.ascontiguousarray(a.T, Z.dtype) for a in (Z, moves, w))
        R, sums = np.empty(scores.shape, Z.dtype), np.zeros((2, Z.shape[1]))
        labels = np.ascontiguousarray(block.top_classes, np.int64)
        excess = np.ascontiguousarray(block.excess.T, Z.dtype) if block.is_soft else None
        return R.T, (*softmax_residuals(scores, change, t, labels, weights, R, sums, excess), *sums)
    Z = Z + float(t) * moves
    R, losses = _residuals(block, Z)
    if block.is_soft:
        losses = losses + block.xp.sum(block.excess * Z, axis=1)
    slopes = _slopes(block, R)
    return R, (
        float(w @ losses),
        float(block.xp.sum(w @ (slopes * moves))),
        to_host(w @ slopes),
        to_host(w @ row_curvature(block, R)),
    )


def _sums(block: Block, Z: Matrix, moves: Matrix, t: float) -> tuple[Any, ...]:
    return _evaluate(block, Z, moves, t)[1]


def _cushioned(block: Block, Z: Matrix, cushion: float) -> tuple[Matrix, tuple[Any, ...]]:
    """As `_evaluate`, with no class's odds against the leader under cushion / w(2 + lead)²."""
    xp = block.xp
    leads = xp.abs(Z) if Z.shape[1] == 1 else xp.max(Z, axis=1, keepdims=True) - Z
    shares = xp.clip(block.weights / cushion, 1.0, None)[:, None]
    leads = xp.minimum(leads, xp.log(shares) + 2 * xp.log(2 + leads))
    Z = xp.sign(Z) * leads if Z.shape[1] == 1 else -leads
    return _evaluate(block, Z, Z, 0.0)


def _point(blocks: Blocks, theta: Array, scores: Beside) -> SoftmaxPoint:
    residuals, (loss, _, *sums) = blocks.map_sum(_evaluate, scores, scores, 0.0)
    return SoftmaxPoint(theta, scores, residuals, loss, *sums)


def _scores(block: Block, theta: Array) -> Matrix:
    return block.matmul(theta) if theta[:-1].any() else block.constant(theta[-1])


def _advance(_: Block, Z: Matrix, moves: Matrix, t: float) -> Matrix:
    scores = float(t) * moves
    scores += Z
    return scores


def _shifted(block: Block, Z: Matrix, shift: Array) -> Matrix:
    return Z + block.put(shift)


def _weighted_sum(block: Block, slopes: Matrix) -> Array:
    return block.rmatmul(slopes if block.is_unweighted else block.weights[:, None] * slopes)


def _gradient(block: Block, R: Matrix) -> Array:
    return _weighted_sum(block, _slopes(block, R))


def _gradients(block: Block, stack: Array, k: int) -> Array:
    Z = block.matmul(stack)
    parts = [Z[:, first : first + k] for first in range(0, stack.shape[1], k)]
    slopes = [_slopes(block, _evaluate(block, z, z, 0.0)[0]) for z in parts]
    return _weighted_sum(block, block.xp.concat(slopes, axis=1))


def _spread(block: Block, moves: Matrix) -> Largest:
    """The most that a full step moves two scores of one row apart."""
    xp = block.xp
    if block.n_rows == 0:
        return Largest(0.0)
    if moves.shape[1] == 1:
        return Largest(float(xp.max(xp.abs(moves))))
    return Largest(float(xp.max(xp.max(moves, axis=1) - xp.min(moves, axis=1))))


def _overlap(block: Block, R: Matrix) -> Array:
    P = probabilities(block, R)
    return to_host(block.dot(P.T, P if block.is_unweighted else block.weights[:, None] * P))


@dataclass(frozen=True)
class SoftmaxLine:
    """The loss at θ + t·step, from cached scores: no pass over the rows."""

    blocks: Blocks
    theta: Array
    scores: Beside
    step: Array
    moves: Beside

    def probe(self, t: float) -> Probe:
        if not self.blocks.can_copy:  # Two tables are all the room there is.
            loss, slope, *_ = self.blocks.sum(_sums, self.scores, self.moves, t)
            return Probe(loss, slope)
        residuals, (loss, slope, *sums) = self.blocks.map_sum(_evaluate, self.scores, self.moves, t)
        return Probe(loss, slope, (residuals, loss, *sums))

    def accept(self, t: float, state: tuple[Any, ...] | None) -> SoftmaxPoint:
        scores = self.blocks.map(_advance, self.scores.for_last_use(), self.moves.for_last_use(), t)
        theta = self.theta + t * self.step
        if state is None:
            return _point(self.blocks, theta, scores)
        return SoftmaxPoint(theta, scores, *state)

    def is_short(self) -> bool:
        return bool(self.blocks.sum(_spread, self.moves).value < SHORT_SPREAD)


def _intercept_step(hessian: Array, point: SoftmaxPoint) -> Array:
    """Newton's step, with the class of greatest curvature held still and no common shift."""
    k = len(hessian)
    free = np.ones(k, dtype=bool)
    if k > 1:
        free[point.curvature.argmax()] = False
    scale = np.sqrt(hessian.diagonal()[free])
    scaled = hessian[free][:, free] / scale / scale[:, None] + 1e-14 * np.eye(len(scale))
    step = np.zeros(k)
    step[free] = -np.linalg.solve(scaled, point.intercept_gradient[free] / scale) / scale
    return step - step.mean() if k > 1 else step


@dataclass(frozen=True)
class SoftmaxLoss:
    data: Dataset
    n_scores: int

    @property
    def separating_loss(self) -> float:
        """Below this, every row gives its own class over half its probability."""
        return float(np.log(2) * self.data.least_weight)

    def start(self, free_intercept: bool) -> Array:
        """The best θ that uses no feature; or with an offset, one that undoes its mean."""
        theta = np.zeros((self.data.width, self.n_scores))
        if free_intercept:
            logs = np.log(self.data.totals)
            theta[-1] = logs[1] - logs[0] if self.n_scores == 1 else logs - logs.mean()
            if self.data.offset is not None:
                shift = np.average(self.data.offset, axis=0, weights=self.data.weights)
                theta[-1] -= shift - shift.mean() if self.n_scores > 1 else shift
        return theta

    @cached_property
    def _offset(self) -> Beside:
        blocks: Any = self.data.blocks
        return blocks.scatter(self.data.offset[self.data.weights > 0])

    def at(self, theta: Array) -> SoftmaxPoint:
        scores = self.data.blocks.map(_scores, theta)
        if self.data.offset is not None:
            scores = self.data.blocks.map(_advance, scores, self._offset, 1.0)
        return _point(self.data.blocks, theta, scores)

    def gradients(self, thetas: Array) -> Array:
        """At several θᵀ and in their shape, from one pass over the rows. There is no offset."""
        stack = thetas.reshape(-1, self.data.width).T
        return self.data.blocks.sum(_gradients, stack, self.n_scores).T.reshape(thetas.shape)

    def line(self, point: SoftmaxPoint, step: Array, uses_up: bool = False) -> SoftmaxLine:
        if uses_up:
            point.residuals.release()  # Room for the line's table.
        blocks = self.data.blocks
        return SoftmaxLine(blocks, point.theta, point.scores, step, blocks.map(_scores, step))

    def gradient(self, point: SoftmaxPoint) -> Array:
        return np.ascontiguousarray(self.data.blocks.sum(_gradient, point.residuals), float)

    def hessian(self, point: SoftmaxPoint) -> SoftmaxHessian:
        return SoftmaxHessian.exact(self.data.blocks, point.residuals, point.curvature)

    def cushioned(self, point: SoftmaxPoint, cushion: float) -> SoftmaxPoint:
        """For a Hessian alone, in which every row has at least a log barrier's curvature."""
        residuals, (*_, curvature) = self.data.blocks.map_sum(_cushioned, point.scores, cushion)
        return replace(point, residuals=residuals, curvature=curvature)

    def in_single(self) -> "SoftmaxLoss":
        """The same loss on a float32 copy of the rows."""
        return replace(self, data=replace(self.data, blocks=self.data.blocks.derive(in_single)))

    def solve_intercepts(self, point: SoftmaxPoint, uses_up: bool = False) -> SoftmaxPoint:
        """This makes the probabilities a feasible dual point."""
        blocks, k = self.data.blocks, self.n_scores
        size = previous = np.inf
        for _ in range(MOST_INTERCEPT_STEPS):
            imbalance = self._imbalance(point)
            has_stalled = size < SETTLED_SIZE and not imbalance < previous / 2
            if size < NEGLIGIBLE_SIZE or has_stalled or not imbalance > 1e-15 * point.loss:
                break
            if size > SAME_HESSIAN_SIZE:
                hessian = -blocks.sum(_overlap, point.residuals)
            np.fill_diagonal(hessian, point.curvature + 1e-300)
            step = _intercept_step(hessian, point)
            size, previous = np.ptp(step) if k > 1 else abs(step[0]), imbalance
            if size > DAMPED_SIZE:  # The loss is self-concordant enough for this to descend.
                step *= np.log1p(size) / size
            theta, scores = np.vstack([point.theta[:-1], point.theta[-1] + step]), point.scores
            if uses_up:
                point.residuals.release()
                scores = scores.for_last_use()
            point = _point(blocks, theta, blocks.map(_shifted, scores, step))
        return point

    def _imbalance(self, point: SoftmaxPoint) -> float:
        """The weight of constant rows that must be mixed in to balance the classes."""
        shares = self.data.totals / self.data.total_weight
        divisor = shares.min() if self.n_scores == 1 else shares
        return float((abs(point.intercept_gradient) / divisor).max())

    def noise(self, point: SoftmaxPoint, free_intercept: bool) -> Noise:
        data = self.data
        score_size = 1 + float((abs(data.to_user(point.theta)) @ data.given_reach).max())
        if data.offset is not None:
            score_size += abs(data.offset).max()
        rounding = ROUNDING * score_size * min(point.loss, data.total_weight)
        imbalance = 2 * self._imbalance(point) if free_intercept else 0.0
        return Noise(
            value=4 * len(data.classes) * rounding + 30 * imbalance,
            gradient=data.reach * (rounding / data.n_used**0.25 + imbalance),
        )
