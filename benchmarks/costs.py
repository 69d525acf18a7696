"""Costs other than one fit's: paths, reading, start-up, proofs, memory, and where time goes."""

import gzip
import os
import subprocess
import sys
import tracemalloc
from functools import partial

import numpy as np
import polars as pl
from scipy import sparse
from sklearn import discriminant_analysis
from sklearn.datasets import load_svmlight_file

import separatrix as sx
from benchmarks import everyday
from benchmarks.races import Problem
from benchmarks.timing import longest_deafness, ratio, timed
from separatrix.data.dataset import dataset
from separatrix.data.threads import own_threads
from separatrix.families.logistic.spec import LogisticSpec
from separatrix.fit.finish import fit_path
from separatrix.solvers.monitor import Monitor

PROFILED = [
    Problem("Softmax", "fashion", 1),
    Problem("Softmax", "embeddings", 100),
    Problem("Softmax", "tfidf", 10),
    Problem("Softmax", "letter", 1),
    Problem("Linear SVM", "spam", 1),
    Problem("Linear SVM", "a9a", 1),
    Problem("Linear SVM", "shirts", 1),
    Problem("Linear SVM", "embeddings-nouns", 10),
    Problem("Linear SVM", "tfidf-nouns", 1),
    Problem("Hard margin", "trousers", np.inf),
    Problem("RBF SVM", "a9a", 1, 0.05),
    Problem("RBF SVM", "ijcnn1", 32, 2),
    Problem("RBF SVM", "shirts", 10, 0.02),
]


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return lambda: subprocess.run(
        command, check=True, capture_output=True, env=os.environ | environment
    )


def tasks(sources):
    yield ["task", "seconds", "compared with", "its seconds", "ratio"]

    def row(task, ours, other, theirs, repeats=5):
        mine, others = timed(ours, repeats)[0], timed(theirs, repeats)[0]
        return [task, f"{mine:.3g}", other, f"{others:.3g}", ratio(others / mine)]

    fit = ("-m", "separatrix", "fit")
    iris, importing = sources.data / "tables" / "iris.csv", "import sklearn.linear_model"
    yield row(
        "`separatrix fit iris.csv`", python(*fit, iris), f"`{importing}`", python("-c", importing)
    )

    for name in ("ijcnn1", "news20", "a9a"):
        path = sources.scratch / name
        path.write_bytes(gzip.decompress((sources.data / "libsvm" / f"{name}.gz").read_bytes()))
        ours, theirs = (lambda f=f, p=path: f(str(p)) for f in (sx.read_data, load_svmlight_file))
        yield row(f"Reading {name}", ours, "scikit-learn", theirs)

    X, y = sources.load("fashion")
    ours, theirs = (
        lambda m=module: m.LinearDiscriminantAnalysis().fit(X, y)
        for module in (sx, discriminant_analysis)
    )
    yield row("LDA, fashion", ours, "scikit-learn", theirs, 2)
    lsqr = discriminant_analysis.LinearDiscriminantAnalysis("lsqr")
    yield row("", ours, 'its `solver="lsqr"`', lambda: lsqr.fit(X, y), 2)

    path = sources.scratch / "fashion.parquet"
    pl.DataFrame(X.astype(np.float32)).with_columns(label=y).write_parquet(path)
    page = sources.scratch / "report.html"
    line = row(
        "", python(*fit, path, "--report", page), "without the report", python(*fit, path), 1
    )
    yield [f"Fit and report, fashion ({page.stat().st_size / 1e6:.2f} MB)", *line[1:]]

    rows, labels = (part[:8000] for part in sources.load("embeddings"))

    def path_of_fits():
        with own_threads():
            specs = [LogisticSpec(C) for C in np.logspace(-2, 3, 20)]
            models = fit_path(specs, dataset(rows, labels), Monitor())
            assert all(model.certificate.status == "optimal" for model in models)

    def cold_fits():
        for _ in range(6):
            sx.LogisticRegression(100).fit(rows, labels)

    yield row("20-point path, 8000 embeddings", path_of_fits, "six cold fits, C = 100", cold_fits)

    task = "Importing, then an SVC and a lasso on iris, in a fresh process with scikit-learn"
    yield [task, f"{everyday.first_use():.2g}", "", "", ""]


def proofs(sources):
    yield ["data", "question", "answer", "seconds", "exact check, s"]
    for name in ("breast-cancer", "sonar"):
        X, y = sources.load(name)
        seconds, model = timed(lambda X=X, y=y: sx.SVC(np.inf, "linear").fit(X, y))
        check, verdict = timed(lambda m=model, X=X, y=y: sx.verify(m, X, y, exact=True), 1)
        assert verdict.ok
        answer = f"{model.margin_:.10e}, {len(model.support_)} support vectors"
        yield [name, "hard margin", answer, f"{seconds:.2g}", f"{check:.2g}"]
    for name in ("digits", "mushrooms", "leu", "trousers", "spam", "a9a", "shirts"):
        X, y = sources.load(name)
        seconds, result = timed(lambda X=X, y=y: sx.separability(X, y), 2)
        check, verdict = timed(lambda r=result, X=X, y=y: sx.verify(r, X, y), 1)
        assert verdict.ok
        yield [
            name,
            "separable?",
            "yes" if result.separable else "no",
            f"{seconds:.2g}",
            f"{check:.2g}",
        ]


def size_of(X):
    return X.nnz * 12 if sparse.issparse(X) else X.size * 8


def profile(sources):
    """How near each fit is to the speed of reading its rows, and how soon it hears Ctrl-C."""
    big = np.ones((50_000, 1000))
    bandwidth = big.nbytes / timed(lambda: big @ big[0])[0]
    reads = f"time as reads of X at {bandwidth / 1e9:.0f} GB/s"
    yield ["problem", reads, "longest wait for Ctrl-C, s"]
    for problem in PROFILED:
        fit = partial(problem.ours().fit, *(rows := sources.load(problem.data)))
        passes = timed(fit, 2, 2)[0] * bandwidth / size_of(rows[0])
        yield [problem, f"{passes:,.0f}", f"{longest_deafness(fit):.2f}"]


def memory(sources):
    yield [
        "problem",
        "input as float64, MB",
        "one n × k array, MB",
        "cache, MB",
        "peak beyond the input, MB",
    ]
    for problem in (PROFILED[i] for i in (0, 1, 2, 3, 6, 10, 12)):
        X, y = sources.load(problem.data)
        model, cache = problem.ours(), 200 * (problem.gamma is not None)
        model = model.set_params(cache_size=cache) if cache else model
        model.fit(X, y)
        tracemalloc.start()
        model.fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        sizes = (size_of(X), 8 * len(y) * len(model.intercept_), cache * 2**20, peak)
        yield [problem, *(f"{size / 1e6:.1f}" for size in sizes)]
