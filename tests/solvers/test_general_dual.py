"""SMO on duals other than the C-SVM's, against LIBSVM's solutions of them."""

import numpy as np
import pytest
from sklearn import svm
from sklearn.metrics.pairwise import rbf_kernel
from support import assert_close, blobs

from separatrix.certificate import Kernel
from separatrix.models.kernel import KernelEvaluator
from separatrix.problems.dual import Dual
from separatrix.solvers.monitor import Monitor
from separatrix.solvers.smo.decomposition import Decomposition

NU, GAMMA = 0.4, 0.3


def solved(X, dual):
    evaluator = KernelEvaluator.around(Kernel("rbf", GAMMA), X)
    found = Decomposition(evaluator, X, dual, 2e8, True, Monitor()).solve(1e-9, lambda _: None)
    sums = (np.bincount(dual.groups, beta) for beta in (found.beta, dual.start))
    assert_close(*sums, 1e-11)
    assert found.gap <= 1e-9 * abs(found.dual)
    return rbf_kernel(X, gamma=GAMMA) @ found.beta, found.intercepts.value


@pytest.mark.parametrize("n", [60, 2600])
def test_one_class_starts_from_a_feasible_point(n):
    X = blobs(n, 4, 2)[0]
    dual = Dual(np.zeros(n), np.zeros(n), np.ones(n), np.full(n, NU), np.array([0, n]))
    scores, (intercept,) = solved(X, dual)
    peer = svm.OneClassSVM(nu=NU, gamma=GAMMA, tol=1e-6).fit(X)
    assert_close(scores + intercept, peer.decision_function(X), 1e-4)


@pytest.mark.parametrize("n", [60, 2600])
def test_nu_keeps_the_sum_of_each_class(n):
    X, labels = blobs(n, 4, 2, spread=1.5)
    X, y = X[np.argsort(labels)], 2.0 * np.sort(labels) - 1
    counts = np.bincount(labels)
    start, starts = y * NU * n / 2 / np.repeat(counts, counts), np.array([0, counts[0], n])
    scores, (low, high) = solved(X, Dual(0 * y, np.minimum(y, 0), np.maximum(y, 0), start, starts))
    peer = svm.NuSVC(nu=NU, gamma=GAMMA, tol=1e-6).fit(X, y)
    assert_close((2 * scores + low + high) / (low - high), peer.decision_function(X), 1e-3)
