"""One small, true claim of every kind, in the form that the checker takes."""

from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module

import numpy as np
import pandas as pd
from sklearn.covariance import OAS
from support import blobs, with_dual_point

import separatrix as sx
from separatrix.check.claims import CHECKERS
from separatrix.check.parameters import Parameters
from separatrix.estimators.likelihood import (
    ConditionalLogisticRegression,
    OrderedLogisticRegression,
)
from separatrix.fit.evidence import parameters_of

N = 30
LOGISTIC = {
    "ridge": lambda: sx.LogisticRegression(0.7),
    "plain": lambda: sx.LogisticRegression(np.inf),
    "lasso": lambda: sx.LogisticRegression(0.7, 1.0),
    "net": lambda: sx.LogisticRegression(0.7, 0.4, penalty_factors=[0.5, 3, 1]),
    "groups": lambda: sx.LogisticRegression(0.5, 1.0, feature_groups=[0, 1, 0]),
    "free column": lambda: sx.LogisticRegression(0.7, 1.0, penalty_factors=[0, 2, 1]),
    "bounds": lambda: sx.LogisticRegression(2, 0.5, bounds=(-0.1, 0.15)),
    "only bounds": lambda: sx.LogisticRegression(np.inf, bounds=(-0.1, 0.15)),
    "standardised": lambda: sx.LogisticRegression(0.7, 0.5, standardize=True),
    "standardised ridge": lambda: sx.LogisticRegression(0.7, standardize=True),
    "offset": lambda: sx.LogisticRegression(0.7, 0.4),
    "plain offset": lambda: sx.LogisticRegression(np.inf),
    "soft": lambda: sx.LogisticRegression(0.7, 1.0),
}
PLANES = {
    "svm": lambda: sx.SVC(0.7, "linear"),
    "rbf": lambda: sx.SVC(0.7, gamma=0.3),
    "poly": lambda: sx.SVC(0.7, "poly", degree=3, gamma=0.3, coef0=0.5),
    "hard": lambda: sx.SVC(np.inf, "linear"),
    "squared": lambda: sx.LinearSVC(C=0.7),
    "l1": lambda: sx.LinearSVC("l1", C=0.7),
    "joint": lambda: sx.LinearSVC(C=0.7, multi_class="crammer_singer"),
    "hard joint": lambda: sx.LinearSVC(C=np.inf, multi_class="crammer_singer"),
    "nu": lambda: sx.NuSVC(nu=0.75, gamma=0.3),
    "linear nu": lambda: sx.NuSVC(nu=0.85, kernel="linear"),
    "one class": lambda: sx.OneClassSVM(nu=0.4, kernel="poly", degree=2, coef0=1),
}
RESIDUALS = {
    "firth": sx.FirthLogisticRegression,
    "limit": None,
    "lda": lambda: sx.LinearDiscriminantAnalysis(),
    "lsqr": lambda: sx.LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.3),
    "covariance": lambda: sx.LinearDiscriminantAnalysis(solver="lsqr", covariance_estimator=OAS()),
}
OTHERS = {
    "nuclear": lambda: sx.SoftmaxRegression(0.6, "nuclear", 1.5, False),
    "max": lambda: sx.SoftmaxRegression(0.6, "max", 1),
    "ordered": OrderedLogisticRegression,
    "matched": ConditionalLogisticRegression,
    "targets": lambda: sx.MultiLabelLogisticRegression(np.array([0.5, 2, 0.1])),
}
MODELS = LOGISTIC | PLANES | RESIDUALS | OTHERS


@dataclass(frozen=True)
class Case:
    claim: object
    parameters: Parameters
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray

    def chunks(self, cuts=(7, 19)):
        """Three, so that a sum which only keeps its last two terms shows."""
        ends = [0, *cuts, len(self.y)]
        parts = map(slice, ends[:-1], ends[1:])
        return lambda parts=tuple(parts): [(self.X[p], self.y[p], self.weights[p]) for p in parts]

    def bounds(self, ar, tol=1e-6, **options):
        module = import_module(f"separatrix.check.{CHECKERS[type(self.claim)]}")
        return module.bounds(ar, self.chunks(**options), self.claim, self.parameters, tol)

    def claims(self, **changes):
        return replace(self, claim=replace(self.claim, **changes))

    def has(self, **changes):
        return replace(self, parameters=replace(self.parameters, **changes))

    @property
    def theta(self):
        return np.column_stack([self.parameters.coef, self.parameters.intercept])

    def at(self, theta):
        """With θ for its model, and for its dual point if it has one."""
        moved = self.has(coef=theta[:, :-1], intercept=theta[:, -1])
        return moved.claims(dual_point=theta) if hasattr(self.claim, "dual_point") else moved


def _limit(X, y, weights):
    X[:, 2] = (y == y.max()) & (np.arange(N) < 12)
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=y, w=weights)
    return sx.logit("y ~ a + b + c", frame, weights="w", intervals="wald").model


@cache
def case(name, k=2):
    X, y = blobs(N, 3, k, spread=0.15 if "hard" in name else 1.6)
    X, weights, given = X + 1, np.resize([1, 0.5, 2, 0, 3, 1, 1.0], N), {}
    rng = np.random.default_rng(1)
    if name in ("firth", "limit", "covariance", "matched"):
        weights = np.ceil(weights)
    if "offset" in name:
        given = {"offset": rng.normal(size=(N, k) if k > 2 else N)}
    if name == "matched":
        y, given = y % 2, {"sets": np.arange(N) // 6}
    if name == "soft":
        y = 0.7 * np.eye(k)[y] + 0.3 * np.eye(k)[rng.integers(k, size=N)]
    if name == "targets":
        y = np.column_stack([y == 0, X[:, 0] > 1, rng.random(N)])
    if name == "one class":
        y = np.ones(N, int)
    fitted = (
        _limit(X, y, weights) if name == "limit" else MODELS[name]().fit(X, y, weights, **given)
    )
    needs_rows = name in ("nuclear", "max", "squared", "l1", "limit")
    model = with_dual_point(fitted, X, y, weights) if needs_rows else fitted._model()
    return Case(
        model.claim, parameters_of(model), np.column_stack([X, *given.values()]), y, weights
    )
