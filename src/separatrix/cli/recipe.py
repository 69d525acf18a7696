"""The model that `fit`'s flags describe. The estimators do the same, but import scikit-learn."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from separatrix.certificate import Kernel
from separatrix.data.dataset import Dataset
from separatrix.fit.any_norm import fit_any_norm
from separatrix.fit.discriminant import fit_discriminant
from separatrix.fit.logistic import fit_logistic, logistic_path
from separatrix.fit.selection import cross_validate, grid_path, stratified_folds
from separatrix.fit.svm import fit_svc, resolve_gamma
from separatrix.models.model import Model
from separatrix.solvers.monitor import Monitor

MAX_STEPS = {"logistic": 300, "softmax": 300}
LOGISTIC_GRID = np.logspace(-4, 4, 17)
SVM_GRID = np.logspace(-3, 3, 7)


@dataclass(frozen=True)
class Recipe:
    family: str = "logistic"
    C: Any = 1.0  # A number, or "cv".
    kernel: str = "linear"
    gamma: float | str = "scale"
    lam: Any = 1.0  # A number, or "auto".
    norm: str = "frobenius"
    growth: float = 2.0
    shrinkage: float | str | None = None

    @property
    def is_unpenalized(self) -> bool:
        return self.family == "logistic" and np.inf == self.C

    def _at(self, data: Dataset, C: float, monitor: Monitor) -> Model:
        if self.family == "logistic":
            return replace(fit_logistic(data, C, monitor), params={"C": C})
        kernel = Kernel()
        if self.kernel != "linear":
            kernel = Kernel(self.kernel, resolve_gamma(data, self.gamma))
        params = {"C": C, "kernel": self.kernel, "gamma": self.gamma}
        return replace(fit_svc(data, C, kernel, monitor), params=params)

    def _cross_validated(self, data: Dataset, monitor: Monitor) -> Model:
        if self.family == "logistic":
            Cs, path = LOGISTIC_GRID, partial(logistic_path, Cs=LOGISTIC_GRID.tolist())
        else:
            Cs, path = SVM_GRID, grid_path(self._at, SVM_GRID.tolist())  # type: ignore[assignment]
        sweep = cross_validate(data, stratified_folds(data), path, monitor)
        model = self._at(data, float(Cs[sweep.best(1 / Cs)]), monitor.part("refit"))
        facts = {"C_": model.params["C"], "Cs_": Cs, "scores_": sweep.scores[:, None]}
        return replace(model, facts={**model.facts, **facts, "path_gap_": sweep.worst.relative_gap})

    def fit(self, data: Dataset, monitor: Monitor) -> Model:
        monitor = replace(monitor, max_iter=MAX_STEPS.get(self.family, np.inf))
        if self.family == "lda":
            model = fit_discriminant(data, self.shrinkage)
            return replace(model, params={"shrinkage": self.shrinkage})
        if self.family == "softmax":
            model = fit_any_norm(data, self.lam, self.norm, self.growth, True, monitor)
            params = {"lam": self.lam, "norm": self.norm, "growth": self.growth}
            return replace(model, params=params)
        if self.C == "cv":
            return self._cross_validated(data, monitor)
        return self._at(data, self.C, monitor)
