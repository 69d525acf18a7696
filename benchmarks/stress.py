"""Nasty, generated problems for every solver. Each seed gives one problem."""

import multiprocessing
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array
from sklearn.model_selection import KFold
from threadpoolctl import threadpool_limits

import separatrix as sx
from benchmarks.timing import timed
from separatrix.estimators.likelihood import (
    ConditionalLogisticRegression,
    OrderedLogisticRegression,
)

KERNELS = ["rbf", "poly", "linear"]
NORMS = ["frobenius", "l1", "max", "group", "nuclear", "spectral"]
# Rows, columns and the share of entries kept, to reach the routes that small problems never take.
SHAPES = [(7_000, 5, 1), (3_000, 100, 1), (200, 1_500, 1), (1_500, 1_500, 0.01), (12_000, 40, 0.3)]
NARROW = [shape for shape in SHAPES if shape[1] <= 100]  # Inference refuses the wide ones.
NARROW_SOLVERS = ("Firth", "ordered", "matched", "additive", "monotone")
TARGETS = 20  # Fewer would not go in batches.
SUCCESSES = ("optimal", "stationary", "at infinity", "proved")


class Path(sx.LogisticRegression):
    """Fits ten penalties, and stands for the point with the worst gap."""

    def fit(self, X, y, weights):
        options = {"standardize": self.standardize, "max_time": self.max_time}
        path = sx.logistic_path(X, y, 10, self.l1_ratio, sample_weight=weights, **options)
        return path.model(int(path.relative_gaps.argmax()))


class FeasibleNuSVC(sx.NuSVC):
    """Takes its ν as a share of the largest that the data allows."""

    def fit(self, X, y, weights):
        totals = np.bincount(y, weights)
        self.nu *= 2 * totals.min() / (totals.min() + totals.max())
        return super().fit(X, y, weights)


class Search(sx.SVCCV):
    """Falls short if any fit of the search does."""

    def fit(self, X, y, weights):
        super().fit(X, y, weights)
        if self.path_gap_ > self.tol and self.certificate_.succeeded:
            self.certificate_ = replace(self.certificate_, status="rounding limit")
        return self


SOLVERS = {
    "ridge": lambda C, rng: sx.LogisticRegression(C, fit_intercept=rng.random() < 0.8),
    "unpenalised": lambda C, rng: sx.LogisticRegression(np.inf),
    "lasso": lambda C, rng: sx.LogisticRegression(C, rng.choice([0.5, 1.0])),
    "lasso with options": None,
    "soft labels": lambda C, rng: sx.LogisticRegression(
        C if C < 1e6 else np.inf, rng.choice([0, 0.5, 1]), fit_intercept=rng.random() < 0.8
    ),
    "many targets": lambda C, rng: sx.MultiLabelLogisticRegression(
        C * 10 ** rng.uniform(-1, 1, TARGETS), fit_intercept=rng.random() < 0.8
    ),
    "path": lambda C, rng: Path(l1_ratio=rng.choice([0.5, 1.0]), standardize=rng.random() < 0.5),
    "additive": lambda C, rng: sx.AdditiveClassifier(
        C=[C, "auto"][rng.integers(2)], **[{}, {"pairs": 2}, {"steps": True}][rng.integers(3)]
    ),
    "monotone": lambda C, rng: sx.AdditiveClassifier(
        C=[C, "auto"][rng.integers(2)], pairs=rng.integers(3), monotone={0: rng.choice([1, -1])}
    ),
    "Firth": lambda C, rng: sx.FirthLogisticRegression(),
    "ordered": lambda C, rng: OrderedLogisticRegression(order=rng.permutation(4).tolist()),
    "matched": lambda C, rng: ConditionalLogisticRegression(),
    "any norm": lambda C, rng: sx.SoftmaxRegression(
        1 / C, rng.choice(NORMS), rng.choice([0.5, 1, 2]), rng.random() < 0.5
    ),
    "linear SVM": lambda C, rng: sx.SVC(C, "linear"),
    "hard margin": lambda C, rng: sx.SVC(np.inf, "linear"),
    "LinearSVC": lambda C, rng: sx.LinearSVC(C=C, loss=rng.choice(["hinge", "squared_hinge"])),
    "L1 LinearSVC": lambda C, rng: sx.LinearSVC("l1", C=C, fit_intercept=rng.random() < 0.8),
    "Crammer-Singer": lambda C, rng: sx.LinearSVC(
        C=rng.choice([C, C, np.inf]), multi_class="crammer_singer", fit_intercept=rng.random() < 0.8
    ),
    "SMO": lambda C, rng: sx.SVC(C, rng.choice(KERNELS), solver="smo"),
    "NuSVC": lambda C, rng: FeasibleNuSVC(nu=rng.uniform(0.05, 1), kernel=rng.choice(KERNELS)),
    "one class": lambda C, rng: sx.OneClassSVM(nu=rng.uniform(0.01, 1), kernel=rng.choice(KERNELS)),
    "SVCCV": lambda C, rng: Search([C / 30, C / 3, C], kernel=rng.choice(KERNELS), cv=KFold(3)),
    "LDA": lambda C, rng: sx.LinearDiscriminantAnalysis(
        shrinkage=[None, 0.1, "auto"][rng.integers(3)]
    ),
    "separability": None,
}
SLOW = (
    "additive",
    "monotone",
    "ordered",
    "matched",
    "any norm",
    "linear SVM",
    "hard margin",
    "Crammer-Singer",
    "SMO",
    "NuSVC",
    "one class",
    "SVCCV",
    "lasso with options",
    "many targets",
)
HANG = 120  # Seconds.
SEVERAL = 3  # Threads. Small problems never get more than one.


