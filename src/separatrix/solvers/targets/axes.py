"""Coordinates in which every target's Hessian is nearly diagonal.

Where all rows have the same curvature c, the Hessian is c·XᵀWX + ridge. Centring the columns parts
the intercept from the rest, and the eigenvectors of their scatter make the rest diagonal for every
c and ridge. So one decomposition preconditions all targets, and the penalty keeps its form.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from separatrix.certificate import Array
from separatrix.data.block import Block
from separatrix.data.blocks import Blocks

LEAST_VARIANCE = 1e-6  # Of a column's second moment. Less is lost to cancellation in float32.


def _gram(block: Block) -> Array:
    return block.gram(block.weights)


def _moments(block: Block) -> tuple[Array, Array]:
    return block.rmatmul(block.weights), block.squares(block.weights[:, None])[:, 0]


@dataclass(frozen=True)
class Axes:
    """Points have one row a target, and end in the score of the centre."""

    centre: Array
    scatter: Array  # Along each axis. The last is infinite if there is no intercept to move.
    rotation: Array | None  # Its columns are the axes. None keeps those of X.

    @classmethod
    def of(cls, blocks: Blocks, has_intercept: bool, rotates: bool) -> "Axes":
        if rotates:
            gram = blocks.sum(_gram).astype(float)
            first, second = gram[-1], gram.diagonal()
        else:
            first, second = (each.astype(float) for each in blocks.sum(_moments))
        centre, floor = has_intercept * first[:-1] / first[-1], LEAST_VARIANCE * second[:-1]
        if rotates:
            matrix = gram[:-1, :-1] - np.outer(centre, first[:-1]) + np.diag(floor)
            scatter, rotation = np.linalg.eigh(matrix)
            scatter = np.maximum(scatter, 1e-15 * scatter[-1])
        else:
            scatter, rotation = np.maximum(second[:-1] - centre * first[:-1], floor), None
        return cls(centre, np.append(scatter, first[-1] if has_intercept else np.inf), rotation)

    @property
    def has_intercept(self) -> bool:
        return bool(self.scatter[-1] < np.inf)

    def theta(self, points: Array) -> Array:
        theta = points.copy()
        if self.rotation is not None:
            theta[:, :-1] = points[:, :-1] @ self.rotation.T
        theta[:, -1] -= theta[:, :-1] @ self.centre.astype(theta.dtype)
        return theta

    def gradient(self, in_theta: Array, dtype: Any) -> Array:
        gradient = np.array(in_theta, dtype, order="C")
        gradient[:, :-1] -= gradient[:, -1:] * self.centre.astype(dtype)
        if self.rotation is not None:
            gradient[:, :-1] = gradient[:, :-1] @ self.rotation
        return gradient
