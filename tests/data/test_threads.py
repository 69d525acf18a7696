"""The budget of threads, and what must hold at any thread count."""

import os
import threading

import numpy as np
import pytest
from support import blobs

import separatrix as sx
from separatrix import precision
from separatrix.data import threads


@pytest.fixture
def allow(monkeypatch):
    return lambda count: monkeypatch.setattr(threads, "_allowed", lambda: count)


def test_nested_work_shares_out_the_budget(allow):
    def inner(_):
        return threads.thread_count(), threads.parallel_map(lambda _: threads.thread_count(), "abc")

    allow(64)
    with threads.own_threads():
        assert threads.parallel_map(inner, range(5)) == [(12, [4, 4, 4])] * 5
        assert threads.thread_count() == 64


def test_every_thread_of_the_budget_works_at_once(allow):
    allow(6)
    meeting = threading.Barrier(6, timeout=60)
    with threads.own_threads():
        turns = threads.parallel_map(
            lambda _: threads.parallel_map(lambda _: meeting.wait(), range(3)), range(2)
        )
    assert sorted(np.ravel(turns)) == list(range(6))


def test_a_failure_abandons_the_work_nested_beside_it(allow):
    started, told = threading.Event(), threading.Semaphore(0)

    def wait_to_be_told(_):
        started.set()
        for _ in range(6000):
            if threads.is_abandoned():
                return told.release()
            threading.Event().wait(0.01)

    def outer(fails):
        if fails:
            started.wait()
            raise KeyError
        threads.parallel_map(wait_to_be_told, range(2))

    allow(4)
    with threads.own_threads(), pytest.raises(KeyError):
        threads.parallel_map(outer, [True, False])
    assert told.acquire(timeout=30) and told.acquire(timeout=30)


@pytest.mark.parametrize("count", [1, 2, 3, 16, 64])
@pytest.mark.parametrize(
    "model",
    [sx.LogisticRegression(), sx.LogisticRegressionCV([0.1, 1], 3), sx.LinearSVC(), sx.SVC()],
    ids=lambda model: type(model).__name__,
)
def test_a_thread_count_gives_the_same_bits(model, count, allow):
    allow(count)
    X, y = blobs(3000 if isinstance(model, sx.SVC) else 30_000, d=20, k=3)
    first, second = (model.fit(X, y).decision_function(X[:50]) for _ in range(2))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "max 100000\n"}, np.inf),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, np.inf),
        ({}, np.inf),
    ],
)
def test_a_containers_quota_is_read(files, cores, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(threads, "CGROUP", tmp_path)
    assert threads._quota.__wrapped__() == cores


class PerThreadBlas(threading.local):
    """As MKL: a limit holds only in the thread that sets it."""

    internal_api, num_threads = "mkl", 4

    def set_num_threads(self, count):
        self.num_threads = count


def test_a_blas_with_a_limit_for_each_thread_is_held_in_all_of_them(monkeypatch):
    blas, meeting = PerThreadBlas(), threading.Barrier(4, timeout=60)
    monkeypatch.setattr(threads, "_libraries", lambda: [blas])
    monkeypatch.setattr(threads, "_quota", lambda: np.inf)

    def seen(_):
        meeting.wait()
        return blas.num_threads

    with threads.own_threads():
        assert threads.parallel_map(seen, range(4)) == [1] * 4
    assert blas.num_threads == 4
    with threads.own_threads(takes_blas=False):
        assert threads.parallel_map(seen, range(4)) == [4] * 4


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This system cannot fork.")
def test_a_child_forked_during_exact_arithmetic_can_do_its_own():
    inside, done = threading.Event(), threading.Event()

    def hold():
        with precision.high_precision():
            inside.set()
            done.wait()

    (holder := threading.Thread(target=hold)).start()
    inside.wait()
    if not (child := os.fork()):
        os._exit(not precision._lock.acquire(blocking=False))
    done.set()
    holder.join()
    assert os.waitpid(child, 0)[1] == 0
