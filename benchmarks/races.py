"""Our time against a peer's, on the same problem, with every objective recomputed here."""

from dataclasses import dataclass

import numpy as np
import sklearn
from scipy import sparse
from scipy.special import logsumexp
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.fixes import parse_version
from threadpoolctl import threadpool_limits

import separatrix as sx
from benchmarks import peers
from benchmarks.peers import Peer
from benchmarks.timing import isolated, ratio, timed

NEAR = 1.5e-5  # A peer's relative excess.


def dense(X):
    return X.toarray() if sparse.issparse(X) else X


@dataclass(frozen=True)
class Problem:
    kind: str
    data: str
    C: float
    gamma: float | None = None

    def __str__(self):
        gamma = "" if self.gamma is None else f", γ = {self.gamma:g}"
        return f"{self.kind}, {self.data}, C = {self.C:g}{gamma}"

    @property
    def svc_parameters(self):
        kernel = {"kernel": "linear"} if self.gamma is None else {"gamma": self.gamma}
        return {"C": self.C, "cache_size": 2000, **kernel}

    def ours(self, *_):
        if self.kind in ("Softmax", "Lasso"):
            return sx.LogisticRegression(self.C, float(self.kind == "Lasso"))
        return sx.SVC(**self.svc_parameters)

    def objective(self, model, X, y):
        y, b = np.unique(y, return_inverse=True)[1], np.ravel(model.intercept_).astype(float)
        if self.gamma is not None:
            beta, vectors = dense(model.dual_coef_)[0].astype(float), dense(X[model.support_])
            parts = (dense(X[i : i + 2000]) for i in range(0, len(y), 2000))
            f = np.concatenate([rbf_kernel(part, vectors, self.gamma) @ beta for part in parts])
            return (
                beta @ f[model.support_] / 2
                + self.C * np.maximum(1 - (2 * y - 1) * (f + b), 0).sum()
            )
        W = np.atleast_2d(dense(model.coef_)).astype(float)
        W = W if W.shape[1] == X.shape[1] else W.T
        Z = X @ W.T + b
        if self.kind not in ("Softmax", "Lasso"):
            margins = (2 * y - 1) * Z[:, 0]
            if np.isinf(self.C):
                return (W**2).sum() / 2 / margins.min() ** 2
            return (W**2).sum() / 2 + self.C * np.maximum(1 - margins, 0).sum()
        Z = Z if len(W) > 1 else np.c_[0 * Z, Z]
        penalty = abs(W).sum() if self.kind == "Lasso" else (W**2).sum() / 2
        return (logsumexp(Z, axis=1) - Z[np.arange(len(y)), y]).sum() + penalty / self.C


US = Peer("separatrix", Problem.ours)


def contest(sources, problem, peer, optimum):
    """Yields (seconds, objective) for each tolerance, and None before each to restart the clock."""
    X, y = sources.load(problem.data)
    y = np.unique(y, return_inverse=True)[1]
    rows = (dense(X) if peer.dense else X).astype(peer.dtype, copy=False)
    rows = rows.tocsc() if peer.make is peers.skglm and sparse.issparse(rows) else rows
    with threadpool_limits(peer.threads):
        if peer == US:  # A few rows would not compile our loops.
            problem.ours().fit(rows, y)
        elif problem.data != "spam" and peer.make is not peers.saga:  # These hang on a few rows.
            few = np.concatenate([np.flatnonzero(y == c)[:8] for c in np.unique(y)])
            peer.make(problem, len(few), peer.tolerances[0]).fit(rows[few], y[few])
        for tol in peer.tolerances:

            def fit(tol=tol):
                return peer.make(problem, len(y), tol).fit(rows, y)

            yield None
            seconds, model = timed(fit)
            assert optimum is not None or model.certificate_.status == "optimal"
            value = problem.objective(model, X, y)
            yield seconds, value
            if optimum is None or value <= optimum * (1 + NEAR):
                break


def race(sources, entries):
    yield ["problem", "objective", "ours, s", "peer", "its time, s", "its excess", "ratio"]
    for problem, *rivals in entries:
        seconds, optimum = isolated(contest, sources, problem, US, None)[-1]
        opening = [problem, f"{optimum:.8g}", f"{seconds:.3g}"]
        for peer in rivals:
            result = isolated(contest, sources, problem, peer, optimum, patience=peer.patience)[-1]
            if result is None:
                outcome = [
                    f"over {peer.patience:g}",
                    "",
                    f"more than {ratio(peer.patience / seconds)}",
                ]
            else:
                outcome = [
                    f"{result[0]:.3g}",
                    f"{result[1] / optimum - 1:.0e}",
                    ratio(result[0] / seconds),
                ]
            yield [*opening, peer.name, *outcome]
            opening = [""] * 3


def newton_cg(first, **options):
    return Peer("newton-cg", peers.newton_cg, (first, first / 10, first / 100), **options)


