"""A loss's Hessian on a working set, in two forms that coordinate descent can use.

Coordinate q is the coefficient of `columns[q]` in the score `classes[q]`.
"""

from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from separatrix.certificate import Array, Matrix
from separatrix.data.block import Block
from separatrix.data.blocks import Beside, Blocks
from separatrix.data.threads import slices
from separatrix.native import core
from separatrix.problems.curvature import probabilities, row_curvature


class Hessian(Protocol):
    """Costs are in multiplications at the speed of a matrix product."""

    diagonal: Array
    squares: Array  # Σ x² in each coordinate's column,
    lengths: Array  # and how many entries that has.
    patience: int  # Sweeps are cheap enough for this many times the usual number.

    def image(self, step: Array) -> Any:
        """What a sweep must know of the step so far."""

    def sweep(self, terms: Array, chosen: Array, x: Array, image: Any) -> float:
        """Updates x and its image, and returns the worst violation that it met."""

    def bend(self, step: Array, image: Any) -> float:
        """stepᵀ·H·step."""

    def among(self, chosen: Array, image: Any) -> tuple[Array, Array]:
        """H among some coordinates, and H·step there."""

    def cycle_cost(self, chosen: Array) -> float: ...

    def among_cost(self, chosen: Array) -> float: ...


def _inner(A: Matrix, B: Matrix) -> Array:
    if 20 * A.nnz < A.shape[0] * A.shape[1]:
        return (A.T @ B).toarray()
    A, B = A.tocsr(), B.tocsr()
    return np.add.reduce([A[p].toarray().T @ B[p].toarray() for p in slices(A.shape[0], 1 << 14)])


class ColumnHessian:
    """Reads X, in CSC form, at every sweep. The image is how each score, and their mean, moves."""

    patience = 1

    def __init__(
        self, X: Matrix, place: tuple[Array, Array], weighted: Array, P: Array | None = None
    ) -> None:
        """With one score, `weighted` is each row's curvature. With several it is weight·P."""
        self.X, (self.columns, self.classes), self.weighted = X, place, weighted
        self.P = np.zeros((0, 0)) if P is None else P
        curvature = weighted if P is None else weighted * (1 - P)
        self._coordinates = core.Coordinates(core.Rows(X, True), *place, len(weighted))
        self.lengths = np.diff(X.indptr)[self.columns]
        self._firsts, self.diagonal, self.squares = self._coordinates.moments(curvature)

    def image(self, step: Array) -> tuple[Array, Array]:
        moves = self._coordinates.moves(step)
        return moves, np.einsum("ci,ci->i", moves, self.P) if self.P.size else 0 * moves[0]

    def sweep(self, terms: Array, chosen: Array, x: Array, image: Any) -> float:
        if self.P.size:
            weights = self.weighted, self.P
            return self._coordinates.softmax_sweep(terms, *weights, chosen, x, *image)
        return self._coordinates.binary_sweep(
            terms, self.weighted, self._firsts, chosen, x, image[0]
        )

    def bend(self, step: Array, image: Any) -> float:
        centred = image[0] - image[1]
        return float(np.vdot(self.weighted * centred, centred))

    def among(self, chosen: Array, image: Any) -> tuple[Array, Array]:
        A, classes = self.X[:, self.columns[chosen]], self.classes[chosen]
        place, (moves, means) = (np.repeat(classes, np.diff(A.indptr)), A.indices), image

        def with_entries(data: Array) -> Matrix:
            return type(A)((data, A.indices, A.indptr), A.shape)

        B = with_entries(A.data * self.weighted[place])
        hessian = _inner(A, B) * (classes == classes[:, None])
        if self.P.size:
            hessian -= _inner(with_entries(A.data * self.P[place]), B)
        return hessian, with_entries(B.data * (moves[place] - means[A.indices])).sum(axis=0)

    def cycle_cost(self, chosen: Array) -> float:
        return 1500.0 * self.lengths[chosen].sum()

    def among_cost(self, chosen: Array) -> float:
        return 20.0 * len(chosen) * self.lengths[chosen].sum()


def _formed(block: Block, R: Array, columns: Array, classes: Array) -> tuple[Array, Array]:
    """H, and Σ x², for coordinates in order of class."""
    used, local = np.unique(columns, return_inverse=True)
    ends = np.searchsorted(classes, np.arange(R.shape[1] + 1))
    owned = [slice(*pair) for pair in pairwise(ends)]
    own_roots = np.sqrt(block.weights * row_curvature(block, R).T)
    cross_roots = np.sqrt(block.weights) * probabilities(block, R).T
    for roots in (own_roots, cross_roots):
        roots[roots < 1e-100] = 0  # Their products would be subnormal, which is slow.
    H, squares = np.zeros((len(columns),) * 2), np.zeros(len(used))
    own = [H[part, part].copy() for part in owned]
    for rows, X in block.dense_tiles():
        A = np.vstack([X.T[used[used < X.shape[1]]], np.ones(len(X))])[: len(used)]
        squares += np.einsum("ji,ji->j", A, A)
        A = A[local]
        for c, part in enumerate(owned):
            B = A[part] * own_roots[c, rows]
            own[c] += block.dot(B, B.T)
            A[part] *= cross_roots[c, rows]
        if len(owned) > 1:
            H -= block.dot(A, A.T)
    for part, square in zip(owned, own, strict=True):
        H[part, part] = square  # p − p² would lose its digits.
    return H, squares[local]


class FormedHessian:
    """The matrix itself, which repays its making on many dense rows. The image is H·step."""

    patience = 10

    def __init__(self, blocks: Blocks, place: tuple[Array, Array], R: Beside, n_rows: int) -> None:
        order = np.argsort(place[1], kind="stable")
        H, squares = blocks.sum(_formed, R, place[0][order], place[1][order])
        back = np.argsort(order)
        self._H, self.squares = H.take(back, axis=0).take(back, axis=1), squares[back]
        self.diagonal, self.lengths = self._H.diagonal(), np.full(len(order), n_rows)

    def image(self, step: Array) -> Array:
        return self._H @ step

    def sweep(self, terms: Array, chosen: Array, x: Array, image: Any) -> float:
        return core.formed_sweep(self._H, terms, chosen, x, image)

    def bend(self, step: Array, image: Any) -> float:
        return float(step @ image)

    def among(self, chosen: Array, image: Any) -> tuple[Array, Array]:
        return self._H[np.ix_(chosen, chosen)], image[chosen]

    def cycle_cost(self, chosen: Array) -> float:
        return 100.0 * len(chosen) * len(self._H)

    def among_cost(self, chosen: Array) -> float:
        return 0.0
