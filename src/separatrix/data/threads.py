"""The budget of threads, and the pool that runs Python functions on it.

NumPy and SciPy each bring a BLAS pool, and the pools slow one another. During a fit BLAS
runs on one thread and our pool spreads the rows, which also covers the elementwise work.
Our pool has as many threads as BLAS had, so OMP_NUM_THREADS and threadpoolctl still apply.
Nested work shares them out: each of five folds on 64 threads has a budget of 12, for its blocks
or for its compiled team.
"""

import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import islice
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar
from weakref import WeakSet

import numpy as np
from threadpoolctl import ThreadpoolController

from separatrix.native.team import Team

T = TypeVar("T")
R = TypeVar("R")

CGROUP = Path("/sys/fs/cgroup")
ALONE = Team()
LEAST_ENTRIES_FOR_A_TEAM = 30_000  # A pass over fewer is done before a sleeping thread has woken.


class _Share(threading.local):
    """What a thread has while it works for `parallel_map`."""

    budget: int | None = None
    has_one_blas_thread = False
    failures: tuple[list[BaseException], ...] = ()  # Of its job, and of the jobs around that.


_lock, _asking = threading.Lock(), threading.Lock()
_local = _Share()
_users: WeakSet[Any] = WeakSet()  # Ctrl-C may come before a user has struck itself off.
_threads = 1
_taken: dict[Any, int] = {}  # BLAS libraries, with the thread counts to give back.


def _after_fork() -> None:
    """The child has none of the threads that held these locks, or were inside `own_threads`."""
    global _lock, _asking
    _lock, _asking = threading.Lock(), threading.Lock()
    for user in [user for user in _users if user.thread != threading.get_ident()]:
        _users.discard(user)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class _User:
    """One that is inside `own_threads`."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()


@cache
def _blas(_scipy_is_loaded: bool) -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _serve(jobs: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        jobs.get()()


@cache
def _pool(threads: int, _process: int) -> SimpleQueue[Callable[[], None]]:
    """Not an executor: Ctrl-C can leave one of its locks held, which hangs the next fit."""
    jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
    for _ in range(threads):
        threading.Thread(target=_serve, args=(jobs,), name="separatrix", daemon=True).start()
    return jobs


def _resize() -> None:
    """threadpoolctl obeys only the first living thread that asks, so a passing thread asks.

    If the caller is that thread already, its own request goes through. After Ctrl-C the passing
    thread may run late, so it asks for what is wanted by then.
    """

    def ask() -> None:
        with _asking:
            for library, count in list(_taken.items()):
                if library.num_threads != (wanted := 1 if _users else count):
                    library.set_num_threads(wanted)

    if _taken:
        passing = threading.Thread(target=ask)
        passing.start()
        passing.join()
        ask()


def _give_back() -> None:
    _resize()
    _taken.clear()


def _libraries() -> list[Any]:
    return _blas("scipy.linalg" in sys.modules).lib_controllers


def _limits_each_thread(library: Any) -> bool:
    """With MKL, or OpenBLAS under OpenMP, a limit holds only in the thread that sets it."""
    return library.internal_api == "mkl" or getattr(library, "threading_layer", "") == "openmp"


@contextmanager
def _one_blas_thread(is_wanted: bool) -> Iterator[None]:
    """For such libraries, in the calling thread."""
    is_new = is_wanted and not _local.has_one_blas_thread
    own = [each for each in _libraries() if _limits_each_thread(each)] if is_new else []
    wide = [(each, each.num_threads) for each in own if each.num_threads > 1]
    try:
        _local.has_one_blas_thread |= is_new
        for library, _ in wide:
            library.set_num_threads(1)
        yield
    finally:
        _local.has_one_blas_thread &= not is_new
        for library, count in wide:
            library.set_num_threads(count)


@cache
def _quota() -> float:
    """A container's CPU quota, in cores. joblib can tell it too, but takes 80 ms to import."""
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((CGROUP / f).read_text() for f in files).split())
            if quota > 0:
                return math.ceil(quota / period)
    return math.inf


