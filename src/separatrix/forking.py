"""What a forked process must not use.

Its parent's threads are gone, so polars would wait for them for ever, and a lock that one of
them held stays held.
"""

import functools
import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """As from Python 3.12. Until then, all instances of a class shared one lock."""

        def __init__(self, function: Callable[[Any], Any]) -> None:
            super().__init__(function)
            self.lock = nullcontext()


_has_dead_polars = False


def _after_fork() -> None:
    global _has_dead_polars
    _has_dead_polars = "polars" in sys.modules


def can_use_polars() -> bool:
    return not _has_dead_polars


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
