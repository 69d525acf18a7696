"""Every compiled route on a team of threads, whatever this machine has."""

import os
import threading
from functools import cache

import numpy as np
import pytest
from scipy import sparse
from support import blobs

import separatrix as sx
from separatrix.data import threads
from separatrix.forking import cached_property


def words(n, d, k):
    """Unit rows of about 30 words, whose frequencies follow Zipf's law."""
    rng, y = np.random.default_rng(0), np.arange(n) % k
    columns = (d ** rng.random((n, 30))).astype(int)
    columns[:, :8] = (columns[:, :8] + 37 * y[:, None]) % d
    return sparse.csr_array(
        (np.full(30 * n, 0.2), columns.ravel(), np.arange(n + 1) * 30), (n, d)
    ), y


def sparsely(n, d, k):
    X, y = blobs(n, d, k, spread=3)
    return sparse.csr_array(X * (np.random.default_rng(0).random(X.shape) < 0.1)), y


def densely(n, d, k):
    return blobs(n, d, k, spread=d**0.5)


# A model, its data, and a part of its route's name.
FITS = {
    "softmax": (sx.LogisticRegression(), (densely, 9000, 12, 7), "one compiled call"),
    "softmax, wide": (sx.LogisticRegression(), (densely, 2000, 200, 3), "one compiled call"),
    "logistic, sparse": (sx.LogisticRegression(), (words, 8000, 3000, 2), "one compiled call"),
    "softmax, words": (sx.LogisticRegression(), (words, 2500, 20_000, 20), "descent on the dual"),
    "squared hinge": (sx.LinearSVC(), (sparsely, 9000, 100, 2), "one compiled call"),
    "Crammer-Singer": (
        sx.LinearSVC(C=0.01, multi_class="crammer_singer"), (densely, 3000, 10, 4), "multipliers"
    ),
    "lasso": (sx.LogisticRegression(1, 1.0), (densely, 2000, 200, 2), "proximal"),
    "lasso, classes": (sx.LogisticRegression(1, 1.0), (sparsely, 6000, 60, 3), "proximal"),
    "lasso, words": (sx.LogisticRegression(3, 1.0), (words, 9000, 3000, 2), "proximal"),
    "lasso, words in classes": (sx.LogisticRegression(3, 0.9), (words, 3000, 2000, 4), "proximal"),
    "hinge": (sx.SVC(0.1, "linear"), (densely, 3500, 170, 2), "Lagrangian"),
    "hinge, sparse": (sx.SVC(1, "linear"), (sparsely, 9000, 100, 2), "Lagrangian"),
    "RBF": (sx.SVC(), (densely, 3000, 30, 2), "SMO on each pair"),
    "RBF, classes": (sx.SVC(), (densely, 2400, 30, 3), "SMO on each pair"),
}  # fmt: skip


@pytest.fixture
def allow(monkeypatch):
    return lambda count: monkeypatch.setattr(threads, "_allowed", lambda: count)


@cache
def data_for(name):
    make, *shape = FITS[name][1]
    return make(*shape)


def fitted(name, **options):
    model = FITS[name][0]
    return type(model)(**model.get_params() | options).fit(*data_for(name))


def scores(model, name):
    return model.decision_function(data_for(name)[0][:200])


@pytest.mark.parametrize("count", [1, 2, 3, 16, 64])
@pytest.mark.parametrize("name", FITS)
def test_a_thread_count_gives_the_optimum_in_the_same_bits(name, count, allow, capsys):
    allow(count)
    first, second = fitted(name, verbose=1), fitted(name)
    routes = [line for line in capsys.readouterr().err.splitlines() if "route" in line]
    assert FITS[name][2] in routes[-1]
    np.testing.assert_array_equal(scores(first, name), scores(second, name))
    assert sx.verify(first, *data_for(name)).ok


@pytest.mark.parametrize("name", ["softmax", "lasso, words", "hinge, sparse", "RBF"])
def test_fits_that_compete_for_the_workers_keep_their_bits(name, allow):
    allow(4)
    expected, found = scores(fitted(name), name), []
    leaders = [
        threading.Thread(target=lambda: found.append(scores(fitted(name), name))) for _ in range(3)
    ]
    for leader in leaders:
        leader.start()
    for leader in leaders:
        leader.join()
    np.testing.assert_array_equal(found, [expected] * 3)


def test_one_objects_cached_property_does_not_wait_for_anothers():
    meeting = threading.Barrier(2, timeout=30)

    class Fitter:
        @cached_property
        def solver(self):
            return meeting.wait()

    (other := threading.Thread(target=lambda: Fitter().solver)).start()
    assert Fitter().solver in (0, 1)
    other.join()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This system cannot fork.")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_child_forked_in_the_middle_of_a_pass_has_a_team_of_its_own(allow):
    allow(3)
    expected, done = scores(fitted("softmax"), "softmax"), threading.Event()

    def keep_fitting():
        while not done.is_set():
            fitted("softmax")

    (leader := threading.Thread(target=keep_fitting)).start()
    try:
        for _ in range(5):
            done.wait(0.02)
            if not (child := os.fork()):
                try:
                    is_same = np.array_equal(scores(fitted("softmax"), "softmax"), expected)
                    has_workers = (
                        not os.path.isdir("/proc") or len(os.listdir("/proc/self/task")) > 2
                    )
                    os._exit(not (is_same and has_workers))
                finally:
                    os._exit(2)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        done.set()
        leader.join()
