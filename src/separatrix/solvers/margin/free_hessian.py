"""Newton steps for the linear SVM on blocks. Its Hessian is I + σ·Σ xxᵀ over the free rows."""

from typing import Any

import numpy as np

from separatrix.certificate import Array
from separatrix.data.block import Block
from separatrix.data.blocks import Beside
from separatrix.problems.hinge import ClippedRows, HingeProblem
from separatrix.solvers.linear import conjugate_gradients, solve_once
from separatrix.solvers.monitor import Monitor

WIDEST_TO_FACTOR = 2_500
FORCING, MOST_PRODUCTS = 0.02, 1000  # For conjugate gradients, past that width.


def _gram(block: Block, rows: ClippedRows, old: ClippedRows | None) -> tuple[Any, int]:
    change = rows.free if old is None else rows.free - old.free
    count = int(block.xp.count_nonzero(change))
    return block.gram(change) if count else 0.0, count


def _free_rows(block: Block, rows: ClippedRows) -> Block:
    return block.take(block.xp.nonzero(rows.free)[0])


def _diagonal(block: Block) -> Array:
    return block.squares(block.weights[:, None])[:, 0]


def _product(block: Block, v: Array) -> Array:
    return block.sandwich(block.weights, v)


class FreeHessian:
    """Serves one round. Its Gram matrix is updated by the rows that enter and leave."""

    def __init__(self, problem: HingeProblem, sigma: float, monitor: Monitor) -> None:
        self.problem, self.sigma, self.monitor = problem, sigma, monitor
        self._size = problem.width - (not problem.free_intercept)
        self._gram = np.zeros((0, 0))
        self._rows: Beside | None = None  # Those in the Gram matrix.
        self._age = 0

    def step(self, rows: Beside, n_free: int, gradient: Array) -> Array:
        # With no free row the intercept has no curvature, and needs some.
        ridge = np.append(np.ones(self.problem.width - 1), 0.0 if n_free else 1e-3 * self.sigma)
        if self.problem.width > WIDEST_TO_FACTOR:
            return self._by_products(rows, ridge, gradient)
        # Updates leave rounding behind, so start afresh once that costs little extra.
        if self._rows is None or self._age >= 3 * n_free:
            self._gram, self._rows, self._age = np.zeros((self.problem.width,) * 2), None, 0
        change, count = self.problem.blocks.sum(_gram, rows, self._rows)
        self._gram += change
        self._rows, self._age, size = rows, self._age + count, self._size
        gram = self._gram[:size, :size]
        diagonal = np.maximum(gram.diagonal(), 0) + ridge[:size] / self.sigma
        scale, step = max(float(abs(gradient).max()), 1e-300), np.zeros_like(gradient)
        step[:size] = solve_once(gram, gradient[:size] / -scale, diagonal)
        return step * (scale / self.sigma)

    def _by_products(self, rows: Beside, ridge: Array, gradient: Array) -> Array:
        free = self.problem.blocks.derive(_free_rows, rows)
        inverse = 1 / (ridge + self.sigma * free.sum(_diagonal))
        inverse[self._size :] = 0
        return conjugate_gradients(
            lambda v: ridge * v + self.sigma * free.sum(_product, v),
            lambda residual: inverse * residual,
            -gradient,
            FORCING,
            MOST_PRODUCTS,
            lambda: self.monitor.out_of_time,
        )[0]