def _allowed() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")  # threadpoolctl may see no BLAS.
    default = int(asked) if asked.isdigit() else os.cpu_count()
    count = min((library.num_threads for library in _libraries()), default=default or 1)
    return count if asked.isdigit() else int(min(count, _quota()))


@contextmanager
def own_threads(takes_blas: bool = True) -> Iterator[None]:
    """Use our pool, until the last of the fits now running has ended.

    Taking BLAS's threads can cost a millisecond, which compiled solvers need not pay.
    """
    global _threads
    user = _User()
    try:
        with _lock:
            if not _users:  # A fork may have come while another thread had them.
                _give_back()
            _threads = _threads if _users else _allowed()
            _users.add(user)
            shared = [each for each in _libraries() if not _limits_each_thread(each)]
            wide = [(each, each.num_threads) for each in shared if each.num_threads > 1]
            if takes_blas and wide:
                _taken.update(wide)
                _resize()
        # Trial steps may overflow; the gap decides.
        with _one_blas_thread(takes_blas), np.errstate(all="ignore"):
            yield
    finally:
        with _lock:
            _users.discard(user)
            if not _users:
                _give_back()


def thread_count() -> int:
    """How many threads `parallel_map` would use now."""
    return threads_to_come() if _users else 1


def threads_to_come() -> int:
    """The same, for once `own_threads` has been entered."""
    if _local.budget is not None:
        return _local.budget
    return _threads if _users else _allowed()


def team_for(entries: float) -> Team:
    """This thread's budget, for compiled passes that each read so many entries."""
    if entries < LEAST_ENTRIES_FOR_A_TEAM:
        return ALONE
    return Team(threads_to_come(), _threads if _users else 1)


def is_abandoned() -> bool:
    """Whether another thread of this one's job has failed, or has had Ctrl-C."""
    return any(_local.failures)


def parallel_map(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Apply a function to each item. The calling thread works too, so Ctrl-C is felt."""
    budget = thread_count()
    threads = min(budget, len(items))
    if threads <= 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    waiting = iter(range(len(items)))
    failures: list[BaseException] = []

    chain, limits_blas = (*_local.failures, failures), _local.has_one_blas_thread

    def work() -> None:
        before = _local.budget, _local.failures
        try:
            _local.budget, _local.failures = budget // threads, chain
            with _one_blas_thread(limits_blas), np.errstate(all="ignore"):
                while not failures and (index := next(waiting, None)) is not None:
                    results[index] = function(items[index])
        except BaseException as error:
            failures.append(error)
        finally:
            _local.budget, _local.failures = before

    def help_under(lock: threading.Lock) -> None:
        with lock:  # A helper that starts late finds nothing left to do.
            work()

    try:
        locks = [threading.Lock() for _ in range(threads - 1)]
        for lock in locks:
            _pool(_threads, os.getpid()).put(partial(help_under, lock))
        work()
        if not failures:
            for lock in locks:
                with lock:
                    pass
    except BaseException as error:
        failures.append(error)
    if failures:
        raise next((e for e in failures if not isinstance(e, Exception)), failures[0])
    return results


def take_turns(tasks: Sequence[Iterator[object]]) -> None:
    """Run generators to their ends, a step at a time, so that the threads finish together."""
    threads = thread_count()
    under_way = 2 * threads + 1 if threads > 1 else 1  # Each holds its data until it ends.
    ready, later = deque(tasks[:under_way]), iter(tasks[under_way:])

    def work(_: int) -> None:
        while not is_abandoned():
            try:
                task = ready.popleft()
            except IndexError:
                return
            ready.extend([task] if next(task, task) is not task else islice(later, 1))

    parallel_map(work, range(min(threads, len(tasks))))


def slices(count: int, step: int) -> list[slice]:
    """Consecutive slices of at most `step` items, as even as they can be."""
    pieces = max(-(-count // max(step, 1)), 1)
    return [slice(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces)]
