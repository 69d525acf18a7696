"""The calls that people try first, with both sides at their defaults."""

import io
import subprocess
import sys
import time
import warnings
from functools import partial
from types import SimpleNamespace

import joblib
import numpy as np
from scipy import sparse
from sklearn import discriminant_analysis, linear_model, svm
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

import separatrix as sx
from benchmarks.datasets import generated
from benchmarks.timing import ratio, timed

PEER = SimpleNamespace(
    LogisticRegression=linear_model.LogisticRegression,
    LogisticRegressionCV=linear_model.LogisticRegressionCV,
    SVC=svm.SVC,
    NuSVC=svm.NuSVC,
    OneClassSVM=svm.OneClassSVM,
    LinearSVC=svm.LinearSVC,
    LinearDiscriminantAnalysis=discriminant_analysis.LinearDiscriminantAnalysis,
)
GRID = {"C": [0.1, 1, 10, 100], "gamma": [0.001, 0.01, 0.1, 1]}
MODELS = {
    "Logistic": lambda lib: lib.LogisticRegression(),
    "Lasso": lambda lib: lib.LogisticRegression(l1_ratio=1, solver="liblinear"),
    "LogisticCV": lambda lib: lib.LogisticRegressionCV(),
    "SVC": lambda lib: lib.SVC(),
    "Linear SVC": lambda lib: lib.SVC(kernel="linear"),
    "NuSVC": lambda lib: lib.NuSVC(),
    "OneClassSVM": lambda lib: lib.OneClassSVM(),
    "LinearSVC": lambda lib: lib.LinearSVC(),
    "L1 LinearSVC": lambda lib: lib.LinearSVC(penalty="l1"),
    "Crammer-Singer": lambda lib: lib.LinearSVC(multi_class="crammer_singer"),
    "SVC with probabilities": lambda lib: lib.SVC(probability=True),
    "LDA": lambda lib: lib.LinearDiscriminantAnalysis(),
    "Grid search over SVC": lambda lib: GridSearchCV(lib.SVC(), GRID),
}
FITS = {
    "Logistic": "iris, scaled breast-cancer, scaled digits, scaled spam, a9a, leu, embeddings, "
    "news20-tfidf, tfidf-nouns, million, w8a, mushrooms, generated 4000 1000 2, "
    "generated 1000 2500 2, generated 1400 4000 2",
    "Lasso": "scaled breast-cancer, a9a, leu, w8a",
    "LogisticCV": "scaled breast-cancer, scaled digits",
    "SVC": "iris, scaled breast-cancer, digits, scaled spam, scaled pendigits, scaled letter",
    "Linear SVC": "iris, digits, scaled letter",
    "LinearSVC": "scaled breast-cancer, scaled digits, a9a, news20-tfidf, tfidf-nouns, "
    "generated 1000 1000 2",
    "LDA": "iris, digits, scaled leu",
    "Grid search over SVC": "scaled wine",
}
PREDICTIONS = [
    ("Logistic", "predict_proba", "digits", 1),
    ("Logistic", "predict_proba", "million", None),
    ("Logistic", "predict_proba", "news20-tfidf", 1),
    ("LinearSVC", "predict", "news20-tfidf", 1),
    ("SVC", "predict", "digits", 1),
    ("SVC", "predict", "letter", None),
]
HEADINGS = ["call", "data", "ours, ms", "scikit-learn, ms", "ratio"]
FIRST_USE = """
import time, sklearn.svm, sklearn.linear_model, sklearn.datasets
X, y = sklearn.datasets.load_iris(return_X_y=True)
start = time.perf_counter()
import separatrix as sx
sx.SVC().fit(X, y), sx.LogisticRegression(l1_ratio=1).fit(X, y)
print(time.perf_counter() - start)
"""


def contest(ours, theirs):
    """Seconds for each side. The peer gets the better of one thread and all.

    A shared machine's speed drifts, so quick calls take turns for two seconds.
    """
    mine, others, end = [], [], time.perf_counter() + 2
    with warnings.catch_warnings(action="ignore"):
        while time.perf_counter() < end:
            with threadpool_limits(1):
                others.append(timed(theirs, 30, 1)[0])
            others.append(timed(theirs, 30, 1)[0])
            seconds, result = timed(ours, 30, 1.5)
            mine.append(seconds)
    if certificate := getattr(result, "certificate_", None):
        assert certificate.status == "optimal"
    return min(mine), min(others)