def with_options(d, C, rng):
    groups = rng.integers(max(d // 2, 1), size=d)
    options = {
        "penalty_factors": np.where(groups == 1, 0, rng.choice([0.1, 1, 5], d)[groups]),
        "feature_groups": groups,
        "bounds": (rng.choice([-np.inf, -1, 0], d), rng.choice([np.inf, np.inf, 0.5], d)),
        "standardize": True,
    }
    chosen = {name: value for name, value in options.items() if rng.random() < 0.5}
    return sx.LogisticRegression(C, rng.choice([0, 0.5, 1]), **chosen)


def generate(rng, shape=None):
    n, d = (
        (rng.integers(4, 15), rng.integers(30, 90))
        if rng.random() < 0.15
        else (rng.integers(4, 60), rng.integers(1, 8))
    )
    n, d, density = shape or (n, d, 1)
    k = min(rng.choice([2, 2, 3, 4]), n)
    y = np.append(np.arange(k), rng.integers(k, size=n - k))
    X = rng.normal(size=(n, d)) + rng.choice([0, 1, 5]) * rng.normal(size=(k, d))[y]
    ties, duplicates, collinear, constant, scales, offsets, weighted, sparse = rng.random(8) < 0.3
    if ties:
        X = np.round(X)
    if duplicates:
        X[n // 2 :] = X[rng.integers(n // 2, size=n - n // 2)]
    if collinear:
        X[:, -1] = 2 * X[:, 0] - X[:, d // 2]
    if constant:
        X[:, rng.integers(d)] = rng.choice([0, 3.7])
    extremity = 0.25 if shape else 1  # Large problems have no high precision to fall back on.
    if scales:
        X *= 10.0 ** (extremity * rng.uniform(-9, 9, d))
    if offsets:
        sizes = abs(X).max(axis=0) * 10.0 ** (extremity * rng.uniform(0, 8, d))
        X += sizes * (rng.random(d) < 0.5)
    if density < 1:
        X, sparse = X * (rng.random(X.shape) < density), True
    weights = np.append(np.ones(k), rng.choice([0, 0.01, 1, 30], n - k)) if weighted else None
    return csr_array(X) if sparse else X, y, weights


def in_sets(rng, X, y, weights):
    """Two classes, whole weights, and sets of one of several sizes. The first set is mixed."""
    sets = rng.integers(len(y) // rng.choice([2, 5, 40]) + 1, size=len(y))
    sets[:2] = 0
    return (X, y % 2, None if weights is None else np.ceil(np.sqrt(weights))), {"sets": sets}


def with_blanks(rng, X, y, weights, n_classes):
    """The first column keeps its cells: one of only ones and blanks would be read as levels."""
    if isinstance(X, np.ndarray):
        X[:, 1:][rng.random(X[:, 1:].shape) < rng.choice([0, 0.1, 0.6])] = np.nan
    return X, y % n_classes, weights


def softened(rng, X, y, weights):
    """Shares from faint to even, in some of the other classes or in all."""
    one_hot = np.eye(y.max() + 1)[y]
    shares = rng.random(one_hot.shape) ** rng.choice([1, 20]) * rng.choice([1e-9, 0.1, 1])
    table = one_hot + shares * (rng.random(one_hot.shape) < rng.choice([0.1, 0.5, 1]))
    return X, table / table.sum(axis=1, keepdims=True), weights


def with_targets(rng, X, y, weights):
    """Unions of the classes, some of them constant, with some labels flipped or softened."""
    table = (rng.random((y.max() + 1, TARGETS)) < 0.5)[y]
    is_changed = rng.random(table.shape) < rng.choice([0, 0.05, 0.5], TARGETS)
    return X, abs(table - is_changed * rng.choice([1, 1, 0.3, 1e-9], TARGETS)), weights


def attempt(solver, seed, shape=None):
    """How one problem ended. Raises if a claim fails its exact check."""
    rng = np.random.default_rng(seed)
    data, design = generate(rng, shape), {}
    if solver == "matched":
        data, design = in_sets(rng, *data)
    if solver in ("soft labels", "many targets"):
        data = (softened if solver == "soft labels" else with_targets)(rng, *data)
    if solver in ("additive", "monotone"):
        data = with_blanks(rng, *data, n_classes=2 if solver == "monotone" else 4)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        warnings.simplefilter("error", RuntimeWarning)
        if solver == "separability":
            subject = sx.separability(*data)
            ending = "proved" if subject.kind else None
        else:
            C = 10 ** (rng.uniform(-3, 2) if shape else rng.uniform(-8, 10))
            subject = (SOLVERS[solver] or partial(with_options, data[0].shape[1]))(C, rng)
            if solver != "LDA":
                subject.set_params(max_time=HANG)
            try:
                subject = subject.fit(*data, **design)
                ending = subject.certificate_.status
            except (sx.NotSeparableError, sx.SeparationError) as error:
                # The lasso's proof is about its free columns alone, and the others are not kept.
                # A ν-SVM's refusal comes with no proof, but with a bound on the margin.
                if solver in ("lasso with options", "NuSVC", "one class"):
                    return "proved"
                subject, ending = error.separability, "proved"
            except ValueError as error:
                if "nothing to fit" not in str(error):  # Zeros, and no intercept or penalty.
                    raise
                return "proved"
        assert ending != "time limit", f"{solver} hangs on seed {seed}"
        if ending in SUCCESSES:
            verdict = sx.verify(subject, *data, exact=True, **design)
            assert verdict.ok, f"{solver}, seed {seed}: {verdict.reason}"
    return ending


def _timed_attempt(solver, shapes, seed):
    """Large problems come in rounds of all shapes, on one thread and on several by turns."""
    is_shared = shapes[0] is not None and seed // len(SHAPES) % 2
    with threadpool_limits(SEVERAL if is_shared else 1):
        return timed(lambda: attempt(solver, seed, shapes[seed % len(shapes)]), 1)


def summary(results):
    seconds, endings = zip(*results, strict=True)
    short = sum(ending not in SUCCESSES for ending in endings)
    share = f"{short} ({short / len(endings):.1%})"
    return [f"{len(endings):,}", f"{endings.count('proved'):,}", share, f"{max(seconds):.0f}"]


def run(_sources, small=3_000, large=10):
    headings = ["proved otherwise", "short", "slowest, s"]
    yield ["solver", "small problems", *headings, "large problems", *headings]
    with multiprocessing.get_context("spawn").Pool() as pool:
        for solver in SOLVERS:
            count = small // 6 if solver in SLOW else small
            tiny = pool.map(partial(_timed_attempt, solver, [None]), range(count), chunksize=1)
            shapes = NARROW if solver in NARROW_SOLVERS else SHAPES
            big = pool.map(partial(_timed_attempt, solver, shapes), range(large), chunksize=1)
            yield [solver, *summary(tiny), *summary(big)]
