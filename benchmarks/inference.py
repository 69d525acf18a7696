"""A statistician's fits, leave-one-out and scoring, against what people use for them today."""

import subprocess
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from sklearn import linear_model, svm
from threadpoolctl import threadpool_limits

import separatrix as sx
from benchmarks.timing import ratio, timed

PROFILED_IN_R = 3  # Coefficients. Its time for all of them is taken in proportion.


def generated(n=100_000, d=50):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d))
    return X, (X @ rng.normal(size=d) / 5 + rng.logistic(size=n) > 0).astype(int)


def _profiles(frame):
    return sx.logit("y ~ .", frame).table


def _with_errors(frame, options):
    return sx.logit("y ~ .", frame, intervals="wald", **options).table


def inference(sources):
    import statsmodels.api as sm
    from firthmodels import FirthLogisticRegression

    yield ["data", "task", "ours, s", "peer", "its time, s", "ratio"]
    for name, (X, y) in (("spam", sources.load("spam")), ("100,000 × 50", generated())):
        np.column_stack([X, y]).T.tofile(path := sources.scratch / "table")
        command = [
            "Rscript",
            Path(__file__).with_name("run_glm.R"),
            path,
            str(len(y)),
            str(PROFILED_IN_R),
        ]
        brglm2, confint = map(
            float, subprocess.run(command, check=True, capture_output=True).stdout.split()
        )
        frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
        with warnings.catch_warnings(action="ignore"):
            plain = timed(lambda X=X, y=y: sx.LogisticRegression(np.inf).fit(X, y).summary())[0]
            firth = timed(partial(sx.FirthLogisticRegression().fit, X, y))[0]
            races = [
                (
                    "fit with errors",
                    plain,
                    "statsmodels",
                    timed(lambda X=X, y=y: sm.Logit(y, sm.add_constant(X)).fit(disp=0).bse, 3)[0],
                ),
                ("Firth", firth, "brglm2", brglm2),
                (
                    "Firth",
                    firth,
                    "firthmodels",
                    timed(partial(FirthLogisticRegression().fit, X, y), 3, 60)[0],  # It compiles.
                ),
                (
                    "profile intervals",
                    timed(partial(_profiles, frame), 2, 3)[0],
                    "R's confint",
                    confint,
                ),
            ]
        for task, ours, peer, theirs in races:
            yield [name, task, f"{ours:.3g}", peer, f"{theirs:.3g}", ratio(theirs / ours)]
    yield from _ordered_and_matched(sources)


def _ordered_and_matched(sources, n=100_000, d=20):
    """Five ordered classes; and sets of one case and four controls."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d))
    scores, sets = X @ rng.normal(size=d) / 5, np.arange(n) // 5
    grade = np.digitize(scores + rng.logistic(size=n), [-1.5, -0.5, 0.5, 1.5])
    chosen = (scores + rng.gumbel(size=n)).reshape(-1, 5).argmax(axis=1)
    case = (np.arange(n) % 5 == chosen[sets]).astype(int)
    np.column_stack([X, grade, case, sets]).T.tofile(path := sources.scratch / "table")
    command = ["Rscript", Path(__file__).with_name("run_polr_clogit.R"), path, str(n)]
    polr, clogit = map(
        float, subprocess.run(command, check=True, capture_output=True).stdout.split()
    )
    frame = pd.DataFrame(X).add_prefix("x")
    for task, data, options, peer, theirs in (
        ("ordered fit with errors", frame.assign(y=grade), {"ordered": True}, "polr", polr),
        (
            "matched fit with errors",
            frame.assign(y=case, set=sets),
            {"matched": "set"},
            "clogit",
            clogit,
        ),
    ):
        ours = timed(partial(_with_errors, data, options))[0]
        yield [f"{n:,} × {d}", task, f"{ours:.3g}", peer, f"{theirs:.3g}", ratio(theirs / ours)]


def leave_one_out(sources):
    yield ["model", "data", "rows refitted", "ours, s", "n fits by scikit-learn, s", "ratio"]
    entries = [
        (name, "LogisticRegression", linear_model)
        for name in ("scaled spam", "spam", "a9a", "scaled digits", "digits")
    ]
    for name, kind, module in [*entries, ("scaled spam", "SVC", svm), ("splice", "SVC", svm)]:
        X, y = sources.load(name)
        X = X.toarray() if name == "splice" else X
        ours, found = timed(partial(sx.leave_one_out, getattr(sx, kind)(), X, y), 3, 3)
        with warnings.catch_warnings(action="ignore"):
            one_fit = partial(getattr(module, kind)().fit, X[1:], y[1:])
            alone = threadpool_limits.wrap(limits=1)(one_fit)
            theirs = len(y) * min(timed(fit, 5, 2)[0] for fit in (one_fit, alone))
        yield [
            kind,
            name,
            f"{found.refits} of {len(y):,}",
            f"{ours:.3g}",
            f"{theirs:.3g}",
            ratio(theirs / ours),
        ]


def _run(*arguments):
    """A command's time, and its peak memory in MB."""
    peak = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    peak += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", peak, sys.executable, *arguments], check=True, capture_output=True
    )
    return time.perf_counter() - start, int(done.stdout.split()[-1]) / 1024


def scoring(sources):
    yield ["rows", "predict, s", "its peak, MB", "polars, s", "its peak, MB", "our time over its"]
    data, model, out = (sources.scratch / name for name in ("rows.csv", "model.sx", "out.csv"))
    X, y = generated(1_000_000, 8)
    levels = {
        f"text{j}": np.array(["north", "south", "east", "west"])[(abs(X[:, j]) * 9).astype(int) % 4]
        for j in range(3)
    }
    frame = pl.DataFrame(X.round(4)).with_columns(**levels, label=y).with_row_index("id")
    frame.head(20_000).write_csv(data)
    _run("-m", "separatrix", "fit", data, "--model", "logistic", "--drop", "id", "-o", model)
    for millions in (1, 10):
        pl.concat([frame] * millions).write_csv(data)
        ours, peak = _run(
            "-m", "separatrix", "predict", model, data, "--keep", "id", "--proba", "-o", out
        )
        theirs, other = _run(
            "-c",
            "import polars, sys; polars.read_csv(sys.argv[1]).write_csv(sys.argv[2])",
            data,
            out,
        )
        yield [
            f"{millions} million",
            f"{ours:.2f}",
            f"{peak:.0f}",
            f"{theirs:.2f}",
            f"{other:.0f}",
            f"{ours / theirs:.1f}×",
        ]
