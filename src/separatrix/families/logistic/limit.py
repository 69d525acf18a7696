"""The likelihood's limit under quasi-complete separation.

The directions d with z·d ≥ 0 for every vector z form a cone. It spans the null space of the
vectors on the boundary, which alone keep a share of the loss. A combination of coefficients is
finite if it vanishes on that space, infinite if it keeps one sign on the cone, and otherwise
undetermined.
"""

from dataclasses import dataclass, replace

import numpy as np

from separatrix.certificate import Array, LimitClaim, SeparationProof
from separatrix.data.arrays import dense
from separatrix.data.dataset import Dataset
from separatrix.errors import SeparationError
from separatrix.families.logistic.design import Design, require_size
from separatrix.families.logistic.fitter import softmax_model, without_aliases
from separatrix.families.logistic.spec import LogisticSpec
from separatrix.fit.spec import Draft
from separatrix.problems.likelihood import Likelihood
from separatrix.solvers.likelihood.method import complement, minimize
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.separation import exact
from separatrix.solvers.separation.search import finished

NEVER = 1e30
LEAD = 50  # Of a row's own score over a class that the direction rules out: a chance of 2e-22.


class Cone:
    """Its coordinates are the kept columns of θ against class 0, class by class."""

    def __init__(self, design: Design, proof: SeparationProof | None, monitor: Monitor) -> None:
        self.design, likelihood, (n, d) = design, design.likelihood, design.X.shape
        k, has_intercept = likelihood.n_classes, bool(design.kept[-1])
        Z = exact.vectors(design.X, likelihood.labels, k, has_intercept)
        self.proof = proof = proof or finished(Z, d + 1, has_intercept, monitor)
        self.is_strict = exact.signs(Z, proof.direction or ()) > 0
        real = np.flatnonzero(np.tile(np.append(np.ones(d), has_intercept), k - 1))
        self.direction = np.array(proof.direction, object)[real]
        self.strict = dense(Z[np.flatnonzero(self.is_strict)][:, real])
        self.spanning = dense(Z[np.concatenate([w.basis for w in proof.witnesses])][:, real])
        touched, within = exact.null_space(self.spanning)
        self.null = np.delete(np.eye(len(real), dtype=int), touched, axis=1).astype(object)
        self.null = np.hstack([self.null, np.zeros((len(real), within.shape[1]), object)])
        self.null[touched, self.null.shape[1] - within.shape[1] :] = within
        rivals = np.arange(k - 1) + (np.arange(k - 1) >= likelihood.labels[:, None])
        self.ruled_out = np.zeros((n, k), dtype=bool)
        np.put_along_axis(self.ruled_out, rivals, self.is_strict.reshape(n, -1), axis=1)

    def gamma(self, integers: Array) -> Array:
        return self.design.gamma(exact.to_floats(integers).reshape(-1, len(self.design.basis)))

    def boundary(self) -> tuple[Likelihood, Array]:
        """The likelihood without the classes that are ruled out, and the directions
        that it feels.
        """
        likelihood, cuts = self.design.likelihood, -NEVER * self.ruled_out.T
        offset = likelihood.offset + (cuts if len(cuts) > 2 else cuts[1] - cuts[0])
        null = np.column_stack([self.gamma(column) for column in self.null.T])
        return replace(likelihood, offset=offset), complement(null / np.linalg.norm(null, axis=0))

    def sign(self, combination: Array) -> float:
        """Of the infinite value of a whole-number combination; 0 if finite, NaN if undetermined."""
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


@dataclass(frozen=True)
class LimitSpec(LogisticSpec):
    """The unpenalised fit; or under quasi-complete separation, a point far towards its limit."""

    C: float = np.inf

    def solve(self, data: Dataset, monitor: Monitor, start: Array | None = None) -> Draft:
        require_size(data)
        try:
            return super().solve(data, monitor)
        except SeparationError as error:
            if error.separability.separable:
                raise
        fitter, monitor = self.fitter(data), monitor.part()
        penalty = without_aliases(fitter.data, fitter.penalty(0, 0))
        design = Design.of(data, penalty.kept)
        cone, whole = Cone(design, None, monitor), design.likelihood
        likelihood, basis = cone.boundary()
        gamma = minimize(
            likelihood, likelihood.at(np.zeros(whole.size)), basis, 1e-22, monitor
        ).gamma
        leads = cone.strict @ design.contrasts(design.theta(gamma)).ravel()
        rates, lead = (
            cone.strict @ exact.to_floats(cone.direction),
            LEAD + 2 * abs(whole.offset).max(),
        )
        gamma = gamma + max(((lead - leads) / rates).max(), 0) * cone.gamma(cone.direction)
        rows, residual = design.theta(gamma), float(np.linalg.norm(whole.at(gamma).gradient))
        claim = LimitClaim(**vars(penalty.claim(rows, data.offset is not None)), proof=cone.proof)
        model = softmax_model(data.classes, rows, monitor.iterations)
        return Draft(model, claim, 1.0, 1 - residual * len(rows), design.is_delicate, monitor.limit)
