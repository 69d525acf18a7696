"""Costs other than one fit's: paths, reading, start-up, proofs, memory, and where time goes."""

import gzip
import os
import subprocess
import sys
import time
import tracemalloc
from collections import defaultdict
from unittest import mock

import numpy as np
import polars as pl
from scipy import sparse
from sklearn import discriminant_analysis
from sklearn.datasets import load_svmlight_file
from threadpoolctl import threadpool_limits

import separatrix as sx
from benchmarks import everyday
from benchmarks.races import Problem
from benchmarks.timing import longest_deafness, ratio, timed
from separatrix.data.blocks import LocalBlocks
from separatrix.data.dataset import dataset
from separatrix.data.threads import own_threads
from separatrix.families.logistic.spec import LogisticSpec
from separatrix.fit.finish import fit_path
from separatrix.models.kernel import KernelEvaluator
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
PASSES = ("product", "scores", "gradient", "aim", "moved", "class_sums", "slacks")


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
    """Wall time by the function that runs on the blocks; kernel tiles count as their threads'."""
    square = np.ones((2000, 2000), np.float32)
    flops, big = 16e9 / timed(lambda: square @ square)[0], np.ones((50_000, 1000))
    bandwidth = big.nbytes / timed(lambda: big @ big[0])[0]
    yield [
        "problem",
        "one thread / two",
        "calls over the rows",
        "largest parts",
        f"time as reads of X at {bandwidth / 1e9:.0f} GB/s",
        f"hot loop, of that or of {flops / 1e9:.0f} GFLOP/s in float32",
        "longest wait for Ctrl-C, s",
    ]
    run, tile = LocalBlocks._run, KernelEvaluator.tile
    for problem in PROFILED:
        (X, y), parts = sources.load(problem.data), defaultdict(lambda: np.zeros(4))

        def watched_run(blocks, function, arguments, indices, parts=parts):
            start, results = time.perf_counter(), run(blocks, function, arguments, indices)
            read = sum(_bytes_of(blocks.parts[i]) for i in indices)
            parts[function.__name__.strip("_")] += (time.perf_counter() - start, 1, read, 0)
            return results

        def watched_tile(evaluator, left, right, parts=parts):
            start, values = time.perf_counter(), tile(evaluator, left, right)
            work = 2 * values.size * left.shape[1] * values.itemsize / 4
            parts["kernel tiles"] += ((time.perf_counter() - start) / os.cpu_count(), 0, 0, work)
            return values

        def fit(problem=problem, X=X, y=y):
            return problem.ours().fit(X, y)

        seconds = timed(fit, 3)[0]
        with threadpool_limits(1):
            alone = timed(fit, 2)[0]
        with (
            mock.patch.object(LocalBlocks, "_run", watched_run),
            mock.patch.object(KernelEvaluator, "tile", watched_tile),
        ):
            total = timed(fit, 1)[0]
        ranked = sorted(parts, key=lambda name: -parts[name][0])
        hot = next((n for n in ranked if n in ("product", "aim", "kernel tiles", "slacks")), None)
        if hot is None:
            speedup, wait = ratio(alone / seconds), f"{longest_deafness(fit):.2f}"
            yield [problem, speedup, "", "one compiled call", "", "", wait]
            continue
        spent, _, read, work = parts[hot]
        yield [
            problem,
            ratio(alone / seconds),
            int(sum(parts[name][1] for name in PASSES if name in parts)),
            ", ".join(f"{name} {parts[name][0] / total:.0%}" for name in ranked[:3]),
            f"{seconds * bandwidth / size_of(X):.0f}",
            f"{hot} {max(read / bandwidth, work / flops) / spent:.0%}",
            f"{longest_deafness(fit):.2f}",
        ]


def _bytes_of(block):
    if sparse.issparse(block.X):
        return block.X.data.nbytes + block.X.indices.nbytes
    return block.n_rows * block.width * block.X.itemsize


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
