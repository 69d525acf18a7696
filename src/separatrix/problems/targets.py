"""The two-class logistic losses of a batch of targets, so that each pass is a matrix product.

θ has one row a target, with the intercept last. A pass keeps nothing for each row of X.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.block import Block
from separatrix.data.blocks import Beside, Blocks
from separatrix.data.targets import TargetDataset, by_target
from separatrix.native.targets import evaluate_targets
from separatrix.problems.softmax import ROUNDING

LONGEST_SHIFT = 0.5  # Of an intercept. Up to 1, the linearised probabilities stay positive.


class Evaluation(NamedTuple):
    loss: Array
    gradient: Array
    curvature: Array  # Σ w p (1 − p)


class Bounds(NamedTuple):
    primal: Array
    gap: Array
    noise: Array  # A generous guess at how far the checker's gap may be from ours.


def _labels(block: Block, Y: Matrix, targets: Array, has_fractions: bool) -> Array:
    return by_target(Y, block.labels, targets, float if has_fractions else np.uint8)


def _pass(
    block: Block, labels: Array, chosen: Array, theta: Array, with_moments: bool
) -> tuple[Array, Array]:
    """The gradients, followed if asked by Σ w p (1 − p) (x, 1); and the sums over the rows."""
    m, sums = len(chosen), np.zeros((2, len(chosen)))

    def respond(scores: Array, part: slice) -> Array:
        table = np.ascontiguousarray(scores.T)
        if with_moments:
            table = np.concatenate([table, table])
        weights, curvatures = block.weights[part], table[m:] if with_moments else None
        evaluate_targets(table[:m], labels, chosen, part.start, weights, curvatures, sums)
        return table.T

    if not block.n_rows:
        return np.zeros((m * (1 + with_moments), block.width), block.weights.dtype), sums
    return block.fused(theta.T, respond).T, sums


@dataclass(frozen=True)
class TargetLosses:
    """Its methods take the places in the batch of the targets that θ is for."""

    data: TargetDataset
    blocks: Blocks
    targets: Array
    labels: Beside

    @classmethod
    def of(cls, data: TargetDataset, targets: Array) -> "TargetLosses":
        has_fractions = bool(data.has_fractions[targets].any())
        labels = data.blocks.map(_labels, data.tables, targets, has_fractions)
        return cls(data, data.blocks, targets, labels)

    def on(self, blocks: Blocks) -> "TargetLosses":
        """The same losses, on the same rows in another precision."""
        return replace(self, blocks=blocks)

    def at(self, theta: Array, chosen: Array) -> Evaluation:
        gradient, (loss, curvature) = self.blocks.sum(_pass, self.labels, chosen, theta, False)
        return Evaluation(loss, gradient, curvature)

    def bounds(self, theta: Array, chosen: Array, ridge: Array, has_intercept: bool) -> Bounds:
        """The duality gaps under the penalties ridge·‖w‖²/2, from one pass.

        The dual point is p + shift·p(1 − p), with the shift that makes the intercept's gradient
        zero. Its divergence from p is at most its χ², which is shift²·curvature.
        """
        data, W = self.data, theta[:, :-1]
        sums, (loss, curvature) = self.blocks.sum(_pass, self.labels, chosen, theta, True)
        gradient, moments = np.split(sums, 2)
        shift = -gradient[:, -1] / curvature if has_intercept else np.zeros(len(theta))
        residual = gradient[:, :-1] + shift[:, None] * moments[:, :-1] + ridge[:, None] * W
        gap = shift**2 * curvature + np.einsum("ij,ij->i", residual, residual) / (2 * ridge)
        gap = np.where(abs(shift) <= LONGEST_SHIFT, gap, np.inf)

        score_size = 1 + abs(data.to_user(theta.T)) @ data.given_reach
        rounding = ROUNDING * score_size * np.minimum(loss, data.total_weight)
        error = np.linalg.norm(data.given_reach) * rounding / data.n_used**0.25
        blur = error**2 / (2 * ridge)
        noise = 8 * rounding + blur + 2 * np.sqrt(blur * gap)
        return Bounds(loss + ridge * np.einsum("ij,ij->i", W, W) / 2, gap, noise)
