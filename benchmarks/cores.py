"""What more threads give one fit, and the race against multi-core LIBLINEAR."""

import os
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

import separatrix as sx
from benchmarks.timing import isolated, ratio, timed

MODELS = {
    "Logistic": sx.LogisticRegression,
    "Lasso": lambda C: sx.LogisticRegression(C, 1.0),
    "LinearSVC": lambda C: sx.LinearSVC(C=C),
    "Crammer-Singer": lambda C: sx.LinearSVC(C=C, multi_class="crammer_singer"),
    "Linear SVC": lambda C: sx.SVC(C, "linear"),
    "RBF SVC": sx.SVC,
}
FITS = [
    ("Logistic", "letter", 1),
    ("Logistic", "scaled shuttle", 1),
    ("Logistic", "embeddings", 100),
    ("Logistic", "tfidf-nouns", 1),
    ("Logistic", "news20-tfidf", 10),
    ("Lasso", "shirts", 1),
    ("Lasso", "tfidf-nouns", 1),
    ("LinearSVC", "shirts", 1),
    ("Crammer-Singer", "scaled pendigits", 1),
    ("Linear SVC", "shirts", 1),
    ("Linear SVC", "embeddings-nouns", 10),
    ("Linear SVC", "a9a", 1),
    ("RBF SVC", "scaled spam", 1),
    ("RBF SVC", "a9a", 1),
    ("RBF SVC", "ijcnn1", 1),
]
# Each model, its loss at a margin, and LIBLINEAR's flags. Of two sets, the faster counts.
SPARSE_MODELS = {
    "Logistic": (sx.LogisticRegression(), lambda m: np.logaddexp(0, -m), ["-s 0 -e 0.001"]),
    "Squared hinge": (sx.LinearSVC(), lambda m: (1 - m).clip(0) ** 2, ["-s 1", "-s 2 -e 0.001"]),
    "Hinge": (sx.LinearSVC(loss="hinge"), lambda m: (1 - m).clip(0), ["-s 3"]),
    "Lasso": (sx.LogisticRegression(l1_ratio=1), lambda m: np.logaddexp(0, -m), ["-s 6 -e 0.001"]),
}
SPARSE_DATA = ["tfidf-nouns", "a9a", "embeddings-nouns"]


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def seconds_on(counts, model, X, y):
    """The best time on each number of threads. They take turns, so that drift hits all alike."""
    best = dict.fromkeys(counts, np.inf)
    for _ in range(3):
        for count in counts:
            with threadpool_limits(count):
                best[count] = min(best[count], timed(lambda: model.fit(X, y), 5, 0.5)[0])
            assert model.certificate_.status == "optimal"
    return best


@contextmanager
def busy_process():
    process = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        yield
    finally:
        process.kill()
        process.wait()


def threads(sources):
    """The parallel share is the one that gives the measured ratio under Amdahl's law."""
    yield ["fit", "one thread, s", "two, s", "ratio", "parallel share"]
    ratios = []
    for name, data, C in FITS:
        seconds = seconds_on((1, 2), MODELS[name](C), *sources.load(data))
        ratios.append(seconds[1] / seconds[2])
        times = (f"{s:.3g}" for s in seconds.values())
        share = np.clip(2 - 2 / ratios[-1], 0, 1)
        yield [f"{name}, {data}, C = {C}", *times, f"{ratios[-1]:.2f}×", f"{share:.0%}"]
    yield ["**Geometric mean**", "", "", f"**{geometric_mean(ratios):.2f}×**", ""]


def busy(sources):
    yield ["fit, beside a busy process", "two threads' time over one's"]
    for name, data, C in FITS:
        X, y = sources.load(data)
        with busy_process():
            seconds = seconds_on((1, 2), MODELS[name](C), X, y)
        yield [f"{name}, {data}, C = {C}", f"{seconds[2] / seconds[1]:.2f}"]


def many_threads(sources):
    counts = [2**power for power in range(os.cpu_count().bit_length())]
    yield ["fit", "one thread, s", *(f"{count} threads" for count in counts[1:])]
    for name, data, C in FITS:
        seconds = seconds_on(counts, MODELS[name](C), *sources.load(data))
        ratios = (ratio(seconds[1] / seconds[count]) for count in counts[1:])
        yield [f"{name}, {data}, C = {C}", f"{seconds[1]:.3g}", *ratios]


def _objective(name, w, X, y):
    penalty = abs(w).sum() if name == "Lasso" else w @ w / 2
    return penalty + SPARSE_MODELS[name][1](y * (X @ w)).sum()


def _signed(sources, data):
    X, y = sources.load(data)
    return X, np.where(y == y.max(), 1.0, -1.0)


def _ours(sources, name, data):
    X, y = _signed(sources, data)
    model = SPARSE_MODELS[name][0].set_params(fit_intercept=False)
    with threadpool_limits(2):
        seconds = timed(lambda: model.fit(X, y), 10, 3)[0]
    yield seconds, _objective(name, model.coef_[0], X, y)


def _liblinear(sources, name, data):
    from liblinear import liblinearutil

    X, y = _signed(sources, data)
    problem = liblinearutil.problem(y, sparse.csr_matrix(X))
    for flags in SPARSE_MODELS[name][2]:
        options = f"{flags} -c 1 -m 2 -q"
        seconds, model = timed(lambda given=options: liblinearutil.train(problem, given), 10, 3)
        w = np.array(model.get_decfun()[0]) * model.get_labels()[0]
        yield seconds, _objective(name, w, X, y)


def sparse_rows(sources):
    yield ["model", "data", "ours, s", "LIBLINEAR, s", "its excess", "ratio"]
    ratios = []
    for name in SPARSE_MODELS:
        for data in SPARSE_DATA:
            ((ours, optimum),) = isolated(_ours, sources, name, data)
            theirs, objective = min(isolated(_liblinear, sources, name, data))
            ratios.append(theirs / ours)
            times = f"{ours:.3g}", f"{theirs:.3g}"
            yield [name, data, *times, f"{objective / optimum - 1:.0e}", ratio(ratios[-1])]
    yield ["**Geometric mean**", "", "", "", "", f"**{ratio(geometric_mean(ratios))}**"]
