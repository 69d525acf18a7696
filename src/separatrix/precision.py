"""The working precision of ball arithmetic, which FLINT keeps in one global."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

BITS = 384
_lock = threading.RLock()


def _after_fork() -> None:
    """The thread that held the lock is not in the child."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@contextmanager
def high_precision() -> Iterator[None]:
    from flint import ctx

    with _lock, ctx.workprec(BITS):
        yield
