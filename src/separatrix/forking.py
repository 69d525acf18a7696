"""What a forked process must not use.

Its parent's threads are gone, so polars would wait for them for ever.
"""

import os
import sys

_has_dead_polars = False


def _after_fork() -> None:
    global _has_dead_polars
    _has_dead_polars = "polars" in sys.modules


def can_use_polars() -> bool:
    return not _has_dead_polars


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
