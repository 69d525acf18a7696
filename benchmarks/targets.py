"""Many targets against our own loop over them, and soft labels against hard ones."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from os import cpu_count

import numpy as np
from scipy.sparse import csc_array
from threadpoolctl import threadpool_limits

import separatrix as sx
from benchmarks.timing import ratio, timed

MANY = [("embeddings", 200, 10), ("fashion", 50, 0.1), ("tfidf", 64, 10), ("news20-tfidf", 64, 10)]
SOFT = [
    ("scaled letter", 1, 0),
    ("scaled letter", 0.1, 1),
    ("scaled letter", 0.1, 0.5),
    ("embeddings", 100, 0),
    ("embeddings-nouns", 1, 1),
    ("embeddings-nouns", 1, 0.5),
    ("news20-tfidf", 10, 0),
    ("tfidf-nouns", 1, 1),
    ("tfidf-nouns", 1, 0.5),
]
PENALTIES = {0: "ridge", 0.5: "elastic net", 1: "lasso"}


def unions(y, m):
    """Each target is a random union of 2 to 11 classes, and never of all."""
    rng, classes = np.random.default_rng(0), np.unique(y)
    sizes = rng.integers(2, min(12, len(classes) - 1), m)
    return np.column_stack([np.isin(y, rng.choice(classes, size, replace=False)) for size in sizes])


def one_by_one(X, Y, C):
    return [sx.LogisticRegression(C).fit(X, y) for y in Y.T]


def side_by_side(X, Y, C):
    """The same loop with a target on each core. The solvers do not hold the GIL."""
    with threadpool_limits(1), ThreadPoolExecutor(cpu_count()) as pool:
        return list(pool.map(lambda y: sx.LogisticRegression(C).fit(X, y), Y.T))


def peak_of(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def many_targets(sources):
    for name, m, C in MANY:
        X, y = sources.load(name)
        Y = unions(y, m)
        ours, model = timed(partial(sx.MultiLabelLogisticRegression(C).fit, X, Y), 3)
        assert model.certificate_.status == "optimal"
        assert sx.verify(model, X, Y).ok
        loops = {"our loop": one_by_one, "our loop, a target on each core": side_by_side}
        for peer, loop in loops.items():
            theirs = timed(partial(loop, X, Y, C), 2)[0]
            problem = f"{m} targets on {name}, C = {C}"
            yield [problem, peer, f"{ours:.2f} s", f"{theirs:.2f} s", ratio(theirs / ours)]


def soft_labels(sources):
    """Half of each row goes by the probabilities of the fit to the hard labels."""
    for name, C, l1_ratio in SOFT:
        X, y = sources.load(name)
        theirs, teacher = timed(partial(sx.LogisticRegression(C, l1_ratio).fit, X, y), 3)
        Y = (teacher.predict_proba(X) + (y[:, None] == teacher.classes_)) / 2
        ours, student = timed(partial(sx.LogisticRegression(C, l1_ratio).fit, X, Y), 3)
        assert student.certificate_.status == "optimal"
        problem = f"Soft labels on {name}, {PENALTIES[l1_ratio]}, C = {C}"
        yield [problem, "hard labels", f"{ours:.2f} s", f"{theirs:.2f} s", f"{theirs / ours:.2f}×"]


def memory(sources):
    """The peak beyond the input, against the size of a float64 table of all the scores."""
    X, y = (each[:5_000] for each in sources.load("embeddings"))
    for m in (500, 5_000):
        Y = csc_array(unions(y, m))
        ours = peak_of(partial(sx.MultiLabelLogisticRegression(10).fit, X, Y))
        theirs, coefficients = 8 * len(y) * m, 8 * m * X.shape[1]
        problem = (
            f"Memory for {m:,} targets on 5,000 embeddings: {coefficients / 1e6:.1f} MB of coef_"
        )
        sizes = f"{ours / 1e6:.0f} MB", f"{theirs / 1e6:.0f} MB"
        yield [problem, "one table of scores", *sizes, ratio(theirs / ours)]


def run(sources):
    yield ["problem", "against", "ours", "theirs", "theirs over ours"]
    for part in (many_targets, soft_labels, memory):
        yield from part(sources)
