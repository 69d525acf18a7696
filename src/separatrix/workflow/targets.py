"""A fit of many targets: in batches, and then on its own for any that those leave unproved."""

from dataclasses import replace

import numpy as np

from separatrix.certificate import Status
from separatrix.data.dataset import Dataset
from separatrix.data.targets import TargetDataset
from separatrix.data.threads import own_threads, parallel_map
from separatrix.families.logistic.targets import TargetsSpec
from separatrix.fit.finish import finish, fit
from separatrix.models.model import Model
from separatrix.selection.cross_validation import MOST_ENTRIES_SIDE_BY_SIDE
from separatrix.solvers.monitor import Monitor


@own_threads()
def fit_targets(spec: TargetsSpec, data: Dataset, monitor: Monitor) -> Model:
    assert isinstance(data, TargetDataset)
    progress, m = spec.in_batches(data, monitor), len(data.classes)

    def finish_alone(target: int) -> Status:
        part = monitor.part(f"target {target}")
        part.max_iter -= progress.steps[target]
        if part.limit:
            progress.dual[target] = 0  # Rounding might have mattered, and nothing has checked it.
            return part.limit
        start = np.append(progress.coef[target], progress.intercept[target])[None]
        model = fit(
            spec.alone(target, m), data.one(target), part, start if progress.steps[target] else None
        )
        assert model.certificate is not None
        progress.coef[target], progress.intercept[target] = model.theta[0, :-1], model.intercept[0]
        progress.primal[target] = model.certificate.primal
        progress.dual[target] = model.certificate.dual
        progress.steps[target] += part.iterations
        return model.certificate.status

    left = np.flatnonzero(~progress.is_settled).tolist()
    together = data.in_memory and data.n_entries <= MOST_ENTRIES_SIDE_BY_SIDE
    endings = parallel_map(finish_alone, left) if together else list(map(finish_alone, left))
    limits: tuple[Status, ...] = ("time limit", "iteration limit")
    limit = next((each for each in limits if each in endings), None)
    draft = replace(spec.draft(data, progress, limit), doubtful=False)  # Each has been judged.
    return finish(spec, draft, data, monitor)
