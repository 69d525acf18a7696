"""The softmax loss of an additive model. θ has one row a score, and the intercept last."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from separatrix.basis import Term
from separatrix.certificate import Array
from separatrix.data.binned import BinnedRows
from separatrix.data.blocks import Beside, Blocks
from separatrix.data.threads import ALONE
from separatrix.native.term_blocks import Designs, TermFactors

MOST_FACTOR_ENTRIES = 10_000_000  # Past this, the scores share one preconditioner.


@dataclass(frozen=True)
class Evaluation:
    theta: Array
    loss: float
    gradient: Array
    probabilities: Beside


def _evaluate(rows: BinnedRows, table: Array) -> tuple[Array, tuple[float, Array]]:
    P, gradient = np.empty((len(rows.labels), table.shape[1])), np.zeros_like(table)
    return P, (rows.lookup.evaluate(table, P, gradient), gradient)


def _hessian_product(rows: BinnedRows, P: Array, table: Array) -> Array:
    image = np.zeros_like(table)
    rows.lookup.hessian_product(table, P, image)
    return image


def _curvature(rows: BinnedRows, P: Array) -> Array:
    both = np.empty((2, rows.starts[-1] + 1, P.shape[1]))
    rows.lookup.curvature(P, both[0], both[1])
    return both


def _intercept_hessian(rows: BinnedRows, P: Array) -> Array:
    return np.diag(rows.weights @ P) - (P.T * rows.weights) @ P


class AdditiveLoss:
    def __init__(self, rows: Blocks, terms: Sequence[Term]) -> None:
        self.rows, self.designs = rows, Designs(term.design for term in terms)

    def at(self, theta: Array) -> Evaluation:
        P, (loss, gradient) = self.rows.map_sum(_evaluate, self.designs.table(theta))
        return Evaluation(theta, loss, self.designs.transposed(gradient), P)

    def hessian_product(self, point: Evaluation, direction: Array) -> Array:
        table = self.designs.table(direction)
        return self.designs.transposed(self.rows.sum(_hessian_product, point.probabilities, table))

    def intercept_hessian(self, point: Evaluation) -> Array:
        return self.rows.sum(_intercept_hessian, point.probabilities)

    def curvature(self, point: Evaluation) -> Array:
        both = self.rows.sum(_curvature, point.probabilities)
        if len(point.theta) * self.designs.factor_size > MOST_FACTOR_ENTRIES:
            return both.mean(axis=2, keepdims=True)
        return both

    def factors(self, curvature: Array, ridge: Array) -> TermFactors:
        return TermFactors(self.designs, curvature[0], curvature[1], ridge, ALONE)
