"""The softmax loss along lines of parameters.

θ has shape (d + 1, K), where K is the number of classes, or 1 for a two-class model with a
single weight vector. Beside each block we keep the scores Z and the residuals R = P − Y.
R keeps its digits where a probability is near 1, and gives the curvature as |R|(1 − |R|).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.arrays import to_host
from separatrix.data.block import Block, in_single
from separatrix.data.blocks import Beside, Blocks, Largest
from separatrix.data.dataset import Dataset
from separatrix.native import core
from separatrix.problems.curvature import Curvature, one_hot, probabilities, row_curvature
from separatrix.problems.objective import Point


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


def _evaluate(block: Block, Z: Matrix, moves: Matrix, t: float) -> tuple[Matrix, tuple[Any, ...]]:
    w = block.weights
    if block.xp is np:
        scores, change, weights = (np.ascontiguousarray(a.T, Z.dtype) for a in (Z, moves, w))
        R, sums = np.empty(scores.shape, Z.dtype), np.zeros((2, Z.shape[1]))
        labels = np.ascontiguousarray(block.labels, np.int64)
        return R.T, (*core.residuals(scores, change, t, labels, weights, R, sums), *sums)
    R, losses = _residuals(block, Z + float(t) * moves)
    slope = block.xp.sum(w @ (R * moves))
    return R, (
        float(w @ losses),
        float(slope),
        to_host(w @ R),
        to_host(w @ row_curvature(block, R)),
    )


def _sums(block: Block, Z: Matrix, moves: Matrix, t: float) -> tuple[Any, ...]:
    return _evaluate(block, Z, moves, t)[1]


def _point(blocks: Blocks, theta: Array, scores: Beside) -> Point:
    residuals, (loss, _, *sums) = blocks.map_sum(_evaluate, scores, scores, 0.0)
    return Point(theta, scores, residuals, loss, *sums)


def _scores(block: Block, theta: Array) -> Matrix:
    return block.matmul(theta) if theta[:-1].any() else block.constant(theta[-1])


def _advance(_: Block, Z: Matrix, moves: Matrix, t: float) -> Matrix:
    scores = float(t) * moves
    scores += Z
    return scores


def _shifted(block: Block, Z: Matrix, shift: Array) -> Matrix:
    return Z + block.put(shift)


def _gradient(block: Block, R: Matrix) -> Array:
    return block.rmatmul(R if block.is_unweighted else block.weights[:, None] * R)


def _gradients(block: Block, stack: Array, k: int) -> Array:
    Z = block.matmul(stack)
    parts = [Z[:, first : first + k] for first in range(0, stack.shape[1], k)]
    return _gradient(
        block, block.xp.concat([_evaluate(block, z, z, 0.0)[0] for z in parts], axis=1)
    )


def _spread(block: Block, moves: Matrix) -> Largest:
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

    def probe(self, t: float) -> tuple[float, float, tuple[Any, ...]]:
        if not self.blocks.can_copy:  # Two tables are all the room there is.
            loss, slope, *_ = self.blocks.sum(_sums, self.scores, self.moves, t)
            return loss, slope, ()
        residuals, (loss, slope, *sums) = self.blocks.map_sum(_evaluate, self.scores, self.moves, t)
        return loss, slope, (residuals, loss, *sums)

    def accept(self, t: float, probed: tuple[Any, ...]) -> Point:
        scores = self.blocks.map(_advance, self.scores.for_last_use(), self.moves.for_last_use(), t)
        theta = self.theta + t * self.step
        return Point(theta, scores, *probed) if probed else _point(self.blocks, theta, scores)

    def spread(self) -> float:
        return float(self.blocks.sum(_spread, self.moves).value)


@dataclass(frozen=True)
class SoftmaxLoss:
    data: Dataset
    n_scores: int

    def start(self, free_intercept: bool) -> Array:
        """The best θ that uses no feature; or with an offset, one that undoes its mean."""
        theta = np.zeros((self.data.width, self.n_scores))
        if free_intercept:
            logs = np.log(self.data.totals)
            theta[-1] = logs[1] - logs[0] if self.n_scores == 1 else logs - logs.mean()
            if self.data.offset is not None:
                shift = np.average(self.data.offset, axis=0, weights=self.data.weights)
                theta[-1] -= shift - shift.mean() * (self.n_scores > 1)
        return theta

    @cached_property
    def _offset(self) -> Beside:
        blocks: Any = self.data.blocks
        return blocks.scatter(self.data.offset[self.data.weights > 0])

    def at(self, theta: Array) -> Point:
        scores = self.data.blocks.map(_scores, theta)
        if self.data.offset is not None:
            scores = self.data.blocks.map(_advance, scores, self._offset, 1.0)
        return _point(self.data.blocks, theta, scores)

    def gradients(self, thetas: Array) -> Array:
        """At several θᵀ and in their shape, from one pass over the rows. There is no offset."""
        stack = thetas.reshape(-1, self.data.width).T
        return self.data.blocks.sum(_gradients, stack, self.n_scores).T.reshape(thetas.shape)

    def line(self, point: Point, step: Array) -> SoftmaxLine:
        blocks = self.data.blocks
        return SoftmaxLine(blocks, point.theta, point.scores, step, blocks.map(_scores, step))

    def gradient(self, point: Point) -> Array:
        return np.ascontiguousarray(self.data.blocks.sum(_gradient, point.residuals), float)

    def curvature(self, point: Point) -> Curvature:
        return Curvature.exact(self.data.blocks, point.residuals, point.curvature)

    def in_single(self) -> "SoftmaxLoss":
        return replace(self, data=replace(self.data, blocks=self.data.blocks.derive(in_single)))

    def balance(self, point: Point, uses_up: bool = False) -> Point:
        """This makes the probabilities a feasible dual point."""
        blocks, k = self.data.blocks, self.n_scores
        size = previous = np.inf
        for _ in range(50):
            imbalance = self.imbalance(point)
            is_noise = size < 1e-9 or (size < 1e-6 and not imbalance < previous / 2)
            if is_noise or not imbalance > 1e-15 * point.loss:
                break
            if size > 1e-3:  # Otherwise the last Hessian still serves.
                hessian = -blocks.sum(_overlap, point.residuals)
            np.fill_diagonal(hessian, point.curvature + 1e-300)
            free = np.arange(k) != (point.curvature.argmax() if k > 1 else -1)
            scale = np.sqrt(hessian.diagonal()[free])
            scaled = hessian[free][:, free] / scale / scale[:, None] + 1e-14 * np.eye(len(scale))
            step = np.zeros(k)
            step[free] = -np.linalg.solve(scaled, point.surplus[free] / scale) / scale
            step -= step.mean() if k > 1 else 0
            size, previous = np.ptp(step) if k > 1 else abs(step[0]), imbalance
            # The loss is self-concordant enough that this step always descends.
            step *= np.log1p(size) / size if size > 0.1 else 1
            theta, scores = np.vstack([point.theta[:-1], point.theta[-1] + step]), point.scores
            if uses_up:
                point.residuals.release()
                scores = scores.for_last_use()
            point = _point(blocks, theta, blocks.map(_shifted, scores, step))
        return point

    def imbalance(self, point: Point) -> float:
        """The weight of constant rows that must be mixed in to balance the classes."""
        shares = self.data.totals / self.data.total_weight
        return float((abs(point.surplus) / (shares.min() if self.n_scores == 1 else shares)).max())

    def noise(self, point: Point, free_intercept: bool) -> tuple[float, Array]:
        data = self.data
        score_size = 1 + float((abs(data.to_user(point.theta)) @ data.given_reach).max())
        score_size += 0 if data.offset is None else abs(data.offset).max()
        rounding = 2.0**-50 * score_size * min(point.loss, data.total_weight)
        imbalance = 2 * self.imbalance(point) if free_intercept else 0.0
        return (
            4 * len(data.classes) * rounding + 30 * imbalance,
            data.reach * (rounding / data.n_used**0.25 + imbalance),
        )