def fits(name, X, y):
    return contest(lambda: MODELS[name](sx).fit(X, y), lambda: MODELS[name](PEER).fit(X, y))


def table(results):
    yield HEADINGS
    ratios = []
    for call, data, (ours, theirs) in results:
        ratios.append(theirs / ours)
        yield [
            call,
            data,
            *(f"{float(f'{1e3 * s:.3g}'):g}" for s in (ours, theirs)),
            ratio(ratios[-1]),
        ]
    yield ["**Geometric mean**", "", "", "", f"**{ratio(np.exp(np.log(ratios).mean()))}**"]


def reloaded(model):
    """The model as a server has it, after `joblib.load`."""
    file = io.BytesIO()
    joblib.dump(model, file)
    file.seek(0)
    return joblib.load(file)


def predictions(models, method, rows):
    return contest(*(partial(getattr(model, method), rows) for model in models))


def _everyday(sources):
    for name, sets in FITS.items():
        for data in sets.split(", "):
            yield name, data, fits(name, *sources.load(data))
    for name, method, data, count in PREDICTIONS:
        X, y = sources.load(data)
        with warnings.catch_warnings(action="ignore"):
            models = [MODELS[name](lib).fit(X, y) for lib in (sx, PEER)]
        call, rows = f"{name}, {method}", f"one row of {data}" if count else data
        yield call, rows, predictions(models, method, X[:count])
        if count and sparse.issparse(X):
            seconds = predictions(map(reloaded, models), method, X[:count])
            yield f"{call}, after joblib.load", rows, seconds


def everyday(sources):
    return table(_everyday(sources))


def svms(sources):
    """The other SVMs, on the everyday sets of their kind."""
    linear = "iris, scaled breast-cancer, scaled digits, a9a, news20-tfidf, tfidf-nouns"
    sets = {"L1 LinearSVC": linear, "Crammer-Singer": linear, "SVC with probabilities": FITS["SVC"]}
    return table(
        (name, data, fits(name, *sources.load(data)))
        for name in sets
        for data in sets[name].split(", ")
    )


def nu_svms(sources):
    return table(
        (name, data, fits(name, *sources.load(data)))
        for name in ("NuSVC", "OneClassSVM")
        for data in FITS["SVC"].split(", ")
    )


# Rows, columns and classes; a fourth entry makes the rows sparse.
SHAPES = {
    "Logistic": [
        (200, 10, 2), (3000, 30, 2), (3000, 300, 2), (30000, 30, 2), (30000, 100, 2),
        (300, 3000, 3), (3000, 30, 5), (10000, 100, 5), (30000, 100, 10), (5000, 50, 1000),
        (2000, 20000, 2, True), (2000, 20000, 8, True), (20000, 20000, 2, True),
    ],
    "Lasso": [
        (3000, 30, 2), (1000, 1000, 2), (30000, 30, 2), (30000, 200, 2), (2000, 20000, 2, True),
    ],
    "SVC": [
        (100, 10, 25), (2000, 20, 2), (5000, 20, 2), (8000, 20, 2), (3000, 500, 5),
        (2000, 20000, 4, True),
    ],
    "Linear SVC": [
        (100, 10, 25), (1000, 20, 2), (4000, 20, 2), (600, 2000, 3), (2000, 20000, 4, True),
    ],
    "LinearSVC": [
        (200, 10, 3), (3000, 30, 2), (300, 3000, 3), (30000, 100, 2), (60000, 100, 3),
        (5000, 50, 1000), (2000, 20000, 2, True), (2000, 20000, 8, True),
    ],
    "LDA": [(300, 10, 2), (3000, 100, 5), (100000, 20, 3), (5000, 50, 1000)],
}  # fmt: skip


def sizes(_sources):
    """Generated data on both sides of each change of route."""
    return table(
        (
            name,
            "{:,} × {:,}, {:,} classes".format(*shape) + ", sparse" * (len(shape) > 3),
            fits(name, *generated(*shape)),
        )
        for name, shapes in SHAPES.items()
        for shape in shapes
    )


def first_use():
    """Seconds to import and fit, in a process that has imported only scikit-learn."""
    return float(
        subprocess.run([sys.executable, "-c", FIRST_USE], capture_output=True, check=True).stdout
    )
