"""Timing, and running a contestant where it can be stopped and cannot disturb the others."""

import multiprocessing
import signal
import time
import warnings
from itertools import pairwise

ENOUGH = 8  # Seconds.


def timed(function, repeats=5, enough=ENOUGH):
    """The best time of a few calls, and the last result. A slow call is not repeated."""
    times = []
    while len(times) < repeats and sum(times) < enough:
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def longest_deafness(function):
    """The longest that a signal, such as Ctrl-C, waits for its handler during a call."""
    heard = [time.perf_counter()]
    previous = signal.signal(signal.SIGALRM, lambda *_: heard.append(time.perf_counter()))
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    try:
        function()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    return max(later - earlier for earlier, later in pairwise([*heard, time.perf_counter()]))


def _child(pipe, function, arguments):
    warnings.simplefilter("ignore")
    for message in function(*arguments):
        pipe.send(message)
    pipe.close()


def isolated(function, *arguments, patience=None):
    """What a generator yields in a fresh process, until it is silent for `patience` seconds.

    The clock starts at its first message, which should follow its imports and warm-up.
    """
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_child, args=(sender, function, arguments))
    process.start()
    sender.close()
    messages = []
    try:
        while receiver.poll(patience if messages else None):
            messages.append(receiver.recv())
    except EOFError:
        process.join()
        if process.exitcode:
            raise RuntimeError(f"{function.__name__}{arguments} failed.") from None
    finally:
        process.kill()
    return messages


def ratio(value):
    return f"{value:.0f}×" if value >= 10 else f"{value:.1f}×"
