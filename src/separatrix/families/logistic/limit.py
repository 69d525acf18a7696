"""The softmax likelihood's limit under quasi-complete separation."""

from dataclasses import dataclass

import numpy as np

from separatrix.certificate import Array, LimitClaim
from separatrix.data.dataset import Dataset
from separatrix.errors import SeparationError
from separatrix.families.cone import Cone
from separatrix.families.logistic.design import Design, require_size
from separatrix.families.logistic.fitter import softmax_model, without_aliases
from separatrix.families.logistic.spec import LogisticSpec
from separatrix.fit.spec import Draft
from separatrix.solvers.monitor import Monitor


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
        gamma = cone.far_from(cone.finite_part(monitor))
        rows, residual = design.theta(gamma), float(np.linalg.norm(whole.at(gamma).gradient))
        claim = LimitClaim(**vars(penalty.claim(rows, data.offset is not None)), proof=cone.proof)
        model = softmax_model(data.classes, rows, monitor.iterations)
        return Draft(model, claim, 1.0, 1 - residual * len(rows), design.is_delicate, monitor.limit)
