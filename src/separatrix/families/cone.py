"""A likelihood's limit under quasi-complete separation.

The directions d with z·d ≥ 0 for every vector z form a cone. It spans the null space of the
vectors on the boundary, which alone keep a share of the loss. A combination of coefficients is
finite if it vanishes on that space, infinite if it keeps one sign on the cone, and otherwise
undetermined.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from separatrix.certificate import Array, SeparationProof
from separatrix.data.arrays import dense
from separatrix.families.design import LikelihoodDesign, Vectors
from separatrix.fit.spec import Draft
from separatrix.models.model import Model
from separatrix.problems.dense import DenseLoss
from separatrix.solvers.likelihood.method import complement, minimize
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.separation import exact
from separatrix.solvers.separation.search import finished, prove

LEAD = 50  # Of a row's own score over a class that the direction rules out: a chance of 2e-22.
POLISHED = 1e-22  # The squared decrement of the finite part.


def separation_of(vectors: Vectors, monitor: Monitor) -> SeparationProof:
    width, has_intercept = vectors.intercept_every or 1, vectors.intercept_every is not None
    if vectors.known:
        return prove(vectors.Z, width, has_intercept, vectors.known, monitor)
    return finished(vectors.Z, width, has_intercept, monitor)


class Cone:
    """Its coordinates are the vectors' columns in use, which begin with the natural parameters."""

    def __init__(
        self, design: LikelihoodDesign, proof: SeparationProof | None, monitor: Monitor
    ) -> None:
        self.design, vectors = design, design.vectors()
        self.proof = proof = proof or separation_of(vectors, monitor)
        Z, real, self._parameters = vectors.Z, vectors.columns, vectors.parameters
        self.is_strict = exact.signs(Z, proof.direction or ())[: vectors.n_own] > 0
        self.direction = np.array(proof.direction, object)[real]
        self.strict = dense(Z[np.flatnonzero(self.is_strict)][:, real])
        basis = np.concatenate([np.zeros(0, int), *(w.basis for w in proof.witnesses)])
        self.spanning = dense(Z[basis][:, real])
        touched, within = exact.null_space(self.spanning)
        self.null = np.delete(np.eye(len(real), dtype=int), touched, axis=1).astype(object)
        self.null = np.hstack([self.null, np.zeros((len(real), within.shape[1]), object)])
        self.null[touched, self.null.shape[1] - within.shape[1] :] = within

    def _step(self, integers: Array) -> Array:
        return self.design.step(exact.to_floats(integers)[: self.design.likelihood.size])

    def in_floats(self) -> tuple[Array, Array]:
        """Directions in γ that span the cone, one a column; and the strict vectors along those."""
        null = np.column_stack([exact.to_floats(column) for column in self.null.T])
        steps = np.column_stack([self._step(column) for column in self.null.T])
        lengths = np.linalg.norm(steps, axis=0)
        return steps / lengths, self.strict @ null / lengths

    def boundary(self) -> tuple[DenseLoss, Array]:
        """The likelihood without what is ruled out, and the directions that it feels."""
        null = np.column_stack([self._step(column) for column in self.null.T])
        felt = complement(null / np.linalg.norm(null, axis=0))
        return self.design.boundary(self.is_strict), felt

    def finite_part(self, monitor: Monitor) -> Array:
        likelihood, basis = self.boundary()
        start = likelihood.at(np.zeros(likelihood.size))
        return minimize(likelihood, start, basis, POLISHED, monitor).gamma

    def far_from(self, gamma: Array) -> Array:
        """A point so far along the direction that float64 cannot tell it from the limit."""
        leads = self.strict @ self.design.natural(gamma)[self._parameters]
        rates = self.strict @ exact.to_floats(self.direction)
        wanted = LEAD + 2 * self.design.largest_offset
        return gamma + max(((wanted - leads) / rates).max(), 0) * self._step(self.direction)

    def sign(self, combination: Array) -> float:
        """Of the infinite value of a whole-number combination; 0 if finite, NaN if undetermined."""
        combination = np.append(combination, [0] * (len(self.direction) - len(combination)))
        combination = np.array([int(value) for value in combination], object)
        if not (combination @ self.null).any():
            return 0.0
        sign = int(np.sign(combination @ self.direction))
        if sign and self.null.shape[1] > 1:
            Z = np.vstack(
                [self.spanning, -self.spanning, np.unique(self.strict, axis=0), -sign * combination]
            )
            other = finished(Z.astype(float), Z.shape[1], False, Monitor()).direction
            sign *= not sign * (combination @ np.array(other, object)) < 0
        return float(sign) or np.nan


def without_witnesses(model: Model) -> Model:
    """A limit keeps its direction, and not the weights that balance its boundary rows."""
    claim: Any = model.claim
    if not (claim and (proof := claim.separation())):
        return model
    return model.with_claim(replace(claim, proof=replace(proof, witnesses=())))


def with_witnesses(model: Model, solved: Callable[[], Draft]) -> Model | None:
    """Those of a fresh solution. None if the model lacks none."""
    claim: Any = model.claim
    if not (claim and (proof := claim.separation()) and not proof.witnesses):
        return None
    if not (again := solved().claim.separation()):
        return model
    return model.with_claim(replace(claim, proof=replace(proof, witnesses=again.witnesses)))
