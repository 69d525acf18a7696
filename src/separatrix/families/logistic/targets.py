"""One two-class ridge fit for each column of Y: L(w, b) + ‖w‖²/(2C)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from separatrix.certificate import Array, Claim, Intercept, Status, TargetsClaim
from separatrix.data.dataset import Dataset
from separatrix.data.targets import TargetDataset
from separatrix.data.threads import parallel_map, slices, thread_count
from separatrix.families.logistic import routes
from separatrix.families.logistic.spec import LogisticSpec
from separatrix.fit.spec import Draft, Spec
from separatrix.models.model import Model
from separatrix.models.results import Absent, Gaps, Steps
from separatrix.models.rules import Independent
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.targets.batches import BatchSolver


@dataclass(frozen=True)
class Progress:
    """How far the fit has come. Each array has one row a target, and is filled in place."""

    coef: Array
    intercept: Array
    primal: Array
    dual: Array
    steps: Array
    is_settled: Array  # Otherwise it needs a fit of its own.

    @classmethod
    def at_start(cls, data: TargetDataset, has_intercept: bool) -> "Progress":
        """The best models that use no feature. A constant target needs no other."""
        (no, yes), m = data.totals.T, len(data.classes)
        is_certain = (no == 0) | (yes == 0)
        odds = np.log(yes) - np.log(no) if has_intercept else np.zeros(m)
        intercept = np.where(is_certain, np.sign(no - yes) * Absent.NEVER, odds)
        loss = no * np.logaddexp(0, intercept) + yes * np.logaddexp(0, -intercept)
        coef = np.zeros((m, data.n_features))
        is_settled = is_certain | (data.is_constant & has_intercept)
        return cls(coef, intercept, loss, loss * is_settled, np.zeros(m, np.int32), is_settled)

    @property
    def relative_gaps(self) -> Array:
        gaps = np.where(self.primal > 0, np.maximum(self.primal - self.dual, 0) / self.primal, 0)
        return np.where(np.isfinite(self.primal), gaps, np.inf)


@dataclass(frozen=True)
class TargetsSpec(Spec):
    estimator = "MultiLabelLogisticRegression"
    C: Any = 1.0
    fit_intercept: bool = True

    @property
    def _intercept(self) -> Intercept:
        return "free" if self.fit_intercept else "none"

    def Cs(self, m: int) -> Array:
        if np.shape(self.C) not in ((), (m,)):
            raise ValueError(f"C has {np.size(self.C)} values, but y has {m} targets.")
        return np.broadcast_to(np.asarray(self.C, float), m)

    def alone(self, target: int, m: int) -> LogisticSpec:
        """The problem of one of m targets."""
        return LogisticSpec(float(self.Cs(m)[target]), fit_intercept=self.fit_intercept)

    def in_batches(self, data: Dataset, monitor: Monitor) -> Progress:
        assert isinstance(data, TargetDataset)
        ridges = 1 / self.Cs(len(data.classes))
        progress = Progress.at_start(data, self.fit_intercept)
        targets = np.flatnonzero(~progress.is_settled)
        data, columns = data.without_empty_columns()
        targets = targets[routes.takes_batches(data, ridges[targets])]
        if monitor.out_of_time or not len(targets):
            return progress
        data = data.centred() if self.fit_intercept else data
        assert isinstance(data, TargetDataset)
        side_by_side = thread_count() if data.in_memory else 1
        size, rotates = routes.batch_size(data, len(targets), side_by_side), routes.rotates(data)
        monitor.route(
            f"L-BFGS on up to {size} targets at once, "
            f"{'along the principal axes' if rotates else 'with scaled columns'}"
        )
        solver = BatchSolver(data, self.fit_intercept, rotates)

        def solve(batch: Array) -> None:
            if monitor.out_of_time:
                return
            part = monitor.part(f"targets {batch[0]} to {batch[-1]}")
            found = solver.solve(batch, progress.intercept[batch], ridges[batch], part)
            rows, is_sound = data.to_user(found.theta.T), np.isfinite(found.primal)
            kept = batch[is_sound]
            progress.coef[kept if columns is None else np.ix_(kept, columns)] = rows[is_sound, :-1]
            progress.intercept[kept] = rows[is_sound, -1]
            progress.primal[kept], progress.dual[kept] = (
                found.primal[is_sound],
                found.dual[is_sound],
            )
            progress.steps[batch], progress.is_settled[batch] = found.passes, found.is_proved

        batches = [targets[part] for part in slices(len(targets), size)]
        if side_by_side > 1:
            parallel_map(solve, batches)
        else:
            for batch in batches:
                solve(batch)
        return progress

    def draft(self, data: Dataset, progress: Progress, limit: Status | None) -> Draft:
        """Its bounds are those of the target with the widest relative gap."""
        gaps, d = progress.relative_gaps, data.n_features
        results, worst = (Steps(progress.steps), Gaps(gaps)), gaps.argmax()
        model = Model(
            data.classes, d, Independent(), progress.coef, progress.intercept, results=results
        )
        claim = TargetsClaim(1 / self.Cs(len(gaps)), self._intercept)
        bounds = float(progress.primal[worst]), float(progress.dual[worst])
        return Draft(model, claim, *bounds, not progress.is_settled.all(), limit)

    def solve(self, data: Dataset, monitor: Monitor, start: Array | None = None) -> Draft:
        """What the batches reach. `workflow.targets` goes on with the targets that they leave."""
        return self.draft(data, self.in_batches(data, monitor), monitor.limit)

    def states(self, model: Model, claim: Claim) -> bool:
        m = len(model.intercept)
        if not isinstance(claim, TargetsClaim) or np.shape(self.C) not in ((), (m,)):
            return False
        is_shaped = model.rule == Independent() and claim.ridges.shape == model.classes.shape == (
            m,
        )
        is_same = is_shaped and np.allclose(claim.ridges * self.Cs(m), 1, rtol=1e-15, atol=0)
        return is_same and claim.intercept == self._intercept
