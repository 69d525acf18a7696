"""Steps at which a small change in a problem makes its fit far slower, or far faster.

Each fit is timed by its CPU time on one thread. A step is a cliff if its cost changes five times
more than the size of the problem does.
"""

import time
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

import separatrix as sx
from separatrix.families.logistic import routes as logistic
from separatrix.families.svm import routes as svm

CLIFF = 5
BRIEF = 0.01  # Seconds. Anything shorter counts as this long.
PATIENCE = 2  # Seconds. A sweep ends at a fit that takes longer.
MODELS = {
    "ridge": sx.LogisticRegression,
    "lasso": partial(sx.LogisticRegression, l1_ratio=1.0),
    "unpenalised": lambda **given: sx.LogisticRegression(**given | {"C": np.inf}),
    "Firth": sx.FirthLogisticRegression,
    "LDA": sx.LinearDiscriminantAnalysis,
    "squared hinge": sx.LinearSVC,
    "hinge": partial(sx.LinearSVC, loss="hinge"),
    "Crammer-Singer": partial(sx.LinearSVC, multi_class="crammer_singer"),
    "linear SVC": partial(sx.SVC, kernel="linear"),
    "RBF SVC": sx.SVC,
}
AXES = {
    "rows": [125, 250, 500, 1_000, 2_000, 4_000, 8_000, 16_000],
    "columns": [12, 25, 50, 100, 200, 400, 800],
    "classes": [2, 3, 4, 6, 10, 20],
    "C": [0.01, 0.1, 1.0, 10.0, 100.0, 1e3, 1e4],
    "density": [None, 1.0, 0.5, 0.25, 0.12, 0.06],
    "fit_intercept": [True, False],
}


@dataclass(frozen=True)
class Case:
    rows: int
    columns: int = 20
    classes: int = 2
    C: float = 1.0
    density: float | None = None  # None is a dense array.
    fit_intercept: bool = True

    @property
    def size(self):
        return self.rows * self.columns * (self.classes - 1)

    def data(self):
        rng, shape = np.random.default_rng(0), (self.rows, self.columns)
        if self.density is None:
            X = rng.normal(size=shape)
        else:
            X = sparse.random_array(shape, density=self.density, format="csr", rng=rng)
            X.data = rng.normal(size=X.nnz)
        scores = X @ rng.normal(size=(self.columns, self.classes))
        return X, (scores / scores.std() + rng.gumbel(size=scores.shape)).argmax(axis=1)


BASE = Case(2_000, 100, 3)


def thresholds():
    """A model, and the problem at which one of its routes gives way to another along an axis."""

    def by_rows(model, entries, columns, **rest):
        return model, "rows", Case(int(entries / columns / rest.get("density", 1)), columns, **rest)

    yield by_rows("ridge", logistic.MOST_WORK_TO_POLISH, 50)
    yield by_rows("ridge", logistic.MOST_DENSE_WORK_COMPILED / 10, 200, classes=10)
    yield by_rows("ridge", logistic.MOST_SPARSE_WORK_COMPILED / 5, 300, classes=5, density=0.05)
    yield by_rows("ridge", logistic.MOST_WORK_FOR_FULL_HESSIAN / 400, 400)
    yield "ridge", "classes", Case(2_000, 5, logistic.MOST_SCORES_COMPILED)
    yield "ridge", "columns", Case(2_500, logistic.COLUMNS_A_UNIT_OF_STIFFNESS, 3, 1e-3)
    yield "ridge", "columns", Case(2_000, logistic.LEAST_SPARSE_WIDTH_TO_SWEEP, 3, density=0.02)
    yield by_rows("lasso", logistic.MOST_WORK_TO_POLISH_LASSO, 50)
    yield "lasso", "rows", Case(logistic.LEAST_ROWS_PER_COLUMN * 800, 800, C=0.05)
    yield "unpenalised", "rows", Case(logistic.ROWS_PER_COLUMN_TO_OVERLAP * 100, 100)
    yield by_rows("unpenalised", logistic.LEAST_ENTRIES_TO_START_ROUGHLY, 5)
    yield by_rows("squared hinge", svm.MOST_SPARSE_ENTRIES_COMPILED, 500, classes=3, density=0.1)
    for model in ("hinge", "linear SVC"):
        yield by_rows(model, svm.MOST_ENTRIES_TO_POLISH, 100)
        yield model, "rows", Case(svm.MOST_LINEAR_ROWS_COMPILED)
        yield model, "columns", Case(300, 600)
        yield model, "columns", Case(3_000, svm.LEAST_COLUMNS_TO_SWEEP, density=0.1)
        width = round((svm.LEAST_CUBE_AN_ENTRY_TO_SWEEP * 3_000 * 0.01) ** 0.5)
        yield model, "columns", Case(3_000, width, density=0.01)
    yield "RBF SVC", "rows", Case(svm.MOST_ROWS_TO_POLISH_KERNEL)
    yield "RBF SVC", "rows", Case(svm.MOST_ROWS_COMPILED)


def seconds(model, case):
    estimator, (X, y) = MODELS[model](), case.data()
    given = {name: vars(case)[name] for name in estimator.get_params() if name in vars(case)}
    estimator = MODELS[model](**given)
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"), suppress(sx.SeparationError):  # An answer too.
        estimator.fit(X, y)
    return max(time.process_time() - start, BRIEF)


def worst_step(model, axis, cases):
    timed = []
    for case in cases:
        cost = seconds(model, case)
        timed.append((case, min(cost, seconds(model, case)) if BRIEF < cost < 0.5 else cost))
        if cost > PATIENCE and len(timed) > 1:
            break

    def excess(step):
        (before, first), (after, second) = step
        return max(second / first * before.size / after.size, first / second)

    (before, first), (after, second) = step = max(pairwise(timed), key=excess)
    return [
        model,
        f"{after.rows:,} × {after.columns:,}, {after.classes} classes",
        f"{axis} {vars(before)[axis]} → {vars(after)[axis]}",
        f"{first:.2f} → {second:.2f}",
        f"{excess(step):.1f}×" + ", a cliff" * (excess(step) > CLIFF),
    ]


def cliffs(_sources, models=tuple(MODELS)):
    yield ["model", "problem", "worst step", "CPU seconds", "beyond the size"]
    with threadpool_limits(1):
        for model in models:
            taken = {"rows", "columns", "classes", "density", *MODELS[model]().get_params()}
            for axis, values in AXES.items():
                if axis in taken and (model, axis) != ("unpenalised", "C"):
                    yield worst_step(model, axis, [replace(BASE, **{axis: v}) for v in values])
        for model, axis, case in thresholds():
            if model in models:
                sides = [round(vars(case)[axis] * factor) for factor in (0.95, 1.05)]
                yield worst_step(model, axis, [replace(case, **{axis: side}) for side in sides])
