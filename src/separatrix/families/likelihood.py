"""Maximum likelihood for a convex dense loss: its optimum, or under separation its limit."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import numpy as np

from separatrix.certificate import Array, Claim, LikelihoodClaim, SeparationProof
from separatrix.data.dataset import Dataset
from separatrix.data.threads import own_threads
from separatrix.errors import SeparationError
from separatrix.families.cone import Cone, separation_of, with_witnesses, without_witnesses
from separatrix.families.design import LikelihoodDesign
from separatrix.fit.separability import CompleteSeparation
from separatrix.fit.spec import Draft, Spec
from separatrix.models.model import Model
from separatrix.models.results import Steps
from separatrix.models.rules import Rule
from separatrix.problems.dense import DenseObjective
from separatrix.problems.penalties import Ridge
from separatrix.readers.schema import listed
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.newton import method as newton
from separatrix.solvers.newton.hessians import Hessians

# Of the information in orthonormal columns, whose most is about 1/4. Below it the rows are nearly
# separated, and the checker's bound is looser than the solver's.
FAINT_CURVATURE = 1e-4
Bounds = tuple[float, float, bool]  # The primal, the dual, and whether the checker must decide.


class _Separated(Exception):
    """It ends Newton's method, which would only walk towards the limit."""


@dataclass(frozen=True)
class LikelihoodSpec(Spec):
    """A family with no penalty, and no choice of an intercept."""

    rule: ClassVar[Rule]
    claim: ClassVar[type[LikelihoodClaim]]

    @abstractmethod
    def aliases(self, data: Dataset) -> Array | None:
        """As a claim holds them."""

    @abstractmethod
    def design(self, data: Dataset, aliases: Array | None) -> LikelihoodDesign: ...

    @own_threads()
    def solve(self, data: Dataset, monitor: Monitor, start: Array | None = None) -> Draft:
        design = self.design(data, aliases := self.aliases(data))
        loss: Any = design.likelihood

        def draft(
            gamma: Array, near: Array, bounds: Bounds, proof: SeparationProof | None = None
        ) -> Draft:
            theta, steps = design.theta(gamma), Steps(np.array([max(monitor.iterations, 1)]))
            model = Model(data.classes, data.n_features, self.rule, theta[:, :-1], theta[:, -1])
            claim = self.claim(design.theta(near), aliases, proof, data.offset is not None)
            return Draft(model.with_results(steps), claim, *bounds, monitor.limit)

        @cache
        def require_overlap() -> None:
            with suppress(TimeoutError):  # The fit then stops at its time limit, and says so.
                monitor.require_time()
                if any((proof := separation_of(design.vectors(), monitor)).direction or ()):
                    raise _Separated(Cone(design, proof, monitor))

        gamma = np.zeros(loss.size)
        if not loss.size:
            return draft(gamma, gamma, (value := loss.at(gamma).loss, value, False))
        monitor.route("Newton's method on orthonormal columns")
        objective, free = DenseObjective(loss), Ridge(0 * gamma, np.ones(loss.size, bool), 0)
        hessians = Hessians(objective, loss.size, polishes=True)
        # One row on the wrong side would cost this much.
        separating = np.log(2) * loss.weights.min()
        try:
            found = newton.minimize(
                objective, free, gamma, monitor, hessians, require_overlap, separating
            )
            is_doubtful = found.doubtful or objective.least_curvature < FAINT_CURVATURE
            if found.doubtful and not monitor.limit:
                require_overlap()
        except _Separated as separated:
            (cone,) = separated.args
            _require_a_finite_part(cone, data, self.claim.has_sets)
            monitor.iterations = 0
            gamma = cone.far_from(near := cone.finite_part(monitor))
            return draft(gamma, near, (loss.at(gamma).loss, 0.0, True), cone.proof)
        bounds = found.primal, found.dual, is_doubtful or design.is_delicate
        return draft(found.theta, found.theta, bounds)

    def states(self, model: Model, claim: Claim) -> bool:
        return type(claim) is self.claim and model.rule == self.rule and model.scaling is None

    def with_rows(self, model: Model, solved: Callable[[], Draft]) -> Model | None:
        return with_witnesses(model, solved)

    def without_rows(self, model: Model) -> Model:
        return without_witnesses(model)


def _require_a_finite_part(cone: Cone, data: Dataset, has_sets: bool) -> None:
    if not cone.is_strict.all():
        return
    names = [
        f"{data.name(int(column))} ({'+' if value > 0 else '-'}∞)"
        for column, value in zip(
            np.flatnonzero(cone.design.kept[:-1]), cone.direction, strict=False
        )
        if value
    ]
    kept, size = cone.design.kept[:-1], cone.design.likelihood.size
    slopes = np.zeros(len(kept), object)
    slopes[kept] = cone.direction[: kept.sum()]
    direction = tuple(map(int, [*slopes, *cone.direction[kept.sum() : size]]))
    raise SeparationError(
        "The data shows complete separation: the likelihood rises to 1, and leaves nothing finite "
        f"to estimate. These coefficients diverge: {listed(names)}. Fit fewer terms.",
        CompleteSeparation(data.classes, data.n_features, direction, has_sets, data.names),
    )
