"""Paths of 100 penalties against glmnet and adelie, which run in programs of their own.

adelie needs NumPy 1: ADELIE_PYTHON names an interpreter that has it.
"""

import os
import subprocess
import tracemalloc
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.special import logsumexp
from sklearn.model_selection import PredefinedSplit

import separatrix as sx
from benchmarks.timing import ratio, timed

PROGRAMS = {
    "glmnet": ["Rscript", Path(__file__).with_name("run_glmnet.R")],
    "adelie": [
        os.environ.get("ADELIE_PYTHON", "python3"),
        Path(__file__).with_name("run_adelie.py"),
    ],
}
LASSO = ["scaled leu", "scaled genes", "scaled spam", "a9a", "tfidf-nouns", "scaled shirts"]
LASSO += ["scaled digits", "scaled dna.scale", "news20-tfidf", "scaled genes 2000 10000"]
GROUP_SIZE = 5


def load(sources, name):
    X, y = sources.load(name)
    X = X if sparse.issparse(X) else np.ascontiguousarray(X[:, X.std(axis=0) > 0])
    return X, np.unique(y, return_inverse=True)[1]


def peer(name, folder, X, y, Cs, group_size=1, folds=()):
    """Its best time, and its θ for each point that it reached. Plain files carry everything."""
    is_sparse, columns = sparse.issparse(X), sparse.csc_array(X) if sparse.issparse(X) else None
    arrays = {"shape": [*X.shape, is_sparse, group_size], "y": y, "folds": folds}
    arrays |= {"lambdas": 1 / (len(y) * Cs), "x": columns.data if is_sparse else X.T}
    arrays |= {"i": columns.indices, "p": columns.indptr} if is_sparse else {}
    for key, values in arrays.items():
        np.asarray(values, dtype=float).tofile(folder / key)
    subprocess.run([*PROGRAMS[name], folder], check=True, capture_output=True)
    seconds, *entries = np.fromfile(folder / "out")
    point, score, column, value = np.reshape(entries, (4, -1))
    shape = (1 if y.max() == 1 else y.max() + 1, X.shape[1] + 1)
    places = score.astype(int), column.astype(int)
    return seconds, [
        sparse.coo_array((value[point == i], tuple(p[point == i] for p in places)), shape)
        for i in range(int(point.max(initial=-1)) + 1)
    ]


def objective(theta, X, y, C, group_size):
    Z, W = X @ theta[:, :-1].T + theta[:, -1], theta[:, :-1]
    Z = Z if len(W) > 1 else np.c_[0 * Z, Z]
    groups = np.arange(W.shape[1]) // group_size
    grouped = np.sqrt(np.bincount(groups) * np.bincount(groups, (W**2).sum(axis=0))).sum()
    loss = (logsumexp(Z, axis=1) - Z[np.arange(len(y)), y]).sum()
    return loss + (grouped if group_size > 1 else abs(W).sum()) / C


def _race(sources, names, peers, group_size=1):
    yield ["data", "ours, s", "worst gap"] + [
        f"{name}{part}" for name in peers for part in (", s", "'s worst excess")
    ] + ["ratio to the faster"]  # fmt: skip
    ratios = []
    for name in names:
        X, y = load(sources, name)
        groups = np.arange(X.shape[1]) // group_size if group_size > 1 else None
        seconds, path = timed(lambda X=X, y=y, g=groups: sx.logistic_path(X, y, feature_groups=g))
        ours = [np.c_[path.coef(i), path.intercept(i)] for i in range(0, 100, 9)]
        row, times = [name, f"{seconds:.3g}", f"{path.relative_gaps.max():.0e}"], []
        for other in peers:
            if other == "adelie" and y.max() > 1:
                row += ["", ""]
                continue
            theirs, thetas = peer(other, sources.scratch, X, y, path.Cs, group_size)
            excess = max(
                objective(theta.toarray(), X, y, C, group_size)
                / objective(own, X, y, C, group_size)
                for theta, own, C in zip(thetas[::9], ours, path.Cs[::9], strict=False)
            )
            row, times = [*row, f"{theirs:.3g}", f"{excess - 1:.0e}"], [*times, theirs]
        ratios.append(min(times) / seconds)
        yield [*row, ratio(ratios[-1])]
    yield ["geometric mean", *[""] * (2 + 2 * len(peers)), ratio(np.exp(np.log(ratios).mean()))]


def paths(sources):
    yield from _race(sources, LASSO, ["glmnet", "adelie"])
    X, y = load(sources, "news20-tfidf")
    tracemalloc.start()
    sx.logistic_path(X, y)
    yield [f"news20's peak beyond the data: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB"]
    tracemalloc.stop()


def groups(sources):
    return _race(sources, LASSO[:4], ["adelie"], GROUP_SIZE)


def cross_validation(sources):
    yield ["data", "ours, s", "cv.glmnet, s", "ratio"]
    for name in [*LASSO[:4], "scaled digits", "scaled dna.scale"]:
        X, y = load(sources, name)
        folds = np.argsort(np.argsort(y, kind="stable")) % 10
        search = sx.LogisticRegressionCV("auto", PredefinedSplit(folds), l1_ratios=[1])
        seconds = timed(lambda search=search, X=X, y=y: search.fit(X, y), 3)[0]
        theirs = peer("glmnet", sources.scratch, X, y, search.Cs_, folds=folds + 1)[0]
        yield [name, f"{seconds:.3g}", f"{theirs:.3g}", ratio(theirs / seconds)]
