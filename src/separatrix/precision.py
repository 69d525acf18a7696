"""The working precision of ball arithmetic, which FLINT keeps in one global."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

BITS = 384
_lock = threading.RLock()


@contextmanager
def high_precision() -> Iterator[None]:
    from flint import ctx

    with _lock, ctx.workprec(BITS):
        yield