CHOLESKY = Peer("newton-cholesky", peers.newton_cholesky, (1e-3, 1e-4, 1e-5, 1e-6, 1e-8))
CHOLESKY_ALONE = Peer(
    "newton-cholesky, one thread", peers.newton_cholesky, CHOLESKY.tolerances, threads=1
)
CYANURE = Peer("cyanure", peers.cyanure, (1e-3, 1e-4, 1e-5), np.float32)
INTEL = Peer("Intel's SVC", peers.intel, dense=True, patience=40)
LINEAR_SVC = Peer("LinearSVC", peers.linear_svc)
SNAP = Peer("Snap ML", peers.snap)
GLUM = Peer("glum", peers.glum, (1e-3, 1e-4, 1e-5, 1e-6))


MID_SIZED = [
    "unscaled 2000 30 3",
    "unscaled 5000 60 6",
    "unscaled 4000 100 4",
    "unscaled 3000 200 3",
]


def workloads(sources):
    stopped = [
        Peer(name, make, dense=True, patience=20)
        for name, make in (("SVC", peers.libsvm), ("Intel's SVC", peers.intel))
    ]
    entries = [
        (Problem("Softmax", "fashion", 1), newton_cg(1e-5, dtype=np.float32)),
        (Problem("Softmax", "embeddings", 100), CYANURE),
        (Problem("Softmax", "tfidf", 10), newton_cg(1e-3, threads=1)),
        (Problem("Softmax", "letter", 1), CHOLESKY, CHOLESKY_ALONE),
        (Problem("Linear SVM", "spam", 1), *stopped),
        (Problem("Linear SVM", "a9a", 1), INTEL, LINEAR_SVC, SNAP),
        (Problem("Linear SVM", "shirts", 1), INTEL, SNAP),
        (Problem("Linear SVM", "embeddings-nouns", 10), INTEL, LINEAR_SVC, SNAP),
        (Problem("Linear SVM", "tfidf-nouns", 1), LINEAR_SVC),
        (Problem("Hard margin", "trousers", np.inf), Peer("HiGHS", peers.Feasibility, patience=40)),
        (Problem("RBF SVM", "a9a", 1, 0.05), INTEL),
        (Problem("RBF SVM", "ijcnn1", 32, 2), INTEL),
        (Problem("RBF SVM", "shirts", 10, 0.02), INTEL),
    ]
    return race(sources, entries)


def general(sources):
    entries = [
        (Problem("Softmax", "fashion-test", 0.01), newton_cg(1e-3, dtype=np.float32)),
        (Problem("Softmax", "fashion-test", 1), newton_cg(1e-5, dtype=np.float32)),
        (Problem("Softmax", "embeddings", 1), CYANURE),
        (Problem("Softmax", "news20", 0.01), newton_cg(1e-3, threads=1, patience=60)),
        (Problem("Softmax", "w8a", 100), CHOLESKY_ALONE),
        (Problem("Softmax", "pendigits", 1), CHOLESKY_ALONE),
        (Problem("Softmax", "dna.scale", 10), CHOLESKY_ALONE),
        (Problem("Softmax", "shuttle", 1), CHOLESKY_ALONE),
        (Problem("Softmax", "a9a", 1), CHOLESKY_ALONE, GLUM),
        *((Problem("Softmax", name, 1), CHOLESKY_ALONE) for name in MID_SIZED),
        (Problem("Linear SVM", "shirts", 0.01), INTEL),
        (Problem("Linear SVM", "w8a", 10), INTEL, LINEAR_SVC),
        (Problem("RBF SVM", "w8a", 10, 0.05), INTEL),
        (Problem("RBF SVM", "ijcnn1", 1, 2), INTEL),
        (Problem("RBF SVM", "mushrooms", 1, 0.1), INTEL),
    ]
    return race(sources, entries)


def lasso(sources):
    binary_peers = (
        Peer("LIBLINEAR", peers.liblinear, (1e-2, 1e-3, 1e-4), patience=60),
        Peer("skglm", peers.skglm, (1e-4, 1e-5, 1e-6), patience=60),
    )
    by_columns, by_gram = [], []
    if parse_version(sklearn.__version__) >= parse_version("1.10"):
        tolerances = (1e-4, 1e-5, 1e-6, 1e-8)
        by_columns = [Peer("newton-cd", peers.newton_cd, tolerances, patience=60)]
        by_gram = [Peer("newton-cd-gram", peers.newton_cd_gram, tolerances, patience=60)]
    entries = [
        (Problem("Lasso", "tfidf-nouns", 1), *binary_peers, *by_columns),
        (Problem("Lasso", "shirts", 1), *binary_peers, *by_columns, *by_gram),
        (Problem("Lasso", "w8a", 1), *binary_peers, *by_columns, *by_gram),
        (Problem("Lasso", "news20", 1), Peer("saga", peers.saga, (1e-4, 1e-6), patience=100)),
    ]
    return race(sources, entries)
